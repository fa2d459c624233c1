"""The steps that test how firm the findings are: mechanisms fitted again, other graphs, optimal transport."""

from collections.abc import Mapping

from twinaudit.causal.graph import Graph
from twinaudit.fairness import refits
from twinaudit.fairness.doubts import EDGES_ADDED
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.fitting import FittedModel, read_mechanisms
from twinaudit.pipeline.plan import step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.table import Table


@step("resample the twins", gpu=True)
def score_replicates(out: Writer, model: FittedModel, scorers: Scorers) -> None:
    scored = refits.scored_sample(
        model.table.sample(), model.table.group_counts, model.load(), scorers.load()
    )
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


@step("match by optimal transport")
def score_matches(out: Writer, model: FittedModel, scorers: Scorers) -> None:
    table = model.table
    sums = refits.under_optimal_transport(table.sample(), table.group_counts, model.load(), scorers.load())
    out.tensors("sums.safetensors", sums)
