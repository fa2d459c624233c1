"""YAML as plain text, lists and mappings, within limits of size and nesting.

Scalars stay as typed, so the level `no` is not False and the code `01` is not 1. The spec's own types
decide what is a number.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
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


def parse_yaml(content: bytes) -> Any:
    if len(content) > MAX_CHARACTERS:
        raise InputError(_TOO_LARGE)
    try:
        events = yaml.parse(content, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        documents = [
            _value(next(events), events, {}, 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "this"
        raise InputError(
            f"{line} is not valid YAML ({error.problem}). Check its indentation, brackets and quotes."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("this is not YAML text. Give a spec, saved as UTF-8.") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise InputError("it holds several YAML documents. Put each audit in a file of its own.")
    return documents[0] if documents else None


def _value(event: Any, events: Iterator[Any], anchors: dict[str, Any], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    value: Any
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise InputError(
                f"{_line(event)} uses *{event.anchor} before it is defined. Quote it if it is text."
            )
        return anchors[str(event.anchor)]
    if event.tag:
        raise InputError(
            f"{_line(event)} has the YAML tag {event.tag:.60}. Remove it, or quote it if it is text."
        )
    if isinstance(event, yaml.ScalarEvent):
        value = event.value
    elif isinstance(event, yaml.SequenceStartEvent):
        value = [_value(item, events, anchors, depth + 1) for item in _until_end(events)]
    else:
        value = _mapping(events, anchors, depth + 1)
    if event.anchor:
        anchors[event.anchor] = value
    return None if depth == 0 and value == "" else value


def _mapping(events: Iterator[Any], anchors: dict[str, Any], depth: int) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for event in _until_end(events):
        key = _value(event, events, anchors, depth)
        if not isinstance(key, str):
            raise InputError(f"{_line(event)} has a list or braces where a key belongs. Put text in quotes.")
        if key in mapping:
            raise InputError(f'{_line(event)} repeats the key "{key:.60}". Keep one of the two.')
        start = next(events)
        value = _value(start, events, anchors, depth)
        unset = isinstance(start, yaml.ScalarEvent) and not start.style and value in ("", "~", "null")
        mapping[key] = None if unset else value
    return mapping


def _until_end(events: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _line(event: Any) -> str:
    return f"line {event.start_mark.line + 1}"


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
