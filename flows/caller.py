"""How a flow is declared, and how a process that has checked a request already starts it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, flow

from twinaudit.flows.cluster import ClusterRunner
from twinaudit.flows.scheduler import Scheduler
from twinaudit.pipeline.in_process import Progress

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Caller:
    """Where a flow's tasks are to run, and how it hears from whoever started it."""

    workers: int | None  # with 0, in the flow's own process
    scheduler: Scheduler | None
    progress: Progress | None = None
    interrupted: threading.Event = field(
        default_factory=threading.Event
    )  # signals reach only the main thread


def twinaudit_flow(
    name: str, run_name: Any = None
) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    runner: Any = ClusterRunner()
    return flow(name=name, flow_run_name=run_name, task_runner=runner, persist_result=False, log_prints=False)


def launched(template: Flow[..., Result], body: Callable[[], Result], name: str | None) -> Flow[..., Result]:
    """The same flow, which records its parameters but runs `body`, made from them by the caller.

    So a table is not checked twice, and what exists only in memory never becomes a stored parameter.
    """
    local = _Local(body)

    @wraps(template.fn)
    def run(*_: Any, **__: Any) -> Any:
        return local.body()

    # As text, the name would be read as a template.
    return twinaudit_flow(template.name, name and (lambda: name))(run)


@dataclass(frozen=True)
class _Local:
    """Prefect sends the flow along with each task, but a worker has no use for its body."""

    body: Callable[[], Any]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()
