"""The steps that test how firm the findings are: mechanisms fitted again, other graphs, optimal transport."""

from collections.abc import Mapping
from dataclasses import replace

from twinaudit.causal.fitting import fit_mechanism
from twinaudit.causal.graph import Graph
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness import refits
from twinaudit.fairness.doubts import EDGES_ADDED
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.fitting import FittedModel, read_mechanisms
from twinaudit.pipeline.plan import step
from twinaudit.pipeline.scoring import Scorers
from twinaudit.pipeline.table import Table


@step("resample the mechanisms", gpu=True)
def score_replicates(
    out: Writer, model: FittedModel, scorers: Scorers, refitted: Mapping[str, Output]
) -> None:
    scored = refits.scored_sample(
        model.table.sample(), model.table.group_counts, model.load(), scorers.load()
    )
    columns = {name: read_mechanisms(refitted[name]) for name in model.moved}
    logged = {
        place: read_mechanisms(scorers.ready[name])
        for place, (name, entry) in enumerate(scorers.spec.models.items())
        if entry.column
    }
    out.tensors("sums.safetensors", refits.under_replicates(scored, columns, logged))


@step("try other graphs")
def score_alternatives(
    out: Writer,
    model: FittedModel,
    scorers: Scorers,
    refitted: Mapping[str, Output],
    diagnostics: Output,
    table: Table,
    graphs: Mapping[str, Graph],
) -> None:
    """`table` has the columns of the other `graphs` too."""
    scm, sample, others = model.load(), table.sample(), []
    for column in model.moved:
        variants = read_mechanisms(refitted[column])
        for parent in model.graph.parents[column]:
            blind = scm.swapping({column: variants[refits.without(parent)]})
            others.append(("edge dropped", f"{parent} → {column}", blind))
    if missing := diagnostics.file("diagnostics.json").json()["missing_edges"]:
        edges = [*model.graph.edges, *((edge["cause"], edge["effect"]) for edge in missing)]
        graph = Graph.parse(edges, also=model.graph.columns)
        others.append(
            (EDGES_ADDED, "the edges that the data call for", _regraphed(model, scm, graph, sample))
        )
    others += [("graph", name, _regraphed(model, scm, graph, sample)) for name, graph in graphs.items()]
    scored = refits.scored_sample(sample, table.group_counts, scm, scorers.load(), len(others))
    sums = refits.under_each(scored, {str(place): other for place, (_, _, other) in enumerate(others)})
    out.tensors("sums.safetensors", sums)
    out.json("labels.json", [{"kind": kind, "name": name} for kind, name, _ in others])


def _regraphed(
    model: FittedModel, scm: StructuralModel, graph: Graph, sample: EncodedRows
) -> StructuralModel:
    """Only columns that the attribute moves matter here, and only those with new parents need a fit."""
    fitted = {}
    for name in graph.descendants(scm.sensitive, held=scm.resolving):
        parents = graph.parents[name]
        fitted[name] = (
            scm.fitted[name]
            if model.graph.parents.get(name) == parents
            else fit_mechanism(model.table.for_fitting(sample, parents), name, parents, scm.seed)
        )
    return replace(scm, columns=sample.columns, fitted=fitted)


@step("match by optimal transport")
def score_matches(out: Writer, model: FittedModel, scorers: Scorers) -> None:
    table = model.table
    sums = refits.under_optimal_transport(table.sample(), table.group_counts, model.load(), scorers.load())
    out.tensors("sums.safetensors", sums)
