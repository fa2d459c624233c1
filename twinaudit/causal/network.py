"""The small networks behind the default mechanisms. All members train as one batched tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from twinaudit.causal.mixture import Mixture

COMPONENTS = 4
_HIDDEN = 24
_BATCH = 512
import os, json

H = dict(steps=400, lr=0.02, hid=1.0, out=10.0, skip=0.3, shape=10.0, init=0.7, sc=2.0, b2=0.99, l1=0.0)
H.update(json.loads(os.environ.get("H", "{}")))

# From the members' outputs and the numbers of a batch's rows to log-likelihoods, members by rows.
Likelihood = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Members:
    """One tanh layer with a linear skip. The first axis of every tensor is the member."""

    hidden: Tensor  # members, units, features + 1
    output: Tensor  # members, outputs, units
    skip: Tensor  # members, outputs, features + 1

    def __call__(self, features: Tensor) -> Tensor:
        """From rows by features, ending in a column of ones, to members by outputs by rows."""
        hidden, output, skip = (part.to(features) for part in (self.hidden, self.output, self.skip))
        shape = (len(hidden), -1, len(features))
        units = (hidden.flatten(0, 1) @ features.T).tanh().view(shape)
        return torch.baddbmm((skip.flatten(0, 1) @ features.T).view(shape), output, units)

    def only(self, members: slice) -> "Members":
        return Members(self.hidden[members], self.output[members], self.skip[members])


def mixture_parts(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Log weights, means and log scales: a location and a scale, then the shape around them."""
    location, log_scale, logits, offsets, widths = outputs.split([1, 1, *[COMPONENTS] * 3], dim=1)
    log_scale = log_scale.clamp(-9, 4)
    return (
        logits.log_softmax(1),
        torch.addcmul(location, log_scale.exp(), offsets),
        log_scale + widths.clamp(-5, 5),
    )


def pooled_mixture(outputs: Tensor) -> Mixture:
    log_weight, mean, log_scale = (part.flatten(0, 1) for part in mixture_parts(outputs))
    return Mixture(log_weight.exp() / len(outputs), mean, (-log_scale).exp())


def fit_points(
    features: Tensor, axis: Tensor, weights: Tensor, uses: Tensor, rng: torch.Generator
) -> Members:
    """Mixtures for a continuous column, by the density of its values."""
    target = axis.float()

    def likelihood(outputs: Tensor, rows: Tensor) -> Tensor:
        log_weight, mean, log_scale = mixture_parts(outputs)
        scaled = (target[rows] - mean) * (-log_scale).exp()
        return _log_sum((log_weight - log_scale).addcmul(scaled, scaled, value=-0.5))

    return _train(features, weights, uses, *_linear_start(features, axis, weights, uses), likelihood, rng)


def fit_intervals(
    features: Tensor, low: Tensor, high: Tensor, weights: Tensor, uses: Tensor, rng: torch.Generator
) -> Members:
    """Mixtures for an ordered column, by the probability of its values' intervals."""
    middle = torch.special.ndtri((torch.special.ndtr(low) + torch.special.ndtr(high)) / 2)
    # Float32 cannot take the difference across a sliver, whose probability is a density in any case.
    ends = torch.stack([torch.minimum(low, middle - 0.005), torch.maximum(high, middle + 0.005)]).float()

    def likelihood(outputs: Tensor, rows: Tensor) -> Tensor:
        log_weight, mean, log_scale = mixture_parts(outputs)
        begin, end = ends[:, rows]
        precision = (-log_scale).exp() * math.sqrt(0.5)
        mass = ((end - mean) * precision).clamp(-4, 4).erf() - ((begin - mean) * precision).clamp(-4, 4).erf()
        return ((log_weight.exp() * mass).sum(1) + 1e-6).log()

    start, prior = _linear_start(features, middle, weights, uses)
    start[:, 1, -1] = (start[:, 1, -1].exp().square() + (1 - middle.var(correction=0)).clamp(min=0)).log() / 2
    return _train(features, weights, uses, start, prior, likelihood, rng)


def fit_choices(
    features: Tensor, codes: Tensor, size: int, weights: Tensor, uses: Tensor, rng: torch.Generator
) -> Members:
    """Log-odds for an unordered column."""
    chosen = codes.long()
    start = features.new_zeros(len(weights), size, features.shape[1])
    start[:, :, -1] = (weights.new_zeros(len(weights), size).index_add_(1, chosen, weights) + 0.5).log()

    def likelihood(outputs: Tensor, rows: Tensor) -> Tensor:
        return outputs.log_softmax(1).gather(1, chosen[rows].expand(len(outputs), 1, -1))[:, 0]

    return _train(
        features,
        weights,
        uses,
        start,
        features.new_full((size, 2), 1.0) * features.new_tensor([1.0, H["out"]]),
        likelihood,
        rng,
    )


def _log_sum(terms: Tensor) -> Tensor:
    top = terms.detach().amax(1, keepdim=True)
    # The floor keeps `exp` away from denormal numbers, which are very slow.
    return (terms - top).clamp(min=-40).exp().sum(1).log() + top[:, 0]


def _linear_start(features: Tensor, axis: Tensor, weights: Tensor, uses: Tensor) -> tuple[Tensor, Tensor]:
    """The skip of a least-squares fit with normal noise, and the priors of a mixture's outputs."""
    start = features.new_zeros(len(weights), 2 + 3 * COMPONENTS, features.shape[1])
    ridge = 0.1 * torch.eye(features.shape[1], dtype=features.dtype, device=features.device)
    for member, (weight, used) in enumerate(zip(weights, uses, strict=True)):
        seen = features * used
        start[member, 0] = slope = torch.linalg.solve(
            seen.T * weight @ seen + ridge, seen.T @ (weight * axis)
        )
        start[member, 1, -1] = (
            (weight @ (axis - seen @ slope).square() + 1e-4) / (weight.sum() + 1e-4)
        ).log() / 2
    start[:, 2 + COMPONENTS : 2 + 2 * COMPONENTS, -1] = torch.linspace(
        -0.7, 0.7, COMPONENTS, device=start.device
    )
    start[:, 2 + 2 * COMPONENTS :, -1] = -0.15
    prior = [
        [H["skip"], H["out"]],
        [H["sc"], H.get("sco", H["out"])],
        *[[H["shape"], H.get("sho", H["shape"])]] * (3 * COMPONENTS),
    ]
    return start, features.new_tensor(prior)


def _train(
    features: Tensor,
    weights: Tensor,
    uses: Tensor,
    start: Tensor,
    prior: Tensor,
    likelihood: Likelihood,
    rng: torch.Generator,
) -> Members:
    """Maximise each member's weighted likelihood under a prior, which matters less as rows grow.

    `weights` is members by rows and averages 1. `uses` is members by features, 0 where a member
    must ignore one. `prior` has, for each output, the precision of its skip and of its output layer.
    """
    device, (rows, width), (members, outputs, _) = features.device, features.shape, start.shape
    features, weights, uses, prior = features.float(), weights.float(), uses.float()[:, None], prior.float()
    active = features.square().sum(1).mean().sqrt()
    hidden = (
        torch.randn(members, _HIDDEN, width, generator=rng, device="cpu").to(device)
        * H["init"]
        * 1.5
        / active
    )
    output = torch.randn(members, outputs, _HIDDEN, generator=rng, device="cpu").to(device) * 0.01
    parts = [part.requires_grad_() for part in (hidden * uses, output, start.float())]
    slopes = (torch.arange(width, device=device) < width - 1) + 0.01
    pulls = [H["hid"] / rows, prior[:, 1:] / rows, prior[:, :1] * slopes / rows]
    steps = round(H["steps"] * min(max(rows / 5000, 1) ** 0.5, 4))
    optimiser = torch.optim.Adam(parts, betas=(0.9, H["b2"]), fused=True)
    with torch.enable_grad():
        for step, batch in enumerate(_batches(rows, steps, rng, device)):
            optimiser.param_groups[0]["lr"] = (
                H["lr"] * min(1, (step + 1) / 10) * (1 + math.cos(math.pi * step / steps)) / 2
            )
            fit = likelihood(Members(*parts)(features[batch]), batch)
            gradients = torch.autograd.grad(fit, parts, weights[:, batch] / -len(batch))
            with torch.no_grad():
                hidden, output, skip = parts
                ramp = min(1, step / (H.get("ramp", 0.3) * steps))
                hn, on, sn = (
                    hidden.norm(dim=1, keepdim=True),
                    output.norm(dim=2, keepdim=True),
                    skip[:, 1:].norm(dim=1, keepdim=True),
                )
                f = lambda n: 1 / (n + 0.01) if not H.get("ard") else 1 / (n * n + H["ard"])
                extra = [
                    H.get("gl", 0) * slopes * f(hn),
                    H["l1"] * f(on),
                    H.get("gs", 0) * slopes * f(sn) * (torch.arange(outputs)[:, None] > 0),
                ]
                for part, gradient, pull, mask, more in zip(
                    parts, gradients, pulls, (uses, 1, uses), extra, strict=True
                ):
                    part.grad = (gradient + (pull + ramp * more / rows) * part) * mask
            optimiser.step()
    return Members(*(part.detach().cpu() for part in parts))


def _batches(rows: int, steps: int, rng: torch.Generator, device: torch.device) -> list[Tensor]:
    """Whole passes in equal batches, so that every row counts alike and sampling noise cancels."""
    per_pass = math.ceil(rows / _BATCH)
    passes = (
        torch.randperm(rows, generator=rng, device="cpu").to(device)
        for _ in range(math.ceil(steps / per_pass))
    )
    return [batch for order in passes for batch in order.tensor_split(per_pass)][:steps]
