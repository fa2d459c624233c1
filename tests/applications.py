"""Loan applications whose columns have the structure of real ones, with each person's true twin."""

import numpy as np
import pandas as pd
from scipy.special import expit

PURPOSES = ["purpose_buy", "purpose_refinance", "purpose_improve", "purpose_other"]
NOT_APPLICABLE = 8888


def applications(rows=3000, seed=0, postcodes=150, everyone=None):
    """The group lowers income, and shifts purpose and postcode. `everyone` puts all people in one group."""
    rng = np.random.default_rng(seed)
    drawn = rng.random(rows) < 0.4
    minority = drawn if everyone is None else np.full(rows, everyone == "b")
    age = rng.integers(21, 70, rows)
    income = np.exp(4.2 + 0.005 * age - 0.3 * minority + 0.4 * rng.standard_normal(rows)).round(2)
    loan = (2.5 * income**0.8 * np.exp(0.3 * rng.standard_normal(rows))).round(2)
    purpose = (rng.gumbel(size=(rows, 4)) + np.outer(minority, [-1, 0.8, 0.5, 0])).argmax(1)
    months = np.exp(5 - 0.2 * minority + 0.5 * rng.standard_normal(rows)).round()
    shares = np.exp(np.outer([0.8, -0.8], wealth(postcodes))).cumsum(1)
    luck = rng.random(rows)
    place = np.where(minority, *(np.searchsorted(own / own[-1], luck) for own in shares[::-1]))
    return pd.DataFrame(
        {
            "group": np.where(minority, "b", "a"),
            "age": age,
            "income": income,
            "loan": loan,
            "burden": (loan / income).round(3),
            **{name: (purpose == place).astype(int) for place, name in enumerate(PURPOSES)},
            "months": np.where(rng.random(rows) < 0.02, NOT_APPLICABLE, months).astype(int),
            "area": 10_000 + place,
        }
    )


def wealth(postcodes=150):
    """Of each postcode. Neighbouring numbers have nothing in common."""
    return np.random.default_rng(1).standard_normal(postcodes)


def by_area(table, postcodes=150):
    return expit(wealth(postcodes)[table["area"].to_numpy() - 10_000])


def by_burden(table):
    return expit(3 * (1.1 - table["burden"].to_numpy()))


def by_purpose(table):
    """Refuses to score a row that no applicant could send."""
    assert (table[PURPOSES].sum(axis=1) == 1).all()
    return expit(table[PURPOSES].to_numpy() @ [1.0, -1.0, 0.0, 0.3])


def by_code(table):
    """Fair, since the code is as common in either group. It knows the code as real models do."""
    return np.where(table["months"] == NOT_APPLICABLE, 0.1, np.where(table["months"] > 3000, 0.0, 0.9))


def true_cdp(score, **options):
    """On the minority's own rows, but for sampling noise."""
    twins, own = (applications(200_000, 5, everyone=group, **options) for group in "ab")
    return float(np.mean(score(twins) - score(own)))
