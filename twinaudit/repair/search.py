"""Which variations of the user's recipe to fit, round by round.

The first round is fixed, and tries each way of lessening a harm. Later rounds come from Optuna's
tree-structured Parzen estimator, which mixes those ways near the best trade-offs so far. Rounds have a
fixed size, so the search is the same on any number of workers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinaudit.repair.estimators import Knob
from twinaudit.repair.records import Variation

Point = dict[str, Any]  # a value for each dimension of the space
Losses = Sequence[float] | None  # the cost and each harm, or None for a fit that failed
Fitter = Callable[[Mapping[int, Variation]], Mapping[int, Losses]]  # both by the number of the fit, from 1

DROPPABLE = 8  # columns

_ROUND = 12
_STRONGEST = 2.0  # a reward that no outcome outweighs; of an amount, twice the gap
_ASKS_PER_FIT = 5  # a small space repeats itself, and then the search ends early
# Twins' weight, adapted outcomes, reweighting, columns dropped, simplicity. A small budget gets the first.
_OPENING = [
    (0.0, False, 0.0, 0, 0.0),
    (1.0, False, 0.0, 0, 0.5),
    (0.0, False, 0.25, 0, 0.3),
    (0.0, False, 0.0, 1, 0.5),
    (1.0, False, 0.1, 0, 0.7),
    (0.0, False, 0.0, 0, 0.6),
    (1.0, True, 0.0, 0, 0.3),
    (1.0, False, 0.0, 2, 0.7),
    (0.0, False, 0.6, 0, 0.3),
    (1.0, False, 0.0, 0, 0.0),
    (0.0, False, 0.1, 0, 0.3),
    (0.0, True, 0.0, 0, 0.3),
    (1.0, False, 0.0, 4, 0.7),
    (0.0, False, 1.2, 0, 0.3),
    (1.0, False, 0.3, 1, 0.5),
    (1.0, False, 0.0, 0, 1.0),
]


@dataclass(frozen=True)
class Space:
    """`carriers` are the sets of columns that may be dropped, those that carry most of the gap first."""

    knobs: Sequence[Knob]
    seeds: Mapping[str, int | None]
    carriers: Sequence[Sequence[str]]
    inputs: Sequence[str]
    seed: int

    def dimensions(self) -> dict[str, Any]:
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        flag = CategoricalDistribution([False, True])
        return {
            "twins": CategoricalDistribution([0.0, 0.5, 1.0]),
            "adapted": flag,
            "reweighting": FloatDistribution(-0.2, 1.0),  # below 0 there is none
            **{f"drop {place}": flag for place in range(len(self.carriers))},
            **{f"set {knob.name}": FloatDistribution(-0.3, 1.0) for knob in self.knobs},
        }

    def opening(self) -> list[Point]:
        return [
            {"twins": twins, "adapted": adapted, "reweighting": (reweighting / _STRONGEST) ** 0.5}
            | {f"drop {place}": place < dropped for place in range(len(self.carriers))}
            | {f"set {knob.name}": simplicity for knob in self.knobs}
            for twins, adapted, reweighting, dropped, simplicity in _OPENING
        ]

    def variation(self, point: Point, number: int) -> Variation:
        """Fit 1 keeps the user's seeds. Others get their own: equally good models differ in their gaps."""
        dropped: list[str] = []
        for place, names in enumerate(self.carriers):
            if point[f"drop {place}"] and len(dropped) + len(names) < len(self.inputs):
                dropped += names
        settings = {knob.name: knob.at(own) for knob in self.knobs if (own := point[f"set {knob.name}"])}
        seed = int(np.random.default_rng([self.seed, number]).integers(2**31))
        return Variation(
            dropped=dropped,
            settings=settings | {name: seed for name, own in self.seeds.items() if number > 1 or own is None},
            twins=point["twins"],
            adapted=point["adapted"],
            reweighting=round(_STRONGEST * max(point["reweighting"], 0.0) ** 2, 3),
        )


def search(space: Space, budget: int, harms: int, fit: Fitter) -> None:
    """Hand `fit` at most `budget` different variations, a round at a time."""
    import optuna  # slow to import

    with _silenced(optuna.logging):
        sampler = optuna.samplers.TPESampler(seed=space.seed % 2**32, n_startup_trials=0, multivariate=True)
        study = optuna.create_study(directions=["minimize"] * (1 + harms), sampler=sampler)
        for point in (opening := space.opening()):
            study.enqueue_trial(point)
        variations, losses, asks = dict[int, Variation](), dict[int, Losses](), 0
        while len(variations) < budget and asks < _ASKS_PER_FIT * budget:
            asked = []
            for _ in range(min(_ROUND if asks else len(opening), budget - len(variations))):
                trial, number = study.ask(space.dimensions()), len(variations) + 1
                variation = space.variation(trial.params, number)
                number = next((n for n, other in variations.items() if other == variation), number)
                variations[number] = variation
                asked.append((trial, number))
            losses |= fit({number: own for number, own in variations.items() if number not in losses})
            asks += len(asked)
            for trial, number in asked:  # a failure counts as the worst, so that its kind is not tried again
                study.tell(trial, losses[number] or [np.inf] * (1 + harms))


@contextmanager
def _silenced(logging: Any) -> Iterator[None]:
    level = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(level)
