"""Feather, which is Arrow's own file form."""

from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.ingest.source import Piece, piece_rows, runs_of
from twinaudit.ingest.stored import Stored
from twinaudit.spec.data_keys import Data


def read(data: Data, expected: Collection[str]) -> Stored:
    return _opened(slice(None), data)


def cut(data: Data, expected: Collection[str]) -> list[Piece]:
    """Runs of batches. The file does not list their sizes, so each is taken to be like the first."""
    with storage.reading(data.path, ahead=False) as file:
        reader = pa.ipc.open_file(file)
        sizes = [len(reader.get_batch(0))] * count if (count := reader.num_record_batches) else []
        runs = runs_of(sizes, piece_rows(reader.schema.names))
    return [partial(_opened, slice(run.start, run.stop)) for run in runs]


def _opened(wanted: slice, data: Data) -> Stored:
    def batches(_: int) -> Iterator[pa.RecordBatch]:
        with storage.reading(data.path, ahead=False) as file:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches)[wanted])

    try:
        with storage.reading(data.path, ahead=False) as file:
            return Stored(pa.ipc.open_file(file).schema, batches)
    except TypeError:  # pandas writes intervals as categories, and cannot read them
        raise InputError("a column's type cannot be read. Save any from pd.cut as text.") from None
