"""The step that lists a table's segments, so that every block numbers them alike."""

from collections.abc import Sequence
from dataclasses import asdict

from twinaudit.fairness.segment_sums import Segment
from twinaudit.ingest.segments import list_segments
from twinaudit.pipeline.cache import File, Output, Writer
from twinaudit.pipeline.plan import Plan, step
from twinaudit.pipeline.table import PreparedTable
from twinaudit.spec.keys import Spec


@step("list the segments")
def write_segments(out: Writer, blocks: Sequence[File], columns: list[str], strata: int) -> None:
    found = list_segments((block.frame(columns) for block in blocks), columns, strata)
    out.json("segments.json", [asdict(segment) for segment in found])


def plan_segments(plan: Plan, spec: Spec, prepared: PreparedTable) -> Output | None:
    if not spec.segments:
        return None
    return plan.add(write_segments, prepared.blocks, spec.segments, len(prepared.table.strata))


def read_segments(listed: Output | None) -> list[Segment]:
    return [Segment(**row) for row in listed.file("segments.json").json()] if listed else []
