"""Reasons not to trust a measure. A doubt turns the checks that it concerns into "inconclusive"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from twinaudit.causal.codes import codes_warning
from twinaudit.fairness.records import (
    Adjustment,
    Agreement,
    Diagnostics,
    Levels,
    MeasureRow,
    Robustness,
    key_of,
)

EDGES_ADDED = "edges added"
OTHER_ORDER = "order"

_WHOLLY_UNMATCHED = 0.2  # with this share of a group extrapolated, not even a breach is believed


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust one measure or, with none named, those with twins: in one group, or in all."""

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
    balanced = {check.column for check in found.balance}  # the more direct test, where there is one
    told_apart = "A classifier can tell this group's twins from real members of the reference group."
    doubts = [
        Doubt(f'The mechanism of "{check.column}" fits badly, so the twins cannot be trusted.')
        for check in found.noise
        if check.fires and check.moved and check.column not in balanced
    ]
    doubts += [
        Doubt(
            f"No map makes this group's \"{check.column}\" like the reference group's. See that its kind is "
            "right, and add any column that causes it to the graph or to `unaffected`.",
            check.group,
        )
        for check in found.balance
        if check.fires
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


def order_doubt(row: Robustness, measure: str) -> Doubt:
    reason = (
        f"With the columns in another order ({row.name}), this check is a breach. "
        "List them under affected with causes first, or draw a graph."
    )
    return Doubt(reason, row.group, measure, only_bars_a_pass=True)


def edge_doubts(robustness: Sequence[Robustness]) -> list[Doubt]:
    reason = "The data contradict the graph, and with the missing edges added this check comes out otherwise."
    return [
        Doubt(reason, row.group, name)
        for row in robustness
        if row.kind == EDGES_ADDED
        for name in row.changes
    ]


def overlap_doubts(adjustments: Sequence[Adjustment]) -> list[Doubt]:
    """Where the reference group has nobody with a person's baseline, the adjusted gap is an extrapolation."""
    return [
        Doubt(
            f"{row.overlap.share:.0%} of this group have a baseline that the reference group all but lacks, "
            "so the adjusted gap is an extrapolation. Choose a reference group, or rows, that overlap.",
            row.group,
            "adjusted_gap",
            only_bars_a_pass=row.overlap.share < _WHOLLY_UNMATCHED,
        )
        for row in adjustments
        if row.overlap.fires
    ]


def disagreement_doubts(agreement: Sequence[Agreement], borne_out: Sequence[Levels] = ()) -> list[Doubt]:
    """A breach stands if the twins understate the gap, or the group's breach is `borne_out` without twins."""
    reason = (
        "The twin gap and the adjusted gap should agree and do not, so the twins or the graph are wrong. "
        "Add any missing edge, or list the unaffected columns in place of a graph; check the columns' kinds; "
        "or limit adjusted_gap, which needs no twins."
    )
    return [
        Doubt(reason, row.group, None, row.cdp * (row.adjusted_gap - row.cdp) >= 0 or row.group in borne_out)
        for row in agreement
        if row.fires
    ]


def lean_doubts(agreement: Sequence[Agreement], limits: Mapping[str, float], one_sided: bool) -> list[Doubt]:
    """In a small group, simple maps can miss part of a real gap, which the adjusted gap does not."""
    reason = (
        "The adjusted gap, which measures the same without twins, is estimated to be beyond this limit. "
        "More rows would settle which is right."
    )
    limit = limits.get("cdp", math.inf)
    beyond = (row for row in agreement if (row.adjusted_gap if one_sided else abs(row.adjusted_gap)) > limit)
    return [Doubt(reason, row.group, "cdp", only_bars_a_pass=True) for row in beyond]


def floor_doubts(
    rows: Sequence[MeasureRow],
    agreement: Sequence[Agreement],
    adjustments: Sequence[Adjustment],
    limits: Mapping[str, float],
    one_sided: bool,
) -> list[Doubt]:
    """A measure with twins cannot pass a limit that its counterpart without twins is surely beyond."""
    comparable, found = {key_of(row.group) for row in agreement}, []
    favoured = [row.group for row in adjustments if one_sided and row.decision and row.decision.value < 0]
    flips = "flip_up" if one_sided else "flip_rate"
    for row in rows:
        low, high = row.interval or (0.0, 0.0)
        least = low if one_sided else max(low, -high)
        if row.measure == "flip_floor" and least > limits.get(flips, 1) and row.group not in favoured:
            reason = (
                "The flip floor, which needs no twins, is beyond this limit, so the twins miss some flips."
            )
            found.append(Doubt(reason, row.group, flips, only_bars_a_pass=True))
        if (
            row.measure == "adjusted_gap"
            and key_of(row.group) in comparable
            and least > limits.get("cdp", least)
        ):
            reason = "The adjusted gap, which measures the same without twins, is beyond this limit."
            found.append(Doubt(reason, row.group, "cdp", only_bars_a_pass=True))
    return found
