"""A table whose file states its types, given as Arrow batches."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from twinaudit.ingest.source import Chunk, chunk_size, is_text

CHUNK_CELLS = 1_000_000


class Stored:
    """`batches` takes the rows wanted in each. `untyped` columns are read as a CSV's would be."""

    def __init__(
        self,
        schema: pa.Schema,
        batches: Callable[[int], Iterable[pa.RecordBatch]],
        untyped: Collection[str] = (),
    ) -> None:
        self._batches = batches
        self.columns = [name for name in schema.names if not re.match("__(index_level|null_dask)_", name)]
        self.types = {field.name: plain_type(field.type) for field in schema if field.name not in untyped}
        # The nullable dtypes that pandas recorded, where the values still agree with them.
        self.dtypes = {
            column["field_name"]: dtype
            for column in (schema.pandas_metadata or {}).get("columns", [])
            if re.fullmatch(r"U?Int\d+|Float\d+|boolean", dtype := str(column["numpy_type"]))
            and pa.type_for_alias(dtype.lower()) == self.types.get(column["field_name"])
        }

    def chunks(self) -> Iterator[Chunk]:
        done = 0
        for batch in self._batches(max(chunk_size(CHUNK_CELLS, self.columns) // len(self.columns), 1)):
            columns = {name: batch[name].cast(self.types.get(name, pa.string())) for name in self.columns}
            yield Chunk(pa.table(columns), np.arange(len(batch)) + done + 1)
            done += len(batch)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type in which the audit holds values that are stored as `kind`."""
    if pa.types.is_decimal(kind):
        return pa.int64() if kind.scale == 0 and kind.precision <= 18 else pa.float64()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), plain_type(kind.value_type), kind.ordered)
    return pa.large_string() if is_text(kind) else pa.float32() if kind == pa.float16() else kind
