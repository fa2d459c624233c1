"""A simulated loan book in which everyone's race, twin and calibrated probabilities are known."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

RACES = ["White", "Black", "Hispanic"]
PROBABILITIES = {race: f"p_{race.lower()}" for race in RACES}
EFFECTS = np.array([0.0, -0.8, -0.4])  # on income
APART = 1.8  # between the races' signals


def score(rows):
    return expit(0.9 * rows["income"] + 0.4 * rows["age"]).to_numpy()


def simulate(rows, seed, neighbourhood=0.0, confidence=1.0, recorded=0.0, apart=APART):
    """The table, and each person's true race and twin's score.

    With a `neighbourhood` effect, the signal of being Black lowers income within each race. A `confidence`
    above 1 overstates the signal's evidence. The share `recorded` of people have their race in the table.
    """
    rng = np.random.default_rng(seed)
    age = rng.standard_normal(rows)
    prior = np.log([0.6, 0.25, 0.15]) + np.outer(age, [0.0, -0.4, -0.2])
    race = (prior + rng.gumbel(size=prior.shape)).argmax(1)
    noise = rng.standard_normal(prior.shape)
    signal = apart / np.sqrt(2) * (race[:, None] == np.arange(3)) + noise
    chances = softmax(prior + confidence * apart / np.sqrt(2) * signal, axis=1)
    as_white = 0.3 * age + rng.standard_normal(rows) - neighbourhood * (noise[:, 1] - noise[:, 0])
    table = pd.DataFrame({"id": np.arange(rows), "age": age, "income": as_white + EFFECTS[race]})
    table[list(PROBABILITIES.values())] = chances
    table["repaid"] = (rng.random(rows) < score(table)).astype(int)
    table["weight"] = np.where(as_white > 0, 1.0, 2.0)  # so that it is the same for a person's twin
    names = pd.Series(np.array(RACES)[race])
    if recorded:
        table["race"] = names.where(rng.random(rows) < recorded)
    return table, pd.DataFrame({"race": names, "twin_score": score(table.assign(income=as_white))})


def spec(**changes):
    return {
        "version": 1,
        "name": "estimated",
        "data": {"id": "id"},
        "sensitive": {"race": {"reference": "White", "probabilities": PROBABILITIES}},
        "unaffected": ["age"],
        "affected": ["income"],
        "models": {"score": {"inputs": ["age", "income"], "version": 1}},
    } | changes
