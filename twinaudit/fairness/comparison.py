"""Score people beside their twins. Every quantity is taken within a draw, then averaged over draws."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from twinaudit.causal.mechanisms import Values
from twinaudit.causal.model import Causes
from twinaudit.causal.people import People
from twinaudit.fairness.census import outcomes_of
from twinaudit.fairness.scoring import Scorer

Quantities = dict[str, Tensor]  # one number per person
TwinMaker = Callable[[int | None], Values]  # from a draw to the twins' codes

Watch = Callable[[int, Tensor], None]

DENSITY_BINS = 50


def draws_for(rows: int) -> int:
    """A large table averages out the draws' noise over its rows."""
    return 16 if rows <= 50_000 else 8 if rows <= 400_000 else 4


def is_random(causes: Causes, set_columns: Iterable[str]) -> bool:
    return any(causes.mechanisms[name].random for name in causes.graph.descendants(set_columns))


def actual_quantities(scorer: Scorer, people: People, scores: Tensor) -> Quantities:
    found = {
        "weight": torch.ones_like(scores),
        "score": scores,
        "above_median": (scores > scorer.scale.median).double(),
    }
    if scorer.threshold is not None:
        found["accepted"] = scorer.decide(scores).double()
    if (outcome := outcomes_of(people)) is not None:
        known, raw = (~outcome.isnan()).double(), scorer.scale.sign * scores
        outcome = outcome.nan_to_num()
        chance = raw if scorer.scale.higher_is_better else 1 - raw
        found |= {
            "known": known,
            "good": outcome,
            "chance": known * chance,
            "squared": known * (raw - outcome) ** 2,
        }
        if "accepted" in found:
            found |= _by_outcome(found["accepted"], people)
    return found


def _by_outcome(accepted: Tensor, people: People) -> Quantities:
    if (outcome := outcomes_of(people)) is None:
        return {}
    return {"good_accepted": accepted * (outcome == 1), "bad_accepted": accepted * (outcome == 0)}


def compare(
    scorers: Sequence[Scorer],
    people: People,
    actual: Sequence[Tensor],
    twins: TwinMaker,
    draws: Sequence[int | None],
    steps: Sequence[Sequence[str]] = (),
    watch: Watch | None = None,
) -> list[Quantities]:
    """For each scorer, how each person's score and decision change when they become their twin.

    `steps` splits the change: the columns take their twin values one set after another. `watch`
    is shown each scorer's twin scores, draw by draw.
    """
    totals: list[Quantities] = [{} for _ in scorers]
    for draw in draws:
        values = twins(draw)
        for index, (scorer, before, total) in enumerate(zip(scorers, actual, totals, strict=True)):
            after = scorer.score(people, values, draw)
            found = _changes(scorer, people, before, after) | _steps(
                scorer, people, before, after, values, steps, draw
            )
            total |= {name: total.get(name, 0.0) + part / len(draws) for name, part in found.items()}
            if watch:
                watch(index, after)
    return totals


def _changes(scorer: Scorer, people: People, before: Tensor, after: Tensor) -> Quantities:
    found = {"change": after - before}
    if scorer.threshold is not None:
        was, now = scorer.decide(before), scorer.decide(after)
        found |= {"up": (now & ~was).double(), "down": (was & ~now).double()}
        found |= _by_outcome(now.double() - was.double(), people)
    return found


def _steps(
    scorer: Scorer,
    people: People,
    before: Tensor,
    after: Tensor,
    twin: Values,
    steps: Sequence[Sequence[str]],
    draw: int | None,
) -> Quantities:
    found, values = {}, dict(people.values)
    for place, names in enumerate(steps):
        values |= {name: twin[name] for name in names}
        reached = after if place == len(steps) - 1 else scorer.score(people, values, draw)
        found[f"step/{place}"], before = reached - before, reached
    return found


def spread_out(quantities: Mapping[str, Tensor], moved: Tensor) -> Quantities:
    """From the people who were moved to everyone: the others are their own twins."""
    zeros = torch.zeros_like(moved, dtype=torch.float64)
    return {name: zeros.masked_scatter(moved, part) for name, part in quantities.items()}


def density_bins(scorer: Scorer, scores: Tensor) -> Tensor:
    low, high = scorer.scale.shown
    return ((scores - low) / ((high - low) or 1.0) * DENSITY_BINS).long().clamp(0, DENSITY_BINS - 1)
