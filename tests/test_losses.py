import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import huber
from sklearn import linear_model, metrics

from evoens import GEMSRegressor, MLPRegressor
from evoens.data.reading import read_sample
from evoens.losses import CrossEntropy
from evoens.nn.network import Network
from evoens.nn.objective import Reweighted, TrainingRows
from evoens.options import RegressionOptions
from evoens.stacking.task import FitArguments, Task
from tests import naive
from tests.support import CLASSIFIERS, REGRESSORS, quick

LOSSES = {
    "squared_error": ({}, metrics.root_mean_squared_error),
    "absolute_error": ({}, metrics.mean_absolute_error),
    "huber": ({}, None),
    "quantile": ({"quantile": 0.8}, lambda *a, **k: metrics.mean_pinball_loss(*a, alpha=0.8, **k)),
    "poisson": ({}, metrics.mean_poisson_deviance),
    "gamma": ({}, metrics.mean_gamma_deviance),
    "tweedie": ({"power": 1.3}, lambda *a, **k: metrics.mean_tweedie_deviance(*a, power=1.3, **k)),
}


def problem(name):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), 7.0 * (rng.poisson(2, 40) + (name == "gamma"))
    options = RegressionOptions(loss=name, **LOSSES[name][0])
    task = Task.of(FitArguments(X, y), read_sample(X, y), options, merge=False)
    return task.loss, task.sample, y, 0.4 * rng.normal(size=(1, 40)), rng.uniform(1, 2, 40)


@pytest.mark.parametrize("name", LOSSES)
def test_the_reported_loss_is_scikit_learns(name):
    loss, sample, y, scores, weights = problem(name)
    outputs = loss.link(scores)
    predicted = outputs[0] * y.std() + y.mean()
    reported = loss.reported(np.average(loss.error(outputs, sample.targets)[0], weights=weights))
    if name == "huber":
        expected = np.average(huber(loss.delta[0] * y.std(), predicted - y), weights=weights)
    else:
        expected = LOSSES[name][1](y, predicted, sample_weight=weights)
    assert reported == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_curvature_and_best_constant(name):
    loss, sample, _, scores, weights = problem(name)

    def slope(function, targets):
        return (function(scores + 1e-6, targets) - function(scores - 1e-6, targets)) / 2e-6

    targets = sample.targets
    assert_allclose(loss.gradient(scores, targets), slope(loss.value, targets), atol=1e-6)
    assert (loss.curvature(scores, targets) > 0).all()
    if name not in ("absolute_error", "quantile"):  # The expectation is where y is its mean.
        expected = loss.link(scores)
        assert_allclose(loss.curvature(scores, expected), slope(loss.gradient, expected), rtol=1e-5)

    def total(score):
        return loss.value(np.full(scores.shape, score), targets)[0] @ weights

    [best] = loss.best_constant(targets, weights)
    assert total(best) <= minimize_scalar(total, bounds=(-3, 3)).fun + 1e-9


def test_cross_entropy_trains_on_log_loss_and_reports_the_brier_score():
    rng, loss = np.random.default_rng(0), CrossEntropy()
    y, scores = np.arange(30) % 3, rng.normal(size=(3, 30))
    targets, chances = np.eye(3)[:, y], loss.link(scores)
    assert loss.value(scores, targets).sum() / 30 == pytest.approx(metrics.log_loss(y, chances.T))
    brier = sum(metrics.brier_score_loss(targets[k], chances[k]) for k in range(3))
    assert loss.reported(loss.error(chances, targets).sum() / 30) == pytest.approx(brier)
    slopes = naive.derivative(lambda s: loss.value(s.reshape(3, 30), targets).sum(), scores.ravel())
    assert_allclose(loss.gradient(scores, targets).ravel(), slopes.ravel(), atol=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_the_reweighted_objective_has_the_losss_gradient_and_curvature(name):
    loss, sample, _, _, weights = problem(name)
    rng, hidden = np.random.default_rng(1), (("tanh",) * 3,)
    start, rows = (
        Network.random(hidden, 2, np.zeros(2), rng),
        TrainingRows(sample.table, sample.targets[[0, 0]], weights),
    )
    if loss.link.name == "log":
        start, rows = (
            Network.random(hidden, 2, np.zeros(1), rng),
            rows._replace(targets=sample.targets),
        )
    objective = Reweighted(hidden, rows, loss, False, lambda: False)
    objective.precisions = factors = rng.uniform(1, 3, len(rows.targets))

    def scores(w):
        return Network.from_weights(hidden, start.sizes, w)(rows.inputs)

    def total(w):
        return factors @ loss.value(scores(w), rows.targets) @ weights

    value, gradient = objective.evaluate(w := start.weights)
    assert value == pytest.approx(total(w))
    assert_allclose(gradient, naive.derivative(total, w).ravel(), atol=1e-5)
    jacobian = naive.derivative(lambda w: scores(w).ravel(), w)
    curved = (loss.curvature(scores(w), rows.targets) * weights * factors[:, None]).ravel()
    expected = np.linalg.solve((jacobian * curved) @ jacobian.T + np.eye(len(w)), gradient)
    assert_allclose(
        objective.system(w, 1.0).solve(np.ones(len(w)), 0.0, gradient), expected, atol=1e-5
    )


def test_a_linear_network_with_a_log_link_is_a_poisson_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y = rng.poisson(np.exp(1 + X @ [0.4, -0.2]))
    ours = MLPRegressor((), loss="poisson", regularization=0.0, tol=0.0).fit(X, y)
    theirs = linear_model.PoissonRegressor(alpha=0, tol=1e-10).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({"loss": "quantile", "quantile": 0.9}, np.log(10)),
        ({"loss": "absolute_error"}, np.log(2)),
        ({"loss": "gamma"}, 1),
        ({"loss": "tweedie"}, 1),
    ],
    ids=lambda value: value["loss"] if isinstance(value, dict) else "",
)
def test_each_loss_estimates_its_own_statistic(kind, options, factor):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    mean = 50 * np.exp(X[:, 0])
    model = quick(kind, **options).fit(X[:2000], mean[:2000] * rng.exponential(size=2000))
    ratios = model.predict(X[2000:]) / (factor * mean[2000:])
    assert np.quantile(ratios, [0.2, 0.8]) == pytest.approx([1, 1], abs=0.25)


def test_huber_ignores_how_far_the_far_rows_lie():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1))
    y = 2 * X[:, 0] + rng.normal(size=1000) + (rng.random(1000) < 0.15) * rng.exponential(20, 1000)
    assert (
        abs(quick(GEMSRegressor, loss="huber").fit(X, y).predict([[0]])[0]) < 0.6 < y.mean() - 1.5
    )


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_target_outside_the_domain_names_its_row(kind):
    X, y = np.arange(20.0)[:, None], np.arange(20.0)
    with pytest.raises(ValueError, match=r"'gamma' needs targets above 0.*row 0"):
        quick(kind, loss="gamma").fit(X, y)
    with pytest.raises(ValueError, match=r"'poisson'.*-7 in row 7"):
        quick(kind, loss="poisson").fit(X, np.where(y == 7, -y, y))
    assert "Poisson deviance" in quick(GEMSRegressor, loss="poisson").fit(X, y).summary()


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_class_weights_move_the_probabilities(kind):
    X, y = (
        np.random.default_rng(0).normal(size=(600, 1)),
        np.where(np.arange(600) < 60, "rare", "usual"),
    )
    for class_weight, expected in (None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25):
        model = quick(kind, class_weight=class_weight).fit(X, y)
        assert model.predict_proba(X)[:, 0].mean() == pytest.approx(expected, abs=0.04)
    with pytest.raises(ValueError, match=r"class_weight must be.*'rare'"):
        quick(kind, class_weight={"Rare": 3}).fit(X, y)


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
def test_a_log_link_fits_a_falling_curve_without_noise_and_stays_positive(kind):
    t = np.linspace(0, 10, 200)[:, None]
    for y in np.exp(-t[:, 0] / 8), 11 - t[:, 0]:
        model = quick(kind, loss="gamma").fit(t, y)
        assert model.score(t, y) > 0.99 and model.predict([[12], [25]]).min() > 0
