"""Score people beside their twins. Every quantity is taken within a draw, then averaged over draws."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from twinaudit.causal.mechanisms import Values, same
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.groups import outcomes_of
from twinaudit.fairness.scoring import ROUNDING, Scorer

Quantities = dict[str, Tensor]  # one number per person
TwinMaker = Callable[["Batch"], Values]

Watch = Callable[[int, Tensor], None]

DENSITY_BINS = 50
_BATCH_ROWS = 100_000
_NARROW = 12  # columns


@dataclass(frozen=True, eq=False)
class Batch:
    """Several draws of the same people as one table, since a call to a scorer has a cost of its own."""

    people: EncodedRows
    draws: Sequence[int | None]

    @property
    def draw(self) -> int | None:
        """The draw of `people` that stands for them all."""
        return None if self.draws[0] is None else 0

    def joined(self, each: Callable[[int | None], Values]) -> Values:
        parts = [each(draw) for draw in self.draws]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def batches(people: EncodedRows, draws: int) -> Iterator[Batch]:
    """The draws in batches of bounded size; with no draws, one batch for the central twins."""
    if not draws:
        yield Batch(people, [None])
    size = max(_BATCH_ROWS // max(len(people), 1), 1)
    for first in range(0, draws, size):
        numbers = range(first, min(first + size, draws))
        yield Batch(people.once_per(numbers), numbers)


def draws_for(rows: int, columns: int) -> int:
    """A large table averages out the draws' noise over its rows, and a wide one over its columns too."""
    draws = 16 if rows <= 50_000 else 8 if rows <= 400_000 else 4
    return max(draws // math.ceil(max(columns, 1) / _NARROW), 2)


def actual_quantities(scorer: Scorer, people: EncodedRows, scores: Tensor) -> Quantities:
    found = {
        "weight": torch.ones_like(scores),
        "weight_squared": people.weights,
        "score": scores,
        "score_squared": (scores - scorer.scale.median) ** 2,  # about the median, so that little cancels
        "above_median": (scores - scorer.scale.median > ROUNDING * abs(scorer.scale.median)).double(),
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


def _by_outcome(accepted: Tensor, people: EncodedRows) -> Quantities:
    if (outcome := outcomes_of(people)) is None:
        return {}
    return {"good_accepted": accepted * (outcome == 1), "bad_accepted": accepted * (outcome == 0)}


def compare(
    scorers: Sequence[Scorer],
    people: EncodedRows,
    actual: Sequence[Tensor],
    twins: TwinMaker,
    draws: int,
    steps: Sequence[Sequence[str]] = (),
    watch: Watch | None = None,
) -> list[Quantities]:
    """For each scorer, how each person's score and decision change when they become their twin.

    `steps` splits the change: the columns take their twin values one set after another. `watch`
    is shown each scorer's twin scores, as draws by people.
    """
    totals: list[Quantities] = [{} for _ in scorers]
    for batch in batches(people, draws):
        values, shape = twins(batch), (len(batch.draws), len(people))
        for index, (scorer, own, total) in enumerate(zip(scorers, actual, totals, strict=True)):
            before, after = own.repeat(shape[0]), scorer.score(batch.people, values, batch.draw)
            found = _changes(scorer, batch.people, before, after)
            found |= _steps(scorer, batch.people, before, after, values, steps, batch.draw)
            total |= {name: total.get(name, 0.0) + part.view(shape).sum(0) for name, part in found.items()}
            if watch:
                watch(index, after.view(shape))
    return [{name: part / max(draws, 1) for name, part in total.items()} for total in totals]


def _changes(scorer: Scorer, people: EncodedRows, before: Tensor, after: Tensor) -> Quantities:
    found = {"change": after - before}
    if scorer.threshold is not None:
        was, now = scorer.decide(before), scorer.decide(after)
        found |= {"up": (now & ~was).double(), "down": (was & ~now).double()}
        found |= _by_outcome(now.double() - was.double(), people)
    return found


def _steps(
    scorer: Scorer,
    people: EncodedRows,
    before: Tensor,
    after: Tensor,
    twin: Values,
    steps: Sequence[Sequence[str]],
    draw: int | None,
) -> Quantities:
    found, values = {}, dict(people.values)
    for place, names in enumerate(steps):
        differs = torch.stack([~same(values[name], twin[name]) for name in names]).any(0)
        values |= {name: twin[name] for name in names}
        reached = after if place == len(steps) - 1 else before
        if place < len(steps) - 1 and differs.any():
            reached = scorer.score(people, values, draw)
        found[f"step/{place}"], before = reached - before, reached
    return found


def spread_out(quantities: Mapping[str, Tensor], moved: Tensor) -> Quantities:
    """The moved people's quantities among everyone's, with 0 for the others, who are their own twins."""
    zeros = torch.zeros_like(moved, dtype=torch.float64)
    return {name: zeros.masked_scatter(moved, part) for name, part in quantities.items()}


def density_bins(scorer: Scorer, scores: Tensor) -> Tensor:
    low, high = scorer.scale.shown
    return ((scores - low) / ((high - low) or 1.0) * DENSITY_BINS).long().clamp(0, DENSITY_BINS - 1)
