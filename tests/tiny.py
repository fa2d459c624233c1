"""One small audit, which the tests of operations share so that they also share its cache."""

import json
from pathlib import Path

import pandas as pd
import yaml

from tests.worlds import WORLDS, simulate

PERSON = "person-"  # how every id starts

# A file beside the scorers lets a test hold it, or kill its worker, in the middle of a task.
SCORERS = """
import os, signal, sys, time
import numpy as np

HERE = os.path.dirname(__file__)

def predict(table):
    return 1 / (1 + np.exp(-table["x1"]))

def _is_scoring_a_block():
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "score_block":
        frame = frame.f_back
    return frame is not None

def held(table):
    while os.path.exists(f"{HERE}/hold") and _is_scoring_a_block():
        open(f"{HERE}/holding", "w").close()
        time.sleep(0.1)
    return predict(table)

def fatal(table):
    if os.path.exists(f"{HERE}/kill") and _is_scoring_a_block():
        os.remove(f"{HERE}/kill")
        os.kill(os.getpid(), signal.SIGKILL)
    return predict(table)

def indiscreet(table):
    raise ValueError(f"cannot score {table['id'].iloc[0]}")
"""


def table(seed=0):
    rows, _ = simulate(WORLDS["linear"], 300, seed)
    return rows.assign(id=[f"{PERSON}{row}" for row in rows.index])


def write_spec(folder, scorer="predict", version=1, file="audit.yaml", **changes):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "table.csv").exists():
        table().to_csv(folder / "table.csv", index=False)
        (folder / "scoring.py").write_text(SCORERS)
    spec = {
        "version": 1,
        "name": "tiny",
        "data": {"path": "table.csv", "id": "id"},
        "sensitive": {"s": "b"},
        "graph": ["s -> x1"],
        "models": {"score": {"python": f"scoring:{scorer}", "version": version}},
        "limits": {"cdp": 0.05},
    }
    (folder / file).write_text(yaml.safe_dump(spec | changes, sort_keys=False))
    return folder / file


def report_in(folder):
    return json.loads((Path(folder) / "report.json").read_text())


def assert_same_measures(report, other):
    ours, theirs = (pd.DataFrame(each["measures"]) for each in (report, other))
    assert len(ours) > 10
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9, atol=1e-12)
