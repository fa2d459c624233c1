"""The simulated loan book of the `lending` audit. No row is a real person, and no effect is a real estimate.

`python -m twinaudit.data.lending` writes the table and its scorecards into the working folder.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from twinaudit.data import scorecards

ROWS, SEED = 6000, 0
RACES = ("White", "Black", "Hispanic")
THRESHOLD = 0.7

# What each race does, in the order of RACES.
_LOG_INCOME = np.array([0.0, -0.2, -0.1])
_CREDIT_POINTS = np.array([0.0, -25.0, -10.0])
_BROKERS_LOG_ODDS = np.array([0.0, -1.0, 0.0])  # on the recorded decision, and not on the scorecards


def simulate(rows: int = ROWS, seed: int = SEED, as_race: str | None = None) -> pd.DataFrame:
    """The applications, with the true `race` that the bundled table leaves out.

    `as_race` gives the same people with the same noise, had they all been of that race: the true twins.
    """
    rng = np.random.default_rng(seed)
    # Race is drawn from the probabilities, so they are calibrated, as real ones are only roughly.
    apparent = rng.choice(len(RACES), rows, p=[0.6, 0.2, 0.2])
    shares = rng.gamma(np.array([0.3, 0.12, 0.12]) + 1.2 * np.eye(len(RACES))[apparent])
    chances = np.diff((shares.cumsum(1) / shares.sum(1, keepdims=True)).round(3), prepend=0).round(3)
    race = (rng.random((rows, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
    race = race if as_race is None else np.full(rows, RACES.index(as_race))

    age = rng.integers(21, 71, rows)
    auto = rng.random(rows) < 0.1 + 0.85 * chances[:, 2]  # the lender's car dealers are in Hispanic districts
    product = np.where(auto, "auto", rng.choice(["personal", "home improvement"], rows, p=[0.6, 0.4]))
    channel = rng.choice(["branch", "broker", "online"], rows, p=[0.4, 0.3, 0.3])

    noise = rng.standard_normal((5, rows))
    wealth = 0.008 * (age - 45) + _LOG_INCOME[race] + 0.4 * noise[0]
    income = (60_000 * np.exp(wealth)).round(-2)
    debt = (17_000 * np.exp(0.6 * wealth + 0.3 * noise[1])).round(-1)
    amount = (np.where(auto, 20_000, 12_000) * np.exp(0.4 * wealth + 0.35 * noise[2])).round(-2)
    credit = 705 + 0.6 * (age - 45) + 40 * wealth + _CREDIT_POINTS[race] + 50 * noise[3]
    was_late = rng.random(rows) < expit((680 - credit) / 45)
    months = np.ceil(72 * rng.beta(1.2, 2, rows))
    table = pd.DataFrame(
        {
            "application": [f"A{number:05d}" for number in range(1, rows + 1)],
            "race": np.array(RACES)[race],
            **{f"p_{name.lower()}": own for name, own in zip(RACES, chances.T, strict=True)},
            "age": age,
            "product": product,
            "channel": channel,
            "income": income.astype(int),
            "debt": debt.astype(int),
            "burden": (debt / income).round(3),
            "amount": amount.astype(int),
            "credit_score": credit.clip(300, 850).round().astype(int),
            "months_since_late": np.where(was_late, months, scorecards.NEVER_LATE).astype(int),
        }
    )

    chance = scorecards.production(table)
    judged = logit(chance) + 0.5 * noise[4] + np.where(channel == "broker", _BROKERS_LOG_ODDS[race], 0)
    approved, repaid = judged > logit(THRESHOLD), np.where(rng.random(rows) < chance, "yes", "no")
    return table.assign(
        decision=np.where(approved, "approved", "refused"), repaid=pd.Series(repaid).where(approved)
    )


def main() -> None:
    table, code = Path("lending.csv"), Path("scorecards.py")
    if taken := [path for path in (table, code) if path.exists()]:
        sys.exit(f"{taken[0]} is here already. Run this in an empty folder.")
    simulate().drop(columns="race").to_csv(table, index=False, lineterminator="\n")
    shutil.copyfile(scorecards.__file__, code)
    print(f"Wrote {table}, with {ROWS:,} simulated applications, and {code}.")


if __name__ == "__main__":
    main()
