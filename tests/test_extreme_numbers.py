"""A number that is too large is refused, and one that is only wild changes nobody else's twin."""

import numpy as np
import pandas as pd
import pytest

from tests.table_cases import loans, preflight, saved, spec_for
from twinaudit import CausalModel, InputError
from twinaudit.scorers.reading import Reading


def shifted(wild, decimals=9):
    """The group b has 2 more of x than the group a."""
    rng = np.random.default_rng(0)
    s = rng.random(400) > 0.4
    table = pd.DataFrame({"s": np.where(s, "b", "a"), "x": rng.normal(2 * s).round(decimals)})
    table.loc[7, "x"] = wild
    return table


@pytest.mark.parametrize(("wild", "decimals"), [(9_999_999_999, 9), (-1e25, 9), (1e12, 0)])
def test_one_wild_cell_does_not_stop_the_others_from_moving(wild, decimals):
    table = shifted(wild, decimals)
    twins = CausalModel.fit(table, ["s -> x"], "s").twins(table, {"s": "b"})
    assert (twins.x - table.x)[table.s == "a"].median() == pytest.approx(2, abs=0.3)


def test_the_library_refuses_a_number_that_would_overflow():
    with pytest.raises(InputError, match=r'"x" holds a number beyond ±1e\+30'):
        CausalModel.fit(shifted(1e300), ["s -> x"], "s")


@pytest.mark.parametrize("name", ["loans.csv", "loans.parquet"])
@pytest.mark.parametrize(
    ("data", "keys"),
    [
        ({"weight": "extra"}, {}),
        ({}, {"outcome": {"column": "extra"}}),
        ({}, {"models": {"m": {"column": "extra"}}}),
        ({}, {"models": {"m": {"logistic": ["extra"]}}}),
    ],
)
def test_a_huge_number_is_refused_in_every_role(tmp_path, name, data, keys):
    table = loans().assign(extra=[0.5] * 30 + [1e300] + [0.25] * 29)
    with pytest.raises(InputError, match=r'"extra" has "1e\+300" in row 3[12], which is beyond'):
        preflight(spec_for(saved(table, tmp_path, name), data, **keys))


def test_a_huge_score_is_refused():
    with pytest.raises(InputError, match="too large to compute with, for 1 of 2 rows"):
        Reading("scores").scores(np.array([0.5, -1e300]))
