"""Models, a net and candidates that commit 50eeb36 saved, with what they gave then. Never made anew.

They were fitted on 400 simulated people. Between them they hold every kind of column and mechanism.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from twinaudit import CausalModel, MetricNet
from twinaudit.repair.candidate import Candidate

SAVED = Path(__file__).parent / "fixtures" / "saved-format-1"
ROWS = pd.read_parquet(SAVED / "rows.parquet")
EXPECTED = pd.read_csv(SAVED / "expected.csv")


@pytest.mark.parametrize("file", ["model", "regression-model"])
@pytest.mark.parametrize("draw", [None, 0, 3])
def test_a_model_gives_the_same_twins(file, draw):
    stored = pd.read_parquet(SAVED / "twins.parquet")
    stored = stored[(stored.file == file) & (stored.draw == (-1 if draw is None else draw))]
    model = CausalModel.load(SAVED / f"{file}.safetensors", device="cpu")
    twins = model.twins(ROWS, {"s": "b", "age": 50}, draw=draw)
    pd.testing.assert_frame_equal(twins, stored[ROWS.columns], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "file"), [(CausalModel, "model"), (CausalModel, "regression-model"), (MetricNet, "net")]
)
def test_distances_are_the_same(kind, file):
    loaded = kind.load(SAVED / f"{file}.safetensors", device="cpu")
    np.testing.assert_allclose(loaded.distance(ROWS, ROWS[::-1]), EXPECTED[file], rtol=1e-4)


@pytest.mark.parametrize("kind", ["baseline", "adapted", "averaged", "averaged-own", "ball", "dropped"])
def test_a_candidate_gives_the_same_scores(kind):
    own = (lambda table: np.tanh(table.income.to_numpy() / 60)) if kind == "averaged-own" else None
    candidate = Candidate.from_bytes((SAVED / f"{kind}.safetensors").read_bytes())
    np.testing.assert_allclose(candidate.scorer(own)(ROWS), EXPECTED[kind], rtol=1e-5)
