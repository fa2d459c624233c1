"""LightGBM's estimators, boosters and model files."""

from typing import Any

import pandas as pd
import torch

from twinaudit.errors import InputError
from twinaudit.extras import library
from twinaudit.scorers.estimator import of_estimator
from twinaudit.scorers.model import Model, by_class, listed, with_categories
from twinaudit.spec.model_keys import ScorerSpec

_CLASSIFYING = ("binary", "cross_entropy", "multiclass", "multiclassova")


def load(content: bytes, entry: ScorerSpec) -> Model:
    lightgbm, text = library("lightgbm"), content.decode().replace("\r\n", "\n")
    if "end of trees" not in text:  # LightGBM can abort the process on a file that is cut short
        raise InputError("is not a whole LightGBM model file. Write it again with Booster.save_model.")
    return adapt(lightgbm.Booster(model_str=text), entry)


def adapt(model: Any, entry: ScorerSpec) -> Model:
    booster = getattr(model, "booster_", model)
    names, trained = booster.feature_name(), booster.pandas_categorical or []
    unnamed = names == [f"Column_{place}" for place in range(len(names))]
    inputs = listed(entry.inputs) if unnamed else names
    described = booster.dump_model(num_iteration=1)
    split_by_level = {name for name, info in described["feature_infos"].items() if info["values"]}

    def prepared(rows: pd.DataFrame) -> Any:
        """LightGBM keeps the levels of its categorical columns in order, but not which columns they were."""
        rows = rows.set_axis(names, axis=1)
        coded = [name for name in names if not pd.api.types.is_numeric_dtype(rows[name])]
        if len(coded) < len(trained):
            coded = [name for name in names if name in coded or name in split_by_level]
        if not trained:  # it was given numbers, so it must not get a categorical's codes
            return rows.astype(float)
        if len(coded) != len(trained):
            raise InputError(
                f"was fitted on {len(trained)} categorical columns, and the table has {len(coded)} among its "
                "inputs. Keep the table as Parquet, with the dtypes that it was fitted on."
            )
        for name, levels in zip(coded, trained, strict=True):
            rows[name] = with_categories(rows[name], levels)
        return rows

    if model is not booster:
        return of_estimator(model, entry, inputs, prepared)

    def predict(rows: pd.DataFrame) -> Any:
        return booster.predict(prepared(rows), num_threads=torch.get_num_threads())

    if described.get("objective", "").partition(" ")[0] in _CLASSIFYING:
        return Model(lambda rows: by_class(predict(rows)), inputs, "probabilities")
    return Model(predict, inputs)
