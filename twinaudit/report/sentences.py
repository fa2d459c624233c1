"""The findings in plain sentences."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from twinaudit.fairness.doubts import diagnostic_doubts, disagreement_doubts
from twinaudit.fairness.records import BalanceCheck, Figure, MeasureRow, Robustness
from twinaudit.report.results import Group, ModelResults, Results
from twinaudit.report.wording import clipped, counted, listed, number, percent, title
from twinaudit.runs.schema import Changes, ColumnRow


def headline(results: Results) -> str:
    verdict = results.report.verdict
    if verdict is None:
        cause = (
            "No model counts towards the verdict" if results.settings.limits else "The spec sets no limits"
        )
        return f"{cause}, so this audit measures and does not judge."
    models = [model for model in results.models if model.entry.gate and model.entry.verdict == verdict]
    names, several = listed(f"“{model.label}”" for model in models), len(models) > 1
    subject = f"The model{'s' if several else ''} {names}"
    if verdict == "inconclusive":
        return f"{subject} can be shown neither to breach the limits nor to keep within them."
    if verdict == "pass":
        tested = {
            check.measure for model in models for check in model.assessed_checks if check.status == "pass"
        }
        keeps = "keep" if several else "keeps"
        return f"{subject} {keeps} within {_limits(tested, results)} in every assessed group."
    each = [
        {check.measure for check in model.assessed_checks if check.status == "breach"} for model in models
    ]
    broken = set().union(*each)
    verb = (
        "each breach some of" if any(own != broken for own in each) else "breach" if several else "breaches"
    )
    return f"{subject} {verb} {_limits(broken, results)}."


def _limits(measures: set[str], results: Results) -> str:
    names = [title(name).lower() for name in results.settings.limits if name in measures]
    return f"the limit{'s' if len(names) > 1 else ''} on {listed(names)}"


def findings(results: Results, model: ModelResults) -> list[str]:
    """What happens to the group of most concern, how rates compare, and how the checks came out."""
    if model.featured:
        group = model.featured[0]
        twins = [_twins(results, model, group), _route(model, group), _adjusted(model, group)]
    else:
        twins = ["No group besides the reference is large enough to be compared with its twins."]
    paragraphs = (twins, [_impact(results, model), _checks(results, model), _proxies(model)])
    return [text for sentences in paragraphs if (text := " ".join(filter(None, sentences)))]


def _twins(results: Results, model: ModelResults, group: Group) -> str:
    reference = results.reference_for(group)
    had = "Had " + listed(
        f"their {clipped(name, 40)} been {clipped(level)}" for name, level in reference.items()
    )
    people = f"the {counted(group.n, 'person', 'people')} in the group “{group.name}”"
    estimated = "an estimated " if model.entry.twin_scores_are_estimates else ""
    up, down = (model.measure(group, name) for name in ("flip_up", "flip_down"))
    if not up or not down or up.value is None or down.value is None:
        return f"{had}, {people} would have scored {estimated}{_score_change(model, group)}."
    if not up.value and not down.value:
        flips = f"none of {people} would have had another decision{', by estimate' if estimated else ''}"
    else:
        more, fewer = (up, down) if up.value >= down.value else (down, up)
        change = "accepted instead of refused" if more is up else "refused instead of accepted"
        least = min(up.value, down.value)
        reverse = f", and {_rounded(least, fewer)} the reverse" if least >= 0.005 else ""
        flips = f"{estimated}{_share(more)} of {people} would have been {change}{reverse}"
    return f"{had}, {flips}. They would have scored {_score_change(model, group)}."


def _rounded(share: float | None, row: Figure) -> str:
    return percent(share, 0 if (row.value or 0.0) >= 0.095 else 1)


def _share(row: Figure) -> str:
    ends = " to ".join(_rounded(end, row).rstrip("%") for end in row.interval or ())
    return _rounded(row.value, row) + (f" ({ends})" if ends else "")


def _score_change(model: ModelResults, group: Group) -> str:
    gap = model.measure(group, "cdp")
    if not gap or gap.value is None:
        return "an undefined amount more or less"
    if not any(gap.points):
        return "the same on average"
    better = gap.value >= 0
    size, *ends = (point if better else -point for point in gap.points)
    within = f" ({' to '.join(number(end, model.decimals) for end in sorted(ends))})" if ends else ""
    way = "higher" if better == model.entry.higher_is_better else "lower"
    meaning = "better" if better else "worse"
    if ends and min(ends) <= 0:
        meaning = "too little to tell from chance"
    return f"{number(size, model.decimals)}{within} {way} on average, which is {meaning}"


def _route(model: ModelResults, group: Group) -> str:
    split, gap = model.splits.get(group), model.measure(group, "cdp")
    if not split or not gap or not gap.interval or gap.interval[0] <= 0 <= gap.interval[1]:
        return ""
    sign = 1 if split.cdp > 0 else -1
    routes = [(f"through {clipped(name)}", sign * part) for name, part in split.columns.items()]
    direct = f"from {listed(map(clipped, group.levels))} directly", sign * split.direct
    route, part = max([direct, *routes], key=lambda each: each[1])
    return f"The largest part, {number(part, model.decimals)}, comes {route}."


def _adjusted(model: ModelResults, group: Group) -> str:
    gap, floor = (model.measure(group, name) for name in ("adjusted_gap", "flip_floor"))
    row = model.adjustments.get(group)
    if not gap or not row:
        return ""
    alike = f"among people alike in {listed(map(clipped, row.columns), 3)}, " if row.columns else ""
    size = f"{number(gap.value, model.decimals)} ({model.interval(gap)})"
    said = f"Without twins, {alike}the gap in favour of the reference group is {size}"
    if row.overlap.fires:
        return f"{said}, but the two groups barely overlap."
    if floor and floor.low and floor.low >= 0.001:
        return f"{said}, and at least {percent(floor.low)} of decisions must flip."
    return f"{said}."


def _impact(results: Results, model: ModelResults) -> str:
    if model.value(results.everyone, "selection_rate") == 0:
        return "The model refuses everyone, so its impact ratios are undefined."
    ratios = [
        (group, row, bar)
        for group in results.assessed
        if (row := model.measure(group, "impact_ratio")) and row.value is not None
        if (bar := model.highest_peer(group)) and bar is not group
    ]
    if not ratios:
        return "" if model.decides else "The score has no threshold, so there are no decisions to compare."
    group, row, bar = min(ratios, key=lambda each: each[1].value or 0.0)
    within = f" ({model.interval(row)})" if row.interval else ""
    return (
        f"The group “{group.name}” is accepted at {model.figure(row)}{within} times the highest rate, "
        f"that of “{bar.name}” ({counted(bar.n, 'person', 'people')})."
    )


def _checks(results: Results, model: ModelResults) -> str:
    verdict, total = model.entry.verdict, counted(len(model.assessed_checks), "check")
    deciding = [check for check in model.assessed_checks if check.status == verdict]
    if not deciding:
        undecided = "No check could show a pass: the groups are too small, or only a lower bound is limited."
        return undecided if verdict else ""
    one = len(deciding) == 1
    if verdict == "pass":
        return f"Of {total}, {len(deciding):,} {'passes' if one else 'pass'}."
    by_group = defaultdict(list)
    for check in deciding:
        by_group[results.name_of(check.group)].append(title(check.measure).lower())
    where = listed((f"“{group}” ({', '.join(measures)})" for group, measures in by_group.items()), 3)
    if verdict == "breach":
        return f"Of {total}, {len(deciding):,} {'is a breach' if one else 'are breaches'}: {where}."
    reasons = Counter(check.reason for check in deciding).most_common(2)
    why = " ".join(f"For {count}: {reason}" if count < len(deciding) else reason for reason, count in reasons)
    return f"Of {total}, {len(deciding):,} {'is' if one else 'are'} inconclusive: {where}. {why}"


def cautions(results: Results) -> list[str]:
    """Diagnostics that undermine the twins in the findings. They matter with no limits too."""
    spoken_of = [None, *(model.featured[0].levels for model in results.models if model.featured)]
    doubts = (doubt for doubt in diagnostic_doubts(results.report.diagnostics) if doubt.group in spoken_of)
    said = [f"{results.name_of(d.group)}: {d.reason}" if d.group else d.reason for d in doubts]
    apart = [row for row in results.report.agreement or () if row.fires]
    where = listed((f"“{results.name_of(row.group)}” (model {clipped(row.model)})" for row in apart), 3)
    return said + [f"For {where}: {doubt.reason}" for doubt in disagreement_doubts(apart[:1])]


def _proxies(model: ModelResults) -> str:
    if not (names := model.entry.proxies):
        return ""
    return (
        f"The model also uses {listed(map(clipped, names))}, tied to the sensitive attribute but outside "
        "the graph, so the twins may miss part of the effect."
    )


def kind(column: ColumnRow) -> str:
    """How a column is read."""
    if column.formula:
        return f"computed as {clipped(column.formula)}"
    if column.flags:
        return f"one of the flags {listed((clipped(flag, 30) for flag in column.flags), 4)}"
    values = f", {counted(column.values, 'value')}" if column.values else ""
    codes = listed(f"{code:.12g}" for code in column.special or ())
    return column.kind + values + (f"; kept as codes: {codes}" if codes else "")


def moved_by(column: ColumnRow, check: BalanceCheck | None) -> str:
    """What becomes of a column in a group's twins."""
    if column.role != "moved":
        return {"sensitive": "is set", "kept": "stays", "resolving": "stays (resolving)"}[column.role]
    if column.formula or not check:
        return "is computed again" if column.formula else "changes"
    phrases = {
        "ranks": "keeps its rank",
        "shares": "takes the reference's shares",
        "mechanism": "follows its mechanism",
    }
    return (
        listed(phrases.get(form, f"moves by a {form}") for form in check.moved_by) or "stays: no effect found"
    )


def split_change(model: ModelResults, row: Robustness) -> str:
    """The column whose part of the gap changes most under another order."""
    name, change = max((row.split_changes or {}).items(), key=lambda each: abs(each[1]), default=("", 0.0))
    return f"{clipped(name, 40)}, by {model.amount(change)}" if round(change, model.decimals) else "none"


def upsets(alternatives: Sequence[Robustness]) -> str:
    """Name the alternatives under which a finding does not survive, the most telling first."""
    phrases = {
        "edges added": "adding the edges",
        "graph": "graph {}",
        "order": "order: {}",
        "method": "{}",
        "edge dropped": "dropping {}",
    }
    failed = [row for kind in phrases for row in alternatives if row.kind == kind and not row.survives]
    return listed((phrases[row.kind].format(clipped(row.name)) for row in failed), 3)


def changed(changes: Changes) -> str:
    """What differs from the run before, in a few words."""
    parts = ["data"] if changes.data else []
    states = {"changed": "", "added": " added", "removed": " removed"}
    parts += [
        f"model {clipped(name)}{states[state]}" for name, state in changes.models.items() if state in states
    ]
    if changes.spec != []:
        parts.append(f"spec ({listed(map(clipped, changes.spec or ['unknown']), 4)})")
    return ", ".join([*parts, "software"] if changes.software else parts) or "nothing"


def reversed_directions(measures: Sequence[MeasureRow]) -> list[str]:
    """A warning for each model that ranks worse than chance: its direction is most likely reversed."""
    return [
        f'The model "{clipped(row.model)}" ranks people worse than chance (AUC {row.value:.2f}), '
        "so its direction may be reversed. Check higher_is_better and outcome.favourable in the spec."
        for row in measures
        if row.measure == "auc" and not row.group and row.high is not None and row.high < 0.5
    ]
