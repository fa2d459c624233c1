"""What every task shares: its name in the Prefect UI, its retries, and the form of its errors."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State

from twinaudit.errors import InputError
from twinaudit.io import storage


@contextmanager
def disk_errors(folder: str) -> Iterator[None]:
    """What no retry will mend, but the user can."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(
                f"The disk that holds {folder} is full. Free some space and run again."
            ) from None
        if isinstance(error, PermissionError | NotADirectoryError) or error.errno == errno.EROFS:
            raise InputError(f"Cannot use {error.filename or folder}: {error.strerror or error}.") from None
        raise


def _is_storage_error(task: Any, run: Any, state: State[Any]) -> bool:
    error = state.data
    # Object stores' clients raise their own classes when a connection drops.
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in ("botocore", "aiohttp")


def step(name: str) -> Callable[[Callable[..., str]], Task[..., str]]:
    """A task takes the job and its `target`, and returns where it wrote. Running it twice is harmless."""

    def decorate(function: Callable[..., str]) -> Task[..., str]:
        @wraps(function)
        def discreet(job: Any, *args: Any, **kwargs: Any) -> str:
            try:
                with disk_errors(job.folder):
                    return function(job, *args, **kwargs)
            except InputError as error:
                if error.redacted is None:
                    raise
                storage.write_bytes(job.failure, str(error).encode())
                raise InputError(f"{error.redacted} Run `twinaudit check` on the spec for details.") from None

        return task(
            discreet,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=3,
            retry_delay_seconds=[1, 3, 10],
            retry_condition_fn=_is_storage_error,
        )

    return decorate
