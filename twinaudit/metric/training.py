"""Train graph-shaped nets from distances, near/far labels or triplets."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss, softplus

from twinaudit.causal.luck import generator
from twinaudit.metric.shaped import Shaped
from twinaudit.metric.soap import Soap

Form = Literal["distances", "labels", "triplets"]

# Steps and learning rate of each stage.
_STAGES = {
    "additive": (150, 0.03),
    "flow": (500, 0.02),
    "distances": (400, 0.003),
    "labels": (400, 0.003),
    "triplets": (400, 0.001),
    "noise": (1100, 0.05),
}
_BATCH = 256  # pairs
_ROWS = 0.03  # how much the rows' own spread counts beside the pairs' differences
_RIDGE = 1e-4
_PENALTY = 1e-4
_SHARPNESS = (3.0, 20.0)


@dataclass(frozen=True)
class Examples:
    """Each example is an anchor with one or two partners. Every net has examples of its own."""

    form: Form
    inputs: Tensor  # nets, coordinates, inputs, sides, examples; the first side is the anchor
    target: Tensor  # nets, partners, examples: the distance, or 1 for the near or closer one and else 0
    unit: float  # the size of the distances that matter: the radius, where there is one
    noise: Tensor | None = None  # nets, coordinates, sides, examples

    def take(self, rows: Tensor | slice) -> "Examples":
        inputs, target = (part[..., rows].contiguous() for part in (self.inputs, self.target))
        return Examples(
            self.form, inputs, target, self.unit, None if self.noise is None else self.noise[..., rows]
        )

    def through(self, embed: Callable[[Tensor], Tensor]) -> Tensor:
        """Nets by coordinates by sides by examples."""
        nets, coordinates, _, sides, _ = self.inputs.shape
        return embed(self.inputs.flatten(0, 1).flatten(2)).view(nets, coordinates, sides, -1)

    @property
    def closeness(self) -> Tensor:
        """How far a pair can be trusted to have equal noise."""
        if self.form == "distances":
            return self.unit / (self.target + self.unit / 2)
        return 0.1 + self.target


def differences(embedded: Tensor) -> Tensor:
    return embedded[:, :, 1:] - embedded[:, :, :1]


def train(examples: Examples, seeds: Sequence[int]) -> Shaped:
    """One net per entry of the examples' first axis, stacked.

    A loss on distances alone has a trap: it can switch off a column that it finds hard. So each
    coordinate first learns by itself to agree across close pairs, and only then from the targets.
    """
    net = Shaped.start(examples.inputs.flatten(0, 1).flatten(2), seeds)
    _descend(net, [net.hidden, net.location], _additive_loss, examples, "additive")
    net = _solved(net, examples)
    spread = examples.through(net.residual).square().mean((2, 3)).sqrt()
    net = replace(net, spread=spread.view(-1, 1, 1) + 1e-4)
    _descend(net, net.trained, _flow_loss, examples, "flow")
    net = _calibrated(_balanced(net, examples), examples)
    _descend(net, net.trained, _target_loss, examples, examples.form)
    return _centred(_calibrated(net, examples) if examples.form == "triplets" else net, examples)


def train_on_noise(examples: Examples, seeds: Sequence[int]) -> Shaped:
    """For examples that also know their rows' noise, which says what each coordinate should be."""
    net = Shaped.start(examples.inputs.flatten(0, 1).flatten(2), seeds)
    _descend(net, net.trained, _noise_loss, examples, "noise")
    return net


def _noise_loss(net: Shaped, batch: Examples, progress: float) -> Tensor:
    assert batch.noise is not None
    found = batch.through(net)
    miss = (found - batch.noise) / batch.unit
    # The distances need the misses of two close rows to cancel, more than to be small.
    apart, alone = ((part.square() + 0.01).sqrt().mean((2, 3)).sum() for part in (differences(miss), miss))
    square = (differences(found) / batch.unit).square().sum(1)
    return apart + 0.3 * alone + 5 * progress * _distance_loss(batch, square, progress).mean()


def _flow_loss(net: Shaped, batch: Examples, progress: float) -> Tensor:
    """The likelihood of a partner given its anchor, if their coordinates differ by Laplace noise."""
    present = ~batch.inputs[:, :, 0].isnan()
    found, slopes = (
        part.view(present.shape) for part in net.with_slopes(batch.inputs.flatten(0, 1).flatten(2))
    )
    both = present[:, :, 1:] & present[:, :, :1]
    apart = (differences(found).abs() * batch.closeness[:, None] * both).mean((2, 3))
    rise = softplus(slopes, beta=20).clamp(min=1e-20).log()
    stretch = ((rise[:, :, 1:] + rise[:, :, :1]) / 2 * both).sum((2, 3)) / both.sum((2, 3)).clamp(min=1)
    rows = (found.square().mean((2, 3)) + 1e-12).log() / 2
    likelihood = (apart + 1e-4 * batch.unit).log() - stretch + _ROWS * (rows - stretch)
    return likelihood.sum() + _penalty(net)


def _target_loss(net: Shaped, batch: Examples, progress: float) -> Tensor:
    square = (differences(batch.through(net)) / batch.unit).square().sum(1)
    return _LOSSES[batch.form](batch, square, progress).flatten(1).mean(1).sum() + _penalty(net)


def _penalty(net: Shaped) -> Tensor:
    """Noise is additive until the examples say otherwise."""
    return _PENALTY * (net.log_scale.square().sum() + net.bend_out.square().sum())


def _additive_loss(net: Shaped, batch: Examples, progress: float) -> Tensor:
    """Close rows have nearly the same noise, so their residuals should nearly agree."""
    residual = batch.through(net.residual)
    apart = (differences(residual) * batch.closeness[:, None]).square().mean((2, 3))
    # Pairs say nothing of a parent that they always share, but the rows themselves do.
    return ((apart + 1e-12).log() + _ROWS * (residual.square().mean((2, 3)) + 1e-12).log()).sum()


def _solved(net: Shaped, examples: Examples) -> Shaped:
    """Finish the additive stage by least squares, which is more exact than any number of steps."""
    inputs = examples.inputs.flatten(0, 1).flatten(2)
    terms = torch.cat([net.residual(inputs)[:, None], net.units(inputs)], dim=1).double()
    terms = terms.masked_fill(inputs[:, :1].isnan(), torch.nan).unflatten(2, examples.inputs.shape[3:])
    closeness = examples.closeness.repeat_interleave(examples.inputs.shape[1], dim=0)[:, None]
    moments = 0.0
    for part, weight in ((differences(terms) * closeness, 1.0), (terms, _ROWS)):
        part = part.flatten(2).nan_to_num()
        moment = part @ part.mT
        moments = moments + weight * moment / (moment[:, :1, :1] + 1e-12)
    ridge = _RIDGE * torch.eye(terms.shape[1] - 1, device=terms.device, dtype=terms.dtype)
    more = torch.linalg.solve(moments[:, 1:, 1:] + ridge, moments[:, 1:, :1])
    return replace(net, location=net.location + more.mT.float())


def _balanced(net: Shaped, examples: Examples) -> Shaped:
    """Start with every coordinate counting alike."""
    moves = (differences(examples.through(net)).abs() * examples.closeness[:, None]).mean((2, 3))
    gain = 1 / torch.maximum(moves, 0.02 * moves.amax(1, keepdim=True) + 1e-9)
    return replace(net, gain=net.gain * gain.view(-1, 1, 1))


def _calibrated(net: Shaped, examples: Examples) -> Shaped:
    """Rescale to the distances' own size, or so that the radius best divides near from far."""
    lengths, target = differences(examples.through(net)).norm(dim=1).flatten(1), examples.target.flatten(1)
    if examples.form == "distances":
        size = target.mean(1) / (lengths.mean(1) + 1e-9)
    else:
        size = examples.unit / (threshold(lengths, target) + 1e-9)
    return replace(net, gain=(net.gain.view(len(size), -1) * size[:, None]).view(-1, 1, 1))


def threshold(lengths: Tensor, near: Tensor) -> Tensor:
    """For each row, the length that best tells near pairs from far ones."""
    ordered, order = lengths.sort(dim=1)
    right = (2 * near.gather(1, order) - 1).cumsum(1)
    return ordered.gather(1, right.argmax(1, keepdim=True))[:, 0]


def _centred(net: Shaped, examples: Examples) -> Shaped:
    inputs = examples.inputs.flatten(0, 1).flatten(2)
    present = (~inputs[:, 0].isnan()).sum(1).clamp(min=1)
    return replace(net, origin=(net(inputs).sum(1) / present)[:, None, None])


def _distance_loss(batch: Examples, square: Tensor, progress: float) -> Tensor:
    miss = smooth_l1_loss((square + 1e-6).sqrt(), batch.target / batch.unit, reduction="none", beta=0.02)
    return miss * batch.closeness


def _label_loss(batch: Examples, square: Tensor, progress: float) -> Tensor:
    """Logistic on log(d / Δ), and sharper as the net gets better."""
    first, last = _SHARPNESS
    sharpness: float = first * (last / first) ** progress
    return softplus((2 * batch.target - 1) * sharpness * (square + 1e-4).log() / 2)


def _triplet_loss(batch: Examples, square: Tensor, progress: float) -> Tensor:
    """Logistic on the log ratio of the two distances."""
    closer, farther = ((square + 1e-4).log() / 2).unbind(1)
    return softplus(4 * (closer - farther))


_LOSSES = {"distances": _distance_loss, "labels": _label_loss, "triplets": _triplet_loss}


def _descend(
    net: Shaped,
    parts: Sequence[Tensor],
    loss: Callable[[Shaped, Examples, float], Tensor],
    examples: Examples,
    stage: str,
) -> None:
    steps, rate = _STAGES[stage]
    optimisers = [Soap(part.requires_grad_()) for part in parts]
    with torch.enable_grad():
        for step, batch in zip(range(steps), batches(examples, _BATCH), strict=False):
            gradients = torch.autograd.grad(loss(net, batch, step / steps), parts)
            now = rate * min(1, (step + 1) / 30) * (1 - step / steps)
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient, now)
    for part in parts:
        part.requires_grad_(False)


def batches(examples: Examples, pairs: int) -> Iterator[Examples]:
    """Shuffled passes without end, in batches of about this many pairs."""
    _, partners, count = examples.target.shape
    per_pass = math.ceil(count * partners / pairs)
    rng = generator("batches")
    while True:
        shuffled = examples.take(
            torch.randperm(count, generator=rng, device="cpu").to(examples.target.device)
        )
        for part in range(per_pass):
            yield shuffled.take(slice(part * count // per_pass, (part + 1) * count // per_pass))
