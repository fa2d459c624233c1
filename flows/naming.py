"""How Prefect and its alerts name a run: its audit, its table and its period."""

import datetime
from contextlib import suppress
from typing import Any

from prefect.runtime import flow_run

from twinaudit import storage
from twinaudit.flows.schedule import scheduled_day
from twinaudit.pipeline.request import Request
from twinaudit.spec.plain_yaml import MAX_CHARACTERS, parse_yaml


def run_name(verb: str) -> str:
    """The running flow's name, with its audit and day even if the spec is faulty."""
    spec = flow_run.parameters["spec"]
    name = _as_written(spec, "name") or (spec.rpartition("/")[2] if isinstance(spec, str) else "spec")
    return f"{verb} {name} {flow_run.parameters.get('date') or scheduled_day()}"


def table_of(request: Request) -> str:
    data = request.spec.data
    return data.path or f"a query on {data.connection_env}"


def period_of(request: Request) -> str:
    """The run's date, after the month before it if that is what the spec's path names."""
    path = None if request.parameters["data"] else _as_written(request.parameters["spec"], "data", "path")
    if "{last_month" not in str(path):
        return str(request.day)
    return f"{request.day.replace(day=1) - datetime.timedelta(days=1):%B %Y} (run date {request.day})"


def _as_written(spec: Any, *keys: str) -> object:
    """A value of the spec before it is checked or its dates are filled in, if it has one."""
    with suppress(Exception):  # the run's own check says what is wrong with the spec
        if isinstance(spec, str):
            with storage.reading(spec) as file:
                spec = parse_yaml(file.read(MAX_CHARACTERS))
        for key in keys:
            spec = spec[key]
        return spec
    return None
