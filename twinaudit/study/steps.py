"""The study's tasks: train the nets of one cell, and gather the results."""

from collections.abc import Sequence
from importlib.resources import files

import pandas as pd

from twinaudit import storage
from twinaudit.causal.rows import pick_device
from twinaudit.pipeline.job import versions
from twinaudit.pipeline.step import step
from twinaudit.study.experiment import Cell, run_cell
from twinaudit.study.page import study_page

_TABLES = {"adult": "adult.csv.gz", "compas": "compas.csv"}


class Study:
    """What to run and where it goes. Not a dataclass, which Prefect would copy for every task."""

    def __init__(self, folder: str, cells: Sequence[Cell], seeds: int, device: str) -> None:
        self.folder, self.cells, self.seeds, self.device = folder, cells, range(seeds), device
        self.results, self.page = f"{folder}/results.parquet", f"{folder}/study.html"

    def result(self, cell: Cell, seed: int) -> str:
        """Named by all that it depends on, so that a file which exists is never stale."""
        return f"{self.folder}/cells/{storage.digest(versions(), repr(cell), seed)}.json"


@step("train {name}")
def train_cell(job: Study, target: str, name: str, place: int, seeds: list[int]) -> str:
    """`target` is the last seed's result."""
    cell, table = job.cells[place], None
    if cell.data in _TABLES:
        table = pd.read_csv(str(files("twinaudit.data") / _TABLES[cell.data]))
    # On a mixed cluster, a worker with no card does its share on the CPU.
    for result in run_cell(cell, seeds, table, pick_device("cpu" if job.device == "cpu" else "auto")):
        storage.write_json(job.result(cell, result["seed"]), result)
    return target


@step("gather the results")
def gather_results(job: Study, target: str) -> str:
    rows = [storage.read_json(job.result(cell, seed)) for cell in job.cells for seed in job.seeds]
    results = pd.DataFrame(rows).astype(dict.fromkeys(("mcc", "norm_term", "published"), float))
    storage.write_frame(job.results, results)
    return storage.write_bytes(target, study_page(results).encode())
