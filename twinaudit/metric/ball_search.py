"""One scorer's search of the balls. It sees scores only, so what it finds is a lower bound."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from twinaudit.causal.columns import Ordered
from twinaudit.causal.mechanisms import Values
from twinaudit.causal.rows import EncodedRows
from twinaudit.metric.centres import Centres


class BlackBox(Protocol):
    """What the search needs of a scorer."""

    @property
    def threshold(self) -> float | None:
        """None if it makes no decisions."""

    def score(self, people: EncodedRows, values: Values, draw: int | None) -> Tensor:
        """The scores of `people`, had their graph columns held `values`. Higher is better."""

    def decide(self, scores: Tensor) -> Tensor: ...


Probe = tuple[Values, Tensor]  # what `Centres.around` returns


class BallSearch:
    """Keeps, for each centre, the shortest step to another decision and the largest change of score."""

    def __init__(self, centres: Centres, scorer: BlackBox, radius: float, draw: int | None) -> None:
        self._centres, self._scorer, self._radius, self._draw = centres, scorer, radius, draw
        self._all = torch.arange(len(centres), device=centres.person.device)
        self._own = self._all < len(centres.people)
        self._at_centre = self.score(self._all, centres.values)
        self.actual = self._at_centre[centres.person]
        columns = [centres.scm.columns[name] for name in centres.scm.ranked]
        self._smooth = [place for place, column in enumerate(columns) if not isinstance(column, Ordered)]
        # An ordered value's exact distance comes from its bin, so it needs no fine bisection.
        self._halvings = 9 if self._smooth else 3

        self.flip = torch.full_like(self.actual, torch.inf).masked_fill(
            self.flips(self._all, self._at_centre), 0
        )
        self.flip_step = self.actual.new_zeros(len(centres), len(columns))
        self.change = (self._at_centre - self.actual).abs()
        self.change_step = torch.zeros_like(self.flip_step)
        self.slope = torch.zeros_like(self.actual)
        self._gradient = torch.zeros_like(self.flip_step)
        self._flat = torch.ones_like(self._own)  # the score has moved only together with the decision

    def score(self, centres: Tensor, values: Values) -> Tensor:
        if not len(centres):
            return self._centres.people.weights.new_zeros(0)
        people = self._centres.people.take(self._centres.person[centres])
        return self._scorer.score(people, values, self._draw).double()

    def flips(self, centres: Tensor, scores: Tensor) -> Tensor:
        if self._scorer.threshold is None:
            return torch.zeros_like(centres, dtype=torch.bool)
        return self._scorer.decide(scores) != self._scorer.decide(self.actual[centres])

    def see(self, step: Tensor, probe: Probe, *, along_axis: bool) -> None:
        """Score a probe that all scorers share, and add its change of score to the gradient."""
        rise = self._probe(step, probe)
        if along_axis:
            self._gradient += step * rise[:, None]
        else:  # this counts only where no single column moves the score, as inside a tree's leaf
            self._gradient += 1e-9 * step * rise[:, None]

    def finish(self, reach: float) -> None:
        """Follow the gradient that the shared probes gave, then close in on the nearest changed decision."""
        uphill = self._gradient / self._gradient.norm(dim=1, keepdim=True).clamp(min=1e-300)
        for step in (uphill * reach / 2, -uphill * reach / 2):
            self._probe(step, self._centres.around(self._all, step))
        self._corners(uphill, (0.35 * reach, -0.35 * reach))
        if self._scorer.threshold is None:
            return
        so_far = self.flip_step.clone()
        towards = torch.where(self._scorer.decide(self.actual)[:, None], -uphill, uphill)
        self._bisect(self._all[self.flip > 0], towards[self.flip > 0] * reach)
        rows = self._all[(self.flip > 0) & self.flip.isfinite()]
        self._bisect(rows, normalize(so_far[rows], dim=1) * self.flip[rows, None])
        self._corners(towards, (0.3 * reach, 0.6 * reach))
        rows = self._leading()
        self._turn(rows)
        self._trim(rows)
        self._by_intercepts(self._all[self._flat & (self.flip > 0)], reach)
        self.flip[self.flip > 2 * self._radius] = torch.inf

    def _corners(self, direction: Tensor, lengths: tuple[float, ...]) -> None:
        """Push all ordered columns that help at once: those near the edge of a bin cross it cheaply."""
        if len(self._smooth) == direction.shape[1]:
            return
        corner = direction.sign() * (direction.abs() > 1e-6)
        corner[:, self._smooth] = direction[:, self._smooth] / 2
        for length in lengths:
            self._try(self._all, corner * length)

    def _probe(self, step: Tensor, probe: Probe) -> Tensor:
        """The change of score over a step of fixed length, which also updates the Lipschitz ratio.

        A bisection's steps do not, since they would drive the ratio up at any jump.
        """
        scores = self._try(self._all, step, probe)
        rise = scores - self._at_centre
        self._flat &= (rise == 0) | self.flips(self._all, scores)
        self.slope = torch.maximum(self.slope, rise.abs() / step.norm(dim=1).clamp(min=1e-300))
        return rise

    def _try(self, centres: Tensor, step: Tensor, probe: Probe | None = None) -> Tensor:
        """The scores at these steps. Keeps each shorter flipping step, and each larger change."""
        values, moved = probe or self._centres.around(centres, step)
        scores = self._at_centre[centres]
        scores[moved] = self.score(centres[moved], _rows(values, moved))
        change = (scores - self.actual[centres]).abs()
        flips = self.flips(centres, scores) & (self.flip[centres] > 0)
        person = self._centres.person[centres]
        notable = flips | (change > self.best(self.change, "amax")[person])
        centres, change, flips = centres[notable], change[notable], flips[notable]
        step = self._centres.shortened(centres, step[notable], _rows(values, notable))
        length = step.norm(dim=1)
        nearer = flips & (length < self.flip[centres])
        self.flip[centres[nearer]], self.flip_step[centres[nearer]] = length[nearer], step[nearer]
        larger = (length <= self._radius) & (change > self.change[centres])
        self.change[centres[larger]], self.change_step[centres[larger]] = change[larger], step[larger]
        return scores

    def best(self, record: Tensor, how: str) -> Tensor:
        """The least ("amin") or greatest ("amax") of a per-centre figure over each person's centres."""
        return record[self._own].scatter_reduce(0, self._centres.person, record, how)

    def _leading(self) -> Tensor:
        """The centres whose changed decision will be reported."""
        nearest = self.flip == self.best(self.flip, "amin")[self._centres.person]
        return self._all[(self._own | nearest) & (self.flip > 0) & self.flip.isfinite()]

    def _bisect(self, centres: Tensor, step: Tensor) -> None:
        """Where `step` changes the decision, find how little of it does."""
        high = step.new_ones(len(centres))
        low = torch.zeros_like(high)
        for halving in range(self._halvings + 1):
            # A twin's ball is of no interest once it cannot beat the person's nearest finding.
            nearest = self.best(self.flip, "amin")[self._centres.person[centres]]
            hopeful = (low < high) & (self._own[centres] | (low * step.norm(dim=1) < nearest))
            centres, step, low, high = (part[hopeful] for part in (centres, step, low, high))
            share = (low + high) / 2 if halving else high
            flips = self.flips(centres, self._try(centres, step * share[:, None]))
            low, high = torch.where(flips, low, share), torch.where(flips, share, high)

    def _turn(self, centres: Tensor) -> None:
        """Aim again by the gradient at the boundary, which a curved score does not share with the centre."""
        if len(self._smooth) < 2:
            return
        step = self.flip_step[centres]
        nudges = (
            torch.eye(step.shape[1], device=step.device, dtype=step.dtype)[self._smooth] * self._radius / 20
        )
        here = self._try(centres, step)
        gradient = torch.stack([self._try(centres, step + nudge) - here for nudge in nudges], dim=1)
        towards = torch.where(self._scorer.decide(self.actual[centres])[:, None], -gradient, gradient)
        step[:, self._smooth] = normalize(towards, dim=1) * step[:, self._smooth].norm(dim=1, keepdim=True)
        self._bisect(centres, step)

    def _by_intercepts(self, centres: Tensor, reach: float) -> None:
        """Find the boundary of bare decisions, which have no gradient, from where it cuts each axis.

        A plane that cuts axis j at tⱼ has the normal 1 / tⱼ.
        """
        if len(self._smooth) < 2:
            return
        axes = torch.eye(self.flip_step.shape[1], device=centres.device, dtype=torch.float64)[self._smooth]
        far = self._radius * len(axes) ** 0.5  # a plane within the radius cuts some axis by here

        def crossed(rows: Tensor, step: Tensor) -> Tensor:
            return self.flips(rows, self._try(rows, step.expand(len(rows), -1)))

        close = torch.stack([crossed(centres, axis * far) for axis in (*axes, *-axes)]).any(0)
        centres = centres[close | (self.flip[centres] <= reach)]
        normal = torch.zeros_like(self.flip_step[centres])
        for axis in (*axes, *-axes):
            cut = crossed(centres, axis * 6 * far)
            rows = centres[cut]
            low, high = self.flip[rows].clamp(max=far) / len(axes), torch.full_like(self.flip[rows], 6 * far)
            for _ in range(6):
                middle = (low * high).sqrt()
                flips = crossed(rows, axis * middle[:, None])
                low, high = torch.where(flips, low, middle), torch.where(flips, middle, high)
            normal[cut] += axis / high[:, None]
        self._bisect(centres, normalize(normal, dim=1) * reach)

    def _trim(self, centres: Tensor) -> None:
        """Shrink each coordinate of a flipping step while it still flips, to reach a tree leaf's corner."""
        for place in range(self.flip_step.shape[1]):
            rows = centres[self.flip_step[centres, place] != 0]
            spare = torch.zeros_like(self.flip[rows])
            for halving in range(6 if place in self._smooth else 3):
                step = self.flip_step[rows]
                step[:, place] = (spare + step[:, place]) / 2 if halving else spare
                flips = self.flips(rows, self._try(rows, step))
                spare = torch.where(flips, spare, step[:, place])
                rows, spare = (part[self.flip_step[rows, place] != 0] for part in (rows, spare))


def _rows(values: Values, rows: Tensor) -> dict[str, Tensor]:
    return {name: codes[rows] for name, codes in values.items()}
