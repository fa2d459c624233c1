"""A finished run, for Python and for notebooks."""

import os
from collections.abc import Sequence
from dataclasses import fields

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from twinaudit import categories, storage
from twinaudit.errors import InputError
from twinaudit.fairness.records import Check, Levels, MeasureRow
from twinaudit.report.results import Results
from twinaudit.report.wording import clipped, listed
from twinaudit.runs.manifest import RunFiles
from twinaudit.runs.schema import read_report

_NUMBERS = ("value", "low", "high", "limit", "p_value")


class Report:
    """A finished run. `audit` returns one, and `Report.load` opens a stored one."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = storage.absolute(folder)
        self._data = read_report(self.folder)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Report":
        """The run in `folder`, which may be a URL."""
        return cls(folder)

    @property
    def verdict(self) -> str | None:
        """One of "breach", "inconclusive" and "pass", or None if the spec sets no limits."""
        return self._data.verdict

    @property
    def measures(self) -> pd.DataFrame:
        """One row per model, group, method and measure, with its value, low, high and n."""
        return _frame(MeasureRow, self._data.measures)

    @property
    def checks(self) -> pd.DataFrame:
        """One row per measure that has a limit: as in `measures`, with its limit, status and reason."""
        return _frame(Check, self._data.checks)

    def group(self, /, *levels: object, **by_column: object) -> pd.DataFrame:
        """One group's rows of `measures`: `group("Black")` or `group(race="Black")`. `group()` is all."""

        def matches(group: Levels) -> bool:
            rest = sorted(str(level) for name, level in group.items() if name not in by_column)
            named = all(name in group and str(group[name]) == str(by_column[name]) for name in by_column)
            return named and rest == sorted(map(str, levels))

        groups = [row.group for row in self._data.groups]
        if len(found := [group for group in groups if matches(group)]) != 1:
            fault = (
                "Several groups match, so name the column" if found else "No group matches. The groups are"
            )
            names = listed((f'"{clipped(_name(group))}"' for group in found or groups if group), 12)
            raise InputError(f"{fault}: {names}.")
        return _frame(MeasureRow, [row for row in self._data.measures if row.group == found[0]])

    def twins(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Each audited person's central twin. `_row` is the person's place in the table, from 0.

        Where a group is estimated, a person has a twin for each possible one, with its `_posterior`.
        """
        files, chosen = RunFiles(self.folder, self._data), list(columns) if columns else None
        parts = [pa.BufferReader(files.read(part)) for part in files.parts("twins")]
        try:
            twins = pa.concat_tables(pq.read_table(part, columns=chosen) for part in parts).to_pandas()
            people = sum(len(pq.read_table(part, columns=["_row"])["_row"].unique()) for part in parts)
        except (OSError, ValueError) as error:
            raise InputError(f"{self.folder}/twins cannot be read: {str(error).splitlines()[0]}") from None
        if people != (audited := self._data.rows.audited):
            raise InputError(f"{self.folder}/twins is incomplete: it has {people:,} of {audited:,} rows.")
        return categories.restored(twins)

    def __repr__(self) -> str:
        return f"Report({self.folder!r}, verdict={self.verdict!r})"

    def _repr_html_(self) -> str:
        """The summary that a notebook shows."""
        from twinaudit.report.page import render  # loads Matplotlib

        return render("notebook.html", report=self._data, results=Results(self._data), folder=self.folder)


def _name(group: Levels) -> str:
    return ", ".join(f"{column}={level}" for column, level in group.items()) or "everyone"


def _frame(kind: type[MeasureRow], rows: Sequence[MeasureRow]) -> pd.DataFrame:
    """The rows with their group's name, which can be compared and grouped by as a dict cannot."""
    keys = ["model", "group", "method", "measure", "value", "low", "high", "n"]
    columns = list(dict.fromkeys([*keys, *(field.name for field in fields(kind)), "group_name"]))
    records = [vars(row) | {"group": dict(row.group), "group_name": _name(row.group)} for row in rows]
    return pd.DataFrame(records, columns=columns).astype({key: float for key in _NUMBERS if key in columns})
