"""Register audits with a schedule, and run them until stopped: what `twinaudit serve` calls."""

from collections.abc import Sequence
from typing import Any
from zoneinfo import available_timezones

from twinaudit import storage
from twinaudit.errors import InputError, suggestion
from twinaudit.flows.session import prefect_api
from twinaudit.pipeline.in_process import terminable
from twinaudit.pipeline.request import check_cluster_choice, located
from twinaudit.runs import run_folder
from twinaudit.spec.loading import load_spec


def serve_audits(
    specs: Sequence[str],
    cron: str,
    timezone: str,
    out: str,
    port: int,
    workers: int | None,
    scheduler: str | None,
    device: str,
) -> None:
    check_cluster_choice(workers, scheduler)
    audits, schedule = _audits(specs, out), _schedule(cron, timezone)
    options = {"workers": workers, "scheduler": scheduler, "device": device}
    with terminable(), prefect_api(port, lasting=True) as api:
        from prefect import serve
        from prefect.types.entrypoint import EntrypointType

        from twinaudit.flows.audit import audit_flow

        deployments: list[Any] = [
            audit_flow.to_deployment(
                name,
                schedule=schedule,
                parameters=parameters | options,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for name, parameters in audits.items()
        ]
        print(f'Serving {", ".join(audits)} at "{cron}" ({timezone}). Stop with Ctrl-C.')
        print(
            f"Prefect UI: {api.url.removesuffix('/api')}" if api.is_ours else f"Prefect API: {api.url}",
            flush=True,
        )
        # A run with local workers takes every core, so those that are due together take turns.
        serve(*deployments, limit=None if scheduler else 1, print_starting_message=False)


def _audits(specs: Sequence[str], out: str) -> dict[str, dict[str, Any]]:
    """Flow parameters by deployment name. Only the specs are checked: their data may not exist yet."""
    if not specs:
        raise InputError("Name a spec to serve: a YAML file, or a bundled audit such as compas.")
    pattern = out if "{name}" in out else f"{out}/{{name}}"
    pattern = storage.absolute(pattern if "{timestamp}" in pattern else f"{pattern}/{{timestamp}}")
    audits: dict[str, dict[str, Any]] = {}
    for spec in specs:
        name = run_folder.numbered(run_folder.safe_name(load_spec(spec).name), audits)
        audits[name] = {"spec": located(spec), "out": pattern.replace("{name}", name)}
    return audits


def _schedule(cron: str, timezone: str) -> Any:
    from prefect.schedules import Cron

    if timezone not in (zones := available_timezones()):
        raise InputError(f'"{timezone}" is not a time zone. {suggestion(timezone, sorted(zones))}')
    try:
        return Cron(cron, timezone=timezone)
    except ValueError:
        raise InputError(
            f'"{cron}" is not a cron schedule. Give minute, hour, day, month and weekday, as "0 6 1 * *".'
        ) from None
