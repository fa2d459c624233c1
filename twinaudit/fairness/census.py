"""Who is in which group. A *cell* is one combination of sensitive levels; a group is a set of cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from twinaudit.causal.levels import Level
from twinaudit.causal.people import People

# Columns that travel with the table's own, and that no scorer sees.
BOOKKEEPING = ["_row", "_key", "_weight", "_cell", "_stands_for", "_outcome"]


@dataclass(frozen=True, eq=False)
class Group:
    levels: dict[str, Level]  # empty for everyone
    cells: list[int]
    n: int
    contrast: int | None  # which of the census's contrasts makes its twins
    is_reference: bool

    @property
    def has_twins(self) -> bool:
        return self.contrast is not None and not self.is_reference


@dataclass(frozen=True)
class Census:
    cells: Sequence[Mapping[str, Any]]  # each has its levels, n and weight
    reference: Mapping[str, Level]

    @cached_property
    def contrasts(self) -> list[dict[str, Level]]:
        """What twins are set to: each sensitive column alone and, last, all of them."""
        alone = [{name: level} for name, level in self.reference.items()]
        return alone if len(alone) == 1 else [*alone, dict(self.reference)]

    @cached_property
    def groups(self) -> list[Group]:
        """Everyone, then for each contrast its reference and the other groups by size."""
        groups = [Group({}, list(range(len(self.cells))), self.n, None, False)]
        for contrast, to in enumerate(self.contrasts):
            members: dict[tuple[Level, ...], list[int]] = {}
            for index, cell in enumerate(self.cells):
                members.setdefault(tuple(cell["levels"][name] for name in to), []).append(index)
            found = []
            for key, cells in members.items():
                levels = dict(zip(to, key, strict=True))
                found.append(
                    Group(levels, cells, sum(self.cells[i]["n"] for i in cells), contrast, levels == to)
                )
            groups += sorted(found, key=lambda group: (not group.is_reference, -group.n))
        return groups

    @property
    def compared(self) -> list[Group]:
        return [group for group in self.groups if group.has_twins]

    @property
    def n(self) -> int:
        return sum(cell["n"] for cell in self.cells)

    def reference_of(self, contrast: int | None) -> Group | None:
        return next((g for g in self.groups if g.contrast == contrast and g.is_reference), None)

    def moved(self, people: People, contrast: int) -> Tensor:
        """Who is not already at the contrast's reference."""
        reference = self.reference_of(contrast)
        return ~within(people, reference.cells if reference else [])

    def sample(self, people: People, rows: int) -> People:
        """At most about `rows` of `people`, who are in random order: as many from each cell as it allows.

        Small groups are taken whole, and the weights still add up to each cell's.
        """
        cell = cells_of(people)
        sizes = torch.bincount(cell, minlength=len(self.cells))
        rising = sizes.sort().values
        fair_shares = (rows - (rising.cumsum(0) - rising)) / torch.arange(
            len(sizes), 0, -1, device=cell.device
        )
        short = fair_shares[fair_shares < rising]
        cap = max(int(short[0]), 30) if len(short) else len(people)
        place = torch.empty_like(cell)
        starts = sizes.cumsum(0) - sizes
        order = cell.argsort(stable=True)
        place[order] = torch.arange(len(cell), device=cell.device) - starts[cell[order]]
        taken, cell = people.take(place < cap), cell[place < cap]
        wanted = taken.weights.new_tensor([entry["weight"] for entry in self.cells])
        held = torch.zeros_like(wanted).index_add_(0, cell, taken.weights)
        return replace(taken, weights=taken.weights * (wanted / held)[cell])


def cells_of(people: People) -> Tensor:
    return torch.tensor(people.table["_cell"].to_numpy("int64"), device=people.keys.device)


def within(people: People, cells: Sequence[int]) -> Tensor:
    return torch.isin(cells_of(people), people.keys.new_tensor(cells))


def outcomes_of(people: People) -> Tensor | None:
    """1 if favourable and 0 if not, or the amount itself; NaN where it is unknown."""
    if "_outcome" not in people.table:
        return None
    return torch.tensor(people.table["_outcome"].to_numpy(float), device=people.keys.device)
