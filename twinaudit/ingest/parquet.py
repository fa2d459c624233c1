"""A Parquet file, or a folder of them, which may be partitioned as `region=N/part-0.parquet`."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.ingest.layout import Chunk, checked_names, chunk_size

CHUNK_CELLS = 1_000_000


class Parquet:
    typed = True

    def __init__(self, url: str, na: list[str]) -> None:
        self._filesystem, root = storage.locate(url)
        self._na = na
        self._files = _data_files(self._filesystem, root)
        self._partitions = {path: _partition(path.removeprefix(root)) for path in self._files}
        schemas = {}
        for path in self._files:
            with self._filesystem.open(path, "rb") as file:
                schemas[path.removeprefix(root).lstrip("/")] = _own_columns(pq.read_schema(file))
        self._schema = _shared_schema(schemas)
        keys = [list(partition) for partition in self._partitions.values()]
        if any(others != keys[0] for others in keys):
            raise InputError("its files lie in folders that are partitioned differently. Write it again.")
        # A folder's name is text, so these columns need the same reading as a CSV's.
        self.untyped = [key for key in keys[0] if key not in self._schema.names]
        self.columns = [*self._schema.names, *self.untyped]
        self.types = {field.name: field.type for field in self._schema}
        self.dtypes = _pandas_dtypes(self._schema)

    def chunks(self) -> Iterator[Chunk]:
        done, rows = 0, max(chunk_size(CHUNK_CELLS, self.columns) // len(self.columns), 1)
        for path in self._files:
            with self._filesystem.open(path, "rb") as file:
                reader = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                for batch in reader.iter_batches(rows, use_threads=False):
                    columns = [self._marked(batch[field.name].cast(field.type)) for field in self._schema]
                    for key in self.untyped:
                        level = pa.scalar(self._partitions[path][key], pa.string())
                        columns.append(self._marked(pa.repeat(level, len(batch))))
                    yield Chunk(pa.table(columns, names=self.columns), np.arange(len(batch)) + done + 1)
                    done += len(batch)

    def _marked(self, values: pa.Array) -> pa.Array:
        """With a null for each value that `na` lists."""
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        if self._na and is_text(kind):
            return pc.if_else(
                pc.is_in(values, pa.array(self._na, kind)), pa.scalar(None, values.type), values
            )
        if self._na and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            marks = pa.array(pd.to_numeric(pd.Series(self._na), errors="coerce").dropna(), pa.float64())
            return pc.if_else(pc.is_in(values.cast(pa.float64(), safe=False), marks), None, values)
        return values


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _data_files(filesystem: Any, root: str) -> list[str]:
    if not filesystem.isdir(root):
        return [root]
    # Writers leave markers and checksums, such as _SUCCESS, beside the data.
    found = [
        path
        for path in filesystem.find(root)
        if not any(
            part.startswith(("_", ".")) and "=" not in part for part in path.removeprefix(root).split("/")
        )
    ]
    if not found:
        raise InputError("the folder holds no Parquet files. Give the table's own file or folder.")
    for path in found:
        if "." in (name := path.rpartition("/")[2]) and not name.endswith((".parquet", ".parq", ".pq")):
            raise InputError(
                f"a folder may hold only Parquet files, and {name} is not one. Give a single file."
            )
    width = max(map(len, found))
    return sorted(found, key=lambda path: _natural(path, width))


def _natural(path: str, width: int) -> str:
    """Puts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(width), path) + path


def _partition(path: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in path.split("/")[:-1] if "=" in part)
    return {
        unquote(key): None if level == "__HIVE_DEFAULT_PARTITION__" else unquote(level)
        for key, level in pairs
    }


def _own_columns(schema: pa.Schema) -> pa.Schema:
    checked_names(schema.names)
    fields = [
        field.with_type(_plain(field.type)) for field in schema if not field.name.startswith("__index_level_")
    ]
    return pa.schema([field for field in fields if field.name != "__null_dask_index__"], schema.metadata)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(kind):
        return pa.int64() if kind.scale == 0 and kind.precision <= 18 else pa.float64()
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _plain(kind.value_type), kind.ordered)
    return pa.large_string() if is_text(kind) or pa.types.is_string_view(kind) else kind


def _shared_schema(schemas: dict[str, pa.Schema]) -> pa.Schema:
    (first, shared), *others = schemas.items()
    for name, schema in others:
        for column in sorted(set(shared.names) ^ set(schema.names)):
            raise InputError(f'the column "{column}" is in only one of {first} and {name}.')
        for place, field in enumerate(shared):
            pair = [pa.schema([field]), pa.schema([schema.field(field.name)])]
            try:
                shared = shared.set(place, pa.unify_schemas(pair, promote_options="permissive")[0])
            except (pa.ArrowTypeError, pa.ArrowInvalid):
                raise InputError(
                    f'the column "{field.name}" holds {field.type} in {first} but '
                    f"{pair[1][0].type} in {name}. Write it with one type."
                ) from None
    return shared


def _pandas_dtypes(schema: pa.Schema) -> dict[str, Any]:
    """The nullable dtypes that pandas recorded, where the files still agree with them."""
    recorded = {
        column["field_name"]: column["numpy_type"]
        for column in (schema.pandas_metadata or {}).get("columns", [])
    }
    return {
        field.name: dtype
        for field in schema
        if re.fullmatch(r"U?Int\d+|Float\d+|boolean", dtype := str(recorded.get(field.name)))
        and pa.from_numpy_dtype(np.dtype(dtype.lower().removesuffix("ean"))) == field.type
    }
