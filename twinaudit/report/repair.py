"""What a fairer model would cost: the page's plots and sentences, and the terminal's table."""

import json
from collections.abc import Sequence

from markupsafe import Markup
from rich.console import Console
from rich.table import Table
from rich.text import Text

from twinaudit.report import wording
from twinaudit.report.drawing import Axis, Canvas
from twinaudit.report.results import Results
from twinaudit.report.wording import Row

NOTICE = (
    "The adapted and twin-averaged candidates use the sensitive attribute at decision time, which the law "
    "may forbid. The others were trained with its help. Nothing here is legal advice."
)

_ENDS = ("value", "low", "high")
_WIDTH, _HEIGHT, _FLOOR = 354, 220, 188


def measures(report: Row) -> list[str]:
    return list(dict.fromkeys(row["measure"] for row in report["repair"]["trade_offs"]))


def point(report: Row, model: str, measure: str) -> Row | None:
    rows = report["repair"]["trade_offs"]
    return next((row for row in rows if (row["model"], row["measure"]) == (model, measure)), None)


def in_points(report: Row) -> list[str]:
    return [row["model"] for row in report["repair"]["trade_offs"] if row["unbeaten"] is None]


def accuracy(report: Row, model: str) -> Row | None:
    rows = (row for row in report["measures"] if row["model"] == model and not row["group"])
    return next((row for row in rows if row["measure"] in ("auc", "rmse")), None)


def figures(row: Row | None, decimals: int) -> tuple[str, str]:
    """A value and its interval. Candidates often differ only in the AUC's third decimal."""
    if row is None:
        return "–", ""
    if row["measure"] not in ("auc", "cdp"):
        return wording.figure(row["measure"], row["value"], decimals), wording.interval(row, decimals)
    value, *ends = (wording.number(row[key], 3 if row["measure"] == "auc" else decimals) for key in _ENDS)
    return value, "" if row["low"] is None else " to ".join(ends)


def description(report: Row, model: str) -> str:
    trained = report["repair"]["trained"].get(model)
    if trained is None:
        logged = report["models"][model]["twin_scores_are_estimates"]
        return (
            "Yours. A logged score has no code to call on a twin, so it is not averaged."
            if logged
            else "Yours."
        )
    match trained["kind"]:
        case "baseline":
            return "Yours, fitted on the training rows."
        case "adapted":
            return (
                "Moves the person to the reference group, then applies a regression trained on adapted data."
            )
        case "averaged":
            return f"The score of {wording.clipped(trained['of'])}, averaged over the person's twins."
        case "ball":
            return f"A net penalised for changing within the ball, at strength {trained['strength']:g}."
    dropped = wording.listed(map(wording.clipped, trained["dropped"]))
    return f"The baseline regression without {dropped or 'the attribute'}."


def entry(trained: Row) -> str:
    pairs = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in trained["entry"].items())
    return "{" + ", ".join(pairs) + "}"


def plot(report: Row, measure: str) -> Markup:
    """Models are numbered as in the table. A line joins those that nothing beats."""
    rows = [
        row
        for row in report["repair"]["trade_offs"]
        if row["measure"] == measure and row["unbeaten"] is not None
    ]
    name, numbers = wording.title(rows[0]["accuracy"]["measure"]), list(report["models"])
    canvas = Canvas(_WIDTH, _HEIGHT, f"{name} against {wording.title(measure).lower()}, for each model")
    x = Axis.around([0.0, *_ends(rows)], 52, _WIDTH - 10)
    y = Axis.around(_ends([row["accuracy"] for row in rows]), _FLOOR - 6, 16)
    canvas.y_grid(x, y.ticks())
    canvas.text(2, 4, f"{name} ({'higher' if name == 'AUC' else 'lower'} is better)", "faint")
    ticks = x.ticks(4, 100, "%") if measure in wording.SHARES else x.ticks()
    fairer = "higher" if measure == "impact_ratio" else "lower"
    canvas.x_axis(x, _FLOOR, ticks, f"{wording.title(measure)} ({fairer} is fairer)")
    if (limit := report["settings"]["limits"].get(measure)) is not None and x.low <= limit <= x.high:
        canvas.line([(x(limit), _FLOOR), (x(limit), 12)], "limit")
    places = [(x(row["value"]), y(row["accuracy"]["value"])) for row in rows]
    for row, (across, up) in zip(rows, places, strict=True):
        canvas.line([(x(end), up) for end in _ends([row])], "idle")
        canvas.line([(across, y(end)) for end in _ends([row["accuracy"]])], "idle")
    canvas.line(sorted(place for row, place in zip(rows, places, strict=True) if row["unbeaten"]), "twin")
    # Models that would hide each other share one label.
    labels: dict[tuple[float, float], list[str]] = {}
    for row, place in zip(rows, places, strict=True):
        trained = report["repair"]["trained"].get(row["model"], {"kind": "baseline"})
        tone = "actual" if trained["kind"] == "baseline" else "twin"
        canvas.dot(*place, tone if row["unbeaten"] else f"{tone} hollow", 3.4)
        near = (other for other in labels if abs(other[0] - place[0]) < 14 and abs(other[1] - place[1]) < 9)
        labels.setdefault(next(near, place), []).append(str(numbers.index(row["model"]) + 1))
    for (across, up), shown in labels.items():
        canvas.text(across + 4, up - 8, ",".join(shown), "strong")
    return canvas.svg()


def _ends(rows: Sequence[Row]) -> list[float]:
    return [row[key] for row in rows for key in _ENDS if row[key] is not None]


def print_trade_offs(console: Console, report: Row, page: str) -> None:
    repair, names = report["repair"], measures(report)
    rows = f"{repair['training_rows']:,} training rows, {report['rows']['audited']:,} held out and audited"
    console.print(Text(f"{report['name']}: {rows}"))
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("model", overflow="fold")
    for heading in ("rmse" if report["settings"]["outcome"]["favourable"] is None else "auc", *names):
        table.add_column(heading, justify="right")
    for model in Results(report).models:
        points = [point(report, model.name, name) for name in names]
        cells = [
            figures(row, model.decimals)[0] + (" *" if row and row["unbeaten"] else "  ") for row in points
        ]
        table.add_row(Text(model.label), figures(accuracy(report, model.name), model.decimals)[0], *cells)
    console.print(table)
    console.print("Each figure is the worst group's. * Nothing beats it on both that measure and accuracy.")
    for name in in_points(report):
        console.print(Text(f'The cdp of "{name}" is in its own units, and is not compared with the others.'))
    for column, count in repair["unseen"].items():
        console.print(Text(f'{count:,} held-out rows have a value of "{column}" that no training row has.'))
    console.print(Text(NOTICE, "yellow"))
    console.print(Text(f"Report: {page}"), soft_wrap=True)
