"""Audits on the in-process executor, with a record of the steps that ran."""

import json
from dataclasses import replace
from pathlib import Path

from twinaudit import storage
from twinaudit.pipeline.audit import run_audit
from twinaudit.pipeline.in_process import in_process
from twinaudit.pipeline.metric import train_metric_net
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
