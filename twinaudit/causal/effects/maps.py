"""Invertible maps that carry one column from one group to another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from twinaudit.causal.columns import Column, Continuous, Ordered, RankedColumn
from twinaudit.causal.mechanisms import Values

KINKS = 3
_EDGE = 1e-12  # keeps a share inside its bin


class Position(NamedTuple):
    """A value before it is rounded to a valid one, and how far through its bin the person's noise lies."""

    value: Tensor
    share: Tensor


def basis(column: Column, codes: Tensor) -> Tensor:
    """Rows by the functions of a parent that an effect may depend on: its features, and bends of its rank."""
    features = column.features(codes).clamp(-4, 4)
    if isinstance(column, Continuous):
        rank = features[:, :1]
    elif isinstance(column, Ordered) and len(column.grid) > 2:
        rank = features[:, 1:2]
    else:
        return features
    return torch.cat([features, rank.abs() - 0.8, rank.clamp(-0.7, 0.7)], dim=1)


@dataclass(frozen=True)
class Feature:
    """One function of a parent's `basis`."""

    column: Column
    index: int


class GroupMap(ABC):
    """`forward` goes from a group to the anchor group. `parents` are as they are in the anchor group."""

    random: ClassVar[bool]  # whether the result depends on the share

    @abstractmethod
    def forward(self, position: Position, parents: Values) -> Position: ...

    @abstractmethod
    def inverse(self, position: Position, parents: Values) -> Position: ...

    @property
    @abstractmethod
    def form(self) -> str:
        """What a report calls it."""

    @property
    def reads(self) -> list[str]:
        return []


@dataclass(frozen=True, eq=False)
class Scale:
    """Standardised units in which an effect adds: of the "value", its "log" or the column's "axis"."""

    column: RankedColumn
    kind: str
    centre: float = 0.0
    spread: float = 1.0

    def forward(self, values: Tensor) -> Tensor:
        if self.kind == "log":
            values = torch.where(values == 0, self.centre, values.abs().log())
        elif self.kind == "axis":
            values = self.column.unrelax(values)
        return (values - self.centre) / self.spread

    def inverse(self, units: Tensor, like: Tensor) -> Tensor:
        """In logs, a value keeps the sign of `like`, and zero stays zero."""
        values = units * self.spread + self.centre
        if self.kind == "log":
            return values.clamp(max=700).exp() * like.sign()
        return self.column.relax(values) if self.kind == "axis" else values


@dataclass(frozen=True, eq=False)
class ValueMap(GroupMap):
    """location + exp(stretch) · bend(value), in the units of `scale`.

    Location and stretch are each linear in 1 and the `modifiers`. The bend is piecewise linear, with
    kinks at `low`, 0 and `high`. `parameters` holds the three sets in that order.
    """

    random: ClassVar[bool] = False
    scale: Scale
    low: float
    high: float
    modifiers: tuple[Feature, ...]
    parameters: Tensor

    @property
    def form(self) -> str:
        plain = "factor" if self.scale.kind == "log" else "shift"
        return "varying map" if self.modifiers else "rising map" if self.parameters[1:].any() else plain

    @property
    def reads(self) -> list[str]:
        return [feature.column.name for feature in self.modifiers]

    def forward(self, position: Position, parents: Values) -> Position:
        value = position.value
        units = self.moved(self.scale.forward(value), _design(self.modifiers, parents, value))
        return Position(self.scale.inverse(units, value), position.share)

    def inverse(self, position: Position, parents: Values) -> Position:
        value = position.value
        location, stretch, slopes = self._parts(_design(self.modifiers, parents, value))
        bent = (self.scale.forward(value) - location) / stretch
        units = _segments(bent, self.low * float(slopes[1]), self.high * float(slopes[2])) @ (1 / slopes)
        return Position(self.scale.inverse(units, value), position.share)

    def moved(self, units: Tensor, design: Tensor) -> Tensor:
        location, stretch, slopes = self._parts(design)
        return location + stretch * (_segments(units, self.low, self.high) @ slopes)

    def gradient(self, units: Tensor, design: Tensor) -> Tensor:
        """Of `moved`, as rows by parameters."""
        _, stretch, slopes = self._parts(design)
        parts = _segments(units, self.low, self.high) * slopes * stretch[:, None]
        return torch.cat([design, design * parts.sum(1, keepdim=True), parts @ _kinks(units)], dim=1)

    def _parts(self, design: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        location, stretch, kinks = self.parameters.to(design).split([design.shape[1], design.shape[1], KINKS])
        return design @ location, (design @ stretch).clamp(-5, 5).exp(), (_kinks(design) @ kinks).exp()


def _design(modifiers: Sequence[Feature], parents: Values, like: Tensor) -> Tensor:
    bases = {each.column: basis(each.column, parents[each.column.name]) for each in modifiers}
    return torch.stack([torch.ones_like(like), *(bases[each.column][:, each.index] for each in modifiers)], 1)


def _segments(units: Tensor, low: float, high: float) -> Tensor:
    """How much of the way from 0 to each point lies in each of the four segments."""
    ends = units.new_tensor([[-math.inf, low, 0, high], [low, 0, high, math.inf], [low, 0, 0, high]])
    return units[:, None].clamp(ends[0], ends[1]) - ends[2]


def _kinks(like: Tensor) -> Tensor:
    """From the lower, middle and upper kink to the logarithms of the four slopes."""
    return like.new_tensor([[1, -1, 0], [0, -1, 0], [0, 1, 0], [0, 1, 1]])


@dataclass(frozen=True, eq=False)
class Coupling(GroupMap):
    """Carries a discrete column from the `source` shares of its values to the `target` shares."""

    random: ClassVar[bool] = True
    column: Column
    source: Tensor
    target: Tensor

    @property
    def form(self) -> str:
        return "ranks" if isinstance(self.column, Ordered) else "shares"

    def forward(self, position: Position, parents: Values) -> Position:
        return self._carried(position, self.source.to(position.value), self.target.to(position.value))

    def inverse(self, position: Position, parents: Values) -> Position:
        return self._carried(position, self.target.to(position.value), self.source.to(position.value))

    def _carried(self, position: Position, source: Tensor, target: Tensor) -> Position:
        """Ordered values keep their rank. Of unordered levels, as few change as the shares allow."""
        ordered = self.column if isinstance(self.column, Ordered) else None
        place = ordered.position(position.value) if ordered else position.value.long()
        kept = torch.zeros_like(source) if ordered else torch.minimum(source, target)
        leaving, arriving = (pad((shares - kept).cumsum(0), (1, 0)) for shares in (source, target))
        mass = position.share * source[place]
        along = leaving[place] + mass - kept[place]
        reached = torch.searchsorted(arriving[1:-1].contiguous(), along, right=True)
        stays = mass < kept[place]
        place = torch.where(stays, place, reached)
        mass = torch.where(stays, mass, kept[place] + along - arriving[place])
        value = mass.new_tensor(ordered.grid)[place] if ordered else place.double()
        return Position(value, (mass / target[place]).clamp(_EDGE, 1 - _EDGE))
