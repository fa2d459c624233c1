"""The periods that fell due and have no report. Run folders are the record, since Prefect forgets runs."""

import asyncio
import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from twinaudit.runs.schema import RunRecord

Instant = datetime.datetime


def missed_times(
    cron: str,
    timezone: str,
    since: Instant,
    now: Instant,
    runs: Sequence[RunRecord],
    table_on: Callable[[datetime.date], str],
) -> list[Instant]:
    """For each day, the first due time after which no run was made of the table that the day names."""
    from prefect.server.schemas.schedules import CronSchedule

    schedule: Any = CronSchedule(cron=cron, timezone=timezone)
    zone, audited = ZoneInfo(timezone), dict[str, Instant]()
    for run in sorted(runs, key=lambda run: run.created):
        audited[table_on(run.date)] = run.created

    def first_due(start: Instant, end: Instant) -> Instant | None:
        found = asyncio.run(schedule.get_dates(n=1, start=start, end=end)) if start <= end else []
        return Instant.fromtimestamp(found[0].timestamp(), zone) if found else None

    def by_day() -> Iterator[Instant | None]:
        start = since
        while due := first_due(start, now):
            start = Instant.combine(due.date() + datetime.timedelta(days=1), datetime.time(), zone)
            end = min(now, start - datetime.timedelta(microseconds=1))
            yield first_due(max(due, audited.get(table_on(due.date()), due)), end)

    return [due for due in by_day() if due]
