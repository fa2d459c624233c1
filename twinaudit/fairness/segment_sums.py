"""Totals within each segment: the rows that share one level of a column, such as one product."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinaudit.causal.levels import Level
from twinaudit.causal.rows import EncodedRows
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


def segment_rows(people: EncodedRows, segments: Sequence[Segment]) -> list[Tensor]:
    """For each segment, who is in it."""
    coded = {}
    for name in {segment.column for segment in segments}:
        codes, values = pd.factorize(people.table[name])
        places: dict[Level | None, int] = {as_segment_level(v): place for place, v in enumerate(values)}
        coded[name] = torch.tensor(codes, device=people.keys.device), places | {None: -1}
    return [
        codes == places.get(segment.level, len(places))
        for segment in segments
        for codes, places in [coded[segment.column]]
    ]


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
