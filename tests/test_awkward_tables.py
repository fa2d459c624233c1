"""Audits at the edges of what a table can be: they finish, and what is undefined is null."""

import numpy as np
import pandas as pd

from tests.inline import audit_inline


def spec_of(graph, **keys):
    return {"version": 1, "name": "awkward", "sensitive": {"s": "b"}, "graph": graph, **keys}


def test_a_handful_of_rows_with_a_group_of_one(tmp_path):
    table = pd.DataFrame({"s": list("abbbbb"), "x": [0.3, 1.2, 0.8, 2.5, 1.9, 0.1], "y": [0, 1, 1, 1, 0, 1]})
    spec = spec_of(
        ["s -> x"], outcome={"column": "y", "favourable": 1}, limits={"cdp": 0.1}, methods=["quantile", "ot"]
    )
    run = audit_inline(spec, tmp_path / "run", data=table, models={"m": lambda rows: rows.x / (1 + rows.x)})
    assert run.report["verdict"] == "inconclusive"
    assert run.measure("m", {"s": "a"}, "tpr")["value"] is None


def test_gaps_constants_a_price_and_a_reference_intersection_with_nobody_in_it(tmp_path):
    rng, rows = np.random.default_rng(0), 400
    cell = rng.integers(3, size=rows)
    table = pd.DataFrame(
        {
            "s": np.array(["a", "a", "b"])[cell],
            "t": np.array([True, False, False])[cell],
            "pay": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(cell, 1)),
            "job": rng.choice(["p", "q", "r", None], rows),
            "same": 1,
            "price": rng.normal(100, 5, rows),
        }
    )
    spec = spec_of(
        ["s, t -> pay, job, same"],
        sensitive={"s": "b", "t": True},
        data={"missing": "own_value"},
        outcome={"column": "price"},
        methods=["additive", "ot"],
    )
    run = audit_inline(
        spec, tmp_path / "run", data=table, models={"m": lambda rows: 100 + rows.pay.fillna(0)}
    )
    assert run.report["rows"]["audited"] == rows
    assert np.isclose(
        run.measure("m", {}, "rmse")["value"],
        np.sqrt(((100 + table.pay.fillna(0) - table.price) ** 2).mean()),
    )
    assert {split["gap"] for split in run.report["splits"] if len(split["group"]) == 2} == {None}
    assert (pd.read_parquet(run.folder / "twins").same == 1).all()
