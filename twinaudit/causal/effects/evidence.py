"""How much evidence a column needs before it moves, given what the group's other columns show.

A group that differs in nothing should not move at all, and one that differs a little in everything
should move in everything. So the share of columns with an effect is itself estimated (empirical Bayes).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

STRICT = 11.0  # the χ² that one column in a thousand reaches by chance

_NO_EFFECT = 0.85  # the prior chance that the group differs in no column
_SHARES = np.array([0.1, 0.25, 0.5, 0.75, 0.95])[:, None, None]  # of columns with an effect
_SIZES = np.array([2.0, 8.0, 40.0])[:, None]  # an effect's variance, in squared standard errors


def threshold(gains: Sequence[float]) -> float:
    """The least of the `gains` in χ² whose column is likelier to have an effect than not, or `STRICT`."""
    gain = np.clip(gains, 0, 60)
    with_effect = _SHARES * np.exp(gain * _SIZES / (2 + 2 * _SIZES)) / np.sqrt(1 + _SIZES)
    either = with_effect + 1 - _SHARES
    likelihoods = np.log(either).sum(2).ravel()
    priors = np.log([_NO_EFFECT, *[(1 - _NO_EFFECT) / len(likelihoods)] * len(likelihoods)])
    posterior = softmax(priors + np.array([0, *likelihoods]))[1:]
    chances = posterior @ (with_effect / either).reshape(len(posterior), -1)
    return float(min([STRICT, *(np.array(gains)[chances > 0.5] - 1e-6)]))
