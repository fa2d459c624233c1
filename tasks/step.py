"""What every task shares: its name in the Prefect UI, its retries, and the form of its errors."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State

from twinaudit import storage
from twinaudit.errors import InputError


class TaskError(RuntimeError):
    """A task crashed. The error itself may quote the table, so its text is in the job's failure file."""


@contextmanager
def disk_errors(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if mendable := storage.mendable(error, folder):
            raise mendable from None
        raise


def redacted(error: InputError, job: Any) -> InputError:
    """The form that Prefect may store. The full text goes to a file beside the run."""
    if error.redacted is None:
        return error
    storage.write_bytes(job.failure, str(error).encode())
    return InputError(f"{error.redacted} The details are in {job.failure}.")


def _is_storage_error(task: Any, task_run: Any, state: State[Any]) -> bool:
    return storage.is_storage_error(state.data)


def step(name: str) -> Callable[[Callable[..., str]], Task[..., str]]:
    """A task takes the job and its `target`, and returns where it wrote. Running it twice is harmless."""

    def decorate(function: Callable[..., str]) -> Task[..., str]:
        @wraps(function)
        def discreet(job: Any, target: str, *args: Any, **kwargs: Any) -> str:
            start = time.process_time()
            try:
                with disk_errors(job.folder):
                    if not storage.exists(target):  # Dask runs a finished task again when its worker dies
                        function(job, target, *args, **kwargs)
            except InputError as error:
                raise redacted(error, job) from None
            except Exception as error:
                # Only a job that reads people's rows has a failure file.
                if storage.is_storage_error(error) or not hasattr(job, "failure"):
                    raise
                storage.write_bytes(job.failure, traceback.format_exc().encode())
                raise TaskError(f"{type(error).__name__}. The details are in {job.failure}.") from None
            get_run_logger().info("Used %.2f CPU-seconds.", time.process_time() - start)
            return target

        return Task(
            discreet,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            log_prints=False,
            retries=3,
            retry_delay_seconds=[1, 3, 10],
            retry_condition_fn=_is_storage_error,
        )

    return decorate
