"""Train the candidates on one side of the split, and report on their audit on the other."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from twinaudit.causal import archive
from twinaudit.causal.levels import MAX_LEVELS
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.errors import InputError
from twinaudit.fairness.census import BOOKKEEPING
from twinaudit.io import run_folder, storage
from twinaudit.io.spec import Outcome, ScorerSpec, Spec
from twinaudit.repair.adapting import adapted, fit_outcome
from twinaudit.repair.candidate import Candidate
from twinaudit.repair.frontier import trade_offs
from twinaudit.repair.training import STRENGTHS, Training
from twinaudit.tasks.reading import for_fitting, read_block, read_causes, read_mechanisms, read_sample
from twinaudit.tasks.reporting import publish
from twinaudit.tasks.split import Side
from twinaudit.tasks.step import step


@dataclass(frozen=True)
class Recipe:
    """A model that the training rows make. A `baseline` is the user's own logistic model."""

    kind: str  # baseline, adapted, averaged, ball or dropped
    of: str | None = None  # the user's model that it starts from
    strength: float | None = None


def outcome_of(spec: Spec) -> Outcome:
    if spec.outcome is None:
        raise InputError(
            "A repair trains models, so it needs an outcome. Add outcome: {column, favourable} to the spec, "
            "or only the column if it is an amount."
        )
    if spec.outcome.column in spec.sensitive:
        raise InputError(f'The outcome "{spec.outcome.column}" cannot also be sensitive. Name another.')
    return spec.outcome


def recipes(spec: Spec) -> dict[str, Recipe]:
    """By name. A logged score has no code to call on a twin, so it is not averaged."""
    logistic = [name for name, entry in spec.models.items() if entry.logistic]
    callable_ = [name for name, entry in spec.models.items() if not entry.column and not entry.averages]
    candidates = [
        ("adapted", Recipe("adapted")),
        *((f"averaged-{name}", Recipe("averaged", name)) for name in callable_),
        *((f"ball-{strength}", Recipe("ball", strength=strength)) for strength in STRENGTHS),
        ("dropped-proxies", Recipe("dropped", next(iter(logistic), None))),
    ]
    found = {name: Recipe("baseline", name) for name in logistic}
    for name, recipe in candidates:
        found[run_folder.numbered(run_folder.safe_name(name), [*spec.models, *found])] = recipe
    return found


def candidate_file(job: Side, recipe: Recipe) -> str:
    columns = job.spec.models[recipe.of].logistic if recipe.of else None
    radius = job.spec.radius if recipe.kind == "ball" else None
    return job.trained("candidate", "safetensors", recipe.kind, columns, recipe.strength, radius)


def outcome_file(job: Side) -> str:
    return job.trained("outcome", "safetensors")


def adapted_file(job: Side, block: int) -> str:
    return job.trained("adapted", "parquet", block)


def entry_for(spec: Spec, recipe: Recipe, path: str) -> ScorerSpec:
    """How a spec names the saved model. It decides as the user's does, where their scores have one unit."""
    if recipe.kind == "baseline":
        return spec.models[recipe.of or ""].model_copy(update={"logistic": None, "saved": path})
    like = spec.models[recipe.of] if recipe.kind == "averaged" and recipe.of else _like(spec)
    return ScorerSpec(
        saved=path,
        averages=recipe.of if recipe.kind == "averaged" and not like.logistic else None,
        threshold=like.threshold,
        higher_is_better=like.higher_is_better,
        gate=False,
    )


def _like(spec: Spec) -> ScorerSpec:
    amount = outcome_of(spec).favourable is None
    return next((entry for entry in spec.models.values() if amount or entry.logistic), ScorerSpec())


@step("fit the outcome")
def fit_outcome_mechanism(job: Side, target: str) -> str:
    """An outcome in the graph has its mechanism already."""
    spec, name, fitted = job.spec, outcome_of(job.spec).column, {}
    if name not in job.parents:
        stated = spec.columns[name].model_dump() if name in spec.columns else {}
        fitted[name] = fit_outcome(
            for_fitting(job, read_sample(job), spec.sensitive), name, spec.seed, **stated
        )
    return storage.write_bytes(target, archive.pack(fitted))


@step("adapt block {block}")
def adapt_block(job: Side, target: str, block: int) -> str:
    causes = read_causes(job)
    table = adapted(causes, read_block(job, block), causes.setting(job.prepared.reference), _outcome(job))
    hidden = [name for name in BOOKKEEPING if name != "_row"]
    return storage.write_frame(target, table.drop(columns=hidden, errors="ignore"))


@step("train {name}")
def train_candidate(job: Side, target: str, name: str) -> str:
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


def _outcome(job: Side) -> dict[str, Mechanism]:
    return read_mechanisms(outcome_file(job))


def _training(job: Side) -> Training:
    spec, people = job.spec, read_sample(job)
    unordered = [name for name, stated in spec.columns.items() if stated.kind == "unordered"]
    unordered += [name for name in spec.sensitive if not spec.bands_of(name)]
    numeric = set(job.prepared.numeric) - set(unordered)
    usable = [
        name for name in spec.unaffected if name in numeric or people.table[name].nunique() < MAX_LEVELS
    ]
    outcome = outcome_of(spec).column
    return Training(
        read_causes(job), people, job.prepared.reference, outcome, job.prepared.favourable, usable, unordered
    )


@step("write the report")
def write_repair_report(job: Side, target: str) -> str:
    spec, training = job.whole.spec, Side(job.whole, held_out=False)
    files = {f"adapted/part-{block:05d}.parquet": adapted_file(training, block) for block in training.blocks}
    inputs, trained = _training(training).inputs, {}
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
        repair = {
            "training_rows": training.prepared.rows["audited"],
            "unseen": _unseen(job, training),
            "trained": trained,
            "trade_offs": trade_offs(report["measures"], report["groups"]),
        }
        return {**report, "repair": repair}

    return publish(job, target, spec, amended, files)


def _unseen(job: Side, training: Side) -> dict[str, int]:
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
