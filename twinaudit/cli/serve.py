"""`twinaudit serve`."""

from typing import Annotated, Literal

from cyclopts import Parameter


def serve(
    *specs: Annotated[str, Parameter(name="SPEC", required=True)],
    cron: str,
    timezone: str = "UTC",
    out: str = "runs",
    port: int = 4200,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Run audits on a schedule until stopped, and show them in the Prefect UI.

    Parameters
    ----------
    specs
        A YAML file, or a bundled audit.
    cron
        When to run, as "0 6 1 * *" for 06:00 on the first of each month.
    timezone
        The schedule's time zone, as Europe/Berlin. It also decides the dates in the spec's paths.
    out
        The folder in which each run gets NAME/TIMESTAMP.
    port
        The port of the Prefect server that is started on loopback if PREFECT_API_URL is not set.
    workers
        How many local Dask workers each run starts. By default one per core, up to 8.
    scheduler
        The address of a running Dask scheduler, to use in place of local workers.
    device
        Where tensors are computed. With auto, on a GPU if there is one.
    """
    from twinaudit.flows.serve import serve_audits

    serve_audits(specs, cron, timezone, out, port, workers, scheduler, device)
