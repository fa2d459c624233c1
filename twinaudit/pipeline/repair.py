"""Train the candidates on one side of the split, and report on their audit on the other."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from twinaudit import storage
from twinaudit.causal import archive
from twinaudit.causal.levels import MAX_LEVELS
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.fairness.groups import BOOKKEEPING
from twinaudit.pipeline.reading import for_fitting, read_block, read_mechanisms, read_sample, read_scm
from twinaudit.pipeline.recipes import Recipe, entry_for, outcome_of, recipes
from twinaudit.pipeline.reporting import publish
from twinaudit.pipeline.split import Split
from twinaudit.pipeline.step import step
from twinaudit.repair.adapting import adapted, fit_outcome
from twinaudit.repair.candidate import Candidate
from twinaudit.repair.frontier import trade_offs
from twinaudit.repair.training import Training


def candidate_file(job: Split, recipe: Recipe) -> str:
    columns = job.spec.models[recipe.of].logistic if recipe.of else None
    radius = job.spec.radius if recipe.kind == "ball" else None
    return job.trained("candidate", "safetensors", recipe.kind, columns, recipe.strength, radius)


def outcome_file(job: Split) -> str:
    return job.trained("outcome", "safetensors")


def adapted_file(job: Split, block: int) -> str:
    return job.trained("adapted", "parquet", block)


@step("fit the outcome")
def fit_outcome_mechanism(job: Split, target: str) -> str:
    """An outcome in the graph has its mechanism already."""
    spec, name, fitted = job.spec, outcome_of(job.spec).column, {}
    if name not in job.parents:
        stated = spec.columns[name].model_dump() if name in spec.columns else {}
        fitted[name] = fit_outcome(
            for_fitting(job, read_sample(job), spec.sensitive), name, spec.seed, **stated
        )
    return storage.write_bytes(target, archive.pack(fitted))


@step("adapt block {block}")
def adapt_block(job: Split, target: str, block: int) -> str:
    scm = read_scm(job)
    table = adapted(scm, read_block(job, block), scm.setting(job.prepared.reference), _outcome(job))
    hidden = [name for name in BOOKKEEPING if name != "_row"]
    return storage.write_frame(target, table.drop(columns=hidden, errors="ignore"))


@step("train {name}")
def train_candidate(job: Split, target: str, name: str) -> str:
    spec, training, recipe = job.spec, _training(job), recipes(job.spec)[name]
    columns = spec.models[recipe.of].logistic if recipe.of else None
    match recipe.kind:
        case "baseline":
            candidate = Candidate(training.baseline(columns or []))
        case "adapted":
            candidate = training.adapted(_outcome(job))
        case "averaged":
            candidate = training.averaged(training.baseline(columns) if columns else None)
        case "ball":
            candidate = training.ball_net(spec.radius, recipe.strength or 0)
        case _:
            candidate = training.dropped_proxies(columns or training.inputs)
    return storage.write_bytes(target, candidate.to_bytes())


def _outcome(job: Split) -> dict[str, Mechanism]:
    return read_mechanisms(outcome_file(job))


def _training(job: Split) -> Training:
    spec, people = job.spec, read_sample(job)
    unordered = spec.coded_columns
    numeric = set(job.prepared.numeric) - set(unordered)
    usable = [
        name for name in spec.unaffected if name in numeric or people.table[name].nunique() < MAX_LEVELS
    ]
    outcome = outcome_of(spec).column
    return Training(
        read_scm(job), people, job.prepared.reference, outcome, job.prepared.favourable, usable, unordered
    )


@step("write the report")
def write_repair_report(job: Split, target: str) -> str:
    spec, training = job.whole.spec, Split(job.whole, held_out=False)
    files = {f"adapted/part-{block:05d}.parquet": adapted_file(training, block) for block in training.blocks}
    inputs = _training(training).inputs
    trained: dict[str, dict[str, Any]] = {}
    for name, recipe in recipes(spec).items():
        file = (
            f"candidates/{name if recipe.kind != 'baseline' else f'baseline-{len(trained) + 1}'}.safetensors"
        )
        files[file] = candidate_file(training, recipe)
        candidate = Candidate.from_bytes(storage.read_bytes(files[file]))
        offered = (spec.models[recipe.of].logistic if recipe.of else inputs) or []
        trained[name] = {
            **vars(recipe),
            "uses_sensitive": candidate.reader is not None
            or any(n in spec.sensitive for n in candidate.inputs),
            "inputs": candidate.inputs,
            "dropped": [n for n in offered if n not in candidate.inputs] if recipe.kind == "dropped" else [],
            "entry": entry_for(spec, recipe, file).model_dump(exclude_defaults=True, exclude={"gate"}),
        }

    def amended(report: Mapping[str, Any]) -> dict[str, Any]:
        classes = job.prepared.favourable is not None
        in_points = [name for name, model in report["models"].items() if classes and not model["probability"]]
        repair = {
            "training_rows": training.prepared.rows["audited"],
            "unseen": _unseen(job, training),
            "trained": trained,
            "trade_offs": trade_offs(report["measures"], report["groups"], in_points),
        }
        return {**report, "repair": repair}

    return publish(job, target, spec, amended, files)


def _unseen(job: Split, training: Split) -> dict[str, int]:
    """Held-out rows with a level, or a gap, that no training row has. Candidates read it as a usual value."""
    learnt, counts = _training(training), Counter[str]()
    names = [
        *learnt.inputs,
        *(name for entry in training.spec.models.values() for name in entry.logistic or []),
    ]
    for block in job.prepared.blocks:
        for name, values in storage.read_frame(block, list(dict.fromkeys(names))).items():
            seen = learnt.people.table[name]
            numbers = name in job.prepared.numeric and name not in learnt.unordered
            counts[str(name)] += int(
                (values.isna() & (not seen.hasnans) if numbers else ~values.isin(seen)).sum()
            )
    return dict(+counts)
