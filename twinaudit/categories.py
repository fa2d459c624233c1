"""Categories that Parquet cannot hold, numbers and `pd.cut` intervals, kept in a file's metadata."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

KEY = "twinaudit.categories"


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with intervals as text, and its categories in `attrs`, which pandas writes to Parquet."""
    records, texts = {}, {}
    for name, dtype in frame.dtypes.items():
        if not isinstance(dtype, pd.CategoricalDtype):
            continue
        levels = dtype.categories
        if is_cut := isinstance(levels, pd.IntervalIndex):
            texts[str(name)] = frame[name].cat.rename_categories(str)
        if getattr(levels.dtype, "subtype", levels.dtype).kind in "iufb":
            values = [[level.left, level.right] for level in levels] if is_cut else levels.tolist()
            records[name] = [values, str(levels.dtype), dtype.ordered]
    frame = frame.assign(**texts)
    frame.attrs = {KEY: json.dumps(records, default=lambda number: number.item())} if records else {}
    return frame


def restored(frame: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `storable`."""
    for name, dtype in recorded(frame.attrs.pop(KEY, "{}")).items():
        if name in frame.columns:
            frame[name] = as_categories(frame[name], dtype)
    return frame


def recorded(record: str | bytes) -> Mapping[str, pd.CategoricalDtype]:
    """The dtypes in what `storable` wrote under `KEY`."""
    dtypes = {}
    for name, (levels, kind, ordered) in json.loads(record).items():
        if kind.startswith("interval"):
            levels = pd.IntervalIndex.from_tuples(list(map(tuple, levels)), kind.split()[-1].rstrip("]"))
        dtypes[name] = pd.CategoricalDtype(pd.Index(levels, dtype=kind), ordered)
    return dtypes


def as_categories(values: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    """Stored values, with intervals as text, in `dtype`."""
    levels: pd.Index[Any] = dtype.categories
    stored = pd.Index(map(str, levels)) if isinstance(levels, pd.IntervalIndex) else levels
    codes = stored.get_indexer(pd.Index(values))
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), values.index)
