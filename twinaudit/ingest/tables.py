"""A user's table, whatever its file form, as a stream of chunks."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from gzip import BadGzipFile
from typing import Protocol
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twinaudit import storage
from twinaudit.errors import InputError, suggestion
from twinaudit.fairness.groups import BOOKKEEPING
from twinaudit.ingest.delimited import Delimited
from twinaudit.ingest.layout import Chunk
from twinaudit.ingest.parquet import Parquet
from twinaudit.ingest.workbook import Workbook
from twinaudit.spec.keys import Data

_UNREAD = ("xls", "xlsb", "ods", "json", "jsonl", "feather", "pkl", "pickle", "dta", "sav", "sas7bdat")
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
        self._longest_mark = pc.max(pc.binary_length(self._missing)).as_py()
        with self._blamed():
            self.source = _open(data, expected)
            for name in BOOKKEEPING:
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
                chunk = chunk if self.typed else self._tidied(chunk)
                if len(chunk.table):
                    yield chunk

    def _tidied(self, chunk: Chunk) -> Chunk:
        texts = [_trimmed(column.combine_chunks()) for column in chunk.table.columns]
        shortest = [pc.min(pc.binary_length(text)).as_py() or 0 for text in texts]
        columns = [
            text if length > self._longest_mark else pc.if_else(pc.is_in(text, self._missing), None, text)
            for text, length in zip(texts, shortest, strict=True)
        ]
        table = pa.table(columns, names=self.columns)
        if any(shortest):
            return Chunk(table, chunk.numbers)
        filled = reduce(pc.or_, (pc.not_equal(text, "") for text in texts))
        return Chunk(table.filter(filled), chunk.numbers[filled.to_numpy(zero_copy_only=False)])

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


def _trimmed(cells: pa.Array) -> pa.Array:
    """Most columns hold no space at all, which their bytes show at once. Beyond ASCII they are negative."""
    spaced = np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127) <= ord(" ")
    return pc.utf8_trim_whitespace(cells) if spaced else cells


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
    if ending in _UNREAD:
        raise InputError(f".{ending} files cannot be read. Save the table as CSV, .xlsx or Parquet.")
    return Delimited(data.path, data.csv, expected)
