"""CSV and its relatives, streamed as text. What the text means is decided in `survey`."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from fsspec.utils import infer_compression

from twinaudit.errors import InputError
from twinaudit.io import storage
from twinaudit.io.layout import HEAD_ROWS, Chunk, Layout, find_layout, text_chunk
from twinaudit.io.spec import Csv

CHUNK_CHARACTERS = 4_000_000
MAX_LINE = 1_000_000

_SEPARATORS = (",", ";", "\t", "|", " ")


class Delimited:
    typed = False

    def __init__(self, url: str, options: Csv, expected: Collection[str]) -> None:
        self._url, self._encoding = url, options.encoding or "utf-8"
        with self._text() as file:
            head = [file.readline(MAX_LINE) for _ in range(HEAD_ROWS + (options.header_row or 0))]
        if any("\0" in line for line in head):
            raise self._undecodable()
        if any(len(line) == MAX_LINE for line in head):
            raise InputError(
                f"a line is over {MAX_LINE:,} characters long, which is the limit. Is this a table?"
            )
        head[0] = head[0].removeprefix("\ufeff")
        separators = [options.separator] if options.separator else _SEPARATORS
        readings = {separator: [_cells(line, separator) for line in head] for separator in separators}
        self._layout: Layout = find_layout(readings, options, expected)
        self.columns = self._layout.names

    def chunks(self) -> Iterator[Chunk]:
        with self._text() as file:
            done = self._layout.skip
            for _ in range(done):
                file.readline()
            while lines := file.readlines(CHUNK_CHARACTERS):
                if done == 0:
                    lines[0] = lines[0].removeprefix("\ufeff")
                if (table := self._plain(lines)) is not None:
                    yield Chunk(table, np.arange(done + 1, done + 1 + len(lines)))
                    done += len(lines)
                else:
                    chunk, done = self._irregular(lines, file, done)
                    yield chunk

    def _plain(self, lines: list[str]) -> pa.Table | None:
        """Arrow is ten times as fast as `csv`, but knows no spaces before quotes and no line numbers."""
        separator, content = self._layout.separator, "".join(lines).encode()
        if separator == " " or lines[-1].count('"') % 2:
            return None
        if b'"' in content and re.search(rb'(?:^|[\r\n%b]) +"' % re.escape(separator.encode()), content):
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=self.columns, use_threads=False, block_size=len(content)
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.columns, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        return table if len(table) == len(lines) else None

    def _irregular(self, lines: list[str], rest: TextIO, done: int) -> tuple[Chunk, int]:
        """Read `lines`, and as many more as it takes to close a quote."""
        separator, width = self._layout.separator, len(self.columns)
        source = chain(lines, rest)
        reader = csv.reader(
            (line.strip(" ") for line in source), delimiter=separator, skipinitialspace=True, strict=True
        )
        rows, numbers = [], []
        while reader.line_num < len(lines):
            number = done + reader.line_num + 1
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InputError(f"row {number:,} cannot be read ({error}). Mend its quotes.") from None
            if not any(cell.strip() for cell in cells):
                continue
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"row {number:,} has {len(cells)} cells where the header has {width}. Remove any note or "
                    "total, quote cells that hold the separator, or set data.csv.separator or header_row."
                )
            rows.append(cells[:width])
            numbers.append(number)
        return text_chunk(rows, numbers, self.columns), done + reader.line_num

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        filesystem, path = storage.locate(self._url)
        try:
            with filesystem.open(path, "rb", compression=infer_compression(path.lower())) as file:
                yield io.TextIOWrapper(file, encoding=self._encoding, newline="")
        except UnicodeError:
            raise self._undecodable() from None

    def _undecodable(self) -> InputError:
        return InputError(
            f"this is not {self._encoding} text. Set data.csv.encoding (cp1252 and utf-16 are common), "
            "or give the file its true ending, such as .gz, .xlsx or .parquet."
        )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
