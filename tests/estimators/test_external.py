import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from evoens import GEMSClassifier, GEMSRegressor, SelfAGPClassifier, blend, load
from tests.support import mixed, numbers, outputs, quick


def squares(kind, n_rows=400):
    """Easy for a tree, and hard for a small network."""
    X = np.random.default_rng(0).integers(8, size=(n_rows, 2)) * 1.0
    y = X.sum(axis=1) % 2
    return X, np.array(["even", "odd"])[y.astype(int)] if kind is GEMSClassifier else 100 * y


@pytest.mark.parametrize(
    ("kind", "tree"),
    [(GEMSRegressor, DecisionTreeRegressor), (GEMSClassifier, DecisionTreeClassifier)],
)
def test_an_external_estimator_is_a_leaf_that_pickles_but_is_not_saved(kind, tree, tmp_path):
    (X, y), external = squares(kind, 1000), tree(random_state=0)
    model = quick(kind, estimators={"my tree": external}).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > 0.97 and model.weights_["my tree"] > 0.5
    assert not hasattr(external, "tree_") and tree.__name__ in model.summary()
    expected = outputs(model, X)
    assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), X), expected)
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(outputs(model.fit(X[:800], y[:800], executor=pool), X), expected)
    for use in lambda: model.save(tmp_path / "model"), lambda: model.export("c"):
        with pytest.raises(ValueError, match="'my tree' is your own estimator"):
            use()
    assert not list(tmp_path.iterdir())


class Spy:
    seen = None

    def fit(self, X, y, sample_weight=None):
        type(self).seen.append((X, y, sample_weight))

    def predict(self, X):
        return np.zeros(X.shape[0] if hasattr(X, "shape") else len(X))


@pytest.fixture
def seen(monkeypatch):
    monkeypatch.setattr(Spy, "seen", [])
    return Spy.seen


def test_an_external_estimator_gets_the_users_own_rows_on_the_same_folds(seen):
    X, y = mixed(GEMSRegressor, 60)
    X, y, weights = pd.concat([X, X[:9]]), np.append(y, y[:9]), np.arange(69) + 0.5
    quick(GEMSRegressor, estimators={"spy": Spy()}).fit(X, y, weights)
    rows = [(part[2] - 0.5).astype(int) for part in seen]
    assert sorted(np.concatenate(rows)) == list(range(69))
    for (X_part, y_part, _), own in zip(seen, rows):
        assert X_part.equals(X.iloc[own]) and (y_part == y[own]).all()
        assert set(own[own < 9] + 60) == set(own[own >= 60])


@pytest.mark.parametrize(
    "container",
    [np.ndarray.tolist, pl.DataFrame, sparse.csr_array, lambda X: pa.table({"a": X[:, 0]})],
)
def test_an_external_estimator_gets_the_users_own_container(container, seen):
    X, y = numbers(GEMSRegressor)
    quick(GEMSRegressor, estimators={"spy": Spy()}).fit(container(X), y)
    assert [(type(X), len(y), w) for X, y, w in seen] == [(type(container(X)), 40, None)] * 2


def test_in_time_order_an_external_estimator_ends_on_all_rows(seen):
    model = quick(GEMSRegressor, estimators={"spy": Spy()}, cv=TimeSeriesSplit(3), keep_pool=True)
    model.fit(*numbers(GEMSRegressor))
    assert [len(y) for _, y, _ in seen][:4] == [20, 40, 60, 80]
    assert np.isnan(model.oof_prediction_).tolist() == [True] * 20 + [False] * 60


def test_an_external_estimator_that_fails_is_named():
    with pytest.raises(ValueError, match=r"'tree' failed with ValueError.*convert"):
        quick(GEMSRegressor, estimators={"tree": DecisionTreeRegressor()}).fit(
            *mixed(GEMSRegressor)
        )


def test_an_external_estimator_may_miss_a_rare_class():
    X, y = squares(GEMSClassifier)
    y[0] = "none"
    model = quick(GEMSClassifier, estimators={"tree": DecisionTreeClassifier()}).fit(X, y)
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("kind", [GEMSRegressor, GEMSClassifier, SelfAGPClassifier])
def test_out_of_fold_predictions_go_straight_into_a_blend(kind, tmp_path):
    X, y = numbers(kind, 200)
    model = quick(kind).fit(X, y, np.arange(200) > 0)
    oof = model.oof_prediction_
    assert oof.shape == outputs(model, X).shape and np.isnan(oof[0]).all()
    loss = blend({"ours": oof}, y, generations=1).loss
    assert model.losses_["ensemble"] == pytest.approx(loss**0.5 if oof.ndim == 1 else loss)
    model.save(tmp_path / "model")
    assert not hasattr(load(tmp_path / "model"), "oof_prediction_")


def test_an_external_estimator_gets_any_table_as_the_kind_that_it_knows():
    X = pd.DataFrame({"a": np.arange(200.0) % 7, "side": pd.Categorical(["north", "south"] * 100)})
    y = (X["a"] % 2 + X["side"].cat.codes) % 2
    external = HistGradientBoostingRegressor(max_iter=30, min_samples_leaf=2, learning_rate=0.5)
    model = quick(GEMSRegressor, n_networks=2, max_weights=9, estimators={"trees": external})
    expected = model.fit(X[:150], y[:150]).predict(X)
    assert model.weights_["trees"] > 0.9
    text = X.astype({"side": str})
    for other in text, text.to_numpy(), text.replace("south", "South ").to_dict("records"):
        assert_allclose(model.predict(other), expected)
    why = model.explain({"a": 1.0, "side": "south"}, X[:9])
    assert why.base_values + why.values.sum() == pytest.approx(expected[1])


def test_a_pipeline_gets_the_weights():
    X, y = np.zeros((100, 1)), np.arange(100) < 10
    external = make_pipeline(StandardScaler(), DecisionTreeClassifier())
    model = quick(
        GEMSClassifier, estimators={"p": external}, class_weight="balanced", keep_pool=True
    )
    [member] = [member for member in model.fit(X, y).pool_ if member.name == "p"]
    assert_allclose(member.predict_proba(X[:1]), 0.5)
