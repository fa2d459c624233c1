"""Run a local Dask cluster or Prefect server in a process of its own, for as long as its parent lives.

The parent holds our standard input. It closes when the parent is done, and also when the parent is
killed outright, so nothing is ever left behind. A process of its own also spares users' scripts the
`if __name__ == "__main__"` guard that Dask's workers would need.
"""

import multiprocessing
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"


def _announce(folder: Path, address: str) -> None:
    (folder / "address.partial").write_text(address)
    (folder / "address.partial").rename(folder / "address")


def _run_cluster(folder: Path, workers: int) -> None:
    import dask
    from distributed import LocalCluster
    from distributed.utils import get_mp_context

    # Importing torch and Prefect takes seconds: do it once, and fork the workers from there.
    dask.config.set(
        {
            "distributed.worker.multiprocessing-method": "forkserver",
            "distributed.worker.profile.enabled": False,
        }
    )
    get_mp_context()
    multiprocessing.set_forkserver_preload(["distributed", "twinaudit.flows.audit"])
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        local_directory=str(folder),
    )
    _announce(folder, cluster.scheduler_address)
    threading.Event().wait()


def _run_server(folder: Path, port: int) -> None:
    listener = socket.create_server((LOOPBACK, port))
    address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/api"
    os.environ["PREFECT_SERVER_UI_API_URL"] = address
    _announce(folder, address)  # requests queue on the socket until the server is ready

    import uvicorn
    from prefect.server.api.server import create_app

    uvicorn.Server(uvicorn.Config(create_app(final=True), log_level="error", timeout_keep_alive=60)).run(
        [listener]
    )


def _end_with_parent(folder: Path, lifeline: int) -> None:
    os.read(lifeline, 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            # Python's resource tracker must outlive the rest, to remove their semaphores; it ends by itself.
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
    shutil.rmtree(folder, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, args=(Path(sys.argv[2]), os.dup(0)), daemon=True).start()
    {"cluster": _run_cluster, "server": _run_server}[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
