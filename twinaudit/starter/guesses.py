"""What a column's name and values suggest. The user is always shown these guesses."""

import re

import numpy as np
import pandas as pd

from twinaudit.causal.columns import Column
from twinaudit.causal.levels import MAX_LEVELS, Level, find_level
from twinaudit.ingest.profile import MAX_UNDECLARED_CODES, Profile
from twinaudit.ingest.selection import holds_levels

AN_ID = "it looks like an id"

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|ssn)$|^id[\W_]|^index$)|[a-z]I[dD]$")
_CATEGORY_NAME = re.compile(r"(?i:(^|[\W_])(code|type|purpose|category|region|state|branch|id)$)")
_LEAP, _COMMON = 10, 0.05  # a count's long tail has leaps too, but only to rare values
_GOOD = re.compile(r"good|approv|accept|repaid|paid|hired|admit|grant|pass|^>", re.IGNORECASE)
_BAD = re.compile(
    r"bad|default|recid|fraud|delinq|den[yi]|reject|refus|declin|fail|charged|unpaid|^not?[\W_]",
    re.IGNORECASE,
)


def why_no_mechanism(values: pd.Series, profile: Profile) -> str | None:
    """Why twins must keep a column as it is, even if a model reads it."""
    if profile.holds_dates:
        return "it holds dates"
    if profile.stored is not None and not (profile.is_text or holds_levels(profile.stored)):
        return "it holds neither text nor numbers"
    if values.isna().all():
        return "it is empty"
    levels = values.nunique() if profile.is_text and not profile.misread_numbers else 0
    return f"it has {levels:,} levels" if levels > min(MAX_LEVELS, max(0.9 * values.count(), 10)) else None


def why_no_cause(values: pd.Series, profile: Profile) -> str | None:
    """Why a column is unlikely to be among the inputs of a model that is not at hand."""
    if 2 * values.count() < len(values):
        return "most of it is missing"
    if values.nunique() == 1:
        return "it is constant"
    if looks_like_id(str(values.name), values.dropna(), profile):
        return AN_ID
    levels = values.nunique() if profile.is_text and not profile.misread_numbers else 0
    return f"it has {levels:,} levels" if levels > max(values.count() // 2, 10) else None


def looks_like_id(name: str, values: pd.Series, profile: Profile) -> bool:
    distinct = values.nunique()
    if pd.api.types.is_float_dtype(values) and (values % 1 != 0).any():
        return False
    if _ID_NAME.search(name) and 2 * distinct > len(values):
        return True
    if distinct < len(values) or profile.misread_numbers:
        return False
    if not pd.api.types.is_numeric_dtype(values):
        return len(values) > 10
    # Amounts can all differ too, but they do not fill their range.
    return len(values) > 10 and float(values.max()) - float(values.min()) < 3 * len(values)


def could_be_codes(column: Column, values: pd.Series) -> bool:
    """Whether numbers that were taken as counts or grades might stand for categories."""
    if column.kind != "ordered" or column.levels is not None:
        return False
    return 2 < values.nunique() <= MAX_UNDECLARED_CODES and bool((values.dropna() % 1 == 0).all())


def likely_categories(column: Column, values: pd.Series) -> bool:
    """Whether a few whole numbers are named as categories are, or are spaced as no count is: 1, 2, 31, 32."""
    if not could_be_codes(column, values):
        return False
    shares = values.value_counts(normalize=True).sort_index()
    numbers = shares.index.to_numpy(float)
    leaps = (np.diff(numbers) >= _LEAP) & (shares.to_numpy()[1:] >= _COMMON)
    return bool(_CATEGORY_NAME.search(column.name) or (leaps.any() and (np.diff(numbers) == 1).any()))


def likely_favourable(name: str, commoner: Level, rarer: Level) -> Level:
    if _leaning(commoner) != _leaning(rarer):
        return max(commoner, rarer, key=_leaning)
    if (yes := find_level(True, [commoner, rarer])) is None or find_level(2, [commoner, rarer]):
        return commoner
    no = rarer if yes == commoner else commoner
    return no if _leaning(name) < 0 else yes


def higher_is_likely_better(score: str) -> bool:
    return _leaning(score) >= 0 and "risk" not in score.casefold()


def _leaning(text: object) -> int:
    return -1 if _BAD.search(str(text)) else int(bool(_GOOD.search(str(text))))
