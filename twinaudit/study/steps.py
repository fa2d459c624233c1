"""The study's tasks: train the nets of one condition, and gather the results."""

from collections.abc import Sequence
from importlib.resources import files

import pandas as pd

from twinaudit import storage
from twinaudit.causal.rows import pick_device
from twinaudit.pipeline.job import versions
from twinaudit.pipeline.step import step
from twinaudit.study.experiment import Condition, run_condition
from twinaudit.study.page import study_page

_TABLES = {"adult": "adult.csv.gz", "compas": "compas.csv"}


class Study:
    """What to run and where it goes. Not a dataclass, which Prefect would copy for every task."""

    def __init__(self, folder: str, conditions: Sequence[Condition], seeds: int, device: str) -> None:
        self.folder, self.conditions, self.seeds, self.device = folder, conditions, range(seeds), device
        self.results, self.page = f"{folder}/results.parquet", f"{folder}/study.html"

    def result(self, condition: Condition, seed: int) -> str:
        """Named by all that it depends on, so that a file which exists is never stale."""
        return f"{self.folder}/conditions/{storage.digest(versions(), repr(condition), seed)}.json"


@step("train {name}")
def train_condition(job: Study, target: str, name: str, place: int, seeds: list[int]) -> str:
    """`target` is the last seed's result."""
    condition, table = job.conditions[place], None
    if condition.data in _TABLES:
        table = pd.read_csv(str(files("twinaudit.data") / _TABLES[condition.data]))
    # On a mixed cluster, a worker with no card does its share on the CPU.
    for result in run_condition(
        condition, seeds, table, pick_device("cpu" if job.device == "cpu" else "auto")
    ):
        storage.write_json(job.result(condition, result["seed"]), result)
    return target


@step("gather the results")
def gather_results(job: Study, target: str) -> str:
    rows = [
        storage.read_json(job.result(condition, seed)) for condition in job.conditions for seed in job.seeds
    ]
    results = pd.DataFrame(rows).astype(dict.fromkeys(("mcc", "norm_term", "published"), float))
    storage.write_frame(job.results, results)
    return storage.write_bytes(target, study_page(results).encode())
