"""Submit tasks by the file that they write. A file that is there already costs no task."""

import time
import uuid
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import distributed
from prefect.context import SettingsContext
from prefect_dask.task_runners import DaskTaskRunner

from twinaudit import storage
from twinaudit.flows import cluster
from twinaudit.flows.child_process import LOOPBACK
from twinaudit.flows.overhead import DescribedOnce
from twinaudit.flows.request import Progress
from twinaudit.pipeline.step import TITLES
from twinaudit.scorers.serialised import SerialisedScorers
from twinaudit.tasks.step import step


def shared(runner: DaskTaskRunner, serialised: SerialisedScorers) -> Any:
    """Large scorers go to the cluster once, as a future that tasks take in their place."""
    if sum(len(parcel.content or b"") for parcel in serialised.values()) < 2**20:
        return serialised
    with warnings.catch_warnings():
        # Dask advises scattering, but what is scattered is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return runner.client.submit(dict, serialised, key=f"scorers-{uuid.uuid4().hex}")


class Stages:
    def __init__(self, runner: DaskTaskRunner, job: object, progress: Progress) -> None:
        self._client, self.job, self._progress = runner.client, job, progress
        self._futures: dict[str, distributed.Future[Any]] = {}
        self._running: dict[distributed.Future[Any], str] = {}
        # A resource that no worker declares would leave its tasks waiting for ever.
        self._routes_to_gpu = cluster.has_gpu_workers(runner.client)
        settings = SettingsContext.get()
        assert settings is not None
        here = all(worker["host"] == LOOPBACK for worker in cluster.workers_of(runner.client).values())
        self._settings = DescribedOnce(
            profile=settings.profile, settings=settings.settings, same_machine=here
        )
        self.done = self.reused = 0

    def submit(
        self,
        function: Callable[..., str],
        target: str,
        after: Iterable[str] = (),
        gpu: bool = False,
        **parameters: Any,
    ) -> str:
        """Have `task` write `target`, once the files in `after` are written."""
        if target in self._futures:
            return target
        if storage.exists(target):
            self.reused += 1
            return target
        cluster.pause(0)
        task = step(TITLES[function])(function)
        with self._settings:
            future = self._client.submit(
                task,
                parameters={"job": self.job, "target": target, **parameters},
                wait_for=[self._futures[path] for path in after if path in self._futures],
                return_type="state",
                key=f"{task.name}-{uuid.uuid4().hex}",  # or Dask pickles everything thrice to make one
                resources={"GPU": 1} if gpu and self._routes_to_gpu else None,
            )
        self._futures[target] = future
        self._running[future] = str(task.task_run_name).format(**parameters)
        return target

    def finish(self) -> None:
        """Wait for everything submitted. The first failure cancels the rest, and is raised."""
        staffed = checked = time.monotonic()
        try:
            while self._running:
                # A task whose upstream failed ends too, but has no error to tell. So look at the
                # last ones first, and read them in the order of submission.
                for future in reversed([future for future in reversed(self._running) if future.done()]):
                    self._collect(future, name := self._running.pop(future))
                    self.done += 1
                    self._progress(self.done, self.done + len(self._running), name)
                cluster.pause(0.05)
                if time.monotonic() - checked > 5:
                    staffed, checked = self._still_staffed(staffed), time.monotonic()
        finally:
            if self._running and self._client.status == "running":
                self._client.cancel(list(self._running))

    def _collect(self, future: "distributed.Future[Any]", name: str) -> None:
        try:
            state = future.result()
        except distributed.KilledWorker:
            raise ConnectionError(
                f'The task "{name}", or one before it, lost every worker that it ran on. '
                "If they ran out of memory, lower TWINAUDIT_BLOCK_ROWS. Run again to resume."
            ) from None
        except distributed.CancelledError:
            raise ConnectionError("The Dask scheduler went away. Run again to resume.") from None
        state.result(_sync=True)

    def _still_staffed(self, since: float) -> float:
        if (cluster.has_gpu_workers if self._routes_to_gpu else cluster.workers_of)(self._client):
            return time.monotonic()
        if time.monotonic() - since > 2 * cluster.WORKER_PATIENCE:
            raise ConnectionError("The cluster lost the workers that this run needs. Run again to resume.")
        return since


class WithoutCluster:
    """Each task at once, in the flow's own process."""

    def __init__(self, job: object, progress: Progress) -> None:
        self._job, self._progress, self._done = job, progress, 0

    def submit(
        self,
        function: Callable[..., str],
        target: str,
        after: Iterable[str] = (),
        gpu: bool = False,
        **parameters: Any,
    ) -> str:
        if not storage.exists(target):
            task = step(TITLES[function])(function)
            task(self._job, target, **parameters)
            self._done += 1
            self._progress(self._done, self._done, str(task.task_run_name).format(**parameters))
        return target

    def finish(self) -> None:
        pass
