"""The causal model: one mechanism per column, and the twins and distances that follow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinaudit.causal import archive
from twinaudit.causal.columns import Column, Floats, Unordered
from twinaudit.causal.fitting import fit_mechanism
from twinaudit.causal.graph import Edges, Graph
from twinaudit.causal.kinds import infer_columns
from twinaudit.causal.levels import Level
from twinaudit.causal.luck import Luck, uniform
from twinaudit.causal.mechanisms import Kept, Mechanism, Values
from twinaudit.causal.people import Device, People, pick_device, require_columns
from twinaudit.errors import InputError, suggestion

Setting = Mapping[str, Tensor | float]  # codes that columns are set to, for everyone or row by row


@dataclass(frozen=True, eq=False)
class Causes:
    """The model on tensors of codes. Sensitive columns are set, never caused, so they have no mechanism."""

    columns: Mapping[str, Column]
    sensitive: tuple[str, ...]
    fitted: Mapping[str, Mechanism]  # in causal order
    resolving: tuple[str, ...] = ()
    seed: int = 0

    @property
    def mechanisms(self) -> dict[str, Mechanism]:
        return {
            name: Kept(mechanism.column, ()) if name in self.resolving else mechanism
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

    def swapping(self, mechanisms: Mapping[str, Mechanism]) -> "Causes":
        return replace(self, fitted={name: mechanisms.get(name, own) for name, own in self.fitted.items()})

    def luck(self, people: People, draw: int | None) -> Luck:
        return Luck(people.keys, self.seed, draw)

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

    def twins(self, people: People, do: Setting, draw: int | None = None) -> dict[str, Tensor]:
        """The same people, with the same luck, in another group."""
        values, luck, mechanisms = intervened(people.values, do), self.luck(people, draw), self.mechanisms
        for name in self.graph.descendants(do):
            values[name] = mechanisms[name].transport(people.values, values, luck)
        return values

    def encode(self, people: People, draw: int | None = None) -> dict[str, Tensor]:
        values, luck = people.values, self.luck(people, draw)
        return {
            name: mechanism.to_noise(values[name], values, luck)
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

    def to_bytes(self) -> bytes:
        settings = {"sensitive": self.sensitive, "resolving": self.resolving, "seed": self.seed}
        return archive.pack(self.fitted, self.columns.values(), settings)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Causes":
        fitted, columns, settings = archive.unpack(content)
        return cls(
            columns, tuple(settings["sensitive"]), fitted, tuple(settings["resolving"]), settings["seed"]
        )


def intervened(values: Values, do: Setting) -> dict[str, Tensor]:
    return {**values, **{name: torch.zeros_like(values[name]) + code for name, code in do.items()}}


def fit_causes(
    people: People, graph: Graph, sensitive: Sequence[str], resolving: Sequence[str] = (), seed: int = 0
) -> Causes:
    caused = {name: parents for name, parents in graph.parents.items() if name not in sensitive}
    fitted = {name: fit_mechanism(people, name, parents, seed) for name, parents in caused.items()}
    return Causes(people.columns, tuple(sensitive), fitted, tuple(resolving), seed)


def names_of(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def require_same_length(*tables: pd.DataFrame) -> None:
    if len({len(table) for table in tables}) > 1:
        lengths = " and ".join(f"{len(table):,}" for table in tables)
        raise InputError(f"Distances go row by row, but the tables have {lengths} rows.")


class CausalModel:
    """How each column of a table follows from its causes. Make one with `fit` or `load`."""

    def __init__(self, causes: Causes, device: Device = "cpu") -> None:
        self._causes, self._device = causes, pick_device(device)

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        graph: Edges,
        sensitive: str | Iterable[str],
        *,
        seed: int = 0,
        resolving: str | Iterable[str] = (),
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        missing: str = "stop",
        weight: str | None = None,
        device: Device = "auto",
    ) -> "CausalModel":
        """Fit every column of `graph`. The keyword arguments mean what they do in a spec."""
        sensitive, resolving, chosen = names_of(sensitive), names_of(resolving), pick_device(device)
        parsed = Graph.parse(graph, also=sensitive)
        require_columns(table, [*parsed.columns, *([weight] if weight else [])])
        for name in resolving:
            if name not in parsed.columns or name in sensitive:
                raise InputError(f'The resolving column "{name}" must be in the graph, and not be sensitive.')
        _check_rows(table, parsed.columns, sensitive, missing)
        weights = _weights(table[weight]) if weight else None
        described = infer_columns(table, parsed.columns, sensitive, columns or {}, weights)
        people = People.read(table, described, chosen, weights=weights)
        return cls(fit_causes(people, parsed, sensitive, resolving, seed), chosen)

    def twins(self, table: pd.DataFrame, to: Mapping[str, Level], *, draw: int | None = None) -> pd.DataFrame:
        """Everyone, had their sensitive columns been `to`: the central twins, or one random `draw`."""
        people = self._read(table)
        return people.written(self._causes.twins(people, self._causes.setting(to), draw))

    def distance(self, left: pd.DataFrame, right: pd.DataFrame) -> Floats:
        """The causal fair metric, row by row: the distance between the rows' central noise."""
        require_same_length(left, right)
        one, other = (
            self._causes.coordinates(self._causes.encode(self._read(rows))) for rows in (left, right)
        )
        return np.asarray((one - other).norm(dim=1).cpu())

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file."""
        Path(path).write_bytes(self._causes.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: Device = "auto") -> "CausalModel":
        try:
            return cls(Causes.from_bytes(Path(path).read_bytes()), device)
        except (FileNotFoundError, IsADirectoryError):
            raise InputError(f"There is no saved model file at {path}.") from None

    def _read(self, table: pd.DataFrame) -> People:
        return People.read(table, self._causes.columns, self._device)


def _check_rows(table: pd.DataFrame, names: list[str], sensitive: tuple[str, ...], missing: str) -> None:
    if missing not in ("stop", "own_value"):
        raise InputError(
            'missing is "stop" or "own_value" here. To set rows aside, drop them before fitting.'
        )
    if not sensitive:
        raise InputError("Name at least one sensitive column.")
    if table.empty:
        raise InputError("The table has no rows.")
    for name in names:
        gaps = table[name].isna()
        if gaps.any() and name in sensitive:
            raise InputError(f'The sensitive column "{name}" is missing in {gaps.sum():,} rows. Drop them.')
        if gaps.any() and missing == "stop":
            counts = table.loc[gaps.to_numpy(), list(sensitive)].astype(str).value_counts()
            groups = "; ".join(
                f"{', '.join(levels)}: {count:,}" for levels, count in zip(counts.index, counts, strict=True)
            )
            raise InputError(
                f'The column "{name}" is missing in {gaps.sum():,} rows ({groups}). '
                'Drop them, or pass missing="own_value".'
            )


def _weights(values: pd.Series) -> pd.Series:
    weights = pd.to_numeric(values, errors="coerce").astype(float)
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError(f'The weights in "{values.name}" must be numbers, none negative and not all zero.')
    return weights
