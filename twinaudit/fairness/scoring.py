"""The audited model, as the measures see it: higher scores are better, whatever its own units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt
import pandas as pd
from torch import Tensor

from twinaudit.causal.mechanisms import Mechanism, Values
from twinaudit.causal.randomness import NoiseDraw
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.groups import BOOKKEEPING

Predict = Callable[[pd.DataFrame], npt.NDArray[np.float64]]

ROUNDING = 1e-14  # equal rows' scores may differ by this share, with their place in a batch, and still tie


@dataclass(frozen=True)
class Scale:
    """What a scorer's numbers mean. `threshold` is in its own units; the rest is higher-is-better."""

    threshold: float | None = None
    higher_is_better: bool = True
    probability: bool = False
    median: float = 0.0
    steps: tuple[float, ...] = ()  # the distinct scores of the sample, rising; ranks for the AUC
    shown: tuple[float, float] = (0.0, 1.0)  # the range that densities cover

    @property
    def sign(self) -> float:
        return 1.0 if self.higher_is_better else -1.0

    @classmethod
    def of(cls, raw: Tensor, weights: Tensor, threshold: float | None, higher_is_better: bool) -> "Scale":
        probability = bool(raw.min() >= 0 and raw.max() <= 1)
        scores = np.asarray((raw if higher_is_better else -raw).cpu())
        weighted = {"weights": np.asarray(weights.cpu()), "method": "inverted_cdf"}
        low, median, high = np.quantile(scores, [0.002, 0.5, 0.998], **weighted).tolist()  # type: ignore[call-overload]
        steps = np.unique(scores)
        distinct = np.diff(steps, prepend=-np.inf) > ROUNDING * np.abs(steps)
        return cls(
            threshold=0.5 if threshold is None and probability else threshold,
            higher_is_better=higher_is_better,
            probability=probability,
            median=median,
            steps=tuple(steps[distinct].tolist()),
            shown=((0.0, 1.0) if higher_is_better else (-1.0, 0.0)) if probability else (low, high),
        )


@dataclass(frozen=True, eq=False)
class Scorer:
    """Either a function of the table or, for a logged score, the mechanism fitted to it."""

    source: Predict | Mechanism
    scale: Scale = Scale()
    seed: int = 0

    @property
    def threshold(self) -> float | None:
        return self.scale.threshold

    @property
    def random(self) -> bool:
        return isinstance(self.source, Mechanism) and self.source.random

    def score(self, people: EncodedRows, values: Values, draw: int | None = None) -> Tensor:
        """The scores of `people`, had their graph columns held `values`."""
        if not len(people):
            return people.weights.new_zeros(0)
        if isinstance(self.source, Mechanism):
            column = self.source.column
            logged = people.weights.new_tensor(column.encode(people.table[column.name]))
            observed = {**people.values, column.name: logged}
            return self.scale.sign * self.source.transport(
                observed, values, NoiseDraw(people.keys, self.seed, draw)
            )
        table = people.written(values).drop(columns=BOOKKEEPING, errors="ignore")
        return self.scale.sign * people.weights.new_tensor(self.source(table.reset_index(drop=True)))

    def decide(self, scores: Tensor) -> Tensor:
        """Favourable or not. A score at the threshold is in the high class."""
        if self.threshold is None:
            raise ValueError("a scorer with no threshold makes no decisions")
        return scores >= self.threshold if self.scale.higher_is_better else -scores < self.threshold

    def using(self, source: Mechanism) -> "Scorer":
        return replace(self, source=source)
