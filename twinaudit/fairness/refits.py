"""The same audit under other mechanisms: refitted, short of an edge, on another graph, or matched.

Each runs on a sample and gives sums, from which the measures take differences.
"""

from collections.abc import Mapping, Sequence

from twinaudit.causal.comparators import optimal_matches
from twinaudit.causal.diagnostics import folds_of
from twinaudit.causal.fitting import Variant
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.causal.model import StructuralModel, intervened
from twinaudit.causal.randomness import uniform
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.groups import GroupCounts, within
from twinaudit.fairness.scored_rows import ScoredRows
from twinaudit.fairness.scoring import Scorer
from twinaudit.fairness.sums import REPLICATES, StratumSums, added, replicate_weights

REPLICATE_LABELS = [f"replicate {number}" for number in range(REPLICATES)]
HALF_LABELS = ["half 0", "half 1"]

_ROWS = 5000
_EFFORT = 3_000_000  # variants × columns × twins
_MATCH_DRAWS = 4


def replicate_variants(people: EncodedRows, seed: int) -> dict[str, Variant]:
    weights = replicate_weights(people, seed)
    return {label: Variant(own, members=1) for label, own in zip(REPLICATE_LABELS, weights, strict=True)}


def half_variants(people: EncodedRows, seed: int) -> dict[str, Variant]:
    fold = folds_of(people, seed)
    return {label: Variant((fold != index).double(), members=2) for index, label in enumerate(HALF_LABELS)}


def without(parent: str) -> str:
    return f"without {parent}"


def dropped_edge_variants(parents: Sequence[str]) -> dict[str, Variant]:
    return {without(parent): Variant(without=parent, members=1) for parent in parents}


def scored_sample(
    sample: EncodedRows,
    group_counts: GroupCounts,
    scm: StructuralModel,
    scorers: Sequence[Scorer],
    variants: int = REPLICATES,
) -> ScoredRows:
    """A scored sample, with fewer twins the more `variants` and columns there are, down to a floor."""
    columns = max(len(scm.graph.descendants(scm.sensitive)), 1)
    twins = min(max(_EFFORT // (max(variants, 1) * columns), 1500), 12_000)
    people = group_counts.sample(sample, min(twins, _ROWS))
    return ScoredRows(people, group_counts, scm, scorers, min(max(twins // len(people), 1), 16), REPLICATES)


def under_each(scored: ScoredRows, alternatives: Mapping[str, StructuralModel]) -> StratumSums:
    """The sums under each alternative, and under the audit's own mechanisms as "main"."""
    contrasts = range(len(scored.group_counts.contrasts))
    each = {"main": scored.scm, **alternatives}
    return added(
        [
            scored.actual(),
            *(scored.under(scm, c, label) for label, scm in each.items() for c in contrasts),
        ]
    )


def under_replicates(
    scored: ScoredRows,
    refits: Mapping[str, Mapping[str, Mechanism]],
    logged: Mapping[int, Mapping[str, Mechanism]],
) -> StratumSums:
    """The sums under each replicate: `refits` has those of moved columns, `logged` of logged scores."""
    sums = under_each(scored, {})
    for label in REPLICATE_LABELS:
        scm = scored.scm.swapping({name: fits[label] for name, fits in refits.items()})
        scorers = [
            own.using(logged[i][label]) if i in logged else own for i, own in enumerate(scored.scorers)
        ]
        for contrast in range(len(scored.group_counts.contrasts)):
            sums |= scored.with_scorers(scorers).under(scm, contrast, label)
    return sums


def under_optimal_transport(
    sample: EncodedRows, group_counts: GroupCounts, scm: StructuralModel, scorers: Sequence[Scorer]
) -> StratumSums:
    """The sums for twins who take the moved columns of their match under optimal transport."""
    scored = ScoredRows(group_counts.sample(sample, _ROWS), group_counts, scm, scorers, _MATCH_DRAWS)
    sums, features = scored.actual(), list(scm.fitted)
    for contrast, to in enumerate(group_counts.contrasts):
        if (reference := group_counts.reference_of(contrast)) is None:
            continue
        moved = scored.people.take(group_counts.moved(scored.people, contrast))
        real = scored.people.take(within(scored.people, reference.strata))
        twins = [intervened(moved.values, scm.setting(to)) for _ in range(_MATCH_DRAWS)]
        for group in (group for group in group_counts.compared if group.contrast == contrast):
            rows = within(moved, group.strata)
            shares = [uniform(moved.keys[rows], scm.seed, "match", draw) for draw in range(_MATCH_DRAWS)]
            for twin, match in zip(
                twins, optimal_matches(moved.take(rows), real, features, shares), strict=True
            ):
                for name in scm.graph.descendants(to):
                    twin[name] = twin[name].masked_scatter(rows, real.values[name][match])
        sums |= scored.matched(contrast, twins, "ot")
    return sums
