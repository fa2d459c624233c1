"""Two made-up scorecards for the simulated loans. Each gives a chance of repaying, without seeing race."""

import numpy as np
import pandas as pd

NEVER_LATE = 999


def production(rows: pd.DataFrame) -> pd.Series:
    months = rows["months_since_late"]
    points = (
        1.5
        + (rows["credit_score"] - 700) / 70
        - 4 * (rows["burden"] - 0.3)
        - 1.2 * rows["amount"] / rows["income"]
        - np.where(months == NEVER_LATE, 0, 0.9 * np.exp(-months / 24))
        + 1.6 * (rows["product"] == "auto")  # the car secures the loan
    )
    return pd.Series(1 / (1 + np.exp(-points)))


def challenger(rows: pd.DataFrame) -> pd.Series:
    """It leans less on the credit score, and ignores late payments."""
    points = (
        1.2
        + (rows["credit_score"] - 700) / 140
        - 4 * (rows["burden"] - 0.3)
        - 1.2 * rows["amount"] / rows["income"]
        + 1.6 * (rows["product"] == "auto")
    )
    return pd.Series(1 / (1 + np.exp(-points)))
