"""The PCP ball: everything decoded from noise within a radius, under every sensitive level."""

import torch
from torch import Tensor

from twinaudit.causal.randomness import uniform


def directions(keys: Tensor, width: int, *parts: object) -> Tensor:
    """Rows by `width` normal numbers, which point in a uniformly random direction."""
    normal: Tensor = torch.special.ndtri(torch.stack([uniform(keys, *parts, k) for k in range(width)], dim=1))
    return normal
