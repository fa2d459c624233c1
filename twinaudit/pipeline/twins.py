"""The step that makes a block's twins by sequential conditional transport.

`moved.safetensors` holds each column's twin values for the people whom a contrast moves, under the name
`contrast/None/column` for the central twin and `contrast/draw/column` where draws differ from it.
"""

from collections.abc import Mapping

from torch import Tensor

from twinaudit.causal.model import Setting, intervened
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.comparison import draws_for
from twinaudit.fairness.groups import BOOKKEEPING
from twinaudit.pipeline.cache import File, Writer
from twinaudit.pipeline.fitting import FittedModel
from twinaudit.pipeline.plan import step


def twin_values(
    stored: Mapping[str, Tensor], people: EncodedRows, do: Setting, contrast: int, draw: int | None
) -> dict[str, Tensor]:
    return {
        name: stored.get(f"{contrast}/{draw}/{name}", stored.get(f"{contrast}/None/{name}", own))
        for name, own in intervened(people.values, do).items()
    }


@step("transport block {number}")
def transport_block(out: Writer, model: FittedModel, block: File, number: int) -> None:
    scm, group_counts, everyone = model.load(), model.table.group_counts, model.table.block(block)
    stored: dict[str, Tensor] = {}
    for contrast, to in enumerate(group_counts.contrasts):
        moved, do = group_counts.moved(everyone, contrast), scm.setting(to)
        people = everyone.take(moved)
        for name in model.graph.descendants(to, held=[*scm.resolving, *scm.sensitive]):
            mechanism = scm.fitted[name]
            random = mechanism.random or any(f"{contrast}/0/{p}" in stored for p in model.graph.parents[name])
            for draw in [None, *range(draws_for(group_counts.n) if random else 0)]:
                changed = twin_values(stored, people, do, contrast, draw)
                stored[f"{contrast}/{draw}/{name}"] = mechanism.transport(
                    people.values, changed, scm.noise_draw(people, draw)
                )
    out.tensors("moved.safetensors", stored)

    twins = twin_values(stored, people, do, contrast, None)  # the last contrast sets every sensitive column
    rows = everyone.written(
        {name: own.masked_scatter(moved, twins[name]) for name, own in everyone.values.items()}
    )
    out.frame("twins.parquet", rows.drop(columns=[n for n in BOOKKEEPING if n != "_row"], errors="ignore"))
