"""Individual fairness: search each person's PCP ball for another decision or a distant score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from twinaudit.causal.model import StructuralModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.metric.ball import directions
from twinaudit.metric.ball_search import BallSearch, BlackBox
from twinaudit.metric.centres import Centres

__all__ = ["BallFindings", "BlackBox", "search_ball"]

_REACH = 2 * (1 - 1e-9)  # in radii; just short, so that half of it rounds to inside the radius
_RANDOM_LINES = 16  # per person, shared out among their centres


@dataclass(frozen=True, eq=False)
class BallFindings:
    """One number per person. A radius is 0 if a twin flips, and infinite if nothing was found.

    A witness is a row of the table's own columns, with `_finding` ("flip", "own_flip", or "change"
    by more than epsilon), `_position` among the people, `_distance`, `_score`, `_witness_score` and
    its `_noise_NAME`.
    """

    flip_radius: Tensor | None  # to the nearest changed decision, out to two radii; None with no decisions
    own_flip_radius: Tensor | None  # the same, within the person's own group
    score_change: Tensor  # the largest within one radius
    lipschitz: Tensor  # the largest score change per unit of distance, over steps of one and two radii
    witnesses: pd.DataFrame


def search_ball(
    scm: StructuralModel,
    people: EncodedRows,
    scorers: Mapping[str, BlackBox],
    settings: Sequence[Mapping[str, float]],
    radius: float,
    epsilon: float,
    draw: int | None = 0,
) -> dict[str, BallFindings]:
    """Each scorer's findings, in balls that span people's own levels and the codes of `settings`."""
    centres = Centres.of(scm, people, settings, draw)
    searches = {name: BallSearch(centres, scorer, radius, draw) for name, scorer in scorers.items()}
    if scm.ranked and radius > 0:
        everywhere = torch.arange(len(centres), device=centres.person.device)
        for direction, along_axis in _lines(centres, max(2, _RANDOM_LINES // max(len(settings), 1)), draw):
            for step in (direction * _REACH * radius, direction * -_REACH * radius):
                probe = centres.around(everywhere, step)
                for search in searches.values():
                    search.see(step, probe, along_axis=along_axis)
        for search in searches.values():
            search.finish(_REACH * radius)
    return {name: _findings(centres, searches[name], scorer, epsilon) for name, scorer in scorers.items()}


def _lines(centres: Centres, random: int, draw: int | None) -> Iterator[tuple[Tensor, bool]]:
    """Each column's axis, then random directions, for changes that take two columns at once."""
    width, keys = len(centres.scm.ranked), centres.people.keys[centres.person]
    for axis in torch.eye(width, device=keys.device, dtype=torch.float64):
        yield axis.expand(len(centres), -1), True
    for line in range(random if width > 1 else 0):
        yield normalize(directions(keys, width, centres.scm.seed, "search", line, draw), dim=1), False


def _findings(centres: Centres, search: BallSearch, scorer: BlackBox, epsilon: float) -> BallFindings:
    """The search's results, less any that decoding its stored noise and scoring again does not confirm."""
    own = torch.arange(len(centres.people), device=centres.person.device)
    radii, frames = [], []
    for finding, chosen in (
        ("flip", _holder(centres, search.flip, search.best(search.flip, "amin"))),
        ("own_flip", own),
    ):
        chosen = chosen[search.flip[chosen].isfinite()]
        frame, scores = _witnesses(centres, search, finding, chosen, search.flip_step[chosen])
        confirmed = search.flips(chosen, scores)
        frames.append(frame[confirmed.cpu().numpy()])
        chosen = chosen[confirmed]
        radii.append(
            torch.full_like(search.flip[own], torch.inf).index_put(
                (centres.person[chosen],), search.flip[chosen]
            )
        )

    chosen = _holder(centres, search.change, search.best(search.change, "amax"))
    frame, scores = _witnesses(centres, search, "change", chosen, search.change_step[chosen])
    change = (scores - search.actual[own]).abs()
    frames.append(frame[(change > epsilon).cpu().numpy()])
    decides = scorer.threshold is not None
    return BallFindings(
        flip_radius=torch.minimum(*radii) if decides else None,
        own_flip_radius=radii[1] if decides else None,
        score_change=change,
        lipschitz=search.slope[own],
        witnesses=pd.concat(frames, ignore_index=True),
    )


def _holder(centres: Centres, record: Tensor, best: Tensor) -> Tensor:
    """For each person, the first of their centres at which `record` equals their `best`."""
    holders = (record == best[centres.person]).nonzero()[:, 0]
    first = torch.arange(len(best), device=best.device)
    return first.scatter_reduce(0, centres.person[holders], holders, "amin", include_self=False)


def _witnesses(
    centres: Centres, search: BallSearch, finding: str, chosen: Tensor, step: Tensor
) -> tuple[pd.DataFrame, Tensor]:
    person, (values, _) = centres.person[chosen], centres.around(chosen, step)
    scores = search.score(chosen, values)
    numbers = {
        "_position": person,
        "_distance": step.norm(dim=1),
        "_score": search.actual[chosen],
        "_witness_score": scores,
        **{
            f"_noise_{name}": centres.noise[name][person, 0] + moved
            for name, moved in zip(centres.scm.ranked, step.T, strict=True)
        },
    }
    about = pd.DataFrame(
        {"_finding": finding, **{name: part.cpu().numpy() for name, part in numbers.items()}}
    )
    rows = centres.people.take(person).written(values).reset_index(drop=True)
    return pd.concat([about, rows], axis=1), scores
