"""Who has no counterpart in the reference group, so that their twin is an extrapolation."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from twinaudit.causal.columns import Column
from twinaudit.causal.mechanisms import Values, design
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows

_COUNTERPARTS = 3000


@dataclass(frozen=True, eq=False)
class Overlap:
    """A twin's columns are read off the reference group at the twin's parents. Is anyone real near there?"""

    parents: tuple[Column, ...]
    tree: KDTree
    reach: float

    @classmethod
    def of(cls, scm: StructuralModel, set_columns: list[str], reference: EncodedRows) -> "Overlap":
        graph = scm.graph
        names = {parent for name in graph.descendants(set_columns) for parent in graph.parents[name]}
        parents = tuple(scm.columns[name] for name in sorted(names.difference(set_columns)))
        points = design(parents, reference.values, reference.weights)[:_COUNTERPARTS].cpu().numpy()
        tree = KDTree(np.unique(points, axis=0))
        if len(points) < 2:
            return cls(parents, tree, 0.5)
        # As far as 99% of the reference group are from their own nearest neighbour, or half a deviation.
        apart = KDTree(points).query(points, k=2)[0][:, 1]
        return cls(parents, tree, max(float(np.quantile(apart, 0.99)), 0.5))

    def extrapolated(self, twins: Values) -> Tensor:
        like = next(iter(twins.values()))
        points = design(self.parents, twins, like).cpu().numpy()
        nearest = self.tree.query(points, distance_upper_bound=self.reach * (1 + 1e-9))[0]
        return torch.tensor(np.isinf(nearest), device=like.device)
