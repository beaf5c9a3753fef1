"""Intervals for rows that are unlike the training rows."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evoens import GEMSRegressor, MLPRegressor
from evoens.model.intervals import Widening
from tests.model.io.exporting import assert_exports_match
from tests.support import REGRESSORS, numbers, quick


def widths(model, X):
    low, high = model.predict_interval(X)
    return high - low


def test_the_formula_against_a_loop():
    rng = np.random.default_rng(0)
    low, high, fill, spans, effects = (
        rng.uniform(0, 1, (5, 3, 1)) + np.c_[[-1, 0, -2, 1, 0]][:, None]
    )
    unit, usual = np.c_[[2, 5]], np.c_[[0.5, 3]]
    widening = Widening(
        np.array([2, 0, 2]), low, high, fill, spans, effects, unit, 0.7, 0.4, 6, usual
    )
    table, (own, disagreement, blanks) = rng.normal(size=(3, 40)), rng.uniform(0, 3, (3, 2, 40))
    table[rng.random(table.shape) < 0.2] = np.nan
    expected = np.empty(own.shape)
    for (output, row), width in np.ndenumerate(own / unit):
        total = blanks[output, row]
        for k, feature in enumerate([2, 0, 2]):
            x = fill[k, 0] if np.isnan(table[feature, row]) else table[feature, row]
            distance = max(low[k, 0] - x, x - high[k, 0], 0) / spans[k, 0]
            total += (effects[k, 0] * distance * (1 + min(distance, 0.4))) ** 2
        drift = 0.7 * width**2 * max(x - high[2, 0], 0)
        total += max(6 * (disagreement[output, row] - usual[output, 0] * width**2), drift)
        expected[output, row] = (width**2 + total) ** 0.5
    assert_allclose(own + widening(own, table, disagreement, blanks), expected * unit)


def test_the_disagreement_against_each_network_alone():
    X, y = numbers(GEMSRegressor, 200)
    model, table = GEMSRegressor(random_state=0).fit(X, y).model_, X.T / 2
    mean, disagreement = model.run(table, {}, True)
    expected = 0.0
    for member, share in zip(model.members, model.shares):
        for network, encoder in zip(member.networks, cycle(member.encoders)):
            alone = replace(member, encoders=(encoder,), networks=(network,))
            expected += share / len(member.networks) * (alone(table) - mean) ** 2
    assert_allclose(disagreement, expected, rtol=0.01, atol=1e-9)


def test_a_corner_without_rows_gets_wider_intervals():
    ratios = []
    for rng in map(np.random.default_rng, range(5)):
        X = rng.uniform(0, 1, (200, 2))
        X = X[~(X > 0.5).all(axis=1)][:100]
        y = rng.normal(np.sin(6 * X.prod(axis=1)) + X[:, 0], 0.02)
        model = GEMSRegressor(random_state=0).fit(X, y)
        corner, dense = rng.uniform(0.65, 0.95, (99, 2)), rng.uniform(0.05, 0.45, (99, 2))
        ratios.append(widths(model, corner).mean() / widths(model, dense).mean())
    assert np.median(ratios) > 3


def test_the_year_month_and_day_beside_their_date_do_no_harm():
    rng = np.random.default_rng(0)
    date, x = pd.date_range("2018-01-01", periods=1460), rng.normal(size=1460)
    X = pd.DataFrame({"year": date.year, "month": date.month, "day": date.day, "at": date, "x": x})
    monthly = rng.normal(0, 2, (4, 13))[date.year - 2018, date.month]
    y = rng.normal(monthly + 3 * x + np.arange(1460) / 100)
    model = GEMSRegressor(random_state=0).fit(X[:1100], y[:1100])
    assert abs(model.predict(X[1100:]) - y[1100:]).mean() < 2 * y.std()
    assert widths(model, X[1100:]).mean() < 1.5 * np.ptp(y)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("n_outputs", [(), (2,)])
def test_the_standard_deviation_is_that_of_the_noise_and_matches_the_interval(kind, n_outputs):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.random.default_rng(1).normal(X[:, 0], 0.5, (*n_outputs, 600)).T
    model = quick(kind).fit(X, y)
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, model.predict(X), atol=1e-12)
    assert_allclose(2 * 1.645 * std, widths(model, X))
    assert std.shape == y.shape and np.median(std) == pytest.approx(0.5, rel=0.15)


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
