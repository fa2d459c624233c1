"""From tallies to findings: measures with intervals, splits, densities, and the same under other graphs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from twinaudit.causal.model import Causes
from twinaudit.fairness import decomposition, measures
from twinaudit.fairness.census import Census, Group
from twinaudit.fairness.inspection import EXTRAPOLATED_LIMIT
from twinaudit.fairness.measures import Measure
from twinaudit.fairness.refits import REPLICATE_LABELS
from twinaudit.fairness.scoring import Scale
from twinaudit.fairness.survey import steps_of
from twinaudit.fairness.tally import Tally


@dataclass(frozen=True, eq=False)
class Findings:
    census: Census
    causes: Causes
    scales: Mapping[str, Scale]  # by model, in the order that numbers them in the tallies
    classes: bool  # whether the outcome is favourable or not, as opposed to an amount or absent
    table: Tally  # over every row
    replicates: Tally  # over a sample
    sampled_methods: Mapping[str, Tally] = field(default_factory=dict)
    logged: Collection[str] = ()  # the models whose twins' scores rest on a fit

    def measures(self, methods: Sequence[str], min_group: int) -> list[Measure]:
        found = []
        for index, (model, scale) in enumerate(self.scales.items()):
            found += measures.group_measures(
                self.table, self.census, index, model, scale, self.classes, min_group
            )
            for group in self.census.compared:
                refits = measures.refit_effects(self.replicates, group, index, REPLICATE_LABELS, self.classes)
                for method in methods:
                    tally = self.sampled_methods.get(method, self.table)
                    n = int(tally["people"][group.cells].sum())
                    values = measures.twin_values(tally, group, index, method, self.classes)
                    # Other methods borrow the transport's fitting error; the naive one mostly fits nothing.
                    exact = method == "naive" and model not in self.logged
                    estimates = measures.twin_estimates(values, {} if exact else refits, n)
                    found += [
                        Measure(model, group.levels, method, name, each, n)
                        for name, each in estimates.items()
                    ]
        return found

    def splits(self) -> list[dict[str, Any]]:
        return [
            {**names, **decomposition.split(self.table, self.census, group, index, self._steps(group))}
            for names, index, group in self._each()
        ]

    def densities(self) -> list[dict[str, Any]]:
        return [
            {
                **names,
                **decomposition.densities(self.table, self.census, group, index, self.scales[names["model"]]),
            }
            for names, index, group in self._each()
        ]

    def overlap(self) -> list[dict[str, Any]]:
        found = []
        for group in self.census.compared:
            count = int(self.table[f"extrapolated/{group.contrast}"][group.cells].sum())
            share = count / group.n
            found.append(
                {"group": group.levels, "people": count, "share": share, "fires": share > EXTRAPOLATED_LIMIT}
            )
        return found

    def alternatives(self, tally: Tally, labels: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
        """The table's measures, moved by as much as each alternative moves them on the sample."""
        found = []
        for names, index, group in self._each():
            whole = measures.twin_values(self.table, group, index, "transport", False)
            main = measures.twin_values(tally, group, index, "main", False)
            for place, label in enumerate(labels):
                other = measures.twin_values(tally, group, index, str(place), False)
                moved = {name: float(whole[name][0] + other[name][0] - main[name][0]) for name in whole}
                flips = min(max(moved["flip_rate"], 0.0), 1.0) if "flip_rate" in moved else None
                found.append({**names, **label, "cdp": moved["cdp"], "flip_rate": flips})
        return found

    def _steps(self, group: Group) -> list[list[str]]:
        return steps_of(self.causes, list(group.levels))

    def _each(self) -> list[tuple[dict[str, Any], int, Group]]:
        return [
            ({"model": model, "group": group.levels}, index, group)
            for index, model in enumerate(self.scales)
            for group in self.census.compared
        ]
