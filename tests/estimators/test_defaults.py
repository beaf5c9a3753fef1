"""Defaults on noisy, skewed and dirty tables, beside a plain baseline."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import RidgeCV

from evoens import GEMSRegressor, MLPClassifier, MLPRegressor, SelfAGPRegressor, blend
from tests.support import REGRESSORS, numbers, outputs, quick, target

regressors = pytest.mark.parametrize("kind", REGRESSORS)


def default(kind):
    """SelfAGP's search is shortened; nothing else is."""
    short = {"generations": 2, "population_size": 6} if kind is SelfAGPRegressor else {}
    return kind(random_state=0, **short)


def rmse(model, X, truth):
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2, axis=0))


def curved(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    truth = 10 + 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2
    return X, truth + rng.normal(0, 0.3, n_rows), truth


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("table", ["wide", "log-normal", "missing"])
def test_the_mlp_never_loses_much_to_ridge(table, seed):
    rng = np.random.default_rng(seed)
    X, n = rng.normal(size=(2600, 30 if table == "wide" else 4)), 200 if table == "wide" else 600
    y = X[:, 0] + rng.normal(size=2600)
    y = np.exp(y - X[:, 0] / 2) if table == "log-normal" else y
    X[rng.random(X.shape) < 0.05 * (table == "missing")] = np.nan
    ridge = rmse(RidgeCV().fit(np.nan_to_num(X[:n]), y[:n]), np.nan_to_num(X[n:]), y[n:])
    assert rmse(MLPRegressor(random_state=seed).fit(X[:n], y[:n]), X[n:], y[n:]) < 1.04 * ridge


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sign", "shift"), [(1, 0), (1, -5), (-1, 100)])
def test_the_mlp_beats_ridge_on_a_heavy_tail_wherever_it_starts(sign, shift, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4400, 5))
    y = shift + sign * np.exp(X[:, 0] + X[:, 1] / 2 + 0.6 * rng.normal(size=4400))
    ours, ridge = (
        model.fit(X[:400], y[:400]).score(X[400:], y[400:])
        for model in (MLPRegressor(random_state=seed), RidgeCV())
    )
    assert ours > ridge + 0.15


@regressors
def test_gross_errors_are_discounted_and_named(kind):
    (X, y, _), (X_new, _, truth) = curved(), curved(2000, 1)
    y[5], y[70], y[300] = 100 * y[5], -9999, 1e30
    with pytest.warns(UserWarning, match=r"row 5 .*row 70 \(-9999\), row 300"):
        model = default(kind).fit(X, y)
    assert model.discounted_ == {5: 0, 70: 0, 300: 0} and "rows 5, 70, 300." in model.summary()
    assert rmse(model, X_new, truth) < 0.35


@regressors
def test_a_totals_row_is_found_even_in_a_heavy_tail(kind):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(60, 2))
    y = (X.sum(axis=1) * rng.lognormal(0, 1, 60)).round(2)
    model = quick(kind).fit(np.vstack([X, X.sum(axis=0)]), np.append(y, y.sum()))
    assert model.discounted_ == {60: 0}
    # The total leaves no trace in the scaling. Predictions may differ: the targets do in their last
    # bit, which can send a search another way.
    own, plain = model.model_.target, quick(kind).fit(X, y).model_.target
    assert_allclose([own.centre, own.scale], [plain.centre, plain.scale])


def test_a_blend_discounts_a_gross_error():
    truth, noise, a, b = np.random.default_rng(0).normal(size=(4, 300))
    y, members = truth + 0.2 * noise, {"good": truth + 0.1 * a, "poor": truth + b}
    y[b.argmax()] = 1e4
    mix = blend(members, y, generations=10, random_state=0)
    assert list(mix.discounted_) == [b.argmax()] and mix.weights["good"] > 0.9


@regressors
def test_claims_keep_their_mean_and_are_floored_where_that_helps(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = (rng.random(3000) < 0.08 * np.exp(X[:, 0] / 2)) * rng.lognormal(7, 1.5, 3000)
    model = default(kind).fit(X, y)
    assert not model.discounted_ and model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    assert model.predict(X).min() >= 0
    hinge = np.maximum(X[:, 0] + X[:, 1] ** 2 - 1, 0)
    assert default(kind).fit(X[:600], hinge[:600]).predict(5 * X).min() >= 0


def test_copies_or_a_heavy_weight_do_not_undo_the_other_rows(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 3))
    y = target(kind, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.1, 1600))
    rows, model = np.append(np.arange(600), np.zeros(3000, int)), quick(kind)
    plain = model.fit(X[:600], y[:600]).score(X[600:], y[600:])
    for fit in (X[rows], y[rows]), (X[:600], y[:600], np.where(np.arange(600) < 3, 1e6, 1)):
        assert model.fit(*fit).score(X[600:], y[600:]) > plain - 0.1
    assert (
        model.fit(X[:600], y[:600], rng.lognormal(0, 2, 600)).score(X[600:], y[600:]) > plain - 0.15
    )


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
def test_repeated_measurements_of_a_specimen_do_not_narrow_the_intervals(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2100, 4))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=2100)
    model = default(kind).fit(X[:100].repeat(4, axis=0), rng.normal(y[:100].repeat(4), 0.2))
    low, high = model.predict_interval(X[100:])
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.75


@pytest.mark.parametrize(("slope", "shift"), [(1, 2), (-1, 0)])
def test_a_classifier_follows_a_heavy_stratum_with_a_rule_of_its_own(slope, shift):
    rng = np.random.default_rng(0)
    X, heavy = rng.normal(size=(4000, 2)), np.arange(4000) < 400
    others, own = expit(X[:, 0] - 1), expit(slope * X[:, 0] - 1 + shift)
    y = rng.random(4000) < np.where(heavy, own, others)
    model = MLPClassifier(random_state=0).fit(X, y, np.where(heavy, 27, 1))
    errors = model.predict_proba(X)[:, 1] - (0.75 * own + 0.25 * others)
    assert abs(errors.mean()) < 0.04 and errors.std() < 0.06


@pytest.mark.parametrize(
    ("kind", "n_levels"), [*product(REGRESSORS, [24, 25]), (GEMSRegressor, 200)]
)
def test_a_level_may_have_its_own_slope(kind, n_levels):
    rng = np.random.default_rng(0)
    level, x = rng.integers(n_levels, size=4000), rng.normal(size=4000)
    X = pd.DataFrame({"shop": [f"s{k}" for k in level], "x": x})
    y = rng.normal(size=n_levels)[level] * x + rng.normal(0, 0.1, 4000)
    assert quick(kind).fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.95


@regressors
def test_a_straight_trend_goes_on_and_then_levels_off(kind):
    rng, day = np.random.default_rng(0), np.arange(1000.0)
    X = np.column_stack([day, day % 7])
    truth = 100 - 0.05 * day + 3 * (day % 7 > 4)
    model = default(kind).fit(X[:500], (truth + rng.normal(size=1000))[:500])
    assert rmse(model, X[500:], truth[500:]) < 1
    far = model.predict([[later, 0] for later in (500, 1000, 2000, 3000, 5000, 49_900)])
    assert (np.diff(far) < 1e-9).all() and far[-1] > -50


def test_a_trend_goes_on_in_members_with_a_log_link():
    day = np.arange(1000.0)[:, None]
    y = np.random.default_rng(0).poisson(50 + day[:, 0] / 5)
    model = quick(GEMSRegressor, loss="poisson").fit(day[:500], y[:500])
    assert model.predict(day[-1:])[0] == pytest.approx(250, abs=20)


@regressors
def test_a_curve_that_levels_off_stays_level(kind):
    day = np.arange(500.0)
    y = 20 * (1 - np.exp(-day / 80)) + np.random.default_rng(0).normal(size=500)
    assert default(kind).fit(day[:, None], y).predict([[1500]])[0] == pytest.approx(20, abs=4)


@regressors
def test_a_linear_target_on_skewed_inputs_is_as_good_as_ridge(kind):
    rng = np.random.default_rng(1)
    X = rng.lognormal(0, 1.5, (2600, 4))
    y = X @ [1, 2, 3, 4] + rng.normal(size=2600)
    ours, ridge = (
        rmse(m.fit(X[:600], y[:600]), X[600:], y[600:]) for m in (default(kind), RidgeCV())
    )
    assert ours < 1.1 * ridge


@pytest.mark.parametrize(
    ("kind", "limit"), [(MLPRegressor, 3e-4), (GEMSRegressor, 3e-3), (SelfAGPRegressor, 1e-2)]
)
def test_a_noisy_output_does_not_ruin_the_others(kind, limit):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (1500, 2))
    Y = _outputs(X) + rng.normal(size=(1500, 3)) * [0, 0, 0.4]
    errors = rmse(default(kind).fit(X[:500], Y[:500]), X[500:] * 0.9, _outputs(X[500:] * 0.9))
    assert errors[:2].max() < limit and errors[2] < 0.2


def _outputs(X):
    return np.column_stack([np.sin(X[:, 0]) * X[:, 1], np.cos(X.sum(axis=1)), X.prod(axis=1)])


def test_the_order_of_rows_does_not_matter(kind):
    X, y = numbers(kind, 200)
    order = np.random.default_rng(0).permutation(200)
    assert_array_equal(
        outputs(quick(kind).fit(X, y), X), outputs(quick(kind).fit(X[order], y[order]), X)
    )


def test_a_warm_start_learns_a_wider_range():
    X, wider = np.linspace(0, 1, 100)[:, None], np.linspace(-2, 3, 300)[:, None]
    for sizes in 6, "auto":
        model = MLPRegressor(sizes, warm_start=True, random_state=0).fit(X, X[:, 0] ** 2)
        assert model.fit(wider, wider[:, 0] ** 2 - 1).score(wider, wider[:, 0] ** 2 - 1) > 0.999


def test_twenty_warm_starts_of_ten_steps_are_two_hundred_steps():
    X, _, y = curved(300)
    whole = MLPRegressor((8, 5), max_iter=200, tol=0.0, random_state=0).fit(X, y)
    parts = MLPRegressor((8, 5), max_iter=10, tol=0.0, warm_start=True, random_state=0)
    for _ in range(20):
        parts.fit(X, y)
    assert parts.n_iter_ == whole.n_iter_ == 200
    assert parts.history_["loss"][-1] < 1.3 * whole.history_["loss"][-1]


def test_with_no_time_given_layers_give_way_to_a_linear_model():
    X, y = numbers(MLPRegressor, 500)
    model = MLPRegressor(10, max_time=1e-9).fit(X, y)
    assert model.score(X, y) > 0.85 and "cut short" in model.summary()


def test_a_time_limit_that_is_not_reached_changes_nothing(kind):
    X, y = numbers(kind, 300)
    options = {"n_networks": "auto"} if "GEMS" in kind.__name__ else {}
    free, limited = (quick(kind, max_time=limit, **options).fit(X, y) for limit in (None, 1e4))
    assert_array_equal(outputs(free, X), outputs(limited, X))


def test_with_no_time_a_model_of_very_many_outputs_still_reads_every_column(kind):
    rng = np.random.default_rng(0)
    labels, centres = np.arange(1500) % 100, rng.normal(size=(100, 15))
    X = centres[labels] + rng.normal(0, 0.5, (1500, 15))
    y = X @ centres.T if kind in REGRESSORS else labels
    model = quick(kind, max_time=1e-9).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_an_easy_output_is_fitted_closely_beside_hard_ones():
    X = np.random.default_rng(0).uniform(0.2, 1, (700, 3))
    a, b, c = X.T
    Y = np.column_stack([a * b + c**2, 1 / (a * b), np.hypot(a, c) / b, c / a**3, np.sqrt(b) * c])
    predicted = MLPRegressor(random_state=0).fit(X[:150], Y[:150]).predict(X[150:])
    assert np.median(abs(predicted / Y[150:] - 1)[:, 0]) < 0.01


def test_log_normal_columns_are_learned_across_their_scales():
    """Without asinh tails the error is about 0.4."""

    def error(seed):
        rng = np.random.default_rng(seed)
        logs = rng.normal(size=(2400, 3))
        X, truth = np.exp(2 * logs), logs[:, 0] + logs[:, 1] * np.tanh(logs[:, 2])
        model = MLPRegressor(random_state=0).fit(X[:400], truth[:400] + rng.normal(0, 0.1, 400))
        return np.std(model.predict(X[400:]) - truth[400:])

    assert np.median([error(seed) for seed in range(7)]) < 0.28


def test_sharp_rules_among_columns_of_noise_are_found():
    """Without the trees' cuts the error is about 0.06."""
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(12_000, 20))
    truth = 1.0 * ((X[:, 0] > 0.37) & (X[:, 1] < 0.61)) + (X[:, 2] > 0.83)
    model = GEMSRegressor(random_state=0).fit(X[:2000], truth[:2000] + rng.normal(0, 0.1, 2000))
    assert np.std(model.predict(X[2000:]) - truth[2000:]) < 0.05
