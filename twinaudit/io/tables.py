"""A user's table, whatever its file form, as a stream of chunks."""

import datetime
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from itertools import islice
from typing import Any, Protocol
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.compute as pc

from twinaudit.errors import InputError, suggestion
from twinaudit.io import storage
from twinaudit.io.delimited import Delimited
from twinaudit.io.layout import HEAD_ROWS, Chunk, find_layout, text_chunk
from twinaudit.io.parquet import Parquet
from twinaudit.io.spec import Csv, Data

RESERVED = ("_row", "_key", "_weight", "_cell", "_stands_for", "_outcome")

_DAMAGE = (BadGzipFile, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ParseError, pa.ArrowInvalid)


class Source(Protocol):
    columns: list[str]
    typed: bool  # whether the file says what type each column has

    def chunks(self) -> Iterator[Chunk]: ...


class Table:
    """`expected` are columns that the table should have: they show which row is the header."""

    def __init__(self, data: Data, expected: Collection[str]) -> None:
        self.name = data.path.rpartition("/")[2]
        self._missing = pa.array(["", "nan", "NaN", *(mark.strip() for mark in data.csv.na)])
        with self._blamed():
            self.source = _open(data, expected)
            for name in RESERVED:
                if name in self.source.columns:
                    raise InputError(f'the column name "{name}" is kept for the audit\'s own use. Rename it.')
        self.columns, self.typed = self.source.columns, self.source.typed

    def require(self, name: str, key: str) -> None:
        if name not in self.columns:
            problem = f'{key}: "{name}" is not a column of {self.name}.'
            # With the wrong header row, the columns on offer are somebody's cells.
            raise InputError(f"{problem} {suggestion(name, self.columns)}", redacted=problem)

    def chunks(self) -> Iterator[Chunk]:
        """Text comes trimmed, with nulls for missing values and without empty rows."""
        with self._blamed():
            for chunk in self.source.chunks():
                chunk = chunk if self.typed else self._trimmed(chunk)
                if len(chunk.table):
                    yield chunk

    def _trimmed(self, chunk: Chunk) -> Chunk:
        columns, filled = [], pa.scalar(False)
        for column in chunk.table.columns:
            text = pc.utf8_trim_whitespace(column)
            filled = pc.or_(filled, pc.not_equal(text, ""))
            missing = pc.is_in(text, self._missing)
            columns.append(pc.if_else(missing, None, text) if pc.any(missing).as_py() else text)
        table = pa.table(columns, names=self.columns)
        if pc.all(filled).as_py():
            return Chunk(table, chunk.numbers)
        return Chunk(table.filter(filled), chunk.numbers[filled.to_numpy()])

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            redacted = error.redacted and f"{self.name}: {error.redacted}"
            raise InputError(f"{self.name}: {error}", redacted) from None
        except PermissionError:
            raise InputError(f"{self.name}: permission to read it was denied. Ask for access.") from None
        except (*_DAMAGE, OSError) as error:
            # Decompressors raise a bare OSError. One with a number comes from storage, and may pass.
            if not isinstance(error, _DAMAGE) and (type(error) is not OSError or error.errno):
                raise
            problem = f"{self.name}: the file is damaged, or is not what its ending says"
            raise InputError(f"{problem} ({error!s:.100}). Export it again.", f"{problem}.") from None


def _open(data: Data, expected: Collection[str]) -> Source:
    try:
        filesystem, path = storage.locate(data.path)
    except (ImportError, ValueError) as error:
        raise InputError(f"{data.path} cannot be opened ({error}).") from None
    if not filesystem.exists(path):
        beside = storage.names_in(storage.parent(data.path))
        hint = suggestion(data.path.rpartition("/")[2], beside)
        advice = hint if hint.startswith("Did") else "Mend data.path or --data."
        raise InputError(f"there is no such file as {data.path}. {advice}")
    ending = path.lower().rpartition(".")[2]
    if filesystem.isdir(path) or ending in ("parquet", "parq", "pq"):
        return Parquet(data.path, data.csv.na)
    if ending in ("xlsx", "xlsm"):
        return Workbook(data.path, data.csv, expected)
    if ending in (
        "xls",
        "xlsb",
        "ods",
        "json",
        "jsonl",
        "feather",
        "pkl",
        "pickle",
        "dta",
        "sav",
        "sas7bdat",
    ):
        raise InputError(f".{ending} files cannot be read. Save the table as CSV, .xlsx or Parquet.")
    return Delimited(data.path, data.csv, expected)


class Workbook:
    """The one sheet of an Excel workbook that has the expected columns, as text."""

    typed = False

    def __init__(self, url: str, options: Csv, expected: Collection[str]) -> None:
        self._url, self._decimal = url, options.decimal or "."
        layouts, errors = {}, []
        with self._book() as book:
            for sheet in book.worksheets:
                if options.sheet in (None, sheet.title):
                    head = list(islice(self._rows(sheet), HEAD_ROWS + (options.header_row or 0)))
                    try:
                        layouts[sheet.title] = find_layout({"": head}, options, expected)
                    except InputError as error:
                        errors.append(error)
            titles = book.sheetnames
        if not layouts:
            unknown = f'no sheet is named "{options.sheet}". {suggestion(options.sheet, titles)}'
            raise errors[0] if errors else InputError(unknown)
        found = {title: len(set(expected).intersection(layout.names)) for title, layout in layouts.items()}
        self._title, *rivals = (title for title in found if found[title] == max(found.values()))
        if rivals and found[self._title]:
            raise InputError(
                f'the sheets "{self._title}" and "{rivals[0]}" both have the columns. Set data.csv.sheet.'
            )
        self._skip, self.columns = layouts[self._title].skip, layouts[self._title].names

    def chunks(self) -> Iterator[Chunk]:
        width = len(self.columns)
        with self._book() as book:
            numbered = islice(enumerate(self._rows(book[self._title]), 1), self._skip, None)
            while batch := list(islice(numbered, 500_000 // width)):
                for number, cells in batch:
                    if any(cell.strip() for cell in cells[width:]):
                        raise InputError(
                            f"row {number:,} has a cell beyond the last named column. Name or clear it."
                        )
                rows = [(cells + [""] * width)[:width] for _, cells in batch]
                yield text_chunk(rows, [number for number, _ in batch], self.columns)

    def _rows(self, sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some exporters state a wrong size, which would cut the table short
        return ([self._text(cell) for cell in row] for row in sheet.iter_rows())

    def _text(self, cell: Any) -> str:
        value = cell.value
        if value is None:
            return ""
        if isinstance(value, datetime.datetime):
            return value.isoformat(" ").removesuffix(" 00:00:00")
        if type(value) is int and set(cell.number_format) == {"0"}:
            return str(value).zfill(len(cell.number_format))  # a code shown with leading zeros
        return str(value).replace(".", self._decimal) if isinstance(value, float) else str(value)

    @contextmanager
    def _book(self) -> Iterator[Any]:
        import openpyxl  # slow to import, and seldom needed

        with storage.reading(self._url) as file:
            try:
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            except KeyError:
                raise InputError("this is not an Excel workbook. Give the file its true ending.") from None
            try:
                yield book
            finally:
                book.close()
