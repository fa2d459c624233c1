"""A run in the terminal: its progress, then a short table of findings."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from twinaudit.fairness.verdict import worst
from twinaudit.report.wording import printable

_SHOWN = ("selection_rate", "impact_ratio", "cdp", "flip_rate")
_COLOURS = {"breach": "bold red", "inconclusive": "yellow", "pass": "green"}


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Container[int] = ()) -> Table:
    """Cells stay text: never markup, nor a terminal's control codes. `right` are the columns of numbers."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for place, heading in enumerate(headings):
        table.add_column(
            Text(printable(heading)), justify="right" if place in right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    return table


def finding_rows(report: Mapping[str, Any]) -> list[dict[str, str]]:
    """One row per model and group, as text. A small group shows no figure, which could be one person's."""
    found = {
        (m["model"], str(m["group"]), m["measure"]): m
        for m in report["measures"]
        if m["method"] in (None, "transport")
    }
    rows = []
    for model in report["models"]:
        for group in (group for group in report["groups"] if group["group"]):
            own = (
                c["status"] for c in report["checks"] if (c["model"], c["group"]) == (model, group["group"])
            )
            name = ", ".join(map(str, group["group"].values())) + " (reference)" * group["reference"]
            row = {"model": model, "group": name, "n": f"{group['n']:,}"}
            for measure in _SHOWN:
                shown = found.get((model, str(group["group"]), measure)) if group["assessed"] else None
                row[measure] = _figure(shown)
            rows.append(row | {"status": (worst(own) or "") if group["assessed"] else "not assessed"})
    return rows


def _figure(measure: Mapping[str, Any] | None) -> str:
    if measure is None:
        return ""
    if measure["value"] is None:
        return "undefined"
    form = ",.0f" if abs(measure["value"]) >= 100 else ".2f" if measure["measure"] != "cdp" else ".3f"
    if measure["method"] is None or measure["low"] is None:
        return format(measure["value"], form)
    if measure["measure"] == "flip_rate":  # a share's interval is lopsided
        return "{value:.2f} ({low:.2f}–{high:.2f})".format_map(measure)
    return f"{measure['value']:{form}} ± {(measure['high'] - measure['low']) / 2:{form}}"


def print_findings(console: Console, report: Mapping[str, Any], page: str) -> None:
    rows, counts = finding_rows(report), report["rows"]
    aside = ", ".join(f"{count:,} {reason}" for reason, count in counts["set_aside"].items())
    audited = f"{report['name']}: {counts['audited']:,} of {counts['read']:,} rows audited"
    console.print(Text(f"{audited} on {report['record']['device']}" + f" (set aside: {aside})" * bool(aside)))
    table = Table(box=None, pad_edge=False, header_style="bold", collapse_padding=True)
    for heading in ("group", "n", "selected", "impact", "cdp", "flip rate", ""):
        table.add_column(
            heading,
            justify="left" if heading in ("group", "") else "right",
            no_wrap=heading != "group",
            overflow="fold",
        )
    for name, model in report["models"].items():
        estimated = " (twin scores estimated)" * model["twin_scores_are_estimates"]
        verdict = (model["verdict"] or "") + " (no gate)" * (not model["gate"])
        table.add_row(
            Text(printable(name) + estimated, "bold"), *[""] * 5, Text(verdict, _COLOURS.get(verdict, ""))
        )
        for row in (row for row in rows if row["model"] == name):
            cells = (Text(row[key]) for key in ("n", *_SHOWN))
            table.add_row(
                Text(f"  {printable(row['group'])}"),
                *cells,
                Text(row["status"], _COLOURS.get(row["status"], "dim")),
            )
    console.print(table)
    for warning in report["warnings"]:
        console.print(Text(warning, "yellow"))
    verdict = report["verdict"] or "none, as no limit applies"
    console.print(Text.assemble("Verdict: ", (verdict, _COLOURS.get(verdict, ""))))
    console.print(Text(f"Report: {page}"), soft_wrap=True)
