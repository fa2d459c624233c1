"""Totals within each segment: the rows that share one level of a column, such as one product."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import numpy.typing as npt
import pandas as pd
import torch
from torch import Tensor

from twinaudit.causal.levels import Level
from twinaudit.fairness.sums import StratumSums, WeightedSummer

BY_SEGMENT = "segment/"


@dataclass(frozen=True)
class Segment:
    column: str
    level: Level | None  # None for the rows where the column is missing


def as_segment_level(value: object) -> Level:
    """A cell as report.json holds it. Whole numbers are the same whether their column has gaps or not."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float) and np.isfinite(value):
        return int(value) if value.is_integer() else value
    return (
        value
        if isinstance(value, int)
        else str(value).removesuffix("" if isinstance(value, str) else " 00:00:00")
    )


def segment_rows(table: pd.DataFrame, segments: Sequence[Segment]) -> Iterator[npt.NDArray[np.bool_]]:
    """For each segment, who is in it."""
    for name, own in groupby(segments, lambda segment: segment.column):
        codes, values = pd.factorize(table[name])
        levels = [*map(as_segment_level, values), None]  # a gap has the code −1
        for segment in own:
            yield np.array([level == segment.level for level in levels])[codes]


class SegmentSummer:
    """Repeats a summer's totals for each segment. Such sums have a first axis of segments."""

    def __init__(self, summer: WeightedSummer, insides: Sequence[Tensor]) -> None:
        self._parts = [(own, summer.only(own)) for own in (inside.nonzero()[:, 0] for inside in insides)]

    def totals(self, quantities: Mapping[str, Tensor], prefix: str) -> StratumSums:
        """The steps of the split are left out: on a wide table they are most of the quantities."""
        return {
            BY_SEGMENT + prefix + name: torch.stack(
                [summer.totals({name: each[rows]})[name] for rows, summer in self._parts]
            )
            for name, each in quantities.items()
            if self._parts and not name.startswith("step/")
        }


def sums_within(sums: StratumSums, number: int) -> StratumSums:
    """One segment's sums, named as the whole table's are."""
    return {
        name.removeprefix(BY_SEGMENT): part[number]
        for name, part in sums.items()
        if name.startswith(BY_SEGMENT)
    }
