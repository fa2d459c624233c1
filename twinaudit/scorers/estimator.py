"""Functions, and estimators with scikit-learn's methods."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from twinaudit.errors import InputError
from twinaudit.scorers.model import Answer, Model, listed
from twinaudit.spec.model_keys import ScorerSpec


def adapt(model: Any, entry: ScorerSpec) -> Model:
    if not (hasattr(model, "predict_proba") or hasattr(model, "predict")):
        return Model(model, entry.inputs)
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return of_estimator(model, entry, list(names))
    if hasattr(model, "n_features_in_"):
        return of_estimator(model, entry, listed(entry.inputs), pd.DataFrame.to_numpy)
    return of_estimator(model, entry, entry.inputs)


def of_estimator(
    model: Any,
    entry: ScorerSpec,
    inputs: Sequence[str] | None,
    prepared: Callable[[pd.DataFrame], Any] = lambda rows: rows,
) -> Model:
    """The score is `predict_proba`; failing that, the margin if the spec has a threshold; else `predict`."""

    def method(name: str) -> Answer:
        return lambda rows: getattr(model, name)(prepared(rows))

    known = getattr(model, "classes_", None)
    if known is not None and any(np.ndim(level) for level in known):
        raise InputError("predicts several outcomes. Name a function that returns one of them, with python.")
    classes = None if known is None else np.asarray(known).tolist()
    predict = method("predict")
    if hasattr(model, "predict_proba"):
        decision = predict if hasattr(model, "predict") else None
        return Model(method("predict_proba"), inputs, "probabilities", classes, decision)
    if classes is None:
        regressor = any(kind.__name__ == "RegressorMixin" for kind in type(model).__mro__)
        return Model(predict, inputs, "scores" if regressor else "predictions")
    if entry.threshold is not None and hasattr(model, "decision_function"):
        return Model(method("decision_function"), inputs, "margins", classes, predict)
    return Model(predict, inputs, "labels", classes)
