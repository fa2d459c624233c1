"""CSV and its relatives, streamed as text. What the text means is decided in `profile`."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from fsspec.utils import infer_compression

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.ingest.layout import HEAD_ROWS, Chunk, Layout, chunk_size, find_layout, text_chunk
from twinaudit.spec.keys import Csv

CHUNK_CHARACTERS = 4_000_000
MAX_LINE = 1_000_000

_SEPARATORS = (",", ";", "\t", "|", " ")


class Delimited:
    typed = False

    def __init__(self, url: str, options: Csv, expected: Collection[str]) -> None:
        self._url, self._encoding = url, options.encoding or "utf-8"
        with self._text() as file:
            head = [_line(file) for _ in range(HEAD_ROWS + (options.header_row or 0))]
        if any("\0" in line for line in head):
            raise self._undecodable()
        head[0] = head[0].removeprefix("\ufeff")
        separators = [options.separator] if options.separator else _SEPARATORS
        readings = {separator: _records(head, separator) for separator in separators}
        self._layout: Layout = find_layout(readings, options, expected)
        self.columns = self._layout.names

    def chunks(self) -> Iterator[Chunk]:
        with self._text() as file:
            done = self._layout.skip
            for _ in range(done):
                file.readline()
            while text := file.read(chunk_size(CHUNK_CHARACTERS, self.columns)):
                text += _line(file)
                text = text if done else text.removeprefix("\ufeff")
                if (table := self._plain(text.encode())) is not None:
                    yield Chunk(table, np.arange(done + 1, done + 1 + len(table)))
                    done += len(table)
                else:
                    chunk, done = self._irregular(io.StringIO(text, newline="").readlines(), file, done)
                    yield chunk

    def _plain(self, content: bytes) -> pa.Table | None:
        """Arrow is far faster than `csv`, but knows no spaces before quotes and no line numbers."""
        separator, quoted = self._layout.separator, b'"' in content
        if separator == " " or (quoted and _has_spaced_quote(content, separator)):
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
        if quoted and (len(lines := content.splitlines()) != len(table) or lines[-1].count(b'"') % 2):
            return None  # a quote runs over the end of a line
        return table

    def _irregular(self, lines: list[str], rest: TextIO, done: int) -> tuple[Chunk, int]:
        """Read `lines`, and as many more as it takes to close a quote."""
        separator, width = self._layout.separator, len(self.columns)
        reader = csv.reader(chain(lines, rest), delimiter=separator, skipinitialspace=True, strict=True)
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
        compression = infer_compression(path.lower())
        if compression == "zip":  # fsspec would read the first file and say nothing of the others
            with storage.reading(self._url) as file, zipfile.ZipFile(file) as archive:
                if sum(not name.startswith("__MACOSX/") for name in archive.namelist()) != 1:
                    raise InputError("a zip archive must hold just one file. Unpack it, and give the table.")
        try:
            with filesystem.open(path, "rb", compression=compression) as file:
                yield io.TextIOWrapper(file, encoding=self._encoding, newline="")
        except UnicodeError:
            raise self._undecodable() from None

    def _undecodable(self) -> InputError:
        return InputError(
            f"this is not {self._encoding} text. Set data.csv.encoding (cp1252 and utf-16 are common), "
            "or give the file its true ending, such as .gz, .xlsx or .parquet."
        )


def _line(file: TextIO) -> str:
    if len(line := file.readline(MAX_LINE)) == MAX_LINE:
        raise InputError(f"a line is over {MAX_LINE:,} characters long, which is the limit. Is this a table?")
    return line


def _records(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of the row that ends on each line."""
    rows: list[list[str]] = [[] for _ in lines]
    reader = csv.reader(map(_unpadded, lines), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # the wrong separator can make one huge cell
        for cells in reader:
            rows[reader.line_num - 1] = cells
    return rows


def _unpadded(line: str) -> str:
    content = line.rstrip("\r\n")
    return content.strip(" ") + line[len(content) :]


def _has_spaced_quote(content: bytes, separator: str) -> bool:
    pattern = rb'(?:^|[\r\n%b]) +"' % re.escape(separator.encode())
    return b' "' in content and re.search(pattern, content) is not None
