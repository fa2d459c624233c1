"""A Parquet file, or a folder of them, which may be partitioned as `region=N/part-0.parquet`."""

import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.ingest.source import check_names
from twinaudit.ingest.stored import Stored, plain_type, untyped
from twinaudit.spec.keys import Data


def read(data: Data, expected: Collection[str]) -> Stored:
    filesystem, root = storage.locate(data.path)
    files = _data_files(filesystem, root) if filesystem.isdir(root) else [root]
    keys, *others = {tuple(re.findall(r"/([^/=]+)=[^/]*(?=/)", path.removeprefix(root))) for path in files}
    if others:
        raise InputError("its files lie in folders that are partitioned differently. Write it again.")
    # Folders' names stay text: Arrow would turn the branch 01 into 1.
    hive = ds.partitioning(pa.schema([(unquote(key), pa.string()) for key in keys]), flavor="hive")
    parts = list(ds.dataset(files, hive.schema, "parquet", filesystem, hive, root).get_fragments())
    shared = _shared_schema({part.path.removeprefix(f"{root}/"): part.physical_schema for part in parts})
    outer = [key for key in hive.schema.names if key not in shared.names]

    def batches(rows: int) -> Iterator[pa.RecordBatch]:
        for part in parts:
            levels = ds.get_partition_keys(part.partition_expression)
            with filesystem.open(part.path, "rb") as file:  # a dataset's own scan reads far ahead
                reader = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                for batch in reader.iter_batches(rows, use_threads=False):
                    for key in outer:
                        batch = batch.append_column(key, pa.repeat(levels.get(key), len(batch)))
                    yield batch

    return Stored(pa.schema([*shared, *map(untyped, outer)], shared.metadata), batches)


def _data_files(filesystem: Any, root: str) -> list[str]:
    """The folder's files, with part.2 before part.10, and without markers such as _SUCCESS."""
    marker = re.compile(r"/[_.][^/=]*(/|$)|/$|_\$folder\$$")  # the last two stand for folders on S3
    found = [path for path in filesystem.find(root) if not marker.search(path.removeprefix(root))]
    for name in (path.rpartition("/")[2] for path in found):
        if "." in name and not name.endswith((".parquet", ".parq", ".pq")):
            raise InputError(f"a folder may hold only Parquet files, and {name} is not one. Give one file.")
    if not found:
        raise InputError("the folder holds no Parquet files. Give the table's own file or folder.")
    return sorted(found, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(99), path), path))


def _shared_schema(schemas: dict[str, pa.Schema]) -> pa.Schema:
    (first, shared), *others = schemas.items()
    for name, schema in others:
        check_names(schema.names)
        for column in sorted(set(shared.names) ^ set(schema.names)):
            raise InputError(f'the column "{column}" is in only one of {first} and {name}.')
        for place, field in enumerate(shared):
            if (other := schema.field(field.name)).type != field.type:
                exact = pa.types.is_decimal(field.type) and pa.types.is_decimal(other.type)
                pair = [pa.schema([f if exact else f.with_type(plain_type(f.type))]) for f in (field, other)]
                try:
                    shared = shared.set(place, pa.unify_schemas(pair, promote_options="permissive")[0])
                except (pa.ArrowTypeError, pa.ArrowInvalid):
                    raise InputError(
                        f'the column "{field.name}" holds {field.type} in {first} but {other.type} in '
                        f"{name}. Write it with one type."
                    ) from None
    return shared
