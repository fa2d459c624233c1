"""What a fairer model would cost: the page's plots and sentences, and the terminal's table."""

import json

from markupsafe import Markup
from rich.console import Console
from rich.table import Table
from rich.text import Text

from twinaudit.fairness.records import MeasureRow
from twinaudit.report import drawing, wording
from twinaudit.report.results import Results
from twinaudit.runs.schema import Repair, ReportData, TradeOff, TrainedModel

NOTICE = (
    "The adapted and twin-averaged candidates use the sensitive attribute at decision time, which the law "
    "may forbid. The others were trained with its help. Nothing here is legal advice."
)


def measures(repair: Repair) -> list[str]:
    return list(dict.fromkeys(row.measure for row in repair.trade_offs))


def point(repair: Repair, model: str, measure: str) -> TradeOff | None:
    rows = repair.trade_offs
    return next((row for row in rows if (row.model, row.measure) == (model, measure)), None)


def in_points(repair: Repair) -> list[str]:
    return [row.model for row in repair.trade_offs if row.unbeaten is None]


def accuracy(report: ReportData, model: str) -> MeasureRow | None:
    rows = (row for row in report.measures if row.model == model and not row.group)
    return next((row for row in rows if row.measure in ("auc", "rmse")), None)


def figures(row: MeasureRow | TradeOff | None, decimals: int) -> tuple[str, str]:
    """A value and its interval. Candidates often differ only in the AUC's third decimal."""
    if row is None:
        return "–", ""
    if row.measure not in ("auc", "cdp"):
        return wording.figure(row.measure, row.value, decimals), wording.interval(row.measure, row, decimals)
    decimals = 3 if row.measure == "auc" else decimals
    ends = (wording.number(end, decimals) for end in row.interval or ())
    return wording.number(row.value, decimals), " to ".join(ends)


def description(report: ReportData, repair: Repair, model: str) -> str:
    trained = repair.trained.get(model)
    if trained is None:
        logged = report.models[model].twin_scores_are_estimates
        return (
            "Yours. A logged score has no code to call on a twin, so it is not averaged."
            if logged
            else "Yours."
        )
    match trained.kind:
        case "baseline":
            return "Yours, fitted on the training rows."
        case "adapted":
            return (
                "Moves the person to the reference group, then applies a regression trained on adapted data."
            )
        case "averaged":
            return f"The score of {wording.clipped(trained.of)}, averaged over the person's twins."
        case "ball":
            return f"A net penalised for changing within the ball, at strength {trained.strength:g}."
    dropped = wording.listed(map(wording.clipped, trained.dropped))
    return f"The baseline regression without {dropped or 'the attribute'}."


def entry(trained: TrainedModel) -> str:
    pairs = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in trained.entry.items())
    return "{" + ", ".join(pairs) + "}"


@drawing.styled
def plot(report: ReportData, repair: Repair, measure: str) -> Markup:
    """Accuracy against one measure. Models are numbered as in the table, and a line joins the unbeaten."""
    rows = [row for row in repair.trade_offs if row.measure == measure and row.unbeaten is not None]
    name, title = wording.title(rows[0].accuracy.measure), wording.title(measure)
    axes = drawing.new_axes(drawing.HALF, 220, left=52, shares="x" if measure in wording.SHARES else "")
    axes.set_xlabel(f"{title} ({'higher' if measure == 'impact_ratio' else 'lower'} is fairer)")
    axes.set_ylabel(f"{name} ({'higher' if name == 'AUC' else 'lower'} is better)")
    places = [(row.value or 0.0, row.accuracy.value or 0.0) for row in rows]
    for row, (x, y) in zip(rows, places, strict=True):
        axes.plot(row.points, [y] * len(row.points), color=drawing.GREY, lw=1)
        axes.plot([x] * len(row.accuracy.points), row.accuracy.points, color=drawing.GREY, lw=1)
        trained = repair.trained.get(row.model)
        colour = drawing.BLUE if trained and trained.kind != "baseline" else drawing.VERMILION
        axes.plot(x, y, "o", color=colour, mfc=colour if row.unbeaten else "white", ms=6.5, zorder=3)
    frontier = sorted(place for row, place in zip(rows, places, strict=True) if row.unbeaten)
    axes.plot(*zip(*frontier, strict=True), color=drawing.BLUE, lw=1)
    if (limit := report.settings.limits.get(measure)) is not None:
        axes.axvline(limit, **drawing.LIMIT)
    axes.set_xlim(0, axes.get_xlim()[1])
    axes.autoscale_view()
    labels: dict[tuple[float, float], list[str]] = {}  # models that would hide each other share a label
    for row, place in zip(rows, places, strict=True):
        at = axes.transData.transform(place)
        near = (other for other in labels if (abs(axes.transData.transform(other) - at) < (14, 9)).all())
        labels.setdefault(next(near, place), []).append(str(list(report.models).index(row.model) + 1))
    for place, numbers in labels.items():
        axes.annotate(",".join(numbers), place, (4, 5), textcoords="offset points", weight="bold")
    return drawing.svg(axes, f"{name} against {title.lower()}, for each model")


def print_trade_offs(console: Console, report: ReportData, page: str) -> None:
    assert report.repair
    assert report.settings.outcome
    repair, names = report.repair, measures(report.repair)
    rows = f"{repair.training_rows:,} training rows, {report.rows.audited:,} held out and audited"
    console.print(Text(f"{report.name}: {rows}"))
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("model", overflow="fold")
    for heading in ("rmse" if report.settings.outcome.favourable is None else "auc", *names):
        table.add_column(heading, justify="right")
    for model in Results(report).models:
        points = [point(repair, model.name, name) for name in names]
        cells = [figures(row, model.decimals)[0] + (" *" if row and row.unbeaten else "  ") for row in points]
        table.add_row(Text(model.label), figures(accuracy(report, model.name), model.decimals)[0], *cells)
    console.print(table)
    console.print("Each figure is the worst group's. * Nothing beats it on both that measure and accuracy.")
    for name in in_points(repair):
        console.print(Text(f'The cdp of "{name}" is in its own units, and is not compared with the others.'))
    for column, count in repair.unseen.items():
        console.print(Text(f'{count:,} held-out rows have a value of "{column}" that no training row has.'))
    console.print(Text(NOTICE, "yellow"))
    console.print(Text(f"Report: {page}"), soft_wrap=True)
