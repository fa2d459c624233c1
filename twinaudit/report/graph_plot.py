"""The causal graph, with each column's part of the gap beside it.

Columns stand in one line, causes first, and edges are arcs, so that no edge can cross a name.
"""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from markupsafe import Markup
from matplotlib.patches import FancyArrowPatch

from twinaudit.fairness.records import GapSplit
from twinaudit.report import drawing
from twinaudit.report.drawing import BLUE, GREEN, GREY, NAVY, VERMILION, WHOLE
from twinaudit.report.plots import label_rows
from twinaudit.report.results import Group, ModelResults
from twinaudit.report.wording import clipped
from twinaudit.runs.schema import ColumnRow, ReportData

_MOST_COLUMNS, _MOST_WITHOUT_EDGES = 44, 20
_MOST_EDGES = 150  # more arcs than this cannot be told apart
_NODE = 138  # a name's width
_BOXES = {  # fill and outline, as in the page's legend
    "sensitive": (NAVY, NAVY),
    "moved": ("#dcecf6", BLUE),
    "kept": ("#f3f5f8", GREY),
    "resolving": ("#bfe6da", GREEN),
    "score": ("#fcefe6", VERMILION),
}


def edges_of(report: ReportData) -> list[tuple[str, str]]:
    """The graph's edges, or none if nobody drew them or they are too many to draw."""
    edges = [(parent, column.name) for column in report.columns for parent in column.parents]
    return edges if len(edges) <= _MOST_EDGES and not report.settings.conventional_order else []


@drawing.styled
def graph_plot(report: ReportData, models: Sequence[ModelResults], group: Group | None) -> Markup:
    splits = {model: model.splits[group] for model in models if group in model.splits}
    roles, edges = _shown(report, list(splits.values())), edges_of(report)
    places, score = {name: place for place, name in enumerate(roles)}, len(roles)
    pitch, arcs = 30 if score <= 14 else 19, 150 if edges else 0
    axes = drawing.new_axes(WHOLE, pitch * (score + 2) + 20, left=0, right=0, bottom=0)
    axes.set(xlim=(0, WHOLE), ylim=(score + 1.5, -0.5 - 10 / pitch))
    axes.set_axis_off()
    arrows = [
        (places[cause], places[effect], BLUE if roles[effect] == "moved" and carries else GREY)
        for cause, effect in edges
        if cause in places and effect in places
        for carries in [roles[cause] in ("sensitive", "moved")]
    ]
    arrows += [(places[name], score, VERMILION) for name in (group.levels if group and edges else ())]
    for start, end, colour in sorted(arrows, key=lambda arrow: arrow[2] != GREY):
        bend = f"arc3,rad={min(2 * (arcs - 10) / (pitch * score), 1.2) * (score / abs(end - start)) ** 0.2}"
        ends = (arcs, start + 0.15), (arcs, end - 0.1)
        axes.add_artist(
            FancyArrowPatch(
                *ends, arrowstyle="-|>", connectionstyle=bend, mutation_scale=9, color=colour, lw=0.8
            )
        )
    for place, (name, role) in enumerate([*roles.items(), ("the score, directly", "score")]):
        axes.barh(place, _NODE, 0.76, arcs + 1, color=_BOXES[role][0], edgecolor=_BOXES[role][1], lw=0.8)
        ink = "white" if role == "sensitive" else None
        axes.text(arcs + _NODE / 2, place, clipped(name, 23), ha="center", va="center", color=ink)
    if splits:
        axes.text(arcs + _NODE / 2, score + 1, "Twin gap", ha="center", va="center", weight="bold")
    left = arcs + _NODE + 16
    width = min((WHOLE - left) / max(len(splits), 1), 260)
    for place, (model, split) in enumerate(splits.items()):
        panel = axes.inset_axes(((left + place * width) / WHOLE, 0, (width - 64) / WHOLE, 1), sharey=axes)
        sizes = [*(split.columns.get(name, 0.0) for name in roles), split.direct, split.cdp]
        panel.barh(range(score + 2), sizes, 11 / pitch, color=[*[BLUE] * score, VERMILION, NAVY])
        panel.vlines(0, -0.5, score + 1.5, color=GREY, lw=0.7)
        # Probabilities share one scale.
        alike = [
            other for peer, other in splits.items() if peer.entry.probability and model.entry.probability
        ]
        panel.update_datalim(
            [(x, 0) for each in alike for x in (each.cdp, each.direct, *each.columns.values())]
        )
        panel.set_axis_off()
        shown = [*(name in split.columns for name in roles), True, True]
        amounts = [model.amount(size) if moves else "" for size, moves in zip(sizes, shown, strict=True)]
        label_rows(panel, amounts, (width - 16) / (width - 64), [*[False] * (score + 1), True])
        title = model.name + (" (estimated)" if model.entry.twin_scores_are_estimates else "")
        axes.text(left + place * width, -0.5 - 6 / pitch, clipped(title, int(width / 5.5)), weight="bold")
    return drawing.svg(axes, "The causal graph, with each column's part of the twin gap")


def shown_count(report: ReportData) -> int:
    return min(len(report.columns), _MOST_COLUMNS if edges_of(report) else _MOST_WITHOUT_EDGES)


def _shown(report: ReportData, splits: Sequence[GapSplit]) -> dict[str, str]:
    """Each column's role, in causal order. Of too many columns, those with the largest parts."""

    def need(column: ColumnRow) -> tuple[bool, float, bool]:
        parts = (abs(split.columns.get(column.name, 0.0)) for split in splits)
        return column.role == "sensitive", max(parts, default=0.0), column.role == "moved"

    columns, most = report.columns, shown_count(report)
    kept = {column.name: column.role for column in sorted(columns, key=need, reverse=True)[:most]}
    order = TopologicalSorter({column.name: column.parents for column in columns}).static_order()
    return {name: kept[name] for name in order if name in kept}
