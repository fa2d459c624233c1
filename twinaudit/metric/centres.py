"""The centres of people's balls, and the valid rows around them.

A PCP ball is the union of plain balls around a person's twins (Proposition 2), so a search starts
from one *centre* per person and combination of sensitive levels. A *step* is a change of noise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from twinaudit.causal.columns import Ordered
from twinaudit.causal.mechanisms import Values, same
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows

_INSIDE = 1e-6  # of a bin's probability: enough for rounding never to leave the bin


@dataclass(frozen=True, eq=False)
class Centres:
    """The rows that a search starts from: the people themselves, in order, then their twins."""

    scm: StructuralModel
    people: EncodedRows
    person: Tensor  # whose centre each one is
    values: Values
    noise: Values  # of the people, which their twins share

    @classmethod
    def of(
        cls,
        scm: StructuralModel,
        people: EncodedRows,
        settings: Sequence[Mapping[str, float]],
        draw: int | None,
    ) -> "Centres":
        everyone = torch.arange(len(people), device=people.keys.device)
        person, values = [everyone], [people.values]
        for setting in settings:
            others = torch.zeros_like(everyone, dtype=torch.bool)
            for name, code in setting.items():
                others |= people.values[name] != code
            person.append(everyone[others])
            values.append(scm.twins(people.take(others), setting, draw))
        joined = {name: torch.cat([part[name] for part in values]) for name in people.values}
        return cls(scm, people, torch.cat(person), joined, scm.encode(people, draw))

    def __len__(self) -> int:
        return len(self.person)

    @cached_property
    def ordered(self) -> Tensor:
        """Which coordinates belong to ordered columns."""
        kinds = [isinstance(self.scm.columns[name], Ordered) for name in self.scm.ranked]
        return self.person.new_tensor(kinds, dtype=torch.bool)

    @torch.inference_mode()
    def around(self, centres: Tensor, step: Tensor) -> dict[str, Tensor]:
        """The valid values a step from each centre."""
        person, before = self.person[centres], {name: codes[centres] for name, codes in self.values.items()}
        noise = self.scm.nudged({name: part[person] for name, part in self.noise.items()}, step)
        return self.scm.decode(noise, before, {})

    def moved(self, centres: Tensor, step: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The positions of the steps that change a value, and the values that they lead to."""
        rows = ((step < self._room[0, centres]) | (step > self._room[1, centres])).any(1).nonzero()[:, 0]
        values = self.around(centres[rows], step[rows])
        kept = torch.stack([same(codes, self.values[name][centres[rows]]) for name, codes in values.items()])
        differ = (~kept.all(0)).nonzero()[:, 0]
        return rows[differ], {name: codes[differ] for name, codes in values.items()}

    def shortened(self, centres: Tensor, step: Tensor, values: Values) -> Tensor:
        """The shortest step to the same values: an ordered one needs only the near edge of its bin."""
        needed = self._bins(centres, values, (step != 0).any(0), step)
        needed = torch.zeros_like(step).clamp(*needed)
        return torch.where(self.ordered & (needed.abs() < step.abs()), needed, step)

    @cached_property
    def _room(self) -> Tensor:
        """How far down and up each centre's coordinates can go with no change of value."""
        everyone = torch.arange(len(self), device=self.person.device)
        return self._bins(everyone, self.values, self.ordered)

    @torch.inference_mode()
    def _bins(self, centres: Tensor, values: Values, wanted: Tensor, step: Tensor | float = 0.0) -> Tensor:
        """The steps to the two ends of each ordered value's bin, as ends by centres by coordinates."""
        names = [self.scm.ranked[place] for place in (wanted & self.ordered).nonzero()[:, 0].tolist()]
        start = self.scm.coordinates(self.noise)[self.person[centres]]
        if not names:
            return torch.zeros_like(start).expand(2, -1, -1)
        ends = self.scm.noise_ranges(values, start + step, names, _INSIDE)
        return torch.where(wanted & self.ordered, ends - start, 0.0)
