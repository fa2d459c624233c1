"""The PCP ball: everything decoded from noise within a radius, under every sensitive level."""

import torch
from torch import Tensor

from twinaudit.causal.mechanisms import Values
from twinaudit.causal.model import Setting, StructuralModel, intervened, snapped
from twinaudit.causal.randomness import uniform


def directions(keys: Tensor, width: int, *parts: object) -> Tensor:
    """Rows by `width` normal numbers, which point in a uniformly random direction."""
    normal: Tensor = torch.special.ndtri(torch.stack([uniform(keys, *parts, k) for k in range(width)], dim=1))
    return normal


def decode_relaxed(scm: StructuralModel, noise: Values, observed: Values, do: Setting) -> dict[str, Tensor]:
    """Relaxed values from noise: an ordered one is a real number in its bin. Children see valid values."""
    valid = intervened(observed, do)
    relaxed = dict(valid)
    for name, mechanism in scm.mechanisms.items():
        value = relaxed[name] = mechanism.relaxed(noise[name], valid)
        valid[name] = snapped(mechanism.column, value)
    return relaxed
