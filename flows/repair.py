"""The repair flow: split the rows, train candidates on one side, and audit them on the other."""

import datetime
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from prefect import flow
from prefect.client.schemas import State
from prefect.states import Completed

from twinaudit.flows.audit import checked_request, run_stages, staged
from twinaudit.flows.request import handed
from twinaudit.flows.stages import Stages, shared
from twinaudit.ingest.prepare import check_used
from twinaudit.pipeline import fitting, repair
from twinaudit.pipeline.job import Job
from twinaudit.pipeline.recipes import entry_for, outcome_of, recipes
from twinaudit.pipeline.split import Split, split_table
from twinaudit.runs import run_folder
from twinaudit.scorers.serialised import SerialisedScorers, pack_saved


@flow(name="twinaudit-repair", flow_run_name="repair {spec}", persist_result=False, log_prints=False)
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
    """Show what a fairer model would cost. The parameters mean what the flags of `twinaudit repair` do."""
    options: dict[str, Any] = {"data": data, "scheduler": scheduler, "device": device, "no_cache": no_cache}
    request, progress = handed() or (checked_request(spec, out, date, **options), None)
    with staged(request.job, progress, workers, scheduler) as (stages, runner):
        run_repair(stages, request.job, request.serialised, partial(shared, runner))
    folder = request.job.folder
    return Completed(message=f"The report is at {folder}/{run_folder.PAGE}", data=folder)


def run_repair(
    stages: Stages, job: Job, serialised: SerialisedScorers, share: Callable[[SerialisedScorers], Any] = dict
) -> None:
    outcome_of(job.spec)
    stages.submit(fitting.prepare_table, job.columns)
    stages.finish()
    check_used(job.spec, job.prepared)
    training = Split(job, held_out=False)
    for name, side in (("held-out", Split(job, held_out=True)), ("training", training)):
        stages.job = side
        stages.submit(split_table, side.columns, side=name)
    stages.finish()

    files = _submit_training(stages, training)
    stages.finish()

    entries = {name: entry_for(job.spec, recipe, files[name]) for name, recipe in recipes(job.spec).items()}
    # With a name of its own, a repair stays out of the history of the audit, which covers other rows.
    changed = {
        "name": f"{job.spec.name}-repair",
        "models": job.spec.models | entries,
        "methods": ["transport"],
    }
    spec = job.spec.model_copy(update=changed)
    serialised = {**serialised, **{name: pack_saved(spec, name, serialised) for name in entries}}
    stages.job = held_out = Split(job, held_out=True, spec=spec)
    held_out.scorer_hashes = {name: parcel.sha256 for name, parcel in serialised.items()}
    run_stages(stages, held_out, share(serialised), repair.write_repair_report)


def _submit_training(stages: Stages, job: Split) -> dict[str, str]:
    submit = stages.submit
    fits = [submit(fitting.fit_column, job.fit(name), column=name) for name in job.parents]
    with_outcome = [*fits, submit(repair.fit_outcome_mechanism, repair.outcome_file(job))]
    for block in job.blocks:
        submit(repair.adapt_block, repair.adapted_file(job, block), with_outcome, block=block)
    return {
        name: submit(repair.train_candidate, repair.candidate_file(job, recipe), with_outcome, name=name)
        for name, recipe in recipes(job.spec).items()
    }
