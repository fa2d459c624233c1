"""The net and losses of Ehyaei, Farnadi and Samadi (2023), which the study compares ours with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from twinaudit.causal.randomness import generator
from twinaudit.metric.examples import Examples, batches, differences

_WIDTH = 100
_BATCH = 1000  # pairs
_EPOCHS = 100
_DECORRELATION = 0.1
_RANKED_ROWS = 256  # soft ranks compare every row with every other


@dataclass(frozen=True)
class Options:
    """The settings of the paper's net. The defaults are those of its Table 1."""

    depth: int = 5
    embedding: Literal["known", "half", "full"] = "known"
    metric: Literal["known", "unknown"] = "known"
    decorrelation: Literal["none", "pearson", "xi"] = "none"


@dataclass(frozen=True)
class PaperNet:
    """Feed-forward nets with PReLU. The first axis of every tensor is the net."""

    weights: list[Tensor]
    biases: list[Tensor]
    slopes: list[Tensor]
    power: Tensor | None  # an unknown metric is an ℓp norm with p = 1 + exp(power)

    @classmethod
    def start(
        cls, inputs: int, known: int, options: Options, seeds: Sequence[int], like: Tensor
    ) -> "PaperNet":
        outputs = {"known": known, "half": max(inputs // 2, 1), "full": inputs}[options.embedding]
        layers = list(pairwise([inputs, *[_WIDTH] * options.depth, outputs]))
        rngs = [generator(seed, "plain net") for seed in seeds]

        def random(rows: int, columns: int, fan_in: int) -> Tensor:
            drawn = torch.stack([torch.rand(rows, columns, generator=rng, device="cpu") for rng in rngs])
            return (2 * drawn - 1).to(like.device) / math.sqrt(fan_in)

        return cls(
            [random(after, before, before) for before, after in layers],
            [random(after, 1, before) for before, after in layers],
            [like.new_full((len(seeds),), 0.25) for _ in layers[1:]],
            like.new_full((len(seeds), 1, 1, 1), -1.0) if options.metric == "unknown" else None,
        )

    def embed(self, examples: Examples) -> Tensor:
        """Nets by coordinates by sides by examples."""
        units = examples.inputs[:, 0].flatten(2)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:  # PReLU, in a form whose gradient is three times as fast on a CPU
                units = torch.lerp(units.relu(), units, self.slopes[layer - 1][:, None, None])
            units = torch.baddbmm(bias, weight, units)
        return units.view(len(units), -1, *examples.inputs.shape[3:])

    def lengths(self, embedded: Tensor) -> Tensor:
        if self.power is None:
            return (differences(embedded).square().sum(1) + 1e-20).sqrt()
        p = 1 + self.power.exp()
        return (differences(embedded).abs() + 1e-10).pow(p).sum(1, keepdim=True).pow(1 / p)[:, 0]

    def norm_term(self) -> Tensor:
        """(∏ λᵢ‖Wᵢ‖)² · (Σ (‖Wᵢ‖₂,₁ / ‖Wᵢ‖)^(2/3))^(3/2), the weights' part of Proposition 5's bound."""
        spectral = torch.stack([torch.linalg.matrix_norm(weight.double(), 2) for weight in self.weights])
        by_column = torch.stack([weight.double().norm(dim=1).sum(1) for weight in self.weights])
        lipschitz = torch.stack(self.slopes).abs().clamp(min=1).prod(0) * spectral.prod(0)
        return lipschitz.square() * (by_column / spectral).pow(2 / 3).sum(0).pow(3 / 2)


def train_paper_net(examples: Examples, known: int, options: Options, seeds: Sequence[int]) -> PaperNet:
    """Train one net per seed. `examples` has the whole row as the inputs of a single coordinate."""
    net = PaperNet.start(examples.inputs.shape[2], known, options, seeds, examples.inputs)
    parts = [*net.weights, *net.biases, *net.slopes, *([] if net.power is None else [net.power])]
    optimiser = torch.optim.Adam([part.requires_grad_() for part in parts], fused=True)
    steps = _EPOCHS * math.ceil(examples.target[0].numel() / _BATCH)
    with torch.enable_grad():
        for _, batch in zip(range(steps), batches(examples, _BATCH), strict=False):
            embedded = net.embed(batch)
            loss = paper_loss(batch, net.lengths(embedded))
            if options.decorrelation != "none":
                dependence = pearson if options.decorrelation == "pearson" else soft_xi
                loss = loss + _DECORRELATION * off_diagonal(dependence(embedded[:, :, 0]))
            optimiser.zero_grad()
            loss.sum().backward()
            optimiser.step()
    for part in parts:
        part.requires_grad_(False)
    return net


def paper_loss(batch: Examples, lengths: Tensor) -> Tensor:
    """For each net: Huber, contrastive with the radius as its margin, or triplet with no margin."""
    if batch.form == "distances":
        return huber_loss(lengths, batch.target, reduction="none").mean((1, 2))
    if batch.form == "labels":
        return torch.lerp((batch.unit - lengths).relu(), lengths, batch.target).mean((1, 2))
    return (lengths[:, 0] - lengths[:, 1]).relu().mean(1)


def pearson(embedded: Tensor) -> Tensor:
    """From nets by coordinates by rows to each net's correlation matrix."""
    centred = normalize(embedded - embedded.mean(2, keepdim=True), dim=2)
    return centred @ centred.mT


def soft_xi(embedded: Tensor, softness: float = 0.1) -> Tensor:
    """Chatterjee's ξ of each coordinate (column) on each other (row), with ranks that have a gradient."""
    embedded = embedded[..., :_RANKED_ROWS]
    _, width, rows = embedded.shape
    scaled = embedded / (softness * embedded.std(2, keepdim=True) + 1e-12)
    ranks = (scaled[..., None] - scaled[..., None, :]).sigmoid().sum(3)
    order = embedded.argsort(2)[:, :, None].expand(-1, -1, width, -1)
    along = ranks[:, None].expand_as(order).gather(3, order)
    xi: Tensor = 1 - 3 * along.diff(dim=3).abs().sum(3) / (rows**2 - 1)
    return xi


def off_diagonal(matrix: Tensor) -> Tensor:
    """The Frobenius distance from the identity, given that a coordinate depends fully on itself."""
    away = matrix * (1 - torch.eye(matrix.shape[1], device=matrix.device))
    return (away.square().sum((1, 2)) + 1e-20).sqrt()
