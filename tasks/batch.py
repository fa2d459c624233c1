"""A Prefect task for a batch of steps: its name in the UI, its retries, and the form of its errors."""

import os
import pickle
import time
import traceback
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import get_worker
from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State

from twinaudit import storage
from twinaudit.errors import InputError, ModelUnavailable
from twinaudit.pipeline.cache import DamagedError
from twinaudit.pipeline.plan import Step
from twinaudit.scorers import crash_notes
from twinaudit.tasks.cards import use_own_card
from twinaudit.tasks.needs import Needs


class TaskError(RuntimeError):
    """A task crashed. The error itself may quote the table, so its text is in the file `details`."""

    details: str | None = None


class RedactedError(InputError):
    """Bad input, told without the table's own words, which are in the file `details`."""

    details: str | None = None


@dataclass(frozen=True)
class Site:
    """What the tasks of one run share."""

    folder: str
    failures: str | None  # where errors that may quote rows go
    needs: Needs
    device: str = "cpu"
    checked: frozenset[str] | None = None  # the workers known to meet the needs; None without a cluster


class Batch:
    """Steps of one function that one task runs. As a dataclass, Prefect would walk and copy it."""

    def __init__(self, steps: Sequence[Step], site: Site) -> None:
        self.steps, self.site = steps, site
        self.title = steps[0].title + (f" and {len(steps) - 1} more" if len(steps) > 1 else "")


def task_for(batch: Batch) -> Task[[Batch, Mapping[str, Mapping[str, bytes]]], None]:
    return Task(
        run_batch,
        name=batch.steps[0].function.__name__,
        task_run_name=batch.title.replace("{", "{{").replace("}", "}}"),  # it is a template
        cache_policy=NO_CACHE,
        persist_result=False,
        log_prints=False,
        retries=3,
        retry_delay_seconds=[1, 3, 10],
        retry_condition_fn=_is_storage_error,
    )


def run_batch(batch: Batch, large: Mapping[str, Mapping[str, bytes]]) -> None:
    """`large` holds, by step, the pickled arguments that were sent to the cluster once for all tasks."""
    start, site = time.process_time(), batch.site
    notes = crash_notes.on_a_worker(site.failures, batch.steps[0].output.key)
    with withheld(site.folder, site.failures, crashes=True), notes:
        if site.checked is not None:
            _prepare_worker(site)
        for each in batch.steps:
            each.run(**{name: pickle.loads(sent) for name, sent in large.get(each.output.key, {}).items()})
    if "TWINAUDIT_VERBOSE" in os.environ:
        get_run_logger().info("Used %.2f CPU-seconds.", time.process_time() - start)


def _prepare_worker(site: Site) -> None:
    """A worker that joined after the run began is checked here, before it can write to the cache."""
    worker = get_worker()
    if worker.address not in (site.checked or ()) and (fault := site.needs.fault()):
        raise InputError(f"The cluster is not ready: worker {worker.name} ({worker.address}) {fault}.")
    if site.device == "cuda":
        use_own_card()


@contextmanager
def withheld(folder: str, failures: str | None, crashes: bool = False) -> Iterator[None]:
    """Give errors the form that Prefect may store. A text that may quote a row goes to `failures`."""
    try:
        with storage.disk_errors(folder):
            yield
    except Exception as error:
        details = f"{failures}/{uuid.uuid4().hex}.txt"
        told: RedactedError | TaskError | None = None
        if isinstance(error, InputError):
            if error.redacted:
                told, text = RedactedError(f"{error.redacted} The details are in {details}."), str(error)
        elif crashes and not (isinstance(error, DamagedError) or storage.is_storage_error(error)):
            told, text = (
                TaskError(f"{type(error).__name__}. The details are in {details}."),
                traceback.format_exc(),
            )
        if told is None or failures is None:
            raise
        told.details = storage.write_bytes(details, text.encode())
        raise told from None


def disclosed(error: Exception) -> Exception:
    """The error with the text that Prefect was not told."""
    if not isinstance(error, RedactedError | TaskError) or error.details is None:
        return error
    text = storage.read_bytes(error.details).decode()
    storage.remove(storage.parent(error.details))
    return InputError(text) if isinstance(error, InputError) else TaskError(f"A task failed.\n{text}")


def _is_storage_error(task: Any, task_run: Any, state: State[Any]) -> bool:
    return storage.is_storage_error(state.data) and not isinstance(
        state.data, ModelUnavailable
    )  # tried already
