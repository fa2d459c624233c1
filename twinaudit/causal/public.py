"""The causal model as users meet it: tables in, tables out."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from torch import Tensor

from twinaudit.causal.codes import codes_warning
from twinaudit.causal.columns import Floats, OneHot, RankedColumn, Unordered
from twinaudit.causal.equations import (
    Equation,
    EquationMechanism,
    drawn_table,
    scm_of_equations,
    supplied_scm,
)
from twinaudit.causal.estimator import fit_scm
from twinaudit.causal.frames import AnyTable, takes_any_table
from twinaudit.causal.graph import Edges, Graph, Stated, as_sets
from twinaudit.causal.kinds import infer_columns
from twinaudit.causal.levels import Level, match_level
from twinaudit.causal.model import StructuralModel, names_of
from twinaudit.causal.norms import Norm
from twinaudit.causal.rows import Device, EncodedRows, pick_device, require_columns
from twinaudit.causal.structure import default_order, one_hot_sets
from twinaudit.errors import InputError, suggestion

_ROUNDING = 1e-8  # of a distance, so that a twin is within a ball of radius 0


def require_same_length(*tables: pd.DataFrame) -> None:
    if len({len(table) for table in tables}) > 1:
        lengths = " and ".join(f"{len(table):,}" for table in tables)
        raise InputError(f"Distances go row by row, but the tables have {lengths} rows.")


class CausalModel:
    """How each column of a table follows from its causes. Make one with `fit`, `from_equations` or `load`."""

    def __init__(self, scm: StructuralModel, device: Device = "cpu") -> None:
        self._causes, self._device = scm, pick_device(device)

    @classmethod
    @takes_any_table
    def fit(
        cls,
        table: AnyTable,
        graph: Edges | None = None,
        sensitive: str | Iterable[str] = (),
        *,
        unaffected: str | Iterable[str] = (),
        seed: int = 0,
        resolving: str | Iterable[str] = (),
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        missing: str = "stop",
        weight: str | None = None,
        device: Device = "auto",
    ) -> "CausalModel":
        """Fit every column of `graph`. The keyword arguments mean what they do in a spec.

        With no graph, the attribute may cause every column of the table that is not `unaffected`.
        """
        sensitive, resolving, chosen = names_of(sensitive), names_of(resolving), pick_device(device)
        stated = dict(columns or {})
        parsed = _graph_of(table, graph, sensitive, names_of(unaffected), stated, weight)
        sources = [
            source for name in parsed.columns for source in stated.get(name, {}).get("flags") or [name]
        ]
        require_columns(table, [*sources, *([weight] if weight else [])])
        for name in resolving:
            if name not in (*parsed.columns, *sources) or name in sensitive:
                raise InputError(f'The resolving column "{name}" must be in the graph, and not be sensitive.')
        _check_rows(table, sources, sensitive, missing)
        stated |= {
            name: {"flags": flags}
            for name, flags in one_hot_sets(table, parsed, sensitive, resolving, stated).items()
        }
        parsed, resolving = parsed.given(stated), tuple(as_sets(resolving, stated))
        weights = _weights(table[weight]) if weight else None
        described = infer_columns(table, parsed.columns, sensitive, stated, weights)
        for name, column in described.items():
            if isinstance(column, RankedColumn) and column.like_codes:
                warnings.warn(codes_warning(name), stacklevel=2)
        people = EncodedRows.read(table, described, chosen, weights=weights)
        return cls(fit_scm(people, parsed, sensitive, resolving, seed), chosen)

    @classmethod
    def from_equations(
        cls,
        equations: Mapping[str, Equation] | str,
        sensitive: Mapping[str, Sequence[Level]] | None = None,
        *,
        device: Device = "auto",
    ) -> "CausalModel":
        """An equation for each column and the levels of the sensitive ones; or "lin", "nlm" or "loan"."""
        if not isinstance(equations, str):
            return cls(scm_of_equations(equations, sensitive or {}), device)
        if sensitive is not None:
            raise InputError("Supplied equations come with their sensitive column, so leave it out.")
        return cls(supplied_scm(equations), device)

    def sample(self, rows: int, *, seed: int = 0) -> pd.DataFrame:
        """New people from the equations, with every sensitive level equally likely."""
        if not isinstance(rows, Integral) or rows < 0:
            raise InputError(f"The number of rows must be a whole number, 0 or more, not {rows!r}.")
        return drawn_table(replace(self._causes, seed=seed), rows)

    @takes_any_table
    def twins(self, table: AnyTable, to: Mapping[str, Level], *, draw: int | None = None) -> AnyTable:
        """Everyone, had their sensitive columns been `to`: the central twins, or one random `draw`."""
        people = self._read(table)
        return people.written(self._causes.twins(people, self._causes.setting(to), draw))

    @takes_any_table
    def intervene(
        self,
        table: AnyTable,
        *,
        to: Mapping[str, Level] | None = None,
        shift: Mapping[str, npt.ArrayLike] | None = None,
        noise: Mapping[str, npt.ArrayLike] | None = None,
        draw: int | None = None,
    ) -> AnyTable:
        """Everyone, had columns been set `to` a value, had a `shift` been added to them, or to their `noise`.

        An amount is one number, or one for each row. The effects of a column follow it.
        """
        people = self._read(table)
        do = {name: self._code(name, value) for name, value in self._flags_as_levels(to or {}).items()}
        shifts, nudges = (
            {name: self._amount(name, amount, people) for name, amount in (given or {}).items()}
            for given in (shift, noise)
        )
        if twice := set(do) & {*shifts, *nudges}:
            raise InputError(f'"{min(twice)}" is set to a value, so nothing can be added to it as well.')
        return people.written(self._causes.counterfactual(people, do, shifts, nudges, draw))

    @takes_any_table
    def embed(self, table: AnyTable) -> AnyTable:
        """The semi-latent embedding: the sensitive columns as they are, then the metric's coordinates."""
        noise = pd.DataFrame(self._coordinates(table).cpu().numpy(), table.index, self._causes.ranked)
        return pd.concat([table[list(self._causes.sensitive)], noise], axis=1)

    @takes_any_table
    def distance(self, left: AnyTable, right: AnyTable, *, norm: str | npt.ArrayLike = "l2") -> Floats:
        """The causal fair metric, row by row: the distance between the rows' central noise.

        `norm` is "l1", "l2", "linf", or the matrix M of a Mahalanobis distance √(δᵀMδ).
        """
        require_same_length(left, right)
        difference = self._coordinates(left) - self._coordinates(right)
        return np.asarray(Norm.of(norm, self._causes.ranked, self._device)(difference).cpu())

    @takes_any_table
    def sample_ball(
        self, table: AnyTable, radius: float, *, norm: str | npt.ArrayLike = "l2", seed: int = 0
    ) -> AnyTable:
        """One row from each row's PCP ball: uniform in the noise, and at random sensitive levels."""
        scm, people = self._causes, self._read(table)
        noise = scm.encode(people)
        origin = scm.coordinates(noise)
        within = Norm.of(norm, scm.ranked, origin.device).within(people.keys, seed, "ball")
        moved = scm.nudged(noise, _radius(radius) * within)
        return people.written(scm.decode(moved, people.values, scm.random_levels(people.keys, seed, "ball")))

    @takes_any_table
    def in_ball(
        self, centres: AnyTable, rows: AnyTable, radius: float, *, norm: str | npt.ArrayLike = "l2"
    ) -> npt.NDArray[np.bool_]:
        """Row by row, whether some noise within `radius` of the centre's gives the row's values.

        For continuous columns that is `distance(centres, rows) <= radius`.
        """
        require_same_length(centres, rows)
        origin, values = self._coordinates(centres), self._read(rows).values
        low, high = self._causes.noise_ranges(values, origin, self._causes.ranked) - origin
        nearest = Norm.of(norm, self._causes.ranked, self._device).to_box(low, high)
        return np.asarray((nearest <= _radius(radius) + _ROUNDING).cpu())

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file."""
        Path(path).write_bytes(self._causes.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str], *, device: Device = "auto") -> "CausalModel":
        try:
            return cls(StructuralModel.from_bytes(Path(path).read_bytes()), device)
        except (FileNotFoundError, IsADirectoryError):
            raise InputError(f"There is no saved model file at {path}.") from None

    def _read(self, table: pd.DataFrame) -> EncodedRows:
        people = EncodedRows.read(table, self._causes.columns, self._device)
        # An equation gives real numbers, also where the table at hand happens to hold whole ones.
        real = {
            name: people.values[name].cpu().numpy()
            for name, mechanism in self._causes.fitted.items()
            if isinstance(mechanism, EquationMechanism) and table[name].dtype.kind != "f"
        }
        return replace(people, table=table.assign(**real)) if real else people

    def _coordinates(self, table: pd.DataFrame) -> Tensor:
        return self._causes.coordinates(self._causes.encode(self._read(table)))

    def _flags_as_levels(self, to: Mapping[str, Level]) -> dict[str, Level]:
        """Setting a one-hot flag to 1 sets its category."""
        settings = dict(to)
        for column in self._causes.columns.values():
            if isinstance(column, OneHot) and (
                named := {f: settings.pop(f) for f in column.flags if f in to}
            ):
                raised = [flag for flag, value in named.items() if value]
                if len(raised) > 1 or not (raised or len(named) == len(column.flags)):
                    raise InputError(
                        f'The flags of "{column.name}" are one category, so set one of them to 1.'
                    )
                settings[column.name] = raised[0] if raised else OneHot.NO_FLAG
        return settings

    def _code(self, name: str, value: Level) -> float:
        if (column := self._causes.columns.get(name)) is None:
            raise InputError(
                f'"{name}" is not a column of the graph. {suggestion(name, self._causes.columns)}'
            )
        if isinstance(column, Unordered):
            return float(column.code(value))
        if column.levels is not None:
            return float(column.levels.index(match_level(value, column.levels, name)))
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f'"{name}" holds numbers, so it cannot be set to {value!r}.')
        return float(value)

    def _amount(self, name: str, amount: npt.ArrayLike, people: EncodedRows) -> Tensor:
        if name not in self._causes.ranked:
            raise InputError(f'Nothing can be added to "{name}". {suggestion(name, self._causes.ranked)}')
        try:
            amounts = np.broadcast_to(np.array(amount, dtype=float), len(people))
        except (TypeError, ValueError):
            amounts = np.array(np.nan)
        if not np.isfinite(amounts).all():
            raise InputError(
                f'Add to "{name}" one finite number, or one for each of the {len(people):,} rows.'
            )
        return people.weights.new_tensor(amounts.copy())


def _graph_of(
    table: pd.DataFrame,
    edges: Edges | None,
    sensitive: Sequence[str],
    unaffected: Sequence[str],
    stated: Stated,
    weight: str | None,
) -> Graph:
    if edges is None:
        require_columns(table, table.columns)
        graph = Graph.from_order(
            sensitive, unaffected, default_order(table, set(table.columns) - {weight}, stated)
        )
    else:
        graph = Graph.parse(edges, also=sensitive)
    graph = graph.given(stated)
    for name in sorted({*as_sets(unaffected, stated)} & {*graph.descendants(sensitive)}):
        raise InputError(
            f'"{name}" is listed as unaffected, but the graph or its formula has the attribute cause it.'
        )
    return graph


def _radius(radius: float) -> float:
    if not (isinstance(radius, Real) and 0 <= radius < math.inf):
        raise InputError(f"The radius must be a number, 0 or more, not {radius!r}.")
    return float(radius)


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
