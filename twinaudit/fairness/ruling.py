"""Apply the limits to an audit's findings: checks, verdicts, and whether each finding survives."""

from collections.abc import Mapping, Sequence
from typing import Any

from twinaudit.fairness.inspection import doubts_from
from twinaudit.fairness.measures import Measure
from twinaudit.fairness.verdict import Doubt, Judgement, shifted, verdict_of, worst

EDGES_ADDED = "edges added"

_STRESSED = ("cdp", "flip_rate")


def rule(
    findings: Mapping[str, Any],
    limits: Mapping[str, float],
    min_group: int,
    gated: Sequence[str],
    unaffected: Sequence[str],
) -> dict[str, Any]:
    """The parts of a report that depend on the limits, which are cheap to work out again."""
    measures = [Measure.from_state(state) for state in findings["measures"]]
    sizes = {str(group["group"]): group["n"] for group in findings["groups"]}
    models, checks, robustness = {}, [], []
    for name, model in findings["models"].items():
        judgement = Judgement([measure for measure in measures if measure.model == name], limits, min_group)
        stressed = _robustness(judgement, [row for row in findings["alternatives"] if row["model"] == name])
        proxies = [
            own["column"] for own in model["outside"] if own["associated"] and own["column"] not in unaffected
        ]
        doubts = [*doubts_from(findings["diagnostics"]), *map(_proxy_doubt, proxies), *_edge_doubts(stressed)]
        own_checks = judgement.checks(doubts, sizes)
        models[name] = {**model, "proxies": proxies, "gate": name in gated, "verdict": verdict_of(own_checks)}
        checks += own_checks
        robustness += stressed
    return {
        "verdict": worst(models[name]["verdict"] for name in gated),
        "measures": [measure.row() for measure in measures],
        "models": models,
        "checks": checks,
        "robustness": robustness,
    }


def _proxy_doubt(column: str) -> Doubt:
    reason = (
        f'The model uses "{column}", which is tied to the sensitive attribute but is outside the graph, '
        "so twins keep it. Add it to the graph, or list it as unaffected."
    )
    return Doubt(reason, only_bars_a_pass=True)


def _edge_doubts(robustness: Sequence[Mapping[str, Any]]) -> list[Doubt]:
    reason = "The data contradict the graph, and with the missing edges added this check comes out otherwise."
    return [
        Doubt(reason, row["group"], measure=name)
        for row in robustness
        if row["kind"] == EDGES_ADDED
        for name in row["changes"]
    ]


def _robustness(judgement: Judgement, alternatives: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Whether the findings survive each alternative.

    They do if the checks come out the same and, with no limit on `cdp`, so does the gap's sign.
    """
    by_key = {(str(m.group), m.method, m.measure): m for m in judgement.measures}
    rows = [dict(row) for row in alternatives]
    for measure in judgement.measures:
        if measure.measure == "cdp" and measure.method != "transport":
            found = (by_key.get((str(measure.group), measure.method, name)) for name in _STRESSED)
            values = {name: each and each.estimate.value for name, each in zip(_STRESSED, found, strict=True)}
            rows.append(
                {
                    "model": measure.model,
                    "group": measure.group,
                    "kind": "method",
                    "name": measure.method,
                    **values,
                }
            )
    for row in rows:
        mains = (by_key.get((str(row["group"]), "transport", name)) for name in _STRESSED)
        row["changes"] = [
            main.measure
            for main in mains
            if main and _finding(judgement, main) != _finding(judgement, shifted(main, row[main.measure]))
        ]
        row["survives"] = not row["changes"]
    return rows


def _finding(judgement: Judgement, measure: Measure) -> object:
    if measure.measure in judgement.limits:
        status = judgement.status(measure)[0]
        return status, status == "breach" and (measure.estimate.value or 0.0) > 0
    low, high = measure.estimate.interval() or (0.0, 0.0)
    return (low > 0) - (high < 0) if measure.measure == "cdp" else None
