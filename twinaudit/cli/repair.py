"""`twinaudit repair`."""

from typing import Literal

from twinaudit.cli.output import console, tell


def repair(
    spec: str,
    /,
    *,
    out: str | None = None,
    data: str | None = None,
    date: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    no_cache: bool = False,
) -> int:
    """Train fairer candidates, and audit them beside your model on held-out rows.

    Parameters
    ----------
    spec
        A YAML file with an outcome, or a bundled audit.
    out
        The run folder, by default runs/NAME-repair/TIMESTAMP.
    data
        A table to use in place of the spec's.
    date
        The day that fills in dates in the spec's paths, as 2025-06-30. By default today.
    workers
        How many local Dask workers to start. By default one per core, up to 8.
        With 0, everything runs in this process, without Prefect or Dask.
    scheduler
        The address of a running Dask scheduler, to use in place of local workers.
    device
        Where the audit's tensors are computed. With auto, on a GPU if there is one.
    no_cache
        Compute every stage afresh, and store nothing in the cache.
    """
    from twinaudit.launch import run_requests
    from twinaudit.pipeline.recipes import outcome_of
    from twinaudit.pipeline.request import Request, check_cluster_choice, parse_day
    from twinaudit.report.repair import print_trade_offs
    from twinaudit.runs.run_folder import PAGE
    from twinaudit.runs.schema import read_report
    from twinaudit.spec.loading import load_spec

    check_cluster_choice(workers, scheduler)
    day, out = parse_day(date), out or "runs/{name}-repair/{timestamp}"
    outcome_of(load_spec(spec, data=data, day=day))
    request = Request.of(
        spec, out=out, data=data, day=day, scheduler=scheduler, device=device, no_cache=no_cache
    )
    (result,) = run_requests([request], workers, scheduler, repair=True)
    if isinstance(result, Exception):
        return tell(result, gate=False)
    print_trade_offs(console(), read_report(result.folder), f"{result.folder}/{PAGE}")
    return 0
