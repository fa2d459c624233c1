"""The steps of the causal fair metric: pairs, the net and the search of balls."""

import pandas as pd
import torch

from twinaudit.fairness.epsilon import Epsilon
from twinaudit.fairness.individual import search_groups
from twinaudit.metric.learned import train_on_pairs
from twinaudit.metric.pairs import make_pairs
from twinaudit.pipeline.cache import Output, Writer
from twinaudit.pipeline.fitting import FittedModel
from twinaudit.pipeline.plan import step
from twinaudit.pipeline.scoring import Scorers

_ANCHORS = 5000  # each gives a near and a far pair
_PAIR_FILES = 2


@step("make pairs")
def write_pairs(out: Writer, model: FittedModel, radius: float) -> None:
    scm, sample = model.load(), model.table.sample()
    anchors = torch.arange(min(len(sample), _ANCHORS), device=sample.keys.device)
    for number, part in enumerate(anchors.tensor_split(_PAIR_FILES)):
        out.frame(f"part-{number:05d}.parquet", make_pairs(scm, sample.take(part), radius))


@step("train the metric net", gpu=True)
def train_metric_net(out: Writer, model: FittedModel, pairs: Output, radius: float) -> None:
    """A graph with no continuous or ordered column has no metric, and so no net."""
    examples, accuracy = pd.concat([file.frame() for file in pairs.files().values()], ignore_index=True), None
    if not examples.empty:
        net, accuracy = train_on_pairs(model.load(), examples, radius, model.table.device)
        out.bytes("net.safetensors", net.to_bytes())
    out.json("accuracy.json", accuracy)


@step("search the balls", gpu=True)
def search_balls(out: Writer, model: FittedModel, scorers: Scorers, radius: float, epsilon: Epsilon) -> None:
    table, by_name = model.table, {name: scorers.open(name) for name in scorers.ready}
    measures, summary, witnesses = search_groups(
        table.sample(), table.group_counts, model.load(), by_name, radius, epsilon
    )
    out.frame("witnesses.parquet", witnesses)
    out.json("balls.json", {"measures": [each.state() for each in measures], "summary": summary})
