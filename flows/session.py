"""A Prefect API and a Dask cluster for the length of a command: the user's own, or local ones."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from twinaudit.errors import InputError
from twinaudit.flows.services import local_cluster, local_server


def check_cluster_choice(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise InputError("Give a number of workers or a scheduler's address, not both.")


@contextmanager
def session(workers: int | None, scheduler: str | None) -> Iterator[str]:
    """Yields the scheduler's address. Flows called inside report to the session's Prefect API."""
    check_cluster_choice(workers, scheduler)
    with ExitStack() as stack:
        stack.enter_context(_terminable())
        cluster = None if scheduler else stack.enter_context(local_cluster(workers))
        stack.enter_context(prefect_api())
        address = cluster.address() if cluster else scheduler or ""
        yield address
        if cluster:
            from twinaudit.flows.cluster import flush_workers

            flush_workers(address)


@contextmanager
def prefect_api() -> Iterator[None]:
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with ExitStack() as stack:
        if not (url := PREFECT_API_URL.value()):
            server = stack.enter_context(local_server())
            import twinaudit.flows.audit  # noqa: F401  (slow, so done while the server starts)

            url = server.healthy_address()
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        stack.enter_context(_quiet())
        _check_reachable(url)
        stack.callback(flush)  # stopping a server that still has logs or events coming hangs the exit
        yield


def flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)


def _check_reachable(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            advice = "Start it, or unset PREFECT_API_URL to run without one."
            raise InputError(
                f"The Prefect server at {url} does not answer ({type(error).__name__}). {advice}"
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """Prefect's and Dask's logs still reach the Prefect UI, but not the terminal."""
    # Each adds its handler when imported.
    import distributed  # noqa: F401
    import prefect.main  # noqa: F401

    def is_ours(record: logging.LogRecord) -> bool:
        return not record.name.startswith(("prefect", "distributed", "tornado", "asyncio", "httpx"))

    loggers = (logging.getLogger(name) for name in ("", "prefect", "distributed"))
    consoles = [h for logger in loggers for h in logger.handlers if isinstance(h, logging.StreamHandler)]
    for console in consoles if "TWINAUDIT_VERBOSE" not in os.environ else ():
        console.addFilter(is_ours)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(is_ours)


@contextmanager
def _terminable() -> Iterator[None]:
    """Let SIGTERM unwind the stack, as Ctrl-C does."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
