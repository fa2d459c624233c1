"""The causal graph, with each column's part of the gap beside it.

Columns stand in one line, causes first, and edges are arcs. No edge can then cross a name, however
dense the graph.
"""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from markupsafe import Markup

from twinaudit.report.drawing import Axis, Canvas
from twinaudit.report.results import Group, ModelResults
from twinaudit.report.wording import Row

MOST_COLUMNS = 44

_WIDTH, _TOP = 728, 26
_ARCS, _NODE = 150, 138


def graph_plot(columns: Sequence[Row], models: Sequence[ModelResults], group: Group | None) -> Markup:
    splits = [(model, split) for model in models if group and (split := model.row("splits", group))]
    shown = _shown(columns, [split for _, split in splits])
    pitch = 30 if len(shown) <= 14 else 19
    middles = {column["name"]: _TOP + pitch * (place + 0.5) for place, column in enumerate(shown)}
    score = _TOP + pitch * (len(shown) + 0.5)
    canvas = Canvas(_WIDTH, score + pitch * 1.5, "The causal graph, with each column's part of the twin gap")
    roles = {column["name"]: column["role"] for column in shown}
    edges = [
        (middles[parent], middles[column["name"]], _edge_style(roles[parent], column["role"]))
        for column in shown
        for parent in column["parents"]
        if parent in middles
    ]
    edges += [(middles[name], score, "direct") for name in (group.levels if group else ()) if name in middles]
    for start, end, style in sorted(edges, key=lambda edge: ("idle", "carried", "direct").index(edge[2])):
        _arc(
            canvas,
            start + pitch / 7,
            end - pitch / 9,
            (end - start) / (score - _TOP),
            style + " fine" * (len(edges) > 80),
        )
    for name, middle in middles.items():
        _node(canvas, name, middle, pitch, roles[name])
    _node(canvas, "the score, directly", score, pitch, "score")
    if splits:
        canvas.text(_ARCS + _NODE / 2, score + pitch, "Twin gap", "middle strong")
    left = _ARCS + _NODE + 16
    width = min((_WIDTH - left) / max(len(splits), 1), 260)
    for place, (model, split) in enumerate(splits):
        bars = [
            (middles[name], part, "carried") for name, part in split["columns"].items() if name in middles
        ]
        bars += [(score, split["direct"], "direct"), (score + pitch, split["cdp"], "total")]
        alike = [other for peer, other in splits if peer is model or _same_units(peer, model)]
        sizes = [size for each in alike for size in (each["cdp"], each["direct"], *each["columns"].values())]
        _parts(canvas, model, bars, sizes, left + place * width, width - 16)
    return canvas.svg()


def _shown(columns: Sequence[Row], splits: Sequence[Row]) -> list[Row]:
    """In causal order and, of too many, those with the largest parts."""

    def need(column: Row) -> tuple[bool, float]:
        parts = (abs(split["columns"].get(column["name"], 0.0)) for split in splits)
        return column["role"] == "sensitive", max(parts, default=0.0)

    kept = {column["name"]: column for column in sorted(columns, key=need, reverse=True)[:MOST_COLUMNS]}
    parents: Mapping[str, Sequence[str]] = {column["name"]: column["parents"] for column in columns}
    return [kept[name] for name in TopologicalSorter(parents).static_order() if name in kept]


def _same_units(one: ModelResults, other: ModelResults) -> bool:
    return bool(one.entry["probability"] and other.entry["probability"])


def _edge_style(cause: str, effect: str) -> str:
    return "carried" if effect == "moved" and cause in ("sensitive", "moved") else "idle"


def _arc(canvas: Canvas, start: float, end: float, length: float, style: str) -> None:
    reach, tip = 10 + (_ARCS - 22) * length**0.8, _ARCS - 6
    path = f"M{_ARCS},{start:.1f}H{tip}A{reach:.1f},{(end - start) / 2:.1f} 0 0 0 {tip},{end:.1f}"
    canvas.add("path", f"{style} edge", d=path)
    canvas.add("path", style, d=f"M{_ARCS},{end:.1f}l-7,-3v6z")


def _node(canvas: Canvas, name: str, middle: float, pitch: float, role: str) -> None:
    height = pitch * 0.76
    canvas.add("rect", f"node {role}", x=_ARCS, y=middle - height / 2, width=_NODE, height=height, rx=3)
    canvas.text(_ARCS + _NODE / 2, middle, name, "middle" + " inverse" * (role == "sensitive"), 23)


def _parts(
    canvas: Canvas,
    model: ModelResults,
    bars: Sequence[tuple[float, float, str]],
    sizes: Sequence[float],
    left: float,
    width: float,
) -> None:
    estimated = " (estimated)" * model.entry["twin_scores_are_estimates"]
    canvas.text(left, 9, model.name + estimated, "strong", int(width / 5.2))
    canvas.line([(left, 19), (left + width, 19)], "axis")
    x = Axis.around([0, *sizes], left + 2, left + width - 48)
    canvas.line([(x(0), 19), (x(0), bars[-1][0] + 10)], "grid")
    for middle, part, style in bars:
        canvas.bar(x(0), x(part), middle, style)
        canvas.text(left + width, middle, model.amount(part), "end" + " strong" * (style == "total"))
