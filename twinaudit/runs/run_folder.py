"""The run folder: where it goes, and how a finished run is put there without harming another."""

import datetime
import json
import os
import re
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import psutil

from twinaudit import storage
from twinaudit.errors import InputError

DEFAULT = "runs/{name}/{timestamp}"
CACHE = ".twinaudit-cache"
REPORT, PAGE, SPEC = "report.json", "report.html", "spec.yaml"
MODEL, METRIC_NET = "model.safetensors", "metric_net.safetensors"
FIXED_ROWS = "fixed_rows.parquet"

_OURS = {
    *(PAGE, SPEC, MODEL, METRIC_NET, "twins", "pairs", "steps", "adapted", "candidates"),
    *("people.parquet", "comparable.parquet", "witnesses.parquet", FIXED_ROWS),
}
_CLAIM = ".writing"
_CLAIM_SECONDS = 3600
_SCRATCH_LIFE = datetime.timedelta(days=7)


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "audit"


def numbered(name: str, taken: Collection[str]) -> str:
    """`name`, or else the first of `name-2`, `name-3`, ... that is not taken."""
    return next(free for n in count(1) if (free := f"{name}-{n}" if n > 1 else name) not in taken)


def choose_folder(out: str | os.PathLike[str] | None, name: str) -> str:
    """`{name}` and `{timestamp}` are filled in, so that one schedule can make many runs."""
    stamp = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H-%M-%S.%f")[:-3]
    pattern = DEFAULT if out is None else os.fspath(out)
    return storage.absolute(pattern.replace("{name}", safe_name(name)).replace("{timestamp}", stamp))


def cache_for(folder: str) -> str:
    return f"{storage.parent(folder)}/{CACHE}"


def scratch_for(folder: str, run: str) -> str:
    return f"{cache_for(folder)}/scratch/{datetime.date.today()}-{run}"


def sweep_scratch(folder: str) -> None:
    """A run that is killed outright cannot remove its own scratch folder."""
    scratch, oldest = f"{cache_for(folder)}/scratch", str(datetime.date.today() - _SCRATCH_LIFE)
    for name in storage.names_in(scratch):
        if name < oldest:
            with suppress(OSError):  # another run is sweeping too
                storage.remove(f"{scratch}/{name}")


def check_free(folder: str) -> None:
    filesystem, path = storage.locate(folder)
    if storage.parent(folder).endswith(":/"):
        raise InputError(f"{folder} leaves no room for the cache beside it. Choose a folder inside it.")
    if filesystem.isfile(path):
        raise InputError(f"{folder} is a file. Choose a folder for the run.")
    names = storage.names_in(folder)
    if REPORT in names:
        raise InputError(f"{folder} holds a finished run, which is never overwritten. Choose another folder.")
    if _CLAIM not in names and (clash := sorted(_OURS.intersection(names))):
        raise InputError(f'{folder} holds "{clash[0]}", which a run would overwrite. Choose another folder.')


@contextmanager
def claimed(folder: str, run: str = "") -> Iterator[None]:
    """Be the only run that writes to `folder`. If the writing fails, take it all back."""
    check_free(folder)
    claim = f"{folder}/{_CLAIM}"
    ours = json.dumps({"run": run, "host": socket.gethostname(), "pid": os.getpid(), "time": time.time()})
    if not storage.create(claim, ours.encode()) and not _take_over(claim, ours, run):
        raise InputError(
            f"Another run is writing to {folder}. Choose another folder or, if it died, delete this one."
        )
    try:
        if storage.exists(f"{folder}/{REPORT}"):  # another run finished between the check and the claim
            check_free(folder)
        _clear(folder)
        yield
    finally:
        if not storage.exists(f"{folder}/{REPORT}"):
            _clear(folder)
        for name in reversed(storage.names_in(folder)):
            if name.startswith(_CLAIM):
                storage.remove(f"{folder}/{name}")


def _take_over(claim: str, ours: str, run: str) -> bool:
    """Of several runs that find the same claim abandoned, only one can create the file named after it."""
    try:
        theirs = storage.read_bytes(claim)
    except FileNotFoundError:
        return False
    # An empty claim was made this instant, and is not yet filled in.
    if not theirs or not _abandoned(json.loads(theirs), run):
        return False
    if not storage.create(f"{claim}-{storage.digest(theirs)}", b"taken over"):
        return False
    storage.write_bytes(claim, ours.encode())
    return True


def _abandoned(owner: Mapping[str, Any], run: str) -> bool:
    if owner["host"] != socket.gethostname():  # if it is our own run's, then Dask gave that worker up
        return bool(run and owner["run"] == run) or bool(time.time() - owner["time"] > _CLAIM_SECONDS)
    try:
        process = psutil.Process(owner["pid"])
        return bool(process.status() == psutil.STATUS_ZOMBIE or process.create_time() > owner["time"] + 2)
    except psutil.NoSuchProcess:
        return True


def _clear(folder: str) -> None:
    for name in _OURS.intersection(storage.names_in(folder)):
        storage.remove(f"{folder}/{name}")


def copy_into(folder: str, files: Mapping[str, Callable[[], bytes]]) -> None:
    """Copies, not links, so that the run stands alone and editing it cannot change the cache."""

    def copy(name: str) -> None:
        storage.write_bytes(f"{folder}/{name}", files[name]())

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(copy, files))
