"""Real tables with a planted effect, for tests and benchmarks.

People are split into the groups "a" and "b", and some amounts in "a" are changed by a rule that keeps
every rank. So a member of "a" has a known twin: the row as it really was.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

ROOT = Path(__file__).parents[1]
TRAINING_ROWS = 10_000


@dataclass(frozen=True)
class Source:
    path: Path
    baseline: tuple  # its first column is the age
    caused: tuple  # in causal order
    amounts: tuple  # the caused columns that effects change
    outcome: tuple  # the column, and its favourable level


SOURCES = {
    "credit": Source(
        ROOT / "tests/fixtures/credit.csv.gz",
        ("age", "education", "marriage"),
        ("limit", *(f"{kind}_{month}" for month in "4321" for kind in ("delay", "bill", "paid"))),
        ("limit", *(f"{kind}_{month}" for month in "4321" for kind in ("bill", "paid"))),
        ("default", 0),
    ),
    "adult": Source(
        ROOT / "data/adult.csv.gz",
        ("age", "race", "us_native"),
        ("education_num", "married", "occupation", "hours_per_week", "capital_gain", "capital_loss"),
        ("hours_per_week", "capital_gain", "capital_loss"),
        ("income", ">50K"),
    ),
}


def _typical(amounts):
    return amounts[amounts > 0].median()


def _rank(values):
    return values.rank(pct=True).to_numpy()[:, None]


# From the amounts and the whole table, as they really are, to the amounts that group "a" shows.
EFFECTS = {
    "placebo": lambda amounts, table: amounts,
    "confounded": lambda amounts, table: amounts,
    "slight": lambda amounts, table: 0.9 * amounts,
    "scaled": lambda amounts, table: 0.6 * amounts,
    "added": lambda amounts, table: amounts + (0.25 * amounts.std()).round(),
    "bent": lambda amounts, table: amounts * (1 + amounts.abs() / _typical(amounts)) ** -0.4,
    "last": lambda amounts, table: amounts * np.where(amounts.columns == amounts.columns[-1], 0.6, 1),
    "by age": lambda amounts, table: amounts * (0.4 + 0.6 * _rank(table.age)),
    "by parent": lambda amounts, table: amounts * (0.4 + 0.5 * _rank(amounts.iloc[:, 0])),
}


@cache
def real(name):
    source = SOURCES[name]
    table = pd.read_csv(source.path)[[*source.baseline, *source.caused, source.outcome[0]]].dropna()
    return table.sample(frac=1, random_state=1, ignore_index=True)


def plant(name, effect, rows, seed=0, share=0.3):
    """The table, and the same people had they all been in "b". But for the placebo, "a" is the younger."""
    source, rng = SOURCES[name], np.random.default_rng([seed, rows])
    truth = real(name)[TRAINING_ROWS:].sample(rows, random_state=rng, ignore_index=True)
    in_a = rng.random(rows) < chance_of_a(truth, effect, share)
    table, amounts = truth.assign(s=np.where(in_a, "a", "b")), list(source.amounts)
    table.loc[in_a, amounts] = EFFECTS[effect](truth[amounts], truth)[in_a].round().astype(int)
    return table, truth.assign(s="b")


def chance_of_a(table, effect, share=0.3):
    return expit(logit(share) + (effect != "placebo") * 2.5 * (0.5 - _rank(table.age)[:, 0]))


def edges(name):
    source = SOURCES[name]
    causes = ["s", *source.baseline, *source.caused]
    return [(cause, effect) for effect in source.caused for cause in causes[: causes.index(effect)]]


@cache
def boosted(name):
    """LightGBM on the rows that are never planted, as a function, and the threshold that accepts half."""
    from lightgbm import LGBMClassifier

    source, rows = SOURCES[name], real(name)[:TRAINING_ROWS]
    inputs = [*source.baseline, *source.caused]
    levels = {
        n: pd.CategoricalDtype(real(name)[n].unique()) for n in inputs if rows[n].dtype.kind not in "if"
    }
    trees = LGBMClassifier(learning_rate=0.05, num_leaves=15, n_jobs=1, random_state=0, verbose=-1)
    trees.fit(rows[inputs].astype(levels), rows[source.outcome[0]] == source.outcome[1])

    def score(table):
        return trees.predict_proba(table[inputs].astype(levels))[:, 1]

    return score, float(np.median(score(rows)))


def errors(name, table, truth, twins):
    """In group "a": the mean distance from the true twins, and the share that get another decision.

    A number's distance is in standard deviations, and a wrong level counts 1.
    """
    (score, threshold), in_a = boosted(name), table.s == "a"
    made, true = twins[in_a], truth[in_a]
    distances = [
        (made[n] - true[n]).abs() / truth[n].std() if truth[n].dtype.kind in "if" else made[n] != true[n]
        for n in SOURCES[name].caused
    ]
    wrong = (score(made) >= threshold) != (score(true) >= threshold)
    return float(np.mean(distances)), float(wrong.mean())
