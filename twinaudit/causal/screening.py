"""Which of a column's parents show any effect on it? A fit needs more evidence to bend for the others."""

import math

from torch import Tensor

_ROWS = 10_000  # beyond this the priors hardly matter


def show_an_effect(features: Tensor, owners: Tensor, axis: Tensor, weight: Tensor, slope: Tensor) -> Tensor:
    """For each feature but the constant: does its parent give a slope, curve, interaction or spread?

    `owners` numbers each feature's parent, and `slope` is the weighted least-squares fit of `axis`.
    """
    every = math.ceil(len(axis) / _ROWS)
    features, axis, weight = (each[::every].float() for each in (features, axis, weight))
    total, residual = weight.sum() + 1e-9, axis - features @ slope.float()
    centred = (features - weight @ features / total)[:, :-1]
    squares, width = centred.square(), centred.shape[1]
    error = (weight @ residual.square() / total).sqrt()
    shown = slope[:-1].abs() * (weight @ squares).sqrt() > _bar(width) * error
    for target in (residual, residual.abs()):
        term = weight * (target - weight @ target / total)
        alone = (term @ centred).abs() > _bar(2 * width) * (term.square() @ squares).sqrt()
        products, variances = centred.T * term @ centred, squares.T * term.square() @ squares
        shown |= alone | (products.abs() > _bar(width**2) * variances.sqrt()).any(1)
    return ((owners[:, None] == owners) & shown).any(1)


def _bar(tests: int) -> float:
    """A score, in standard errors, that the largest of so many idle ones seldom reaches."""
    return math.sqrt(2 * math.log(10 * max(tests, 1)))
