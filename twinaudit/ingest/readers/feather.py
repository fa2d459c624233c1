"""Feather, which is Arrow's own file form."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.ingest.stored import Stored
from twinaudit.spec.keys import Data


def read(data: Data, expected: Collection[str]) -> Stored:
    def batches(_: int) -> Iterator[pa.RecordBatch]:
        with storage.reading(data.path) as file:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))

    try:
        with storage.reading(data.path) as file:
            return Stored(pa.ipc.open_file(file).schema, batches)
    except TypeError:  # pandas writes intervals as categories, and cannot read them
        raise InputError("a column's type cannot be read. Save any from pd.cut as text.") from None
