"""Find the parents that an amount often equals exactly, as a payment does the bill that it settles."""

from collections.abc import Sequence

from torch import Tensor

from twinaudit.causal.columns import Column, Continuous, Ordered
from twinaudit.causal.rows import EncodedRows

_LEAST_SHARE, _LEAST_ROWS, _MOST_TIES = 0.01, 5, 3
_LEAST_VALUES = 30  # among fewer, equal values say nothing of how a row was made


def ties_of(
    people: EncodedRows, name: str, parents: Sequence[str], groups: Sequence[Tensor]
) -> tuple[str, ...]:
    """The commonest first. A tie must be far commoner than chance, and show in each of the `groups`."""
    column, value, counts = people.columns[name], people.values[name], {}
    known = (value != 0) & ~column.absent(value)
    for parent in parents if _is_amount(column) else ():
        if not _is_amount(people.columns[parent]):
            continue
        tied = (known & (value == people.values[parent])).double()
        by_chance = float((known & (value == people.values[parent].roll(1))).sum())
        common = float(tied.sum()) >= max(_LEAST_SHARE * len(value), _LEAST_ROWS, 4 * by_chance)
        if common and all(tied[rows].sum() + 3 > tied.mean() * rows.sum() / 3 for rows in groups):
            counts[parent] = float(tied.sum())
    return tuple(sorted(counts, key=lambda parent: -counts[parent])[:_MOST_TIES])


def _is_amount(column: Column) -> bool:
    many = isinstance(column, Continuous) or (
        isinstance(column, Ordered) and len(column.grid) > _LEAST_VALUES
    )
    return many and column.levels is None
