"""The `twinaudit` command. Commands import what they need when called, so that `--help` is instant."""

import datetime
import gc
import io
import os
import sys
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from twinaudit import __version__
from twinaudit.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from twinaudit.runs.run_folder import Report

CRASHED, BAD_INPUT, BREACH, INCONCLUSIVE = 1, 2, 3, 4

app = App(
    name="twinaudit",
    help="Audit a tabular model for causal fairness.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
)


@app.command
def run(
    *specs: Annotated[str, Parameter(name="SPEC", required=True)],
    out: str | None = None,
    data: str | None = None,
    date: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    no_cache: bool = False,
    gate: bool = False,
) -> int:
    """Run an audit, or several side by side.

    Parameters
    ----------
    specs
        A YAML file, or a bundled audit: adult, compas, german, german-age or law.
    out
        The run folder, by default runs/NAME/TIMESTAMP. With several specs, the folder that holds them.
    data
        A table to audit in place of the spec's.
    date
        The day that fills in dates in the spec's paths, as 2025-06-30. By default today.
    workers
        How many local Dask workers to start. By default one per core, up to 8.
    scheduler
        The address of a running Dask scheduler, to use in place of local workers.
    device
        Where tensors are computed. With auto, on a GPU if there is one.
    no_cache
        Compute every stage afresh, and store nothing in the cache.
    gate
        Exit with 3 on a breach and with 4 on an inconclusive audit.
    """
    gc.set_threshold(100_000)  # at the default, collecting takes a quarter of the time of the imports

    from rich.console import Console

    from twinaudit.flows.launch import parse_day, run_requests
    from twinaudit.flows.request import Request
    from twinaudit.report.terminal import ProgressBars

    if not specs:
        raise InputError("Name a spec to run: a YAML file, or a bundled audit such as compas.")
    if out is not None and len(specs) > 1 and "{name}" not in out:
        out += "/{name}"
    requests: list[Request] = []
    day, codes = parse_day(date), []
    for spec in specs:
        try:
            options = {"scheduler": scheduler, "device": device, "no_cache": no_cache, "gate": gate}
            taken = [each.job.folder for each in requests]
            requests.append(Request.of(spec, out=out, data=data, day=day, taken=taken, **options))  # type: ignore[arg-type]
        except InputError as error:
            codes.append(_tell(error, gate))
    if requests:
        shown = ProgressBars(Console(stderr=True), {each.job.token: each.job.spec.name for each in requests})
        with shown.bars:
            results = run_requests(
                requests, workers, scheduler, lambda each, *state: shown.update(each.job.token, *state)
            )
        codes += [_tell(result, gate) for result in results]
    gc.freeze()  # and a last collection would hold up the exit
    return min((code for code in codes if code), default=0)


@app.command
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


@app.command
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
    scheduler
        The address of a running Dask scheduler, to use in place of local workers.
    device
        Where the audit's tensors are computed. With auto, on a GPU if there is one.
    no_cache
        Compute every stage afresh, and store nothing in the cache.
    """
    from rich.console import Console

    from twinaudit.flows.launch import parse_day, run_requests
    from twinaudit.flows.request import Request
    from twinaudit.pipeline.recipes import outcome_of
    from twinaudit.report.repair import print_trade_offs
    from twinaudit.report.terminal import ProgressBars
    from twinaudit.runs.run_folder import PAGE, read_report
    from twinaudit.spec.loading import load_spec

    day, out = parse_day(date), out or "runs/{name}-repair/{timestamp}"
    outcome_of(load_spec(spec, data=data, day=day))
    request = Request.of(
        spec, out=out, data=data, day=day, scheduler=scheduler, device=device, no_cache=no_cache
    )
    shown = ProgressBars(Console(stderr=True), {spec: request.job.spec.name})
    with shown.bars:
        (result,) = run_requests(
            [request], workers, scheduler, lambda _, *state: shown.update(spec, *state), repair=True
        )
    if isinstance(result, Exception):
        return _tell(result, gate=False)
    print_trade_offs(_console(), read_report(result.folder), f"{result.folder}/{PAGE}")
    return 0


@app.command
def init(
    table: str,
    /,
    *,
    sensitive: list[str],
    outcome: str | None = None,
    favourable: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    score: str | None = None,
    out: str = "audit.yaml",
    bands: str | None = None,
    leave_out: list[str] | None = None,
    names: str | None = None,
    header_row: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    sheet: str | None = None,
) -> None:
    """Write a first spec for your own table.

    Parameters
    ----------
    table
        A CSV, Excel or Parquet file, with a row for each person.
    sensitive
        The sensitive column. Repeat the flag for several.
    outcome
        The column of what really happened. A logistic model is fitted to it and audited.
    favourable
        The outcome that is good for the person. By default it is guessed.
    score
        A column of your model's scores, to audit.
    out
        The spec to write.
    bands
        Edges that cut a sensitive number into groups, as 25,60.
    leave_out
        A column to keep out of the graph. Repeat the flag for several.
    names
        Every column's name, as age,sex,income, for a file with no header.
    header_row
        The row of the header, from 1.
    separator
        One character, or tab or space.
    decimal
        The decimal mark, if it is a comma.
    encoding
        The file's encoding, if it is not utf-8.
    na
        A cell that means missing. Repeat the flag for several.
    sheet
        The sheet of a workbook.
    """
    from twinaudit.report.checklist import print_starter
    from twinaudit.starter.draft import InitOptions, write_starter

    csv = {
        "names": names and [name.strip() for name in names.split(",")],
        "header_row": header_row,
        "separator": separator,
        "decimal": decimal,
        "encoding": encoding,
        "na": na,
        "sheet": sheet,
    }
    given: dict[str, object] = {key: value for key, value in csv.items() if value is not None}
    edges = bands.split(",") if bands else []
    wishes = InitOptions(table, sensitive, outcome, favourable, score, edges, leave_out or [], given)
    print_starter(out, write_starter(wishes, out), _console())


@app.command
def check(spec: str, /, *, data: str | None = None, date: datetime.date | None = None) -> None:
    """Try a spec, its table and its scorers, without fitting anything.

    Parameters
    ----------
    spec
        A YAML file, or a bundled audit.
    data
        A table to check in place of the spec's.
    date
        The day that fills in dates in the spec's paths, as 2025-06-30. By default today.
    """
    from twinaudit.spec.loading import load_spec

    loaded = load_spec(spec, data=data, day=date)  # a mistake here need not wait for torch

    from twinaudit.pipeline.dry_run import dry_run
    from twinaudit.report.checklist import print_check

    print_check(dry_run(loaded), _console())


@app.command
def study(
    *,
    out: str = "runs/study",
    seeds: int = 3,
    data: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    radii: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    forms: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    nets: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    ablations: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Measure how well metric nets learn the causal fair metric. Run it again to resume.

    Parameters
    ----------
    out
        The folder for results.parquet and study.html.
    seeds
        How many times to repeat each cell.
    data
        Some of adult, compas, lin, loan and nlm. By default all.
    radii
        By default 0.05, 0.1 and 0.2.
    forms
        What the nets learn from: some of distances, labels and triplets. By default all.
    nets
        The graph-shaped net (graph), the paper's (paper), or by default both.
    ablations
        Variants of the paper's net to add: some of embedding, decorrelation and depth.
    workers
        How many local Dask workers to start. By default one per core, up to 8.
    scheduler
        The address of a running Dask scheduler, to use in place of local workers.
    device
        Where tensors are computed. With auto, on a GPU if there is one.
    """
    from twinaudit.flows.study import run_study

    choices = {"data": data, "radii": radii, "forms": forms, "nets": nets, "ablations": ablations}
    print(run_study(out, seeds, choices, workers, scheduler, device))


@app.command
def explain(run: str, person: Annotated[str, Parameter(name="ID", allow_leading_hyphen=True)], /) -> None:
    """Show one person beside their twin.

    Parameters
    ----------
    run
        A finished run's folder.
    person
        The person's value in the data.id column or, without one, their row number, counted from 0.
    """

    from twinaudit.report.explanation import explain_person

    explain_person(_console(), run, person)


@app.command
def history(folder: str, /, *, out: str | None = None) -> None:
    """Tabulate and plot the measures over a series of runs.

    Parameters
    ----------
    folder
        The folder that holds the runs, such as runs/NAME.
    out
        The page of plots to write, by default history.html in that folder.
    """

    from twinaudit.report.history import show_history

    show_history(_console(), folder, out)


def _console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else 140)


def _tell(result: "Report | Exception", gate: bool) -> int:
    """Show how an audit ended, and return its exit code."""

    from twinaudit.report.terminal import print_findings
    from twinaudit.runs.run_folder import PAGE, read_report

    if isinstance(result, InputError):
        print(result, file=sys.stderr)
        return BAD_INPUT
    if isinstance(result, Exception):
        sys.excepthook(type(result), result, result.__traceback__)
        return CRASHED
    print_findings(_console(), read_report(result.folder), f"{result.folder}/{PAGE}")
    return {"breach": BREACH, "inconclusive": INCONCLUSIVE}.get(result.verdict or "", 0) if gate else 0


def main() -> None:
    # Arrow's allocator would reserve 1 GiB at once, which counts against a cap such as `ulimit -v`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "128MiB")
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal can show every name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(sys.argv[1:], exit_on_error=False))
    except CycloptsError:  # it has been shown already
        sys.exit(BAD_INPUT)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(130)
