"""Every kind of scorer gives its own library's scores, and a faulty one an error that names it."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from twinaudit import InputError
from twinaudit.fairness.logistic import Logistic
from twinaudit.scorers.serialised import check_steady, open_scorer, pack_scorers
from twinaudit.spec.loading import load_spec

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "s": RNG.choice(["a", "b"], 300),
        "net pay": RNG.normal(size=300),
        "debts": RNG.poisson(2, 300),
        "job": RNG.choice(list("pqr"), 300),
    }
)
MERIT = TABLE["net pay"] - 0.3 * TABLE.debts + (TABLE.job == "p") + RNG.normal(size=300)
DECISION = np.where(MERIT > 0, "approve", "deny")
NUMBERS = ["net pay", "debts"]
SHUFFLED = TABLE.iloc[:, ::-1].assign(extra=1)


def scorer(model=None, outcome=None, **entry):
    spec = {
        "version": 1,
        "name": "n",
        "data": {"path": "t.csv"},
        "sensitive": {"s": "b"},
        "graph": [],
        "models": {"mine": entry},
    }
    spec |= {"outcome": {"column": "y", "favourable": outcome}} if outcome is not None else {}
    passed = {} if model is None else {"mine": model}
    loaded = load_spec(spec, passed=passed)
    return open_scorer(loaded, "mine", pack_scorers(loaded, passed)["mine"])


def pipeline(labels=DECISION):
    columns = make_column_transformer((OneHotEncoder(), ["s", "job"]), (StandardScaler(), NUMBERS))
    return make_pipeline(columns, LogisticRegression()).fit(TABLE, labels)


@pytest.mark.parametrize("zipmap", [True, False])
def test_an_onnx_pipeline_with_text_columns(tmp_path, zipmap):
    model = pipeline()
    with warnings.catch_warnings(action="ignore"):
        exported = to_onnx(
            model,
            TABLE.astype({"s": object, "job": object, "debts": "float32", "net pay": "float32"}).head(1),
            options={"zipmap": zipmap},
        )
    (tmp_path / "m.onnx").write_bytes(exported.SerializeToString())
    scores = scorer(onnx=str(tmp_path / "m.onnx"), outcome="approve")(SHUFFLED)
    assert scores == pytest.approx(model.predict_proba(TABLE)[:, 0], abs=1e-5)


def test_an_estimators_columns_are_matched_by_name_and_its_class_by_the_outcome():
    model = pipeline((MERIT < 0).astype(int))  # 1 is a default
    assert scorer(model, outcome=0)(SHUFFLED) == pytest.approx(model.predict_proba(TABLE)[:, 0])
    assert scorer(model, outcome=0, higher_is_better=False)(SHUFFLED) == pytest.approx(
        model.predict_proba(TABLE)[:, 1]
    )


def test_a_many_class_model_needs_its_favourable_classes():
    model = pipeline(pd.cut(MERIT, [-99, -1, 1, 99], labels=["C", "B", "A"]).astype(str))
    assert scorer(model, favourable=["A", "B"])(TABLE) == pytest.approx(1 - model.predict_proba(TABLE)[:, 2])
    with pytest.raises(InputError, match='"mine" has 3 classes'):
        scorer(model)(TABLE)


def test_a_regressor_and_a_classifier_that_only_gives_labels():
    price, labeller = LinearRegression().fit(TABLE[NUMBERS], MERIT), LinearSVC().fit(TABLE[NUMBERS], DECISION)
    assert scorer(price)(SHUFFLED) == pytest.approx(price.predict(TABLE[NUMBERS]))
    assert (
        scorer(labeller, outcome="approve")(SHUFFLED) == (labeller.predict(TABLE[NUMBERS]) == "approve")
    ).all()
    assert (scorer(lambda rows: DECISION, favourable="approve")(TABLE) == (DECISION == "approve")).all()


def test_a_torch_module_is_given_its_inputs_in_order_with_dropout_off():
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(2, 1))
    module[1].load_state_dict({"weight": torch.tensor([[2.0, -1.0]]), "bias": torch.tensor([0.5])})
    assert scorer(module, inputs=NUMBERS)(SHUFFLED) == pytest.approx(
        2 * TABLE["net pay"] - TABLE.debts + 0.5, abs=1e-5
    )
    with pytest.raises(InputError, match="inputs"):
        scorer(module)(TABLE)


def test_two_specs_each_get_their_own_module_and_its_latest_text(tmp_path):
    for folder, factor in (("one", 1), ("two", 2), ("one", 3)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "factors.py").write_text(f"FACTOR = {factor}")
        (tmp_path / folder / "scoring.py").write_text(
            "import factors\npredict = lambda rows: rows.debts * factors.FACTOR"
        )
        assert (
            scorer(python="scoring:predict", folder=str(tmp_path / folder))(TABLE) == factor * TABLE.debts
        ).all()


def test_the_logistic_baseline_is_scikit_learns_without_a_penalty():
    good, weights = (MERIT > 0).to_numpy(float), 1.0 + TABLE.debts.to_numpy()
    dummies = pd.get_dummies(TABLE, drop_first=True)
    theirs = (
        LogisticRegression(C=1e12, tol=1e-10, max_iter=1000)
        .fit(dummies, good, weights)
        .predict_proba(dummies)[:, 1]
    )
    assert Logistic.fit(TABLE, list(TABLE), good, weights)(TABLE) == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda rows: rows.wage, "raised AttributeError"),
        (lambda rows: rows.debts.where(rows.debts > 0), "returned NaN"),
        (lambda rows: rows.debts[:5], "returned 5 scores for 300 rows"),
        (lambda rows: 0.5, "returned 1 scores"),
        (lambda rows: RNG.random(len(rows)), "gave different answers"),
        (lambda rows: rows["net pay"].rank(pct=True), "gave different answers"),
        (LinearRegression().fit(TABLE[NUMBERS].to_numpy(), MERIT), "was fitted without column names"),
        ("not a model", "is neither callable"),
    ],
)
def test_a_faulty_scorer_is_named(model, message):
    with pytest.raises(InputError, match=f'The model "mine" {message}'):
        check_steady("mine", scorer(model), TABLE)


def test_a_scorers_own_message_is_kept_from_prefect():
    def quoting(rows):
        raise ValueError(f"cannot score {rows.iloc[0].to_dict()}")

    with pytest.raises(InputError, match="net pay") as caught:
        scorer(quoting)(TABLE)
    assert "net pay" not in caught.value.redacted
