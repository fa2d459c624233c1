"""Everything that the measures need from a set of people, as totals that add up over blocks.

The names of the sums run `scorer/actual/quantity` and `scorer/method/contrast/quantity`, with scorers
and contrasts by number, so that users' own names never have to be parsed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from twinaudit.causal.mechanisms import Values
from twinaudit.causal.model import StructuralModel, intervened
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness import comparison
from twinaudit.fairness.comparison import DENSITY_BINS, Quantities, TwinMaker, density_bins
from twinaudit.fairness.groups import GroupCounts, outcomes_of, strata_of
from twinaudit.fairness.scoring import Scorer
from twinaudit.fairness.segment_sums import Segment, SegmentSummer, segment_prefix, segment_rows
from twinaudit.fairness.sums import RESAMPLES, StratumSums, WeightedSummer

_RANK_SLOTS = 2_000_000  # strata times steps of the score, above which the AUC merges neighbouring steps


def steps_of(scm: StructuralModel, set_columns: Sequence[str]) -> list[list[str]]:
    """The order of the split: the attribute itself, then each column that it moves, causes first."""
    return [list(set_columns), *([name] for name in scm.graph.descendants(set_columns))]


@dataclass(frozen=True, eq=False)
class ScoredRows:
    people: EncodedRows
    group_counts: GroupCounts
    scm: StructuralModel
    scorers: Sequence[Scorer]
    draws: int
    resamples: int = RESAMPLES
    segments: Sequence[Segment] = ()

    @cached_property
    def scores(self) -> list[Tensor]:
        return [scorer.score(self.people, self.people.values) for scorer in self.scorers]

    @cached_property
    def summer(self) -> WeightedSummer:
        return WeightedSummer(self.people, len(self.group_counts.strata), self.scm.seed, self.resamples)

    @cached_property
    def _in_segments(self) -> list[Tensor]:
        return segment_rows(self.people, self.segments)

    @cached_property
    def _segment_summer(self) -> SegmentSummer:
        return SegmentSummer(self.summer, self._in_segments)

    def actual(self) -> StratumSums:
        sums = {"people": self.count(torch.ones_like(self.people.weights))}
        for index, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            sums |= self._summed(
                comparison.actual_quantities(scorer, self.people, scores), f"{index}/actual/"
            )
        for number, inside in enumerate(self._in_segments):
            sums[f"{segment_prefix(number)}people"] = self.count(inside)
        return sums

    def count(self, flags: Tensor) -> Tensor:
        """How many people are flagged in each stratum, unweighted."""
        return self.people.weights.new_zeros(len(self.group_counts.strata)).index_add_(
            0, strata_of(self.people), flags.double()
        )

    def shapes(self) -> StratumSums:
        """Histograms of the actual scores: coarse for the densities, and fine by outcome for the AUC."""
        sums, outcome = {}, outcomes_of(self.people)
        for index, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            sums[f"{index}/shape/density"] = self.summer.histogram(density_bins(scorer, scores), DENSITY_BINS)
            if outcome is not None:
                steps = scores.new_tensor(scorer.scale.steps)
                steps = steps[:: 1 + len(steps) * len(self.group_counts.strata) // _RANK_SLOTS]
                # The nearest step, since a row's score may differ in its last bits from batch to batch.
                rank = torch.searchsorted((steps[1:] + steps[:-1]) / 2, scores)
                for name, value in (("good", 1), ("bad", 0)):
                    sums[f"{index}/shape/{name}"] = self.summer.histogram(rank, len(steps), outcome == value)
                    squared = self.people.weights * (outcome == value)
                    sums[f"{index}/shape/{name}_squared"] = self.summer.histogram(rank, len(steps), squared)
        return sums

    def transported(
        self, contrast: int, twins: Callable[[int | None], Values], released: StructuralModel | None = None
    ) -> tuple[StratumSums, list[Quantities]]:
        """The audit's own twins, which `twins` gives for the moved people, with the split and densities.

        `released` is the model in which resolving columns move too.
        """
        to, moved = self.group_counts.contrasts[contrast], self.group_counts.moved(self.people, contrast)
        draws, on_moved = self._draws(self.scm, contrast), self.summer.only(moved)
        sums: StratumSums = {}

        def watch(index: int, scores: Tensor) -> None:
            name = f"{index}/shape/{contrast}/twin"
            for bins in density_bins(self.scorers[index], scores):
                sums[name] = sums.get(name, 0.0) + on_moved.histogram(bins, DENSITY_BINS, 1 / max(draws, 1))

        steps = steps_of(self.scm, list(to))
        found = self._compare(contrast, lambda batch: batch.joined(twins), draws, steps, watch)
        if released and set(released.graph.descendants(to)) & set(self.scm.resolving):
            sums |= self.under(released, contrast, "released")
        return sums | self._totals(found, "transport", contrast), found

    def under(self, scm: StructuralModel, contrast: int, label: str, split: bool = False) -> StratumSums:
        """The twins that other mechanisms would give and, if asked, the `split` in their order."""
        do, draws = scm.setting(self.group_counts.contrasts[contrast]), self._draws(scm, contrast)
        steps = steps_of(scm, list(do)) if split else []
        found = self._compare(contrast, lambda batch: scm.twins(batch.people, do, batch.draw), draws, steps)
        return self._totals(found, label, contrast)

    def with_scorers(self, scorers: Sequence[Scorer]) -> "ScoredRows":
        """These rows under other scorers, which give the people the same scores and differ only on twins."""
        scored = replace(self, scorers=scorers)
        vars(scored).update(scores=self.scores, summer=self.summer, _segment_summer=self._segment_summer)
        return scored

    def naive(self, contrast: int) -> StratumSums:
        """The sums for twins in whom only the attribute changes."""
        do, draws = self.scm.setting(self.group_counts.contrasts[contrast]), self._draws(None, contrast)
        found = self._compare(contrast, lambda batch: intervened(batch.people.values, do), draws)
        return self._totals(found, "naive", contrast)

    def matched(self, contrast: int, twins: Sequence[Values], label: str) -> StratumSums:
        """Twins that were found some other way, one set per draw."""
        found = self._compare(contrast, lambda batch: batch.joined(lambda draw: twins[draw or 0]), len(twins))
        return self._totals(found, label, contrast)

    def _draws(self, scm: StructuralModel | None, contrast: int) -> int:
        random = scm is not None and scm.is_random(self.group_counts.contrasts[contrast])
        return self.draws if random or any(scorer.random for scorer in self.scorers) else 0

    def _compare(
        self,
        contrast: int,
        twins: TwinMaker,
        draws: int,
        steps: Sequence[Sequence[str]] = (),
        watch: comparison.Watch | None = None,
    ) -> list[Quantities]:
        moved = self.group_counts.moved(self.people, contrast)
        actual = [scores[moved] for scores in self.scores]
        found = comparison.compare(self.scorers, self.people.take(moved), actual, twins, draws, steps, watch)
        return [comparison.spread_out(quantities, moved) for quantities in found]

    def _totals(self, found: list[Quantities], label: str, contrast: int) -> StratumSums:
        sums: StratumSums = {}
        for index, quantities in enumerate(found):
            sums |= self._summed(quantities, f"{index}/{label}/{contrast}/")
        return sums

    def _summed(self, quantities: Quantities, prefix: str) -> StratumSums:
        return self.summer.totals(quantities, prefix) | self._segment_summer.totals(quantities, prefix)
