"""Sequential conditional transport: one column of one block at a time, then the block's twins.

A column's file holds its twin values for the people whom each contrast moves, under the name
`contrast/None` for the central twin and `contrast/draw` where draws differ from it.
"""

from collections.abc import Iterable, Mapping

from torch import Tensor

from twinaudit import storage
from twinaudit.causal.levels import Level
from twinaudit.causal.model import Setting, StructuralModel, intervened
from twinaudit.causal.randomness import NoiseDraw
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.comparison import draws_for
from twinaudit.fairness.groups import BOOKKEEPING
from twinaudit.pipeline.job import Job
from twinaudit.pipeline.reading import device_for, read_block, read_mechanisms, read_tensors, write_tensors
from twinaudit.pipeline.step import step


class Transported:
    """The columns of a block that have been moved so far."""

    def __init__(self, job: Job, block: int, columns: Iterable[str]) -> None:
        moved = (name for name in columns if name in job.moved)
        self._stored = {name: read_tensors(job.transported(name, block), device_for(job)) for name in moved}

    def is_random(self, contrast: int) -> bool:
        return any(f"{contrast}/0" in stored for stored in self._stored.values())

    def values(self, people: EncodedRows, do: Setting, contrast: int, draw: int | None) -> dict[str, Tensor]:
        values = intervened(people.values, do)
        for name, stored in self._stored.items():
            values[name] = stored.get(f"{contrast}/{draw}", stored.get(f"{contrast}/None", values[name]))
        return values


def _setting(people: EncodedRows, to: Mapping[str, Level]) -> dict[str, float]:
    present = {name: level for name, level in to.items() if name in people.columns}
    return StructuralModel(people.columns, tuple(present), {}).setting(present)


@step("transport {column}, block {block}")
def transport_column(job: Job, target: str, column: str, block: int) -> str:
    spec, parents = job.spec, job.parents[column]
    mechanism, upstream = read_mechanisms(job.fit(column))[column], Transported(job, block, parents)
    everyone, found = read_block(job, block, [column, *parents]), {}
    for contrast, to in enumerate(job.group_counts.contrasts):
        if column not in spec.causal_graph.descendants(to, held=[*spec.resolving, *spec.sensitive]):
            continue
        people = everyone.take(job.group_counts.moved(everyone, contrast))
        random = mechanism.random or upstream.is_random(contrast)
        for draw in [None, *range(draws_for(job.group_counts.n) if random else 0)]:
            changed = upstream.values(people, _setting(people, to), contrast, draw)
            found[f"{contrast}/{draw}"] = mechanism.transport(
                people.values, changed, NoiseDraw(people.keys, spec.seed, draw)
            )
    return write_tensors(target, found)


@step("write twins, block {block}")
def write_twins(job: Job, target: str, block: int) -> str:
    everyone, contrast = read_block(job, block), len(job.group_counts.contrasts) - 1
    moved, do = job.group_counts.moved(everyone, contrast), _setting(everyone, job.group_counts.reference)
    twins = Transported(job, block, job.moved).values(everyone.take(moved), do, contrast, None)
    table = everyone.written(
        {name: own.masked_scatter(moved, twins[name]) for name, own in everyone.values.items()}
    )
    return storage.write_frame(
        target, table.drop(columns=[n for n in BOOKKEEPING if n != "_row"], errors="ignore")
    )
