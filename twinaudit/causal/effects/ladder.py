"""Fit the maps that one group's column might follow, from the simplest up, and keep the cheapest."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import chdtrc, chdtri
from torch import Tensor

from twinaudit.causal.columns import Ordered, RankedColumn, Unordered
from twinaudit.causal.effects.balance import Balance
from twinaudit.causal.effects.fits import DISCRETE, Fit, is_coarse
from twinaudit.causal.effects.maps import (
    Coupling,
    GroupMap,
    Position,
    ProbitMap,
    ValueMap,
)
from twinaudit.causal.effects.probit import RUNGS, ProbitFit
from twinaudit.causal.effects.value_fit import ValueFit

_SLOPE, _MARGINAL = 3.0, 3.0  # charges, in χ². A marginal map is known to be wrong about who changes


@dataclass(frozen=True, eq=False)
class Ladder:
    """Value maps for amounts, probit maps for ordered columns, and a coupling for unordered ones."""

    balance: Balance
    share: Tensor  # of each member of the group

    @property
    def _start(self) -> Position:
        return Position(self.balance.own, self.share)

    def best(self, earlier: Sequence[Fit], rate: float) -> Fit:
        """The cheapest map. `earlier` has those of the group's earlier columns, and `rate` scales charges."""
        column = self.balance.test.column
        if isinstance(column, Unordered):
            return self._coupled(column, rate)
        assert isinstance(column, RankedColumn)
        familiar = {term for fit in earlier for term in fit.terms}
        fits = ValueFit(self.balance).fits(column, familiar, rate)
        # Where the data cannot tell families apart, a group is likelier to differ as it did before.
        seen = Counter(fit.family for fit in earlier)
        families = [fit.family for fit in fits] + [DISCRETE] * isinstance(column, Ordered)
        unusual = {
            f: 2 * math.log((max(seen[g] for g in families) + 0.3) / (seen[f] + 0.3)) for f in families
        }
        fits = [replace(fit, charge=fit.charge + unusual[fit.family]) for fit in fits]
        if isinstance(column, Ordered):
            fits += self._probits(
                column, rate, unusual[DISCRETE], min([math.inf, *(fit.cost for fit in fits)])
            )
        return min(fits, key=lambda fit: fit.cost)

    def again(self, fit: Fit) -> GroupMap:
        """The same form, fitted to these rows."""
        if isinstance(column := self.balance.test.column, Unordered):
            return self._coupling(column)
        if isinstance(fit.map, ProbitMap):
            return ProbitFit(fit.map.column, self.balance, fit.map).of(fit.rung)[0]
        assert isinstance(fit.map, ValueMap)
        return ValueFit(self.balance).again(fit.map, fit.free)

    def _coupling(self, column: Unordered) -> Coupling:
        """Under overlap weights the two groups have the same parents, so their shares can be compared."""
        parts = (self.balance.rows.value.long(), self.balance.signed.abs())
        sides = zip(*(part.tensor_split([self.balance.rows.size]) for part in parts), strict=True)
        totals = [torch.bincount(levels, weights, column.size) + 1e-9 for levels, weights in sides]
        return Coupling(*(column.evened(total) / total.sum() for total in totals))

    def _coupled(self, column: Unordered, rate: float) -> Fit:
        coupling, seen = self._coupling(column), self.balance.test.expected.shape[1] - 1
        misfit = self.balance.misfit(coupling.forward(self._start, {}).value)
        charge = rate * _beyond_one_term(seen)
        if column.size > seen + 1:
            misfit = min(misfit, self.balance.staying - charge - self._across_levels())
        return Fit(coupling, misfit, charge)

    def _probits(self, column: Ordered, rate: float, unusual: float, to_beat: float) -> Iterator[Fit]:
        fitter, test = ProbitFit(column, self.balance), self.balance.test
        seen = test.expected.shape[1] - 1
        cuts = min(int((np.diff(column.shares) > 0.005).sum()) - 1, seen)
        if not is_coarse(column):  # then much of the noise of free cuts lies where no test looks
            cuts = 2 * seen
        for rung in RUNGS:
            charge = _beyond_one_term(1 if rung in ("shift", "tilt") else cuts) + _MARGINAL * (
                rung == "marginal"
            )
            if rate * charge + unusual + test.freedom / 2 > to_beat:
                continue  # even a right map would hardly do better
            found, slopes = fitter.of(rung)
            moved = found.carried(self._start, self.balance.design[: self.balance.rows.size], 0)
            misfit = self.balance.misfit(moved.value)
            yield (fit := Fit(found, misfit, rate * (charge + _SLOPE * float(slopes)) + unusual, rung=rung))
            to_beat = min(to_beat, fit.cost)

    def _across_levels(self) -> float:
        """The evidence of all levels together, as a χ² of one degree, since the test flags only a few."""
        column, signed = self.balance.test.column, self.balance.signed
        assert isinstance(column, Unordered)
        codes = column.pool_of(self.balance.rows.value).long()
        # A level that a small group misses by chance shows none of that group's variance.
        variance = torch.bincount(codes, signed.square()).maximum(
            torch.bincount(codes) * signed.square().mean()
        )
        statistic = float((torch.bincount(codes, signed).square() / (variance + 1e-9)).sum())
        statistic *= self.balance.rows.information
        return float(chdtri(1, max(chdtrc(int((variance > 0).sum()), statistic), 1e-300)))


def _beyond_one_term(freedom: int) -> float:
    """The charge with which so many terms pass by chance as seldom as one does."""
    return float(chdtri(max(freedom, 1), 0.01) - chdtri(1, 0.01))
