"""What the Prefect UI shows of a run: its progress, its findings, and a state named for its verdict."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.client.schemas import State
from prefect.events import emit_event
from prefect.states import Completed

from twinaudit.pipeline.in_process import Progress
from twinaudit.report.terminal import finding_rows
from twinaudit.runs import run_folder
from twinaudit.runs.schema import read_report


@contextmanager
def progress_artifact(also: Progress | None) -> Iterator[Progress]:
    artifact: Any = create_progress_artifact(0.0, description="Tasks done")
    shown = time.monotonic()

    def progress(done: int, total: int, latest: str) -> None:
        nonlocal shown
        if also:
            also(done, total, latest)
        if total > 1 and time.monotonic() - shown > 3:
            update_progress_artifact(artifact, 100 * done / total)
            shown = time.monotonic()

    yield progress
    update_progress_artifact(artifact, 100)


def announce(folder: str) -> State[Any]:
    """A breach is a finding and not a failure, so the run completes, and an event tells automations."""
    report = read_report(folder)
    verdict, page = report.verdict or "completed", f"{folder}/{run_folder.PAGE}"
    key = re.sub(r"[^a-z0-9]+", "-", report.name.lower()).strip("-") or "audit"
    heading = f"{_as_text(report.name)}: {report.verdict or 'no limits were set'}"
    summary = f"# {heading}\n\nReport: {_as_text(page)}"
    create_markdown_artifact(
        summary, key=f"{key}-verdict", description="The verdict, and where the report is"
    )
    create_table_artifact(
        finding_rows(report), key=f"{key}-findings", description="Findings, with 95% intervals"
    )
    emit_event(
        f"twinaudit.audit.{verdict}",
        {"prefect.resource.id": f"twinaudit.audit.{key}", "prefect.resource.name": report.name},
        payload={"verdict": report.verdict, "report": page},
    )
    return Completed(name=verdict.capitalize(), message=f"The report is at {page}", data=folder)


def _as_text(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))
