"""Gather the findings, apply the limits, and put the finished run in its folder."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

from twinaudit import storage
from twinaudit.causal.columns import Column, Ordered, Unordered
from twinaudit.fairness.findings import Findings
from twinaudit.fairness.ruling import rule
from twinaudit.fairness.scoring import Scale
from twinaudit.fairness.sums import added
from twinaudit.pipeline.job import PAIR_BLOCKS, Job, beside, versions
from twinaudit.pipeline.reading import device_for, read_scm, read_tensors
from twinaudit.pipeline.step import step
from twinaudit.report.page import render_page
from twinaudit.report.results import highest_rates
from twinaudit.report.sentences import reversed_directions
from twinaudit.runs import run_folder
from twinaudit.runs.history import changes_since_last
from twinaudit.runs.steps import clearest_first
from twinaudit.spec.keys import Spec
from twinaudit.spec.loading import dump_spec


@step("measure")
def measure(job: Job, target: str) -> str:
    spec, scm, device = job.spec, read_scm(job), device_for(job)
    scorers = {name: storage.read_json(job.scorer(name)) for name in spec.models}
    findings = Findings(
        job.group_counts,
        scm,
        {name: Scale(**stored["scale"]) for name, stored in scorers.items()},
        job.prepared.favourable is not None,
        added(read_tensors(job.tally(block), device) for block in job.blocks),
        read_tensors(job.replicates, device),
        {"ot": read_tensors(job.matches, device)} if "ot" in spec.methods else {},
        [name for name, entry in spec.models.items() if entry.column],
    )
    people, refused = clearest_first(
        storage.read_frame(beside(job.tally(block), "people.parquet")) for block in job.blocks
    )
    storage.write_frame(beside(target, "parquet"), people)
    storage.write_bytes(job.model, scm.to_bytes())
    balls, stressed = (
        storage.read_json(job.balls),
        read_tensors(beside(job.alternatives, "safetensors"), device),
    )
    measures = findings.measures(list(dict.fromkeys(["transport", *spec.methods])), spec.min_group)
    found = {
        "measures": [*(each.state() for each in measures), *balls["measures"]],
        "alternatives": findings.alternatives(stressed, storage.read_json(job.alternatives)),
        "models": {name: _model(job, name, stored) for name, stored in scorers.items()},
        "groups": [
            {"group": g.levels, "n": g.n, "reference": g.is_reference, "assessed": g.n >= spec.min_group}
            for g in job.group_counts.groups
        ],
        "columns": [_column(job, column) for column in scm.columns.values()],
        "splits": findings.splits(),
        "densities": findings.densities(),
        "balls": balls["summary"],
        "diagnostics": {**storage.read_json(job.diagnostics), "overlap": findings.overlap()},
        "metric_net": storage.read_json(job.metric_net),
        "people": {"found": refused, "listed": len(people)},
    }
    return storage.write_json(target, found)


def _model(job: Job, name: str, stored: dict[str, Any]) -> dict[str, Any]:
    entry, scale = job.spec.models[name], stored["scale"]
    return {
        "kind": next(iter(entry.sources), "passed"),
        "sha256": job.scorer_hashes.get(name) or storage.content_hash(stored.get("logistic", entry.column)),
        "version": entry.version,
        "twin_scores_are_estimates": entry.column is not None,
        **{key: scale[key] for key in ("threshold", "higher_is_better", "probability")},
        "outside": stored["outside"],
    }


def _column(job: Job, column: Column) -> dict[str, Any]:
    name, spec = column.name, job.spec
    size = (
        len(column.grid)
        if isinstance(column, Ordered)
        else column.size
        if isinstance(column, Unordered)
        else None
    )
    role = "sensitive" if name in spec.sensitive else "resolving" if name in spec.resolving else None
    return {
        "name": name,
        "kind": column.kind,
        "inferred": name not in spec.columns and name not in spec.sensitive,
        "values": size,
        "parents": spec.causal_graph.parents[name],
        "role": role or ("moved" if name in job.moved else "kept"),
    }


@step("write the report")
def write_report(job: Job, target: str) -> str:
    return publish(job, target, job.spec, dict, {})


def publish(
    job: Job,
    target: str,
    stated: Spec,
    amended: Callable[[dict[str, Any]], dict[str, Any]],
    files: Mapping[str, str],
) -> str:
    """`stated` is the spec that would make this run again. A flow may amend the report, and add files."""
    stored_spec = dump_spec(_replayable(job, stated))
    report = amended(_report(job, stored_spec))
    report["changes"] = changes_since_last(job.folder, report, stored_spec)
    page = render_page(report)
    with run_folder.claimed(job.folder, job.token):
        run_folder.copy_into(job.folder, {**_files(job), **files})
        storage.write_bytes(f"{job.folder}/{run_folder.SPEC}", stored_spec.encode())
        storage.write_bytes(f"{job.folder}/{run_folder.PAGE}", page.encode())
        return storage.write_json(target, report)


def _report(job: Job, stored_spec: str) -> dict[str, Any]:
    spec, prepared, findings = job.spec, job.prepared, storage.read_json(job.findings)
    limits = spec.limits.model_dump(exclude_none=True)
    gated = [name for name, entry in spec.models.items() if entry.gate]
    ruling = rule(findings, limits, spec.min_group, gated, spec.unaffected)
    changed = spec.data.sha256 not in (None, prepared.sha256)
    return {
        "schema_version": run_folder.SCHEMA_VERSION,
        "name": spec.name,
        "verdict": ruling["verdict"],
        "rows": {**prepared.rows},
        "unknown": prepared.unknown,
        "reference": prepared.reference,
        "notes": spec.notes,
        "warnings": [
            "The data differ from those of the run that stored this spec: their hash is not the same."
        ]
        * changed
        + reversed_directions(ruling),
        "settings": {
            **spec.model_dump(
                include={"methods", "radius", "epsilon", "min_group", "resolving", "unaffected", "seed"}
            ),
            "limits": limits,
            "id": spec.data.id,
            "weight": spec.data.weight,
            "outcome": spec.outcome and {"column": spec.outcome.column, "favourable": prepared.favourable},
        },
        **{key: value for key, value in findings.items() if key != "alternatives"},
        **ruling,
        "highest_rates": highest_rates({**findings, **ruling}),
        "record": {
            "run": job.token,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
            "date": job.day.isoformat(),
            "data_sha256": prepared.sha256,
            "spec_sha256": storage.content_hash(stored_spec),
            "seed": spec.seed,
            "device": job.device,
            "versions": versions(),
        },
    }


def _replayable(job: Job, spec: Spec) -> Spec:
    """A table that came from memory has no path, so a replay must be given one."""
    path = "(passed from Python)" if job.table_in_memory else job.spec.data.path
    data = job.spec.data.model_copy(update={"path": path, "sha256": job.prepared.sha256})
    return spec.model_copy(update={"data": data})


def _files(job: Job) -> dict[str, str]:
    files = {
        run_folder.MODEL: job.model,
        "people.parquet": beside(job.findings, "parquet"),
        "comparable.parquet": job.comparable,
        "witnesses.parquet": beside(job.balls, "parquet"),
    }
    if storage.read_json(job.metric_net):
        files[run_folder.METRIC_NET] = beside(job.metric_net, "safetensors")
    for block in job.blocks:
        files[f"twins/part-{block:05d}.parquet"] = job.twins(block)
        files[f"steps/part-{block:05d}.parquet"] = beside(job.tally(block), "parquet")
    return files | {f"pairs/part-{block:05d}.parquet": job.pairs(block) for block in range(PAIR_BLOCKS)}
