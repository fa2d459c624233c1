"""Comparable real people: for someone refused, the nearest member of another group who was accepted."""

import numpy as np
import numpy.typing as npt
import pandas as pd
from scipy.spatial import KDTree
from torch import Tensor

from twinaudit.causal.columns import Floats, Unordered
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.metric.learned import LearnedMetric

_CANDIDATES = 8

Positions = npt.NDArray[np.intp]


def comparable_people(
    scm: StructuralModel, net: LearnedMetric, people: EncodedRows, accepted: Tensor, stratum: Tensor
) -> pd.DataFrame:
    """One row per refused person who has a counterpart, nearest first.

    `refused` and `accepted` are positions among `people`, `distance` is the model's own, and `differs`
    lists the unordered columns, which add no distance, that the two do not share.
    """
    embedded = net.coordinates(people.values).cpu().numpy()
    exact = scm.coordinates(scm.encode(people)).cpu().numpy()
    passed, strata = accepted.cpu().numpy(), stratum.cpu().numpy()
    other, distance = np.zeros(len(people), np.intp), np.full(len(people), np.inf)
    for own in np.unique(strata[~passed]):
        refused, pool = np.flatnonzero(~passed & (strata == own)), np.flatnonzero(passed & (strata != own))
        if len(pool):
            candidates = pool[_retrieve(embedded[pool], embedded[refused])]
            lengths = np.linalg.norm(exact[candidates] - exact[refused, None], axis=2)
            other[refused] = candidates[np.arange(len(refused)), lengths.argmin(1)]
            distance[refused] = lengths.min(1)
    found = distance.argsort(kind="stable")[: np.isfinite(distance).sum()]
    return pd.DataFrame(
        {
            "refused": found,
            "accepted": other[found],
            "distance": distance[found],
            "differs": _differing(scm, people, found, other[found]),
        }
    )


def _retrieve(pool: Floats, wanted: Floats) -> Positions:
    # Discrete tables repeat rows, and copies of one row must not crowd out the other candidates.
    distinct, first = np.unique(pool, axis=0, return_index=True)
    ranks = list(range(1, min(_CANDIDATES, len(distinct)) + 1))
    # With many coordinates an exact query visits most of the tree, so it may settle for nearly nearest.
    _, nearest = KDTree(distinct).query(wanted, ranks, eps=max(0, pool.shape[1] - 5) / 5)
    return np.asarray(first[nearest])


def _differing(scm: StructuralModel, people: EncodedRows, left: Positions, right: Positions) -> pd.Series:
    listed = pd.Series([""] * len(left), dtype="str")
    for name, column in scm.columns.items():
        if isinstance(column, Unordered) and name not in scm.sensitive:
            codes = people.values[name].cpu().numpy()
            listed = listed.mask(codes[left] != codes[right], listed + f", {name}")
    return listed.str.removeprefix(", ")
