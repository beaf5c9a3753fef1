import numpy as np
import pytest
from numpy.testing import assert_allclose

from evoens import losses
from evoens.nn import embedding_kernels, wide_kernels
from evoens.nn.activations import ACTIVATIONS
from evoens.nn.wide_layers import Layers, Matrices
from evoens.nn.wide_training import (
    Batches,
    Tables,
    Trainer,
    category_column,
    number_column,
    resample_rows,
)
from evoens.runtime.compiling import kernel
from tests import naive
from tests.support import printed, python

SLOTS = 7, 4, 40, 3  # A curve, a category, one with more levels than a batch has rows, a curve.
LOG = losses.Link("log", np.full(3, -0.5))
STILL = 100  # After so many steps, the next ones do not update the whitenings.

multiply = kernel(wide_kernels.multiply.py_func)


def make_trainer(width=4, widths=(32, 16), loss=None, limit=100.0):
    rng, columns, positions = np.random.default_rng(0), [], []
    for j, n_slots in enumerate(SLOTS):
        column = category_column(np.full(n_slots, 1 / n_slots), 100, width, rng)
        cells = rng.integers(n_slots, size=16)
        if j in (0, 3):
            line, jumps = rng.random((2, n_slots - 1))
            column = number_column(column, 100, line, jumps, 0.5, 0.3, rng)
            cells = cells + rng.random(16) * (cells > 0) * (cells < n_slots - 1)
        columns.append(column)
        positions.append(cells)
    tables = Tables(np.column_stack(positions).astype("f4"), columns, rng.uniform(0.5, 2, 4))
    layers = Layers(4 * width, list(widths), np.zeros(3), 16, rng)
    layers.weights[-1] *= 10
    targets = np.eye(3)[:, rng.integers(3, size=16)]
    mask = (2 * rng.integers(2, size=16 * widths[-1])).astype("f4")
    return Trainer(tables, layers, targets, loss or losses.SquaredError(), limit), targets, mask


def step(trainer, mask, done=STILL, fraction=0.0, rate=0.1):
    """On all 16 rows. At a learning rate of 0 it only differentiates."""
    trainer.run(done, np.arange(16)[None], np.array([fraction]), np.zeros(1, int), mask, rate)


@pytest.mark.parametrize(
    "shape", [(16, 16, 16), (32, 7, 48), (8, 33, 64), (48, 16, 80), (16, 5, 112)]
)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_product(shape, transposed, dtype):
    n, k, m = shape
    a, b, out = matrices = Matrices([(k, n) if transposed else (n, k), (k, m), (n, m)], dtype)
    matrices.flat[:] = np.random.default_rng(0).normal(size=len(matrices.flat))
    multiply(a, b, out, transposed)
    expected = (a.T if transposed else a).astype(float) @ b
    assert_allclose(out, expected, atol=1000 * np.finfo(dtype).eps)


def test_a_monotone_networks_kernels():
    rng = np.random.default_rng(0)
    vectors, scratch = rng.normal(size=(9, 8)).astype("f4"), np.zeros(72, "f4")
    expected, curves = vectors.copy(), vectors[2:7]
    lows = np.minimum.accumulate(curves[::-1])[::-1]
    expected[2:7] = (np.maximum.accumulate(curves) + lows) / 2
    kernel(embedding_kernels.make_rising.py_func)(vectors.ravel(), scratch, 2, 7)
    assert (vectors == expected).all() and not scratch.any()

    z = rng.normal(size=50).astype("f4")
    values, slopes, rectifier = z.copy(), 0 * z, ACTIVATIONS["smooth_relu"]
    kernel(wide_kernels._rectify.py_func)(values, slopes)
    assert_allclose(values, rectifier(z), atol=1e-6)
    assert_allclose(slopes, np.diag(naive.derivative(rectifier, z.astype(float))), atol=1e-5)

    bounds = np.array([[0, 0, 0, -np.inf], [np.inf, np.inf, np.inf, 0]], "f4")
    weights, gradient = np.array([[0, 0, -1, 0], [1, -1, 1, -1]], "f4")
    kernel(wide_kernels.hold.py_func)(weights, gradient, bounds)
    kernel(wide_kernels.clip.py_func)(weights, bounds)
    assert gradient.tolist() == [0, -1, 1, 0] and not weights.any()


def test_product_on_a_processor_without_wide_vectors(tmp_path):
    code = """
import numpy as np
from evoens.runtime.compiling import kernel
from evoens.nn.wide_kernels import multiply
product = kernel(multiply.py_func)
for dtype in "f4", "f8":
    errors = []
    for n in 16, 32, 48, 112:
        a, b, out = np.random.default_rng(0).normal(size=(3, n, n)).astype(dtype)
        product(a, b, out, True)
        errors.append(np.abs(out - a.T @ b).max())
    print(max(errors))
"""
    env = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    single, double = map(float, printed(python(code, env=env)).split())
    assert single < 1e-4 and double < 1e-12


def test_cells_are_located_between_their_knots():
    knots = [np.array([0.0]), np.arange(5.0), np.array([-4e307, -1, 0.5, 3, 7, 9, 4e307])]
    cells = np.tile([np.nan, -1.7e308, -1, 0, 0.2, 2, 3, 4, 8.5, 1e307, 1.7e308], (3, 1))
    positions, joined = np.empty(cells.T.shape), np.concatenate([np.r_[0, own] for own in knots])
    embedding_kernels.locate(cells, np.array([0, 2, 8, 16]), joined, positions)
    for own, x, found in zip(knots, cells, positions.T):
        expected = np.interp(x[1:], own, np.arange(len(own)) + 1)
        assert_allclose(found, np.r_[0, expected], rtol=1e-14)


@pytest.mark.parametrize(
    ("width", "widths", "loss"),
    [
        (1, [16], losses.SquaredError()),
        (2, [32, 16], losses.CrossEntropy()),
        (4, [16, 48, 32], losses.Pinball(0.8)),
        (8, [16, 16], losses.Huber(np.array([[0.1], [0.5], [2.0]]))),
        (8, [16], losses.Tweedie(1.5, link=LOG)),
    ],
)
def test_passes_match_the_obvious_scores_and_their_finite_differences(width, widths, loss):
    trainer, targets, mask = make_trainer(width, widths, loss)
    tables, layers = trainer.tables, trainer.layers
    step(trainer, mask)

    def scores(cells, *matrices):
        inputs = np.zeros(layers.values[0].shape)
        inputs[:, -1], inputs[:, : 4 * width] = 1, cells
        return naive.gated_scores(matrices, inputs, mask.reshape(16, -1))[:, :3].T

    cells = naive.looked_up(
        tables.positions, tables.starts, tables.vectors[:, :width], tables.scales
    )
    point, rng = [a.astype(float) for a in (cells, *layers.weights)], np.random.default_rng(1)
    assert_allclose(layers.values[-1][:, :3].T, scores(*point), atol=1e-4)
    for k, gradient in enumerate([layers.deltas[0][:, : 4 * width], *layers.gradient]):
        for direction in rng.normal(size=(3, *gradient.shape)):
            up, down = (
                loss.value(scores(*point[:k], point[k] + h * direction, *point[k + 1 :]), targets)
                for h in (1e-6, -1e-6)
            )
            slope = (up - down).sum() / 2e-6
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-3, abs=1e-3)


def test_extreme_derivatives_are_cut_off_or_flushed():
    trainer, _, mask = make_trainer(loss=losses.CrossEntropy(), limit=0.25)
    trainer.layers.weights[-1][-1, :3] = 1e30, -1e30, 0
    step(trainer, mask)
    assert set(trainer.layers.deltas[-1][:, :3].ravel()) == {0.25, -0.25, 0}


def test_layers_take_adams_steps_along_whitened_gradients_and_keep_a_running_mean():
    trainer, _, mask = make_trainer()
    layers = trainer.layers
    step(trainer, mask, done=0)
    for number in 3, 5, STILL:
        before = [
            [matrix.astype(float) for matrix in matrices]
            for matrices in (layers.weights, layers.means, layers.squares, layers.averaged)
        ]
        step(trainer, mask, number - 1, fraction=0.5, rate=0.2)
        for k, (w, mean, square, averaged) in enumerate(zip(*before)):
            whitened = layers.whitenings[k].astype(float) @ layers.gradient[k]
            mean += (1 - wide_kernels.MOMENTUM) * (whitened - mean)
            square += (whitened**2 - square) / min(number, wide_kernels.SQUARE_WINDOW)
            w[:-1] *= 1 - 0.1 * wide_kernels.WEIGHT_DECAY
            rate = 0.1 * np.sqrt(96 / (len(w) if k else 96) * 16 / 64)
            w -= rate * mean / np.sqrt(square + 1e-10)
            assert_allclose(layers.weights[k], w, atol=2e-3)
            share = min(1, 1 / (wide_kernels.AVERAGE_WINDOW * number))
            assert_allclose(layers.averaged[k], averaged + share * (w - averaged), atol=2e-3)


def test_bases_stay_orthonormal_and_whitenings_approach_the_inverse_root_of_the_covariance():
    trainer, _, mask = make_trainer()
    layers = trainer.layers
    for _ in range(300):
        step(trainer, mask, wide_kernels.WHITENING_INTERVAL - 1)
    for values, basis, whitening in zip(layers.values, layers.bases, layers.whitenings):
        assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-4)
        eigenvalues, vectors = np.linalg.eigh(values.T.astype(float) @ values)
        roots = np.sqrt(eigenvalues / eigenvalues.mean() + 0.01)
        assert_allclose(whitening, vectors / roots @ vectors.T, atol=0.01)


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_tables_move_by_their_gains(width):
    trainer, _, mask = make_trainer(width)
    tables, layers = trainer.tables, trainer.layers
    vectors, scales = tables.vectors[:-1, :width].copy(), tables.scales.copy()
    step(trainer, mask, done=0, fraction=0.5)
    deltas, inputs = (
        m[0][:, : 4 * width].reshape(16, 4, -1) for m in (layers.deltas, layers.values)
    )
    for j, n_slots in enumerate(SLOTS):
        slots = slice(tables.starts[j], tables.starts[j + 1])
        nearness = (1 - abs(tables.positions[:, j] - np.arange(n_slots)[:, None])).clip(0)
        gradient, gains = nearness @ deltas[:, j], tables.gains[slots, :4]
        steps = gains[:, [embedding_kernels.OWN]] * gradient
        if j in (0, 3):
            steps[1:] = naive.curve_step(gradient[1:], gains[1:])
        vectors[slots] -= (
            0.5 * wide_kernels.TABLE_RATE * steps / np.sqrt((deltas[:, j] ** 2).sum() / width)
        )
    scales *= np.exp(-0.05 * wide_kernels.SCALE_RATE * np.sign((deltas * inputs).sum(axis=(0, 2))))
    assert_allclose(tables.vectors[:-1, :width], vectors, atol=1e-5)
    assert_allclose(tables.scales, scales, rtol=1e-5)
    assert not tables.vectors[:, width:].any() and not tables.gradient[: tables.vectors.size].any()


def test_rows_are_drawn_as_often_as_they_weigh():
    rng = np.random.default_rng(0)
    weights = rng.random(50)
    counts = np.bincount(resample_rows(weights, 1000, rng), minlength=50)
    assert np.abs(counts - 1000 * weights / weights.sum()).max() < 1
    stream = Batches(np.ones(64), 16, rng)
    epochs = np.concatenate([stream.take(count) for count in (3, 8, 1)]).reshape(3, 64)
    assert (np.sort(epochs) == np.arange(64)).all() and len(np.unique(epochs, axis=0)) == 3
