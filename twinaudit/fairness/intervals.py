"""An estimate, and its interval at any level of confidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from scipy.special import stdtr, stdtrit
from torch import Tensor

Form = Literal["plain", "share", "ratio"]
Interval = tuple[float, float]

_SURELY = 0.999  # the level at which a group is ruled out as the one with the highest rate


@dataclass(frozen=True)
class Estimate:
    value: float | None
    error: float | None = None  # the standard error; of the logarithm, for a ratio
    freedom: float = 1000
    form: Form = "plain"
    count: float = 0.0  # how many people it rests on
    other: float | None = None  # the value under a fit that is as credible, which the interval covers too

    @classmethod
    def of(cls, value: Tensor, resampled: Tensor, form: Form, count: float) -> "Estimate":
        if not value.isfinite():
            return cls(None)
        error = float((resampled.log() if form == "ratio" else resampled).std())
        freedom = len(resampled) - 1.0
        if (
            form != "share"
        ):  # a few people tell their own spread only roughly, however often they are resampled
            freedom = 1 / (1 / freedom + 1 / max(count - 1, 1))
        # Weights that are unbiased for an estimated group can carry a share a little past its ends.
        value = value.clamp(0, 1) if form == "share" else value
        return cls(float(value), error if math.isfinite(error) else None, freedom, form, count)

    @property
    def implied_count(self) -> float:
        """How many equally weighted people would give a share this error, up to `count` at 0 or 1."""
        variance = (self.value or 0.0) * (1 - (self.value or 0.0))
        return variance / self.error**2 if variance > 1e-12 and self.error else max(self.count, 1.0)

    @property
    def p_value(self) -> float | None:
        """Of a difference, against 0."""
        if self.value is None or not self.error:
            return None
        return float(2 * stdtr(self.freedom, -abs(self.value) / self.error))

    def moved_to(self, value: float | None) -> "Estimate":
        """The same uncertainty around another value."""
        if value is None or self.value is None or self.other is None:
            return replace(self, value=value, other=None)
        return replace(self, value=value, other=self.other + value - self.value)

    def interval(self, level: float = 0.95) -> Interval | None:
        if self.value is None or self.error is None:
            return None
        reach = float(stdtrit(self.freedom, (1 + level) / 2))
        if self.other is None:
            return self._around(self.value, self.error, reach)
        ends = [end for each in (self.value, self.other) for end in self._around(each, self.error, reach)]
        return min(ends), max(ends)

    def _around(self, value: float, error: float, reach: float) -> Interval:
        if self.form == "ratio":
            factor = math.exp(min(reach * error, 50))
            return value / factor, value * factor
        if self.form == "plain":
            return value - reach * error, value + reach * error
        share = min(max(value, 0.0), 1.0)
        if self.other is None:
            return self._wilson(share, error, reach)
        # The error of a fit is not that of a count: near 0 it would pass for a handful of people.
        low, high = self._wilson(share, 0.0, reach)
        return max(min(low, share - reach * error), 0.0), min(max(high, share + reach * error), 1.0)

    def _wilson(self, share: float, error: float, reach: float) -> Interval:
        """Wilson's interval, for as many people as the error implies, or for `count` at a share of 0 or 1."""
        variance = share * (1 - share)
        count = variance / error**2 if variance > 1e-12 and error > 0 else max(self.count, 1.0)
        centre = (share + reach**2 / (2 * count)) / (1 + reach**2 / count)
        half = reach * math.sqrt(variance / count + (reach / (2 * count)) ** 2) / (1 + reach**2 / count)
        return max(min(centre - half, share), 0.0), min(max(centre + half, share), 1.0)


@dataclass(frozen=True)
class ImpactRatio:
    """A rate over the highest rate. Which group is truly the highest is itself uncertain."""

    rate: Estimate
    rivals: list[Estimate]  # of the other groups that are large enough to set the bar
    eligible: bool  # whether this group is large enough too
    correlations: list[float] = field(default_factory=list)  # with each rival, where groups are estimated

    @property
    def value(self) -> float | None:
        highest = max(
            (rate.value or 0.0 for rate in [*self.rivals, *[self.rate] * self.eligible]), default=0.0
        )
        return self.rate.value / highest if highest and self.rate.value is not None else None

    def interval(self, level: float = 0.95) -> Interval | None:
        """The least of the ratios to each rival, at either end.

        One lucky rival is enough to pull the high end down, so that end allows for all the rivals that
        may truly be the highest (Bonferroni). The low end errs only if the truly highest is unlucky.
        """
        if self.value is None or not self.rivals:
            return None

        def ends(at: float) -> list[Interval]:
            rivals = zip(self.rivals, self.correlations or [0.0] * len(self.rivals), strict=True)
            return [ratio_interval(_points(self.rate, at), _points(rival, at), tie) for rival, tie in rivals]

        sure = [_points(rival, _SURELY) for rival in self.rivals]
        contenders = sum(high >= max(low for _, low, _ in sure) for _, _, high in sure)
        most = 1.0 if self.eligible else math.inf
        low = min(most, *(low for low, _ in ends(level)))
        high = min(most, *(high for _, high in ends(1 - (1 - level) / contenders)))
        return (low, high) if math.isfinite(high) else None


def _points(rate: Estimate, level: float) -> tuple[float, float, float]:
    return rate.value or 0.0, *(rate.interval(level) or (0.0, 1.0))


def ratio_interval(top: Sequence[float], bottom: Sequence[float], correlation: float = 0.0) -> Interval:
    """Solve top − ratio × bottom = 0 at each end (MOVER). Each is a value with the ends of its interval."""
    (above, top_low, top_high), (below, bottom_low, bottom_high) = top, bottom

    def root(top_end: float, bottom_end: float) -> float:
        product = top_end * (2 * above - top_end) * bottom_end * (2 * below - bottom_end)
        middle = above * below - correlation * abs((top_end - above) * (bottom_end - below))
        return middle + math.sqrt(max(middle**2 - product, 0.0))

    lower, scale = root(top_low, bottom_high), bottom_low * (2 * below - bottom_low)
    low = top_low * (2 * above - top_low) / lower if lower > 0 else 0.0
    return low, root(top_high, bottom_low) / scale if scale > 0 else math.inf
