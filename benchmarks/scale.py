"""Time and memory of whole audits, from a million rows to ten million and from 10 columns to 40.

    python -m benchmarks.scale FOLDER [--parts small large alone wide] [--small DIR] [--large DIR]

Each audit is `twinaudit run` from an empty cache, with a Python scorer and a Prefect server that is
already up. FOLDER takes about 7 GB. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
import psutil
import pyarrow.dataset
import yaml

from twinaudit.flows.services import Service, local_server

EDGES = ["s, age -> x1", "s, x1 -> x2", "age, x2 -> x3"]
SCORER = """
import numpy as np

def predict(table):
    return 1 / (1 + np.exp(0.5 - 0.4 * table.filter(regex="^x").sum(axis=1)))
"""


def write_tall(folder: Path, rows: int) -> None:
    """A root, and three moved columns whose spread depends on their parents."""
    folder.mkdir(parents=True)
    for start in range(0, rows, 1_000_000):
        rng = np.random.default_rng(start)
        s, (age, z1, z2, z3) = rng.random(1_000_000) > 0.4, rng.standard_normal((4, 1_000_000))
        x1 = 0.7 * s + 0.4 * age + (0.7 + 0.4 * s) * z1
        x2 = 0.8 * x1 + 0.4 * s + (0.9 + 0.5 * np.tanh(x1)) * z2
        x3 = np.exp(0.25 * age + 0.5 * np.arctan(x2) + 0.35 * z3)
        part = pd.DataFrame({"s": np.where(s, "b", "a"), "age": age, "x1": x1, "x2": x2, "x3": x3})
        part.to_csv(folder / "table.csv", mode="a", header=not start, index=False)
    (folder / "edges.txt").write_text("\n".join(EDGES))


def write_wide(folder: Path, columns: int, rows: int = 5000) -> None:
    """A chain, in which each column has the attribute and the column before it as parents."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    s, table, last = rng.random(rows) > 0.4, {}, np.zeros(rows)
    for k in range(columns):
        table[f"x{k}"] = last = 0.1 * s - 0.5 * np.tanh(last) + rng.standard_normal(rows)
    pd.DataFrame({"s": np.where(s, "b", "a"), **table}).to_csv(folder / "table.csv", index=False)
    (folder / "edges.txt").write_text(
        "\n".join(["s -> x0", *(f"s, x{k - 1} -> x{k}" for k in range(1, columns))])
    )


@dataclass
class Timing:
    folder: Path
    seconds: float
    cpu: float  # of every process, the server's included
    peak: int  # bytes, of the largest process
    tasks: Counter[str]  # CPU-seconds inside the tasks, by kind

    @property
    def outside_tasks(self) -> float:
        return 1 - self.tasks.total() / self.cpu


class Bench:
    def __init__(self, folder: Path, server: Service) -> None:
        self.folder, self.api, self.server = (
            folder,
            server.healthy_address(),
            psutil.Process(server.process.pid),
        )
        (folder / "scoring.py").write_text(SCORER)

    def audit(self, name: str, data: Path, workers: int, after: Timing | None = None) -> Timing:
        """With `after`, that run is repeated with another limit."""
        spec = {
            "version": 1,
            "name": name,
            "data": {"path": str(data / "table.csv")},
            "sensitive": {"s": "b"},
            "graph": (data / "edges.txt").read_text().strip().splitlines(),
            "models": {"score": {"python": "scoring:predict", "version": 1}},
            "limits": {"cdp": 0.1 if after else 0.05},
        }
        (self.folder / "audit.yaml").write_text(yaml.safe_dump(spec))
        if not after:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        out = after.folder.with_name("again") if after else self.folder / name / "run"
        flags = [str(self.folder / "audit.yaml"), f"--out={out}", f"--workers={workers}"]
        timing = Timing(out, *self._watch([sys.executable, "-m", "twinaudit", "run", *flags]), self._tasks())
        print(
            f"{name}: {timing.seconds:.1f} s, {timing.cpu:.0f} CPU-s, "
            f"{timing.outside_tasks:.1%} outside tasks, "
            f"largest process {timing.peak / 2**30:.2f} GiB\n  "
            + ", ".join(f"{kind} {seconds:.1f}" for kind, seconds in timing.tasks.most_common()),
            flush=True,
        )
        return timing

    def checking(self) -> float:
        """The last audit's CPU-seconds that are ours but in no task.

        The command imports torch and the library and checks the input; the cluster imports them again.
        """
        script = (
            "import gc, time; gc.set_threshold(100_000); from twinaudit.pipeline.request import Request;"
            "imports = time.process_time(); Request.of('audit.yaml'); print(time.process_time() + imports)"
        )
        return float(subprocess.check_output([sys.executable, "-c", script], cwd=self.folder))

    def _watch(self, command: list[str]) -> tuple[float, float, int]:
        start, idle = time.perf_counter(), sum(self.server.cpu_times()[:2])
        run = psutil.Popen(command, env=os.environ | {"PREFECT_API_URL": self.api}, stdout=subprocess.DEVNULL)
        cpu, peak = {}, 0
        while run.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in [self.server, run, *run.children(recursive=True)]:
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    # The kernel's own high-water mark, which no sampling can miss.
                    highest = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    peak = max(peak, int(highest[1]) * 1024 if highest else 0)
            time.sleep(0.25)
        if run.returncode:
            sys.exit(f"The audit exited with {run.returncode}.")
        return time.perf_counter() - start, sum(cpu.values()) - idle, peak

    def _tasks(self) -> Counter[str]:
        time.sleep(2)  # the server stores task states in batches
        (run,) = self._post("flow_runs", sort="START_TIME_DESC", limit=1)
        tasks = self._all("task_runs", flow_runs={"id": {"any_": [run["id"]]}})
        kinds = {task["id"]: task["name"].partition(" ")[0] for task in tasks}
        found = Counter[str]()
        for log in self._all("logs", logs={"flow_run_id": {"any_": [run["id"]]}}):
            if used := re.match(r"Used ([\d.]+) CPU-seconds", log["message"]):
                found[kinds[log["task_run_id"]]] += float(used[1])  # type: ignore[assignment]
        return found

    def _all(self, kind: str, **query: Any) -> list[Any]:
        found: list[Any] = []
        for offset in count(0, 200):
            if not (page := self._post(kind, offset=offset, limit=200, **query)):
                break
            found += page
        return found

    def _post(self, kind: str, **query: Any) -> Any:
        return httpx.post(f"{self.api}/{kind}/filter", json=query, timeout=60).raise_for_status().json()


def rows_with_a_twin(run: Timing) -> float:
    """The share of the table's rows that appear in `twins/` at the reference level, with no gap."""
    seen = np.zeros(json.loads((run.folder / "report.json").read_text())["rows"]["read"], bool)
    for batch in pyarrow.dataset.dataset(run.folder / "twins").to_batches():
        twins = batch.to_pandas().dropna()
        seen[twins["_row"][twins["s"] == "b"]] = True
    return float(seen.mean())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parts = ["small", "large", "alone", "wide"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    for size in ("small", "large"):
        parser.add_argument(
            f"--{size}", type=Path, help="a folder with table.csv and edges.txt, in place of ours"
        )
    options = parser.parse_args()
    folder, missed = options.folder.resolve(), []
    folder.mkdir(parents=True, exist_ok=True)

    def data(given: Path | None, write: Any, size: int) -> Path:
        place = given.resolve() if given else folder / f"table-{size}"
        if not given and not (place / "edges.txt").exists():
            shutil.rmtree(place, ignore_errors=True)
            write(place, size)
        return place

    def target(name: str, value: float, low: float = 0, high: float = np.inf) -> None:
        missed.append(not low <= value <= high)
        bound = f"at least {low:g}" if low else f"at most {high:g}"
        print(f"  {'MISSED' if missed[-1] else 'met'}: {name} {value:.3f}, {bound}", flush=True)

    with local_server() as server:
        bench, small, large = Bench(folder, server), None, None
        if "small" in options.parts:
            small = bench.audit("small", table := data(options.small, write_tall, 10**6), 2)
            again = bench.audit("limits only", table, 2, after=small)
            target("rerun over first run", again.seconds / small.seconds, high=0.25)
        if "large" in options.parts:
            large = bench.audit("large", data(options.large, write_tall, 10**7), 2)
            target("minutes", large.seconds / 60, high=10)
            target("GiB in one process", large.peak / 2**30, high=2)
            target("share of rows with a twin", rows_with_a_twin(large), low=1)
            target(
                "Prefect's and Dask's share", large.outside_tasks - bench.checking() / large.cpu, high=0.15
            )
            if small:
                target("large over small", large.seconds / small.seconds, high=11)
        if "alone" in options.parts:
            alone = bench.audit("one worker", data(options.large, write_tall, 10**7), 1)
            if large:
                target("one worker over two", alone.seconds / large.seconds, low=1.6)
        if "wide" in options.parts:
            ten, forty = (bench.audit(f"{n} columns", data(None, write_wide, n), 2) for n in (10, 40))
            fits = [run.tasks["fit"] for run in (ten, forty)]
            target("cost of a column's fits, at 40 over at 10", fits[1] / fits[0] / 4, high=1.25)
    sys.exit(any(missed))


if __name__ == "__main__":
    main()
