"""Turn what users have (a function, an estimator, a torch module, an ONNX file) into scores."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from twinaudit.causal.columns import Floats
from twinaudit.causal.levels import Level, find_level
from twinaudit.errors import InputError, suggestion
from twinaudit.spec.keys import ScorerSpec

# Scores, labels, or a DataFrame with the probability of each class.
Answer = Callable[[pd.DataFrame], Any]

_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "object"}


@dataclass(frozen=True, eq=False)
class Checked:
    """A scorer that gives one finite number per row, or an error that names it."""

    name: str
    answer: Answer
    entry: ScorerSpec
    favourable_outcome: Sequence[Level] | None

    def __call__(self, table: pd.DataFrame) -> Floats:
        try:
            scores = self._scores(self.answer(table))
        except InputError as error:
            raise InputError(
                f'The model "{self.name}" {error}',
                error.redacted and f'The model "{self.name}" {error.redacted}',
            ) from None
        except Exception as error:  # the user's code can raise anything, and its message may quote rows
            problem = f'The model "{self.name}" raised {type(error).__name__}'
            raise InputError(f"{problem}: {' '.join(str(error).split()):.400}", f"{problem}.") from None
        if scores.shape != (len(table),):
            raise InputError(
                f'The model "{self.name}" returned {scores.size:,} scores for {len(table):,} rows.'
            )
        if bad := np.count_nonzero(~np.isfinite(scores)):
            raise InputError(
                f'The model "{self.name}" returned NaN or infinity for {bad:,} of {len(table):,} rows.'
            )
        return scores

    def _scores(self, answer: Any) -> Floats:
        answer = answer.detach().cpu().double() if isinstance(answer, torch.Tensor) else answer
        found = np.asarray(answer)
        found = found[:, 0] if found.ndim == 2 and found.shape[1] == 1 else found
        if found.ndim == 2:
            classes: list[Any] = list(getattr(answer, "columns", range(found.shape[1])))
            return np.asarray(found.astype(float) @ np.array(self._scored(classes), float))
        if self.entry.favourable is not None or pd.api.types.infer_dtype(found.ravel()) == "string":
            return self._of_labels(found)
        return np.array(found, float)

    def _scored(self, classes: list[Level]) -> list[bool]:
        """The classes whose probability is the score: the favourable ones or, for a risk, the others."""
        named = self.entry.favourable or self.favourable_outcome or []
        matched = [find_level(level, classes) for level in named]
        if not named or None in matched:
            if self.entry.favourable is None and classes in ([0, 1], [-1, 1]):
                return [False, True]
            hint = suggestion(named[matched.index(None)] if named else "", classes)
            raise InputError(
                f"has {len(classes)} classes: name the favourable ones with its key favourable. {hint}"
            )
        return [(level in matched) == self.entry.higher_is_better for level in classes]

    def _of_labels(self, labels: np.ndarray) -> Floats:
        if not (named := self.entry.favourable or self.favourable_outcome):
            raise InputError("returns labels: name the favourable ones with its key favourable.")
        if labels.dtype.kind == "f" and (labels != labels.round()).any():
            raise InputError("returns scores, not classes, so its key favourable does not apply.")
        found, distinct = pd.factorize(labels)
        good = [any(find_level(typed, [level]) is not None for typed in named) for level in distinct.tolist()]
        if len(good) > 1 and not any(good) and self.entry.favourable is None:
            raise InputError(
                "returns labels that are not the outcome's: name the favourable ones with its key favourable."
            )
        return np.array([*(each == self.entry.higher_is_better for each in good), np.nan])[found]


def answer_of(model: Any, inputs: Sequence[str] | None) -> Answer:
    if isinstance(model, torch.nn.Module):
        return _of_module(model, inputs)
    if hasattr(model, "predict_proba") or hasattr(model, "predict"):
        return _of_estimator(model, inputs)
    return lambda table: model(table if inputs is None else _selected(table, inputs))


def can_score(model: object) -> bool:
    return callable(model) or hasattr(model, "predict_proba") or hasattr(model, "predict")


def _selected(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    for name in names:
        if name not in table.columns:
            raise InputError(
                f'needs "{name}", which is not a column of the table. {suggestion(name, table.columns)}'
            )
    return table[list(names)]


def _of_estimator(model: Any, inputs: Sequence[str] | None) -> Answer:
    known = getattr(model, "feature_names_in_", None)

    def answer(table: pd.DataFrame) -> Any:
        rows: Any = table
        if known is not None:
            rows = _selected(table, list(known))
        elif inputs is not None:
            rows = _selected(table, inputs)
            rows = rows.to_numpy() if hasattr(model, "n_features_in_") else rows
        elif hasattr(model, "n_features_in_"):
            raise InputError(
                "was fitted without column names: list its columns, in order, with its key inputs."
            )
        if not hasattr(model, "predict_proba"):
            labels = model.predict(rows)
            classes = getattr(model, "classes_", None)
            return (
                labels if classes is None else pd.DataFrame(np.equal.outer(labels, classes), columns=classes)
            )
        chances = np.asarray(model.predict_proba(rows))
        return (
            pd.DataFrame(chances, columns=getattr(model, "classes_", None)) if chances.ndim == 2 else chances
        )

    return answer


def _of_module(module: torch.nn.Module, inputs: Sequence[str] | None) -> Answer:
    names = getattr(module, "feature_names_in_", inputs)
    like = next(module.eval().parameters(), torch.zeros(0))

    def answer(table: pd.DataFrame) -> Any:
        with torch.no_grad():
            if names is not None:
                return module(like.new_tensor(_selected(table, list(names)).to_numpy(float)))
            try:
                return module(table)
            except (TypeError, AttributeError):
                raise InputError("takes a tensor: list its columns, in order, with its key inputs.") from None

    return answer


def answer_of_onnx(content: bytes, inputs: Sequence[str] | None) -> Answer:
    import onnx
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    attributes = (
        attribute for node in onnx.load_from_string(content).graph.node for attribute in node.attribute
    )
    listed = [a for a in attributes if a.name.startswith("classlabels")]
    classes = ([text.decode() for text in listed[-1].strings] or list(listed[-1].ints)) if listed else None

    def answer(table: pd.DataFrame) -> Any:
        slots = session.get_inputs()
        matrix = inputs if len(slots) == 1 else None
        last = session.run(None, {slot.name: _onnx_input(slot, table, matrix) for slot in slots})[-1]
        if isinstance(last, list):  # one mapping from class to probability per row
            return pd.DataFrame(last)
        return pd.DataFrame(last, columns=classes) if classes and last.shape[1:] == (len(classes),) else last

    return answer


def _onnx_input(slot: Any, table: pd.DataFrame, matrix: Sequence[str] | None) -> np.ndarray:
    if matrix is None and slot.shape[1:] not in ([], [1]):
        raise InputError("takes one matrix: list its columns, in order, with its key inputs.")
    # Exporters replace what is not a letter or a digit in a name.
    spelt = [name for name in table.columns if re.sub(r"\W", "_", name) == slot.name]
    names = matrix or (spelt if slot.name not in table.columns and len(spelt) == 1 else [slot.name])
    kind = slot.type.removeprefix("tensor(").removesuffix(")")
    values = _selected(table, names)
    values = values.astype(str).fillna("") if kind == "string" else values
    array = values.to_numpy(_ONNX_TYPES.get(kind, kind))
    return array[:, 0] if len(slot.shape) == 1 else array
