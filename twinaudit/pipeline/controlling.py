"""The steps that regress the scores, and the recorded decision, on the groups and the controls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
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
from twinaudit.fairness.controlled.gap import (
    ControlledGaps,
    GroupRegression,
    Target,
    design_rows,
    regressions_of,
)
from twinaudit.fairness.controlled.least_squares import triangle
from twinaudit.fairness.controlled.terms import Controls
from twinaudit.fairness.estimated.regression import net_triangle, signed_rows
from twinaudit.fairness.groups import GIVEN, OWN, UNBIASED
from twinaudit.fairness.recorded import recorded_values
from twinaudit.fairness.segment_sums import segment_rows
from twinaudit.pipeline.cache import File, Output, Writer
from twinaudit.pipeline.plan import Plan, only, step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.segments import plan_segments, read_segments
from twinaudit.pipeline.table import PreparedTable, Table
from twinaudit.report.wording import group_name, listed
from twinaudit.spec.column_keys import Decision
from twinaudit.spec.keys import Spec

_PARTS = ("measures", "regressions", "sensitivities", "control_warnings", "by_segment")
_ROWS_PER_TERM = 3  # in a segment; with fewer, most of what a regression fits is chance

Rows = tuple[pd.DataFrame, Floats, Controls, int]  # all that rows of the design are made from


@dataclass(frozen=True)
class Problem:
    """What is regressed on what: the models' scores, or the recorded decision, on the coded controls.

    It has one *part*, the whole table, or else one for each of the `segments`.
    """

    table: Table
    coded: Output
    of: Scorers | Decision
    segments: Output | None = None

    @property
    def title(self) -> str:
        what = "decisions" if isinstance(self.of, Decision) else "scores"
        return f"segments' {what}" if self.segments else what

    def controls(self) -> Controls:
        return Controls.from_state(self.coded.file("controls.json").json())

    def targets(self, models: Sequence[str] = ()) -> list[Target]:
        if isinstance(of := self.of, Decision):
            return [Target(models, of.higher_is_better, of.favourable is not None, of.column)]
        scales = {name: of.stored(name)["scale"] for name in of.ready}
        return [Target([n], own["higher_is_better"], len(own["steps"]) <= 2) for n, own in scales.items()]

    def read(self, block: File, scored: Output | None) -> Iterator[Rows]:
        """A block's rows of each part."""
        controls, strata, segments = self.controls(), len(self.table.strata), read_segments(self.segments)
        names = ["_row", OWN, UNBIASED, GIVEN] if self.table.drawn else ["_weight"]
        names += [self.of.column] if isinstance(self.of, Decision) else []
        names += [segment.column for segment in segments]
        table = block.frame(list(dict.fromkeys(["_cell", *names, *sources_of(controls.columns)])))
        if isinstance(self.of, Decision):
            targets = recorded_values(table[self.of.column], self.of.favourable)[:, None]
        else:
            assert scored
            names = [f"_score/{index}" for index in range(len(self.of.ready))]
            targets = scored.file("steps.parquet").frame(names).to_numpy(float)
        if not segments:
            yield table, targets, controls, strata
        for inside in segment_rows(table, segments):
            yield table[inside], targets[inside], controls, strata

    def regressions(self, merged: Output) -> list[list[GroupRegression]]:
        """Those of each part. A segment with hardly more rows than terms has none."""
        stored, found = _arrays(merged), []
        group_counts, controls, targets = self.table.group_counts, self.controls(), self.targets()
        for reduced, counts in zip(stored["triangle"], stored["counts"], strict=True):
            terms = np.count_nonzero(reduced[:, : -len(targets)].any(0))
            few = self.segments and counts.sum() < _ROWS_PER_TERM * terms
            found.append([] if few else regressions_of(group_counts, controls, targets, reduced, counts))
        return found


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
    parts = dict.fromkeys([None, plan_segments(plan, spec, prepared)])
    for segments, of in product(parts, (scorers if spec.controls else None, spec.decision)):
        if not (of and coded):
            continue
        problem = Problem(table, coded, of, segments)
        pairs = zip(prepared.blocks, scored, strict=True)
        blocks = [(block, own if of is scorers else None, n) for n, (block, own) in enumerate(pairs)]
        merged = plan.add(merge_blocks, problem, [plan.add(reduce_block, problem, *each) for each in blocks])
        errors = [plan.add(sum_errors, problem, merged, *each) for each in blocks]
        found.append(plan.add(tabulate, problem, merged, errors, list(spec.models)))
    return found


def controlled_findings(outputs: Sequence[Output]) -> dict[str, list[Any]]:
    stored = [output.file("controlled.json").json() for output in outputs]
    return {part: [row for each in stored for row in each.get(part, ())] for part in _PARTS}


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
    parts = [_reduced(read, bool(problem.table.drawn)) for read in problem.read(block, scored)]
    added, taken, counts = map(np.stack, zip(*parts, strict=True))
    _write(out, triangle=added, taken=taken, counts=counts)


def _reduced(read: Rows, estimated: bool) -> tuple[Floats, Floats, Floats]:
    """Where groups are estimated, the rows with negative weights are reduced apart, as `taken`."""
    table, targets, controls, strata = read
    counts = np.bincount(table["_cell"], np.isfinite(targets).all(1) * table.get(GIVEN, 1.0), strata)
    width = strata + len(controls.terms) + targets.shape[1]
    added = taken = triangle([], width)
    for rows in signed_rows(*read) if estimated else ():
        added = triangle([added, rows.values[rows.signs > 0]], width)
        taken = triangle([taken, rows.values[rows.signs < 0]], width)
    return added if estimated else triangle(design_rows(*read), width), taken, counts.astype(float)


@step("fit the regression of the {problem.title}")
def merge_blocks(out: Writer, problem: Problem, reduced: Sequence[Output]) -> None:
    merged = _arrays(reduced[0])
    for block in map(_arrays, reduced[1:]):
        for name in ("triangle", "taken"):
            pairs = zip(merged[name], block[name], strict=True)
            merged[name] = np.stack([triangle(pair, len(pair[0])) for pair in pairs])
        merged["counts"] += block["counts"]
    for part, taken in enumerate(merged.pop("taken")):
        if taken.any():
            merged["triangle"][part] = net_triangle(merged["triangle"][part], taken)
    _write(out, **merged)


@step("take the residuals of the {problem.title} in block {number}")
def sum_errors(
    out: Writer, problem: Problem, merged: Output, block: File, scored: Output | None, number: int
) -> None:
    found: dict[str, Floats] = {}
    parts = zip(problem.regressions(merged), problem.read(block, scored), strict=True)
    for part, (regressions, read) in enumerate(parts):
        totals = [own.error_totals(own.reduced[:0]) for own in regressions]
        pieces = (
            ([rows.error_totals(own) for own in regressions] for rows in signed_rows(*read))
            if problem.table.drawn
            else ([own.error_totals(rows) for own in regressions] for rows in design_rows(*read))
        )
        for piece in pieces:
            totals = [total + own for total, own in zip(totals, piece, strict=True)]
        found |= {f"{part}/{place}": total for place, total in enumerate(totals)}
    _write(out, **found)


@step("tabulate the regression of the {problem.title}")
def tabulate(
    out: Writer, problem: Problem, merged: Output, errors: Sequence[Output], models: list[str]
) -> None:
    blocks, counts = [_arrays(each) for each in errors], _arrays(merged)["counts"]
    controls, targets, parts = problem.controls(), problem.targets(models), []
    for part, regressions in enumerate(problem.regressions(merged)):
        with_errors = [
            (own, np.sum([block[f"{part}/{place}"] for block in blocks], axis=0))
            for place, own in enumerate(regressions)
        ]
        parts.append(ControlledGaps(problem.table.group_counts, controls, targets, counts[part], with_errors))
    if problem.segments:
        states = [(number, each.state()) for number, own in enumerate(parts) for each in own.measures()]
        out.json("controlled.json", {"by_segment": states})
        return
    (gaps,) = parts
    warnings = problem.coded.file("controls.json").json()["warnings"]
    if groups := gaps.told_apart():
        warnings.append(
            f"The controls tell exactly who is in {listed(f'“{group_name(own)}”' for own in groups)}, so no "
            "controlled gap can be estimated there. Take out the control that gives the group away."
        )
    records = [*map(asdict, gaps.tables())], [*map(asdict, gaps.sensitivities())]
    found: tuple[list[Any], ...] = [each.state() for each in gaps.measures()], *records, warnings, []
    out.json("controlled.json", dict(zip(_PARTS, found, strict=True)))


def _write(out: Writer, **arrays: Floats) -> None:
    out.tensors("arrays.safetensors", {name: torch.tensor(own, device="cpu") for name, own in arrays.items()})


def _arrays(output: Output) -> dict[str, Floats]:
    return {name: own.numpy() for name, own in output.file("arrays.safetensors").tensors().items()}
