"""What a run takes from the deployment that started it."""

import datetime
import os
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect import get_client
from prefect.runtime import deployment, flow_run

from twinaudit import storage
from twinaudit.errors import InputError

DEPLOYED_OUT = "~/twinaudit/runs/{name}/{timestamp}"


def scheduled_day() -> datetime.date:
    """The day on which the run was due, however late or often it starts, in its schedule's time zone.

    Midnight on the first in Berlin is still last month in UTC, and would audit the wrong data.
    """
    due: datetime.datetime = flow_run.scheduled_start_time
    if deployment.id is None:
        return due.astimezone().date()
    with get_client(sync_client=True) as client:
        maker = client.read_flow_run(UUID(flow_run.id)).created_by
        schedules = client.read_deployment(UUID(deployment.id)).schedules
    own = [each for each in schedules if maker and each.id == maker.id] or schedules
    zone = getattr(own[0].schedule, "timezone", None) if own else None
    return due.astimezone(ZoneInfo(zone or "UTC")).date()


def lasting_out(out: str | None) -> str | None:
    """A deployed run may start in a temporary folder, which is deleted with everything in it."""
    if deployment.id is None:
        return out
    if out is not None and not storage.is_url(out) and not os.path.isabs(os.path.expanduser(out)):
        raise InputError(f'A deployed run needs an absolute `out`, as {DEPLOYED_OUT}, not "{out}".')
    return out or DEPLOYED_OUT
