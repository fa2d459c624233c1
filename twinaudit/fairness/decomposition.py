"""Split the gap between a group and the reference into parts that add up exactly."""

from typing import Any

from twinaudit.fairness.groups import Group, GroupCounts
from twinaudit.fairness.scoring import Scale
from twinaudit.fairness.sums import StratumSums, under


def split(
    sums: StratumSums, group_counts: GroupCounts, group: Group, index: int, steps: list[list[str]]
) -> dict[str, Any]:
    """The parts of a group's gap in mean score.

    `direct` and `columns` add up to `cdp`; with `resolving` and `not_caused` they add up to `gap`.
    """

    def mean(of: Group, name: str) -> float:
        return float(
            sums[f"{index}/{name}"][of.strata, 0].sum() / sums[f"{index}/actual/weight"][of.strata, 0].sum()
        )

    parts = [mean(group, f"transport/{group.contrast}/step/{place}") for place in range(len(steps))]
    cdp, released = mean(group, f"transport/{group.contrast}/change"), f"released/{group.contrast}/change"
    resolving = mean(group, released) - cdp if f"{index}/{released}" in sums else 0.0
    reference = group_counts.reference_of(group.contrast)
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


def densities(
    sums: StratumSums, group_counts: GroupCounts, group: Group, index: int, scale: Scale
) -> dict[str, Any]:
    """Shares of people in equal bins between `low` and `high`, in the scorer's own units."""
    shape, reference = under(sums, f"{index}/shape/", group.strata), group_counts.reference_of(group.contrast)
    counts = {"actual": shape["density"], "twin": shape[f"{group.contrast}/twin"]}
    if reference:
        counts["reference"] = sums[f"{index}/shape/density"][reference.strata].sum(0)
    low, high = sorted(scale.sign * end + 0.0 for end in scale.shown)
    shares = {
        name: (part / part.sum()).round(decimals=6).tolist()[:: int(scale.sign)]
        for name, part in counts.items()
    }
    return {"low": low, "high": high, **shares}
