"""The steps that regress the scores, and the recorded decision, on the groups and the controls."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from twinaudit.causal.codes import codes_warning, heaps_warning
from twinaudit.causal.columns import Column, Floats
from twinaudit.causal.kinds import infer_columns
from twinaudit.causal.levels import as_level, match_level
from twinaudit.causal.rows import sources_of
from twinaudit.errors import InputError
from twinaudit.fairness.controlled import ControlledGaps, GroupRegression, Target, design_rows, regressions_of
from twinaudit.fairness.controls import Controls
from twinaudit.fairness.estimated.regression import net_triangle, signed_rows
from twinaudit.fairness.groups import GIVEN, OWN, UNBIASED
from twinaudit.fairness.least_squares import triangle
from twinaudit.fairness.recorded import recorded_values
from twinaudit.pipeline.cache import File, Output, Writer
from twinaudit.pipeline.plan import Plan, only, step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.table import PreparedTable, Table
from twinaudit.report.wording import group_name, listed
from twinaudit.spec.keys import Decision, Spec

_PARTS = ("measures", "regressions", "sensitivities", "control_warnings")


@dataclass(frozen=True)
class Problem:
    """What is regressed on what: the models' scores, or the recorded decision, on the coded controls."""

    table: Table
    coded: Output
    of: Scorers | Decision

    @property
    def title(self) -> str:
        return "decisions" if isinstance(self.of, Decision) else "scores"

    def controls(self) -> Controls:
        return Controls.from_state(self.coded.file("controls.json").json())

    def targets(self, models: Sequence[str] = ()) -> list[Target]:
        if isinstance(of := self.of, Decision):
            return [Target(models, of.higher_is_better, of.favourable is not None, of.column)]
        scales = {name: of.stored(name)["scale"] for name in of.ready}
        return [Target([n], own["higher_is_better"], len(own["steps"]) <= 2) for n, own in scales.items()]

    def read(self, block: File, scored: Output | None) -> tuple[pd.DataFrame, Floats, Controls, int]:
        """All that a block's rows of the design are made from."""
        controls, strata = self.controls(), len(self.table.strata)
        names = ["_row", OWN, UNBIASED, GIVEN] if self.table.drawn else ["_weight"]
        names += [self.of.column] if isinstance(self.of, Decision) else []
        table = block.frame(list(dict.fromkeys(["_cell", *names, *sources_of(controls.columns)])))
        if isinstance(self.of, Decision):
            targets = recorded_values(table[self.of.column], self.of.favourable, True)[:, None]
        else:
            assert scored
            names = [f"_score/{index}" for index in range(len(self.of.ready))]
            targets = scored.file("steps.parquet").frame(names).to_numpy(float)
        return table, targets, controls, strata

    def regressions(self, merged: Output) -> list[GroupRegression]:
        stored = _arrays(merged)
        group_counts, controls = self.table.group_counts, self.controls()
        return regressions_of(group_counts, controls, self.targets(), stored["triangle"], stored["counts"])


def plan_controls(plan: Plan, spec: Spec, table: Table) -> Output | None:
    """Planned early, so that a control that cannot serve stops a run before its fits."""
    if not (spec.controls or spec.decision):
        return None
    return plan.add(code_controls, table, only(spec, "controls", "decision", "columns"))


def plan_regressions(
    plan: Plan,
    spec: Spec,
    prepared: PreparedTable,
    coded: Output | None,
    scorers: Scorers,
    scored: Sequence[Output],
) -> list[Output]:
    """Two passes over the blocks for the scores, which `scored` holds, and two for the recorded decision."""
    found, table = [], prepared.table.of(())
    for of in (scorers if spec.controls else None, spec.decision):
        if not (of and coded):
            continue
        problem = Problem(table, coded, of)
        pairs = zip(prepared.blocks, scored, strict=True)
        blocks = [(block, own if of is scorers else None, n) for n, (block, own) in enumerate(pairs)]
        merged = plan.add(merge_blocks, problem, [plan.add(reduce_block, problem, *each) for each in blocks])
        errors = [plan.add(sum_errors, problem, merged, *each) for each in blocks]
        found.append(plan.add(tabulate, problem, merged, errors, list(spec.models)))
    return found


def controlled_findings(outputs: Sequence[Output]) -> dict[str, list[Any]]:
    stored = [output.file("controlled.json").json() for output in outputs]
    return {part: [row for each in stored for row in each[part]] for part in _PARTS}


@step("code the controls")
def code_controls(out: Writer, table: Table, spec: Spec) -> None:
    sample, known = table.sample_file.frame(), table.columns
    if spec.decision:
        _check_decision(sample, spec.decision)
    controls, warnings = _coded(sample, spec.controls, known, spec), []
    for name, column in ((name, own) for name, own in controls.columns.items() if name not in known):
        if getattr(column, "like_codes", False):
            warnings.append(codes_warning(name))
        stated = spec.columns.get(name)
        if (special := getattr(column, "special", ())) and not (stated and stated.special):
            warnings.append(heaps_warning(name, special).replace("twins treat", "the regression treats"))
    out.json("controls.json", {**controls.state(), "warnings": warnings})


def check_controls(rows: pd.DataFrame, spec: Spec, whole: bool) -> None:
    """Raise what `code_controls` would, as far as a table's first rows show it."""
    if spec.decision and whole:
        _check_decision(rows, spec.decision)
    _coded(
        rows,
        [name for name in spec.controls if whole or rows[spec.sources_of(name)].notna().any().all()],
        {},
        spec,
    )


def _coded(rows: pd.DataFrame, names: Sequence[str], known: Mapping[str, Column], spec: Spec) -> Controls:
    try:
        return Controls.of({name: known.get(name) or _inferred(rows, name, spec) for name in names}, rows)
    except InputError as error:
        raise _under("controls", error) from None


def _under(key: str, error: InputError) -> InputError:
    """An error about a column, as one about this key of the spec."""
    texts = (str(error), *([error.redacted] if error.redacted else []))
    return InputError(*(f"{key}: {text}".replace("the graph", key) for text in texts))


def _inferred(sample: pd.DataFrame, name: str, spec: Spec) -> Column:
    stated = {name: spec.columns[name].model_dump(exclude={"formula"})} if name in spec.columns else {}
    return infer_columns(sample, [name], [], stated)[name]


def _check_decision(sample: pd.DataFrame, decision: Decision) -> None:
    """A mistyped level would make every decision a refusal, and so the gap 0."""
    levels = [as_level(level) for level in sample[decision.column].dropna().unique().tolist()]
    if not levels:
        raise InputError(f'decision: "{decision.column}" has no values. Name another column.')
    try:
        meant = {match_level(typed, levels, decision.column) for typed in decision.favourable or ()}
    except InputError as error:
        raise _under("decision.favourable", error) from None
    if len(levels) == 1 or len(meant) == len(levels):
        raise InputError(
            f'decision: by "{decision.column}" everyone fared alike, so there is no gap to find. '
            "Check the column, favourable and data.keep."
        )


@step("regress the {problem.title} of block {number}")
def reduce_block(out: Writer, problem: Problem, block: File, scored: Output | None, number: int) -> None:
    """Where groups are estimated, the rows with negative weights are reduced apart, as `taken`."""
    table, targets, controls, strata = read = problem.read(block, scored)
    counts = np.bincount(table["_cell"], np.isfinite(targets).all(1) * table.get(GIVEN, 1.0), strata)
    width = strata + len(controls.terms) + targets.shape[1]
    added = taken = triangle([], width)
    for rows in signed_rows(*read) if problem.table.drawn else ():
        added = triangle([added, rows.values[rows.signs > 0]], width)
        taken = triangle([taken, rows.values[rows.signs < 0]], width)
    if not problem.table.drawn:
        added = triangle(design_rows(*read), width)
    _write(out, triangle=added, taken=taken, counts=counts)


@step("fit the regression of the {problem.title}")
def merge_blocks(out: Writer, problem: Problem, reduced: Sequence[Output]) -> None:
    merged = _arrays(reduced[0])
    for part in map(_arrays, reduced[1:]):
        merged |= {
            name: triangle([merged[name], part[name]], len(part[name])) for name in ("triangle", "taken")
        }
        merged["counts"] += part["counts"]
    if (taken := merged.pop("taken")).any():
        merged["triangle"] = net_triangle(merged["triangle"], taken)
    _write(out, **merged)


@step("take the residuals of the {problem.title} in block {number}")
def sum_errors(
    out: Writer, problem: Problem, merged: Output, block: File, scored: Output | None, number: int
) -> None:
    regressions = problem.regressions(merged)
    totals = [own.error_totals(own.reduced[:0]) for own in regressions]
    read = problem.read(block, scored)
    parts = (
        ([rows.error_totals(own) for own in regressions] for rows in signed_rows(*read))
        if problem.table.drawn
        else ([own.error_totals(rows) for own in regressions] for rows in design_rows(*read))
    )
    for part in parts:
        totals = [total + own for total, own in zip(totals, part, strict=True)]
    _write(out, **{str(place): total for place, total in enumerate(totals)})


@step("tabulate the regression of the {problem.title}")
def tabulate(
    out: Writer, problem: Problem, merged: Output, errors: Sequence[Output], models: list[str]
) -> None:
    parts = [_arrays(each) for each in errors]
    regressions = [
        (own, np.sum([part[str(place)] for part in parts], axis=0))
        for place, own in enumerate(problem.regressions(merged))
    ]
    counts = _arrays(merged)["counts"]
    gaps = ControlledGaps(
        problem.table.group_counts, problem.controls(), problem.targets(models), counts, regressions
    )
    warnings = problem.coded.file("controls.json").json()["warnings"]
    if groups := gaps.told_apart():
        warnings.append(
            f"The controls tell exactly who is in {listed(f'“{group_name(own)}”' for own in groups)}, so no "
            "controlled gap can be estimated there. Take out the control that gives the group away."
        )
    records = [*map(asdict, gaps.tables())], [*map(asdict, gaps.sensitivities())]
    found = [each.state() for each in gaps.measures()], *records, warnings
    out.json("controlled.json", dict(zip(_PARTS, found, strict=True)))


def _write(out: Writer, **arrays: Floats) -> None:
    out.tensors("arrays.safetensors", {name: torch.tensor(own, device="cpu") for name, own in arrays.items()})


def _arrays(output: Output) -> dict[str, Floats]:
    return {name: own.numpy() for name, own in output.file("arrays.safetensors").tensors().items()}
