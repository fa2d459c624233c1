"""Where a sheet of text has its header: in the row that holds the columns that the spec names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from twinaudit.errors import InputError
from twinaudit.spec.keys import Csv

HEAD_ROWS = 50
MAX_TABLE_COLUMNS = 10_000
UNNAMED = "unnamed "

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Chunk:
    """Some rows, and the number by which the user would find each in the file."""

    table: pa.Table
    numbers: npt.NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    skip: int  # rows before the first row of data


def chunk_size(usual: int, columns: Sequence[str]) -> int:
    """Each column of each chunk has a fixed cost, so a wide table gets larger chunks."""
    return usual * min(1 + len(columns) // 50, 8)


def text_chunk(rows: Rows, numbers: Sequence[int], names: list[str]) -> Chunk:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    table = pa.table([pa.array(cells, pa.string()) for cells in columns], names=names)
    return Chunk(table, np.array(numbers, dtype=np.int64))


def find_layout(readings: Mapping[str, Rows], options: Csv, expected: Collection[str]) -> Layout:
    """Choose among `readings`, which are the first rows as each possible separator splits them."""
    places = [
        (separator, place)
        for separator, rows in readings.items()
        for place, cells in enumerate(rows)
        if _filled(cells) and options.header_row in (None, place + 1)
    ]
    if not places:
        where = (
            f"row {options.header_row}, which data.csv.header_row names,"
            if options.header_row
            else "the table"
        )
        raise InputError(f"{where} is empty. Give a table with a header and a row for each person.")
    if options.names is not None:
        return _named_by_spec(readings, places, options.names, options.header_row)
    wanted = {_folded(name) for name in expected}

    def fitness(candidate: tuple[str, int]) -> tuple[bool, int, int]:
        separator, place = candidate
        cells = readings[separator][place]
        found = len(wanted.intersection(map(_folded, cells)))
        # Any title splits into words, so spaces separate cells only if the rows below agree.
        below = [row for row in readings[separator][place + 1 :] if _filled(row)][:3]
        plausible = separator != " " or all(len(row) == len(cells) for row in below)
        return plausible, found, _filled(cells) if found else len(cells)

    separator, place = max(places, key=fitness)
    rows = readings[separator]
    names = _tidy(rows[place], expected)
    if not options.header_row:
        _refuse_odd_headers(rows, place, wanted)
    return Layout(separator, checked_names(names), place + 1)


def checked_names(names: list[str]) -> list[str]:
    if len(names) > MAX_TABLE_COLUMNS:
        raise InputError(
            f"it has {len(names):,} columns, and the limit is {MAX_TABLE_COLUMNS:,}. Leave some out."
        )
    for name, count in Counter(names).items():
        if count > 1:
            first, second, *_ = (place + 1 for place, other in enumerate(names) if other == name)
            raise InputError(
                f'columns {first} and {second} are both named "{name:.60}". Rename one, or, if the header '
                "takes two rows, set data.csv.names and data.csv.header_row."
            )
    return names


def _named_by_spec(
    readings: Mapping[str, Rows], places: list[tuple[str, int]], names: list[str], header_row: int | None
) -> Layout:
    for separator, place in sorted(places, key=lambda candidate: (candidate[0] == " ", candidate[1])):
        cells = readings[separator][place]
        if len(cells) >= len(names) and not _filled(cells[len(names) :]):
            # A short first row may be a title. One with half the cells or more is broken data.
            above = [] if header_row else readings[separator][:place]
            start = next((at for at, row in enumerate(above) if 2 * _filled(row) > len(names)), place)
            is_header = header_row or list(map(_folded, cells[: len(names)])) == list(map(_folded, names))
            return Layout(separator, checked_names(names), place + 1 if is_header else start)
    first = places[0][1]
    width = max((len(rows[first]) for mark, rows in readings.items() if mark != " "), default=1)
    width = width if width > 1 else max(len(rows[first]) for rows in readings.values())
    raise InputError(
        f"data.csv.names lists {len(names)} columns, but row {first + 1} has {width}. Name every column."
    )


def _refuse_odd_headers(rows: Rows, place: int, wanted: set[str]) -> None:
    here = set(map(_folded, rows[place]))
    if not wanted & here and any(re.fullmatch(r"[-+]?[\d.,]+", cell.strip()) for cell in rows[place]):
        raise InputError(
            f"no row near the top names the columns, so it seems to have no header. List its "
            f"{len(rows[place])} columns under data.csv.names, or set data.csv.header_row."
        )
    for other in (place - 1, place + 1):
        if 0 <= other < len(rows) and (wanted - here).intersection(map(_folded, rows[other])):
            last = max(place, other) + 1
            raise InputError(
                f"the header is spread over rows {last - 1} and {last}. List the columns under "
                f"data.csv.names and set data.csv.header_row to {last}."
            )


def _tidy(cells: Sequence[str], expected: Collection[str]) -> list[str]:
    # An accent can be one character or two. They look alike, so the spec's spelling serves.
    spelt = {unicodedata.normalize("NFC", name.strip()): name for name in expected}
    names = [spelt.get(unicodedata.normalize("NFC", cell.strip()), cell.strip()) for cell in cells]
    while not names[-1]:
        names.pop()
    return [name or f"{UNNAMED}{place}" for place, name in enumerate(names, 1)]


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()
