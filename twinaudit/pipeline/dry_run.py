"""All that can be checked of an audit without fitting anything."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from twinaudit.causal.columns import Column
from twinaudit.ingest.prepare import inspect
from twinaudit.ingest.summary import TableSummary
from twinaudit.scorers.serialised import open_scorer, pack_scorers
from twinaudit.spec.keys import Spec
from twinaudit.starter.settling import HEAD_ROWS, settled

TRIAL_ROWS = 500


@dataclass(frozen=True)
class DryRun:
    spec: Spec
    intake: TableSummary
    columns: dict[str, Column]
    rows: pd.DataFrame  # the first audited ones, with all their columns
    scores: dict[str, tuple[float, float]]  # the range on some rows, for each scorer that needs no fit


def dry_run(spec: Spec) -> DryRun:
    serialised = pack_scorers(spec)
    intake, columns = inspect(spec := settled(spec, serialised))
    head = intake.first_rows(HEAD_ROWS)
    trial = head.iloc[:: max(len(head) // TRIAL_ROWS, 1)].reset_index(drop=True)
    scores = {}
    for name, scorer in spec.models.items():
        if name in serialised:
            predict = open_scorer(spec, name, serialised[name])
            predict.calibrate(spec, trial)
            found = predict(trial)
        elif scorer.column is not None:
            found = head[scorer.column].to_numpy(float)
        else:
            continue
        scores[name] = (float(np.min(found)), float(np.max(found)))
    return DryRun(spec, intake, columns, head, scores)
