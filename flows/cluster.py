"""Connect to a Dask cluster, and find out before any work starts whether its workers can do it."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from distributed import Client
from prefect.settings import PREFECT_API_URL
from prefect_dask import DaskTaskRunner

from twinaudit.errors import InputError
from twinaudit.flows.services import local_cluster
from twinaudit.flows.session import check_cluster_choice, flush
from twinaudit.tasks.job import versions

WORKER_PATIENCE = 60  # seconds to wait for a first worker, or for a lost one to be replaced


@contextmanager
def task_runner(workers: int | None, scheduler: str | None) -> Iterator[DaskTaskRunner]:
    check_cluster_choice(workers, scheduler)
    if scheduler is None:
        with local_cluster(workers) as cluster, task_runner(None, cluster.address()) as runner:
            yield runner
            flush_workers(cluster.address())
        return
    with DaskTaskRunner(address=scheduler, client_kwargs={"timeout": 15}) as runner:
        try:
            client = runner.client
        except (OSError, ValueError):
            raise InputError(
                f"No Dask scheduler answers at {scheduler}. Check the address, and TLS if it has it."
            ) from None
        deadline = time.monotonic() + WORKER_PATIENCE
        while not workers_of(client):
            if time.monotonic() > deadline:
                raise InputError(
                    f"The Dask scheduler at {scheduler} has no workers. Start one with `dask worker`."
                )
            time.sleep(0.2)
        yield runner


def flush_workers(scheduler: str) -> None:
    """Have the workers send their last task states, before they are stopped."""
    with Client(scheduler, set_as_default=False) as client:
        client.run(_flush_off_the_loop, on_error="ignore")


def _flush_off_the_loop() -> None:
    # On a worker's event loop, Prefect would hand back a coroutine and not wait.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(flush).result()


def workers_of(client: Client) -> dict[str, Any]:
    workers: dict[str, Any] = client.scheduler_info(n_workers=-1)["workers"]
    return workers


def has_gpu_workers(client: Client) -> bool:
    return any(worker["resources"].get("GPU", 0) >= 1 for worker in workers_of(client).values())


def check_workers(client: Client, must_see: Mapping[str, str], device: str) -> str:
    """Name every worker that could not do its part. Returns the device that the run will use."""
    api, wanted = (
        PREFECT_API_URL.value(),
        {name: versions()[name] for name in ("twinaudit", "source", "prefect")},
    )

    def inspect() -> tuple[
        str | None, bool
    ]:  # nested, so that it travels whole to a worker that lacks twinaudit
        try:
            import torch
            from prefect import get_client
            from prefect.settings import PREFECT_API_URL as api_setting
            from prefect.settings import temporary_settings

            from twinaudit.io.storage import exists
            from twinaudit.tasks.job import versions as own_versions

            own = own_versions()
        except ImportError as error:
            return f"cannot import {error.name}", False
        if other := [f"{name} {own[name]}, not {ours}" for name, ours in wanted.items() if own[name] != ours]:
            return f"runs another version ({'; '.join(other)})", False
        for what, url in must_see.items():
            try:
                if not exists(url):
                    return f"cannot see {what}", False
            except Exception as error:  # each file system has errors of its own
                return f"cannot see {what} ({type(error).__name__})", False
        with temporary_settings({api_setting: api}), get_client({"timeout": 20}, sync_client=True) as prefect:
            if api and prefect.api_healthcheck():
                return f"cannot reach Prefect's API at {api}", False
        return None, torch.cuda.is_available()

    found = client.run(inspect)
    names = {address: f"{worker['name']} ({address})" for address, worker in workers_of(client).items()}
    if faults := [
        f"worker {names.get(address, address)} {fault}" for address, (fault, _) in found.items() if fault
    ]:
        raise InputError(f"The cluster is not ready: {'; '.join(faults)}.")
    has_card = any(card for _, card in found.values())
    if device == "cuda" and not has_card:
        raise InputError("The device cuda was asked for, but no worker has a GPU. Use cpu or auto.")
    return "cuda" if has_card and device != "cpu" else "cpu"
