"""Run audits from this process: the `audit` function, and what `twinaudit run` calls."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

import pandas as pd

from twinaudit.errors import InputError
from twinaudit.flows.request import Location, Request, handing
from twinaudit.flows.session import session
from twinaudit.io import storage
from twinaudit.io.run_folder import Report

Watcher = Callable[[Request, int, int, str], None]


def audit(
    spec: Location | Mapping[str, Any],
    out: Location | None = None,
    *,
    data: Location | pd.DataFrame | None = None,
    models: Mapping[str, object] | None = None,
    date: datetime.date | str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    no_cache: bool = False,
) -> Report:
    """Run the audit that `spec` describes: a YAML file, a bundled name, or a mapping.

    `data` replaces the spec's table. `models` adds scorers, or stands in for those of the same name:
    functions of a DataFrame, fitted scikit-learn-style estimators, or torch modules.
    """
    options: dict[str, Any] = {"scheduler": scheduler, "device": device, "no_cache": no_cache}
    request = Request.of(spec, out=out, data=data, models=models, day=parse_day(date), **options)
    (result,) = run_requests([request], workers, scheduler, lambda *_: None)
    if isinstance(result, Exception):
        raise result
    return result


def parse_day(day: datetime.date | str | None) -> datetime.date | None:
    try:
        return None if day is None else datetime.datetime.fromisoformat(str(day)).date()
    except ValueError:
        raise InputError(f'"{day}" is not a date. Write it as 2025-06-30.') from None


def run_requests(
    requests: Sequence[Request], workers: int | None, scheduler: str | None, watch: Watcher
) -> list[Report | Exception]:
    """Side by side on one cluster. One audit's failure is its result, and does not stop the others."""
    try:
        with session(workers, scheduler) as address:
            if len(requests) == 1:
                return [_run(requests[0], address, watch)]
            threads = ThreadPoolExecutor(len(requests))
            try:
                runs = [
                    threads.submit(copy_context().run, _run, request, address, watch) for request in requests
                ]
                return [run.result() for run in runs]
            finally:
                threads.shutdown(wait=False)  # after Ctrl-C they end as the cluster does
    finally:
        for request in requests:
            storage.remove(request.job.scratch)


def _run(request: Request, scheduler: str, watch: Watcher) -> Report | Exception:
    from twinaudit.flows.audit import audit_flow

    job = request.job
    parameters: dict[str, Any] = {"device": job.device, "no_cache": job.cache == job.scratch}
    try:
        with handing(request, partial(watch, request)):
            audit_flow(job.spec.name, out=job.folder, date=job.day, scheduler=scheduler, **parameters)
        return Report(job.folder)
    except InputError as error:
        return InputError(storage.read_bytes(job.failure).decode()) if storage.exists(job.failure) else error
    except Exception as error:
        return error
