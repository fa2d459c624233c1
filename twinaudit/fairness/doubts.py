"""Reasons not to trust a measure. A doubt turns the checks that it concerns into "inconclusive"."""

from collections.abc import Sequence
from dataclasses import dataclass

from twinaudit.causal.codes import codes_warning
from twinaudit.fairness.records import Diagnostics, Levels, MeasureRow, Robustness

EDGES_ADDED = "edges added"


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust twin-based measures: all of them, or those of one group or one name."""

    reason: str
    group: Levels | None = None
    measure: str | None = None
    only_bars_a_pass: bool = False

    def undermines(self, row: MeasureRow, status: str) -> bool:
        concerned = row.measure == self.measure if self.measure else row.method is not None
        overturned = status == "pass" or (status == "breach" and not self.only_bars_a_pass)
        return concerned and self.group in (None, row.group) and overturned


def diagnostic_doubts(found: Diagnostics) -> list[Doubt]:
    """The diagnostics that fire. A missing edge is a doubt only if adding it changes the finding."""
    told_apart = "A classifier can tell this group's twins from real members of the reference group."
    doubts = [
        Doubt(f'The mechanism of "{check.column}" fits badly, so the twins cannot be trusted.')
        for check in found.noise
        if check.fires and check.moved
    ]
    doubts += [
        Doubt(codes_warning(name), measure=measure, only_bars_a_pass=True)
        for name in found.like_codes or []
        for measure in (None, "adjusted_gap")
    ]
    doubts += [Doubt(told_apart, check.group) for check in found.classifier if check.fires]
    return doubts + [
        Doubt(f"{check.share:.0%} of this group have no counterpart in the reference group.", check.group)
        for check in found.overlap
        if check.fires
    ]


def proxy_doubt(column: str) -> Doubt:
    reason = (
        f'The model uses "{column}", which is tied to the sensitive attribute but is outside the graph, '
        "so twins keep it. Add it to the graph, or list it as unaffected."
    )
    return Doubt(reason, only_bars_a_pass=True)


def edge_doubts(robustness: Sequence[Robustness]) -> list[Doubt]:
    reason = "The data contradict the graph, and with the missing edges added this check comes out otherwise."
    return [
        Doubt(reason, row.group, name)
        for row in robustness
        if row.kind == EDGES_ADDED
        for name in row.changes
    ]
