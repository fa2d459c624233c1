"""Everything that the measures need from a set of people, as totals that add up over blocks.

Names in a tally run `scorer/actual/quantity` and `scorer/method/contrast/quantity`, with scorers
and contrasts by number, so that users' own names never have to be parsed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from twinaudit.causal.mechanisms import Values
from twinaudit.causal.model import Causes, intervened
from twinaudit.causal.people import People
from twinaudit.fairness import comparison
from twinaudit.fairness.census import Census, cells_of, outcomes_of
from twinaudit.fairness.comparison import DENSITY_BINS, Quantities, TwinMaker, density_bins
from twinaudit.fairness.scoring import Scorer
from twinaudit.fairness.tally import RESAMPLES, Tallier, Tally

_RANK_SLOTS = 2_000_000  # cells times steps of the score, above which the AUC merges neighbouring steps


def steps_of(causes: Causes, set_columns: Sequence[str]) -> list[list[str]]:
    """The order of the split: the attribute itself, then each column that it moves, causes first."""
    return [list(set_columns), *([name] for name in causes.graph.descendants(set_columns))]


@dataclass(frozen=True, eq=False)
class Survey:
    people: People
    census: Census
    causes: Causes
    scorers: Sequence[Scorer]
    draws: int
    resamples: int = RESAMPLES

    @cached_property
    def scores(self) -> list[Tensor]:
        return [scorer.score(self.people, self.people.values) for scorer in self.scorers]

    @cached_property
    def tallier(self) -> Tallier:
        return Tallier(self.people, len(self.census.cells), self.causes.seed, self.resamples)

    def actual(self) -> Tally:
        tally = {"people": self.count(torch.ones_like(self.people.weights))}
        for index, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            tally |= self.tallier.totals(
                comparison.actual_quantities(scorer, self.people, scores), f"{index}/actual/"
            )
        return tally

    def count(self, flags: Tensor) -> Tensor:
        """Per cell, in people rather than weight."""
        return self.people.weights.new_zeros(len(self.census.cells)).index_add_(
            0, cells_of(self.people), flags.double()
        )

    def shapes(self) -> Tally:
        """Histograms of the actual scores: coarse for the densities, and fine by outcome for the AUC."""
        tally, outcome = {}, outcomes_of(self.people)
        for index, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            tally[f"{index}/shape/density"] = self.tallier.histogram(
                density_bins(scorer, scores), DENSITY_BINS
            )
            if outcome is not None:
                steps = scores.new_tensor(scorer.scale.steps)
                steps = steps[:: 1 + len(steps) * len(self.census.cells) // _RANK_SLOTS]
                # The nearest step, since a row's score may differ in its last bits from batch to batch.
                rank = torch.searchsorted((steps[1:] + steps[:-1]) / 2, scores)
                for name, value in (("good", 1), ("bad", 0)):
                    tally[f"{index}/shape/{name}"] = self.tallier.histogram(
                        rank, len(steps), outcome == value
                    )
        return tally

    def transported(
        self, contrast: int, twins: Callable[[int | None], Values]
    ) -> tuple[Tally, list[Quantities]]:
        """The audit's own twins, which `twins` gives for the moved people, with the split and densities."""
        to, moved = self.census.contrasts[contrast], self.census.moved(self.people, contrast)
        draws, on_moved = self._draws(self.causes, contrast), self.tallier.only(moved)
        tally: Tally = {}

        def watch(index: int, scores: Tensor) -> None:
            name = f"{index}/shape/{contrast}/twin"
            for bins in density_bins(self.scorers[index], scores):
                tally[name] = tally.get(name, 0.0) + on_moved.histogram(bins, DENSITY_BINS, 1 / max(draws, 1))

        steps = steps_of(self.causes, list(to))
        found = self._compare(contrast, lambda batch: batch.joined(twins), draws, steps, watch)
        released = replace(self.causes, resolving=())
        if set(released.graph.descendants(to)) & set(self.causes.resolving):
            tally |= self.under(released, contrast, "released")
        return tally | self._totals(found, "transport", contrast), found

    def under(self, causes: Causes, contrast: int, label: str) -> Tally:
        """The twins that other mechanisms would give."""
        do, draws = causes.setting(self.census.contrasts[contrast]), self._draws(causes, contrast)
        found = self._compare(contrast, lambda batch: causes.twins(batch.people, do, batch.draw), draws)
        return self._totals(found, label, contrast)

    def with_scorers(self, scorers: Sequence[Scorer]) -> "Survey":
        """For scorers that give the people themselves the same scores, and differ only on twins."""
        survey = replace(self, scorers=scorers)
        vars(survey).update(scores=self.scores, tallier=self.tallier)
        return survey

    def naive(self, contrast: int) -> Tally:
        """Only the attribute changes."""
        do, draws = self.causes.setting(self.census.contrasts[contrast]), self._draws(None, contrast)
        found = self._compare(contrast, lambda batch: intervened(batch.people.values, do), draws)
        return self._totals(found, "naive", contrast)

    def matched(self, contrast: int, twins: Sequence[Values], label: str) -> Tally:
        """Twins that were found some other way, one set per draw."""
        found = self._compare(contrast, lambda batch: batch.joined(lambda draw: twins[draw or 0]), len(twins))
        return self._totals(found, label, contrast)

    def _draws(self, causes: Causes | None, contrast: int) -> int:
        random = causes is not None and comparison.is_random(causes, self.census.contrasts[contrast])
        return self.draws if random or any(scorer.random for scorer in self.scorers) else 0

    def _compare(
        self,
        contrast: int,
        twins: TwinMaker,
        draws: int,
        steps: Sequence[Sequence[str]] = (),
        watch: comparison.Watch | None = None,
    ) -> list[Quantities]:
        moved = self.census.moved(self.people, contrast)
        actual = [scores[moved] for scores in self.scores]
        found = comparison.compare(self.scorers, self.people.take(moved), actual, twins, draws, steps, watch)
        return [comparison.spread_out(quantities, moved) for quantities in found]

    def _totals(self, found: list[Quantities], label: str, contrast: int) -> Tally:
        tally: Tally = {}
        for index, quantities in enumerate(found):
            tally |= self.tallier.totals(quantities, f"{index}/{label}/{contrast}/")
        return tally
