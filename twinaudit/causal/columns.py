"""What each kind of column can hold, and its values as numbers.

A *code* is a float64 that stands for a value: the number itself, or the position of a level. A
missing value is NaN, except among unordered levels, where it is one more level. Continuous and
ordered columns also have an *axis*, on which their values are roughly standard normal.
"""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt
import pandas as pd
import torch
from torch import Tensor

from twinaudit.causal.levels import Level, band_index, band_names, match_band, match_level
from twinaudit.causal.scale_transform import ScaleTransform
from twinaudit.errors import InputError

Floats = npt.NDArray[np.float64]

_AXIS_END = 40.0  # stands in for infinity at the ends of an ordered column
_FEATURE_END = 8.0  # a wild parent must not throw a network far outside what it was fitted on


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Piecewise linear, and flat beyond the outer knots."""
    right = torch.searchsorted(knots, x.contiguous()).clamp(1, len(knots) - 1)
    share = ((x - knots[right - 1]) / (knots[right] - knots[right - 1])).clamp(0, 1)
    return torch.lerp(values[right - 1], values[right], share)


def _numbers(values: pd.Series) -> Floats:
    return np.array(pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan))


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(ABC):
    kind: ClassVar[str]
    tag: ClassVar[str]  # names the class in stored files, so it never changes
    name: str
    levels: list[Level] | None = None  # None for a column of numbers
    has_missing: bool = False

    def encode(self, values: pd.Series) -> Floats:
        codes = self._codes(values)
        if (strange := self._strange(values, codes)).any():
            first = values.iloc[int(strange.argmax())]
            problem = (
                f'The column "{self.name}" has {strange.sum():,} rows with a value that the fit never saw'
            )
            shown = "a missing value" if pd.isna(first) else f'"{first}"'
            raise InputError(f"{problem}, such as {shown}. Leave them out or fit again.", f"{problem}.")
        return codes

    def unseen(self, values: pd.Series) -> npt.NDArray[np.bool_]:
        return self._strange(values, self._codes(values))

    def decode(self, codes: Floats, observed: pd.Series) -> pd.Series:
        """Values in the dtype of `observed`, with its index."""
        dtype = observed.dtype
        if self.levels is not None:
            positions = np.nan_to_num(codes, nan=len(self.levels)).astype(np.intp)
            held: list[Level | None] = [*self.levels, None] if self.has_missing else [*self.levels]
            if isinstance(dtype, pd.CategoricalDtype) and not set(self.levels) <= set(dtype.categories):
                dtype = pd.CategoricalDtype(dtype.categories.union(pd.Index(self.levels), sort=False))
            values = pd.Series(held, dtype=self._holding_missing(dtype)).take(positions)
            return values.set_axis(observed.index)
        if pd.api.types.is_integer_dtype(dtype):
            bounds = np.iinfo(str(getattr(dtype, "numpy_dtype", dtype)))
            codes = codes.round().clip(bounds.min, bounds.max)
        return pd.Series(codes, index=observed.index).astype(self._holding_missing(dtype))

    def features(self, codes: Tensor) -> Tensor:
        """How this column enters its children's mechanisms: rows by features."""
        found = self._features(codes).clamp(-_FEATURE_END, _FEATURE_END)
        if not self.has_missing:
            return found
        missing = codes.isnan()[:, None]
        return torch.cat([torch.where(missing, 0.0, found), missing.to(found.dtype)], dim=1)

    @abstractmethod
    def _features(self, codes: Tensor) -> Tensor: ...

    def state(self) -> dict[str, Any]:
        fields = {
            key: value.tolist() if isinstance(value, np.ndarray) else value
            for key, value in asdict(self).items()
        }
        return {"type": self.tag, **fields}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Column":
        fields = {key: value for key, value in state.items() if key != "type"}
        if state["type"] == Continuous.tag:
            return Continuous(**{**fields, "warp": ScaleTransform(**fields["warp"])})
        if state["type"] == Ordered.tag:
            return Ordered(**{**fields, **{key: np.array(fields[key]) for key in ("grid", "shares")}})
        return Banded(**fields) if state["type"] == Banded.tag else Unordered(**fields)

    def _codes(self, values: pd.Series) -> Floats:
        if self.levels is None:
            return _numbers(values)
        found, distinct = pd.factorize(values)
        place = {level: float(position) for position, level in enumerate(self.levels)}
        return np.array([*(place.get(level, np.nan) for level in distinct), np.nan])[found]

    def _strange(self, values: pd.Series, codes: Floats) -> npt.NDArray[np.bool_]:
        strange = ~np.isfinite(codes)
        return strange & values.notna().to_numpy() if self.has_missing else strange

    def _holding_missing(self, dtype: Any) -> Any:
        # New rows with no gaps can come in a dtype that has no room for a twin's gap.
        if self.has_missing and isinstance(dtype, np.dtype) and dtype.kind in "iub":
            return "boolean" if dtype.kind == "b" else "Int64"
        return dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class RankedColumn(Column):
    """A column whose values have an order. A *relaxed* value is a real number within a value's bin."""

    centre: float = 0.0
    spread: float = 1.0

    @abstractmethod
    def interval(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Where on the axis each value begins and ends."""

    @abstractmethod
    def at(self, axis: Tensor) -> Tensor:
        """The valid value at each point of the axis."""

    @abstractmethod
    def relax(self, axis: Tensor) -> Tensor: ...

    @abstractmethod
    def unrelax(self, relaxed: Tensor) -> Tensor:
        """The point of the axis that a relaxed value stands for."""

    @abstractmethod
    def snap(self, relaxed: Tensor) -> Tensor:
        """The nearest valid value."""

    def bin_edges(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The relaxed values that snap to each value."""
        return codes, codes


@dataclass(frozen=True, eq=False, kw_only=True)
class Continuous(RankedColumn):
    kind: ClassVar[str] = "continuous"
    tag: ClassVar[str] = "Continuous"
    warp: ScaleTransform = field(default_factory=ScaleTransform)
    whole: bool = False  # amounts in whole units, too many to treat one by one

    def interval(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        axis = self.warp.forward(codes)
        return axis, axis

    def at(self, axis: Tensor) -> Tensor:
        return self.snap(self.relax(axis))

    def relax(self, axis: Tensor) -> Tensor:
        return self.warp.inverse(axis)

    def unrelax(self, relaxed: Tensor) -> Tensor:
        return self.warp.forward(relaxed)

    def snap(self, relaxed: Tensor) -> Tensor:
        return self.warp.clamp(relaxed).round() if self.whole else self.warp.clamp(relaxed)

    def _features(self, codes: Tensor) -> Tensor:
        return self.warp.forward(codes)[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Ordered(RankedColumn):
    """Each value owns as much of the axis as its share of the table, so heaps need no modelling."""

    kind: ClassVar[str] = "ordered"
    tag: ClassVar[str] = "Ordered"
    grid: Floats  # the codes that occur, rising
    shares: Floats  # the share of the table below each of them, then 1

    def interval(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        cuts, position = self.cuts(codes), self.position(codes)
        return cuts[position], cuts[position + 1]

    def at(self, axis: Tensor) -> Tensor:
        return axis.new_tensor(self.grid)[torch.searchsorted(self.cuts(axis)[1:-1], axis.contiguous())]

    def relax(self, axis: Tensor) -> Tensor:
        return interpolate(torch.special.ndtr(axis), axis.new_tensor(self.shares), self._edges(axis))

    def unrelax(self, relaxed: Tensor) -> Tensor:
        share = interpolate(relaxed, self._edges(relaxed), relaxed.new_tensor(self.shares))
        axis: Tensor = torch.special.ndtri(share.clamp(1e-16, 1 - 1e-16))
        return axis

    def snap(self, relaxed: Tensor) -> Tensor:
        return relaxed.new_tensor(self.grid)[self.position(relaxed)]

    def bin_edges(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        edges, position = self._edges(codes), self.position(codes)
        return edges[position], edges[position + 1]

    def _features(self, codes: Tensor) -> Tensor:
        scaled = (codes - self.centre) / self.spread
        if len(self.grid) <= 2:
            return scaled[:, None]
        # The rank tells apart the small values of a skewed count; the value keeps a linear effect linear.
        middles = codes.new_tensor((self.shares[:-1] + self.shares[1:]) / 2)
        return torch.stack([scaled, torch.special.ndtri(middles)[self.position(codes)]], dim=1)

    def cuts(self, like: Tensor) -> Tensor:
        cuts: Tensor = torch.special.ndtri(like.new_tensor(self.shares))
        return cuts.clamp(-_AXIS_END, _AXIS_END)

    def _edges(self, like: Tensor) -> Tensor:
        steps = np.diff(self.grid) if len(self.grid) > 1 else np.ones(1)
        padded = np.concatenate([self.grid[:1] - steps[0], self.grid, self.grid[-1:] + steps[-1]])
        return like.new_tensor((padded[:-1] + padded[1:]) / 2)

    def position(self, codes: Tensor) -> Tensor:
        return torch.searchsorted(self._edges(codes)[1:-1], codes.contiguous())


@dataclass(frozen=True, eq=False, kw_only=True)
class Unordered(Column):
    """Levels are numbered as they first appear, so nothing depends on how they are spelt."""

    kind: ClassVar[str] = "unordered"
    tag: ClassVar[str] = "Unordered"
    levels: list[Level]

    @property
    def size(self) -> int:
        return len(self.levels) + self.has_missing

    def code(self, typed: Level) -> int:
        return self.levels.index(match_level(typed, self.levels, self.name))

    def encode(self, values: pd.Series) -> Floats:
        return np.nan_to_num(super().encode(values), nan=len(self.levels))

    def features(self, codes: Tensor) -> Tensor:
        return self._features(codes)

    def _features(self, codes: Tensor) -> Tensor:
        flags = (codes[:, None] == torch.arange(self.size, device=codes.device)).to(codes.dtype)
        return 2 * flags[:, 1:] - 1 if self.size == 2 else 2 * flags


@dataclass(frozen=True, eq=False, kw_only=True)
class Banded(Unordered):
    """A sensitive number, such as age, cut into groups. A twin keeps their rank within the band."""

    tag: ClassVar[str] = "Banded"
    edges: list[float]
    quantiles: list[list[float]]  # of the numbers in each level

    @classmethod
    def of(cls, values: pd.Series, edges: list[float]) -> "Banded":
        numbers = values.to_numpy(float)
        band, names = band_index(numbers, edges), band_names(edges)
        seen, steps = np.unique(band), np.linspace(0, 1, 201)
        quantiles = [np.quantile(numbers[band == index], steps, method="nearest").tolist() for index in seen]
        return cls(
            name=str(values.name), levels=[names[index] for index in seen], edges=edges, quantiles=quantiles
        )

    def code(self, typed: Level) -> int:
        return super().code(match_band(typed, self.edges, self.name))

    def decode(self, codes: Floats, observed: pd.Series) -> pd.Series:
        numbers, own, table = np.array(observed, float), self._codes(observed), np.array(self.quantiles)
        for level, quantiles in enumerate(table):
            rows = (own == level) & (codes != level)
            below, up_to = (
                quantiles.searchsorted(numbers[rows]),
                quantiles.searchsorted(numbers[rows], "right"),
            )
            numbers[rows] = table[
                codes[rows].astype(int), np.minimum((below + up_to) // 2, len(quantiles) - 1)
            ]
        return pd.Series(numbers, index=observed.index).astype(observed.dtype)

    def _codes(self, values: pd.Series) -> Floats:
        found = _numbers(values)
        names = np.array(band_names(self.edges), dtype=object)[band_index(found, self.edges)]
        return super()._codes(pd.Series(names).where(np.isfinite(found)))
