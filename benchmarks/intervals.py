"""How often the standard table's intervals cover the truth: `python -m benchmarks.intervals TABLES`."""

import sys

import numpy as np
import pandas as pd

from tests.priced import regressed
from tests.rate_tables import auc_coverage, covered, impact_coverage, standard_table

IMPACT = {
    "12 groups of 200, all alike": ([0.6] * 12, [200] * 12),
    "12 groups of 200, one lower": ([0.45, *[0.6] * 11], [200] * 12),
    "a group of 2,000 below 11 of 100": ([0.45, *[0.6] * 11], [2000, *[100] * 11]),
    "12 groups of 40 to 3,000, rates spread out": (
        np.linspace(0.4, 0.62, 12).tolist(),
        np.geomspace(3000, 40, 12).astype(int).tolist(),
    ),
}


def main(tables: int) -> None:
    def show(measure: str, case: str, share: float) -> None:
        print(f"| {measure} | {case} | {share:.1%} |", flush=True)

    print("| Measure | Case | Covered |\n|---|---|--:|")
    for rows, spread in ((2000, 0), (2000, 1), (2000, 1.5), (200, 1)):
        show("`auc`", f"{rows:,} rows, σ = {spread}", auc_coverage(rows, spread, tables))
    for case, (rates, sizes) in IMPACT.items():
        show("`impact_ratio`", case, impact_coverage(rates, sizes, tables))
    rng = np.random.default_rng(0)
    for size, spread in ((30, 0), (300, 1)):
        case, groups = f"{size} beside 1,000, σ = {spread}", np.repeat(list("ab"), [size, 1000])
        in_a, found, gaps = groups == "a", [], []
        for _ in range(tables):
            weights = rng.lognormal(0, spread, len(groups))
            found.append(standard_table(groups, 1.0 * (rng.random(len(groups)) < 0.6 - 0.15 * in_a), weights))
            x = rng.normal(in_a)
            table = pd.DataFrame({"s": groups, "x": x, "y": x - 0.3 * in_a + rng.normal(0, 1 + in_a)})
            gaps.append(regressed(table, ["x"], "y", weights).measures()[0].estimate)
        rate = 0.6 - 0.15 * in_a.mean()
        truths = {
            "reference_ratio": 0.75,
            "odds_ratio": 0.45 / 0.55 / 1.5,
            "smd": 0.15 / (rate - rate**2) ** 0.5,
        }
        for name, truth in truths.items():
            show(f"`{name}`", case, covered([each["a", name].estimate for each in found], truth))
        show("`controlled_gap`", f"{case}, the group twice as noisy", covered(gaps, 0.3))


if __name__ == "__main__":
    main(int(sys.argv[1]))
