"""CPU seconds of whole audits, by step: german-age, and tables of 10 and 100 columns under LightGBM.

    python benchmarks/wide.py [german-age 10 100] [--rows 50000] [--workers N] [--beside CHECKOUT]

Each audit runs in a fresh process, from an empty cache, on one thread. With `--workers` it runs on Prefect,
and only the wall time is known. `--beside` repeats each audit with another checkout's code.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def wide_table(columns: int, rows: int) -> pd.DataFrame:
    """Numbers, amounts, counts and flags, each with up to three causes. The first fifth are unaffected."""
    rng = np.random.default_rng(0)
    s, latent, table = rng.random(rows) < 0.4, list[np.ndarray](), {}
    for k in range(columns):
        z = rng.standard_normal(rows) - 0.3 * s * (k >= columns // 5 and k % 3 > 0)
        for cause in rng.choice(k, min(k, 3), replace=False):
            z += 0.35 * (np.tanh(latent[cause]) if cause % 2 else latent[cause])
        latent.append(z)
        table[f"x{k}"] = (z, np.exp(9 + z / 2).round(), z, np.floor(np.exp(z / 2)), 1 * (z > 0.5))[k % 5]
    merit = rng.normal(size=columns) / np.sqrt(np.arange(1, columns + 1)) @ latent
    repaid = 2 * merit / merit.std() + rng.logistic(size=rows) > 0
    return pd.DataFrame({"s": np.where(s, "b", "a"), **table, "y": 1 * repaid})


def wide_audit(columns: int, rows: int, needs_graph: bool) -> dict[str, Any]:
    """The arguments of `audit`. Code that needs a graph gets the full one that no graph stands for."""
    from lightgbm import LGBMClassifier

    table, names = wide_table(columns, rows), [f"x{k}" for k in range(columns)]
    model = LGBMClassifier(n_jobs=1, random_state=0, verbose=-1).fit(table[names], table.y)
    kept = columns // 5
    graph = [f"{', '.join(['s', *names[:k]])} -> {names[k]}" for k in range(kept, columns)]
    spec = {
        "version": 1,
        "name": f"wide-{columns}",
        "data": {"path": "table.parquet"},
        "sensitive": {"s": "a"},
        "outcome": {"column": "y", "favourable": 1},
        **({"graph": graph} if needs_graph else {"unaffected": names[:kept]}),
        "models": {"boosted": {}},
        "limits": {"cdp": 0.05, "flip_rate": 0.1},
    }
    return {"spec": spec, "data": table, "models": {"boosted": model}}


def measure(case: str, rows: int, workers: int | None) -> dict[str, Any]:
    """One audit in this process. Importing the package and fitting the model are not timed."""
    seconds: Counter[str] = Counter()

    def timed(step: Any) -> None:
        start = time.process_time()
        step.run()
        seconds[step.title] += time.process_time() - start

    if current := Path("twinaudit/launch.py").exists():
        from twinaudit import launch

        launch.in_process = partial(launch.in_process, run=timed)
        run = partial(launch.audit, workers=workers, device="cpu")
    else:  # the first release runs in one process only in its tests
        from tests.inline import audit_inline as run
    arguments = wide_audit(int(case), rows, not current) if case.isdigit() else {"spec": case}
    with tempfile.TemporaryDirectory() as folder:
        cpu, wall = time.process_time(), time.monotonic()
        result = run(out=f"{folder}/run", **arguments)
        cpu, wall = time.process_time() - cpu, time.monotonic() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"cpu": cpu, "wall": wall, "peak": peak, "steps": seconds if current else result.seconds}


def report(case: str, checkout: Path, rows: int, workers: int | None) -> float:
    """Print one audit's times, and return its CPU seconds, or its wall time if it had workers."""
    command = [sys.executable, str(Path(__file__).resolve()), case, f"--rows={rows}", "--child"]
    command += [f"--workers={workers}"] if workers else []
    environment = {**os.environ, "PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, cwd=checkout, env=environment, stdout=subprocess.PIPE, check=True).stdout
    found, title = json.loads(output.splitlines()[-1]), f"{case} columns" if case.isdigit() else case
    here = "" if workers else f", {found['cpu']:.1f} s of CPU, {found['peak']:.1f} GiB"
    print(f"{title} at {checkout}: {found['wall']:.1f} s{here}")
    kinds: Counter[str] = Counter()
    for step, seconds in found["steps"].items():
        kinds[re.sub(r"\bx?\d+\b", "…", step)] += seconds
    for kind, seconds in kinds.most_common(14):
        print(f"  {seconds:7.1f}  {kind}", flush=True)
    return float(found["wall" if workers else "cpu"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["german-age", "10", "100"], help="a name, or a width")
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options.cases[0], options.rows, options.workers)))
        return
    times = {}
    for case in options.cases:
        times[case] = report(case, Path(__file__).resolve().parents[1], options.rows, options.workers)
        if options.beside:
            other = report(case, options.beside.resolve(), options.rows, None)
            print(f"{case}: {times[case] / other:.2f} of the other checkout's time")
    if len(widths := sorted(filter(str.isdigit, times), key=int)) > 1:
        few, many = widths[0], widths[-1]
        print(f"{many} columns take {times[many] / times[few]:.1f} times as long as {few}")


if __name__ == "__main__":
    main()
