"""The audit flow: which task waits for which."""

import datetime
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas import State
from prefect.runtime import flow_run
from prefect_dask.task_runners import DaskTaskRunner

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.flows.cluster import check_workers, task_runner
from twinaudit.flows.request import Progress, Request, handed
from twinaudit.flows.schedule import lasting_out, scheduled_day
from twinaudit.flows.stages import Stages, WithoutCluster, shared
from twinaudit.flows.watch import announce, progress_artifact
from twinaudit.ingest.prepare import check_used
from twinaudit.pipeline import fitting, metric, reporting, robustness, scoring, twins
from twinaudit.pipeline.job import PAIR_BLOCKS, Job
from twinaudit.runs import run_folder
from twinaudit.scorers.serialised import SerialisedScorers
from twinaudit.tasks.step import disk_errors, redacted


def _run_name(name: str | None = None) -> str:
    name = name or str(flow_run.parameters["spec"]).rpartition("/")[2]
    return f"audit {name} {flow_run.parameters.get('date') or scheduled_day()}"


@flow(name="twinaudit", flow_run_name=_run_name, persist_result=False, log_prints=False)
def audit_flow(
    spec: str,
    out: str | None = None,
    data: str | None = None,
    date: datetime.date | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    no_cache: bool = False,
    gate: bool = False,
) -> State[Any]:
    """Audit a model for causal fairness. The parameters mean what the flags of `twinaudit run` do."""
    options: dict[str, Any] = {"data": data, "scheduler": scheduler, "device": device, "no_cache": no_cache}
    request, progress = handed() or (checked_request(spec, out, date, gate=gate, **options), None)
    if progress is None:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, name=_run_name(request.job.spec.name))
    job = request.job
    if scheduler is None and job.is_measured:  # starting a cluster would be most of the work
        with _tidied(job):
            run_stages(WithoutCluster(job, progress_artifact(progress)), job, request.serialised)
    else:
        with staged(job, progress, workers, scheduler) as (stages, runner):
            run_stages(stages, job, shared(runner, request.serialised))
    return announce(job.folder)


def checked_request(spec: str, out: str | None, date: datetime.date | None, **options: Any) -> Request:
    """For a flow that Prefect started, and that was handed no request."""
    try:
        return Request.of(spec, out=lasting_out(out), day=date or scheduled_day(), **options)
    except InputError as error:
        advice = f"{error.redacted} Run `twinaudit check` on the spec for the details."
        raise InputError(advice if error.redacted else str(error)) from None


@contextmanager
def staged(
    job: Job, progress: Progress | None, workers: int | None, scheduler: str | None
) -> Iterator[tuple[Stages, DaskTaskRunner]]:
    """A checked cluster to submit the job's tasks to."""
    with _tidied(job), task_runner(workers, scheduler) as runner:
        must_see = {f"the folder {storage.parent(job.folder)}": job.marker, "the data": job.spec.data.path}
        job.device = check_workers(runner.client, must_see, job.device)
        get_run_logger().info("Computing on %s.", job.device)
        stages = Stages(runner, job, progress_artifact(progress))
        yield stages, runner
        get_run_logger().info("Ran %d tasks and reused the output of %d.", stages.done, stages.reused)


@contextmanager
def _tidied(job: Job) -> Iterator[None]:
    """Errors take the form that Prefect may store, and the scratch folder goes."""
    try:
        with disk_errors(job.folder):
            yield
    except InputError as error:
        raise redacted(error, job) from None
    finally:
        storage.remove(job.scratch)


def run_stages(
    stages: Stages | WithoutCluster,
    job: Job,
    serialised: SerialisedScorers,
    write: Callable[..., str] = reporting.write_report,
) -> None:
    stages.submit(fitting.prepare_table, job.columns)
    stages.finish()
    check_used(job.spec, job.prepared)
    _submit_findings(stages, job, serialised)
    stages.finish()
    stages.submit(write, f"{job.folder}/{run_folder.REPORT}")
    stages.finish()
    if run_folder.read_report(job.folder)["record"]["run"] != job.token:
        run_folder.check_free(job.folder)  # another run got there first


def _submit_findings(stages: Stages | WithoutCluster, job: Job, serialised: SerialisedScorers) -> None:
    submit = stages.submit
    scorers = [
        submit(scoring.ready_scorer, job.scorer(name), model=name, serialised=serialised)
        for name in job.spec.models
    ]
    fits = [submit(fitting.fit_column, job.fit(name), column=name) for name in job.parents]
    refits = [submit(fitting.refit_column, job.refits(name), column=name) for name in job.parents]
    methods = [
        submit(fitting.fit_method, job.comparator(name), fits, method=name) for name in job.comparators
    ]

    pairs = [submit(metric.write_pairs, job.pairs(block), fits, block=block) for block in range(PAIR_BLOCKS)]
    net = submit(metric.train_metric_net, job.metric_net, pairs, gpu=True)
    diagnostics = submit(fitting.diagnose_twins, job.diagnostics, [*fits, *refits])
    ready = [*fits, *scorers]
    results = [
        submit(
            robustness.score_replicates, job.replicates, [*ready, *refits], gpu=True, serialised=serialised
        ),
        submit(
            robustness.score_alternatives,
            job.alternatives,
            [*ready, *refits, diagnostics],
            serialised=serialised,
        ),
        submit(metric.search_balls, job.balls, ready, gpu=True, serialised=serialised),
        submit(metric.find_comparable, job.comparable, [*ready, net], serialised=serialised),
    ]
    if "ot" in job.spec.methods:
        results.append(submit(robustness.score_matches, job.matches, ready, serialised=serialised))

    for block in job.blocks:
        moved: dict[str, str] = {}
        for name in job.moved:
            after = [job.fit(name), *(moved[parent] for parent in job.parents[name] if parent in moved)]
            moved[name] = submit(
                twins.transport_column, job.transported(name, block), after, column=name, block=block
            )
        submit(twins.write_twins, job.twins(block), moved.values(), block=block)
        after = [*ready, *methods, *moved.values()]
        results.append(
            submit(scoring.score_block, job.tally(block), after, block=block, serialised=serialised)
        )
    submit(reporting.measure, job.findings, [*results, diagnostics, net], gpu=True)
