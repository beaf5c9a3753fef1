import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares, lsq_linear, minimize

from evoens.losses import CrossEntropy, SquaredError
from evoens.nn.network import Network
from evoens.nn.objective import TrainingRows
from evoens.nn.solver import Damping, Solver, Stop
from evoens.nn.systems import Primal
from evoens.nn.training import Settings, train
from tests import naive


class Residuals:
    """Any least-squares problem: the solver knows nothing of networks."""

    def __init__(self, function):
        self.function = function

    @np.errstate(all="ignore")
    def evaluate(self, weights, anchor=None):
        errors = self.function(weights)
        return errors @ errors / 2, naive.derivative(
            self.function, weights if anchor is None else anchor
        ) @ errors

    def system(self, weights, typical_diagonal):
        jacobian = naive.derivative(self.function, weights)
        return Primal(jacobian @ jacobian.T, False)


def solved(function, start, **options):
    solver = Solver(Residuals(function), np.array(start), **options)
    for _ in range(300):
        if not solver.step():
            break
    return solver.weights


def rosenbrock(w):
    return np.array([10 * (w[1] - w[0] ** 2), 1 - w[0]])


def beale(w):
    return np.array([1.5, 2.25, 2.625]) - w[0] * (1 - w[1] ** np.arange(1, 4))


@pytest.mark.parametrize(
    "options", [{}, {"accelerate": False}, {"damping": Damping(1e-3, 0.1, 10, False)}]
)
@pytest.mark.parametrize(
    ("function", "start", "minimum"), [(rosenbrock, [-1.2, 1], [1, 1]), (beale, [1.0, 1], [3, 0.5])]
)
def test_known_minima(function, start, minimum, options):
    assert_allclose(solved(function, start, **options), minimum, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_with_bounds_it_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    matrix, y = rng.normal(size=(30, 8)) + rng.normal(size=(30, 1)), rng.normal(size=30)
    bounds = np.array(
        [[0, 0, 0, -np.inf, -np.inf, -np.inf, 0, -0.1], [*[np.inf] * 4, 0, 0, 0, 0.1]]
    )
    found = solved(lambda w: matrix @ w - y, np.zeros(8), bounds=bounds)
    expected = lsq_linear(np.delete(matrix, 6, 1), y, np.delete(bounds, 6, 1), "bvls").x
    assert_allclose(found, np.insert(expected, 6, 0), atol=1e-6)


def test_a_curve_fit_agrees_with_scipy():
    t = np.linspace(0, 3, 40)
    y = 2 * np.exp(-1.3 * t) + 0.5 + 0.05 * np.random.default_rng(0).normal(size=40)

    def errors(w):
        return w[0] * np.exp(w[1] * t) + w[2] - y

    expected = least_squares(errors, [1, -1, 0], method="lm", xtol=1e-14, ftol=1e-14).x
    assert_allclose(solved(errors, [1.0, -1, 0]), expected, atol=1e-6)


def test_singular_systems_and_overflowing_steps_are_only_rejected():
    bold = Damping(1e-14)
    assert solved(
        lambda w: np.array([1e3 * (w.sum() - 1)]), [3.0, 4.0], damping=bold
    ).sum() == pytest.approx(1)
    assert solved(lambda w: np.exp(w) - 1, [-8.0], damping=bold) == pytest.approx(0, abs=1e-7)


def test_a_step_and_its_gain_match_the_textbook():
    start, decay, damping = np.array([4.0, 1.5]), np.array([0.5, 2.0]), 30.0

    def penalised(w):
        return (beale(w) @ beale(w) + w @ (decay * w)) / 2

    jacobian, slope = naive.derivative(beale, start), naive.derivative(penalised, start)
    curvature = jacobian @ jacobian.T + np.diag(decay)
    step = -np.linalg.solve(curvature + damping * np.eye(2), slope)
    gained = penalised(start) - penalised(start + step)
    share = gained / -(slope @ step + step @ curvature @ step / 2)
    assert 0.5 < share < 1  # So that the damping depends on it.

    solver = Solver(Residuals(beale), start, decay, Damping(damping, 0.0), accelerate=False)
    assert solver.step()
    assert_allclose(solver.weights, start + step, rtol=1e-6)
    assert solver.gain == pytest.approx(gained / penalised(start), rel=1e-5)
    assert solver.damping == pytest.approx(damping * (1 - (2 * share - 1) ** 3), rel=1e-4)


def linear_rows(n_rows, n_inputs, noise=0.3):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(n_inputs, n_rows))
    targets = rng.normal(size=(1, n_inputs)) @ inputs + noise * rng.normal(size=n_rows)
    return TrainingRows(inputs, targets, np.ones(n_rows)), Network(
        (), (np.zeros((1, n_inputs + 1)),)
    )


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(50, 4), (6, 20)])
def test_weight_decay_on_a_linear_network_is_ridge_regression(n_rows, n_inputs):
    rows, start = linear_rows(n_rows, n_inputs)
    design = np.vstack([rows.inputs, np.ones(n_rows)])
    ridge = np.linalg.inv(design @ design.T + 2 * np.eye(n_inputs + 1))
    trained = train(start, rows, SquaredError(), Settings(regularization=2.0, tol=0), measure=True)
    assert_allclose(trained.network.weights, ridge @ design @ rows.targets[0], atol=1e-6)
    assert trained.effective_parameters == pytest.approx(
        np.trace(ridge @ design @ design.T), rel=1e-4
    )
    assert trained.stop == Stop.NO_DESCENT


def test_softmax_regression_agrees_with_scipy():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3, 40))
    noisy = inputs + rng.normal(size=inputs.shape)
    rows = TrainingRows(inputs, (noisy == noisy.max(axis=0)) * 1.0, np.ones(40))
    expected = minimize(
        lambda w: naive.loss(Network((), (w.reshape(3, 4),)), rows, True) + w @ w / 2, np.zeros(12)
    ).x
    trained = train(Network((), (np.zeros((3, 4)),)), rows, CrossEntropy(), Settings(1.0, tol=0))
    assert_allclose(trained.network.weights, expected, atol=1e-4)


def test_the_evidence_reaches_mackays_fixed_point():
    rows, start = linear_rows(200, 30, noise=2.0)
    trained = train(start, rows, SquaredError(), Settings(tol=1e-9, max_iter=300), measure=True)
    slopes, design = trained.network.weights[:-1], np.vstack([rows.inputs, np.ones(200)])
    gamma = (
        1
        - trained.checkpoint.decay
        * np.linalg.inv(design @ design.T + np.diag(trained.checkpoint.decay)).diagonal()
    )
    noise = ((trained.network(rows.inputs) - rows.targets) ** 2).sum() / (200 - gamma.sum())
    assert trained.effective_parameters == pytest.approx(gamma.sum(), rel=1e-3)
    assert trained.checkpoint.decay[0] == pytest.approx(
        noise * gamma[:-1].sum() / (slopes @ slopes), rel=0.06
    )
