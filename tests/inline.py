"""Audits on the in-process executor, with a record of the steps that ran."""

import json
from dataclasses import replace
from pathlib import Path

from twinaudit import storage
from twinaudit.fairness.findings import Findings
from twinaudit.fairness.intervals import Estimate
from twinaudit.fairness.measures import Measure
from twinaudit.fairness.scoring import Scale
from twinaudit.fairness.sums import added
from twinaudit.pipeline.audit import make_table, plan_audit, run_audit
from twinaudit.pipeline.controlling import controlled_findings
from twinaudit.pipeline.estimated import with_estimated_groups
from twinaudit.pipeline.in_process import in_process
from twinaudit.pipeline.metric import train_metric_net
from twinaudit.pipeline.plan import Plan
from twinaudit.pipeline.request import Request


class Run:
    def __init__(self, folder, ran=()):
        self.folder, self.ran = Path(folder), set(ran)
        self.report = json.loads((self.folder / "report.json").read_text())

    def measure(self, model, group, name, method="transport"):
        wanted = (model, group, name)
        found = [m for m in self.report["measures"] if (m["model"], m["group"], m["measure"]) == wanted]
        (one,) = [m for m in found if m["method"] in (None, method)]
        return one


def audit_inline(spec, out, net=True, run=run_audit, **options):
    """Without the `net`, which no measure uses, a small audit takes half the time."""
    request, ran = Request.of(spec, out=out, device="cpu", **options), []

    def run_step(step):
        if step.function is train_metric_net and not net:
            step = replace(step, function=lambda out, **_: out.json("accuracy.json", None))
        step.run()
        ran.append(step.title)

    try:
        run(request, in_process(lambda *_: None, run_step))
    finally:
        storage.remove(request.scratch)
    return Run(request.folder, ran)


def gaps_alone(spec, out, **options):
    """The rows of an audit's `measures`, from only the steps that its gaps and their intervals rest on."""
    request = Request.of(spec, out=out, device="cpu", no_cache=True, **options)
    plan, spec = Plan(request.cache, request.scratch, in_process(lambda *_: None)), request.spec
    prepared = with_estimated_groups(plan, spec, make_table(plan, request))
    run = plan_audit(plan, request, spec, prepared, request.serialised)
    found = plan.steps[run.findings.key].arguments["evidence"]
    plan.make(*found.scored, found.replicates, found.adjusted, *found.controlled)
    table, replicates = (
        added(each.file("sums.safetensors").tensors() for each in outputs)
        for outputs in (found.scored, [found.replicates])
    )
    scales = {name: Scale(**found.scorers.stored(name)["scale"]) for name in spec.models}
    scm, classes = found.model.for_twins().load(), prepared.table.favourable is not None
    findings = Findings(prepared.table.group_counts, scm, scales, classes, table, replicates)
    measures = findings.measures(["transport"], spec.min_group) + [
        Measure(row["model"], row["group"], None, "adjusted_gap", Estimate(**row["score"]), row["n"])
        for row in found.adjusted.file("adjusted.json").json()["adjustments"]
    ]
    measures += map(Measure.from_state, controlled_findings(found.controlled)["measures"])
    return [measure.row() for measure in measures]
