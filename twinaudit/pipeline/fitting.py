"""The steps that fit a table's mechanisms, and the causal model as later steps read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from twinaudit.causal import archive
from twinaudit.causal.comparators import fit_comparator
from twinaudit.causal.estimator import TwinFit, completed, fitted_in_full
from twinaudit.causal.fitting import BRIEF, FULL, fit_mechanism
from twinaudit.causal.graph import Graph
from twinaudit.causal.mechanisms import Mechanism, UnfittedMechanism
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness import refits
from twinaudit.fairness.inspection import described_choices, diagnose
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.plan import Plan, step
from twinaudit.pipeline.table import Table
from twinaudit.spec.keys import Spec

MECHANISMS = "mechanisms.safetensors"

_TWINS = "twins.safetensors"
_COMPARATOR_ROWS = 20_000


def read_mechanisms(output: Output) -> dict[str, Mechanism]:
    return archive.unpack(output.file(MECHANISMS).bytes())[0]


@dataclass(frozen=True)
class FittedModel:
    """A table with its graph, the step that fits its twins, and those that fit each column's noise."""

    table: Table
    graph: Graph
    resolving: Sequence[str]
    twins: Output
    fits: Mapping[str, Output]  # of each column that is not sensitive, in causal order

    @property
    def moved(self) -> list[str]:
        return self.graph.descendants(self.table.sensitive, held=self.resolving)

    def for_twins(self) -> "FittedModel":
        """For a step that needs twins but no noise, and so need not wait for every column's fit."""
        return replace(self, fits={})

    def load(self) -> StructuralModel:
        scm = StructuralModel.from_bytes(self.twins.file(_TWINS).bytes())
        return completed(scm, lambda name: read_mechanisms(self.fits[name])[name]) if self.fits else scm

    def variants(self, kind: str) -> dict[str, StructuralModel]:
        """By label, the models of one `kind`: "replicates", "edges dropped" or "released"."""
        scm, stored = self.load(), archive.unpack(self.twins.file(f"{kind}.safetensors").bytes())[2]
        return {
            label: replace(
                scm,
                fitted={**scm.fitted, **{each.column.name: each for each in mechanisms}},
                effects={each.column.name: each for each in effects},
                resolving=resolving,
            )
            for label, (mechanisms, effects, resolving) in stored.items()
        }

    def fit_again(self, sample: EncodedRows, graph: Graph) -> StructuralModel:
        """The twins that another graph gives. A column with the same parents keeps its mechanism."""
        known = {
            name: own for name, own in self.load().fitted.items() if not isinstance(own, UnfittedMechanism)
        }
        return _twin_fit(self.table, sample, self.graph, self.resolving, known).regraphed(graph).model


def plan_model(plan: Plan, spec: Spec, table: Table, varied: bool = True) -> FittedModel:
    """If `varied`, the twins are also fitted on resamples, and without each edge."""
    graph, resolving = spec.causal_graph, spec.resolving
    table, full = table.of(graph.columns), fitted_in_full(graph, table.sensitive, resolving)
    fits = {
        name: plan.add(fit_column, table.of([name, *parents]).without_groups(), name, parents, name in full)
        for name, parents in graph.parents.items()
        if name not in spec.sensitive
    }
    reference = replace(table.without_groups(), reference=table.reference)
    twins = plan.add(fit_twins, reference, graph, resolving, {name: fits[name] for name in full}, varied)
    return FittedModel(table, graph, resolving, twins, fits)


@step("fit {column}")
def fit_column(out: Writer, table: Table, column: str, parents: Sequence[str], full: bool) -> None:
    people = table.for_fitting(table.sample(), parents)
    fitted = fit_mechanism(people, column, parents, table.seed, FULL if full else BRIEF)
    out.bytes(MECHANISMS, archive.pack({column: fitted}))


@step("fit the twins")
def fit_twins(
    out: Writer,
    table: Table,
    graph: Graph,
    resolving: Sequence[str],
    fits: Mapping[str, Output],
    varied: bool,
) -> None:
    known = {name: read_mechanisms(output)[name] for name, output in fits.items()}
    fit = _twin_fit(table, table.sample(), graph, resolving, known)
    out.bytes(_TWINS, fit.model.to_bytes())
    out.json("choices.json", list(described_choices(fit)))
    if not varied:
        return

    def write(kind: str, models: Mapping[str, StructuralModel]) -> None:
        differences = {
            label: (
                tuple(own for name, own in each.fitted.items() if own is not fit.model.fitted[name]),
                tuple(each.effects.values()),
                each.resolving,
            )
            for label, each in models.items()
        }
        out.bytes(f"{kind}.safetensors", archive.pack({}, (), differences))

    write("replicates", refits.replicate_models(fit))
    edges = refits.edges_to_drop(fit.model.graph, table.sensitive) if not graph.conventional else []
    labels = [f"{cause} → {effect}" for cause, effect in edges]
    write("edges dropped", dict(zip(labels, fit.without_edges(edges), strict=True)))
    write("released", {"": replace(fit, resolving=()).model} if resolving else {})


def _twin_fit(
    table: Table, sample: EncodedRows, graph: Graph, resolving: Sequence[str], known: dict[str, Mechanism]
) -> TwinFit:
    reference = StructuralModel(sample.columns, table.sensitive, {}).setting(table.reference)
    own_weights = table.for_fitting(sample, table.sensitive).weights
    return TwinFit(
        sample, graph, table.sensitive, tuple(resolving), table.seed, reference, own_weights, known
    )


@step("fit the {method} method")
def fit_method(out: Writer, model: FittedModel, method: str) -> None:
    table, fitted = model.table, model.load().fitted
    people = table.group_counts.sample(table.sample(), _COMPARATOR_ROWS)
    found = {name: fit_comparator(method, fitted[name], people, table.seed) for name in model.moved}
    out.bytes(MECHANISMS, archive.pack({name: own for name, own in found.items() if own is not fitted[name]}))


@step("diagnose the twins")
def diagnose_twins(out: Writer, model: FittedModel) -> None:
    table, choices = model.table, model.twins.file("choices.json").json()
    out.json(
        "diagnostics.json", diagnose(model.load(), model.graph, table.sample(), table.group_counts, choices)
    )
