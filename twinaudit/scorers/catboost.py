"""CatBoost's estimators and .cbm files."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from twinaudit.extras import library
from twinaudit.scorers.model import Model, listed
from twinaudit.spec.model_keys import ScorerSpec


def load(content: bytes, entry: ScorerSpec) -> Model:
    return adapt(library("catboost").CatBoost().load_model(blob=content), entry)


def adapt(model: Any, entry: ScorerSpec) -> Model:
    names = model.feature_names_
    unnamed = names == [str(place) for place in range(len(names))]
    inputs = listed(entry.inputs) if unnamed else names
    categorical = [names[place] for place in model.get_cat_feature_indices()]

    def predict(rows: pd.DataFrame, **options: str) -> Any:
        rows = rows.set_axis(names, axis=1)
        for name in names:
            if name in categorical and rows[name].dtype.kind == "f" and (rows[name] % 1 == 0).all():
                rows[name] = rows[name].astype(int)  # CatBoost takes only whole numbers and text as levels
            elif name not in categorical and isinstance(rows[name].dtype, pd.CategoricalDtype):
                rows[name] = rows[name].to_numpy()
        return model.predict(rows, thread_count=torch.get_num_threads(), **options)

    if not (classes := np.asarray(getattr(model, "classes_", [])).tolist()):
        # A regressor's class undoes these losses' logarithm; the plain class that opens a file does not.
        logarithmic = model.get_all_params().get("loss_function", "").startswith(("Poisson", "Tweedie"))
        return Model(partial(predict, prediction_type="Exponent") if logarithmic else predict, inputs)
    chances, labels = (partial(predict, prediction_type=kind) for kind in ("Probability", "Class"))
    return Model(chances, inputs, "probabilities", classes, labels)
