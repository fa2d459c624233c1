"""Run audits from this process: the `audit` function, and what `twinaudit run` calls."""

import datetime
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

import pandas as pd

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.flows.request import Location, Request, handing
from twinaudit.flows.session import check_cluster_choice, prefect_api, session, terminable
from twinaudit.runs.run_folder import Report

Result = TypeVar("Result")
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
    requests: Sequence[Request],
    workers: int | None,
    scheduler: str | None,
    watch: Watcher,
    repair: bool = False,
) -> list[Report | Exception]:
    """Side by side on one cluster. One audit's failure is its result, and does not stop the others."""
    try:
        only_reports = not repair and scheduler is None and all(each.job.is_measured for each in requests)
        with _no_cluster(workers) if only_reports else session(workers, scheduler) as address:
            return side_by_side([partial(_run, request, address, watch, repair) for request in requests])
    finally:
        for request in requests:
            storage.remove(request.job.scratch)


@contextmanager
def _no_cluster(workers: int | None) -> Iterator[None]:
    check_cluster_choice(workers, None)
    with terminable(), prefect_api():
        yield


def side_by_side(flows: Sequence[Callable[[], Result]]) -> list[Result]:
    """Each in a thread, clear of any event loop. When we are interrupted, they get time to record it."""
    from twinaudit.flows.cluster import INTERRUPTED

    interrupted, outcomes = threading.Event(), [Future[Result]() for _ in flows]

    def run(flow: Callable[[], Result], outcome: Future[Result]) -> None:
        INTERRUPTED.set(interrupted)
        try:
            outcome.set_result(flow())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        for pair in zip(flows, outcomes, strict=True):
            threading.Thread(target=copy_context().run, args=(run, *pair), daemon=True).start()
        return [outcome.result() for outcome in outcomes]
    finally:
        interrupted.set()
        wait(outcomes, timeout=10)


def _run(request: Request, scheduler: str | None, watch: Watcher, repair: bool) -> Report | Exception:
    from twinaudit.flows.audit import audit_flow
    from twinaudit.flows.repair import repair_flow
    from twinaudit.tasks.step import TaskError

    job, flow = request.job, repair_flow if repair else audit_flow
    parameters: dict[str, Any] = {"device": job.device, "no_cache": job.cache == job.scratch}
    try:
        with handing(request, partial(watch, request)):
            flow(job.spec.name, out=job.folder, date=job.day, scheduler=scheduler, **parameters)
        return Report(job.folder)
    except (InputError, TaskError) as error:
        if job.failure not in str(error):
            return error
        details = storage.read_bytes(job.failure).decode()  # what Prefect was not told
        storage.remove(job.failure)
        return (
            InputError(details) if isinstance(error, InputError) else TaskError(f"A task failed.\n{details}")
        )
    except Exception as error:
        return error
