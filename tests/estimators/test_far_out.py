"""Far-out targets and cells that are real: no default may overrule them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from evoens import GEMSClassifier, GEMSRegressor, MLPRegressor
from tests.estimators.test_defaults import curved, default, regressors, rmse


@regressors
def test_a_flat_fee_that_a_column_names_is_predicted(kind):
    X, y, _ = curved()
    member = np.arange(600) % 25 == 0
    X = np.column_stack([X, member])
    predicted = default(kind).fit(X, np.where(member, 400, y)).predict(X)
    assert abs(predicted[member] - 400).max() < 10 and (predicted - y)[~member].std() < 1


@regressors
def test_rare_costs_stay_in_the_mean_and_the_quantiles(kind):
    (X, y, _), (X_new, _, truth) = curved(2000), curved(2000, 1)
    y[::50] += np.random.default_rng(0).normal(3000, 300, 40)
    model = default(kind).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    assert np.median(model.predict_quantiles(X_new, [0.99])) > 2000
    assert rmse(model, X_new, truth) < rmse(HistGradientBoostingRegressor().fit(X, y), X_new, truth)


@pytest.mark.parametrize("kind", [GEMSRegressor, MLPRegressor])
def test_a_high_quantile_lies_among_the_rare_values(kind):
    X, y, _ = curved(2000)
    y[::25] += np.random.default_rng(0).normal(500, 30, 80)
    assert (
        np.median(kind(loss="quantile", quantile=0.99, random_state=0).fit(X, y).predict(X)) > 450
    )


@pytest.mark.parametrize(("rows", "value"), [(1, 1e30), (12, -9999)])
def test_a_median_is_not_swayed_by_far_out_targets(rows, value):
    (X, y, _), (X_new, _, truth) = curved(), curved(2000, 1)
    y[:rows] = value
    assert rmse(GEMSRegressor(loss="quantile", random_state=0).fit(X, y), X_new, truth) < 0.35


@pytest.mark.parametrize("kind", [GEMSClassifier, GEMSRegressor, MLPRegressor])
def test_a_small_group_far_out_in_columns_that_repeat_each_other_is_read(kind):
    rng = np.random.default_rng(0)
    lorry = np.arange(1500) % 50 == 0
    mass = rng.uniform(1, 2, 1500) * np.where(lorry, 30, 1)
    X = np.column_stack([mass, mass * rng.normal(2, 0.05, 1500)])
    y = lorry if kind is GEMSClassifier else np.where(lorry, -5, mass) + rng.normal(0, 0.1, 1500)
    assert kind(random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.98


@regressors
def test_a_difference_that_was_never_negative_may_be(kind):
    X = np.random.default_rng(0).uniform([6, 0], [10, 5], (150, 2))
    assert default(kind).fit(X, X[:, 0] - X[:, 1]).predict([[5, 7]])[0] == pytest.approx(
        -2, abs=0.2
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_hour_has_no_trend(seed):
    rng = np.random.default_rng(seed)
    minutes = rng.integers(8 * 60, 16 * 60, 400)
    y = np.sin(minutes / 150) + rng.normal(0, 0.2, 400)
    model = MLPRegressor(random_state=0).fit([[f"{m // 60}:{m % 60:02}"] for m in minutes], y)
    night = model.predict(pd.DataFrame([f"{hour}:00" for hour in (0, 3, 20, 23)]))
    assert (abs(night - (y.max() + y.min()) / 2) <= np.ptp(y)).all()
