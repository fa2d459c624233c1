"""The steps that rest on the baseline: the adjusted gaps and the placebo."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from twinaudit.causal.graph import Graph
from twinaudit.causal.kinds import infer_columns
from twinaudit.causal.rows import EncodedRows, sources_of
from twinaudit.errors import InputError
from twinaudit.fairness.adjusted.gap import adjust, baseline_of
from twinaudit.fairness.adjusted.sensitivity import adjusted_sensitivities
from twinaudit.fairness.placebo import placebo
from twinaudit.fairness.records import Adjustment
from twinaudit.pipeline.cache import Writer
from twinaudit.pipeline.fitting import FittedModel
from twinaudit.pipeline.plan import step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.table import Table
from twinaudit.spec.keys import Spec


@step("adjust the gaps")
def adjust_gaps(out: Writer, table: Table, graph: Graph, scorers: Scorers, spec: Spec) -> None:
    """With resolving columns it adjusts twice, since the split needs the baseline's part alone."""
    sample = table.of(graph.columns).sample()
    people, unusable = _with_unaffected(sample, spec)
    outside = [name for name in people.columns if name not in graph.columns]
    models, contrasts = dict(zip(scorers.ready, scorers.load(), strict=True)), table.group_counts.contrasts

    def adjusted(resolving: Sequence[str]) -> list[Adjustment]:
        baselines = [[*baseline_of(graph, table.sensitive, to, resolving), *outside] for to in contrasts]
        return adjust(people, table.group_counts, models, baselines, table.seed)

    own = adjusted(spec.resolving)
    total = adjusted(()) if spec.resolving else own
    found = {
        "adjustments": [*map(asdict, own)],
        "baseline_alone": [*map(asdict, total)],
        "sensitivities": [*map(asdict, adjusted_sensitivities(people, table.group_counts, models, own))],
    }
    out.json("adjusted.json", {**found, "unusable": unusable})


@step("try a placebo")
def try_placebo(out: Writer, model: FittedModel, scorers: Scorers) -> None:
    table, models = model.table, dict(zip(scorers.ready, scorers.load(), strict=True))
    found = placebo(
        table.sample(),
        table.group_counts,
        model.graph,
        model.resolving,
        models,
        table.seed,
        model.load().fitted,
    )
    out.json("placebo.json", [asdict(row) for row in found])


def _with_unaffected(sample: EncodedRows, spec: Spec) -> tuple[EncodedRows, list[str]]:
    """The sample with the unaffected columns that a drawn graph leaves out, and those it cannot code."""
    columns, values = dict(sample.columns), dict(sample.values)
    stated = {name: said.model_dump() for name, said in spec.columns.items()}
    wanted = [name for name in spec.unaffected if name not in {*columns, *sources_of(sample.columns)}]
    for name in wanted:
        with suppress(InputError):  # dates, or an id
            column = infer_columns(sample.table, [name], [], {name: stated.get(name, {})}, None)[name]
            values[name] = sample.weights.new_tensor(column.encode(column.read(sample.table)))
            columns[name] = column
    return replace(sample, columns=columns, values=values), [name for name in wanted if name not in columns]
