"""Everything that can be checked before a server or a cluster starts."""

import datetime
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from twinaudit import storage
from twinaudit.causal.rows import pick_device
from twinaudit.errors import InputError
from twinaudit.ingest.prepare import preflight
from twinaudit.pipeline.job import Job
from twinaudit.runs import run_folder
from twinaudit.scorers.serialised import SerialisedScorers, pack_scorers
from twinaudit.spec.loading import load_spec

Location = str | os.PathLike[str]
Progress = Callable[[int, int, str], None]  # tasks done, tasks in all, and the latest one's name


@dataclass(frozen=True)
class Request:
    job: Job
    serialised: SerialisedScorers

    @classmethod
    def of(
        cls,
        spec: Location | Mapping[str, Any],
        *,
        out: Location | None = None,
        data: Location | pd.DataFrame | None = None,
        models: Mapping[str, object] | None = None,
        day: datetime.date | None = None,
        scheduler: str | None = None,
        device: str = "auto",
        no_cache: bool = False,
        gate: bool = False,
        taken: Collection[str] = (),
    ) -> "Request":
        """`taken` lists the folders of other audits that run beside this one."""
        day = day or datetime.date.today()
        path = "table" if isinstance(data, pd.DataFrame) else None if data is None else os.fspath(data)
        loaded = load_spec(spec, data=path, day=day, passed=models or ())
        if gate and not (
            loaded.limits.model_dump(exclude_none=True) and any(m.gate for m in loaded.models.values())
        ):
            raise InputError("A gate needs limits, and a model that they apply to. Add `limits` to the spec.")
        if scheduler is None or device not in ("auto", "cuda"):  # a cluster's cards are checked on it
            device = pick_device(device).type
        folder = run_folder.numbered(run_folder.choose_folder(out, loaded.name), taken)
        job = Job(loaded, folder, device, not no_cache, day)
        with _usable(folder):
            run_folder.check_free(folder)
        try:
            if isinstance(data, pd.DataFrame):
                with _usable(folder):
                    _store_table(job, data)
            preflight(job.spec)
            serialised = pack_scorers(job.spec, models)
            job.data_hash = storage.file_hash(job.spec.data.path)
            with _usable(folder):
                storage.write_bytes(job.marker, b"")
                run_folder.sweep_scratch(folder)
        except BaseException:
            with suppress(Exception):  # the storage itself may be what failed
                storage.remove(job.scratch)
            raise
        job.scorer_hashes = {name: parcel.sha256 for name, parcel in serialised.items()}
        return cls(job, serialised)


@contextmanager
def _usable(folder: str) -> Iterator[None]:
    """Before the run starts, storage that fails is a wrong address or a missing credential."""
    try:
        yield
    except Exception as error:
        if not storage.is_storage_error(error):
            raise
        raise storage.mendable(error, folder) or InputError(
            f"Cannot write to {folder} ({error}). Check its address and your credentials."
        ) from None


_HANDED: ContextVar[tuple[Request, Progress] | None] = ContextVar("handed", default=None)


@contextmanager
def handing(request: Request, progress: Progress) -> Iterator[None]:
    """Give the flow a checked request, without making it a parameter that Prefect would store."""
    token = _HANDED.set((request, progress))
    try:
        yield
    finally:
        _HANDED.reset(token)


def handed() -> tuple[Request, Progress] | None:
    return _HANDED.get()


def _store_table(job: Job, table: pd.DataFrame) -> None:
    """Tasks get paths, never tables. The index is no part of a person, so it stays behind."""
    try:
        path = storage.write_frame(f"{job.scratch}/table.parquet", table.rename(columns=str))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"The table has a repeated column name, or a column of mixed types: {error.args[-1]}"
        ) from None
    job.spec = job.spec.model_copy(update={"data": job.spec.data.model_copy(update={"path": path})})
    job.table_in_memory = True
