"""Connect to a Dask cluster, and find out before any work starts whether its workers can do it."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from distributed import Client
from prefect.settings import PREFECT_API_URL
from prefect_dask.client import PrefectDaskClient
from prefect_dask.task_runners import DaskTaskRunner

from twinaudit.errors import InputError
from twinaudit.flows.services import local_cluster
from twinaudit.flows.session import flush
from twinaudit.pipeline.versions import versions

SCHEDULER_PATIENCE = 15.0  # seconds
WORKER_PATIENCE = 60.0  # seconds to wait for a first worker; twice that for a lost one to be replaced
_NO_ANSWER = (OSError, ValueError, RuntimeError, TypeError)  # the last two are about TLS


class _Client(PrefectDaskClient):
    def submit(self, func: Any, *args: Any, **options: Any) -> Any:
        """No two task runs are alike, so Dask need not hash a task's arguments to name it."""
        return super().submit(func, *args, **options | {"pure": False})  # type: ignore[no-untyped-call]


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
    workers: int | None, scheduler: str | None, interrupted: threading.Event | None = None
) -> Iterator[PrefectDaskClient]:
    """A client of the scheduler, or of a new local cluster, once it has a worker."""
    if scheduler is None:
        with local_cluster(workers) as cluster, connect(None, cluster.address, interrupted) as client:
            try:
                yield client
            finally:
                flush_workers(cluster.address)
        return
    try:
        client = _Client(scheduler, timeout=SCHEDULER_PATIENCE, set_as_default=False)  # type: ignore[no-untyped-call]
    except _NO_ANSWER:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Check the address, and TLS if it has it."
        ) from None
    with client:
        deadline = time.monotonic() + WORKER_PATIENCE
        while not workers_of(client):
            if time.monotonic() > deadline:
                raise InputError(
                    f"The Dask scheduler at {scheduler} has no workers. Start one with `dask worker`."
                )
            if (interrupted or threading.Event()).wait(0.2):
                raise KeyboardInterrupt
        yield client


def flush_workers(scheduler: str) -> None:
    """Have the workers send their last task states, before they or the server are stopped."""
    with suppress(*_NO_ANSWER), Client(scheduler, timeout=5, set_as_default=False) as client:
        client.run(flush, on_error="ignore")


def workers_of(client: Client) -> dict[str, Any]:
    workers: dict[str, Any] = client.scheduler_info(n_workers=-1)["workers"]
    return workers


def has_gpu_workers(client: Client) -> bool:
    return any(worker["resources"].get("GPU", 0) >= 1 for worker in workers_of(client).values())


def check_workers(client: Client, must_see: Mapping[str, str], device: str) -> str:
    """Name every worker that could not do its part. Returns the device that the run will use."""
    names = {address: f"worker {w['name']} ({address})" for address, w in workers_of(client).items()}
    _refuse(_other_pythons(client, names))
    if not client.run_on_scheduler(lambda: find_spec("twinaudit") is not None):  # it unpickles every task
        _refuse(["the scheduler cannot import twinaudit"])
    api, wanted = PREFECT_API_URL.value(), versions()

    def inspect() -> tuple[str | None, bool]:
        """Nested, so that it travels whole to a worker that has another version."""
        try:
            import torch
            from prefect import get_client
            from prefect.settings import PREFECT_API_URL as api_setting
            from prefect.settings import temporary_settings

            from twinaudit.pipeline.versions import versions as own_versions
            from twinaudit.storage import exists

            own = own_versions()
        except ImportError as error:
            return f"cannot import {error.name}", False
        if other := [
            f"{name} {own.get(name)}, not {ours}"
            for name, ours in wanted.items()
            if own.get(name, "").partition("+")[0] != ours.partition("+")[0]  # "+cpu" and "+cu128" agree
        ]:
            return f"runs another version ({'; '.join(other)})", False
        for what, url in must_see.items():
            try:
                if not exists(url):
                    return f"cannot see {what}", False
            except Exception as error:  # each file system has errors of its own
                return f"cannot see {what} ({type(error).__name__})", False
        with temporary_settings({api_setting: api}), get_client({"timeout": 20}, sync_client=True) as prefect:
            if api and prefect.api_healthcheck():
                return f"cannot reach Prefect's API at {api} (set PREFECT_API_URL to one it can)", False
        return None, torch.cuda.is_available()

    found = client.run(inspect)
    _refuse([f"{names.get(address, address)} {fault}" for address, (fault, _) in found.items() if fault])
    has_card = any(card for _, card in found.values())
    if device == "cuda" and not has_card:
        raise InputError("The device cuda was asked for, but no worker has a GPU. Use cpu or auto.")
    return "cuda" if has_card and device != "cpu" else "cpu"


def _other_pythons(client: Client, names: Mapping[str, str]) -> list[str]:
    """Asked without sending code, which another Python could not load."""
    found: Any = client.get_versions()
    ours, reports = (
        found["client"]["packages"]["python"],
        {"the scheduler": found["scheduler"], **found["workers"]},
    )
    return [
        f"{names.get(address, address)} runs another version (Python {theirs}, not {ours})"
        for address, report in reports.items()
        if (theirs := report["packages"]["python"]).split(".")[:2] != ours.split(".")[:2]
    ]


def _refuse(faults: list[str]) -> None:
    if faults:
        raise InputError(f"The cluster is not ready: {'; '.join(faults)}.")
