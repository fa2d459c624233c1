"""The page's plots of one model and one group."""

from collections.abc import Sequence

from markupsafe import Markup

from twinaudit.report.drawing import Axis, Canvas, traced
from twinaudit.report.results import Group, ModelResults
from twinaudit.report.wording import Row, counted

_THIRD, _HALF = 232, 354
_CURVES = ("actual", "reference", "twin")
_FEW_SCORES = 16
_WATERFALL_COLUMNS = 8


def density(model: ModelResults, group: Group, shares: Row, wide: bool) -> Markup:
    width = _HALF if wide else _THIRD
    canvas = Canvas(
        width, 138, f"Scores under {model.label} of the group {group.name}, its twins and the reference"
    )
    curves = {name: shares[name] for name in _CURVES if name in shares}
    size, span = len(shares["actual"]), shares["high"] - shares["low"]
    used = [place for place in range(size) if any(curve[place] for curve in curves.values())]
    # A score with few values leaves most bins empty. Otherwise bins are merged, to calm the noise.
    few, merged = len(used) <= _FEW_SCORES, 2 if group.n >= 500 else 5
    bins = (
        [[place] for place in used]
        if few
        else [list(range(size))[k : k + merged] for k in range(0, size, merged)]
    )
    middles = [shares["low"] + span * (sum(places) / len(places) + 0.5) / size for places in bins]
    heights = {name: [sum(curve[k] for k in places) for places in bins] for name, curve in curves.items()}
    threshold = [model.entry["threshold"]] if model.decides else []
    in_view = [cut for cut in threshold if shares["low"] <= cut <= shares["high"]]
    x = Axis.around([shares["low"], shares["high"]], 32, width - 12, margin=0)
    y = Axis.around([0, *(height for curve in heights.values() for height in curve)], 108, 12)
    canvas.y_grid(x, y.ticks(3, 100, "%"))
    for name, curve in heights.items():
        points = traced(x, y, zip(middles, curve, strict=True))
        if name == "actual":
            canvas.line([(points[0][0], y(0)), *points, (points[-1][0], y(0))], "actual area")
        canvas.line(points, f"{name} curve")
        for point in points if few else ():
            canvas.dot(*point, name, 1.8)
    for cut in in_view:
        canvas.line([(x(cut), y(0)), (x(cut), 10)], "limit")
        canvas.text(min(max(x(cut), 55), width - 25), 4, "threshold", "middle faint")
    better = "higher" if model.entry["higher_is_better"] else "lower"
    canvas.x_axis(x, y(0), x.ticks(4 if span < 1e4 else 2), f"score ({better} is better)")
    return canvas.svg()


def waterfall_steps(split: Row) -> list[tuple[str, float, str]]:
    """Each bar's label, size and style. A total starts from zero; the other bars add up to the next total."""
    parts = split["columns"]
    largest = sorted(parts, key=lambda name: -abs(parts[name]))
    rest = largest[_WATERFALL_COLUMNS - 1 :] if len(parts) > _WATERFALL_COLUMNS else []
    steps = [("Direct use", split["direct"], "direct")]
    steps += [(name, parts[name], "carried") for name in split["order"] if name not in rest]
    if rest:
        steps.append((counted(len(rest), "other column"), sum(parts[name] for name in rest), "carried"))
    steps.append(("Twin gap", split["cdp"], "total"))
    if split["resolving"]:
        steps.append(("Resolving columns", split["resolving"], "resolving"))
    if split["gap"] is not None:
        steps += [("Not caused", split["not_caused"], "uncaused"), ("Actual gap", split["gap"], "total")]
    return steps


def waterfall(model: ModelResults, group: Group, split: Row) -> Markup:
    steps, reached, spans = waterfall_steps(split), 0.0, []
    for _, size, style in steps:
        start = 0.0 if style == "total" else reached
        reached = start + size
        spans.append((start, reached))
    bottom = 17 * len(steps) + 4
    canvas = Canvas(_HALF, bottom + 18, f"The split of the gap of the group {group.name} under {model.label}")
    x = Axis.around([end for span in spans for end in span], 122, _HALF - 58)
    canvas.line([(x(0), 0), (x(0), bottom)], "axis")
    for place, ((label, size, style), (start, end)) in enumerate(zip(steps, spans, strict=True)):
        middle, weight = 17 * place + 10, " strong" * (style == "total")
        if place < len(steps) - 1:
            canvas.line([(x(end), middle), (x(end), middle + 17)], "axis")
        canvas.bar(x(start), x(end), middle, style)
        canvas.text(114, middle, label, "end" + weight, 20)
        canvas.text(_HALF - 2, middle, model.amount(size), "end" + weight)
    canvas.x_axis(x, bottom, x.ticks(3))
    return canvas.svg()


def unfair_curve(model: ModelResults, group: Group, ball: Row, radius: float, wide: bool) -> Markup:
    width = _HALF if wide else _THIRD
    canvas = Canvas(width, 138, f"The unfair share of the group {group.name} under {model.label}, by radius")
    x = Axis.around(ball["radii"], 32, width - 12, margin=0)
    y = Axis.around([0, 0.02, *ball["any"]], 108, 12, margin=0.15)
    canvas.y_grid(x, y.ticks(3, 100, "%"))
    canvas.line([(x(radius), y(0)), (x(radius), 10)], "limit")
    canvas.text(x(radius), 4, "audit's radius", "middle faint")
    for name, style in (("own_group", "reference"), ("any", "twin")):
        points = traced(x, y, zip(ball["radii"], ball[name], strict=True))
        canvas.line(points, f"{style} curve")
        for point in points:
            canvas.dot(*point, style, 2)
    canvas.x_axis(x, y(0), x.ticks(), "radius, in deviations of noise")
    return canvas.svg()


def methods(
    model: ModelResults, group: Group, names: Sequence[str], limit: float | None, wide: bool
) -> Markup:
    """Each method's twin gap with its interval, over the band that the limit allows."""
    rows = [row for name in names if (row := model.measure(group, "cdp", name)) and row["value"] is not None]
    width, bottom = _HALF if wide else _THIRD, 18 * len(rows) + 6
    canvas = Canvas(
        width, bottom + 32, f"The twin gap of the group {group.name} under {model.label}, by method"
    )
    ends = [row[end] for row in rows for end in ("value", "low", "high") if row[end] is not None]
    x = Axis.around([0, *ends, *([limit, -limit] if limit is not None else [])], 60, width - 12)
    if limit is not None:
        canvas.bar(x(-limit), x(limit), bottom / 2, "allowed", bottom)
    canvas.line([(x(0), 0), (x(0), bottom)], "axis")
    for place, row in enumerate(rows):
        middle, own = 18 * place + 12, row["method"] == "transport"
        style = "twin" if own else "other"
        if row["low"] is not None:
            canvas.line([(x(row["low"]), middle), (x(row["high"]), middle)], f"{style} curve")
        canvas.dot(x(row["value"]), middle, style, 3)
        canvas.text(53, middle, row["method"], "end" + " strong" * own)
    canvas.x_axis(x, bottom, x.ticks(3), "twin gap")
    return canvas.svg()
