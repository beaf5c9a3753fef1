import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from evoens.nn import passes
from evoens.nn.activations import NAMES
from evoens.nn.network import Network, count_weights, uniform_layers
from evoens.nn.objective import Objective, TrainingRows
from evoens.nn.systems import Cholesky, Dual, Primal
from tests import naive

layers = st.lists(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map(tuple), max_size=3)


def problem(hidden, n_inputs, n_outputs, n_rows, softmax, seed=0, **options):
    rng, sizes = np.random.default_rng(seed), (n_inputs, *map(len, hidden), n_outputs)
    targets = rng.normal(size=(n_outputs, n_rows))
    targets = (targets == targets.max(axis=0)) * 1.0 if softmax else targets
    rows = TrainingRows(rng.normal(size=(n_inputs, n_rows)), targets, rng.uniform(0.5, 2, n_rows))
    weights = 0.6 * rng.normal(size=count_weights(sizes))
    return (
        Objective(hidden, rows, softmax, **options),
        rows,
        weights,
        lambda w: Network.from_weights(hidden, sizes, w),
    )


@st.composite
def problems(draw):
    softmax = draw(st.booleans())
    sizes = draw(st.integers(0, 3)), draw(st.integers(1 + softmax, 4)), draw(st.integers(1, 5))
    return problem(tuple(draw(layers)), *sizes, softmax, draw(st.integers(0, 99)))


def symmetric(upper):
    return np.triu(upper) + np.triu(upper, 1).T


@given(problems())
def test_forward_loss_and_gradient_match_the_obvious_ones(case):
    objective, rows, weights, network = case
    expected = [naive.forward(network(weights), x) for x in rows.inputs.T]
    assert_allclose(network(weights)(rows.inputs).T, expected, atol=1e-12)
    loss, gradient = objective.evaluate(weights)
    assert_allclose(loss, naive.loss(network(weights), rows, objective.softmax), rtol=1e-11)
    slopes = naive.derivative(lambda w: naive.loss(network(w), rows, objective.softmax), weights)
    assert_allclose(gradient, slopes, atol=1e-6)


@given(problems())
def test_jacobian_and_curvature_match_finite_differences(case):
    objective, rows, weights, network = case
    expected = 0.0
    for x, weight in zip(rows.inputs.T, rows.row_weights):
        slopes = naive.derivative(lambda w, x=x: naive.forward(network(w), x), weights)
        p = naive.softmax(naive.forward(network(weights), x))
        metric = np.diag(p) - np.outer(p, p) if objective.softmax else np.eye(len(p))
        expected = expected + weight * slopes @ metric @ slopes.T
    jacobian = objective.jacobian(weights, rows)
    assert jacobian.shape == (len(weights), objective.n_residuals)
    assert_allclose(jacobian @ jacobian.T, expected, atol=1e-6)
    assert_allclose(symmetric(objective.curvature(weights, rows)[0]), expected, atol=1e-6)


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("softmax", [False, True])
def test_sums_over_blocks_tiles_and_calls_equal_one_product(softmax, float32, monkeypatch):
    hidden = uniform_layers((5, 3), "tanh")
    objective, rows, weights, _ = problem(hidden, 30, 3, 1100, softmax, float32=float32)
    whole = objective.evaluate(weights)
    for name in "_WORK_PER_CALL", "_WORK_PER_SHARD", "_MIN_ROWS":
        monkeypatch.setattr(passes, name, 1)
    monkeypatch.setattr(passes, "_shards", passes._shards.__wrapped__)
    jacobian = objective.jacobian(weights, rows)
    objective.curvature(weights + 1, rows)  # Nothing of an earlier sum may remain.
    upper, trace = objective.curvature(weights, rows)
    curvature = symmetric(upper)
    assert trace == pytest.approx(curvature.trace())
    assert_allclose(curvature, jacobian @ jacobian.T, atol=1e-2 if float32 else 1e-9)
    for part, expected in zip(objective.evaluate(weights), whole):
        assert_allclose(part, expected, atol=1e-9)


def test_an_anchor_pairs_new_errors_with_the_old_jacobian():
    objective, rows, anchor, network = problem(uniform_layers((3,), "sine"), 2, 2, 9, False)
    errors = (network(anchor + 0.3)(rows.inputs) - rows.targets) * np.sqrt(rows.row_weights)
    expected = objective.jacobian(anchor, rows) @ errors.ravel()
    assert_allclose(objective.evaluate(anchor + 0.3, anchor)[1], expected, atol=1e-12)


def test_a_sample_of_the_sure_rows_gives_nearly_the_whole_curvature():
    objective, rows, weights, _ = problem((), 2, 2, 5000, True)
    weights = np.array([8.0, 3.0, 0.0, -8.0, -3.0, 0.0])
    assert len(objective._curved_rows(weights).row_weights) < 2000
    whole = Primal(objective.curvature(weights, rows)[0], False).determined(np.full(6, 5.0))
    assert_allclose(objective.system(weights, 1.0).determined(np.full(6, 5.0)), whole, atol=0.02)


def test_with_many_classes_a_sample_of_all_rows_gives_nearly_the_same_step():
    objective, rows, weights, _ = problem((), 4, 20, 5000, True)
    assert len(objective._curved_rows(weights).row_weights) < 200
    at = np.full(len(weights), 50.0), 0.0, objective.evaluate(weights)[1]
    whole = Primal(objective.curvature(weights, rows)[0], False).solve(*at)
    gap = objective.system(weights, 1.0).solve(*at) - whole
    assert np.linalg.norm(gap) < 0.25 * np.linalg.norm(whole)


@pytest.mark.parametrize(("single", "tolerance"), [(False, 1e-10), (True, 1e-3)])
def test_primal_and_dual_solve_the_same_system(single, tolerance):
    rng = np.random.default_rng(0)
    jacobian, diagonal, vector = (
        rng.normal(size=(12, 5)),
        rng.uniform(0.1, 2, 12),
        rng.normal(size=12),
    )
    inverse = np.linalg.inv(jacobian @ jacobian.T + np.diag(diagonal))
    for system in (
        Primal(np.triu(jacobian @ jacobian.T), single),
        Dual(jacobian, single),
    ):
        assert_allclose(
            system.solve(diagonal - 0.05, 0.05, vector), inverse @ vector, atol=tolerance
        )
        assert_allclose(system.solve_again(diagonal), inverse @ diagonal, atol=tolerance)
        assert_allclose(
            system.determined(diagonal), 1 - diagonal * inverse.diagonal(), atol=tolerance
        )


def test_an_indefinite_matrix_is_not_factored():
    cholesky = Cholesky(np.array([[1.0, 2.0], [0.0, 1.0]]), False)
    assert cholesky.solve(np.zeros(2), 0.0, np.ones(2)) is None
    assert cholesky.inverse(np.zeros(2)) is None


def test_weights_of_the_wrong_length_never_reach_a_kernel():
    objective, _, weights, _ = problem((), 2, 1, 4, False)
    with pytest.raises(ValueError, match="Expected 3 weights"):
        objective.loss(weights[:2])
