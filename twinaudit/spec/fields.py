"""What the sections of a spec share: the forms that a value may take, and their base class."""

import re
from typing import Annotated

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

from twinaudit.causal.levels import Level


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lines(value: object) -> object:
    return [line for line in value.splitlines() if line.strip()] if isinstance(value, str) else value


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("give the name of an environment variable, and not the secret itself")
    return name


Share = Annotated[float, Field(ge=0, le=1)]
Edges = Annotated[
    list[str | tuple[str, str]],
    BeforeValidator(_lines, json_schema_input_type=str | list[str | tuple[str, str]]),
]
Levels = Annotated[
    list[Level], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=Level | list[Level])
]
Codes = Annotated[
    list[float], Field(max_length=20), BeforeValidator(as_list, json_schema_input_type=float | list[float])
]
Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=Level | list[Level])]
Text = Annotated[str, BeforeValidator(lambda value: value, json_schema_input_type=str | float)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
