"""Infer a column's kind from its values, unless the user has said."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from twinaudit.causal.columns import Banded, Column, Continuous, Floats, Ordered, Unordered
from twinaudit.causal.levels import MAX_LEVELS, Level, find_level
from twinaudit.causal.scale_transform import ScaleTransform
from twinaudit.errors import InputError, suggestion

KINDS = ("continuous", "ordered", "unordered")

_HEAP = 0.03  # one value with this share of the rows is more than a density can describe


def infer_column(
    values: pd.Series,
    *,
    kind: str | None = None,
    order: Sequence[Level] | None = None,
    bands: Sequence[float] | None = None,
    sensitive: bool = False,
    weights: Floats | None = None,
) -> Column:
    name, known = str(values.name), values.notna().to_numpy()
    present, has_missing = values[known].infer_objects(), not known.all()
    weights = np.ones(len(present)) if weights is None else weights[known]
    numeric = pd.api.types.is_numeric_dtype(present) and not pd.api.types.is_bool_dtype(present)
    _check(present, numeric, needs_numbers=bool(bands) or kind == "continuous")
    if bands:
        return Banded.of(present, list(bands))
    if sensitive or kind == "unordered":
        return Unordered(name=name, levels=_levels(present), has_missing=has_missing)
    if numeric and order is None:
        return _of_numbers(name, present.to_numpy(float), weights, kind, has_missing)

    levels = _levels(present)
    if order is None and isinstance(present.dtype, pd.CategoricalDtype) and present.dtype.ordered:
        order = present.dtype.categories.tolist()
    if order is not None:
        levels = _in_order(levels, order, name)
    elif len(levels) > 2:  # two levels are in order whichever comes first
        if kind == "ordered":
            raise InputError(
                f'The column "{name}" is text, so give its levels from low to high as its order.'
            )
        return Unordered(name=name, levels=levels, has_missing=has_missing)
    codes = Unordered(name=name, levels=levels).encode(present)
    return _ordered(name, codes, weights, has_missing, levels)


def _check(present: pd.Series, numeric: bool, needs_numbers: bool) -> None:
    column = f'The column "{present.name}"'
    if present.empty:
        raise InputError(f"{column} has no values. Take it out of the graph.")
    if pd.api.types.infer_dtype(present).startswith(("date", "time", "period")):
        raise InputError(f"{column} holds dates or times. Turn it into a number, such as an age in years.")
    if needs_numbers and not numeric:
        raise InputError(f"{column} does not hold numbers, so it cannot be continuous or have bands.")
    if numeric and not np.isfinite(present.to_numpy(float)).all():
        raise InputError(f"{column} holds an infinite value. Mend it or mark it as missing.")


def _levels(present: pd.Series) -> list[Level]:
    levels: list[Level] = present.drop_duplicates().tolist()
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f'The column "{present.name}" has {len(levels):,} levels, and the limit is {MAX_LEVELS}. '
            "If it is an id, take it out of the graph; otherwise merge its rare levels."
        )
    if not all(isinstance(level, Level) for level in levels):
        raise InputError(f'The column "{present.name}" must hold text, numbers or yes/no values.')
    return levels


def _in_order(levels: list[Level], order: Sequence[Level], name: str) -> list[Level]:
    listed = [level for typed in order if (level := find_level(typed, levels)) is not None]
    if len(set(listed)) < len(listed):
        raise InputError(f'The order of "{name}" lists a level twice.')
    for level in levels:
        if level not in listed:
            raise InputError(
                f'The order of "{name}" lacks its level "{level}".', f'The order of "{name}" lacks a level.'
            )
    return listed


def _of_numbers(name: str, numbers: Floats, weights: Floats, kind: str | None, has_missing: bool) -> Column:
    _, counts = np.unique(numbers, return_counts=True)
    heaped = counts.max() >= max(3, _HEAP * len(numbers))
    coarse = len(counts) <= min(100, len(numbers) / 2)
    if kind == "ordered" or len(counts) <= 2 or (kind is None and (heaped or coarse)):
        return _ordered(name, numbers, weights, has_missing)
    return Continuous(
        name=name,
        has_missing=has_missing,
        centre=float(numbers.mean()),
        spread=float(numbers.std()),
        warp=ScaleTransform.of(numbers),
        whole=bool((numbers == numbers.round()).all()),
    )


def _ordered(
    name: str, codes: Floats, weights: Floats, has_missing: bool, levels: list[Level] | None = None
) -> Ordered:
    grid, position = np.unique(codes, return_inverse=True)
    # The floor keeps a bin open for a value whose rows weigh next to nothing.
    below = np.concatenate([[0], np.bincount(position, weights / weights.sum()).clip(min=1e-12).cumsum()])
    return Ordered(
        name=name,
        levels=levels,
        has_missing=has_missing,
        centre=float(codes.mean()),
        spread=float(codes.std()) or 1.0,
        grid=grid,
        shares=below / below[-1],
    )


def infer_columns(
    table: pd.DataFrame,
    names: Sequence[str],
    sensitive: Sequence[str],
    stated: Mapping[str, Mapping[str, Any]],
    weights: pd.Series | None = None,
) -> dict[str, Column]:
    """`stated` holds what the user has said of some columns: their kind, order or bands."""
    for name, said in stated.items():
        if name not in table.columns:
            raise InputError(
                f'columns: "{name}" is not a column of the table. {suggestion(name, table.columns)}'
            )
        if set(said) - {"kind", "order", "bands"} or said.get("kind") not in (None, *KINDS):
            raise InputError(f'columns: "{name}" takes an order, bands, or a kind out of {", ".join(KINDS)}.')
    weighted = None if weights is None else weights.to_numpy(float)
    return {
        name: infer_column(table[name], sensitive=name in sensitive, weights=weighted, **stated.get(name, {}))
        for name in names
    }
