"""A small loan book and a spec for it, for the tests of reading."""

import numpy as np
import pandas as pd

from twinaudit import storage
from twinaudit.ingest.prepare import inspect, prepare
from twinaudit.spec.loading import load_spec


def loans(rows=60, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "applicant": [f"{number:06d}" for number in range(rows)],
            "sex": random.choice(["Male", "Female"], rows, p=[0.6, 0.4]),
            "age": random.integers(18, 70, rows),
            "income": random.normal(3000, 600, rows).round(2),
            "job": random.choice(["clerk", "café owner", "nurse, senior", "NA", "None"], rows),
            "repaid": random.choice(["yes", "no"], rows),
        }
    )


def preflight(spec):
    """The check that a run makes before it starts."""
    inspect(spec, quick=True)


def spec_for(path, data=None, **keys):
    content = {
        "version": 1,
        "name": "loans",
        "data": {"path": str(path), **(data or {})},
        "sensitive": {"sex": "Male"},
        "outcome": {"column": "repaid", "favourable": "yes"},
        "graph": ["sex, age -> job, income"],
        "models": {"mine": {"python": "scoring:predict"}},
    }
    return load_spec(content | keys)


def saved(frame, folder, name="loans.csv"):
    path = folder / name
    frame.to_parquet(path) if name.endswith(".parquet") else frame.to_csv(path, index=False)
    return path


def prepared_from(path, data=None, block_rows=250_000, **keys):
    return prepare(spec_for(path, data, **keys), str(path.parent / "prepared"), block_rows)


def audited(prepared):
    return pd.concat(map(storage.read_frame, prepared.blocks), ignore_index=True)


def read_back(path, data=None, **keys):
    prepared = prepared_from(path, data, **keys)
    return audited(prepared)[prepared.columns]
