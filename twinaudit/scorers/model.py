"""What every kind of model is reduced to, and the parts that the kinds share."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from twinaudit.causal.levels import Level, find_level
from twinaudit.errors import InputError, suggestion

Answer = Callable[[pd.DataFrame], Any]  # one value for each row, or one column for each class

# "scores": numbers are scores. "predictions": whole numbers may be labels. "logits" and "margins" say
# what columns of classes are if they do not add up to 1.
Output = Literal["scores", "predictions", "labels", "probabilities", "logits", "margins"]

_NO_CONTEXT = nullcontext()


@dataclass(frozen=True)
class Model:
    """A loaded model. Its functions get the columns in `inputs`, in that order and under those names.

    An `InputError` that they raise continues the sentence 'The model "name" ...'.
    """

    answer: Answer
    inputs: Sequence[str] | None = None  # None for every column of the table
    output: Output = "scores"
    classes: Sequence[Level] | None = None  # in the order of the answer's columns
    decision: Answer | None = None  # its own labels, where `answer` is something else
    context: AbstractContextManager[None] = _NO_CONTEXT  # entered around each call


def listed(inputs: Sequence[str] | None) -> Sequence[str]:
    """The spec's `inputs`, for a model that has no names of its own."""
    if inputs is None:
        raise InputError("was fitted without column names: list its columns, in order, with its key inputs.")
    return inputs


def as_spelt_in(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The table's column for each input. LightGBM and ONNX exporters write "net pay" as "net_pay"."""
    found, present = [], set(columns)
    for name in names:
        alike = [name] if name in present else [c for c in columns if _plain(c) == _plain(name)]
        if len(alike) != 1:
            problem = "could mean several columns" if alike else "is not a column"
            raise InputError(f'needs "{name}", which {problem} of the table. {suggestion(name, columns)}')
        found.append(alike[0])
    return found


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).casefold()


def with_categories(values: pd.Series, categories: Sequence[Level], ordered: bool = False) -> pd.Categorical:
    """A column coded as it was in training, whatever its dtype. An unseen level becomes missing."""
    found, distinct = pd.factorize(values)
    place: dict[Level | None, int] = {level: code for code, level in enumerate(categories)}
    codes = [place.get(level if level in place else find_level(level, categories), -1) for level in distinct]
    dtype = pd.CategoricalDtype(pd.Index(categories), ordered)
    return pd.Categorical.from_codes(np.array([*codes, -1])[found], dtype=dtype)


def by_class(chances: np.ndarray) -> np.ndarray:
    """A column for each class, from a booster that gives only the probability of 1 where there are two."""
    return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances


def as_array(answer: Any) -> Any:
    """An answer as a vector, as a matrix, or as a DataFrame if its columns have names."""
    if isinstance(answer, torch.Tensor):
        answer = answer.detach().cpu()
        answer = answer.double() if answer.is_floating_point() else answer
    if isinstance(answer, pd.DataFrame) and answer.shape[1] > 1:
        return answer
    found = np.asarray(answer)
    return found[:, 0] if found.ndim == 2 and found.shape[1] == 1 else np.atleast_1d(found)


def joined(parts: Sequence[Any]) -> Any:
    """The answers to several batches as one."""
    return (
        pd.concat(parts, ignore_index=True) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
    )


def in_fixed_batches(run: Callable[..., Any], size: object, *arrays: Any) -> Any:
    """Run an export that may take exactly `size` rows. The last batch is filled with copies of a row."""
    if not isinstance(size, int) or size < 1:
        return run(*arrays)
    count = len(arrays[0])
    places = np.arange(-(-count // size) * size).clip(max=count - 1).reshape(-1, size)
    return joined([as_array(run(*(array[batch] for array in arrays))) for batch in places])[:count]
