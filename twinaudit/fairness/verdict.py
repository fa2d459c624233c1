"""From measures and limits to a verdict, with the reason for each check."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from twinaudit.causal.levels import Level
from twinaudit.fairness.intervals import Estimate, Interval
from twinaudit.fairness.measures import Measure

_WORST_FIRST = ("breach", "inconclusive", "pass")
_LEVEL = 0.95


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust twin-based measures: all of them, or those of one group or one name."""

    reason: str
    group: Mapping[str, Level] | None = None
    measure: str | None = None
    only_bars_a_pass: bool = False

    def undermines(self, measure: Measure, status: str) -> bool:
        applies = (
            measure.method is not None
            and self.group in (None, measure.group)
            and self.measure in (None, measure.measure)
        )
        return applies and (status == "pass" or (status == "breach" and not self.only_bars_a_pass))


def worst(verdicts: Iterable[str | None]) -> str | None:
    given = set(verdicts)
    return next((verdict for verdict in _WORST_FIRST if verdict in given), None)


def _standing(name: str, interval: Interval, limit: float) -> str:
    low, high = interval
    if name == "impact_ratio":
        return "breach" if high < limit else "pass" if low >= limit else "inconclusive"
    if name == "unfair_share":  # a lower bound, which can show unfairness but never its absence
        return "breach" if low > limit else "none found"
    return (
        "breach"
        if low > limit or high < -limit
        else "pass"
        if -limit <= low <= high <= limit
        else "inconclusive"
    )


def status_of(measure: Measure, limit: float, checks: int) -> tuple[str, str]:
    """A check's status and the reason for it.

    One breach in any check breaches the audit, so a breach must hold at the level of all `checks` together.
    A pass needs every check to pass, and so needs no such allowance.
    """
    interval, widened = (measure.estimate.interval(level) for level in (_LEVEL, 1 - (1 - _LEVEL) / checks))
    if interval is None or widened is None:
        return (
            "inconclusive",
            "The measure is undefined, or there is no other group large enough to compare with.",
        )
    standing = _standing(measure.measure, interval, limit)
    if standing == "breach" and _standing(measure.measure, widened, limit) != "breach":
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
    return replace(measure, estimate=replace(measure.estimate, value=value))


@dataclass(frozen=True)
class Judgement:
    """One model's measures under the limits."""

    measures: Sequence[Measure]
    limits: Mapping[str, float]
    min_group: int

    @cached_property
    def limited(self) -> list[Measure]:
        own = (m for m in self.measures if m.group and m.method in (None, "transport"))
        return [measure for measure in own if measure.measure in self.limits]

    def status(self, measure: Measure) -> tuple[str, str]:
        checks = max(sum(other.n >= self.min_group for other in self.limited), 1)
        return status_of(measure, self.limits[measure.measure], checks)

    def checks(self, doubts: Sequence[Doubt], sizes: Mapping[str, int]) -> list[dict[str, Any]]:
        """One check per limit and group. `sizes` has each whole group's size, by `str(levels)`."""
        found = []
        for measure in self.limited:
            if sizes[str(measure.group)] < self.min_group:
                status, reason = "not assessed", f"The group has fewer than {self.min_group} people."
            else:
                status, reason = self._doubted(measure, doubts)
            found.append(
                {**measure.row(), "limit": self.limits[measure.measure], "status": status, "reason": reason}
            )
        for name in sorted(self.limits.keys() - {measure.measure for measure in self.limited}):
            blank = Measure(self.measures[0].model, {}, None, name, Estimate(None), 0).row()
            reason = "The measure could not be taken: it needs a threshold, and a group to compare."
            found.append({**blank, "limit": self.limits[name], "status": "inconclusive", "reason": reason})
        return found

    def _doubted(self, measure: Measure, doubts: Sequence[Doubt]) -> tuple[str, str]:
        status, reason = self.status(measure)
        if status == "pass" and self._refuses_everyone():
            return "inconclusive", "The model refuses everyone, so there is no treatment to compare."
        for doubt in doubts:
            if doubt.undermines(measure, status):
                return "inconclusive", doubt.reason
        return status, reason

    def _refuses_everyone(self) -> bool:
        return any(
            m.measure == "selection_rate" and not m.group and m.estimate.value == 0 for m in self.measures
        )


def verdict_of(checks: Sequence[Mapping[str, Any]]) -> str | None:
    """Null with no limits. Limits that nothing was tested against leave the question open."""
    return (worst(check["status"] for check in checks) or "inconclusive") if checks else None
