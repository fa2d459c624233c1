"""A Gaussian mixture per row, as a rising map between an axis and standard normal noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_ROOT_HALF = math.sqrt(0.5)
_UNDERFLOW = 1e-280
# Asking a GPU whether any work is left makes the host wait. So it takes the Newton steps that nearly every
# row needs without asking, and the rare path for far tails too, as long as the rows are few.
_BLIND_STEPS, _BLIND_ROWS = 2, 2**16


@dataclass(frozen=True)
class Mixture:
    """Each tensor is components by rows."""

    weight: Tensor
    mean: Tensor
    precision: Tensor  # 1 / standard deviation

    def to_noise(self, axis: Tensor) -> Tensor:
        """Φ⁻¹(F(axis))."""
        return self._noise((axis - self.mean) * self.precision)

    def noise_at(self, points: Tensor) -> Tensor:
        """Every row's noise at the same points of the axis, as rows by points."""
        each = Mixture(
            *(part.repeat_interleave(len(points), 1) for part in (self.weight, self.mean, self.precision))
        )
        return each.to_noise(points.repeat(self.mean.shape[1])).view(-1, len(points))

    def from_noise(self, noise: Tensor) -> Tensor:
        """F⁻¹(Φ(noise)), by Newton's method, kept inside a bracket that every step narrows."""
        quantiles = self.mean + noise / self.precision  # the answer lies among the components' own
        low, high, axis = quantiles.amin(0), quantiles.amax(0), (self.weight * quantiles).sum(0)
        found, rows, mixture = axis.clone(), torch.arange(len(noise), device=noise.device), self
        for attempt in range(100):
            scaled = (axis - mixture.mean) * mixture.precision
            reached = mixture._noise(scaled)
            slope = scaled.square_().sub_(reached.square()).mul_(-0.5).clamp_(-200, 200).exp_()
            miss = reached - noise
            low, high = torch.where(miss < 0, axis, low), torch.where(miss > 0, axis, high)
            newton = axis - miss / slope.mul_(mixture.weight).mul_(mixture.precision).sum(0)
            # Newton can cycle between two modes; an occasional bisection breaks that.
            trusted = (newton >= low) & (newton <= high) & (attempt < 8 or attempt % 3 > 0)
            axis = torch.where(trusted, newton, (low + high) / 2)
            found[rows] = axis
            if attempt < _BLIND_STEPS and not noise.is_cpu:
                continue
            # The error after a Newton step is about the square of the miss before it.
            unsettled = (miss.abs() > torch.where(trusted, 1e-6, 1e-12)).nonzero()[:, 0]
            if not len(unsettled):
                break
            if len(unsettled) < 0.7 * len(rows):
                rows, axis, noise, low, high = (part[unsettled] for part in (rows, axis, noise, low, high))
                mixture = mixture._take(unsettled)
        return found

    def _take(self, rows: Tensor) -> "Mixture":
        return Mixture(*(part.index_select(1, rows) for part in (self.weight, self.mean, self.precision)))

    def _noise(self, scaled: Tensor) -> Tensor:
        # Work with the smaller tail, which keeps its precision where the other rounds to 1.
        side = torch.where((self.weight * scaled.clamp(-2, 2)).sum(0) > 0, -1.0, 1.0).to(scaled.dtype)
        tail = (scaled * (-_ROOT_HALF * side)).erfc_().mul_(self.weight).sum(0) / 2
        noise: Tensor = torch.special.ndtri(tail)
        far = tail < _UNDERFLOW
        rows = far if far.is_cpu or len(far) > _BLIND_ROWS else slice(None)
        if rows is not far or far.any():
            logs = torch.special.log_ndtr(scaled[:, rows] * side[rows]) + self.weight[:, rows].log()
            noise[rows] = torch.where(far[rows], _quantile_of_log(logs.logsumexp(0)), noise[rows])
        return noise * side


def between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """The noise that has `share` of the normal probability between `low` and `high` below it."""
    upper = low + high > 0
    near, far = torch.where(upper, -low, high), torch.where(upper, -high, low)
    share = torch.where(upper, 1 - share, share)
    tail = torch.lerp(torch.erfc(-_ROOT_HALF * far), torch.erfc(-_ROOT_HALF * near), share) / 2
    # Where the tail underflows it is exponential, with the nearer end as its rate.
    remote = near - (1 - share) * torch.minimum(near - far, 1 / near.abs())
    noise = torch.where(tail < _UNDERFLOW, torch.where(share == 0, far, remote), torch.special.ndtri(tail))
    return torch.where(upper, -noise, noise)


def _quantile_of_log(log_tail: Tensor) -> Tensor:
    noise = -(-2 * log_tail).sqrt()
    for _ in range(4):
        noise = noise + (torch.special.log_ndtr(noise) - log_tail) / (noise + 1 / noise)
    return noise
