"""An audit's measures over a series of runs: a table for the terminal and a page of plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

from markupsafe import Markup
from rich.console import Console
from rich.text import Text

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.report import sentences, wording
from twinaudit.report.drawing import Axis, Canvas
from twinaudit.report.page import render
from twinaudit.report.results import key_of
from twinaudit.report.terminal import plain_table
from twinaudit.report.wording import Row
from twinaudit.runs import run_folder
from twinaudit.runs.history import PastRun, changes_between, read_series

_GROUPS = 6
_WITH_DECISIONS, _WITHOUT = ("cdp", "flip_rate", "impact_ratio"), ("cdp", "mean_score", "above_median")


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    runs: Sequence[PastRun]

    @cached_property
    def changes(self) -> list[dict[str, Any] | None]:
        return [None, *(changes_between(before, now) for before, now in pairwise(self.runs))]

    @cached_property
    def tracks(self) -> list["Track"]:
        models = dict.fromkeys(name for run in reversed(self.runs) for name in run.summary.models)
        return [Track(self, model) for model in models]


@dataclass(frozen=True, eq=False)
class Track:
    """One model through a series."""

    series: Series
    model: str

    @cached_property
    def _own(self) -> list[Row]:
        return [
            row for run in self.series.runs for row in run.measures.values() if row["model"] == self.model
        ]

    @cached_property
    def measures(self) -> Sequence[str]:
        return _WITH_DECISIONS if any(row["measure"] == "selection_rate" for row in self._own) else _WITHOUT

    @cached_property
    def decimals(self) -> int:
        means = [abs(row["value"] or 0.0) for row in self._own if row["measure"] == "mean_score"]
        return wording.decimals_for(max(means, default=0.0))

    @property
    def estimated(self) -> bool:
        entries = (run.summary.models.get(self.model) for run in self.series.runs)
        return any(entry and entry.twin_scores_are_estimates for entry in entries)

    @cached_property
    def all_groups(self) -> list[Row]:
        """Those with twins, by the largest gap that they surely had in any run."""
        gaps = [row for row in self._own if row["measure"] == "cdp"]
        gaps.sort(key=lambda row: -max(row["low"] or 0.0, -(row["high"] or 0.0)))
        return list({key_of(row["group"]): row["group"] for row in gaps}.values())

    @property
    def groups(self) -> list[Row]:
        return self.all_groups[:_GROUPS]

    def name_of(self, group: Row) -> str:
        return wording.group_name(group, with_columns=any(len(other) > 1 for other in self.all_groups))

    def points(self, group: Row, measure: str) -> list[tuple[Row | None, bool]]:
        """For each run, the measure if it was taken, and whether it moved since the run before."""
        key = (self.model, key_of(group), measure)
        return [
            (
                run.measures.get(key),
                any((m["model"], key_of(m["group"]), m["measure"]) == key for m in changes["moved"])
                if changes
                else False,
            )
            for run, changes in zip(self.series.runs, self.series.changes, strict=True)
        ]

    def cell(self, row: Row | None, moved: bool) -> str:
        if row is None:
            return ""
        within = wording.interval(row, self.decimals)
        value = wording.figure(row["measure"], row["value"], self.decimals)
        return "* " * moved + value + f" ({within})" * bool(within)

    def plot(self, group: Row, measure: str) -> Markup:
        runs, points = self.series.runs, self.points(group, measure)
        canvas = Canvas(232, 118, f"{wording.title(measure)} of the group {self.name_of(group)}, run by run")
        ends = [
            row[end] for row, _ in points if row for end in ("value", "low", "high") if row[end] is not None
        ]
        limits = [run.summary.settings.limits.get(measure) for run in runs]
        signs = (1, -1) if measure == "cdp" and min(ends, default=0.0) < 0 else (1,)
        bounds = [(k, sign * limit) for k, limit in enumerate(limits) if limit is not None for sign in signs]
        floor = [0.0] if measure in ("cdp", "flip_rate") else []
        x = Axis(-0.5, len(runs) - 0.5, 40, 216)
        y = Axis.around([*ends, *floor, *(bound for _, bound in bounds)], 98, 6, margin=0.12)
        canvas.y_grid(x, y.ticks(3, 100, "%") if measure in wording.SHARES else y.ticks(3))
        for k, bound in bounds:
            canvas.line([(x(k - 0.5), y(bound)), (x(k + 0.5), y(bound))], "limit")
        known = {k: row for k, (row, _) in enumerate(points) if row and row["value"] is not None}
        for _, unbroken in groupby(enumerate(known), key=lambda pair: pair[1] - pair[0]):
            canvas.line([(x(k), y(known[k]["value"])) for _, k in unbroken], "twin curve")
        for k, row in known.items():
            if row["low"] is not None and row["high"] is not None:
                canvas.line([(x(k), y(row["low"])), (x(k), y(row["high"]))], "twin")
            canvas.dot(x(k), y(row["value"]), *(("direct", 4) if points[k][1] else ("twin", 2.2)))
        dated = range(len(runs) - 1, -1, -((len(runs) + 2) // 3))
        canvas.x_axis(x, 98, [(x(k), runs[k].summary.record.date.isoformat()) for k in dated])
        return canvas.svg()


def show_history(console: Console, folder: str, out: str | None) -> None:
    folder = storage.absolute(folder)
    found, unread = read_series(folder)
    target = storage.absolute(out) if out else f"{folder}/history.html"
    if not target.endswith((".html", ".htm")):
        raise InputError(f"--out names the page to write, so it must end in .html, unlike {out}.")
    if target.endswith(f"/{run_folder.PAGE}") and storage.exists(
        f"{storage.parent(target)}/{run_folder.REPORT}"
    ):
        raise InputError(
            f"{target} belongs to a finished run, which is never overwritten. Choose another name."
        )
    audits = [Series(name, runs) for name, runs in found.items()]
    for series in audits:
        _print_series(console, series)
    skipped = [inner.removeprefix(f"{folder}/") for inner in unread]
    for name in skipped:
        reason = "its report.json is damaged, not an audit's, or from a later twinaudit"
        console.print(Text(f"Left out {wording.printable(name)}: {reason}.", "yellow"))
    try:
        storage.write_bytes(target, render("history.html", audits=audits, skipped=skipped).encode())
    except OSError as error:
        raise InputError(
            f"{target} cannot be written ({error.strerror}). Choose a place with --out."
        ) from None
    console.print(Text(f"Plots: {target}"), soft_wrap=True)


def _print_series(console: Console, series: Series) -> None:
    console.print(Text(f"{wording.clipped(series.name)}: {wording.counted(len(series.runs), 'run')}", "bold"))
    rows = [
        [
            *(str(place), str(run.summary.record.date), run.label, f"{run.summary.rows.audited:,}"),
            *(run.summary.verdict or "none", sentences.changed(changes) if changes else ""),
        ]
        for place, (run, changes) in enumerate(zip(series.runs, series.changes, strict=True), 1)
    ]
    console.print(
        plain_table(["run", "date", "folder", "people", "verdict", "changed"], rows, right=[0, 3]), ""
    )
    for track in (track for track in series.tracks if track.groups):
        rows = [
            [track.name_of(group) * (place == 1), str(place), *(track.cell(*point) for point in points)]
            for group in track.groups
            for place, points in enumerate(
                zip(*(track.points(group, m) for m in track.measures), strict=True), 1
            )
        ]
        model = wording.clipped(track.model) + " (twin scores estimated)" * track.estimated
        console.print(plain_table([model, "run", *track.measures], rows, right=range(1, 5)))
        if hidden := len(track.all_groups) - len(track.groups):
            console.print(Text(f"and {wording.counted(hidden, 'group')} with smaller gaps", "dim"))
        console.print()
    console.print(Text("* The 95% interval does not overlap that of the run before.\n", "dim"))
