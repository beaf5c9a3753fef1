"""Compiled passes through a wide network's dense layers, and Adam's step on whitened gradients.

Most arguments hold one matrix for each layer, end to end in a flat array. With n = sizes[l] and m =
sizes[l + 1]:

- `values`, the activations' `slopes`, and `deltas`, which are the loss's derivatives with respect
  to the units' sums, are (batch, n).
- `weights`, their `gradient` and Adam's moments are (n, m). The last value of every row is 1, so
  the last row of weights holds the biases.
- A `basis` of eigenvectors of the inputs' covariance, and its `whitening` matrix, are (n, n).
"""

import math
from typing import cast

import numpy as np

from evoens.compiling import subroutine
from evoens.compiling.arrays import part
from evoens.nn.products import multiplier
from evoens.nn.wide.intrinsics import transpose_tile

Array = np.ndarray
f32 = np.float32

MOMENTUM = 0.75  # Adam's beta1.
WEIGHT_DECAY = 0.02  # As in AdamW: a step shrinks the weights by this times the learning rate.
TINY = f32(1e-12)  # No gradient is smaller, so that no moment decays into the slow subnormals.
_EPSILON = f32(1e-10)  # Adam's, under the square root.
_RIDGE = 1e-2  # This fraction of the mean eigenvalue is added, in case a covariance is singular.
_COVARIANCE_KEPT = f32(0.9)  # One batch gives a noisy covariance, so earlier ones still count.

# Numba would compile a function anew for each literal argument, and a Python float would turn
# float32 arithmetic into float64.
_PLAIN, _TRANSPOSED = cast(tuple[bool, bool], (np.False_, np.True_))
_ZERO, _HALF, _ONE, _TWO = f32(0), f32(0.5), f32(1), f32(2)
_multiply = multiplier(8)


@subroutine()
def multiply(a: Array, b: Array, out: Array, transposed: bool) -> None:
    """out = a b, or a' b if `transposed`. The inner dimension is len(b), even if a has more."""
    _multiply(a, (1, a.shape[1]) if transposed else (a.shape[1], 1), b, out, out.shape[1])


@subroutine()
def _transpose(matrix: Array, out: Array) -> None:
    for i in range(0, len(matrix), 8):
        for j in range(0, len(out), 8):
            transpose_tile(matrix, out, i, j)


@subroutine(reorder_sums=True)
def mix(out: Array, kept: np.float32, factor: np.float32, other: Array) -> None:
    """out = kept out + factor other. `other` may be longer."""
    for i in range(len(out)):
        out[i] = kept * out[i] + factor * other[i]


@subroutine()
def _scale(values: Array, factors: Array) -> None:
    for i in range(len(values)):
        values[i] *= factors[i]


@subroutine(reorder_sums=True)
def _dot(a: Array, b: Array) -> np.float32:
    total = _ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@subroutine(reorder_sums=True)
def _activate(values: Array, slopes: Array) -> None:
    """Apply the gated unit z (1 + z / sqrt(z^2 + 2)) / 2 in place, and write its derivative to
    `slopes`."""
    for i in range(len(values)):
        z = values[i]
        r = _ONE / math.sqrt(z * z + _TWO)
        gate = _HALF + _HALF * z * r
        values[i], slopes[i] = z * gate, gate + z * r * r * r


@subroutine(reorder_sums=True)
def _rectify(values: Array, slopes: Array) -> None:
    """The smooth rectifier (z + sqrt(z^2 + 1 / 4)) / 2, which never falls, and its derivative."""
    for i in range(len(values)):
        root = math.sqrt(values[i] * values[i] + _HALF * _HALF)
        values[i] = _HALF * (values[i] + root)
        slopes[i] = values[i] / root


@subroutine()
def forward(
    sizes: Array, batch: int, weights: Array, values: Array, slopes: Array, mask: Array,
    monotone: bool,
) -> None:  # fmt: skip
    """Fill `values` and `slopes` from the first layer's values.

    The last hidden layer is multiplied by `mask`, unless that is empty. A `monotone` network has
    rectifiers in place of gated units.
    """
    below = part(values, 0, batch, sizes[0])
    w = v = 0  # Where the layer starts in the weights, and in the values.
    for layer in range(1, len(sizes)):
        n, m = sizes[layer - 1], sizes[layer]
        v += batch * n
        sums = part(values, v, batch, m)
        for i in range(batch):  # The last unit of each row below is the constant 1.
            below[i, n - 1] = 1
            slopes[v - 1 - i * n] = 0
        multiply(below, part(weights, w, n, m), sums, _PLAIN)
        if layer < len(sizes) - 1:
            units, unit_slopes = part(sums, 0, sums.size), part(slopes, v, sums.size)
            if monotone:
                _rectify(units, unit_slopes)
            else:
                _activate(units, unit_slopes)
            if layer == len(sizes) - 2 and len(mask):
                _scale(units, mask)
                _scale(unit_slopes, mask)
        below = sums
        w += n * m


@subroutine()
def backward(
    sizes: Array, batch: int, weights: Array, values: Array, slopes: Array, deltas: Array,
    gradient: Array, scratch: Array, n_outputs: int,
) -> None:  # fmt: skip
    """Fill `gradient`, and `deltas` from the last layer's, which are 0 beyond `n_outputs`."""
    w, v = len(weights), len(values) - batch * sizes[-1]
    for layer in range(len(sizes) - 1, 0, -1):
        n, m = sizes[layer - 1], sizes[layer]
        above, transposed = part(deltas, v, batch, m), part(scratch, 0, m, n)
        w, v = w - n * m, v - batch * n
        multiply(part(values, v, batch, n), above, part(gradient, w, n, m), _TRANSPOSED)
        _transpose(part(weights, w, n, m), transposed)
        used = part(transposed, 0, n_outputs if layer == len(sizes) - 1 else m, n)
        multiply(above, used, part(deltas, v, batch, n), _PLAIN)
        if layer > 1:  # The inputs have no activation.
            _scale(part(deltas, v, batch * n), part(slopes, v, batch * n))


@subroutine(reorder_sums=True)
def descend(
    weights: Array, gradient: Array, whitening: Array, means: Array, squares: Array, scratch: Array,
    rate: np.float32, kept: np.float32, square_rate: np.float32,
) -> None:  # fmt: skip
    """One layer's step of Adam, along the gradient times `whitening`.

    Weight decay multiplies all but the biases by `kept`. `square_rate` is Adam's 1 - beta2.
    """
    n, m = gradient.shape
    multiply(whitening, gradient, part(scratch, 0, n, m), _PLAIN)
    first_bias = (n - 1) * m
    for i in range(n * m):
        g = scratch[i] + TINY
        mean = means[i] = means[i] + f32(1 - MOMENTUM) * (g - means[i])
        square = squares[i] = squares[i] + square_rate * (g * g - squares[i])
        decayed = weights[i] * (kept if i < first_bias else _ONE)
        weights[i] = decayed - rate * mean / math.sqrt(square + _EPSILON)


@subroutine()
def hold(weights: Array, gradient: Array, bounds: Array) -> None:
    """Clear the gradient where it presses a weight against one of its `bounds` (2, weights), or
    whitening would pass that pressure on to other weights."""
    lows, highs = bounds[0], bounds[1]
    for i in range(len(lows)):
        bound = lows[i] if gradient[i] > 0 else highs[i]
        gradient[i] = _ZERO if weights[i] == bound else gradient[i]


@subroutine()
def clip(weights: Array, bounds: Array) -> None:
    """Clip the weights to their `bounds` (2, weights), which are empty unless the network is
    monotone."""
    lows, highs = bounds[0], bounds[1]
    for i in range(len(lows)):
        weights[i] = min(max(weights[i], lows[i]), highs[i])


@subroutine()
def update_whitening(
    values: Array, covariance: Array, basis: Array, whitening: Array, scratch: Array
) -> None:
    """Move `basis` towards the eigenvectors of the inputs' covariance C, by one round of orthogonal
    iteration, and set `whitening` to about (C / mean eigenvalue + ridge)^(-1/2).

    `scratch` has room for two matrices.
    """
    n = len(basis)
    products, rows = part(scratch, 0, n, n), part(scratch, n * n, n, n)
    multiply(values, values, products, _TRANSPOSED)
    mix(covariance, _COVARIANCE_KEPT, _ONE, scratch)
    multiply(basis, part(covariance, 0, n, n), products, _PLAIN)
    eigenvalues, mean = whitening[0], _ZERO
    for i in range(n):
        eigenvalues[i] = _dot(products[i], basis[i])
        mean += eigenvalues[i] / f32(n)
    for i in range(n):  # The rows of basis (C / mean + ridge), largest eigenvalue first.
        largest = 0
        for k in range(n):
            if eigenvalues[k] > eigenvalues[largest]:
                largest = k
        eigenvalues[largest] = -np.inf
        mix(products[largest], _ONE / mean, f32(_RIDGE), basis[largest])
        for k in range(n):
            rows[i, k] = products[largest, k]
    for i in range(n):  # Gram-Schmidt. The length that is left of a row is its eigenvalue.
        length = math.sqrt(_dot(rows[i], rows[i]))
        mix(basis[i], _ZERO, _ONE / length, rows[i])
        for k in range(i + 1, n):
            mix(rows[k], _ONE, -_dot(basis[i], rows[k]), basis[i])
        mix(rows[i], _ZERO, _ONE / math.sqrt(length), basis[i])
    multiply(basis, rows, whitening, _TRANSPOSED)
