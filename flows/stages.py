"""Submit tasks by the file that they write. A file that is there already costs no task."""

import time
from collections.abc import Iterable
from typing import Any

import dask
import distributed
from prefect import Task
from prefect_dask import DaskTaskRunner

from twinaudit.flows.cluster import WORKER_PATIENCE, has_gpu_workers, workers_of
from twinaudit.flows.request import Progress
from twinaudit.io import storage


class Stages:
    def __init__(self, runner: DaskTaskRunner, job: object, progress: Progress) -> None:
        self._runner, self._job, self._progress = runner, job, progress
        self._futures: dict[str, Any] = {}
        self._running: dict[distributed.Future[Any], tuple[Any, str]] = {}
        # A resource that no worker declares would leave its tasks waiting for ever.
        self._routes_to_gpu = has_gpu_workers(runner.client)
        self.done = self.reused = 0

    def submit(
        self,
        task: Task[..., str],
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
        upstream = [self._futures[path] for path in after if path in self._futures]
        with dask.annotate(**({"resources": {"GPU": 1}} if gpu and self._routes_to_gpu else {})):
            future = self._runner.submit(
                task, {"job": self._job, "target": target, **parameters}, wait_for=upstream
            )
        self._futures[target] = future
        self._running[future.wrapped_future] = future, str(task.task_run_name).format(**parameters)
        return target

    def finish(self) -> None:
        """Wait for everything submitted. The first failure cancels the rest, and is raised."""
        staffed = checked = time.monotonic()
        try:
            while self._running:
                # In the order of submission: a task whose upstream failed ends too, but has no error to tell.
                for wrapped in [wrapped for wrapped in self._running if wrapped.done()]:
                    future, name = self._running.pop(wrapped)
                    future.result()
                    self.done += 1
                    self._progress(self.done, self.done + len(self._running), name)
                time.sleep(0.05)
                if time.monotonic() - checked > 5:
                    staffed, checked = self._still_staffed(staffed), time.monotonic()
        finally:
            if self._running:
                self._runner.client.cancel(list(self._running))

    def _still_staffed(self, since: float) -> float:
        client = self._runner.client
        if has_gpu_workers(client) if self._routes_to_gpu else workers_of(client):
            return time.monotonic()
        if time.monotonic() - since > 2 * WORKER_PATIENCE:
            raise ConnectionError("The cluster lost the workers that this run needs. Run again to resume.")
        return since
