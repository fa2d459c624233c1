"""Each group's size and selection rate, which need no twins and so can be shown before the fits."""

import numpy as np
import pandas as pd

from twinaudit.fairness.estimated.sides import EstimatedSide
from twinaudit.fairness.groups import within
from twinaudit.fairness.scoring import Scale, Scorer
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.table import Table
from twinaudit.spec.keys import Spec

_ENDS = {"mean_score": (-np.inf, np.inf), "selection_rate": (0, 1)}  # which unbiased weights can pass


def group_table(spec: Spec, table: Table, scorers: Scorers) -> pd.DataFrame:
    """A row per model and group. Where the table is longer than its sample, `rows` is less than `n`.

    A model that makes no decisions has only a mean score. A small group has neither figure.
    """
    sample, found = table.of(spec.causal_graph.columns).sample(), []
    weights = sample.weights.cpu().numpy()
    for name, entry in spec.models.items():
        if entry.column:  # its mechanism is not fitted yet, and only twins need it
            logged = sample.weights.new_tensor(sample.table[entry.column].to_numpy(float))
            scale = Scale.of(logged, sample.weights, entry.threshold, entry.higher_is_better)
            scorer = Scorer(lambda rows, column=entry.column: rows[column].to_numpy(float), scale)  # type: ignore[misc]
        else:
            scorer = scorers.open(name)
        scores = scorer.score(sample, sample.values)
        figures = {"mean_score": scorer.scale.sign * scores}
        if scorer.threshold is not None:
            figures["selection_rate"] = scorer.decide(scores).double()
        for group in table.group_counts.groups[1:]:
            own = within(sample, group.strata).cpu().numpy()
            row = {"model": name, "group": group.levels, "n": group.n, "rows": int(own.sum())}
            counted = weights * own
            if group.is_estimated:
                counted = EstimatedSide(sample, group).weights.numpy()
                row["rows"] = group.n * len(sample) // table.group_counts.n
            for figure, values in figures.items() if group.n >= spec.min_group else ():
                row[figure] = np.average(values.cpu().numpy(), weights=counted).clip(*_ENDS[figure])
            found.append(row)
    return pd.DataFrame(found, columns=["model", "group", "n", "rows", "mean_score", "selection_rate"])
