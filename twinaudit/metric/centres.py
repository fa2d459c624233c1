"""The centres of people's balls, and the valid rows around them.

A PCP ball is the union of plain balls around a person's twins (Proposition 2), so a search starts
from one *centre* per person and combination of sensitive levels. A *step* is a change of noise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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

    def around(self, centres: Tensor, step: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The valid values a step from each centre, and whether any of them differs from the centre's.

        Most steps leave most discrete columns alone, so a value is decoded only if a cause of it moved.
        """
        values = {name: codes[centres] for name, codes in self.values.items()}
        still = torch.zeros_like(centres, dtype=torch.bool)
        steps, changed = dict(zip(self.scm.ranked, step.T, strict=True)), dict.fromkeys(values, still)
        for name, mechanism in self.scm.mechanisms.items():
            pushed = steps[name] != 0 if name in steps else still
            for parent in mechanism.parents:
                pushed = pushed | changed[parent.name]
            if not len(rows := pushed.nonzero()[:, 0]):
                continue
            noise = self.noise[name][self.person[centres[rows]]]
            if name in steps:
                noise[:, 0] += steps[name][rows]
            before, parents = values[name], {p.name: values[p.name][rows] for p in mechanism.parents}
            found = mechanism.unless_unmoved(mechanism.from_noise(noise, parents), before[rows])
            values[name] = before.index_put((rows,), found)
            changed[name] = ~same(values[name], before)
        return values, torch.stack(list(changed.values())).any(0)

    def shortened(self, centres: Tensor, step: Tensor, values: Values) -> Tensor:
        """The shortest step to the same values: an ordered one needs only the near edge of its bin."""
        step, mechanisms = step.clone(), self.scm.mechanisms
        for place, name in enumerate(self.scm.ranked):
            mechanism = mechanisms[name]
            if not isinstance(mechanism.column, Ordered) or not len(rows := step[:, place].nonzero()[:, 0]):
                continue
            seen = {
                column.name: values[column.name][rows] for column in (mechanism.column, *mechanism.parents)
            }
            low, high = self.scm.noise_range(name, seen, _INSIDE)
            start, taken = self.noise[name][self.person[centres[rows]], 0], step[rows, place]
            needed = start.clamp(low, high) - start
            step[rows, place] = torch.where(needed.abs() < taken.abs(), needed, taken)
        return step
