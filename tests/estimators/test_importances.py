import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut

from evoens import GEMSClassifier, GEMSRegressor, MLPRegressor, SelfAGPRegressor, load
from evoens.stacking import importance
from evoens.stacking.importance import LayerSwaps, OpaqueSwaps
from tests.model.io.exporting import random_model
from tests.support import cv_data, mixed, numbers, quick, target


def noisy(kind, n_rows=600):
    """A number and a weekday matter; a number and 150 levels do not."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "day": pd.date_range("2020-01-01", periods=n_rows),
            "noise": rng.normal(size=n_rows),
            "shop": [f"shop {k}" for k in rng.integers(150, size=n_rows)],
        }
    )
    return X, target(kind, X["x"] + 2 * (X["day"].dt.day_of_week > 4) + rng.normal(0, 0.7, n_rows))


def test_noise_gets_about_nothing(kind, tmp_path):
    model = quick(kind).fit(*noisy(kind))
    shares = model.feature_importances_
    assert shares.sum() == pytest.approx(1) and shares[:2].min() > 0.2 and shares[2:].max() < 0.02
    assert f"day     {shares[1]:.3f}" in model.summary()
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").feature_importances_, shares)


def test_validation_rows_give_no_credit_for_what_a_network_memorised():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6))
    model = MLPRegressor(12, regularization=0.0, validation_fraction=0.3, random_state=0)
    assert model.fit(X, X[:, 0] + rng.normal(size=600)).feature_importances_[1:].sum() < 0.05


@pytest.mark.parametrize("n_columns", [3, 60])
def test_shares_follow_the_variance_that_each_column_explains(n_columns):
    X = np.random.default_rng(0).normal(size=(2000, n_columns))
    slopes = np.append(np.ones(n_columns // 2), 3.0)
    shares = MLPRegressor(()).fit(X, X[:, : len(slopes)] @ slopes).feature_importances_
    assert_allclose(shares[: len(slopes)], slopes**2 / (slopes @ slopes), rtol=0.3)


def test_it_selects_features_that_matter_only_together():
    X = np.random.default_rng(0).normal(size=(300, 5))
    selector = SelectFromModel(quick(MLPRegressor)).fit(X, X[:, 1] * X[:, 3])
    assert selector.get_support(indices=True).tolist() == [1, 3]


def test_every_member_has_its_own():
    X, y = numbers(GEMSRegressor)
    pool = quick(GEMSRegressor, keep_pool=True).fit(X, y).pool_
    front = quick(SelfAGPRegressor).fit(X, y).pareto_front_
    for members in pool, front:
        assert len({tuple(member.feature_importances_) for member in members}) == len(members) > 1
        assert members[-1].feature_importances_.argmax() == 0


@pytest.mark.parametrize(("classes", "link"), [(False, "identity"), (False, "log"), (True, "")])
def test_the_shortcuts_agree_with_predicting_every_swap(classes, link):
    X, y = mixed(GEMSRegressor)
    data = cv_data(GEMSRegressor(), X, np.c_[y, -y])
    if classes:
        data = cv_data(GEMSClassifier(), X, np.digitize(y, [0, 1]))
    members = random_model(
        data.sample, np.random.default_rng(0), link=link, n_networks=1
    ).model_.members
    rows, columns = np.arange(60), np.arange(X.shape[1])
    for member in members:
        ours, theirs = (k(data, member, rows, rows % 2) for k in (LayerSwaps, OpaqueSwaps))
        assert_allclose(ours.exact(columns), theirs.exact(columns), atol=1e-5)
        guessed, true = (one.estimated() - ours.unswapped for one in (ours, theirs))
        assert np.linalg.norm(guessed - true) < 0.7 * np.linalg.norm(true)


def test_folds_of_one_row_and_a_fit_without_time():
    X = numbers(GEMSRegressor, 24)[0]
    alone = quick(GEMSRegressor, n_networks=1, cv=LeaveOneOut()).fit(X, X[:, 1])
    hurried = GEMSRegressor(max_time=1e-6, random_state=0).fit(X, X[:, 1])
    assert alone.feature_importances_[1] > 0.9 and hurried.feature_importances_[1] > 0.9


def test_an_external_estimator_on_too_many_columns_has_none(monkeypatch):
    monkeypatch.setattr(importance, "MAX_OPAQUE_COLUMNS", 2)
    X = numbers(GEMSRegressor)[0]
    externals = {"line": LinearRegression()}
    model = quick(GEMSRegressor, n_networks=1, estimators=externals).fit(X, X[:, 0])
    assert "line" in model.summary()
    with pytest.raises(AttributeError, match="permutation_importance"):
        _ = model.feature_importances_


@pytest.mark.parametrize(
    "make",
    [lambda: quick(GEMSRegressor), MLPRegressor, lambda: MLPRegressor((5,))],
    ids=["GEMS", "MLP", "training rows"],
)
def test_noise_has_no_driver_but_a_strong_column_among_few_rows_is_one(make):
    rng, drivers = np.random.default_rng(0), 0
    for seed in range(12):
        X, noise = rng.normal(size=(200, 3)), rng.normal(size=200)
        model = make().set_params(random_state=seed)
        drivers += model.fit(X, noise).feature_importances_.max() > 0.6
    assert drivers <= 3  # About one table in twenty has one by chance.
    assert model.fit(X[:30], 4 * X[:30, 0] + noise[:30]).feature_importances_[0] > 0.8
