"""From measures and limits to a verdict, with the reason for each check."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from twinaudit.fairness.doubts import Doubt
from twinaudit.fairness.intervals import Estimate, Interval
from twinaudit.fairness.measures import Measure
from twinaudit.fairness.records import FLOORED, REGRESSED, Check, MeasureRow, Status, Verdict, worst

_LEVEL = 0.95


def row_of(measure: Measure) -> MeasureRow:
    row, found = MeasureRow(**measure.row()), measure.estimate
    if row.measure in REGRESSED and isinstance(found, Estimate):
        return replace(row, p_value=found.p_value)
    return row


def _standing(name: str, interval: Interval, limit: float, one_sided: bool) -> Status:
    low, high = interval
    if name in FLOORED:
        return "breach" if high < limit else "pass" if low >= limit else "inconclusive"
    if name == "unfair_share":  # a lower bound, which can show unfairness but never its absence
        return "breach" if low > limit else "none found"
    least = -math.inf if one_sided else -limit  # a gap is positive where it harms the group
    if low > limit or high < least:
        return "breach"
    return "pass" if least <= low <= high <= limit else "inconclusive"


def status_of(measure: Measure, limit: float, checks: int, one_sided: bool = False) -> tuple[Status, str]:
    """A check's status and its reason, among `checks` checks.

    One breach breaches the audit, so it must hold at the level of all checks together. A pass needs every
    check to pass, and so needs no such allowance.
    """
    interval, widened = (measure.estimate.interval(level) for level in (_LEVEL, 1 - (1 - _LEVEL) / checks))
    if interval is None or widened is None:
        return (
            "inconclusive",
            "The measure is undefined, or there is no other group large enough to compare with.",
        )
    standing = _standing(measure.measure, interval, limit, one_sided)
    if standing == "breach" and _standing(measure.measure, widened, limit, one_sided) != "breach":
        return (
            "inconclusive",
            f"The interval lies beyond the limit, but not once it allows for making {checks} checks.",
        )
    return standing, {
        "breach": "The interval lies wholly beyond the limit.",
        "pass": "The interval lies wholly within the limit.",
        "inconclusive": "The interval includes the limit.",
        "none found": "The search found no breach. It gives a lower bound, so this is not a pass.",
    }[standing]


def shifted(measure: Measure, value: float | None) -> Measure:
    """The same uncertainty around another value."""
    assert isinstance(measure.estimate, Estimate)
    return replace(measure, estimate=measure.estimate.moved_to(value))


@dataclass(frozen=True)
class Judgement:
    """One model's measures under the limits."""

    measures: Sequence[Measure]
    limits: Mapping[str, float]
    min_group: int
    one_sided: bool = False

    @cached_property
    def limited(self) -> list[Measure]:
        own = (m for m in self.measures if m.group and m.method in (None, "transport"))
        return [measure for measure in own if measure.measure in self.limits]

    def status(self, measure: Measure) -> tuple[Status, str]:
        checks = max(sum(other.n >= self.min_group for other in self.limited), 1)
        return status_of(measure, self.limits[measure.measure], checks, self.one_sided)

    def checks(self, doubts: Sequence[Doubt], sizes: Mapping[str, int]) -> list[Check]:
        """Each limit's checks. `sizes` has each group's size, by `str(levels)`: `n` may be a sample's."""
        found = []
        for measure in self.limited:
            status, reason = self._doubted(measure, doubts)
            if sizes[str(measure.group)] < self.min_group:
                status, reason = "not assessed", f"The group has fewer than {self.min_group} people."
            limit = self.limits[measure.measure]
            found.append(Check(**vars(row_of(measure)), limit=limit, status=status, reason=reason))
        for name in sorted(self.limits.keys() - {measure.measure for measure in self.limited}):
            blank = Measure(self.measures[0].model, {}, None, name, Estimate(None), 0).row()
            reason = "The measure could not be taken: it needs a threshold, and a group to compare."
            found.append(Check(**blank, limit=self.limits[name], status="inconclusive", reason=reason))
        return found

    def _doubted(self, measure: Measure, doubts: Sequence[Doubt]) -> tuple[Status, str]:
        status, reason = self.status(measure)
        if status == "pass" and (treats := self._treats_everyone_alike()):
            return "inconclusive", f"The model {treats} everyone, so there is no treatment to compare."
        row = row_of(measure)
        for doubt in doubts:
            if doubt.undermines(row, status):
                return "inconclusive", doubt.reason
        return status, reason

    def _treats_everyone_alike(self) -> str | None:
        rates = (m.estimate.value for m in self.measures if m.measure == "selection_rate" and not m.group)
        if (rate := next(rates, None)) is None:
            return None
        return "refuses" if rate == 0 else "accepts" if rate > 1 - 1e-12 else None  # sums of weights round


def verdict_of(checks: Sequence[Check]) -> Verdict | None:
    """The worst status: None with no limits, and inconclusive if no check could be decided."""
    return (worst(check.status for check in checks) or "inconclusive") if checks else None
