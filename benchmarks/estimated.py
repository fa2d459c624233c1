"""Groups that are known only as probabilities, on real card holders with a planted effect.

    python -m benchmarks.estimated RESULTS.jsonl [--cases poorer both] [--proxies calibrated] [--seeds 20]

Of 20,000 people, about 30% are put in the group "a". The audit sees only a probability of that, from a
signal with an AUC of 0.86. It runs the steps that its gaps rest on, and none of the others. Results are
appended to the file, and audits that it holds already are not run again.
"""

import argparse
import json
import tempfile
import time
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from sklearn.ensemble import HistGradientBoostingClassifier

from tests.inline import gaps_alone
from tests.planted import SOURCES

CREDIT, ROWS = SOURCES["credit"], 20_000
INPUTS = [*CREDIT.baseline, *CREDIT.caused]

# Whether the young and the less educated are likelier to be in "a", and to what share its amounts are cut.
CASES = {"poorer": (False, 0.6), "both": (True, 0.6), "slight": (True, 0.9), "confounded": (True, 1.0)}

# The signal's AUC; the factor on its evidence; and how far it follows the credit limit within each group.
PROXIES = {
    "calibrated": (0.86, 1.0, 0.0),
    "weak": (0.65, 1.0, 0.0),
    "overconfident": (0.86, 1.6, 0.0),
    "tied to the limit": (0.86, 1.0, 0.1),
    "tied the other way": (0.86, 1.0, -0.1),
}


@cache
def card_holders():
    return pd.read_csv(CREDIT.path).sample(frac=1, random_state=0, ignore_index=True)


@cache
def trees():
    """Trained on the people who are never audited, with the threshold that accepts 60% of them."""
    others = card_holders()[ROWS:]
    model = HistGradientBoostingClassifier(learning_rate=0.05, early_stopping=False, random_state=0)
    model.fit(others[INPUTS], others["default"] == 0)
    return model, float(np.quantile(model.predict_proba(others[INPUTS])[:, 1], 0.4))


def score(rows):
    return trees()[0].predict_proba(rows[INPUTS])[:, 1]


def planted(case, proxy, seed):
    """The table, and the true figures of the group "a"."""
    (confounded, share), (auc, confidence, tie) = CASES[case], PROXIES[proxy]
    rng, real = np.random.default_rng(seed), card_holders()[:ROWS].sample(frac=1, random_state=seed)
    real = real[INPUTS].reset_index(drop=True)
    prior = (-0.9 + confounded * (0.08 * (35 - real.age) + 0.7 * (real.education.clip(1, 3) - 2))).to_numpy()
    in_a, table, amounts = rng.random(ROWS) < expit(prior), real.copy(), list(CREDIT.amounts)
    table.loc[in_a, amounts] = (share * real.loc[in_a, amounts]).round().astype(int)

    apart, poor = np.sqrt(2) * ndtri(auc), -ndtri((real.limit.rank() - 0.5) / ROWS).to_numpy()
    signal = apart * in_a + np.sqrt(1 - tie**2) * rng.standard_normal(ROWS) + tie * poor
    table["p_a"] = expit(prior + confidence * (apart * signal - apart**2 / 2))

    seen, twin, threshold = score(table), score(real)[in_a], trees()[1]
    gap, flips = (twin - seen[in_a]).mean(), ((twin >= threshold) != (seen[in_a] >= threshold)).mean()
    actual = seen[~in_a].mean() - seen[in_a].mean()
    return table, {"cdp": gap, "adjusted_gap": gap, "flip_rate": flips, "proxy_weighted_gap": actual}


def one_audit(case, proxy, seed):
    table, true = planted(case, proxy, seed)
    spec = {
        "version": 1,
        "name": "estimated",
        "sensitive": {"s": {"reference": "b", "probabilities": {"a": "p_a"}}},
        "unaffected": list(CREDIT.baseline),
        "affected": list(CREDIT.caused),
        "models": {"trees": {"threshold": trees()[1], "inputs": INPUTS}},
        "seed": seed,
    }
    with tempfile.TemporaryDirectory() as folder:
        found = gaps_alone(spec, folder, data=table, models={"trees": score})
    return [
        {"measure": name, "true": true[name], **{key: row[key] for key in ("value", "low", "high")}}
        for row in found
        if row["group"] == {"s": "a"} and (name := row["measure"]) in true
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=["poorer", "both"])
    parser.add_argument("--proxies", nargs="+", choices=list(PROXIES), default=["calibrated"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no audit after so many")
    arguments, start, keys = parser.parse_args(), time.monotonic(), ("seed", "case", "proxy")
    arguments.results.touch()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    done = {tuple(row[key] for key in keys) for row in rows}
    for seed, case, proxy in product(range(arguments.seeds), arguments.cases, arguments.proxies):
        if (seed, case, proxy) not in done and time.monotonic() - start < arguments.seconds:
            found = [
                {"seed": seed, "case": case, "proxy": proxy} | row for row in one_audit(case, proxy, seed)
            ]
            rows += found
            with arguments.results.open("a") as file:
                file.writelines(f"{json.dumps(row)}\n" for row in found)
    frame = pd.DataFrame(rows).eval("covered = (low <= true + 1e-12) & (true - 1e-12 <= high)")
    means = {name: (name, "mean") for name in ("true", "value", "half_width", "covered")}
    groups = frame.eval("half_width = (high - low) / 2").groupby(["proxy", "case", "measure"])
    summary = groups.agg(audits=("seed", "size"), spread=("value", "std"), **means)
    print(summary.eval("share_found = value / true").round(4).to_string())


if __name__ == "__main__":
    main()
