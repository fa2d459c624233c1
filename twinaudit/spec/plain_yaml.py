"""YAML as plain text, lists and mappings, within limits of size and nesting.

Scalars stay as typed, so the level `no` is not False and the code `01` is not 1. The spec's own types
decide what is a number.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import yaml

from twinaudit.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 12

_TOO_DEEP = f"it nests more than {MAX_DEPTH} deep, which is the limit. Flatten it."
_TOO_LARGE = (
    f"it holds more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, aliases included, "
    "which is the limit. Shorten it."
)


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """The base loader, which also knows an unset key and refuses a repeated one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, value in node.value:
            if key.value in seen:
                raise InputError(f'{_line(key.start_mark)} repeats the key "{key.value:.60}". Keep one.')
            seen.add(key.value)
            if value.value in ("", "~", "null") and not value.style:
                mapping[key.value] = None
        return dict(mapping)


def parse_yaml(content: bytes) -> Any:
    if len(content) > MAX_CHARACTERS:
        raise InputError(_TOO_LARGE)
    try:
        depth = 0
        for event in yaml.parse(content, _Loader):  # before loading, which recurses in C
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(_TOO_DEEP)
            if tag := getattr(event, "tag", None):
                raise InputError(f"{_line(event.start_mark)} has the YAML tag {tag:.60}. Quote or remove it.")
        first, *others = [each for each in yaml.load_all(content, _Loader) if each != ""] or [None]
    except yaml.MarkedYAMLError as error:
        problem = f"{_line(error.problem_mark)} is not valid YAML ({error.problem})"
        raise InputError(f"{problem}. Check its indentation, brackets and quotes.") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("this is not YAML text. Give a spec, saved as UTF-8.") from None
    if others:
        raise InputError("it holds several YAML documents. Put each audit in a file of its own.")
    return first


def _line(mark: Any) -> str:
    return f"line {mark.line + 1}" if mark else "this"


def plain_copy(content: object) -> Any:
    """A copy in built-in types, with aliases and YAML merges spelt out."""
    values = characters = 0

    def copy(value: object, depth: int) -> Any:
        nonlocal values, characters
        values += 1
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        characters += len(value) if isinstance(value, str) else 0
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise InputError(_TOO_LARGE)
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP)
        # A networkx graph's edges are a mapping whose keys are the pairs.
        if isinstance(value, Mapping) and not isinstance(next(iter(value), None), tuple):
            mapping = {str(copy(key, depth + 1)): copy(item, depth + 1) for key, item in value.items()}
            merged = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
            return merged | mapping
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            return [copy(item, depth + 1) for item in value]
        return value

    return copy(content, 0)
