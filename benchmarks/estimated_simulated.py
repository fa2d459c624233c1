"""Estimated groups in a simulated loan book with three races (tests/estimated_world.py).

    python -m benchmarks.estimated_simulated coverage [--seeds 200] [--rows 3000] [--apart 1.8]
    python -m benchmarks.estimated_simulated scale FOLDER [--millions 10] [--workers 2]

`coverage` tries the intervals of the measures without twins, on weighted rows, against a book of two million
whose races are known. `scale` is one whole audit, with the peak memory of its largest process.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import yaml
from sklearn.metrics import roc_auc_score

from tests import estimated_world as world
from tests.inline import gaps_alone
from twinaudit import Report

MILLION = 1_000_000


def true_figures(race):
    table, truth = world.simulate(2 * MILLION, 10**6)
    table = table.assign(
        score=world.score(table), race=truth.race, change=truth.twin_score - world.score(table)
    )
    own, white = (table[table.race == each] for each in (race, "White"))

    def mean(rows, values):
        return np.average(values, weights=rows.weight)

    rate, bar = (mean(rows, rows.score >= 0.5) for rows in (own, white))
    design = (
        pd.get_dummies(table.race, dtype=float).drop(columns="White").assign(income=table.income, one=1.0)
    )
    return {
        "selection_rate": rate,
        "reference_ratio": rate / bar,
        "impact_ratio": rate / bar,
        "odds_ratio": rate / (1 - rate) * (1 - bar) / bar,
        "smd": (mean(white, white.score) - mean(own, own.score))
        / np.cov(table.score, aweights=table.weight) ** 0.5,
        "auc": roc_auc_score(own.repaid, own.score, sample_weight=own.weight),
        "adjusted_gap": mean(own, own.change),
        "controlled_gap": -sm.WLS(table.score, design, table.weight).fit().params[race],
    }


def coverage(arguments):
    true, found = {race: true_figures(race) for race in world.RACES[1:]}, []
    roles = {
        "data": {"weight": "weight"},
        "outcome": {"column": "repaid", "favourable": 1},
        "controls": ["income"],
    }
    for seed in range(arguments.seeds):
        table = world.simulate(arguments.rows, seed, apart=arguments.apart)[0]
        spec = world.spec(graph=[], affected=None, seed=seed, **roles)
        with tempfile.TemporaryDirectory() as folder:
            rows = gaps_alone(spec, folder, data=table, models={"score": world.score})
        found += [
            {**row, "true": value}
            for row in rows
            if (value := true.get(row["group"].get("race"), {}).get(row["measure"])) is not None
        ]
    frame = pd.DataFrame(found).astype(dict.fromkeys(["value", "low", "high"], float))
    frame = frame.assign(covered=frame.true.between(frame.low, frame.high), bias=frame.value - frame.true)
    shown = {"intervals": ("low", "count"), **{name: (name, "mean") for name in ("true", "bias", "covered")}}
    print(frame.groupby("measure").agg(**shown).round(3))


def scale(arguments):
    (folder := arguments.folder / "table").mkdir(parents=True)
    changes = []
    for part in range(arguments.millions):
        table, truth = world.simulate(MILLION, part, recorded=0.1)
        table.assign(id=table.id + part * MILLION).to_parquet(folder / f"part-{part:03d}.parquet")
        changes.append((truth.twin_score - world.score(table))[truth.race == "Black"].mean())
    model = {"python": "tests.estimated_world:score", "folder": str(Path.cwd()), "version": 1}
    spec = world.spec(data={"path": "table", "id": "id"}, models={"score": model}, controls=["age"])
    (arguments.folder / "audit.yaml").write_text(yaml.safe_dump(spec))
    command = [
        sys.executable,
        "-m",
        "twinaudit",
        "run",
        "audit.yaml",
        "--out=run",
        f"--workers={arguments.workers}",
    ]
    start = time.monotonic()
    subprocess.run(command, cwd=arguments.folder, check=True, stdout=subprocess.DEVNULL)
    seconds, used = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} CPU-s, peak {used.ru_maxrss / 2**20:.2f} GiB"
    )
    gaps = Report(arguments.folder / "run").group("Black").query("measure.str.contains('cdp|_gap')")
    print(f"The true cdp is {np.mean(changes):.4f}.\n{gaps[['measure', 'value', 'low', 'high']].round(4)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "scale"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("estimated-scale"))
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--apart", type=float, default=world.APART, help="1.8 gives an AUC of 0.88")
    parser.add_argument("--millions", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    {"coverage": coverage, "scale": scale}[arguments.what](arguments)


if __name__ == "__main__":
    main()
