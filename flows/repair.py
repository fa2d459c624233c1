"""The repair flow."""

import datetime
from typing import Any, Literal

from prefect.client.schemas import State
from prefect.states import Completed

from twinaudit.flows.audit import checked_request, run_in_flow
from twinaudit.flows.caller import Caller, twinaudit_flow
from twinaudit.pipeline.repair import run_repair
from twinaudit.pipeline.request import Request
from twinaudit.runs import run_folder


@twinaudit_flow("twinaudit-repair", "repair {spec}")
def repair_flow(
    spec: str,
    out: str | None = None,
    data: str | None = None,
    date: datetime.date | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    no_cache: bool = False,
) -> State[Any]:
    """Look for a fairer model. The parameters mean what the flags of `twinaudit repair` do."""
    request = checked_request(
        spec, out, date, workers, scheduler, data=data, device=device, no_cache=no_cache
    )
    return repair_in_flow(request, Caller(workers, scheduler))


def repair_in_flow(request: Request, caller: Caller) -> State[Any]:
    run_in_flow(run_repair, request, caller)
    return Completed(message=f"The report is at {request.folder}/{run_folder.PAGE}", data=request.folder)
