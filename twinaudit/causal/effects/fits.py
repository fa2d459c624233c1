"""A fitted map with its cost: its misfit, a χ², plus a charge for each term beyond the first."""

from collections.abc import Sequence
from dataclasses import dataclass

from twinaudit.causal.columns import Column, Ordered, Unordered
from twinaudit.causal.effects.maps import KINKS, Feature, GroupMap, ValueMap

DISCRETE = "discrete"
_COARSE = 12  # values

Term = tuple[str, Feature | int | None]  # location or stretch with its modifier, or a kink with its number


@dataclass(frozen=True, eq=False)
class Fit:
    map: GroupMap
    misfit: float
    charge: float = 0.0
    free: tuple[int, ...] = ()  # the parameters of a value map that were fitted
    rung: str = ""  # of a probit map

    @property
    def cost(self) -> float:
        return self.misfit + self.charge

    @property
    def family(self) -> str:
        return self.map.scale.kind if isinstance(self.map, ValueMap) else DISCRETE

    @property
    def terms(self) -> list[Term]:
        if not isinstance(self.map, ValueMap):
            return []
        return [terms_of(self.map.modifiers)[place] for place in self.free]


def terms_of(modifiers: Sequence[Feature]) -> list[Term]:
    """What each of a value map's parameters stands for."""
    linear: list[Term] = [(part, each) for part in ("location", "stretch") for each in (None, *modifiers)]
    return [*linear, *(("kink", number) for number in range(KINKS))]


def is_coarse(column: Column) -> bool:
    """Whether it has so few values that only whole steps can move it."""
    return isinstance(column, Unordered) or (isinstance(column, Ordered) and len(column.grid) <= _COARSE)
