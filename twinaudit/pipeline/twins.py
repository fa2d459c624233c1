"""The step that makes a block's twins by sequential conditional transport.

`moved.safetensors` holds each column's twin values for the people whom a contrast moves, under the name
`contrast/None/column` for the central twin and `contrast/draw/column` where draws differ from it.
"""

from collections.abc import Mapping

from torch import Tensor

from twinaudit.causal.mechanisms import same
from twinaudit.causal.model import Setting, intervened
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.comparison import draws_for
from twinaudit.fairness.groups import published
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
    stored, draws = dict[str, Tensor](), draws_for(group_counts.n, len(model.moved))
    for contrast, to in enumerate(group_counts.contrasts):
        moved, do = group_counts.moved(everyone, contrast), scm.setting(to)
        people = everyone.take(moved)
        for draw in [None, *range(draws if scm.is_random(to) else 0)]:
            twins = scm.twins(people, do, draw)
            stored |= {
                f"{contrast}/{draw}/{name}": twins[name]
                for name in scm.moving(to)
                if draw is None or not same(twins[name], stored[f"{contrast}/None/{name}"]).all()
            }
    out.tensors("moved.safetensors", stored)

    twins = twin_values(stored, people, do, contrast, None)  # the last contrast sets every sensitive column
    rows = everyone.written(
        {name: own.masked_scatter(moved, twins[name]) for name, own in everyone.values.items()}
    )
    out.frame("twins.parquet", published(rows))
