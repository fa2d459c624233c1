"""Coverage, bias and cost of the adjusted gap, in simulated worlds whose true gap is known.

python -m benchmarks.adjusted [TRIALS]
"""

import sys
import time

import numpy as np
from scipy.special import stdtrit

from tests.confounded import GAP, adjusted, confounded

WORLDS = [
    ("linear", 1000),
    ("small group", 1000),
    ("bends", 1000),
    ("bends", 10_000),
    ("100 columns", 1000),
    ("150 postcodes", 5000),
]

if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 100
    print("| World | Rows | Raw gap less the truth | Bias | Standard error | Covered | CPU seconds |")
    for kind, rows in WORLDS:
        tables, start = [confounded(kind, rows, seed) for seed in range(trials)], time.process_time()
        found = [adjusted(table)[0].score for table in tables]
        seconds = (time.process_time() - start) / trials
        raw = np.mean([table.groupby("s").score.mean().diff().iloc[-1] for table in tables]) - GAP
        bias, error = np.mean([each.value for each in found]) - GAP, np.mean([each.error for each in found])
        covered = np.mean(
            [abs(each.value - GAP) < stdtrit(each.freedom, 0.975) * each.error for each in found]
        )
        print(
            f"| {kind} | {rows:,} | {raw:+.2f} | {bias:+.3f} | {error:.3f} | {covered:.0%} | {seconds:.2f} |"
        )
