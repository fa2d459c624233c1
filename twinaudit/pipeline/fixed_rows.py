"""The step that scores the same rows in every run of a series, so that a changed model is recognised.

A hash cannot do that for code or an endpoint, whose weights may lie anywhere.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.fairness.groups import BOOKKEEPING
from twinaudit.pipeline.cache import Writer
from twinaudit.pipeline.plan import Keyed, step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.table import Table
from twinaudit.runs.history import latest_beside
from twinaudit.runs.run_folder import FIXED_ROWS

ROWS, SCORES = FIXED_ROWS, "fixed_scores.json"

_COUNT = 200  # a change that reaches 2% of people shows 98 times in 100


@step("score the fixed rows")
def score_fixed_rows(
    out: Writer, table: Table, scorers: Scorers, models: Sequence[str], series: Keyed[tuple[str, str]]
) -> None:
    """`series` is the run's folder and name. The rows are the last run's, if the models can score them."""

    def score(content: bytes) -> None:
        rows = storage.from_parquet(content)
        scores = {name: scorers.called(name)(rows).tolist() for name in models}
        out.bytes(ROWS, content)
        out.json(SCORES, {"rows_sha256": hashlib.sha256(content).hexdigest(), "scores": scores})

    if before := latest_beside(*series.value):
        with suppress(InputError, FileNotFoundError, ValueError):
            return score(storage.read_bytes(f"{before.folder}/{ROWS}"))
    rows = table.sample_file.frame().head(_COUNT).drop(columns=BOOKKEEPING, errors="ignore")
    return score(storage.as_parquet(rows))
