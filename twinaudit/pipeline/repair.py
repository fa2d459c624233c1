"""The plan of a repair: train candidates on one side of a split, and audit them on the other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from twinaudit.causal import archive
from twinaudit.causal.levels import MAX_LEVELS
from twinaudit.fairness.groups import BOOKKEEPING
from twinaudit.pipeline import audit, reporting
from twinaudit.pipeline.cache import File, Output, Writer
from twinaudit.pipeline.fitting import MECHANISMS, FittedModel, plan_model, read_mechanisms
from twinaudit.pipeline.plan import Executor, Plan, only, step
from twinaudit.pipeline.recipes import Recipe, entry_for, outcome_of, recipes
from twinaudit.pipeline.request import Request
from twinaudit.pipeline.table import PreparedTable, Table, split_table, table_keys
from twinaudit.repair.adapting import adapted, fit_outcome
from twinaudit.repair.candidate import Candidate
from twinaudit.repair.frontier import trade_offs
from twinaudit.repair.training import Training
from twinaudit.runs.schema import Repair, ReportData, as_plain, validated
from twinaudit.scorers.serialised import pack_saved
from twinaudit.spec.keys import ColumnSpec, Spec

CANDIDATE = "candidate.safetensors"


@dataclass(frozen=True)
class TrainingRows:
    """The training side of the split, with its mechanisms."""

    model: FittedModel
    outcome: Output  # the outcome's mechanism, unless the graph has it
    numeric: Sequence[str]
    spec: Spec  # only the keys that say which columns a candidate may read, and how

    def load(self) -> Training:
        spec, table, people = self.spec, self.model.table, self.model.table.sample()
        unordered = spec.coded_columns
        numeric = set(self.numeric) - set(unordered)
        usable = [
            name for name in spec.unaffected if name in numeric or people.table[name].nunique() < MAX_LEVELS
        ]
        outcome = outcome_of(spec).column
        return Training(
            self.model.load(), people, table.reference, outcome, table.favourable, usable, unordered
        )


def run_repair(request: Request, execute: Executor) -> None:
    plan, spec, outcome = (
        Plan(request.cache, request.scratch, execute),
        request.spec,
        outcome_of(request.spec),
    )
    whole = audit.make_table(plan, request)
    sides = [plan.add(split_table, table_keys(spec), whole.output, side) for side in ("training", "held-out")]
    devices = ("cpu", request.device)  # candidates are small, and score on the CPU
    training, held_out = (
        plan.result(sides, partial(PreparedTable.read, side, spec, device))
        for side, device in zip(sides, devices, strict=True)
    )

    model = plan_model(plan, spec, training.table, varied=False)
    stated = None if outcome.column in model.fits else spec.columns.get(outcome.column, ColumnSpec())
    rows = TrainingRows(
        model,
        plan.add(fit_outcome_mechanism, model.table, outcome.column, stated),
        training.summary.numeric,
        only(spec, "sensitive", "outcome", "columns", "unaffected"),
    )
    trained = {}
    for name, recipe in recipes(spec).items():
        columns = spec.models[recipe.of].logistic if recipe.of else None
        radius = spec.radius if recipe.kind == "ball" else 0.0
        trained[name] = plan.add(train_candidate, rows, name, recipe, columns, radius)

    def read_candidates() -> dict[str, File]:
        for output in trained.values():
            output.file(CANDIDATE).bytes()  # checks it
        return {name: output.file(CANDIDATE) for name, output in trained.items()}

    candidates = plan.result(list(trained.values()), read_candidates)
    entries = {name: entry_for(spec, recipe, candidates[name].url) for name, recipe in recipes(spec).items()}
    # With a name of its own, a repair stays out of the history of the audit, which covers other rows.
    audited = spec.model_copy(
        update={"name": f"{spec.name}-repair", "models": spec.models | entries, "methods": ["transport"]}
    )
    serialised = {name: pack_saved(audited, name, request.serialised) for name in entries}
    run = audit.plan_audit(plan, request, audited, held_out, {**request.serialised, **serialised})
    blocks = [plan.add(adapt_block, rows, block, number) for number, block in enumerate(training.blocks)]
    counted = training.summary.rows["audited"]
    report = plan.add(write_repair_report, run, spec, rows, counted, candidates, blocks, held_out.blocks)
    audit.publish(plan, request, report)


@step("fit the outcome")
def fit_outcome_mechanism(out: Writer, table: Table, name: str, stated: ColumnSpec | None) -> None:
    """An outcome in the graph has its mechanism already, and nothing is `stated` of it here."""
    fitted = {}
    if stated is not None:
        people = table.for_fitting(table.sample(), table.sensitive)
        fitted[name] = fit_outcome(people, name, table.seed, **stated.model_dump(include={"kind", "order"}))
    out.bytes(MECHANISMS, archive.pack(fitted))


@step("adapt block {number}")
def adapt_block(out: Writer, rows: TrainingRows, block: File, number: int) -> None:
    scm, table = rows.model.load(), rows.model.table
    frame = adapted(scm, table.block(block), scm.setting(table.reference), read_mechanisms(rows.outcome))
    hidden = [name for name in BOOKKEEPING if name != "_row"]
    out.frame("adapted.parquet", frame.drop(columns=hidden, errors="ignore"))


@step("train {name}")
def train_candidate(
    out: Writer, rows: TrainingRows, name: str, recipe: Recipe, columns: list[str] | None, radius: float
) -> None:
    """`columns` are those of the user's logistic model, if the recipe starts from one."""
    training = rows.load()
    match recipe.kind:
        case "baseline":
            candidate = Candidate(training.baseline(columns or []))
        case "adapted":
            candidate = training.adapted(read_mechanisms(rows.outcome))
        case "averaged":
            candidate = training.averaged(training.baseline(columns) if columns else None)
        case "ball":
            candidate = training.ball_net(radius, recipe.strength or 0)
        case _:
            candidate = training.dropped_proxies(columns or training.inputs)
    out.bytes(CANDIDATE, candidate.to_bytes())


@step("write the report", lasting=False)
def write_repair_report(
    out: Writer,
    run: reporting.Run,
    spec: Spec,
    rows: TrainingRows,
    training_rows: int,
    candidates: Mapping[str, File],
    adapted_blocks: Sequence[Output],
    held_out: Sequence[File],
) -> None:
    """`spec` is the user's own, without the candidates."""
    files = {
        f"adapted/part-{n:05d}.parquet": each.file("adapted.parquet") for n, each in enumerate(adapted_blocks)
    }
    training = rows.load()
    trained: dict[str, dict[str, Any]] = {}
    for name, recipe in recipes(spec).items():
        file = (
            f"candidates/{name if recipe.kind != 'baseline' else f'baseline-{len(trained) + 1}'}.safetensors"
        )
        files[file] = candidates[name]
        candidate = Candidate.from_bytes(files[file].bytes())
        offered = (spec.models[recipe.of].logistic if recipe.of else training.inputs) or []
        trained[name] = {
            **vars(recipe),
            "uses_sensitive": candidate.reader is not None
            or any(n in spec.sensitive for n in candidate.inputs),
            "inputs": candidate.inputs,
            "dropped": [n for n in offered if n not in candidate.inputs] if recipe.kind == "dropped" else [],
            "entry": entry_for(spec, recipe, file).model_dump(exclude_defaults=True, exclude={"gate"}),
        }

    def amended(report: ReportData) -> ReportData:
        classes, plain = run.prepared.favourable is not None, as_plain(report)
        in_points = [name for name, model in report.models.items() if classes and not model.probability]
        repair = {
            "training_rows": training_rows,
            "unseen": _unseen(spec, training, held_out, rows.numeric),
            "trained": trained,
            "trade_offs": trade_offs(plain["measures"], plain["groups"], in_points),
        }
        return replace(report, repair=validated(Repair, repair))

    reporting.publish(run, spec, amended, files)


def _unseen(spec: Spec, learnt: Training, held_out: Sequence[File], numeric: Sequence[str]) -> dict[str, int]:
    """Held-out rows with a level, or a gap, that no training row has. Candidates read it as a usual value."""
    counts = Counter[str]()
    names = [*learnt.inputs, *(name for entry in spec.models.values() for name in entry.logistic or [])]
    for block in held_out:
        for name, values in block.frame(list(dict.fromkeys(names))).items():
            seen = learnt.people.table[name]
            numbers = name in numeric and name not in learnt.unordered
            counts[str(name)] += int(
                (values.isna() & (not seen.hasnans) if numbers else ~values.isin(seen)).sum()
            )
    return dict(+counts)
