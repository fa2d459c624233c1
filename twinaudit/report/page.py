"""The report as one HTML file, which fetches nothing and runs no script."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twinaudit.report import graph_plot, plots, repair, sentences, wording
from twinaudit.report.results import Results
from twinaudit.runs.schema import ReportData


def render_page(report: ReportData) -> str:
    """The page, which follows from report.json alone."""
    results = Results(report)
    return render("report.html", report=report, results=results, settings=report.settings)


def render(template: str, **content: object) -> str:
    return _environment().get_template(template).render(content)


def _headings(body: Markup) -> list[tuple[str, Markup]]:
    """Each section's id and title. Users' text is escaped by now, so it cannot pass for a tag."""
    found = re.findall(r'<section id="([\w-]+)"[^>]*>\s*<h2>(.*?)</h2>', body, re.DOTALL)
    return [(name, Markup(title)) for name, title in found]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("twinaudit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else wording.printable(value),
    )
    environment.globals |= {
        "plots": plots,
        "graph": graph_plot,
        "sentences": sentences,
        "words": wording,
        "repair": repair,
    }
    environment.filters |= {
        "clipped": wording.clipped,
        "headings": _headings,
        "listed": wording.listed,
        "counted": wording.counted,
        "number": wording.number,
        "percent": wording.percent,
        "measure": wording.title,
        "thousands": "{:,}".format,
    }
    return environment
