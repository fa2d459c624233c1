"""The audit flow, and what it shares with the repair flow."""

import datetime
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from prefect import get_client
from prefect.client.schemas import State
from prefect.runtime import flow_run

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.flows.caller import Caller, twinaudit_flow
from twinaudit.flows.executor import flow_executor
from twinaudit.flows.schedule import lasting_out, scheduled_day
from twinaudit.flows.watch import announce
from twinaudit.pipeline.audit import is_measured, run_audit
from twinaudit.pipeline.plan import Executor
from twinaudit.pipeline.request import Request, check_cluster_choice
from twinaudit.runs import cache_folder
from twinaudit.tasks.batch import withheld


def _first_name() -> str:
    """Until the spec has been read."""
    spec = flow_run.parameters["spec"]
    name = spec.rpartition("/")[2] if isinstance(spec, str) else spec.get("name")
    return f"audit {name} {flow_run.parameters.get('date') or scheduled_day()}"


@twinaudit_flow("twinaudit", _first_name)
def audit_flow(
    spec: str | dict[str, Any],
    out: str | None = None,
    data: str | None = None,
    date: datetime.date | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    no_cache: bool = False,
    gate: bool = False,
) -> State[Any]:
    """Audit a model for causal fairness. The parameters mean what the flags of `twinaudit run` do."""
    options: dict[str, Any] = {"data": data, "device": device, "no_cache": no_cache, "gate": gate}
    request = checked_request(spec, out, date, workers, scheduler, **options)
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=f"audit {request.spec.name} {request.day}")
    if scheduler is None and is_measured(request):  # starting a cluster would be most of the work
        workers = 0
    return audit_in_flow(request, Caller(workers, scheduler))


def audit_in_flow(request: Request, caller: Caller) -> State[Any]:
    run_in_flow(run_audit, request, caller)
    return announce(request.folder)


def checked_request(
    spec: str | dict[str, Any],
    out: str | None,
    date: datetime.date | None,
    workers: int | None,
    scheduler: str | None,
    **options: Any,
) -> Request:
    check_cluster_choice(workers, scheduler)
    try:
        return Request.of(
            spec, out=lasting_out(out), day=date or scheduled_day(), scheduler=scheduler, **options
        )
    except InputError as error:
        advice = f"{error.redacted} Run `twinaudit check` on the spec for the details."
        raise InputError(advice if error.redacted else str(error)) from None


def run_in_flow(run: Callable[[Request, Executor], None], request: Request, caller: Caller) -> None:
    folder, failures = request.folder, f"{cache_folder.cache_for(request.folder)}/failures/{request.token}"
    must_see = {f"the folder {storage.parent(folder)}": request.marker, "the data": request.source}
    try:
        with (
            withheld(folder, failures),
            flow_executor(caller, folder, must_see, request.device, failures) as (execute, device),
        ):
            run(replace(request, device=device), execute)
    finally:
        storage.remove(request.scratch)
