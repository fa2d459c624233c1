"""Run a local Dask cluster or Prefect server in a process of its own, for as long as its parent lives.

The parent holds our standard input. It closes when the parent is done, and also when the parent is
killed outright, so nothing is ever left behind. A process of its own also spares users' scripts the
`if __name__ == "__main__"` guard that Dask's workers would need.
"""

import asyncio
import gc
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


def _run_scheduler(folder: Path) -> None:
    from distributed import Scheduler

    async def schedule() -> None:
        scheduler = await Scheduler(
            host=LOOPBACK,
            port=0,
            dashboard=False,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_file=str(folder / "scheduler.json"),
            local_directory=str(folder),
        )
        await scheduler.finished()

    asyncio.run(schedule())


async def _run_cluster(folder: Path, workers: int) -> None:
    # Importing torch and Prefect takes seconds, and the scheduler needs them too, to read our tasks.
    # So import them once, and fork the scheduler and the workers from there.
    multiprocessing.set_forkserver_preload(["twinaudit.flows.preload"])
    scheduler = multiprocessing.get_context("forkserver").Process(target=_run_scheduler, args=(folder,))
    starting = asyncio.get_running_loop().run_in_executor(None, scheduler.start)

    from distributed import Nanny

    await starting
    nannies = [
        Nanny(
            scheduler_file=str(folder / "scheduler.json"),
            name=f"local-{number}",
            nthreads=1,
            host=LOOPBACK,
            dashboard=False,
            dashboard_address=f"{LOOPBACK}:0",
            memory_limit=None,
            local_directory=str(folder),
        )
        for number in range(workers)
    ]
    await asyncio.gather(*(nanny.start() for nanny in nannies))
    _announce(folder, nannies[0].scheduler.address)
    await asyncio.Event().wait()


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
    kind, home, number = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    gc.set_threshold(100_000)  # at the default, collecting takes a quarter of the time of the imports
    threading.Thread(target=_end_with_parent, args=(home, os.dup(0)), daemon=True).start()
    if kind == "cluster":
        asyncio.run(_run_cluster(home, number))
    else:
        _run_server(home, number)
