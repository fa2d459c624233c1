"""The study flow: the metric paper's experiment, one task per condition."""

import sys
from collections.abc import Mapping
from typing import Any, Literal

from prefect import flow, get_run_logger

from twinaudit import storage
from twinaudit.causal.rows import pick_device
from twinaudit.errors import InputError
from twinaudit.flows.cluster import check_workers, task_runner
from twinaudit.flows.session import session
from twinaudit.flows.stages import Stages
from twinaudit.flows.watch import progress_artifact
from twinaudit.study.experiment import NETS, grid
from twinaudit.study.page import summary
from twinaudit.study.published import DATA, FORMS, RADII
from twinaudit.study.steps import Study, gather_results, train_condition
from twinaudit.tasks.step import disk_errors

_DEFAULTS: dict[str, Any] = {"data": DATA, "radii": RADII, "forms": FORMS, "nets": NETS, "ablations": ()}
_TOGETHER = 8  # seeds that train as one batched model


@flow(name="twinaudit study", persist_result=False)
def study_flow(
    out: str,
    seeds: int = 3,
    choices: dict[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> str:
    """The parameters mean what the flags of `twinaudit study` do; `choices` holds those that are lists."""
    study = plan(out, seeds, choices or {}, device)
    with disk_errors(study.folder), task_runner(workers, scheduler) as runner:
        marker = storage.write_bytes(f"{study.folder}/conditions/marker", b"")
        study.device = check_workers(runner.client, {f"the folder {study.folder}": marker}, device)
        get_run_logger().info("Computing on %s.", study.device)
        print(f"Computing on {study.device}.", file=sys.stderr)
        run_stages(Stages(runner, study, progress_artifact(_show)), study)
    return study.page


def run_stages(stages: Stages, study: Study) -> None:
    for place, condition in enumerate(study.conditions):
        missing = [seed for seed in study.seeds if not storage.exists(study.result(condition, seed))]
        # The paper's net keeps a core busy by itself, so there a batch would only lose more to a restart.
        together = 1 if condition.paper and study.device == "cpu" else _TOGETHER
        for first in range(0, len(missing), together):
            seeds = missing[first : first + together]
            name = f"{condition.name}, seeds {seeds}"
            target = study.result(condition, seeds[-1])
            stages.submit(train_condition, target, gpu=True, name=name, place=place, seeds=seeds)
    stages.finish()
    storage.remove(study.page)  # it may show another choice of conditions
    stages.submit(gather_results, study.page)
    stages.finish()


def plan(out: str, seeds: int, choices: Mapping[str, Any], device: str) -> Study:
    if seeds < 1:
        raise InputError("The study needs at least one seed.")
    if unknown := set(choices) - set(_DEFAULTS):
        raise InputError(f'The study has no choice "{min(unknown)}". Choose from {", ".join(_DEFAULTS)}.')
    chosen = {
        key: default if choices.get(key) is None else choices[key] for key, default in _DEFAULTS.items()
    }
    return Study(storage.absolute(out), grid(**chosen), seeds, device)


def run_study(
    out: str,
    seeds: int,
    choices: dict[str, Any],
    workers: int | None,
    scheduler: str | None,
    device: Literal["auto", "cpu", "cuda"],
) -> str:
    """Check the options before any server starts, run the flow, and say what it found."""
    study = plan(out, seeds, choices, device)
    if scheduler is None:  # a cluster's cards are checked on it
        pick_device(device)
    with session(workers, scheduler) as address:
        study_flow(study.folder, seeds, choices, scheduler=address, device=device)
    table = summary(storage.read_frame(study.results)).to_string(index=False, na_rep="")
    return f"{table}\n\nResults: {study.results}\nPlots: {study.page}"


def _show(done: int, total: int, latest: str) -> None:
    print(f"{done}/{total} {latest}", file=sys.stderr)
