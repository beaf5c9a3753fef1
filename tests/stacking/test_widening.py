"""Intervals beyond the training rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evoens import GEMSRegressor, MLPRegressor
from evoens.model.intervals import Widening
from tests.model.io.exporting import assert_exports_match
from tests.support import REGRESSORS, quick


def widths(model, X):
    low, high = model.predict_interval(X)
    return high - low


def test_the_formula_against_a_loop():
    rng = np.random.default_rng(0)
    low, high, fill, spans, effects = (
        rng.uniform(0, 1, (5, 3, 1)) + np.c_[[-1, 0, -2, 1, 0]][:, None]
    )
    widening = Widening(np.array([2, 0, 2]), low, high, fill, spans, effects, np.c_[[2, 5]], 0.7)
    table, own = rng.normal(size=(3, 40)), rng.uniform(0, 3, (2, 40))
    table[rng.random(table.shape) < 0.2] = np.nan
    expected = np.empty(own.shape)
    for (output, row), width in np.ndenumerate(own):
        total = 0.0
        for k, feature in enumerate([2, 0, 2]):
            x = fill[k, 0] if np.isnan(table[feature, row]) else table[feature, row]
            distance = max(low[k, 0] - x, x - high[k, 0], 0) / spans[k, 0]
            total += ([2, 5][output] * effects[k, 0] * distance * (1 + distance)) ** 2
        expected[output, row] = (width**2 * (1 + 0.7 * max(x - high[2, 0], 0)) + total) ** 0.5
    assert_allclose(own + widening(own, table), expected)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_surrogate_is_sharp_inside_and_covers_the_truth_outside(kind):
    def truth(X):
        return X[:, 0] ** 2 * X[:, 1] + X[:, 2]

    X = np.random.default_rng(0).uniform(1, 2, (300, 3))
    model = quick(kind).fit(X, truth(X))
    rows = np.outer([1.5, 2.2, 3, 4], np.ones(3))
    low, high = model.predict_interval(rows)
    assert high[0] - low[0] < 0.1 * np.ptp(truth(X)) and (np.diff(high - low) > 0).all()
    assert ((low < truth(rows)) & (truth(rows) < high))[1:].all()


def test_each_column_widens_by_its_effect_on_either_side():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(-1, 1, (500, 3)), np.ones(500)])
    model = MLPRegressor(random_state=0).fit(X, rng.normal(np.sin(2 * X[:, :2]) @ [5, 1], 0.3))
    inside = widths(model, [[0, 0, 0, 1]])
    for side in -1, 1:
        strong, weak, none, constant = widths(model, [0, 0, 0, 1] + 3 * side * np.eye(4)) / inside
        assert strong > 3 * weak > 9 and 1 < none < weak / 2
        assert constant == pytest.approx(1, rel=1e-12)


def test_a_new_level_or_a_first_missing_cell_widens_and_a_usual_one_does_not():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(["a", "b"], 400), "x": rng.normal(size=400)})
    y = 10 * (X["shop"] == "a") + 5 * X["x"] + rng.normal(size=400)
    X.loc[0, "shop"], X.loc[1, "x"] = "once", np.nan
    X["z"] = np.where(rng.random(400) < 0.3, np.nan, rng.normal(size=400))
    rows = pd.DataFrame({"shop": list("acaa"), "x": [0, 0, np.nan, 0], "z": [0, 0, 0, np.nan]})
    usual, new, first, again = widths(MLPRegressor(random_state=0).fit(X, y), rows)
    assert min(new, first) > 2 * usual and again < 1.5 * usual


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_any_scale_and_any_distance_give_ordered_finite_quantiles(unit):
    X = np.random.default_rng(0).uniform(1, 2, (100, 2))
    model = quick(GEMSRegressor).fit(X * unit, np.sin(3 * X) * unit)
    quantiles = model.predict_quantiles([[1.7e308, -1.7e308], [0, 0]], [0.1, 0.5, 0.9])
    assert np.isfinite(quantiles).all() and (np.diff(quantiles, axis=1) > 0).all()


def test_exports_widen_alike_for_several_outputs(tmp_path):
    X = np.random.default_rng(0).uniform(1, 2, (100, 2))
    model = quick(MLPRegressor).fit(X, np.column_stack([np.sin(3 * X), np.ones(100)]))
    assert_exports_match(model, np.array([[1.5, 9], [np.nan, 1.2], [-1e9, 1.5]]), tmp_path)


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
@pytest.mark.filterwarnings("ignore:Every cell is missing")
def test_a_first_missing_cell_is_covered_where_two_columns_cancel(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1)) + rng.normal(0, 0.1, (1000, 2))
    y = rng.normal(X[:, 0] - X[:, 1], 0.02)
    low, high = quick(kind).fit(X[:500], y[:500]).predict_interval(X[500:] * [np.nan, 1])
    assert np.mean((low <= y[500:]) & (y[500:] <= high)) > 0.8
