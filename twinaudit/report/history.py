"""An audit's measures over a series of runs: a table for the terminal and a page of plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from markupsafe import Markup
from rich.console import Console
from rich.text import Text

from twinaudit import storage
from twinaudit.errors import InputError
from twinaudit.fairness.records import Levels, MeasureRow, key_of
from twinaudit.report import drawing, sentences, wording
from twinaudit.report.page import render
from twinaudit.report.terminal import plain_table
from twinaudit.runs import run_folder
from twinaudit.runs.history import PastRun, changes_between, read_series
from twinaudit.runs.schema import Changes

_GROUPS = 6
_WITH_DECISIONS, _WITHOUT = ("cdp", "flip_rate", "impact_ratio"), ("cdp", "mean_score", "above_median")


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    runs: Sequence[PastRun]

    @cached_property
    def changes(self) -> list[Changes | None]:
        return [None, *(changes_between(before, now) for before, now in pairwise(self.runs))]

    @cached_property
    def tracks(self) -> list["Track"]:
        models = dict.fromkeys(name for run in reversed(self.runs) for name in run.report.models)
        return [Track(self, model) for model in models]


@dataclass(frozen=True, eq=False)
class Track:
    """One model through a series."""

    series: Series
    model: str

    @cached_property
    def _own(self) -> list[MeasureRow]:
        return [row for run in self.series.runs for row in run.measures.values() if row.model == self.model]

    @cached_property
    def measures(self) -> Sequence[str]:
        return _WITH_DECISIONS if any(row.measure == "selection_rate" for row in self._own) else _WITHOUT

    @cached_property
    def decimals(self) -> int:
        means = [abs(row.value or 0.0) for row in self._own if row.measure == "mean_score"]
        return wording.decimals_for(max(means, default=0.0))

    @property
    def estimated(self) -> bool:
        entries = (run.report.models.get(self.model) for run in self.series.runs)
        return any(entry and entry.twin_scores_are_estimates for entry in entries)

    @cached_property
    def all_groups(self) -> list[Levels]:
        """The groups with twins, by the largest gap that any run's interval vouches for."""
        gaps = [row for row in self._own if row.measure == "cdp"]
        gaps.sort(key=lambda row: -max(row.low or 0.0, -(row.high or 0.0)))
        return list({key_of(row.group): row.group for row in gaps}.values())

    @property
    def groups(self) -> list[Levels]:
        return self.all_groups[:_GROUPS]

    def name_of(self, group: Levels) -> str:
        return wording.group_name(group, with_columns=any(len(other) > 1 for other in self.all_groups))

    def points(self, group: Levels, measure: str) -> list[tuple[MeasureRow | None, bool]]:
        """For each run, the measure if it was taken, and whether it moved since the run before."""
        key = (self.model, key_of(group), measure)
        return [
            (
                run.measures.get(key),
                any((m.model, key_of(m.group), m.measure) == key for m in changes.moved)
                if changes
                else False,
            )
            for run, changes in zip(self.series.runs, self.series.changes, strict=True)
        ]

    def cell(self, row: MeasureRow | None, moved: bool) -> str:
        if row is None:
            return ""
        within = wording.interval(row.measure, row, self.decimals)
        value = wording.figure(row.measure, row.value, self.decimals)
        return ("* " if moved else "") + value + (f" ({within})" if within else "")

    @drawing.styled
    def plot(self, group: Levels, measure: str) -> Markup:
        runs, points = self.series.runs, self.points(group, measure)
        axes = drawing.new_axes(
            drawing.THIRD, 118, bottom=18, shares="y" if measure in wording.SHARES else ""
        )
        values, lows, highs = np.array(
            [(row.value, row.low, row.high) if row else [None] * 3 for row, _ in points], float
        ).T
        moved = [place for place, (_, moves) in enumerate(points) if moves]
        axes.vlines(range(len(runs)), lows, highs, color=drawing.BLUE, lw=1)
        axes.plot(values, "o-", color=drawing.BLUE)
        axes.plot(moved, values[moved], "o", color=drawing.VERMILION, ms=8)
        limits = np.array([run.report.settings.limits.get(measure) for run in runs], float)
        starts = np.arange(len(runs)) - 0.5
        for sign in (1, -1) if measure == "cdp" and (np.fmin(values, lows) < 0).any() else (1,):
            axes.hlines(sign * limits, starts, starts + 1, **drawing.LIMIT)
        if measure in ("cdp", "flip_rate"):
            axes.axhline(0, color=drawing.GREY, lw=0.7)
        dated = range(len(runs) - 1, -1, -((len(runs) + 2) // 3))
        axes.set_xticks(dated, [str(runs[place].report.record.date) for place in dated])
        axes.set_xlim(-0.5, len(runs) - 0.5)
        return drawing.svg(axes, f"{wording.title(measure)} of the group {self.name_of(group)}, run by run")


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
            *(str(place), str(run.report.record.date), run.label, f"{run.report.rows.audited:,}"),
            *(run.report.verdict or "none", sentences.changed(changes) if changes else ""),
        ]
        for place, (run, changes) in enumerate(zip(series.runs, series.changes, strict=True), 1)
    ]
    console.print(
        plain_table(["run", "date", "folder", "people", "verdict", "changed"], rows, right=[0, 3]), ""
    )
    for track in (track for track in series.tracks if track.groups):
        rows = [
            [
                track.name_of(group) if place == 1 else "",
                str(place),
                *(track.cell(*point) for point in points),
            ]
            for group in track.groups
            for place, points in enumerate(
                zip(*(track.points(group, m) for m in track.measures), strict=True), 1
            )
        ]
        model = wording.clipped(track.model) + (" (twin scores estimated)" if track.estimated else "")
        console.print(plain_table([model, "run", *track.measures], rows, right=range(1, 5)))
        if hidden := len(track.all_groups) - len(track.groups):
            console.print(Text(f"and {wording.counted(hidden, 'group')} with smaller gaps", "dim"))
        console.print()
    console.print(Text("* The 95% interval does not overlap that of the run before.\n", "dim"))
