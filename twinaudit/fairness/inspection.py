"""Run the diagnostics on an audit's groups."""

from collections.abc import Sequence
from typing import Any

import torch

from twinaudit.causal import diagnostics
from twinaudit.causal.graph import Graph
from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.fairness.groups import GroupCounts, within

EXTRAPOLATED_LIMIT = 0.1

_ROWS = 20_000
_CLASSIFIER_MINIMUM = 30


def diagnose(
    scm: StructuralModel,
    halves: Sequence[StructuralModel],
    graph: Graph,
    sample: EncodedRows,
    group_counts: GroupCounts,
) -> dict[str, Any]:
    people = sample.take(torch.arange(min(len(sample), _ROWS), device=sample.keys.device))
    ranks = diagnostics.HeldOut(halves, people).ranks()
    balanced, classifier = group_counts.sample(sample, _ROWS), []
    for group in group_counts.compared:
        reference = group_counts.reference_of(group.contrast)
        if group.contrast is None or reference is None or min(group.n, reference.n) < _CLASSIFIER_MINIMUM:
            continue
        to = group_counts.contrasts[group.contrast]
        members, real = (balanced.take(within(balanced, each.strata)) for each in (group, reference))
        twins = diagnostics.HeldOut(halves, members).twins(scm.setting(to))
        found = diagnostics.twin_detectability(twins, members, real, scm.graph.descendants(to), scm.seed)
        classifier.append({"group": group.levels, **found})
    return {
        "rows": len(people),
        "noise": diagnostics.noise_checks(scm, people, ranks),
        "missing_edges": diagnostics.contradicted_edges(scm, graph, people, ranks),
        "classifier": classifier,
    }
