"""The step that gathers the other steps' totals into findings, before any limit is applied."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from twinaudit import storage
from twinaudit.causal.columns import Column, Ordered, Unordered
from twinaudit.fairness.findings import Findings
from twinaudit.fairness.measures import Measure
from twinaudit.fairness.scoring import Scale
from twinaudit.fairness.segments import SegmentFindings
from twinaudit.fairness.sums import StratumSums, added
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.controlling import controlled_findings
from twinaudit.pipeline.fitting import FittedModel
from twinaudit.pipeline.plan import step
from twinaudit.pipeline.probability_checks import estimated_findings
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.segments import read_segments
from twinaudit.runs.steps import clearest_first
from twinaudit.spec.keys import Spec


@dataclass(frozen=True)
class Evidence:
    """The outputs that the findings are drawn from."""

    model: FittedModel
    scorers: Scorers
    scored: Sequence[Output]  # by block
    diagnostics: Output
    net: Output
    replicates: Output
    alternatives: Sequence[Output]
    matches: Output | None
    balls: Output
    adjusted: Output
    placebo: Output
    segments: Output | None = None
    comparable: Output | None = None
    controlled: Sequence[Output] = ()  # the regressions of the scores and of the recorded decision
    estimated: Output | None = None


@step("measure")
def measure(out: Writer, evidence: Evidence, spec: Spec) -> None:
    model, scorers, table, scm = evidence.model, evidence.scorers, evidence.model.table, evidence.model.load()

    def sums(output: Output) -> StratumSums:
        return output.file("sums.safetensors").tensors()

    findings = Findings(
        table.group_counts,
        scm,
        {name: Scale(**scorers.stored(name)["scale"]) for name in scorers.ready},
        table.favourable is not None,
        added(map(sums, evidence.scored)),
        sums(evidence.replicates),
        {"ot": sums(evidence.matches)} if evidence.matches else {},
        [name for name, entry in scorers.spec.models.items() if entry.column],
    )
    people, refused = clearest_first(block.file("people.parquet").frame() for block in evidence.scored)
    out.frame("people.parquet", people)
    out.bytes("model.safetensors", scm.to_bytes())
    balls = evidence.balls.file("balls.json").json()
    measures = findings.measures(list(dict.fromkeys(["transport", *spec.methods])), spec.min_group)
    adjusted, controlled = (
        evidence.adjusted.file("adjusted.json").json(),
        controlled_findings(evidence.controlled),
    )
    by_segment = controlled.pop("by_segment")
    found = {
        **adjusted,
        **controlled,
        "sensitivities": [*adjusted.get("sensitivities", []), *controlled["sensitivities"]],
        "measures": [*(each.state() for each in measures), *balls["measures"], *controlled["measures"]],
        "alternatives": [
            row
            for each in evidence.alternatives
            for row in findings.alternatives(sums(each), each.file("labels.json").json())
        ],
        "models": {name: _model(scorers, name) for name in scorers.ready},
        "groups": [
            {"group": g.levels, "n": g.n, "reference": g.is_reference, "assessed": g.n >= spec.min_group}
            for g in table.group_counts.groups
        ],
        "columns": [_column(model, spec, column) for column in scm.columns.values()],
        "estimated": estimated_findings(evidence.estimated, findings),
        "splits": findings.splits(),
        "densities": findings.densities(),
        "balls": balls["summary"],
        "diagnostics": {
            **evidence.diagnostics.file("diagnostics.json").json(),
            "overlap": findings.overlap(),
            "like_codes": [n for n, own in scm.columns.items() if getattr(own, "like_codes", False)] or None,
        },
        "metric_net": evidence.net.file("accuracy.json").json(),
        "people": {"found": refused, "listed": len(people)},
        "placebo": evidence.placebo.file("placebo.json").json(),
    }
    if evidence.segments:
        measures += map(Measure.from_state, controlled["measures"])
        regressed = [(number, Measure.from_state(state)) for number, state in by_segment]
        within = SegmentFindings(
            findings, measures, read_segments(evidence.segments), spec.min_group, regressed
        )
        found |= {
            "segments": [*map(asdict, within.rows())],
            "pooled_gaps": [*map(asdict, within.pooled_gaps())],
        }
    if evidence.comparable:
        found["comparable"] = evidence.comparable.file("matched.json").json()
    out.json("findings.json", found)


def _model(scorers: Scorers, name: str) -> dict[str, Any]:
    entry, stored, own = scorers.spec.models[name], scorers.stored(name), scorers.serialised.get(name)
    scale = stored["scale"]
    return {
        "kind": next(iter(entry.sources), "passed"),
        "sha256": own.value.sha256 if own else storage.content_hash(stored.get("logistic", entry.column)),
        "version": entry.version,
        "twin_scores_are_estimates": entry.column is not None,
        **{
            key: scale[key]
            for key in ("threshold", "higher_is_better", "probability", "decided_by", "spread")
        },
        "outside": stored["outside"],
    }


def _column(model: FittedModel, spec: Spec, column: Column) -> dict[str, Any]:
    name, sensitive = column.name, model.table.sensitive
    size = (
        len(column.grid)
        if isinstance(column, Ordered)
        else column.size
        if isinstance(column, Unordered)
        else None
    )
    role = "sensitive" if name in sensitive else "resolving" if name in model.resolving else None
    return {
        "name": name,
        "kind": column.kind,
        "inferred": name not in spec.columns and name not in sensitive,
        "values": size,
        "parents": model.graph.parents[name],
        "role": role or ("moved" if name in model.moved else "kept"),
        **{key: getattr(column, key, None) or None for key in ("special", "formula", "flags")},
    }
