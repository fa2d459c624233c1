"""The same audit under other mechanisms: refitted, short of an edge, on another graph, or matched.

Each runs on a sample and gives a tally, from which the measures take differences.
"""

from collections.abc import Mapping, Sequence

from twinaudit.causal.comparators import optimal_matches
from twinaudit.causal.diagnostics import folds_of
from twinaudit.causal.fitting import Variant
from twinaudit.causal.luck import uniform
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.causal.model import Causes, intervened
from twinaudit.causal.people import People
from twinaudit.fairness.census import Census, within
from twinaudit.fairness.scoring import Scorer
from twinaudit.fairness.survey import Survey
from twinaudit.fairness.tally import REPLICATES, Tally, added, replicate_weights

REPLICATE_LABELS = [f"replicate {number}" for number in range(REPLICATES)]
HALF_LABELS = ["half 0", "half 1"]

_ROWS = 5000
_EFFORT = 3_000_000  # variants × columns × twins
_MATCH_DRAWS = 4


def replicate_variants(people: People, seed: int) -> dict[str, Variant]:
    weights = replicate_weights(people, seed)
    return {label: Variant(own, members=1) for label, own in zip(REPLICATE_LABELS, weights, strict=True)}


def half_variants(people: People, seed: int) -> dict[str, Variant]:
    fold = folds_of(people, seed)
    return {label: Variant((fold != index).double(), members=2) for index, label in enumerate(HALF_LABELS)}


def without(parent: str) -> str:
    return f"without {parent}"


def dropped_edge_variants(parents: Sequence[str]) -> dict[str, Variant]:
    return {without(parent): Variant(without=parent, members=1) for parent in parents}


def sample_survey(
    sample: People, census: Census, causes: Causes, scorers: Sequence[Scorer], variants: int = REPLICATES
) -> Survey:
    """The more `variants` and columns there are, the fewer twins each gets, down to a floor."""
    columns = max(len(causes.graph.descendants(causes.sensitive)), 1)
    twins = min(max(_EFFORT // (max(variants, 1) * columns), 1500), 12_000)
    people = census.sample(sample, min(twins, _ROWS))
    return Survey(people, census, causes, scorers, min(max(twins // len(people), 1), 16), REPLICATES)


def under_each(survey: Survey, alternatives: Mapping[str, Causes]) -> Tally:
    """With the audit's own mechanisms as "main", to take differences from."""
    contrasts = range(len(survey.census.contrasts))
    each = {"main": survey.causes, **alternatives}
    return added(
        [
            survey.actual(),
            *(survey.under(causes, c, label) for label, causes in each.items() for c in contrasts),
        ]
    )


def under_replicates(
    survey: Survey,
    refits: Mapping[str, Mapping[str, Mechanism]],
    logged: Mapping[int, Mapping[str, Mechanism]],
) -> Tally:
    """`refits` has each moved column's replicates, and `logged` those of each logged score."""
    tally = under_each(survey, {})
    for label in REPLICATE_LABELS:
        causes = survey.causes.swapping({name: fits[label] for name, fits in refits.items()})
        scorers = [
            own.using(logged[i][label]) if i in logged else own for i, own in enumerate(survey.scorers)
        ]
        for contrast in range(len(survey.census.contrasts)):
            tally |= survey.with_scorers(scorers).under(causes, contrast, label)
    return tally


def under_optimal_transport(
    sample: People, census: Census, causes: Causes, scorers: Sequence[Scorer]
) -> Tally:
    """Each twin takes the moved columns of the real person that the optimal plan sends them to."""
    survey = Survey(census.sample(sample, _ROWS), census, causes, scorers, _MATCH_DRAWS)
    tally, features = survey.actual(), list(causes.fitted)
    for contrast, to in enumerate(census.contrasts):
        if (reference := census.reference_of(contrast)) is None:
            continue
        moved = survey.people.take(census.moved(survey.people, contrast))
        real = survey.people.take(within(survey.people, reference.cells))
        twins = [intervened(moved.values, causes.setting(to)) for _ in range(_MATCH_DRAWS)]
        for group in (group for group in census.compared if group.contrast == contrast):
            rows = within(moved, group.cells)
            shares = [uniform(moved.keys[rows], causes.seed, "match", draw) for draw in range(_MATCH_DRAWS)]
            for twin, match in zip(
                twins, optimal_matches(moved.take(rows), real, features, shares), strict=True
            ):
                for name in causes.graph.descendants(to):
                    twin[name] = twin[name].masked_scatter(rows, real.values[name][match])
        tally |= survey.matched(contrast, twins, "ot")
    return tally
