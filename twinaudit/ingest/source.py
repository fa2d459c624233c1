"""What a reader gives: a table's column names, and its rows in numbered chunks."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa

UNNAMED = "unnamed "  # and the column's position, where the header has an empty cell


@dataclass(frozen=True)
class Chunk:
    """Some rows, and the number by which the user would find each in the file."""

    table: pa.Table
    numbers: npt.NDArray[np.int64]


class Source(Protocol):
    """An opened table. `chunks` gives the same rows in the same order each time."""

    columns: list[str]

    def chunks(self) -> Iterator[Chunk]: ...


def chunk_size(usual: int, columns: Sequence[str]) -> int:
    """A larger size for a wide table, since each column of each chunk has a fixed cost."""
    return usual * min(1 + len(columns) // 50, 8)


def text_chunk(rows: Mapping[int, Sequence[str]], names: list[str]) -> Chunk:
    columns = zip(*rows.values(), strict=True) if rows else [()] * len(names)
    table = pa.table([pa.array(cells, pa.string()) for cells in columns], names=names)
    return Chunk(table, np.array(list(rows), dtype=np.int64))


def folded(name: str) -> str:
    """A name without what people overlook: letter case, outer spaces, and how an accent is stored."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def values_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind
