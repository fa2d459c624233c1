"""Recognise columns that hold the probabilities of a sensitive attribute's groups, as BISG gives them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from twinaudit.errors import InputError
from twinaudit.spec.column_keys import REMAINDER, Estimated

_CHANCE = {"p", "pr", "prob", "probs", "proba", "probability", "bisg", "bifsg", "pred", "proxy"}
_GROUP_WORDS = {
    "race": "white whi black bla hispanic hisp his latino asian asi api aapi aian native indian multiple "
    "multi multiracial mult",
    "sex": "female male woman women man men",
}
_SPELT = {
    "whi": "White",
    "bla": "Black",
    "his": "Hispanic",
    "hisp": "Hispanic",
    "asi": "Asian",
    "oth": "Other",
}
_CAPITALS = ("api", "aapi", "aian")
_ROUNDING = 0.03


@dataclass(frozen=True)
class Recognised:
    """A sensitive attribute, which need not be a column, and the `typed` names that stand for it."""

    name: str
    estimated: Estimated
    typed: Sequence[str]
    is_recorded: bool  # for everyone, so that the probabilities are not needed


def recognised(rows: pd.DataFrame, sensitive: Sequence[str], taken: Collection[str]) -> Recognised | None:
    """`sensitive` may name the attribute, or any of its probabilities. `taken` columns have other roles."""
    shares = [name for name in rows.columns if name not in taken and _holds_shares(rows[name])]
    typed = [name for name in sensitive if name in shares]
    for seed in typed or [name for name in shares if _attribute(name)]:
        columns = _family(rows, seed, shares, typed)
        if not (_CHANCE & {*_words(seed)} or _is_bare_group(seed) or _add_to_one(rows[columns])):
            continue
        attribute = next(filter(None, map(_attribute, columns)), "group")
        levels = dict(zip(_levels(columns), columns, strict=True))
        others = (name for name in (*sensitive, *(rows.columns if typed else ())) if name not in columns)
        name = next((name for name in others if _stands_for(rows, name, attribute, levels)), None)
        if name is None and not typed:
            continue
        name = name or (f"estimated_{attribute}" if attribute in rows.columns else attribute)
        if rows[columns].max(axis=None) > 1 + 1e-6:  # type: ignore[operator]
            raise InputError(f'--sensitive: "{seed}" seems to hold percentages. Divide them by 100.')
        recorded = rows[name] if name in rows.columns else pd.Series([None])
        spelt = {str(level).casefold(): str(level) for level in recorded.dropna().unique()}
        levels = {spelt.get(level.casefold(), level): column for level, column in levels.items()}
        estimated = Estimated(reference=_largest(rows, levels, list(spelt.values())), probabilities=levels)
        return Recognised(name, estimated, [*typed, name], not typed and not recorded.hasnans)
    return None


def likeliest(rows: pd.DataFrame, estimated: Estimated) -> pd.Series:
    """A group for each row, with which a model can be tried."""
    given = rows[list(estimated.probabilities.values())].astype(float).fillna(0.0)
    given = given.set_axis(estimated.levels[:-1], axis=1)
    return given.assign(**{estimated.levels[-1]: 1 - given.sum(axis=1)}).idxmax(axis=1).astype("str")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _attribute(name: str) -> str | None:
    return next((each for each, words in _GROUP_WORDS.items() if {*words.split()} & {*_words(name)}), None)


def _is_bare_group(name: str) -> bool:
    return len(_words(name)) == 1 and _attribute(name) is not None


def _holds_shares(values: pd.Series) -> bool:
    """Whether it has fractions from 0 to 1 or, under a probability's name, percentages."""
    if not pd.api.types.is_float_dtype(values) or values.nunique() < 3 or values.min() < 0:
        return False
    return bool(values.max() <= (100 if _CHANCE & {*_words(str(values.name))} else 1) + 1e-6)


def _add_to_one(rows: pd.DataFrame) -> bool:
    return rows.shape[1] > 1 and bool(((rows.dropna().sum(axis=1) - 1).abs() < _ROUNDING).mean() > 0.9)


def _family(rows: pd.DataFrame, seed: str, shares: Sequence[str], typed: Sequence[str]) -> list[str]:
    """The columns that are named as `seed` is, and that can be its rivals."""
    own, attribute = _words(seed) or [""], _attribute(seed)
    alike = [
        [name for name in shares if name in typed or _words(name)[ends] == own[ends]]
        for ends in (slice(None, -1), slice(1, None), slice(None, 1), slice(-1, None))
    ]
    kindred = [
        [n for n in names if n in typed or (attribute and _attribute(n) == attribute)] for names in alike
    ]
    whole = (names for names in (*alike, *kindred) if _add_to_one(rows[names]))
    partial = (names for names in kindred if len(names) > 1 and rows[names].sum(axis=1).max() < 1 + _ROUNDING)
    return next(whole, None) or next(partial, None) or list(typed) or [seed]


def _levels(columns: Sequence[str]) -> list[str]:
    """Each column's name, without what they all share or what only says that it is a probability."""
    each = [_words(name) for name in columns]
    idle = _CHANCE | (set.intersection(*map(set, each)) if len(each) > 1 else set())
    levels = [
        " ".join(
            _SPELT.get(w, w.upper() if w in _CAPITALS else w.capitalize()) for w in words if w not in idle
        )
        for words in each
    ]
    return levels if all(levels) and len(set(levels)) == len(levels) else list(columns)


def _stands_for(rows: pd.DataFrame, name: str, attribute: str, levels: Collection[str]) -> bool:
    """Whether the name is the attribute's: that of no column, or of one that records some of these groups."""
    if name not in rows.columns or rows[name].isna().all():
        return bool(
            {*_words(name)} & ({"race", "ethnicity"} if attribute == "race" else {attribute, "gender"})
        )
    if pd.api.types.is_numeric_dtype(rows[name]):
        return False
    recorded = {str(level).casefold() for level in rows[name].dropna().unique()}
    return 2 * sum(level.casefold() in recorded for level in levels) > len(levels)


def _largest(rows: pd.DataFrame, levels: dict[str, str], recorded: Sequence[str]) -> str:
    """The largest group, which may be the one that the probabilities leave over."""
    shares = pd.Series({level: rows[column].mean() for level, column in levels.items()})
    if shares.max() >= 1 - shares.sum() or "White" in levels:
        return str(shares.idxmax())
    unnamed = [level for level in recorded if level not in levels]
    return unnamed[0] if len(unnamed) == 1 else f"not {shares.index[0]}" if len(levels) == 1 else REMAINDER
