"""Memory and accuracy of the twins of a postcode, as its levels grow: `python -m benchmarks.levels`.

The group shifts where people live, and a model reads the postcode. Each size runs in its own process.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from tests.applications import applications, by_area, true_cdp
from twinaudit import CausalModel

ROWS, FITTED_ROWS = 200_000, 50_000


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(levels: int) -> str:
    table = applications(ROWS, 2, levels)[["group", "age", "area", "income"]]
    fitted_on = table[~table["area"].duplicated() | (table.index < FITTED_ROWS)]  # as a run samples it
    before, start = peak_mib(), time.process_time()
    model = CausalModel.fit(
        fitted_on, sensitive="group", unaffected="age", columns={"area": {"kind": "unordered"}}, device="cpu"
    )
    twins = model.twins(table, {"group": "a"}, draw=0)
    seconds, added = time.process_time() - start, peak_mib() - before
    found = np.mean((by_area(twins, levels) - by_area(table, levels))[table["group"] == "b"])
    truth = true_cdp(lambda rows: by_area(rows, levels), postcodes=levels)
    return f"| {levels:,} | {added:.0f} | {seconds:.0f} | {found:.3f} | {truth:.3f} |"


if __name__ == "__main__":
    print("| Levels | Added memory, MiB | CPU seconds | `cdp` | True `cdp` |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        print(*pool.map(measure, (20, 100, 1000, 5000)), sep="\n")
