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
_LONG_ROWS = 3_000_000  # from here on, the blocks keep a second worker busy while the twins are refitted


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
    refits: Output | None = None  # the step that fits the twins again, if it is not that of `twins`

    @property
    def moved(self) -> list[str]:
        return self.graph.descendants(self.table.sensitive, held=self.resolving)

    def for_twins(self) -> "FittedModel":
        """For a step that needs twins but no noise, and so need not wait for every column's fit."""
        return replace(self, fits={})

    def for_blocks(self) -> "FittedModel":
        """For a step that needs the audit's own twins alone, and so need not wait for their refits either."""
        return replace(self, fits={}, refits=None)

    def load(self) -> StructuralModel:
        scm = StructuralModel.from_bytes(self.twins.file(_TWINS).bytes())
        return completed(scm, lambda name: read_mechanisms(self.fits[name])[name]) if self.fits else scm

    def variants(self, kind: str) -> dict[str, StructuralModel]:
        """By label, the models of one `kind`: "replicates", "edges dropped" or "released"."""
        output = self.twins if kind == "released" else self.refits or self.twins
        scm, stored = self.load(), archive.unpack(output.file(f"{kind}.safetensors").bytes())[2]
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
    shared = (reference, graph, resolving, {name: fits[name] for name in full})
    apart = varied and table.group_counts.n >= _LONG_ROWS
    refitted = plan.add(refit_twins, *shared) if apart else None
    return FittedModel(
        table, graph, resolving, plan.add(fit_twins, *shared, varied and not apart), fits, refitted
    )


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
    fit = _twin_fit(table, table.sample(), graph, resolving, _known(fits))
    out.bytes(_TWINS, fit.model.to_bytes())
    out.json("choices.json", list(described_choices(fit)))
    if varied:
        _write_refits(out, fit)
    _write_variants(out, fit, "released", {"": replace(fit, resolving=()).model} if resolving else {})


@step("fit the twins again")
def refit_twins(
    out: Writer, table: Table, graph: Graph, resolving: Sequence[str], fits: Mapping[str, Output]
) -> None:
    """It repeats the twins' own fit, which is the lesser part, so that blocks need not wait for the rest."""
    _write_refits(out, _twin_fit(table, table.sample(), graph, resolving, _known(fits)))


def _known(fits: Mapping[str, Output]) -> dict[str, Mechanism]:
    return {name: read_mechanisms(output)[name] for name, output in fits.items()}


def _write_refits(out: Writer, fit: TwinFit) -> None:
    _write_variants(out, fit, "replicates", refits.replicate_models(fit))
    edges = refits.edges_to_drop(fit.model.graph, fit.sensitive) if not fit.graph.conventional else []
    labels = [f"{cause} → {effect}" for cause, effect in edges]
    _write_variants(out, fit, "edges dropped", dict(zip(labels, fit.without_edges(edges), strict=True)))


def _write_variants(out: Writer, fit: TwinFit, kind: str, models: Mapping[str, StructuralModel]) -> None:
    differences = {
        label: (
            tuple(own for name, own in each.fitted.items() if own is not fit.model.fitted[name]),
            tuple(each.effects.values()),
            each.resolving,
        )
        for label, each in models.items()
    }
    out.bytes(f"{kind}.safetensors", archive.pack({}, (), differences))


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
def diagnose_twins(out: Writer, model: FittedModel, unaffected: list[str]) -> None:
    table, choices = model.table, model.twins.file("choices.json").json()
    found = diagnose(model.load(), model.graph, table.sample(), table.group_counts, choices, unaffected)
    out.json("diagnostics.json", found)
