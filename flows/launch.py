"""Run checked requests as flows, from this process."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial

from twinaudit.flows.session import session
from twinaudit.pipeline.audit import is_measured
from twinaudit.pipeline.in_process import Progress
from twinaudit.pipeline.request import Request


def run_flows(
    requests: Sequence[Request],
    workers: int | None,
    scheduler: str | None,
    progress: Callable[[Request], Progress],
    repair: bool,
) -> list[Exception | None]:
    """Side by side on one cluster, each in a thread that is clear of any event loop."""
    only_reports = not repair and scheduler is None and all(map(is_measured, requests))
    with session(0 if only_reports else workers, scheduler) as address:
        # Importing Prefect takes seconds, so it waits until the servers are starting.
        from twinaudit.flows.audit import audit_flow, audit_in_flow
        from twinaudit.flows.caller import Caller, launched
        from twinaudit.flows.repair import repair_flow, repair_in_flow
        from twinaudit.tasks.batch import disclosed

        flow, body = (repair_flow, repair_in_flow) if repair else (audit_flow, audit_in_flow)
        interrupted, outcomes = threading.Event(), [Future[None]() for _ in requests]

        def run(request: Request, outcome: Future[None]) -> None:
            caller = Caller(0, address, progress(request), interrupted)
            name = f"{'repair' if repair else 'audit'} {request.spec.name} {request.day}"
            try:
                own = launched(flow, partial(body, request, caller), lambda: name)
                own(**request.parameters, workers=workers, scheduler=scheduler)
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        try:
            for pair in zip(requests, outcomes, strict=True):
                threading.Thread(target=copy_context().run, args=(run, *pair), daemon=True).start()
            errors = [outcome.exception() for outcome in outcomes]
        finally:
            interrupted.set()
            wait(outcomes, timeout=10)  # time for the flows to record an interruption
    for error in errors:
        if error and not isinstance(error, Exception):
            raise error
    return [disclosed(error) if isinstance(error, Exception) else None for error in errors]
