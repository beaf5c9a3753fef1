import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.pipeline import make_pipeline

from evoens import GEMSRegressor, MLPRegressor, SelfAGPRegressor, blend, load
from evoens.data.folds import WeightedRows
from evoens.data.reading import read_sample
from evoens.stacking.intervals import calibrate_intervals
from tests.support import REGRESSORS, numbers, quick


def prices(n_rows, seed):
    """The noise is skewed, grows with the price, and depends on a column that the mean does not."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    mean, spread = 100 * np.exp(2 * X[:, 0]), 0.25 * np.exp(X[:, 1])
    return X, mean * np.exp(spread * rng.normal(size=n_rows) - spread**2 / 2), mean


def by_fifths(values, key):
    return [part.mean() for part in np.array_split(values[np.argsort(key)], 5)]


# GEMS has its defaults: two folds' wide networks miss the mean in opposite ways, which only their
# out-of-fold errors show, and so overstate the spread.
@pytest.mark.parametrize(
    "model",
    [
        quick(MLPRegressor),
        GEMSRegressor(random_state=0),
        quick(SelfAGPRegressor),
        MLPRegressor(6, random_state=0),
    ],
    ids=str,
)
def test_every_kind_of_row_is_covered_also_after_loading(model, tmp_path):
    (X, y, _), (X_new, y_new, mean) = prices(2500, 0), prices(10_000, 1)
    model.fit(X, y).save(tmp_path / "model")
    low, high = load(tmp_path / "model").predict_interval(X_new)
    inside, predicted = (low <= y_new) & (y_new <= high), model.predict(X_new)
    # The folds' models err more than the final one, so the least noisy rows are covered most often.
    for key in predicted, X_new[:, 1]:
        assert_allclose(by_fifths(inside, key), 0.91, atol=0.07)
    assert inside.mean() == pytest.approx(0.9, abs=0.045)
    for cause in X_new[:, 0], X_new[:, 1]:
        narrowest, *_, widest = by_fifths(high - low, cause)
        assert widest > 2 * narrowest
    assert low[predicted >= 0].min() >= 0
    assert np.mean(high - predicted) > 1.1 * np.mean(predicted - low)

    levels = [0.95, 0.05, 0.5, 0.49]
    quantiles = model.predict_quantiles(X_new, levels)
    assert_allclose((y_new[:, None] < quantiles[:, :2]).mean(axis=0), levels[:2], atol=0.03)
    # Rows are dense at the median, so it is judged by its value, as the prediction is.
    median = mean * np.exp(-((0.25 * np.exp(X_new[:, 1])) ** 2) / 2)
    assert np.median(abs(quantiles[:, 2] / median - 1)) < 0.1
    assert_allclose(quantiles[:, :2].T, [high, low])
    assert_array_equal(np.sort(quantiles, axis=1), quantiles[:, [1, 3, 2, 0]])


def test_a_blends_intervals_follow_the_prediction():
    (_, y, mean), (_, y_new, new) = prices(2500, 0), prices(10_000, 1)
    mix = blend([mean, 1.1 * mean], y, generations=5, random_state=0)
    low, high = mix.predict_interval([new, 1.1 * new])
    assert_allclose(by_fifths((low <= y_new) & (y_new <= high), new), 0.9, atol=0.04)
    assert mix.predict_quantiles([new, new], [0.1, 0.9]).shape == (10_000, 2)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_coverage_that_the_rows_cannot_support_is_refused(kind):
    X, y, _ = prices(30, 0)
    model = quick(kind).fit(X, y)
    with pytest.raises(ValueError, match=r"coverage must be at most 0.967.*30 held-out rows"):
        model.predict_interval(X, 0.999)
    with pytest.raises(ValueError, match="quantiles must be"):
        model.predict_quantiles(X, [0.5, 0.001])


def test_few_rows_still_cover_on_average():
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        y, new = rng.normal(size=30), rng.normal(size=500)
        low, high = blend([0 * y], y, generations=1).predict_interval([0 * new])
        covered.append(np.mean((low <= new) & (new <= high)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.025)


def test_an_mlp_with_given_layers_has_honest_intervals_or_none():
    rng, covered = np.random.default_rng(0), []
    for _ in range(6):  # Coverage is a promise on average: 300 rows fix it only to about 0.02.
        X = rng.normal(size=(3300, 4))
        y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=3300)
        low, high = MLPRegressor(20, random_state=0).fit(X[:300], y[:300]).predict_interval(X[300:])
        covered.append(np.mean((low < y[300:]) & (y[300:] < high)))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)
    for decay, groups in (0.0, None), ("bayesian", np.arange(300) // 10):
        model = MLPRegressor(20, regularization=decay, max_iter=30, random_state=0)
        with pytest.raises(ValueError, match="validation_fraction"):
            model.fit(X[:300], y[:300], groups=groups).predict_interval(X)


def test_a_blend_of_amounts_has_no_negative_end():
    rng = np.random.default_rng(0)
    mean = rng.lognormal(size=500)
    mix = blend([mean], (mean + rng.normal(size=500)).clip(0), generations=1)
    assert mix.predict_interval([mean])[0].min() == 0


def test_a_blend_has_a_standard_deviation():
    rng = np.random.default_rng(0)
    mean = rng.normal(size=2000)
    mix = blend([mean], rng.normal(mean, 3), generations=1)
    predicted, std = mix.predict([mean], return_std=True)
    assert_allclose(predicted, mix.predict([mean]))
    assert np.median(std) == pytest.approx(3, rel=0.1)


def calibration(X, y, predicted):
    sample = read_sample(X, y)
    rows = WeightedRows(sample.used, sample.row_weights)
    fitted = calibrate_intervals(sample, rows, sample.target.encode(predicted))
    return lambda new, levels, table: fitted(new, levels, fitted.spread(new[None], table))


@pytest.mark.parametrize(("unit", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_the_rounded_table_serves_any_scale_of_y(unit, shift):
    X, y, mean = prices(1000, 0)
    levels, moved = np.array([0.3, 0.95]), unit * mean + shift
    plain = calibration(X, y, mean)(mean, levels, X.T)
    scaled = calibration(X, unit * y + shift, moved)(moved, levels, X.T)
    assert_allclose((scaled - shift) / unit, plain, rtol=1e-4)


def test_a_far_out_cell_does_not_blow_up_its_interval():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, (3000, 1))
    y = rng.normal(size=3000) * np.minimum(X[:, 0], 5) ** 0.5
    [[high]] = calibration(X, y, 0 * y)(np.zeros(1), np.array([0.95]), X.max(keepdims=True))
    assert high < 10 * 1.645 * 5**0.5


def test_a_pipeline_routes_return_std():
    X, y = numbers(MLPRegressor)
    with config_context(enable_metadata_routing=True):
        model = quick(MLPRegressor).set_predict_request(return_std=True)
        piped = make_pipeline("passthrough", model).fit(X, y).predict(X, return_std=True)
    assert_allclose(piped, model.predict(X, return_std=True))
