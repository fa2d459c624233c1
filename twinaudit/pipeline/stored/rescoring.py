"""The measures that a comparison needs, for a finished run's people under one model, with their resamples."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from twinaudit.fairness import comparison
from twinaudit.fairness.comparison import Quantities
from twinaudit.fairness.groups import Group, outcomes_of, reweighted
from twinaudit.fairness.measures import twin_values
from twinaudit.fairness.scoring import Scorer
from twinaudit.fairness.sums import StratumSums, WeightedSummer, added, under
from twinaudit.pipeline.stored.run import StoredRows, StoredRun

_SCORE_BINS = 500  # ties within so many bins move an AUC by less than 0.0001


@dataclass(eq=False)
class Rescoring:
    """A run's own model, `name`, is read from what the run stored. `scorer` is called for the rest."""

    run: StoredRun
    name: str | None
    scorer: Scorer | None
    with_twins: bool = True
    sums: StratumSums = field(default_factory=dict)

    def add(self, rows: StoredRows) -> None:
        people, counts, actual = rows.people, self.run.group_counts, self._actual(rows)
        summer = WeightedSummer(people, len(counts.strata), self.run.scm.seed)
        sums = summer.under(reweighted(people).weights).totals(actual, "0/actual/")
        sums |= summer.totals({"weight": actual["weight"]}, "0/twinned/")
        for contrast in range(len(counts.contrasts) if self.with_twins else 0):
            sums |= summer.totals(self._twins(rows, contrast, actual), f"0/transport/{contrast}/")
        if (outcome := outcomes_of(people)) is not None:
            bins = torch.searchsorted(self._edges, actual["score"]).numpy()
            by_score = replace(people, table=people.table.assign(_cell=bins))
            classes = {"good": (outcome == 1).double(), "bad": (outcome == 0).double()}
            sums |= WeightedSummer(by_score, len(self._edges) + 1, self.run.scm.seed).totals(classes)
        self.sums = added([self.sums, sums])

    def measures(self, group: Group) -> dict[str, Tensor]:
        own, found = under(self.sums, "0/actual/", group.strata), {}
        if "accepted" in own:
            found["selection_rate"] = own["accepted"] / own["weight"]
        if not group.levels and "good" in self.sums:
            good, bad = (self.sums[name] / self.sums[name].sum(0) for name in ("good", "bad"))
            found["auc"] = (good * (bad.cumsum(0) - bad / 2)).sum(0)
        if group.has_twins and (members := self.run.group_counts.reference_of(group.contrast)):
            reference = under(self.sums, "0/actual/", members.strata)
            if "accepted" in own:
                found["reference_ratio"] = found["selection_rate"] / (
                    reference["accepted"] / reference["weight"]
                )
            found["score_gap"] = reference["score"] / reference["weight"] - own["score"] / own["weight"]
            found |= twin_values(self.sums, group, 0, "transport", classes=False)
        return found

    @cached_property
    def _edges(self) -> Tensor:
        scores = self._actual(self.run.sample)["score"]
        edges: Tensor = scores.quantile(torch.linspace(0, 1, _SCORE_BINS, dtype=scores.dtype)).unique()
        return (edges[1:] + edges[:-1]) / 2  # a score that many share may differ in its last bits

    def _actual(self, rows: StoredRows) -> Quantities:
        found = {"weight": torch.ones_like(rows.people.weights)}
        if self.name is not None:
            found["score"] = self._sign * self._stored(rows, "_score")
            if f"_accepted/{self._index}" in rows.steps:
                found["accepted"] = self._stored(rows, "_accepted")
        elif self.scorer:
            found["score"] = self.scorer.score(rows.people, rows.people.values)
            if self.scorer.threshold is not None:
                found["accepted"] = self.scorer.decide(found["score"]).double()
        return found

    def _twins(self, rows: StoredRows, contrast: int, actual: Quantities) -> Quantities:
        scm, counts = self.run.scm, self.run.group_counts
        if self.name is not None and contrast == len(counts.contrasts) - 1:  # the run stored only these
            steps = rows.steps.filter(regex=f"^_step/{self._index}/").to_numpy(float).sum(1)
            found = {"change": self._sign * torch.tensor(steps)}
            if "accepted" in actual:
                gain = self._stored(rows, "_twin_accepted") - actual["accepted"]
                found |= {"up": gain.clamp(min=0), "down": (-gain).clamp(min=0)}
            return found
        if self.scorer is None:
            return {}
        to, moved = counts.contrasts[contrast], counts.moved(rows.people, contrast)
        columns = sum(column.role == "moved" for column in self.run.report.columns)
        people, do = rows.people.take(moved), scm.setting(to)
        (found,) = comparison.compare(
            [self.scorer],
            people,
            [self.scorer.score(people, people.values)],
            lambda batch: scm.twins(batch.people, do, batch.draw),
            comparison.draws_for(counts.n, columns) if scm.is_random(to) else 0,
        )
        return comparison.spread_out(found, moved)

    @property
    def _index(self) -> int:
        return list(self.run.report.models).index(self.name or "")

    @property
    def _sign(self) -> float:
        return 1.0 if self.run.report.models[self.name or ""].higher_is_better else -1.0

    def _stored(self, rows: StoredRows, kind: str) -> Tensor:
        return torch.tensor(rows.steps[f"{kind}/{self._index}"].to_numpy(float))
