"""XGBoost's estimators, boosters and model files."""

import json
from typing import Any

import pandas as pd
import torch

from twinaudit.errors import InputError
from twinaudit.extras import library
from twinaudit.scorers.estimator import of_estimator
from twinaudit.scorers.model import Model, by_class, listed, with_categories
from twinaudit.spec.model_keys import ScorerSpec


def load(content: bytes, entry: ScorerSpec) -> Model:
    if not content:  # XGBoost aborts the process on it
        raise InputError("is an empty file. Write it again with save_model.")
    threads = {"nthread": torch.get_num_threads()}
    return adapt(library("xgboost").Booster(threads, model_file=bytearray(content)), entry)


def adapt(model: Any, entry: ScorerSpec) -> Model:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    inputs, kinds = booster.feature_names or listed(entry.inputs), booster.feature_types or []
    stored = booster.get_categories(export_to_arrow=True) if "c" in kinds else None
    trained = [] if stored is None or stored.empty() else stored.to_arrow()
    levels = {place: own.to_pylist() for place, (_, own) in enumerate(trained) if own is not None}

    def prepared(rows: pd.DataFrame) -> Any:
        for place, name in enumerate(inputs):
            if place in levels:
                coded = with_categories(rows[name], levels[place])
                if (coded.isna() & rows[name].notna().to_numpy()).any():  # as XGBoost itself does
                    raise InputError(f'was fitted without some levels of "{name}", and cannot score them.')
                rows[name] = coded
            elif kinds[place : place + 1] != ["c"]:
                rows[name] = rows[name].astype(float)
            elif not isinstance(rows[name].dtype, pd.CategoricalDtype) and rows[name].dtype.kind not in "iuf":
                raise InputError(
                    f'does not hold the levels of "{name}", as XGBoost did not before 3.1. '
                    "Keep the table as Parquet, with the categories that it was fitted on."
                )
        return rows if booster.feature_names or "c" in kinds else rows.to_numpy()

    if model is not booster:
        return of_estimator(model, entry, inputs, prepared)
    # A file saved by an estimator predicts as the estimator did: by its best round, and with its labels.
    from_estimator = booster.attr("scikit_learn") is not None
    rounds = int(booster.attr("best_iteration") or -1) + 1 if from_estimator else 0

    def predict(rows: pd.DataFrame) -> Any:
        matrix = library("xgboost").DMatrix(prepared(rows), enable_categorical=True)
        return booster.predict(matrix, iteration_range=(0, rounds), validate_features=False)

    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if objective in ("binary:logistic", "multi:softprob"):
        decision = (lambda rows: by_class(predict(rows)).argmax(1)) if from_estimator else None
        return Model(lambda rows: by_class(predict(rows)), inputs, "probabilities", decision=decision)
    return Model(predict, inputs, "labels" if objective in ("binary:hinge", "multi:softmax") else "scores")
