"""Comparable real people: for someone refused, the nearest member of another group who was accepted."""

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.spatial import KDTree
from torch import Tensor

from twinaudit.causal.columns import Floats, Unordered
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows

_TREE_COORDINATES = 6  # with more, a k-d tree visits so many rows that comparing all is faster
_DISTANCES = 2**22  # held at once: 16 MB

Positions = npt.NDArray[np.intp]


def comparable_people(
    scm: StructuralModel, people: EncodedRows, coordinates: Tensor, accepted: Tensor, stratum: Tensor
) -> pd.DataFrame:
    """One row per refused person who has a counterpart, nearest first.

    `refused` and `accepted` are positions among `people`, `distance` is between their `coordinates`, and
    `differs` lists the unordered columns, which add no distance, that the two do not share.
    """
    exact, passed, strata = (part.cpu().numpy() for part in (coordinates, accepted, stratum))
    other, distance = np.zeros(len(people), np.intp), np.full(len(people), np.inf)
    for own in np.unique(strata[~passed]):
        refused, pool = np.flatnonzero(~passed & (strata == own)), np.flatnonzero(passed & (strata != own))
        if len(pool):
            other[refused] = pool[_nearest(exact[pool], exact[refused])]
            distance[refused] = np.linalg.norm(exact[other[refused]] - exact[refused], axis=1)
    found = distance.argsort(kind="stable")[: np.isfinite(distance).sum()]
    return pd.DataFrame(
        {
            "refused": found,
            "accepted": other[found],
            "distance": distance[found],
            "differs": _differing(scm, people, found, other[found]),
        }
    )


def _nearest(pool: Floats, wanted: Floats) -> Positions:
    """The position in `pool` of the nearest row to each `wanted` one."""
    distinct, first = np.unique(pool, axis=0, return_index=True)  # discrete tables repeat rows
    if pool.shape[1] <= _TREE_COORDINATES:
        return np.asarray(first[KDTree(distinct).query(wanted)[1]])
    # |w − p|² ranks as |p|² / 2 − w · p does, which is one product of matrices.
    right = np.column_stack([-distinct, (distinct**2).sum(1) / 2]).T.astype(np.float32)
    left = np.column_stack([wanted, np.ones(len(wanted))]).astype(np.float32)
    parts = np.array_split(left, len(left) * len(distinct) // _DISTANCES + 1)
    return first.take(np.concatenate([(part @ right).argmin(1) for part in parts]))


def _differing(scm: StructuralModel, people: EncodedRows, left: Positions, right: Positions) -> pd.Series:
    listed = pd.Series([""] * len(left), dtype="str")
    for name, column in scm.columns.items():
        if isinstance(column, Unordered) and name not in scm.sensitive:
            codes = people.values[name].cpu().numpy()
            listed = listed.mask(codes[left] != codes[right], listed + f", {name}")
    return listed.str.removeprefix(", ")
