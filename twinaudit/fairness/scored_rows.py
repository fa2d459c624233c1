"""Everything that the measures need from a set of people, as totals that add up over blocks.

The names of the sums run `scorer/actual/quantity` and `scorer/method/contrast/quantity`, with scorers
and contrasts by number, so that users' own names never have to be parsed.

Where a group is estimated, `actual` is under the unbiased weights, and twins are under the posterior. Then
`scorer/twinned/quantity` has the totals that twins' are divided by, and `scorer/given/quantity` those under
the table's own probabilities. Segments, of which the posterior knows nothing, and naive twins, which have no
refits to carry its error, are all under the unbiased weights.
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
from twinaudit.fairness.groups import (
    GIVEN,
    OWN,
    POSTERIOR,
    UNBIASED,
    GroupCounts,
    heads_of,
    outcomes_of,
    reweighted,
    strata_of,
)
from twinaudit.fairness.scoring import Scorer
from twinaudit.fairness.segment_sums import BY_SEGMENT, Segment, SegmentSummer, segment_rows
from twinaudit.fairness.sums import RESAMPLES, StratumSums, WeightedSummer

WHOLE = "/whole"

_TWINNED = ("weight", "known", "good", "good_accepted", "bad_accepted")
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
        device = self.people.keys.device
        return [torch.tensor(own, device=device) for own in segment_rows(self.people.table, self.segments)]

    @cached_property
    def _segment_summer(self) -> SegmentSummer:
        return SegmentSummer(self._unbiased, self._in_segments)

    @cached_property
    def _unbiased(self) -> WeightedSummer:
        return self.summer.under(reweighted(self.people).weights)

    def actual(self) -> StratumSums:
        people, sums = reweighted(self.people), {"people": self.count(torch.ones_like(self.people.weights))}
        for index, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            found = comparison.actual_quantities(scorer, people, scores)
            found |= {f"weight_squared{end}": weights for end, weights in self._squaring().items()}
            sums |= self._unbiased.totals(found, f"{index}/actual/")
            sums |= self._segment_summer.totals(found, f"{index}/actual/")
            if people is not self.people:
                given = self.summer.under(reweighted(self.people, GIVEN).weights)
                sums |= self.summer.totals({n: found[n] for n in _TWINNED if n in found}, f"{index}/twinned/")
                sums |= given.totals({name: found[name] for name in ("weight", "score")}, f"{index}/given/")
        if self.segments:
            sums[f"{BY_SEGMENT}people"] = torch.stack(
                [self.count(own, UNBIASED) for own in self._in_segments]
            )
        return sums

    def count(self, flags: Tensor, by: str = POSTERIOR) -> Tensor:
        """How many people are flagged in each stratum, or are expected to be, unweighted."""
        return self.people.weights.new_zeros(len(self.group_counts.strata)).index_add_(
            0, strata_of(self.people), flags * heads_of(self.people, by)
        )

    def shapes(self) -> StratumSums:
        """Histograms of the actual scores: coarse for the densities, and fine by outcome for the AUC."""
        sums, outcome, histogram = {}, outcomes_of(self.people), self._unbiased.histogram
        for index, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            sums[f"{index}/shape/density"] = self.summer.histogram(density_bins(scorer, scores), DENSITY_BINS)
            if outcome is not None:
                steps = scores.new_tensor(scorer.scale.steps)
                steps = steps[:: 1 + len(steps) * len(self.group_counts.strata) // _RANK_SLOTS]
                # The nearest step, since a row's score may differ in its last bits from batch to batch.
                rank = torch.searchsorted((steps[1:] + steps[:-1]) / 2, scores)
                for name, value in (("good", 1), ("bad", 0)):
                    sums[f"{index}/shape/{name}"] = histogram(rank, len(steps), outcome == value)
                    for end, weights in self._squaring().items():
                        squared = weights * (outcome == value)
                        sums[f"{index}/shape/{name}_squared{end}"] = histogram(rank, len(steps), squared)
        return sums

    def _squaring(self) -> dict[str, Tensor]:
        """What squares each row's weight. A group that holds all of a person's rows takes them as WHOLE."""
        if (people := reweighted(self.people)) is self.people:
            return {"": people.weights}
        return {"": people.weights, WHOLE: people.weights.new_tensor(people.table[OWN].to_numpy(float))}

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

    def weighted(self, weights: Tensor) -> "ScoredRows":
        """These rows and their scores, under other weights."""
        if weights.equal(self.people.weights):
            return self
        scored = replace(self, people=replace(self.people, weights=weights))
        vars(scored).update(
            scores=self.scores, summer=self.summer.under(weights), _in_segments=self._in_segments
        )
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
            for summer in (self._unbiased if label == "naive" else self.summer, self._segment_summer):
                sums |= summer.totals(quantities, f"{index}/{label}/{contrast}/")
        return sums
