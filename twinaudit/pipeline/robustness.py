"""The steps that test how firm the findings are: mechanisms fitted again, other graphs, optimal transport."""

from collections.abc import Mapping
from dataclasses import replace

from twinaudit.causal.graph import Graph
from twinaudit.fairness import refits
from twinaudit.fairness.doubts import EDGES_ADDED, OTHER_ORDER
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.fitting import FittedModel, read_mechanisms
from twinaudit.pipeline.plan import step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.segments import read_segments
from twinaudit.pipeline.table import Table

# Each order costs a fit of the twins, so a long table is sampled, and a wide one gets only the reverse.
_ORDERS, _ORDER_ROWS, _FEW_MOVED = 3, 6000, 20


@step("resample the twins", gpu=True)
def score_replicates(out: Writer, model: FittedModel, scorers: Scorers, segments: Output | None) -> None:
    scored = refits.scored_sample(
        model.table.sample(), model.table.group_counts, model.load(), scorers.load()
    )
    scored = replace(scored, segments=read_segments(segments))
    logged = {
        place: read_mechanisms(scorers.ready[name])
        for place, (name, entry) in enumerate(scorers.spec.models.items())
        if entry.column
    }
    out.tensors("sums.safetensors", refits.under_replicates(scored, model.variants("replicates"), logged))


@step("try other graphs")
def score_alternatives(
    out: Writer,
    model: FittedModel,
    scorers: Scorers,
    diagnostics: Output,
    table: Table,
    graphs: Mapping[str, Graph],
) -> None:
    """`table` has the columns of the other `graphs` too."""
    scm, sample = model.load(), table.sample()
    others = [("edge dropped", label, other) for label, other in model.variants("edges dropped").items()]
    if missing := diagnostics.file("diagnostics.json").json()["missing_edges"]:
        edges = [*model.graph.edges, *((edge["cause"], edge["effect"]) for edge in missing)]
        graph = Graph.parse(edges, also=model.graph.columns)
        others.append((EDGES_ADDED, "the edges that the data call for", model.fit_again(sample, graph)))
    others += [("graph", name, model.fit_again(sample, graph)) for name, graph in graphs.items()]
    scored = refits.scored_sample(sample, table.group_counts, scm, scorers.load(), len(others))
    sums = refits.under_each(scored, {str(place): other for place, (_, _, other) in enumerate(others)})
    out.tensors("sums.safetensors", sums)
    out.json("labels.json", [{"kind": kind, "name": name} for kind, name, _ in others])


@step("try other orders")
def score_orders(out: Writer, model: FittedModel, scorers: Scorers) -> None:
    """For a spec with no graph. If they are fitted on a sample, so is the audit's own order."""
    table, some = model.table, (sample := model.table.sample())
    if len(sample) > 2 * _ORDER_ROWS:
        some = table.group_counts.sample(sample, _ORDER_ROWS)
    count = _ORDERS if len(model.moved) <= _FEW_MOVED else 1
    graphs = model.graph.other_orders(table.sensitive, count, table.seed)
    own = model.load() if some is sample or not graphs else model.fit_again(some, model.graph)
    others = {str(place): model.fit_again(some, graph) for place, graph in enumerate(graphs.values())}
    variants = (1 + len(others)) * len(model.moved)  # the split scores each twin once for each column
    scored = refits.scored_sample(sample, table.group_counts, own, scorers.load(), variants)
    out.tensors("sums.safetensors", refits.under_each(scored, others, split=bool(others)))
    labels = [
        {"kind": OTHER_ORDER, "name": name, "order": other.graph.descendants(table.sensitive)}
        for name, other in zip(graphs, others.values(), strict=True)
    ]
    out.json("labels.json", labels)


@step("match by optimal transport")
def score_matches(out: Writer, model: FittedModel, scorers: Scorers) -> None:
    table = model.table
    sums = refits.under_optimal_transport(table.sample(), table.group_counts, model.load(), scorers.load())
    out.tensors("sums.safetensors", sums)
