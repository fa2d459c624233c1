"""The `twinaudit` command. Commands import what they need when called, so that `--help` is instant."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from twinaudit import __version__
from twinaudit.errors import InputError

if TYPE_CHECKING:
    from twinaudit.io.run_folder import Report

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
    from rich.console import Console

    from twinaudit.flows.launch import parse_day, run_requests
    from twinaudit.flows.request import Request
    from twinaudit.report.terminal import ProgressBars

    if not specs:
        raise InputError("Name a spec to run: a YAML file, or a bundled audit such as compas.")
    if out is not None and len(specs) > 1 and "{name}" not in out:
        out += "/{name}"
    day, requests, codes = parse_day(date), [], []
    for spec in specs:
        try:
            options = {"scheduler": scheduler, "device": device, "no_cache": no_cache, "gate": gate}
            requests.append(Request.of(spec, out=out, data=data, day=day, **options))  # type: ignore[arg-type]
        except InputError as error:
            codes.append(_tell(error, gate))
    if requests:
        shown = ProgressBars(Console(stderr=True), {each.job.token: each.job.spec.name for each in requests})
        with shown.bars:
            results = run_requests(
                requests, workers, scheduler, lambda each, *state: shown.update(each.job.token, *state)
            )
        codes += [_tell(result, gate) for result in results]
    return min((code for code in codes if code), default=0)


def _tell(result: "Report | Exception", gate: bool) -> int:
    """Show how an audit ended, and return its exit code."""
    from rich.console import Console

    from twinaudit.io.run_folder import PAGE, read_report
    from twinaudit.report.terminal import print_findings

    if isinstance(result, InputError):
        print(result, file=sys.stderr)
        return BAD_INPUT
    if isinstance(result, Exception):
        sys.excepthook(type(result), result, result.__traceback__)
        return CRASHED
    console = Console(width=None if sys.stdout.isatty() else 140)
    print_findings(console, read_report(result.folder), f"{result.folder}/{PAGE}")
    return {"breach": BREACH, "inconclusive": INCONCLUSIVE}.get(result.verdict or "", 0) if gate else 0


def main() -> None:
    try:
        sys.exit(app(exit_on_error=False))
    except CycloptsError:  # it has been shown already
        sys.exit(BAD_INPUT)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(130)
