"""The typed model of a comparison of two runs, as its JSON file holds it."""

import datetime
from dataclasses import dataclass

from twinaudit.fairness.change import MeasureChange
from twinaudit.fairness.records import Levels, Verdict


@dataclass(frozen=True, kw_only=True)
class ComparedRun:
    folder: str
    name: str
    run: str
    date: datetime.date
    audited: int


@dataclass(frozen=True, kw_only=True)
class ComparedModels:
    """A model of each run. `notes` say what could not be compared or split, and why."""

    before: str
    after: str
    verdicts: tuple[Verdict | None, Verdict | None]
    notes: list[str]
    changes: list[MeasureChange]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """With the `same_people`, all of a change is the model's."""

    before: ComparedRun
    after: ComparedRun
    reference: Levels
    same_people: bool
    notes: list[str]
    models: list[ComparedModels]
