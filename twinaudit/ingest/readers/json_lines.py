"""JSON Lines: an object for each row. Arrow's reader would round long ids and refuse mixed columns."""

import json
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from twinaudit.errors import InputError
from twinaudit.ingest import records
from twinaudit.ingest.readers.delimited import open_text
from twinaudit.ingest.stored import Stored
from twinaudit.spec.data_keys import Data


def read(data: Data, expected: Collection[str]) -> Stored:
    def batches() -> Iterator[pa.Table]:
        with open_text(data) as file:
            objects = (_object(line, number) for number, line in enumerate(file, 1) if line.strip())
            while rows := list(islice(objects, records.BATCH_ROWS)):
                names = dict.fromkeys(name for row in rows for name in row)
                yield records.batch_of((name, [row.get(name) for row in rows]) for name in names)

    return records.stored(batches())


def _object(line: str, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict) or all(isinstance(value, dict | list) for value in row.values()):
        raise InputError(
            f"line {number:,} is not one person's JSON object. Write one on each line, as pandas' "
            'to_json(orient="records", lines=True) does.'
        )
    return row
