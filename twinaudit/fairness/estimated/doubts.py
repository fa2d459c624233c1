"""Reasons not to trust what rests on an estimated column."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from twinaudit.fairness.doubts import Doubt, stated
from twinaudit.fairness.estimated.records import AssumptionCheck, EstimatedGroups
from twinaudit.fairness.records import GroupRow, ModelFacts, key_of


def table_doubts(found: EstimatedGroups, groups: Sequence[GroupRow], min_group: int) -> Iterator[Doubt]:
    """Those that hold for every model."""
    sizes = {key_of(row.group): row.n for row in groups if not row.reference}
    for level in found.levels:
        if level.worth < min_group <= (n := sizes.get(key_of(level.group), 0)):
            yield Doubt(
                f"The probabilities say so little of who is in this group that its {n:,} expected "
                f"members are worth {level.worth:,} known, which is under min_group.",
                level.group,
                only_bars_a_pass=True,
                next_step="Add first names to the estimate (BIFSG), or audit more rows. A group with a low "
                "AUC blurs the others too, so add its probability to another's.",
            )
    yield from (_refuted(check) for check in found.checks if check.fires and check.model is None)


def model_doubts(found: EstimatedGroups, name: str, model: ModelFacts) -> Iterator[Doubt]:
    for column in (own.column for own in model.outside if own.column in found.probabilities.values()):
        yield Doubt(
            f'The model reads "{column}", so the probabilities affect its scores directly, and no gap '
            "between estimated groups can be trusted.",
            next_step=f'Take "{column}" out of the model, which should not know it.',
        )
    yield from (_refuted(check) for check in found.checks if check.fires and check.model == name)


def for_each_check(
    doubts: Sequence[Doubt], column: str, groups: Sequence[GroupRow], measures: Collection[str]
) -> list[Doubt]:
    """The doubts, for each of these measures in every group that they concern, however it is crossed."""
    return [
        replace(doubt, group=row.group, measure=measure)
        for doubt in doubts
        for row in groups
        if column in row.group and key_of(doubt.group or {}) <= key_of(row.group)
        for measure in measures
    ]


def _refuted(check: AssumptionCheck) -> Doubt:
    among = f"Among the {check.n:,} people whose group is recorded,"
    if check.kind == "calibration":
        return Doubt(
            f"{among} the probabilities are not calibrated: membership rises {check.value:.2f} times as fast "
            "as they say, where it should be 1, so the gaps are out by about that factor.",
            check.group,
            next_step="Recalibrate the probabilities on those people, or audit them alone.",
        )
    return Doubt(
        f"{among} the probability goes with a gap of {stated('cdp', check.value)} in score within each "
        "group, and the estimated gaps wrongly include that.",
        check.group,
        next_step="List under unaffected what the probabilities also stand for, such as the region.",
    )


def unstated_doubts(column: str) -> list[Doubt]:
    """About a control or segment of which the spec does not say whether it is in the baseline."""
    reason = (
        f'If the probabilities were made from "{column}", as they are from a region, then the gaps within '
        "its levels or holding it equal can be wrong, even in sign."
    )
    step = f'Add "{column}" to unaffected if the attribute does not cause it, and else to affected or graph.'
    return [
        Doubt(reason, None, name, next_step=step) for name in ("controlled_gap", "controlled_gap_recorded")
    ]
