"""Prepare the table and fit its mechanisms."""

from twinaudit import storage
from twinaudit.causal import archive
from twinaudit.causal.comparators import fit_comparator
from twinaudit.causal.fitting import fit_mechanism, fit_variants
from twinaudit.causal.kinds import infer_columns
from twinaudit.errors import InputError
from twinaudit.fairness import refits
from twinaudit.fairness.inspection import diagnose
from twinaudit.ingest.prepare import Prepared, prepare
from twinaudit.pipeline.job import Job
from twinaudit.pipeline.reading import for_fitting, read_mechanisms, read_sample, read_scm
from twinaudit.pipeline.step import step
from twinaudit.spec.keys import Spec

_COMPARATOR_ROWS = 20_000


@step("prepare the table")
def prepare_table(job: Job, target: str) -> str:
    spec = job.spec
    prepared = prepare(spec, job.table, job.block_rows)
    if prepared.sha256 != job.data_hash:
        raise InputError(f"{spec.data.path} changed while it was being read. Run again once it is whole.")
    return write_columns(spec, prepared, target)


def write_columns(spec: Spec, prepared: Prepared, target: str) -> str:
    sample = storage.read_frame(prepared.sample)
    stated = {name: said.model_dump() for name, said in spec.columns.items()}
    weights = sample["_weight"] * sample["_stands_for"]
    columns = infer_columns(sample, spec.graph_columns, list(spec.sensitive), stated, weights)
    return storage.write_json(target, {name: column.state() for name, column in columns.items()})


@step("fit {column}")
def fit_column(job: Job, target: str, column: str) -> str:
    parents = job.parents[column]
    people = for_fitting(job, read_sample(job, [column, *parents]), parents)
    return storage.write_bytes(
        target, archive.pack({column: fit_mechanism(people, column, parents, job.spec.seed)})
    )


@step("refit {column}")
def refit_column(job: Job, target: str, column: str) -> str:
    """On half the rows for the diagnostics and, if it moves, on resamples and without each edge."""
    parents, seed = job.parents[column], job.spec.seed
    people = for_fitting(job, read_sample(job, [column, *parents]), parents)
    variants = refits.half_variants(people, seed)
    if column in job.moved:
        variants |= refits.replicate_variants(people, seed) | refits.dropped_edge_variants(parents)
    return storage.write_bytes(target, archive.pack(fit_variants(people, column, parents, seed, variants)))


@step("fit the {method} method")
def fit_method(job: Job, target: str, method: str) -> str:
    fitted, people = read_scm(job).fitted, job.group_counts.sample(read_sample(job), _COMPARATOR_ROWS)
    mechanisms = {name: fit_comparator(method, fitted[name], people, job.spec.seed) for name in job.moved}
    return storage.write_bytes(target, archive.pack(mechanisms))


@step("diagnose the twins")
def diagnose_twins(job: Job, target: str) -> str:
    scm, variants = read_scm(job), {name: read_mechanisms(job.refits(name)) for name in job.parents}
    halves = [
        scm.swapping({name: own[label] for name, own in variants.items()}) for label in refits.HALF_LABELS
    ]
    return storage.write_json(
        target, diagnose(scm, halves, job.spec.causal_graph, read_sample(job), job.group_counts)
    )
