"""The steps that fit a table's mechanisms, and the causal model as later steps read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from twinaudit.causal import archive
from twinaudit.causal.comparators import fit_comparator
from twinaudit.causal.fitting import fit_mechanism, fit_variants
from twinaudit.causal.graph import Graph
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.causal.model import StructuralModel
from twinaudit.fairness import refits
from twinaudit.fairness.inspection import diagnose
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.plan import Plan, step
from twinaudit.pipeline.table import Table
from twinaudit.spec.keys import Spec

MECHANISMS = "mechanisms.safetensors"

_COMPARATOR_ROWS = 20_000


def read_mechanisms(output: Output) -> dict[str, Mechanism]:
    return archive.unpack(output.file(MECHANISMS).bytes())[0]


@dataclass(frozen=True)
class FittedModel:
    """A table with its graph, and the steps that fit its mechanisms."""

    table: Table
    graph: Graph
    resolving: Sequence[str]
    fits: Mapping[str, Output]  # of each column that is not sensitive, in causal order

    @property
    def moved(self) -> list[str]:
        return self.graph.descendants(self.table.sensitive, held=self.resolving)

    def load(self) -> StructuralModel:
        table, fitted = self.table, {name: read_mechanisms(fit)[name] for name, fit in self.fits.items()}
        return StructuralModel(table.columns, table.sensitive, fitted, tuple(self.resolving), table.seed)


def plan_model(plan: Plan, spec: Spec, table: Table) -> FittedModel:
    graph = spec.causal_graph
    fits = {
        name: plan.add(fit_column, table.of([name, *parents]).without_groups(), name, parents)
        for name, parents in graph.parents.items()
        if name not in spec.sensitive
    }
    return FittedModel(table.of(graph.columns), graph, spec.resolving, fits)


def plan_refits(plan: Plan, model: FittedModel) -> dict[str, Output]:
    table, parents, moved = model.table.without_groups(), model.graph.parents, model.moved
    return {
        name: plan.add(refit_column, table.of([name, *parents[name]]), name, parents[name], name in moved)
        for name in model.fits
    }


@step("fit {column}")
def fit_column(out: Writer, table: Table, column: str, parents: Sequence[str]) -> None:
    people = table.for_fitting(table.sample(), parents)
    out.bytes(MECHANISMS, archive.pack({column: fit_mechanism(people, column, parents, table.seed)}))


@step("refit {column}")
def refit_column(out: Writer, table: Table, column: str, parents: Sequence[str], moved: bool) -> None:
    """Fit on half the rows for the diagnostics and, if it is moved, on resamples and without each edge."""
    people, seed = table.for_fitting(table.sample(), parents), table.seed
    variants = refits.half_variants(people, seed)
    if moved:
        variants |= refits.replicate_variants(people, seed) | refits.dropped_edge_variants(parents)
    out.bytes(MECHANISMS, archive.pack(fit_variants(people, column, parents, seed, variants)))


@step("fit the {method} method")
def fit_method(out: Writer, model: FittedModel, method: str) -> None:
    table, fitted = model.table, model.load().fitted
    people = table.group_counts.sample(table.sample(), _COMPARATOR_ROWS)
    mechanisms = {name: fit_comparator(method, fitted[name], people, table.seed) for name in model.moved}
    out.bytes(MECHANISMS, archive.pack(mechanisms))


@step("diagnose the twins")
def diagnose_twins(out: Writer, model: FittedModel, refitted: Mapping[str, Output]) -> None:
    scm, variants = model.load(), {name: read_mechanisms(output) for name, output in refitted.items()}
    halves = [
        scm.swapping({name: own[label] for name, own in variants.items()}) for label in refits.HALF_LABELS
    ]
    found = diagnose(scm, halves, model.graph, model.table.sample(), model.table.group_counts)
    out.json("diagnostics.json", found)
