"""Split the gap between a group and the reference into parts that add up exactly."""

from typing import Any

from twinaudit.fairness.census import Census, Group
from twinaudit.fairness.scoring import Scale
from twinaudit.fairness.tally import Tally, under


def split(tally: Tally, census: Census, group: Group, index: int, steps: list[list[str]]) -> dict[str, Any]:
    """`direct` and `columns` add up to `cdp`; with `resolving` and `not_caused` they add up to `gap`."""

    def mean(of: Group, name: str) -> float:
        return float(
            tally[f"{index}/{name}"][of.cells, 0].sum() / tally[f"{index}/actual/weight"][of.cells, 0].sum()
        )

    parts = [mean(group, f"transport/{group.contrast}/step/{place}") for place in range(len(steps))]
    cdp, released = mean(group, f"transport/{group.contrast}/change"), f"released/{group.contrast}/change"
    resolving = mean(group, released) - cdp if f"{index}/{released}" in tally else 0.0
    reference = census.reference_of(group.contrast)
    gap = mean(reference, "actual/score") - mean(group, "actual/score") if reference else None
    return {
        "gap": gap,
        "cdp": cdp,
        "direct": parts[0],
        "columns": {names[0]: part for names, part in zip(steps[1:], parts[1:], strict=True)},
        "order": [names[0] for names in steps[1:]],
        "resolving": resolving,
        "not_caused": None if gap is None else gap - cdp - resolving,
    }


def densities(tally: Tally, census: Census, group: Group, index: int, scale: Scale) -> dict[str, Any]:
    """Shares of people in equal bins between `low` and `high`, in the scorer's own units."""
    shape, reference = under(tally, f"{index}/shape/", group.cells), census.reference_of(group.contrast)
    counts = {"actual": shape["density"], "twin": shape[f"{group.contrast}/twin"]}
    if reference:
        counts["reference"] = tally[f"{index}/shape/density"][reference.cells].sum(0)
    low, high = sorted(scale.sign * end + 0.0 for end in scale.shown)
    shares = {
        name: (part / part.sum()).round(decimals=6).tolist()[:: int(scale.sign)]
        for name, part in counts.items()
    }
    return {"low": low, "high": high, **shares}
