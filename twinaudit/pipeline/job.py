"""One run's settings, and where each stage's output lives.

An output's name is a digest of everything that it depends on, so a file that exists is never stale.
What cannot be named by content goes to the run's scratch folder, which is removed at the end.
"""

import datetime
import hashlib
import os
import uuid
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import twinaudit
from twinaudit import storage
from twinaudit.fairness.groups import GroupCounts
from twinaudit.ingest.prepare import Prepared
from twinaudit.runs import run_folder
from twinaudit.spec.keys import Spec

LIBRARIES = ("torch", "numpy", "pandas", "pyarrow", "scipy", "statsmodels", "prefect", "distributed")
PAIR_BLOCKS = 2


@cache
def source_digest() -> str:
    root, found = Path(twinaudit.__file__).parent, hashlib.sha256()
    for package in (
        "causal",
        "metric",
        "fairness",
        "repair",
        "spec",
        "ingest",
        "scorers",
        "runs",
        "pipeline",
    ):
        for file in sorted((root / package).glob("*.py")):
            found.update(file.read_bytes())
    return found.hexdigest()[:12]


@cache
def versions() -> dict[str, str]:
    return {
        "twinaudit": twinaudit.__version__,
        "source": source_digest(),
        **{n: version(n) for n in LIBRARIES},
    }


class Job:
    """Not a dataclass, which Prefect would walk and copy for every task."""

    def __init__(self, spec: Spec, folder: str, device: str, use_cache: bool, day: datetime.date) -> None:
        self.spec, self.folder, self.device, self.day = spec, folder, device, day
        self.token = uuid.uuid4().hex
        self.scratch = run_folder.scratch_for(folder, self.token)
        self.cache = run_folder.cache_for(folder) if use_cache else self.scratch
        self.code = storage.digest(versions())  # a worker's build of torch may differ from ours
        self.block_rows = int(os.environ.get("TWINAUDIT_BLOCK_ROWS", 1_000_000))
        self.data_hash = ""
        self.scorer_hashes: dict[str, str] = {}
        self.table_in_memory = False

    @property
    def failure(self) -> str:
        """The full text of an error that quotes the table, which Prefect must not see."""
        return f"{run_folder.cache_for(self.folder)}/failures/{self.token}.txt"

    @property
    def marker(self) -> str:
        """A worker that sees this file sees the same storage as we do."""
        return f"{self.scratch}/marker"

    @cached_property
    def table(self) -> str:
        spec = self.spec.model_dump(include={"data", "sensitive", "outcome", "columns", "seed"})
        del spec["data"]["path"], spec["data"]["sha256"]
        # The file's ending decides how it is read.
        ending = self.spec.data.path.rpartition("/")[2].partition(".")[2]
        key = storage.digest(
            self.code, self.data_hash, ending, spec, sorted(self.spec.graph_columns), self.block_rows
        )
        return f"{self.cache}/table/{key}"

    @property
    def columns(self) -> str:
        return f"{self.table}/columns.json"

    @cached_property
    def prepared(self) -> Prepared:
        return Prepared.load(self.table)

    @cached_property
    def group_counts(self) -> GroupCounts:
        return GroupCounts(self.prepared.strata, self.prepared.reference)

    @cached_property
    def parents(self) -> dict[str, tuple[str, ...]]:
        """Of each column that has a mechanism, in causal order."""
        graph = self.spec.causal_graph
        return {name: parents for name, parents in graph.parents.items() if name not in self.spec.sensitive}

    @cached_property
    def moved(self) -> list[str]:
        return self.spec.causal_graph.descendants(self.spec.sensitive, held=self.spec.resolving)

    @property
    def blocks(self) -> range:
        return range(len(self.prepared.blocks))

    @property
    def comparators(self) -> list[str]:
        return [method for method in ("additive", "quantile") if method in self.spec.methods]

    def fit(self, column: str) -> str:
        described = [(name, self.spec.columns.get(name)) for name in (column, *self.parents[column])]
        return self._file("fit", "safetensors", described, sorted(self.spec.sensitive))

    def refits(self, column: str) -> str:
        return self._file("refits", "safetensors", self.fit(column), column in self.moved)

    def comparator(self, method: str) -> str:
        return self._file(method, "safetensors", self.model)

    def transported(self, column: str, block: int) -> str:
        return self._file("transport", "safetensors", self._lineage[column], self.prepared.reference, block)

    def twins(self, block: int) -> str:
        return self._file("twins", "parquet", self.model, self.prepared.reference, block)

    def pairs(self, block: int) -> str:
        return self._file("pairs", "parquet", self.model, self.spec.radius, block)

    @cached_property
    def model(self) -> str:
        fits = [self.fit(column) for column in self.parents]
        return self._file("model", "safetensors", fits, self.spec.resolving, list(self.spec.sensitive))

    @property
    def metric_net(self) -> str:
        return self._file("net", "json", self.pairs(0))

    @property
    def diagnostics(self) -> str:
        return self._file("diagnostics", "json", self.model, self.prepared.reference)

    def scorer(self, name: str) -> str:
        entry = self.spec.models[name]
        nodes = [self.spec.causal_graph.columns, list(self.spec.sensitive), self.spec.columns]
        parts = (entry.model_dump(exclude={"gate"}), self.scorer_hashes.get(name), self.spec.outcome, nodes)
        return self._file("scorer", "json", *parts, passing=not self._is_named_by_content(name))

    def scored(self, stage: str, ending: str, *parts: object) -> str:
        """The output of a stage that calls the scorers."""
        passing = not all(map(self._is_named_by_content, self.spec.models))
        return self._file(stage, ending, self._scoring, *parts, passing=passing)

    def tally(self, block: int) -> str:
        return self.scored("tally", "safetensors", self.spec.methods, block)

    @property
    def replicates(self) -> str:
        return self.scored("replicates", "safetensors")

    @property
    def alternatives(self) -> str:
        return self.scored("alternatives", "json", self.spec.other_graphs, self.spec.columns)

    @property
    def matches(self) -> str:
        return self.scored("ot", "safetensors")

    @property
    def balls(self) -> str:
        return self.scored("balls", "json", self.spec.radius, self.spec.epsilon)

    @property
    def comparable(self) -> str:
        return self.scored("comparable", "parquet", self.metric_net, self.spec.data.id)

    @property
    def findings(self) -> str:
        inputs = (self.tally(0), self.alternatives, self.balls, self.comparable)
        return self.scored("findings", "json", *inputs, self.spec.min_group)

    @property
    def is_measured(self) -> bool:
        """Whether an earlier run left the findings, so that little but the report remains to be done."""
        return storage.exists(self.columns) and storage.exists(self.findings)

    @cached_property
    def _scoring(self) -> str:
        scorers = [(name, self.scorer(name)) for name in self.spec.models]
        return self._digest(self.model, self.prepared.reference, scorers, self.spec.data.id)

    @cached_property
    def _lineage(self) -> dict[str, str]:
        """Each moved column's twins depend on its own mechanism and on those of its moved ancestors."""
        keys: dict[str, str] = {}
        for column in self.moved:
            keys[column] = self._digest(
                self.fit(column), [keys.get(parent) for parent in self.parents[column]]
            )
        return keys

    def _is_named_by_content(self, name: str) -> bool:
        """Code can read anything, so only its owner can say that it is the same as before."""
        entry = self.spec.models[name]
        if entry.averages:
            return self._is_named_by_content(entry.averages)
        return entry.version is not None or entry.sources not in ([], ["python"])

    def _digest(self, *parts: Any) -> str:
        """Earlier outputs count by their names within the cache, so that the cache can be moved."""

        def within(part: Any) -> Any:
            if isinstance(part, list | tuple):
                return [within(each) for each in part]
            return part.removeprefix(self.cache) if isinstance(part, str) else part

        return storage.digest(within(parts))

    def _file(self, stage: str, ending: str, *parts: Any, passing: bool = False) -> str:
        key = self._digest(self.code, self.prepared.digest, self.spec.seed, self.device, parts)
        return f"{self.scratch if passing else self.cache}/{stage}/{key}.{ending}"


def beside(output: str, ending: str) -> str:
    """A stage's further file. It is written first, since the named output says that the stage is done."""
    return f"{output.rpartition('.')[0]}.{ending}"
