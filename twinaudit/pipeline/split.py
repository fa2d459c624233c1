"""The two sides of a repair's split, each of which the audit's tasks can take for a whole job."""

from functools import cached_property

from twinaudit import storage
from twinaudit.ingest.split import prepare_side
from twinaudit.pipeline.fitting import write_columns
from twinaudit.pipeline.job import Job
from twinaudit.pipeline.step import step
from twinaudit.spec.keys import Spec


class Split(Job):
    """Its table holds its own rows only, so no task on one side can read the other's."""

    def __init__(self, whole: Job, held_out: bool, spec: Spec | None = None) -> None:
        worked_out = {name for name, member in vars(Job).items() if isinstance(member, cached_property)}
        vars(self).update({name: value for name, value in vars(whole).items() if name not in worked_out})
        self.whole, self.held_out, self.spec = whole, held_out, spec or whole.spec
        self.device = whole.device if held_out else "cpu"  # candidates are small, and score on the CPU

    @cached_property
    def table(self) -> str:
        return f"{self.cache}/table/{storage.digest(self.whole.table, self.held_out)}"

    def trained(self, stage: str, ending: str, *parts: object) -> str:
        """The output of a stage that uses the training rows' mechanisms and outcome."""
        stated = self.spec.model_dump(include={"outcome", "columns", "unaffected"})
        return self._file(stage, ending, self.model, self.prepared.reference, stated, parts)


@step("split off the {side} rows")
def split_table(job: Split, target: str, side: str) -> str:
    return write_columns(
        job.spec, prepare_side(job.spec, job.whole.prepared, job.table, job.held_out), target
    )
