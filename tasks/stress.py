"""Put the finding under stress: mechanisms fitted again, other graphs, and optimal transport."""

from dataclasses import replace

from twinaudit.causal.fitting import fit_mechanism
from twinaudit.causal.graph import Graph
from twinaudit.causal.model import Causes
from twinaudit.causal.people import People
from twinaudit.fairness import refits
from twinaudit.fairness.ruling import EDGES_ADDED
from twinaudit.io import storage
from twinaudit.io.scorers import Parcels
from twinaudit.tasks.job import Job, beside
from twinaudit.tasks.reading import (
    for_fitting,
    read_causes,
    read_logged,
    read_mechanisms,
    read_sample,
    read_scorers,
    write_tensors,
)
from twinaudit.tasks.step import step


@step("resample the mechanisms")
def score_replicates(job: Job, target: str, parcels: Parcels) -> str:
    survey = refits.sample_survey(read_sample(job), job.census, read_causes(job), read_scorers(job, parcels))
    columns = {name: read_mechanisms(job.refits(name)) for name in job.moved}
    logged = {
        i: read_logged(job, name) for i, (name, entry) in enumerate(job.spec.models.items()) if entry.column
    }
    return write_tensors(target, refits.under_replicates(survey, columns, logged))


@step("try other graphs")
def score_alternatives(job: Job, target: str, parcels: Parcels) -> str:
    spec, causes, sample = job.spec, read_causes(job), read_sample(job, job.spec.graph_columns)
    others = []
    for column in job.moved:
        variants = read_mechanisms(job.refits(column))
        for parent in job.parents[column]:
            blind = causes.swapping({column: variants[refits.without(parent)]})
            others.append(("edge dropped", f"{parent} → {column}", blind))
    if missing := [
        (edge["cause"], edge["effect"]) for edge in storage.read_json(job.diagnostics)["missing_edges"]
    ]:
        graph = Graph.parse([*spec.causal_graph.edges, *missing], also=spec.causal_graph.columns)
        others.append(
            (EDGES_ADDED, "the edges that the data call for", _regraphed(job, causes, graph, sample))
        )
    others += [
        ("graph", name, _regraphed(job, causes, g, sample)) for name, g in spec.alternative_graphs.items()
    ]
    survey = refits.sample_survey(sample, job.census, causes, read_scorers(job, parcels), len(others))
    tally = refits.under_each(survey, {str(place): other for place, (_, _, other) in enumerate(others)})
    write_tensors(beside(target, "safetensors"), tally)
    return storage.write_json(target, [{"kind": kind, "name": name} for kind, name, _ in others])


def _regraphed(job: Job, causes: Causes, graph: Graph, sample: People) -> Causes:
    """Only columns that the attribute moves matter here, and only those with new parents need a fit."""
    fitted = {}
    for name in graph.descendants(causes.sensitive, held=causes.resolving):
        parents = graph.parents[name]
        same = job.parents.get(name) == parents
        fitted[name] = (
            causes.fitted[name]
            if same
            else fit_mechanism(for_fitting(job, sample, parents), name, parents, causes.seed)
        )
    return replace(causes, columns=sample.columns, fitted=fitted)


@step("match by optimal transport")
def score_matches(job: Job, target: str, parcels: Parcels) -> str:
    tally = refits.under_optimal_transport(
        read_sample(job), job.census, read_causes(job), read_scorers(job, parcels)
    )
    return write_tensors(target, tally)
