"""The repair flow."""

import datetime
from typing import Any, Literal

from prefect.client.schemas import State

from twinaudit.flows.audit import checked_request, run_in_flow
from twinaudit.flows.caller import Caller, twinaudit_flow
from twinaudit.flows.naming import run_name
from twinaudit.flows.scheduler import Scheduler
from twinaudit.flows.watch import announce_repair
from twinaudit.pipeline.repair.run import run_repair


@twinaudit_flow("twinaudit-repair", lambda: run_name("repair"))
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
    run_in_flow(run_repair, request, Caller(workers, Scheduler.of(scheduler)))
    return announce_repair(request)
