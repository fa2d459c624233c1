"""The causal fair metric in the audit: pairs, the net, the search of balls, and comparable people."""

import pandas as pd
import torch

from twinaudit import storage
from twinaudit.fairness.groups import strata_of
from twinaudit.fairness.individual import search_groups
from twinaudit.metric.learned import LearnedMetric, train_on_pairs
from twinaudit.metric.neighbours import comparable_people
from twinaudit.metric.pairs import make_pairs
from twinaudit.pipeline.job import PAIR_BLOCKS, Job, beside
from twinaudit.pipeline.reading import device_for, read_sample, read_scm, read_scorers
from twinaudit.pipeline.step import step
from twinaudit.scorers.serialised import SerialisedScorers

_ANCHORS = 5000  # each gives a near and a far pair


@step("make pairs, block {block}")
def write_pairs(job: Job, target: str, block: int) -> str:
    sample = read_sample(job)
    anchors = torch.arange(min(len(sample), _ANCHORS), device=sample.keys.device).tensor_split(PAIR_BLOCKS)[
        block
    ]
    return storage.write_frame(target, make_pairs(read_scm(job), sample.take(anchors), job.spec.radius))


@step("train the metric net")
def train_metric_net(job: Job, target: str) -> str:
    """A graph with no continuous or ordered column has no metric, and so no net."""
    pairs = pd.concat(
        [storage.read_frame(job.pairs(block)) for block in range(PAIR_BLOCKS)], ignore_index=True
    )
    if pairs.empty:
        return storage.write_json(target, None)
    net, accuracy = train_on_pairs(read_scm(job), pairs, job.spec.radius, device_for(job))
    storage.write_bytes(beside(target, "safetensors"), net.to_bytes())
    return storage.write_json(target, accuracy)


@step("search the balls")
def search_balls(job: Job, target: str, serialised: SerialisedScorers) -> str:
    spec, scorers = job.spec, dict(zip(job.spec.models, read_scorers(job, serialised), strict=True))
    found = search_groups(
        read_sample(job), job.group_counts, read_scm(job), scorers, spec.radius, spec.epsilon
    )
    measures, summary, witnesses = found
    storage.write_frame(beside(target, "parquet"), witnesses)
    return storage.write_json(target, {"measures": [each.state() for each in measures], "summary": summary})


@step("find comparable people")
def find_comparable(job: Job, target: str, serialised: SerialisedScorers) -> str:
    scm, sample, frames = read_scm(job), read_sample(job), []
    scorers = zip(job.spec.models, read_scorers(job, serialised), strict=True)
    deciding = {name: scorer for name, scorer in scorers if scorer.threshold is not None}
    shown = sample.table[list(dict.fromkeys(["_row", *filter(None, [job.spec.data.id]), *scm.columns]))]
    for model, scorer in deciding.items() if storage.read_json(job.metric_net) else ():
        net = LearnedMetric.from_bytes(storage.read_bytes(beside(job.metric_net, "safetensors")))
        accepted = scorer.decide(scorer.score(sample, sample.values))
        pairs = comparable_people(scm, net, sample, accepted, strata_of(sample))
        sides = [
            shown.iloc[pairs[side]].add_prefix(f"{side}_").set_axis(pairs.index)
            for side in ("refused", "accepted")
        ]
        frames.append(
            pd.concat([pairs.assign(model=model)[["model", "distance", "differs"]], *sides], axis=1)
        )
    return storage.write_frame(
        target, pd.concat(frames) if frames else pd.DataFrame(columns=["model", "distance", "differs"])
    )
