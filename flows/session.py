"""A Prefect API and a Dask cluster for the length of a command: the user's own, or local ones."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httpx

from twinaudit.errors import InputError
from twinaudit.flows.services import local_cluster, local_server

_NOISY = ("prefect", "distributed", "tornado", "asyncio", "httpx", "EventsWorker", "APILogWorker")


@contextmanager
def session(workers: int | None, scheduler: str | None) -> Iterator[str | None]:
    """Yields the scheduler's address, or None for no workers. Flows called inside report to its API."""
    with ExitStack() as stack:
        cluster = None if scheduler or workers == 0 else stack.enter_context(local_cluster(workers))
        api_is_ours = stack.enter_context(prefect_api()).is_ours
        address = cluster.address if cluster else scheduler
        yield address
        if address and bool(cluster) != api_is_ours:  # one is about to stop, and the other would miss it
            from twinaudit.flows.cluster import flush_workers

            flush_workers(address)


class Api(NamedTuple):
    url: str
    is_ours: bool


@contextmanager
def prefect_api(port: int = 0, lasting: bool = False) -> Iterator[Api]:
    """The server that Prefect's settings name or, if they name none, one that we start."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with ExitStack() as stack:
        named = PREFECT_API_URL.value()
        server = None if named else stack.enter_context(local_server(port, lasting))
        import twinaudit.flows.audit  # noqa: F401  (slow, so done while the server and the cluster start)

        url = server.healthy_address() if server else named
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        if not lasting:
            stack.enter_context(_quiet())
        _check_reachable(url)
        stack.callback(flush)  # stopping a server that still has logs or events coming hangs the exit
        yield Api(url, not named)


def flush() -> None:
    """Send the logs and task states that this process still holds."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # Under an event loop, as on a worker or in a notebook, Prefect would hand back a coroutine and not wait.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(APILogWorker.drain_all, timeout=10).result()
        thread.submit(EventsWorker.drain_all, timeout=10).result()


def _check_reachable(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            advice = "Start it, or unset PREFECT_API_URL to run without one."
            raise InputError(
                f"The Prefect server at {url} does not answer ({type(error).__name__}). {advice}"
            )
        try:
            client.api_version()
        except httpx.HTTPStatusError as refusal:
            raise InputError(
                f"The Prefect server at {url} refuses us ({refusal.response.status_code}). "
                "Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Prefect's and Dask's logs still reach the Prefect UI, but not the terminal."""
    # Each adds its handler when imported.
    import distributed  # noqa: F401
    import prefect.main  # noqa: F401

    def is_ours(record: logging.LogRecord) -> bool:
        return not record.name.startswith(_NOISY)

    loggers = (logging.getLogger(name) for name in ("", "prefect", "distributed"))
    consoles = [h for logger in loggers for h in logger.handlers if isinstance(h, logging.StreamHandler)]
    for console in consoles if "TWINAUDIT_VERBOSE" not in os.environ else ():
        console.addFilter(is_ours)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(is_ours)
