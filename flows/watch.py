"""What the Prefect UI shows of a run: its progress, its findings, and a state named for its verdict."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.client.schemas import State
from prefect.events import emit_event
from prefect.states import Completed

from twinaudit import storage
from twinaudit.flows.links import page_link
from twinaudit.flows.monitor import in_background, unless_lost
from twinaudit.flows.naming import period_of, table_of
from twinaudit.pipeline.in_process import Progress
from twinaudit.pipeline.request import Request
from twinaudit.report import wording
from twinaudit.report.findings import findings, headline
from twinaudit.report.terminal import finding_rows
from twinaudit.runs.run_folder import PAGE
from twinaudit.runs.schema import ReportData, read_report

_PROGRESS_SECONDS = 3.0
_FINDINGS_SHOWN, _FINDINGS_SENT = 50, 10  # in the UI; in an alert, which a chat would cut short
_HEADINGS = {"model": "Model", "group": "Group", "status": "Status", "n": "People"}  # the first columns
_MARKUP = re.compile(r"[*`\[\\~|]|<[A-Za-z/!?]|&#?\w+;|\b_|_\b|://|www\.|@|^\s*([#>]|[+-]\s|\d+[.)]\s)")


@contextmanager
def progress_artifact(also: Progress | None) -> Iterator[Progress]:
    """It is sent from a thread of its own, so that no step waits for the server."""
    percent, ended = 0, threading.Event()

    def progress(done: int, total: int, latest: str) -> None:
        nonlocal percent
        if also:
            also(done, total, latest)
        if done < total:  # the plan is drawn up in parts, so the end of one is not the end
            percent = max(percent, 100 * done // total)

    def send() -> None:
        with suppress(httpx.HTTPError):
            artifact: Any = create_progress_artifact(0, description="Steps done")
            shown, last = 0, False
            while not last:
                last = ended.wait(_PROGRESS_SECONDS)
                if shown != percent:
                    update_progress_artifact(artifact, shown := percent)

    sender = in_background(send)
    try:
        yield progress
        percent = 100
    finally:
        ended.set()
    unless_lost(sender.join)


def _inert(text: str) -> str:
    """The text with no part that a chat would take for a mention or a labelled link."""
    return re.sub(r"<(?=[!@#]|\w+:)", "< ", text)


def announce(request: Request) -> State[Any]:
    """A breach is a finding and not a failure, so the run completes, and an event tells automations."""
    report = read_report(request.folder)
    verdict, page = report.verdict or "completed", f"{request.folder}/{PAGE}"
    link, period, key = page_link(request.folder, report.record.run), period_of(request), _key(report)
    subject = wording.printable(f"{report.name}, {period}: {report.verdict or 'no limits were set'}")
    found, said = findings(report), headline(report)
    sentences = [each.sentence for each in found]
    _create_summary(request, report, key, subject, link, said, sentences)
    rows = [
        {_HEADINGS.get(name) or wording.title(name): _as_cell(row[name]) for name in _HEADINGS | row}
        for row in finding_rows(report)
    ]
    create_table_artifact(rows, key=f"{key}-findings", description="Each group, with 95% intervals")
    lines = [said, *_first(sentences, _FINDINGS_SENT), f"Table: {table_of(request)}", f"Report: {link}"]
    emit_event(
        f"twinaudit.audit.{verdict}",
        {"prefect.resource.id": f"twinaudit.audit.{key}", "prefect.resource.name": report.name},
        payload={
            "verdict": report.verdict,
            "report": page,
            "link": link,
            "period": period,
            "subject": _inert(subject),
            "message": _inert("\n".join(map(wording.printable, lines))),
            "findings": [vars(each) for each in found[:_FINDINGS_SENT]],
        },
    )
    get_run_logger().info("%s", said)
    return Completed(name=verdict.capitalize(), message=f"The report is at {page}", data=request.folder)


def announce_repair(request: Request) -> State[Any]:
    report = read_report(request.folder)
    subject = f"{report.name}, {period_of(request)}: fairer models"
    link = page_link(request.folder, report.record.run)
    _create_summary(request, report, f"{_key(report)}-repair", subject, link)
    return Completed(message=f"The report is at {request.folder}/{PAGE}", data=request.folder)


def _key(report: ReportData) -> str:
    return re.sub(r"[^a-z0-9]+", "-", report.name.lower()).strip("-") or "audit"


def _create_summary(
    request: Request,
    report: ReportData,
    key: str,
    subject: str,
    link: str,
    answer: str = "",
    sentences: Sequence[str] = (),
) -> None:
    def section(title: str, lines: Sequence[str]) -> str:
        items = "\n".join(f"- {_as_text(line)}" for line in _first(lines, _FINDINGS_SHOWN))
        return items and f"### {title}\n\n{items}"

    page = _as_text(f"{request.folder}/{PAGE}")
    rows = f"{report.rows.audited:,} of {report.rows.read:,} rows"
    parts = [
        f"## {_as_text(subject)}",
        _as_text(answer),
        f"**[Open the report](<{link}>)**, which is at {page}"
        if storage.is_web(link)
        else f"The report is at [{page}](<{link}>). A browser opens it only if you copy that address.",
        f"Audited: {rows} of {_as_text(table_of(request))}",
        section("Findings", sentences),
        section("Warnings", report.warnings),
    ]
    summary = "\n\n".join(filter(None, parts))
    create_markdown_artifact(summary, key=f"{key}-verdict", description="What was found, and the report")


def _first(lines: Sequence[str], most: int) -> list[str]:
    return [*lines[:most], *([f"The report has {len(lines) - most:,} more."] if len(lines) > most else [])]


def _as_text(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(wording.printable(text).split()))


def _as_cell(text: str) -> str:
    """Some of Prefect's UIs read a cell as Markdown and some do not. As code, it reads the same in both."""
    text = wording.printable(text)
    if not _MARKUP.search(text):
        return text
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"
