"""The causal model: one mechanism per column, and the twins and distances that follow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from twinaudit.causal import archive
from twinaudit.causal.columns import Column, Continuous, RankedColumn, Unordered
from twinaudit.causal.fitting import fit_mechanism
from twinaudit.causal.graph import Graph
from twinaudit.causal.levels import Level
from twinaudit.causal.mechanisms import IdentityMechanism, Mechanism, Values
from twinaudit.causal.randomness import NoiseDraw, uniform
from twinaudit.causal.rows import EncodedRows
from twinaudit.errors import InputError, suggestion

Setting = Mapping[str, Tensor | float]  # codes that columns are set to, for everyone or row by row


@dataclass(frozen=True, eq=False)
class StructuralModel:
    """The model on tensors of codes. Sensitive columns are set, never caused, so they have no mechanism."""

    columns: Mapping[str, Column]
    sensitive: tuple[str, ...]
    fitted: Mapping[str, Mechanism]  # in causal order
    resolving: tuple[str, ...] = ()
    seed: int = 0

    @property
    def mechanisms(self) -> dict[str, Mechanism]:
        return {
            name: IdentityMechanism(mechanism.column, ()) if name in self.resolving else mechanism
            for name, mechanism in self.fitted.items()
        }

    @property
    def graph(self) -> Graph:
        """The edges that take effect: none into a sensitive, resolving or constant column."""
        caused = {
            name: tuple(p.name for p in mechanism.parents) for name, mechanism in self.mechanisms.items()
        }
        return Graph({**dict.fromkeys(self.sensitive, ()), **caused})

    @property
    def ranked(self) -> list[str]:
        """The columns that are coordinates of the metric."""
        return [name for name, mechanism in self.mechanisms.items() if mechanism.ranked]

    def swapping(self, mechanisms: Mapping[str, Mechanism]) -> "StructuralModel":
        return replace(self, fitted={name: mechanisms.get(name, own) for name, own in self.fitted.items()})

    def noise_draw(self, people: EncodedRows, draw: int | None) -> NoiseDraw:
        return NoiseDraw(people.keys, self.seed, draw)

    def setting(self, to: Mapping[str, Level]) -> dict[str, float]:
        codes = {}
        for name, level in to.items():
            column = self.columns.get(name)
            if name not in self.sensitive or not isinstance(column, Unordered):
                raise InputError(f'"{name}" is not a sensitive column. {suggestion(name, self.sensitive)}')
            codes[name] = float(column.code(level))
        return codes

    def random_levels(self, keys: Tensor, *parts: object) -> dict[str, Tensor]:
        """Each sensitive column at one of its levels, all equally likely."""
        return {
            name: (uniform(keys, self.seed, *parts, name) * len(column.levels)).floor()
            for name in self.sensitive
            if isinstance(column := self.columns[name], Unordered)
        }

    def twins(self, people: EncodedRows, do: Setting, draw: int | None = None) -> dict[str, Tensor]:
        """The same people, with the same luck, in another group."""
        values, noise_draw, mechanisms = (
            intervened(people.values, do),
            self.noise_draw(people, draw),
            self.mechanisms,
        )
        for name in self.graph.descendants(do):
            values[name] = mechanisms[name].transport(people.values, values, noise_draw)
        return values

    def counterfactual(
        self, people: EncodedRows, do: Setting, shifts: Values, nudges: Values, draw: int | None = None
    ) -> dict[str, Tensor]:
        """Hard interventions on any columns, with amounts added to others' values or to their noise."""
        values, noise_draw, mechanisms = (
            intervened(people.values, do),
            self.noise_draw(people, draw),
            self.mechanisms,
        )
        for name, mechanism in mechanisms.items():
            if name in do:
                continue
            observed = people.values[name]
            values[name] = mechanism.transport(people.values, values, noise_draw)
            if name in nudges:
                noise = _nudged(mechanism.to_noise(observed, people.values, noise_draw), nudges[name])
                moved = mechanism.unless_unmoved(mechanism.from_noise(noise, values), observed)
                values[name] = torch.where(nudges[name] != 0, moved, values[name])
            if name in shifts:
                moved = snapped(mechanism.column, values[name] + shifts[name])
                values[name] = torch.where(shifts[name] != 0, moved, values[name])
        return values

    def encode(self, people: EncodedRows, draw: int | None = None) -> dict[str, Tensor]:
        values, noise_draw = people.values, self.noise_draw(people, draw)
        return {
            name: mechanism.to_noise(values[name], values, noise_draw)
            for name, mechanism in self.mechanisms.items()
        }

    def decode(self, noise: Values, observed: Values, do: Setting) -> dict[str, Tensor]:
        """Valid values from noise. What has no mechanism, and is not set, stays as `observed`."""
        values = intervened(observed, do)
        for name, mechanism in self.mechanisms.items():
            if name not in do:
                values[name] = mechanism.unless_unmoved(
                    mechanism.from_noise(noise[name], values), observed[name]
                )
        return values

    def coordinates(self, noise: Values) -> Tensor:
        """The semi-latent embedding: rows by ranked columns."""
        if not self.ranked:
            raise InputError(
                "The graph has no continuous or ordered column, so there is no distance to measure."
            )
        return torch.stack([noise[name][:, 0] for name in self.ranked], dim=1)

    def nudged(self, noise: Values, step: Tensor) -> dict[str, Tensor]:
        """Add `step`, rows by ranked columns, to the coordinates that the metric sees."""
        return {
            **noise,
            **{name: _nudged(noise[name], by) for name, by in zip(self.ranked, step.T, strict=True)},
        }

    def noise_range(self, name: str, values: Values, inside: float = 1e-12) -> tuple[Tensor, Tensor]:
        """The least and the greatest coordinate that give each value, `inside` its bin by that share."""
        mechanism, value = self.mechanisms[name], values[name]
        half = 0.5 if isinstance(mechanism.column, Continuous) and mechanism.column.whole else 0.0
        keys = torch.zeros_like(value, dtype=torch.long)
        low, high = (
            mechanism.to_noise(end, values, _FixedDraw(keys, draw=0, share=share))[:, 0]
            for end, share in ((value - half, inside), (value + half, 1 - inside))
        )
        return low, high

    def to_bytes(self) -> bytes:
        settings = {"sensitive": self.sensitive, "resolving": self.resolving, "seed": self.seed}
        return archive.pack(self.fitted, self.columns.values(), settings)

    @classmethod
    def from_bytes(cls, content: bytes) -> "StructuralModel":
        fitted, columns, settings = archive.unpack(content)
        return cls(
            columns, tuple(settings["sensitive"]), fitted, tuple(settings["resolving"]), settings["seed"]
        )


@dataclass(frozen=True, kw_only=True)
class _FixedDraw(NoiseDraw):
    """Luck that puts everyone at one place in their interval."""

    share: float

    def __call__(self, column: str, part: int = 0) -> Tensor:
        return torch.full_like(self.keys, self.share, dtype=torch.float64)


def _nudged(noise: Tensor, amount: Tensor) -> Tensor:
    return torch.cat([noise[:, :1] + amount[:, None], noise[:, 1:]], dim=1)


def snapped(column: Column, relaxed: Tensor) -> Tensor:
    """The valid value that each relaxed one stands for. A gap stays a gap."""
    if not isinstance(column, RankedColumn):
        return relaxed
    return torch.where(relaxed.isnan(), relaxed, column.snap(relaxed))


def intervened(values: Values, do: Setting) -> dict[str, Tensor]:
    return {**values, **{name: torch.zeros_like(values[name]) + code for name, code in do.items()}}


def fit_scm(
    people: EncodedRows, graph: Graph, sensitive: Sequence[str], resolving: Sequence[str] = (), seed: int = 0
) -> StructuralModel:
    caused = {name: parents for name, parents in graph.parents.items() if name not in sensitive}
    fitted = {name: fit_mechanism(people, name, parents, seed) for name, parents in caused.items()}
    return StructuralModel(people.columns, tuple(sensitive), fitted, tuple(resolving), seed)


def names_of(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
