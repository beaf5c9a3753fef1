"""Each operation against plain NumPy, and its gradient against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evoens.model.interpreter import Interpreter, gradients
from evoens.nn.activations import ACTIVATIONS
from evoens.operations import interpolate, variable

MATRIX = np.array([[1.0, -2.0, 0.5], [0.0, 3.0, 1.0]])
FORMULAS = ACTIVATIONS | {
    "arithmetic": lambda x: (x[[0]] - 2 * x) / (3 + abs(x)) + -x[[2, 1, 1]],
    "clip": lambda x: np.minimum(np.maximum(x, MATRIX[:1].T), x[[0]] + 1),
    "curves": lambda x: np.log(2 + np.cos(x)) * np.arcsinh(x) + np.expm1(x) + np.floor(x),
    "choice": lambda x: np.where(x[[0]] >= 0.3, x, np.where(x < x[[1]], 2 * x, 1.0)),
    "equal": lambda x: np.where(np.floor(x) == 0, x**3, np.where(x != x[[0]], np.square(x), 0.0)),
    "softmax": lambda x: np.exp(x - x.max(axis=0)) / np.exp(x).sum(axis=0),
    "layer": lambda x: np.concatenate([np.tanh(MATRIX @ x + MATRIX[:, :1]), x[1:]]),
}


def check(lowered, plain):
    x, cells = variable(3), np.random.default_rng(0).normal(size=(3, 50))
    output = lowered(x)
    assert_allclose(Interpreter([x], [output])(cells)[0], plain(cells), atol=1e-12)
    seed, seeds = variable(output.width), np.random.default_rng(1).normal(size=(output.width, 50))
    [gradient] = Interpreter([x, seed], gradients(output, seed, [x]))(cells, seeds)
    steps = 1e-6 * np.eye(3)[:, :, None]
    rises = [(seeds * (plain(cells + step) - plain(cells - step))).sum(axis=0) for step in steps]
    assert_allclose(gradient, np.array(rises) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("name", FORMULAS)
def test_numpy_code_lowers_to_what_it_computes(name):
    check(FORMULAS[name], FORMULAS[name])


def test_curves_interpolate_as_numpy_does():
    knots = [[-1.0, 0.0, 0.0, 0.7], [0.3], [-5.0, 5.0]]
    values = [np.random.default_rng(2).normal(size=(len(own), 2)) for own in knots]

    def plain(x):
        return np.array([np.interp(r, k, h) for r, k, v in zip(x, knots, values) for h in v.T])

    check(lambda x: interpolate(x, knots, values), plain)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (np.cbrt, "np.cbrt is not among"),
        (lambda x: (x < 0) & (x > 1), "Nest np.where"),
        (lambda x: x if x[[0]] == 0 else -x, "np.where"),
        (lambda x: interpolate(x[[0]], [[1, 0]], [[0, 1]]), "ascending"),
        (np.median, "np.median is not among"),
        (lambda x: x + np.ones(3), r"\(width, 1\)"),
        (lambda x: np.ones((2, 2)) @ x, "3 matrix columns"),
    ],
)
def test_what_has_no_operation_is_refused_by_name(formula, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        formula(variable(3))
