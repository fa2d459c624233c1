"""One reader for each file form: a function of the spec's `data` and the columns expected in it."""

from collections.abc import Callable, Collection

from twinaudit import storage
from twinaudit.errors import InputError, suggestion
from twinaudit.ingest.readers import delimited, parquet, workbook
from twinaudit.ingest.source import Source
from twinaudit.spec.keys import Data

READERS: dict[str, Callable[[Data, Collection[str]], Source]] = {  # by ending; any other is delimited text
    **dict.fromkeys(["parquet", "parq", "pq"], parquet.read),
    **dict.fromkeys(["xlsx", "xlsm"], workbook.Workbook),
}
_UNREAD = ("xls", "xlsb", "ods", "json", "jsonl", "feather", "pkl", "pickle", "dta", "sav", "sas7bdat")


def open_source(data: Data, expected: Collection[str]) -> Source:
    filesystem, path = storage.locate(data.path)
    if not filesystem.exists(path):
        hint = suggestion(data.path.rpartition("/")[2], storage.names_in(storage.parent(data.path)))
        advice = hint if hint.startswith("Did") else "Mend data.path or --data."
        raise InputError(f"there is no such file as {data.path}. {advice}")
    ending = "parquet" if filesystem.isdir(path) else path.lower().rpartition(".")[2]
    if ending in _UNREAD:
        raise InputError(f".{ending} files cannot be read. Save the table as CSV, .xlsx or Parquet.")
    return READERS.get(ending, delimited.Delimited)(data, expected)
