"""A report.json indexed for look-up, and the choice of what to show when there is too much."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from twinaudit.report import wording
from twinaudit.report.wording import Row

_TABLE_GROUPS, _PLOTTED_MODELS = 16, 6
_URGENCY = {"breach": 2, "inconclusive": 1}


def key_of(levels: Row) -> frozenset[tuple[str, Any]]:
    return frozenset(levels.items())


def highest_rates(report: Row) -> list[dict[str, Any]]:
    """The group that sets the impact ratio's bar, for each model and each way of grouping people."""
    assessed = {key_of(group["group"]) for group in report["groups"] if group["group"] and group["assessed"]}
    peers = defaultdict(list)
    for row in report["measures"]:
        if row["measure"] == "selection_rate" and row["value"] and key_of(row["group"]) in assessed:
            peers[row["model"], *row["group"]].append(row)
    best = (max(rows, key=lambda row: row["value"]) for rows in peers.values())
    return [{"model": row["model"], "group": row["group"], "selection_rate": row["value"]} for row in best]


@dataclass(frozen=True, eq=False)
class Group:
    levels: Row
    name: str
    n: int
    reference: bool
    assessed: bool


class ModelResults:
    """One model's part of a report."""

    def __init__(self, report: Row, name: str, groups: Sequence[Group]) -> None:
        self.name, self.entry, self._groups = name, report["models"][name], groups
        self.label, self.decides = wording.clipped(name), self.entry["threshold"] is not None
        self.standard = ("selection_rate", "impact_ratio") if self.decides else ("mean_score", "above_median")
        self._rows: dict[tuple[str, object], list[Row]] = defaultdict(list)
        for part in ("measures", "checks", "splits", "densities", "balls", "robustness", "highest_rates"):
            for row in (row for row in report.get(part, ()) if row["model"] == name):
                self._rows[part, key_of(row["group"])].append(row)

    def rows(self, part: str, group: Group) -> list[Row]:
        return self._rows.get((part, key_of(group.levels)), [])

    def row(self, part: str, group: Group) -> Row | None:
        return next(iter(self.rows(part, group)), None)

    def measure(self, group: Group, name: str, method: str = "transport") -> Row | None:
        rows = self.rows("measures", group)
        return next((row for row in rows if row["measure"] == name and row["method"] in (None, method)), None)

    def value(self, group: Group, name: str) -> float | None:
        row = self.measure(group, name)
        return row["value"] if row else None

    def check(self, group: Group, name: str) -> Row | None:
        return next((row for row in self.rows("checks", group) if row["measure"] == name), None)

    def taken(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if any(self.measure(group, name) for group in self._groups)]

    def bar_for(self, group: Group) -> Group | None:
        peers = (peer for peer in self._groups if peer.levels.keys() == group.levels.keys())
        return next((peer for peer in peers if self.rows("highest_rates", peer)), None)

    @cached_property
    def checks(self) -> list[Row]:
        rows = (row for group in self._groups for row in self.rows("checks", group))
        return [row for row in rows if row["status"] != "not assessed"]

    @cached_property
    def decimals(self) -> int:
        """Of a difference in scores."""
        if self.entry["probability"]:
            return 3
        shown = (row for group in self._groups for row in self.rows("densities", group))
        span = next((row["high"] - row["low"] for row in shown), 0.0)
        return wording.decimals_for(span or abs(self.value(self._groups[0], "mean_score") or 0.0))

    def figure(self, row: Row) -> str:
        return wording.figure(row["measure"], row["value"], self.decimals)

    def interval(self, row: Row) -> str:
        return wording.interval(row, self.decimals)

    def amount(self, value: float | None) -> str:
        return wording.number(value, self.decimals, signed=True)

    def concern(self, group: Group) -> tuple[bool, bool, float]:
        """Breaches first, then groups that surely do worse than their twins, by the sure size of the gap."""
        gap = self.measure(group, "cdp")
        low, high = (gap["low"], gap["high"]) if gap and gap["low"] is not None else (0.0, 0.0)
        breach = any(check["status"] == "breach" for check in self.rows("checks", group))
        return breach, low > 0, max(low, -high)

    @cached_property
    def featured(self) -> list[Group]:
        """The groups that have twins, the most concerning first."""
        compared = (group for group in self._groups if group.assessed and self.measure(group, "cdp"))
        return sorted(compared, key=self.concern, reverse=True)


class Results:
    def __init__(self, report: Row) -> None:
        self.report, self.settings = report, report["settings"]
        self._with_columns = _levels_clash(report["groups"])
        self.groups = [
            Group(row["group"], self.name_of(row["group"]), row["n"], row["reference"], row["assessed"])
            for row in report["groups"]
        ]
        self.everyone = self.groups[0]
        self.assessed = [group for group in self.groups if group.levels and group.assessed]
        self.not_assessed = [group for group in self.groups if group.levels and not group.assessed]
        self.models = [ModelResults(report, name, self.groups) for name in report["models"]]

    def name_of(self, levels: Row) -> str:
        return wording.group_name(levels, self._with_columns)

    def reference_for(self, group: Group) -> Row:
        return {column: self.report["reference"][column] for column in group.levels}

    @cached_property
    def lead(self) -> Group | None:
        """The group of most concern, under the first model with the worst verdict."""
        return next((model.featured[0] for model in self._worst_first if model.featured), None)

    def tabled(self, most: int = _TABLE_GROUPS) -> list[Group]:
        """The assessed groups in the report's order or, of too many, those that most need to be seen."""

        def need(group: Group) -> tuple[bool, int, int]:
            essential = group.reference or any(
                group in model.featured[:1] or model.rows("highest_rates", group) for model in self.models
            )
            checks = (check for model in self.models for check in model.rows("checks", group))
            return essential, max((_URGENCY.get(check["status"], 0) for check in checks), default=0), group.n

        chosen = set(sorted(self.assessed, key=need, reverse=True)[:most])
        return [group for group in self.assessed if group in chosen]

    @cached_property
    def diagnosed(self) -> list[Group]:
        """The tabled groups that have twins, and as many others whose diagnostics fire."""
        found = self.report["diagnostics"]
        fired = {key_of(row["group"]) for row in [*found["overlap"], *found["classifier"]] if row["fires"]}
        alarming = [group for group in self.assessed if key_of(group.levels) in fired][:_TABLE_GROUPS]
        return [group for group in dict.fromkeys([*self.tabled(), *alarming]) if not group.reference]

    @cached_property
    def plotted(self) -> list[ModelResults]:
        chosen = self._worst_first[:_PLOTTED_MODELS]
        return [model for model in self.models if model in chosen]

    def pairs(self, groups: int) -> list[tuple[ModelResults, Group]]:
        """What to plot: each model with its groups of most concern."""
        return [(model, group) for model in self.plotted for group in model.featured[:groups]]

    def orders(self, groups: int) -> list[tuple[str, ...]]:
        """The distinct orders of the splits of those pairs."""
        splits = (split for model, group in self.pairs(groups) for split in model.rows("splits", group))
        return list(dict.fromkeys((" with ".join(split["group"]), *split["order"]) for split in splits))

    def moved(self, most: int) -> list[tuple[ModelResults, Row]]:
        """Measures that moved since the run before, those with limits first."""
        models, limits = {model.name: model for model in self.models}, self.settings["limits"]
        rows = sorted(self.report["changes"]["moved"], key=lambda row: row["measure"] not in limits)
        return [(models[row["model"]], row) for row in rows[:most]]

    def taken(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if any(model.taken([name]) for model in self.models)]

    def reasons(self, groups: Sequence[Group]) -> list[str]:
        shown = [self.everyone, *groups]
        checks = [check for model in self.models for group in shown for check in model.rows("checks", group)]
        checks.sort(key=lambda check: -_URGENCY.get(check["status"], 0))
        return list(dict.fromkeys(check["reason"] for check in checks))

    @cached_property
    def alternative_kinds(self) -> list[str]:
        return list(dict.fromkeys(row["kind"] for row in self.report["robustness"]))

    @cached_property
    def _worst_first(self) -> list[ModelResults]:
        return sorted(self.models, key=lambda m: (not m.entry["gate"], -_URGENCY.get(m.entry["verdict"], 0)))


def _levels_clash(groups: Sequence[Row]) -> bool:
    levels = {(column, str(level)) for group in groups for column, level in group["group"].items()}
    return len({level for _, level in levels}) < len(levels)
