"""Run the flow's own tasks one after another in this process, which spares most tests a cluster."""

import json
import time
from pathlib import Path

from twinaudit import storage
from twinaudit.flows.audit import run_stages
from twinaudit.flows.request import Request
from twinaudit.pipeline import metric
from twinaudit.pipeline.step import TITLES


class InlineStages:
    def __init__(self, job, net=True):
        self.job, self.net, self.seconds = job, net, {}

    def submit(self, task, target, after=(), gpu=False, **parameters):
        if not self.net and task is metric.train_metric_net:
            storage.write_json(target, None)
        if not storage.exists(target):
            start = time.process_time()
            task(self.job, target, **parameters)
            self.seconds[TITLES[task].format(**parameters)] = time.process_time() - start
        return target

    def finish(self):
        pass


class Run:
    def __init__(self, folder, seconds):
        self.folder, self.seconds, self.ran = Path(folder), seconds, set(seconds)
        self.report = json.loads((self.folder / "report.json").read_text())

    def measure(self, model, group, name, method="transport"):
        wanted = (model, group, name)
        found = [m for m in self.report["measures"] if (m["model"], m["group"], m["measure"]) == wanted]
        (one,) = [m for m in found if m["method"] in (None, method)]
        return one


def audit_inline(spec, out, net=True, **options):
    """Without the `net`, which no measure uses, a small audit takes half the time."""
    request = Request.of(spec, out=out, device="cpu", **options)
    stages = InlineStages(request.job, net)
    try:
        run_stages(stages, request.job, request.serialised)
    finally:
        storage.remove(request.job.scratch)
    return Run(request.job.folder, stages.seconds)
