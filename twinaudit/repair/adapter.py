"""Adapted data as a scikit-learn-style transformer. It does not need scikit-learn itself."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pandas as pd
import torch

from twinaudit.causal.frames import AnyTable, as_names, takes_any_table
from twinaudit.causal.graph import Edges
from twinaudit.causal.levels import Level
from twinaudit.causal.public import CausalModel
from twinaudit.causal.rows import EncodedRows
from twinaudit.errors import InputError, suggestion
from twinaudit.repair.adapting import adapted, fit_outcome
from twinaudit.repair.new_rows import NewRowEncoder


@dataclass(eq=False)
class Adapter:
    """Moves everyone to the reference group `to`, and takes the sensitive columns out.

    It reads the sensitive attribute whenever it transforms, and so at decision time too.
    The other arguments mean what they do in `CausalModel.fit`.
    """

    graph: Edges | None = None
    to: Mapping[str, Level] = field(default_factory=dict)
    resolving: str | Iterable[str] = ()
    columns: Mapping[str, Mapping[str, Any]] | None = None
    missing: str = "stop"
    seed: int = 0
    unaffected: str | Iterable[str] = ()

    @takes_any_table
    def fit(self, X: AnyTable, y: object = None) -> Self:
        options = {name: value for name, value in self.get_params().items() if name not in ("graph", "to")}
        scm = CausalModel.fit(_frame(X), self.graph, list(self.to), device="cpu", **options)._causes
        self._setting, reader = (
            scm.setting(as_names(self.to)),
            NewRowEncoder.of(scm, EncodedRows.read(X, scm.columns)),
        )
        self._reader = replace(reader, usual={**reader.usual, **self._setting})
        self.feature_names_in_, self.n_features_in_ = X.columns.to_numpy(object), X.shape[1]
        return self

    @takes_any_table
    def transform(self, X: AnyTable) -> AnyTable:
        """Each row's twin in the reference group. Equal rows get the same twin, wherever they stand."""
        if not self.__sklearn_is_fitted__():
            raise InputError("This Adapter is not fitted yet. Call fit first.")
        for name, count in self._reader.unseen(_frame(X)).items():
            taken = "the reference level" if name in self._setting else "the usual one"
            warnings.warn(
                f'{count:,} rows have a value of "{name}" that the fit never saw. It is read as {taken}.',
                stacklevel=2,
            )
        return self._moved(self._reader.read(X))

    @takes_any_table
    def fit_transform(self, X: AnyTable, y: object = None) -> AnyTable:
        """Training data, in which equal rows draw apart, so that the group gets the reference's shares."""
        people = self.fit(X)._reader.read(X)
        keys = people.keys.numpy()
        earlier_copies = torch.tensor(pd.Series(keys).groupby(keys).cumcount().to_numpy())
        return self._moved(replace(people, keys=people.keys + earlier_copies))

    def _moved(self, people: EncodedRows) -> pd.DataFrame:
        return adapted(self._reader.scm, people, self._setting, {}).drop(columns=list(self._setting))

    @takes_any_table
    def fit_adapt(self, X: AnyTable, y: npt.ArrayLike) -> tuple[AnyTable, pd.Series]:
        """Training data with the outcome moved too, which a `Pipeline` cannot do. Each row draws apart."""
        if np.shape(y) != (len(X),):
            raise InputError(f"y must have one outcome for each of the {len(X):,} rows.")
        outcome, scm = pd.Series(y), self.fit(X)._reader.scm
        people = EncodedRows.read(X.assign(_outcome=outcome.array), scm.columns)
        table = adapted(scm, people, self._setting, {"_outcome": fit_outcome(people, "_outcome", self.seed)})
        return table.drop(columns=[*self._setting, "_outcome"]), pd.Series(
            table["_outcome"].array, table.index, name=outcome.name
        )

    def get_feature_names_out(self, input_features: object = None) -> npt.NDArray[np.object_]:
        return np.array([name for name in self.feature_names_in_ if name not in self._setting], object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def set_params(self, **params: object) -> Self:
        for name in params.keys() - self.get_params():
            raise InputError(f'An Adapter has no parameter "{name}". {suggestion(name, self.get_params())}')
        vars(self).update(params)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """The output is a table of the kind that was given."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "feature_names_in_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags  # only scikit-learn calls this

        return Tags(None, TargetTags(required=False), TransformerTags())


def _frame(table: object) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError("An Adapter needs a DataFrame, to find the graph's columns. Make it the first step.")
    return table
