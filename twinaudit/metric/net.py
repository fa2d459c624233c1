"""`MetricNet`, the public class: tables in, distances out."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import torch

from twinaudit.causal.columns import Floats
from twinaudit.causal.graph import Edges
from twinaudit.causal.model import names_of
from twinaudit.causal.public import require_same_length
from twinaudit.causal.rows import Device, EncodedRows, pick_device
from twinaudit.errors import InputError
from twinaudit.metric.examples import Form
from twinaudit.metric.layout import Layout
from twinaudit.metric.learned import LearnedMetric


class MetricNet:
    """A fair metric learned from examples. Make one with `fit` or `load`."""

    def __init__(self, learned: LearnedMetric, device: Device = "cpu") -> None:
        self._learned, self._device = learned, pick_device(device)

    @classmethod
    def fit(
        cls,
        left: pd.DataFrame,
        right: pd.DataFrame,
        *,
        distance: npt.ArrayLike | None = None,
        near: npt.ArrayLike | None = None,
        farther: pd.DataFrame | None = None,
        radius: float | None = None,
        graph: Edges | None = None,
        sensitive: str | Iterable[str] = (),
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        seed: int = 0,
        device: Device = "auto",
    ) -> "MetricNet":
        """Learn from rows matched by position, and exactly one of these:

        `distance`, how far apart each pair is; `near`, whether each pair is within `radius`; or
        `farther`, rows that are farther from `left` than `right` is. Triplets know no scale, so
        the net puts the line between closer and farther rows at `radius`, or at 1.
        """
        if sum(given is not None for given in (distance, near, farther)) != 1:
            raise InputError("Give exactly one of distance, near and farther.")
        if radius is not None and not (isinstance(radius, Real) and 0 < radius < math.inf):
            raise InputError(f"The radius must be a number above 0, not {radius!r}.")
        tables, chosen = [left, right, *([] if farther is None else [farther])], pick_device(device)
        require_same_length(*tables)
        if left.empty:
            raise InputError("There are no pairs to learn from.")
        form: Form
        if distance is not None:
            form, target = "distances", _distances(distance, len(left))
            radius = radius or float(np.median(target[target > 0]))
        elif near is not None:
            form, target = "labels", _labels(near, len(left), radius)
        else:
            form, target = "triplets", np.repeat([[1.0], [0.0]], len(left), axis=1)
        layout = Layout.inferred(tables, graph, names_of(sensitive), columns or {})
        sides = [EncodedRows.read(table, layout.columns, chosen).values for table in tables]
        goal = torch.tensor(target, device=chosen).view(-1, len(left))
        return cls(LearnedMetric.fit(layout, sides, form, goal, float(radius or 1), seed), chosen)

    def embed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Coordinates whose Euclidean distances are the metric, one for each column that has an order."""
        values = EncodedRows.read(table, self._learned.layout.columns, self._device).values
        found = self._learned.coordinates(values).cpu().numpy()
        return pd.DataFrame(found, index=table.index, columns=list(self._learned.layout.parents))

    def distance(self, left: pd.DataFrame, right: pd.DataFrame) -> Floats:
        """The learned distance, row by row."""
        require_same_length(left, right)
        return np.asarray(np.linalg.norm(self.embed(left).to_numpy() - self.embed(right).to_numpy(), axis=1))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file."""
        Path(path).write_bytes(self._learned.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: Device = "auto") -> "MetricNet":
        try:
            return cls(LearnedMetric.from_bytes(Path(path).read_bytes()), device)
        except (FileNotFoundError, IsADirectoryError):
            raise InputError(f"There is no saved metric net at {path}.") from None


def _one_per_pair(given: npt.ArrayLike, name: str, pairs: int) -> Floats:
    try:
        numbers = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers or True and False, with none missing.") from None
    if numbers.shape != (pairs,):
        raise InputError(
            f"{name} needs one value for each of the {pairs:,} pairs; its shape is {numbers.shape}."
        )
    return numbers


def _distances(given: npt.ArrayLike, pairs: int) -> Floats:
    numbers = _one_per_pair(given, "distance", pairs)
    if not (np.isfinite(numbers) & (numbers >= 0)).all() or not numbers.any():
        raise InputError("Distances must be finite, none negative and not all zero.")
    return numbers


def _labels(given: npt.ArrayLike, pairs: int, radius: float | None) -> Floats:
    if radius is None:
        raise InputError("Labels need the radius that near stands for, such as radius=0.1.")
    numbers = _one_per_pair(given, "near", pairs)
    if set(np.unique(numbers)) != {0, 1}:
        raise InputError("near must hold only True and False, and some of each.")
    return numbers
