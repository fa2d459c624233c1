"""The sections of a spec that give columns their roles and kinds."""

from difflib import get_close_matches
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from twinaudit.causal.levels import MAX_LEVELS, Level, find_level
from twinaudit.errors import suggestion
from twinaudit.spec.fields import Codes, Levels, Names, Section, Text

MAX_PROBABILITIES = 12
_MISSPELT = 0.85  # a likeness that "Whte" has to "White", and "Non-Hispanic" lacks to "Hispanic"
REMAINDER = "(others)"  # the group to which goes what a row's probabilities leave of 1


def _text_keys(value: object) -> object:
    return {str(key): each for key, each in value.items()} if isinstance(value, dict) else value


class Estimated(Section):
    reference: Level
    """The reference level. If it has no column of its own, it takes what the others leave of 1."""
    probabilities: Annotated[
        dict[str, Text], Field(min_length=1, max_length=MAX_PROBABILITIES), BeforeValidator(_text_keys)
    ]
    """Each group, with the column that holds its probability. A row's recorded group comes before them."""

    @property
    def reference_level(self) -> str:
        return str(find_level(self.reference, self.probabilities) or self.reference)

    @property
    def levels(self) -> list[str]:
        """The groups that have a column, and then the one that takes the rest."""
        reference = self.reference_level
        return [*self.probabilities, REMAINDER if reference in self.probabilities else reference]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns, names = list(self.probabilities.values()), [level.casefold() for level in self.levels]
        for column in (column for column in columns if columns.count(column) > 1):
            raise ValueError(f'the column "{column}" is given for two groups. Give each its own')
        for level in (level for level in self.levels if names.count(level.casefold()) > 1):
            raise ValueError(f'"{level}" names two groups, or is spelt in two ways. Spell it once')
        if self.levels[-1] != REMAINDER and get_close_matches(names[-1], names[:-1], cutoff=_MISSPELT):
            hint = suggestion(self.reference, self.probabilities)
            raise ValueError(f'the reference "{self.reference}" has no column of its own. {hint}')
        return self


def _sensitive_form(value: object) -> str:
    return "(estimated)" if isinstance(value, dict | Estimated) else "(level)"


Sensitive = Annotated[
    Annotated[Level, Tag("(level)")] | Annotated[Estimated, Tag("(estimated)")],
    Discriminator(_sensitive_form),
]


class Outcome(Section):
    column: Text
    """The column that holds what really happened."""
    favourable: Levels | None = None
    """The level, or levels, that are good for the person."""


class Decision(Section):
    column: Text
    """The column that holds what was really decided, or the price that was set."""
    favourable: Levels | None = None
    """The level, or levels, that are good for the person. Without them the column holds an amount."""
    higher_is_better: bool = True
    """Whether a higher amount is better for the person. For a price it is false."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.favourable is not None and not self.higher_is_better:
            raise ValueError("favourable is for levels and higher_is_better for amounts. Keep one of the two")
        return self


class ColumnSpec(Section):
    kind: Literal["continuous", "ordered", "unordered"] | None = None
    """By default it is inferred, and shown by `twinaudit check`."""
    order: Annotated[list[Level], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    """The levels from low to high."""
    bands: Annotated[list[float], Field(min_length=1, max_length=100)] | None = None
    """Edges that cut a sensitive number into groups. A band includes its upper edge."""
    special: Codes | None = None
    """Numbers that are codes and not amounts. By default, any heap far outside the other values."""
    formula: str | None = None
    """How it is computed from other columns, as in "debt / income". Twins have it computed anew."""
    flags: Annotated[Names, Field(min_length=2)] | None = None
    """The 0/1 columns that together hold this one category. By default, such sets are found."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.flags and (
            len(set(self.flags)) < len(self.flags) or len(self.model_dump(exclude_none=True)) > 1
        ):
            raise ValueError("a set of flags names each flag once, and takes no other key")
        if (self.special or self.formula) and (self.order or self.bands or self.kind == "unordered"):
            raise ValueError("only a column of amounts has special codes or a formula")
        if self.order is not None and self.kind not in (None, "ordered"):
            raise ValueError(f"a column with an order cannot be {self.kind}")
        if self.bands and self.bands != sorted(set(self.bands)):
            raise ValueError("bands must rise")
        if self.bands and (self.order or self.kind == "unordered"):
            raise ValueError("a column with bands holds numbers. Take out its order or kind")
        return self
