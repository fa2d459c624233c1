"""Connect to a Dask cluster, and wait for its first worker."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client
from prefect_dask.client import PrefectDaskClient
from prefect_dask.task_runners import DaskTaskRunner

from twinaudit.errors import InputError
from twinaudit.flows.monitor import server_is_lost
from twinaudit.flows.scheduler import Scheduler
from twinaudit.flows.services import local_cluster
from twinaudit.flows.session import flush

SCHEDULER_PATIENCE = 15.0  # seconds
WORKER_PATIENCE = 60.0  # seconds to wait for a first worker; twice that for a lost one to be replaced
_SILENT_WAIT = 15.0  # seconds after which a wait for workers is explained
_NO_ANSWER = (OSError, ValueError, RuntimeError, TypeError)  # the last two are about TLS


class ClusterClient(PrefectDaskClient):
    """A run's connection to a scheduler."""

    def __init__(self, scheduler: Scheduler, timeout: float) -> None:
        self._given = scheduler
        options = {"security": scheduler.security, "timeout": timeout, "set_as_default": False}
        super().__init__(scheduler.address, **options)  # type: ignore[no-untyped-call]
        self.started_empty = not workers_of(self)

    def submit(self, func: Any, *args: Any, **options: Any) -> Any:
        """No two task runs are alike, so Dask need not hash a task's arguments to name it."""
        return super().submit(func, *args, **options | {"pure": False})  # type: ignore[no-untyped-call]

    @property
    def may_grow(self) -> bool:
        """Whether more workers are likely to come if there is more work."""
        return self.started_empty or self._given.cluster is not None

    def gives_up_after(self, seconds: float) -> bool:
        """Whether a wait of this long for a worker is long enough."""
        patience = os.environ.get("TWINAUDIT_WORKER_SECONDS", WORKER_PATIENCE)
        try:
            return seconds > float(patience) and not self._given.expects_workers
        except ValueError:
            raise InputError(f'TWINAUDIT_WORKER_SECONDS must be a number, not "{patience}".') from None


class ClusterRunner(DaskTaskRunner):
    """A flow's task runner, whose cluster is chosen by the flow's parameters once it runs.

    Prefect's own would also prefer any Dask client that is open, as in a notebook, to the address given.
    """

    connected: PrefectDaskClient

    @property
    def client(self) -> PrefectDaskClient:
        return self.connected


@contextmanager
def connect(
    workers: int | None, scheduler: Scheduler | None, interrupted: threading.Event | None = None
) -> Iterator[ClusterClient]:
    """A client of the scheduler, or of a new local cluster, once it has a worker."""
    if scheduler is None:
        with local_cluster(workers) as cluster:
            local = Scheduler(cluster.address)
            with connect(None, local, interrupted) as client:
                try:
                    yield client
                finally:
                    if not server_is_lost():
                        flush_workers(local)
        return
    try:
        client = ClusterClient(scheduler, SCHEDULER_PATIENCE)
    except _NO_ANSWER:
        raise InputError(
            f"No Dask scheduler answers at {scheduler.address}. Check the address, and TLS if it has it."
        ) from None
    with client:
        # An adaptive cluster starts a worker only for a task, and keeps one while it holds a result.
        demand = client.submit(int)
        if client.started_empty:
            _await_worker(client, scheduler.address, interrupted or threading.Event())
        yield client
        demand.release()


def _await_worker(client: ClusterClient, address: str, interrupted: threading.Event) -> None:
    start, explained = time.monotonic(), False
    while not workers_of(client):
        if client.gives_up_after(waited := time.monotonic() - start):
            raise InputError(
                f"The Dask scheduler at {address} has no workers. Start one with `dask worker` or, "
                "if they are slow to come, raise TWINAUDIT_WORKER_SECONDS."
            )
        if waited > _SILENT_WAIT and not explained:
            print(f"Waiting for a first worker at {address}.", file=sys.stderr, flush=True)
            explained = True
        if interrupted.wait(0.2):
            raise KeyboardInterrupt


def flush_workers(scheduler: Scheduler) -> None:
    """Have the workers send their last task states, before they or the server are stopped."""
    with suppress(*_NO_ANSWER), ClusterClient(scheduler, timeout=5) as client:
        client.run(flush, on_error="ignore")


def workers_of(client: Client) -> dict[str, Any]:
    workers: dict[str, Any] = client.scheduler_info(n_workers=-1)["workers"]
    return workers


def has_gpu_workers(client: Client) -> bool:
    return any(worker["resources"].get("GPU", 0) >= 1 for worker in workers_of(client).values())
