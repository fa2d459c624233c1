"""Weighted totals per cell, for the table itself and for each of its resamples.

Totals add up over blocks, so no step needs more than a block. Rows fall into buckets by their key,
and a resample gives each bucket a random weight: a Bayesian bootstrap at the cost of one pass.
"""

from collections.abc import Iterable, Mapping
from copy import copy

import torch
from torch import Tensor

from twinaudit.causal.luck import generator, uniform
from twinaudit.causal.people import People
from twinaudit.fairness.census import cells_of

RESAMPLES = 400
REPLICATES = 16  # the first resamples, for which the mechanisms are fitted again
_BUCKETS = 2048

Tally = dict[str, Tensor]  # each is cells by (the table, then its resamples), or cells by bins


def _bucket_weights(seed: int, device: torch.device) -> Tensor:
    shares = torch.rand(
        RESAMPLES, _BUCKETS, generator=generator(seed, "resample"), dtype=torch.float64, device="cpu"
    )
    weights = -torch.log1p(-shares)
    return torch.cat([torch.ones_like(weights[:1]), weights]).to(device)


def _buckets(people: People, seed: int) -> Tensor:
    return (uniform(people.keys, seed, "bucket") * _BUCKETS).long()


def replicate_weights(people: People, seed: int) -> Tensor:
    """Replicates by rows: the weights under which mechanisms are fitted again."""
    return _bucket_weights(seed, people.keys.device)[1 : 1 + REPLICATES, _buckets(people, seed)]


class Tallier:
    def __init__(self, people: People, cells: int, seed: int, resamples: int = RESAMPLES) -> None:
        self._cells, self._cell, self._weights = cells, cells_of(people), people.weights
        self._slot = self._cell * _BUCKETS + _buckets(people, seed)
        self._resampled = _bucket_weights(seed, people.keys.device)[: 1 + resamples].T

    def only(self, rows: Tensor) -> "Tallier":
        part = copy(self)
        part._cell, part._weights, part._slot = self._cell[rows], self._weights[rows], self._slot[rows]
        return part

    def totals(self, quantities: Mapping[str, Tensor], prefix: str = "") -> Tally:
        return {
            prefix + name: self._sum(self._slot, _BUCKETS, each) @ self._resampled
            for name, each in quantities.items()
        }

    def histogram(self, bins: Tensor, size: int, quantity: Tensor | float = 1.0) -> Tensor:
        return self._sum(self._cell * size + bins, size, quantity)

    def _sum(self, slot: Tensor, size: int, quantity: Tensor | float) -> Tensor:
        total = self._weights.new_zeros(self._cells * size).index_add_(0, slot, self._weights * quantity)
        return total.view(self._cells, size)


def added(tallies: Iterable[Tally]) -> Tally:
    total: Tally = {}
    for tally in tallies:
        for name, part in tally.items():
            total[name] = total[name] + part if name in total else part
    return total


def under(tally: Tally, prefix: str, cells: list[int]) -> dict[str, Tensor]:
    """A group's totals of the quantities whose names begin with `prefix`."""
    return {
        name.removeprefix(prefix): part[cells].sum(0)
        for name, part in tally.items()
        if name.startswith(prefix)
    }
