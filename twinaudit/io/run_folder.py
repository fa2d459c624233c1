"""The run folder: where it goes, and how a finished run is put there without harming another."""

import datetime
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd
import psutil
from fsspec.implementations.local import LocalFileSystem

from twinaudit.errors import InputError
from twinaudit.io import storage

SCHEMA_VERSION = 1
CACHE = ".twinaudit-cache"
REPORT, PAGE, SPEC = "report.json", "report.html", "spec.yaml"
MODEL, METRIC_NET = "model.safetensors", "metric_net.safetensors"

_OURS = {
    *(PAGE, SPEC, MODEL, METRIC_NET, "twins", "pairs", "steps"),
    *("people.parquet", "comparable.parquet", "witnesses.parquet"),
}
_CLAIM = ".writing"
_CLAIM_SECONDS = 3600


def choose_folder(out: str | os.PathLike[str] | None, name: str) -> str:
    """`{name}` and `{timestamp}` are filled in, so that one schedule can make many runs."""
    stamp = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H-%M-%S.%f")[:-3]
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "audit"
    pattern = "runs/{name}/{timestamp}" if out is None else os.fspath(out)
    return storage.absolute(pattern.replace("{name}", safe).replace("{timestamp}", stamp))


def check_free(folder: str) -> None:
    filesystem, path = storage.locate(folder)
    if filesystem.isfile(path):
        raise InputError(f"{folder} is a file. Choose a folder for the run.")
    names = storage.names_in(folder)
    if REPORT in names:
        raise InputError(f"{folder} holds a finished run, which is never overwritten. Choose another folder.")
    if _CLAIM not in names and (clash := sorted(_OURS.intersection(names))):
        raise InputError(f'{folder} holds "{clash[0]}", which a run would overwrite. Choose another folder.')


@contextmanager
def claimed(folder: str) -> Iterator[None]:
    """Be the only run that writes to `folder`. If the writing fails, take it all back."""
    check_free(folder)
    claim = f"{folder}/{_CLAIM}"
    if storage.exists(claim) and _abandoned(claim):
        _clear(folder)
    filesystem, path = storage.locate(claim)
    filesystem.makedirs(storage.parent(path), exist_ok=True)
    try:
        with filesystem.open(path, "xb") as file:
            file.write(
                json.dumps({"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}).encode()
            )
    except FileExistsError:
        raise InputError(
            f"Another run is writing to {folder}. Choose another folder or, if it died, delete this one."
        ) from None
    except OSError:
        storage.remove(claim)
        raise
    try:
        if storage.exists(f"{folder}/{REPORT}"):  # another run finished between the check and the claim
            check_free(folder)
        yield
    finally:
        if storage.exists(f"{folder}/{REPORT}"):
            storage.remove(claim)
        else:
            _clear(folder)


def _abandoned(claim: str) -> bool:
    content = storage.read_bytes(claim)
    if not content:  # made this instant, and not yet filled in
        return False
    owner = json.loads(content)
    if owner["host"] != socket.gethostname():
        return bool(time.time() - owner["time"] > _CLAIM_SECONDS)
    try:
        process = psutil.Process(owner["pid"])
        return bool(process.status() == psutil.STATUS_ZOMBIE or process.create_time() > owner["time"] + 2)
    except psutil.NoSuchProcess:
        return True


def _clear(folder: str) -> None:
    for name in [*_OURS, _CLAIM]:
        storage.remove(f"{folder}/{name}")


def copy_into(folder: str, files: Mapping[str, str]) -> None:
    """Copies, not links, so that the run stands alone and editing it cannot change the cache."""
    for name, source in files.items():
        filesystem, path = storage.locate(f"{folder}/{name}")
        if not isinstance(filesystem, LocalFileSystem):
            filesystem.cp_file(storage.locate(source)[1], path)
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copyfile(storage.locate(source)[1], path)


def read_report(folder: str) -> dict[str, Any]:
    if not storage.exists(f"{folder}/{REPORT}"):
        raise InputError(f"{folder} is not a finished run: it has no {REPORT}.")
    try:
        report: dict[str, Any] = storage.read_json(f"{folder}/{REPORT}")
        version = int(report["schema_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder}/{REPORT} is damaged, or is not an audit's report.") from None
    if version > SCHEMA_VERSION:
        raise InputError(f"{folder} has format {version}, from a later twinaudit. Upgrade to open it.")
    return report


class Report:
    """A finished run."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = storage.absolute(folder)
        self._content = read_report(self.folder)

    @property
    def verdict(self) -> str | None:
        """One of "breach", "inconclusive" and "pass", or None if the spec sets no limits."""
        verdict: str | None = self._content["verdict"]
        return verdict

    @property
    def measures(self) -> pd.DataFrame:
        """One row per model, group, method and measure, with its value, low, high and n."""
        frame = pd.DataFrame(self._content["measures"])
        return frame.astype(dict.fromkeys(("value", "low", "high"), float))

    def __repr__(self) -> str:
        return f"Report({self.folder!r}, verdict={self.verdict!r})"
