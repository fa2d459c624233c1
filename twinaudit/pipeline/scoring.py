"""Get each scorer ready, then score every row beside its twins."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from twinaudit import storage
from twinaudit.causal import archive
from twinaudit.causal.fitting import Variant, fit_variants
from twinaudit.causal.kinds import infer_column
from twinaudit.causal.overlap import Overlap
from twinaudit.causal.rows import EncodedRows
from twinaudit.errors import InputError
from twinaudit.fairness.comparison import draws_for
from twinaudit.fairness.groups import BOOKKEEPING, within
from twinaudit.fairness.logistic import Logistic
from twinaudit.fairness.proxies import outside_columns
from twinaudit.fairness.refits import replicate_variants
from twinaudit.fairness.scored_rows import ScoredRows
from twinaudit.fairness.scoring import Scale, Scorer
from twinaudit.pipeline.job import Job, beside
from twinaudit.pipeline.reading import (
    for_fitting,
    read_block,
    read_mechanisms,
    read_sample,
    read_scm,
    read_scorers,
    write_tensors,
)
from twinaudit.pipeline.step import step
from twinaudit.pipeline.twins import Transported
from twinaudit.runs.steps import refused_people, steps_frame
from twinaudit.scorers.serialised import SerialisedScorers, check_steady, open_scorer


@step("check the model {model}")
def ready_scorer(job: Job, target: str, model: str, serialised: SerialisedScorers) -> str:
    """Fit it if it is ours to fit, and learn its scale and what it uses from outside the graph."""
    spec, entry, sample = job.spec, job.spec.models[model], read_sample(job)
    stored: dict[str, Any] = {}
    if entry.column:
        scorer = _fit_logged(job, beside(target, "safetensors"), sample, entry.column)
    elif entry.logistic is not None:
        outcome, weights = sample.table["_outcome"].to_numpy(), sample.weights.cpu().numpy()
        logistic = Logistic.fit(sample.table, entry.logistic, outcome, weights, spec.coded_columns)
        scorer, stored["logistic"] = Scorer(logistic, seed=spec.seed), asdict(logistic)
    else:
        predict = open_scorer(spec, model, serialised[model])
        check_steady(model, predict, sample.table.drop(columns=BOOKKEEPING, errors="ignore").head(2000))
        scorer = Scorer(predict, seed=spec.seed)
    scale = Scale.of(
        scorer.score(sample, sample.values), sample.weights, entry.threshold, entry.higher_is_better
    )
    outside = (
        [] if entry.column else outside_columns(scorer, sample, list(sample.columns), list(spec.sensitive))
    )
    return storage.write_json(target, {**stored, "scale": asdict(scale), "outside": outside})


def _fit_logged(job: Job, path: str, sample: EncodedRows, name: str) -> Scorer:
    """A logged score is one more column, caused by all the others."""
    said, parents, seed = job.spec.columns.get(name), sorted(sample.columns), job.spec.seed
    if said and (said.kind == "unordered" or said.order):
        raise InputError(f'The logged score "{name}" is a number, so it can only be continuous or ordered.')
    column = infer_column(
        sample.table[name], kind=said.kind if said else None, weights=sample.weights.cpu().numpy()
    )
    codes = sample.weights.new_tensor(column.encode(sample.table[name]))
    people = replace(sample, columns={**sample.columns, name: column}, values={**sample.values, name: codes})
    variants = {"main": Variant(), **replicate_variants(people, seed)}
    fitted = fit_variants(for_fitting(job, people, parents), name, parents, seed, variants)
    storage.write_bytes(path, archive.pack(fitted))
    return Scorer(fitted["main"], seed=seed)


@step("score block {block}")
def score_block(job: Job, target: str, block: int, serialised: SerialisedScorers) -> str:
    group_counts, scm, people, sample = (
        job.group_counts,
        read_scm(job),
        read_block(job, block),
        read_sample(job),
    )
    scored = ScoredRows(people, group_counts, scm, read_scorers(job, serialised), draws_for(group_counts.n))
    sums, transported = scored.actual() | scored.shapes(), Transported(job, block, job.moved)
    others = {method: scm.swapping(read_mechanisms(job.comparator(method))) for method in job.comparators}
    for contrast, to in enumerate(group_counts.contrasts):
        moved, reference = group_counts.moved(people, contrast), group_counts.reference_of(contrast)
        twins = partial(transported.values, people.take(moved), scm.setting(to), contrast)
        totals, each_person = scored.transported(contrast, twins)
        real = sample.take(within(sample, reference.strata if reference else []))
        alone = moved.masked_scatter(moved, Overlap.of(scm, list(to), real).extrapolated(twins(None)))
        sums |= totals | {f"extrapolated/{contrast}": scored.count(alone)}
        if "naive" in job.spec.methods:
            sums |= scored.naive(contrast)
        for method, other in others.items():
            sums |= scored.under(other, contrast, method)
    # The last contrast sets every sensitive column, as in `twins/`.
    steps = steps_frame(job.spec, scored, each_person, alone)
    storage.write_frame(beside(target, "parquet"), steps)
    storage.write_frame(beside(target, "people.parquet"), refused_people(job.spec, steps))
    return write_tensors(target, sums)
