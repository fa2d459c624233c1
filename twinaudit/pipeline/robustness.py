"""Put the finding under stress: mechanisms fitted again, other graphs, and optimal transport."""

from dataclasses import replace

from twinaudit import storage
from twinaudit.causal.fitting import fit_mechanism
from twinaudit.causal.graph import Graph
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness import refits
from twinaudit.fairness.ruling import EDGES_ADDED
from twinaudit.pipeline.job import Job, beside
from twinaudit.pipeline.reading import (
    for_fitting,
    read_logged,
    read_mechanisms,
    read_sample,
    read_scm,
    read_scorers,
    write_tensors,
)
from twinaudit.pipeline.step import step
from twinaudit.scorers.serialised import SerialisedScorers


@step("resample the mechanisms")
def score_replicates(job: Job, target: str, serialised: SerialisedScorers) -> str:
    scored = refits.scored_sample(
        read_sample(job), job.group_counts, read_scm(job), read_scorers(job, serialised)
    )
    columns = {name: read_mechanisms(job.refits(name)) for name in job.moved}
    logged = {
        i: read_logged(job, name) for i, (name, entry) in enumerate(job.spec.models.items()) if entry.column
    }
    return write_tensors(target, refits.under_replicates(scored, columns, logged))


@step("try other graphs")
def score_alternatives(job: Job, target: str, serialised: SerialisedScorers) -> str:
    spec, scm, sample = job.spec, read_scm(job), read_sample(job, job.spec.graph_columns)
    others = []
    for column in job.moved:
        variants = read_mechanisms(job.refits(column))
        for parent in job.parents[column]:
            blind = scm.swapping({column: variants[refits.without(parent)]})
            others.append(("edge dropped", f"{parent} → {column}", blind))
    if missing := [
        (edge["cause"], edge["effect"]) for edge in storage.read_json(job.diagnostics)["missing_edges"]
    ]:
        graph = Graph.parse([*spec.causal_graph.edges, *missing], also=spec.causal_graph.columns)
        others.append((EDGES_ADDED, "the edges that the data call for", _regraphed(job, scm, graph, sample)))
    others += [
        ("graph", name, _regraphed(job, scm, g, sample)) for name, g in spec.alternative_graphs.items()
    ]
    scored = refits.scored_sample(sample, job.group_counts, scm, read_scorers(job, serialised), len(others))
    sums = refits.under_each(scored, {str(place): other for place, (_, _, other) in enumerate(others)})
    write_tensors(beside(target, "safetensors"), sums)
    return storage.write_json(target, [{"kind": kind, "name": name} for kind, name, _ in others])


def _regraphed(job: Job, scm: StructuralModel, graph: Graph, sample: EncodedRows) -> StructuralModel:
    """Only columns that the attribute moves matter here, and only those with new parents need a fit."""
    fitted = {}
    for name in graph.descendants(scm.sensitive, held=scm.resolving):
        parents = graph.parents[name]
        same = job.parents.get(name) == parents
        fitted[name] = (
            scm.fitted[name]
            if same
            else fit_mechanism(for_fitting(job, sample, parents), name, parents, scm.seed)
        )
    return replace(scm, columns=sample.columns, fitted=fitted)


@step("match by optimal transport")
def score_matches(job: Job, target: str, serialised: SerialisedScorers) -> str:
    sums = refits.under_optimal_transport(
        read_sample(job), job.group_counts, read_scm(job), read_scorers(job, serialised)
    )
    return write_tensors(target, sums)
