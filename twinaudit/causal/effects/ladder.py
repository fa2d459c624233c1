"""Fit the maps that one group's column might follow, from the simplest up, and rank them by their misfit.

A map's *cost* is its misfit, a χ², plus a charge for each term beyond the first.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import chdtrc, chdtri
from torch import Tensor

from twinaudit.causal.columns import Continuous, Ordered, RankedColumn, Unordered
from twinaudit.causal.effects.balance import Balance, distribution
from twinaudit.causal.effects.maps import (
    KINKS,
    Coupling,
    Feature,
    GroupMap,
    Position,
    ProbitMap,
    Scale,
    ValueMap,
)
from twinaudit.causal.effects.probit import RUNGS, ProbitFit

# Charges, in χ². A term must beat the best of its many idle rivals, unless an earlier column needed it too.
_FAMILIAR_TERM, _SHAPE_TERM = 3.0, 6.0
_SLOPE, _MARGINAL = 3.0, 3.0  # a marginal map is known to be wrong about who changes
_DISCRETE = "discrete"
_MOST_TERMS = 8
_COARSE = 12  # a column with no more values is only ever shifted by whole steps
_STEP = 0.05  # of the finite differences, in standard deviations

Term = tuple[str, Feature | int | None]  # location or stretch with its modifier, or a kink with its number


@dataclass(frozen=True, eq=False)
class Fit:
    map: GroupMap
    misfit: float
    charge: float = 0.0
    free: tuple[int, ...] = ()  # the parameters of a value map that were fitted
    rung: str = ""  # of a probit map

    @property
    def cost(self) -> float:
        return self.misfit + self.charge

    @property
    def family(self) -> str:
        return self.map.scale.kind if isinstance(self.map, ValueMap) else _DISCRETE

    @property
    def terms(self) -> list[Term]:
        if not isinstance(self.map, ValueMap):
            return []
        return [_terms(self.map.modifiers)[place] for place in self.free]


@dataclass(frozen=True, eq=False)
class Ladder:
    balance: Balance
    share: Tensor  # of each member of the group
    tied: Tensor  # the value that a member takes from a parent, or NaN

    @property
    def own(self) -> Tensor:
        return self.balance.rows.value[: self.balance.rows.size]

    def staying(self) -> float:
        return self.balance.misfit(self._valid(self.own))

    def best(self, earlier: Sequence[Fit], rate: float) -> Fit:
        """The cheapest map. `earlier` has those of the group's earlier columns, and `rate` scales charges."""
        column, fits = self.balance.test.column, []
        if isinstance(column, Unordered):
            return self._coupled(column, rate)
        assert isinstance(column, RankedColumn)
        familiar = {term for fit in earlier for term in fit.terms}
        fits += [fit for start in self._starts(column) for fit in self._grown(start, familiar, rate)]
        # Where the data cannot tell families apart, a group is likelier to differ as it did before.
        seen = Counter(fit.family for fit in earlier)
        families = [fit.family for fit in fits] + [_DISCRETE] * isinstance(column, Ordered)
        unusual = {
            f: 2 * math.log((max(seen[g] for g in families) + 0.3) / (seen[f] + 0.3)) for f in families
        }
        fits = [replace(fit, charge=fit.charge + unusual[fit.family]) for fit in fits]
        if isinstance(column, Ordered):
            fits += self._probits(
                column, rate, unusual[_DISCRETE], min([math.inf, *(fit.cost for fit in fits)])
            )
        return min(fits, key=lambda fit: fit.cost)

    def again(self, fit: Fit) -> GroupMap:
        """The same form, fitted to these rows."""
        if isinstance(column := self.balance.test.column, Unordered):
            return self._coupling(column)
        if isinstance(fit.map, ProbitMap):
            return ProbitFit(fit.map.column, self.balance, self.tied.isnan(), fit.map).of(fit.rung)[0]
        assert isinstance(fit.map, ValueMap)
        design = self.balance.rows.features(fit.map.modifiers, None)[: len(self.own)]
        return self._solved(fit.map, fit.free, design, 2)[0]

    def _valid(self, moved: Tensor) -> Tensor:
        return torch.where(self.tied.isnan(), moved, self.tied)

    def _coupling(self, column: Unordered) -> Coupling:
        """Under overlap weights the two groups have the same parents, so their shares can be compared."""
        parts = (self.balance.rows.value.long(), self.balance.signed.abs())
        sides = zip(*(part.tensor_split([len(self.own)]) for part in parts), strict=True)
        totals = [torch.bincount(levels, weights, column.size) + 1e-9 for levels, weights in sides]
        return Coupling(*(column.evened(total) / total.sum() for total in totals))

    def _coupled(self, column: Unordered, rate: float) -> Fit:
        coupling, seen = self._coupling(column), self.balance.test.expected.shape[1] - 1
        misfit = self.balance.misfit(coupling.forward(Position(self.own, self.share), {}).value)
        charge = rate * _beyond_one_term(seen)
        if column.size > seen + 1:
            misfit = min(misfit, self.staying() - charge - self._across_levels())
        return Fit(coupling, misfit, charge)

    def _probits(self, column: Ordered, rate: float, unusual: float, to_beat: float) -> Iterator[Fit]:
        """Each rung is charged so that it passes by chance as seldom as one term does."""
        fitter, test = ProbitFit(column, self.balance, self.tied.isnan()), self.balance.test
        seen = test.expected.shape[1] - 1
        cuts = min(int((np.diff(column.shares) > 0.005).sum()) - 1, seen)
        if len(column.grid) > _COARSE:  # then much of the noise of free cuts lies where no test looks
            cuts = 2 * seen
        for rung in RUNGS:
            charge = _beyond_one_term(1 if rung in ("shift", "tilt") else cuts) + _MARGINAL * (
                rung == "marginal"
            )
            if rate * charge + unusual + test.freedom / 2 > to_beat:
                continue  # even a right map would hardly do better
            found, slopes = fitter.of(rung)
            moved = found.carried(Position(self.own, self.share), self.balance.design[: len(self.own)], 0)
            misfit = self.balance.misfit(self._valid(moved.value))
            yield (fit := Fit(found, misfit, rate * (charge + _SLOPE * slopes) + unusual, rung=rung))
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
        return float(chdtri(1, max(chdtrc(int((variance > 0).sum()), statistic), 1e-300)))

    def _starts(self, column: RankedColumn) -> Iterator[ValueMap]:
        """For each scale, the shift that matches the two groups' middles."""
        value, size = self.balance.rows.value, len(self.own)
        coarse = isinstance(column, Ordered) and len(column.grid) <= _COARSE
        if column.levels is not None or (isinstance(column, Ordered) and len(column.grid) <= 2):
            return
        kinds = ["value"]
        if not coarse and (value > 0).sum() > 4 * (value < 0).sum():
            kinds.append("log")
        if isinstance(column, Continuous) and column.warp.shape == "logit":
            kinds.append("axis")
        for kind in kinds:
            weights = self.balance.signed.abs() * (value != 0 if kind == "log" else 1)
            units = Scale(column, kind).forward(value)
            own, anchor = (
                _quantiles(*side)
                for side in zip(units.tensor_split([size]), weights.tensor_split([size]), strict=True)
            )
            spread = float(own[-1] - own[0]) / 2.5 or float(units.std()) or 1.0
            low, centre, high = own[[1, 4, 7]].tolist()
            modifiers = () if coarse else tuple(self.balance.test.instruments)
            parameters = value.new_zeros(2 * (1 + len(modifiers)) + KINKS)
            parameters[0] = (anchor - own).mean() / spread
            knots = min((low - centre) / spread, -0.1), max((high - centre) / spread, 0.1)
            yield ValueMap(Scale(column, kind, centre, spread), *knots, modifiers, parameters)

    def _grown(self, start: ValueMap, familiar: set[Term], rate: float) -> Iterator[Fit]:
        """A shift, then one more term at a time while each earns its charge."""
        design = self.balance.instruments[: len(self.own), : 1 + len(start.modifiers)]
        terms, column = _terms(start.modifiers), start.scale.column
        new = _SHAPE_TERM + 2 * math.log(self.balance.test.freedom)
        charges = rate * design.new_tensor(
            [
                _FAMILIAR_TERM if t in familiar else new if isinstance(t[1], Feature) else _SHAPE_TERM
                for t in terms
            ]
        )
        if aligned := self._aligned(start, design):
            yield aligned
        if (
            isinstance(column, Ordered)
            and len(column.grid) <= _COARSE
            and abs(start.parameters[0]) * start.scale.spread < np.diff(column.grid).min() / 2
        ):
            return  # rounding would undo it
        fit = Fit(start, math.inf)
        free, charge = [0], 0.0
        for _ in range(1 if isinstance(column, Ordered) and len(column.grid) <= _COARSE else _MOST_TERMS):
            start, moments, jacobian = self._solved(start, free, design, 4)
            misfit = float(moments.square().sum())
            if misfit + charge >= fit.cost:
                break
            yield (fit := _pruned(Fit(start, misfit, charge, tuple(free))))
            span = torch.linalg.qr(jacobian[:, free]).Q
            apart = jacobian - span @ (span.T @ jacobian)
            gains = (moments @ apart).square() / (apart.square().sum(0) + 1) - charges
            gains[free] = -1
            if gains.max() <= 0:
                break
            free.append(int(gains.argmax()))
            charge += float(charges[free[-1]])

    def _aligned(self, start: ValueMap, design: Tensor) -> Fit | None:
        """The shift that puts the group's heap on the anchor group's. Nothing is fitted, so it is cheaper."""
        value, scale, heaps = self.balance.rows.value, start.scale, []
        for side in value.tensor_split([len(self.own)]):
            distinct, counts = side[side != 0 if scale.kind == "log" else ...].unique(return_counts=True)
            if not len(counts) or counts.max() < max(0.03 * len(side), 8):
                return None
            heaps.append(distinct[counts.argmax()])
        if heaps[0] == heaps[1]:
            return None
        parameters = torch.zeros_like(start.parameters)
        parameters[0] = scale.forward(torch.stack(heaps)).diff()[0]
        shifted = replace(start, parameters=parameters)
        moments = self._moments(shifted, shifted.moved(scale.forward(self.own), design))
        return _pruned(Fit(shifted, float(moments.square().sum()), -_FAMILIAR_TERM, (0,)))

    def _moments(self, moving: ValueMap, units: Tensor) -> Tensor:
        moved = moving.scale.column.snap(moving.scale.inverse(units, self.own))
        return self.balance.moments(self._valid(moved))

    def _solved(
        self, current: ValueMap, free: Sequence[int], design: Tensor, steps: int
    ) -> tuple[ValueMap, Tensor, Tensor]:
        """Gauss-Newton on the moments. Returns them too, with their slopes in every parameter."""
        scale, free = current.scale, list(free)
        units = scale.forward(self.own)
        moved = current.moved(units, design)
        moments = self._moments(current, moved)
        for _ in range(steps):
            ends = (self._valid(scale.inverse(moved + side, self.own)) for side in (-_STEP, _STEP))
            jacobian = self.balance.change(*ends) @ current.gradient(units, design) / (2 * _STEP)
            jacobian = self.balance.test.whitening @ jacobian
            own = jacobian[:, free]
            # The damping is a standard normal prior on the step, for terms that the data hardly inform.
            step = torch.linalg.solve(own.T @ own + torch.ones_like(own[0]).diag(), -own.T @ moments)
            promised = float((own @ step).square().sum())
            for length in (1.0, 0.4):
                parameters = current.parameters.clone()
                parameters[free] += length * step
                tried = replace(current, parameters=parameters)
                reached = tried.moved(units, design)
                if (found := self._moments(tried, reached)).norm() <= moments.norm() or promised < 1:
                    current, moved, moments = tried, reached, found
                    break
            else:
                break
            if promised < 2:
                break
        return current, moments, jacobian


def _terms(modifiers: Sequence[Feature]) -> list[Term]:
    """What each of a value map's parameters stands for."""
    linear: list[Term] = [(part, each) for part in ("location", "stretch") for each in (None, *modifiers)]
    return [*linear, *(("kink", number) for number in range(KINKS))]


def _pruned(fit: Fit) -> Fit:
    """Without the modifiers that no term uses."""
    assert isinstance(fit.map, ValueMap)
    used = tuple(dict.fromkeys(each for _, each in fit.terms if isinstance(each, Feature)))
    before, after = _terms(fit.map.modifiers), _terms(used)
    parameters = fit.map.parameters[[before.index(term) for term in after]]
    kept = replace(fit.map, modifiers=used, parameters=parameters)
    return replace(fit, map=kept, free=tuple(after.index(term) for term in fit.terms))


def _quantiles(values: Tensor, weights: Tensor) -> Tensor:
    """The nine deciles."""
    distinct, middles, _ = distribution(values, weights)
    deciles = torch.linspace(0.1, 0.9, 9, dtype=values.dtype, device=values.device)
    return distinct[torch.searchsorted((middles[1:] + middles[:-1]) / 2, deciles)]


def _beyond_one_term(freedom: int) -> float:
    return float(chdtri(max(freedom, 1), 0.01) - chdtri(1, 0.01))
