"""Simulated worlds whose true twins are known, for tests and benchmarks.

A world maps each column, in causal order, to its parents and to a function of a standard normal
noise and those parents. `s` is 0 in group "a" and 1 in group "b".
"""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

WORLDS = {
    "linear": {
        "x1": (["s"], lambda z, s: s + z),
        "x2": (["s", "x1"], lambda z, s, x1: 0.5 * s + 0.7 * x1 + z),
    },
    "bent": {
        "age": ([], lambda z: 3 * ndtr(z) - 1.5),
        "x1": (["s", "age"], lambda z, s, age: 0.9 * s + np.cos(2 * age) + 0.7 * np.exp(0.5 * z)),
        "x2": (["s", "x1"], lambda z, s, x1: np.abs(x1 - 1.5) - 0.4 * s + (0.4 + 0.3 * s) * z),
        "x3": (["age", "x2"], lambda z, age, x2: age * np.tanh(x2) + 0.5 * z),
    },
    "heavy": {
        "x1": (["s"], lambda z, s: 1.2 * s + stats.t.ppf(ndtr(z), 3)),
        "x2": (["s", "x1"], lambda z, s, x1: 0.8 * x1 + (1 + 0.5 * s) * stats.t.ppf(ndtr(z), 2.5)),
    },
    "money": {
        "age": ([], lambda z: 20 + 45 * ndtr(z)),
        "x1": (["s", "age"], lambda z, s, age: np.exp(10 + 0.35 * s + 0.4 * np.log(age / 20) + 0.6 * z)),
        "x2": (["s", "x1"], lambda z, s, x1: (5000 + 0.4 * x1) * np.exp(0.8 * z - 0.2 * s)),
    },
    "ratios": {
        "x1": (["s"], lambda z, s: stats.beta.ppf(ndtr(z), 0.8 + s, 3 - s)),
        "x2": (["s", "x1"], lambda z, s, x1: expit(3 * x1 - 1 - 0.6 * s + z)),
    },
    "idle": {
        **{f"w{k}": ([], lambda z: z) for k in range(8)},
        "x1": (["s", *(f"w{k}" for k in range(8))], lambda z, s, w0, *_: s + 0.5 * w0 + z),
        "x2": (["s", "x1", *(f"w{k}" for k in range(8))], lambda z, s, x1, *_: np.sin(x1) + 0.6 * z),
    },
    "discrete": {
        "x1": (["s"], lambda z, s: stats.poisson.ppf(ndtr(z), 2 + 1.5 * s)),
        "x2": (["s", "x1"], lambda z, s, x1: 1.0 * (z + 0.2 * x1 + 0.4 * s > 1)),
        "x3": (["s", "x1"], lambda z, s, x1: 800 * np.maximum(0, z - 1.4 + 0.4 * s + 0.1 * x1) ** 1.5),
    },
}


def simulate(world, rows, seed=0):
    """A table with 40% of its rows in group "a", and the same people had they all been in "b"."""
    rng = np.random.default_rng(seed)
    seen, twin = {"s": 1.0 * (rng.random(rows) > 0.4)}, {"s": np.ones(rows)}
    for name, (parents, equation) in world.items():
        noise = rng.standard_normal(rows)
        for values in (seen, twin):
            values[name] = equation(noise, *(values[parent] for parent in parents))
    return tuple(pd.DataFrame({**values, "s": np.where(values["s"], "b", "a")}) for values in (seen, twin))


def edges(world):
    return [f"{parent} -> {name}" for name, (parents, _) in world.items() for parent in parents]


def error(table, truth, estimate):
    """Group a's mean absolute error in standard deviations, averaged over the x columns."""
    moved, rows = [name for name in table if name.startswith("x")], table.s == "a"
    miss = (estimate.loc[rows, moved].astype(float) - truth.loc[rows, moved]).abs()
    return float((miss.mean(skipna=False) / table[moved].std()).mean(skipna=False))
