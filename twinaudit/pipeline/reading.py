"""Read back what earlier stages wrote, onto the device of the worker that asks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from twinaudit import storage
from twinaudit.causal import archive
from twinaudit.causal.columns import Column
from twinaudit.causal.mechanisms import Mechanism
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows, pick_device
from twinaudit.fairness.logistic import Logistic
from twinaudit.fairness.scoring import Scale, Scorer
from twinaudit.fairness.sums import StratumSums
from twinaudit.pipeline.job import Job, beside
from twinaudit.scorers.serialised import SerialisedScorer, open_scorer


def device_for(job: Job) -> torch.device:
    """On a cluster with some GPU workers, the others still do their share."""
    return pick_device("cpu" if job.device == "cpu" else "auto")


def read_columns(job: Job, names: Iterable[str] | None = None) -> dict[str, Column]:
    states = storage.read_json(job.columns)
    return {name: Column.from_state(states[name]) for name in names or job.spec.causal_graph.columns}


def read_block(job: Job, block: int, only: list[str] | None = None) -> EncodedRows:
    table = storage.read_frame(job.prepared.blocks[block], only and [*only, "_key", "_weight", "_stratum"])
    return _people(job, table, only, table["_weight"])


def read_sample(job: Job, names: Iterable[str] | None = None) -> EncodedRows:
    """In random order, weighted to stand for the whole table."""
    table = storage.read_frame(job.prepared.sample)
    return _people(job, table, names, table["_weight"] * table["_stands_for"])


def for_fitting(job: Job, sample: EncodedRows, parents: Iterable[str]) -> EncodedRows:
    """Given all sensitive columns, the strata bias nothing, so small groups count as they were sampled."""
    if not set(job.spec.sensitive) <= set(parents):
        return sample
    return replace(sample, weights=sample.weights.new_tensor(sample.table["_weight"].to_numpy()))


def _people(job: Job, table: pd.DataFrame, names: Iterable[str] | None, weights: pd.Series) -> EncodedRows:
    if job.spec.outcome and job.spec.outcome.column in table:
        outcome, favourable = table[job.spec.outcome.column], job.prepared.favourable
        amounts = outcome if favourable is None else outcome.isin(favourable)
        table["_outcome"] = np.where(outcome.isna(), np.nan, amounts.to_numpy(float, na_value=np.nan))
    return EncodedRows.read(table, read_columns(job, names), device_for(job), table["_key"], weights)


def read_mechanisms(path: str) -> dict[str, Mechanism]:
    return archive.unpack(storage.read_bytes(path))[0]


def read_scm(job: Job) -> StructuralModel:
    fitted = {name: read_mechanisms(job.fit(name))[name] for name in job.parents}
    return StructuralModel(
        read_columns(job), tuple(job.spec.sensitive), fitted, tuple(job.spec.resolving), job.spec.seed
    )


def read_scorers(job: Job, serialised: Mapping[str, SerialisedScorer]) -> list[Scorer]:
    scorers = []
    for name, entry in job.spec.models.items():
        stored = storage.read_json(job.scorer(name))
        scale = Scale(**stored["scale"])
        if entry.column:
            scorers.append(Scorer(read_logged(job, name)["main"], scale, job.spec.seed))
        elif entry.logistic is not None:
            scorers.append(Scorer(Logistic(**stored["logistic"]), scale, job.spec.seed))
        else:
            scorers.append(Scorer(open_scorer(job.spec, name, serialised[name]), scale, job.spec.seed))
    return scorers


def read_logged(job: Job, name: str) -> dict[str, Mechanism]:
    return read_mechanisms(beside(job.scorer(name), "safetensors"))


def read_tensors(path: str, device: torch.device | str = "cpu") -> StratumSums:
    return {name: part.to(device) for name, part in safetensors.torch.load(storage.read_bytes(path)).items()}


def write_tensors(path: str, tensors: StratumSums) -> str:
    content = safetensors.torch.save(
        {name: part.cpu().contiguous().clone() for name, part in tensors.items()}
    )
    return storage.write_bytes(path, content)
