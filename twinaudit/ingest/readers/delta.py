"""A Delta Lake table, at its latest version."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from twinaudit.errors import InputError
from twinaudit.extras import library
from twinaudit.ingest.stored import Stored
from twinaudit.spec.data_keys import Data


def read(data: Data, expected: Collection[str]) -> Stored:
    deltalake = library("deltalake", "delta")

    @contextmanager
    def blamed() -> Iterator[None]:
        try:
            yield
        except (deltalake.exceptions.DeltaError, pa.ArrowException, OSError) as error:
            raise InputError(
                f"this Delta table cannot be read ({error!s:.300}). Export it as Parquet."
            ) from None

    def scan() -> pa.RecordBatchReader:
        engine = deltalake.QueryBuilder()
        engine.execute("set datafusion.execution.target_partitions = 1")  # or the rows' order would vary
        return pa.RecordBatchReader.from_stream(engine.register("t", table).execute("select * from t"))

    def batches(_: int) -> Iterator[pa.RecordBatch]:
        with blamed():
            yield from scan()

    with blamed():
        table = deltalake.DeltaTable(data.path)
        return Stored(pa.schema(table.schema().to_arrow()), batches)
