"""Compiled scoring and training steps of a wide network.

Most arguments hold one matrix for each layer, end to end in a flat array. With n = sizes[l] and m =
sizes[l + 1]:

- `values`, the activations' `slopes`, and `deltas`, which are the loss's derivatives with respect
  to the units' sums, are (batch, n).
- `weights`, their `gradient` and Adam's moments are (n, m). The last value of every row is 1, so
  the last row of weights holds the biases.
- A `basis` of eigenvectors of the inputs' covariance, and its `whitening` matrix, are (n, n).

The first layer's values are one learned vector of `width` numbers for each column of the data,
times that column's scale. `embedding_kernels.look_up` writes them, from each cell's place in its
column's table (`positions`) and from where each table begins (`starts`).

`part(array, start, *shape)` is a view of that shape, from a flat position on. Kernels allocate
nothing, hence the many arguments.
"""

import math
from typing import cast

import numpy as np

from evoens.losses import MAX_LOG
from evoens.nn import embedding_kernels
from evoens.nn.intrinsics import multiplier, transpose_tile
from evoens.runtime.compiling import kernel, part, subroutine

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
_multiply = multiplier(tallest=8)  # A matrix product. It reads `a` by (row step, column step).

LINKS = ("identity", "softmax", "log")
SOFTMAX, LOG = LINKS.index("softmax"), LINKS.index("log")
SQUARE_WINDOW = 33  # Steps over which squared gradients are averaged: Adam's beta2 is 0.97.
WHITENING_INTERVAL = 64  # Being expensive, updates come at steps 1, 2, 4, ..., then this often.
AVERAGE_WINDOW = 0.05  # The running mean of the weights spans this fraction of the steps so far.
TABLE_RATE = 0.045  # The peak learning rate of the columns' vectors.
SCALE_RATE = 0.07  # The peak learning rate of the logarithms of the columns' scales.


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
            slopes[v - 1 - i * n] = 0  # The constants' slopes, counted back from the last row.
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
    """Backpropagate: fill `gradient` and `deltas`, given the last layer's deltas, which are 0
    beyond `n_outputs`. `w` and `v` are offsets as in `forward`."""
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

    `scratch` has room for two matrices. The rows of `basis` are the eigenvectors.
    """
    n = len(basis)
    products, rows = part(scratch, 0, n, n), part(scratch, n * n, n, n)
    multiply(values, values, products, _TRANSPOSED)
    mix(covariance, _COVARIANCE_KEPT, _ONE, scratch)  # `scratch` starts with `products`.
    multiply(basis, part(covariance, 0, n, n), products, _PLAIN)
    eigenvalues, mean = whitening[0], _ZERO  # `whitening` is scratch until the last line.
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
    multiply(basis, rows, whitening, _TRANSPOSED)  # basis' diag(eigenvalues^-1/2) basis


@kernel
def score(
    batches: Array, positions: Array, starts: Array, width: int, vectors: Array, scales: Array,
    sizes: Array, weights: Array, values: Array, slopes: Array, scores: Array, monotone: bool,
) -> None:  # fmt: skip
    """Fill `scores` (outputs, rows) for the rows in `batches`, whose end may be padding."""
    last = part(values, len(values) - batches.shape[1] * sizes[-1], batches.shape[1], sizes[-1])
    for b in range(len(batches)):
        rows = batches[b]
        embedding_kernels.look_up(positions, rows, starts, vectors, scales, width, values, sizes[0])
        forward(sizes, len(rows), weights, values, slopes, part(values, 0, 0), monotone)
        first = b * len(rows)
        for o in range(len(scores)):
            for i in range(min(len(rows), scores.shape[1] - first)):
                scores[o, first + i] = last[i, o]


@subroutine()
def _loss_gradient(
    scores: Array, targets: Array, link: int, shape: float, bounds: Array, out: Array
) -> None:
    """The loss's gradient with respect to one row's scores s, for its targets t.

    It is softmax(s) - t, or exp(shape s) (exp(s) - t) with the log link, or else shape (s - t). It
    is clipped to `bounds` (2, outputs).
    """
    highest, total = scores[0], f32(0)
    if link == SOFTMAX:
        for o in range(len(targets)):
            highest = scores[o] if scores[o] > highest else highest
        for o in range(len(targets)):
            out[o] = math.exp(scores[o] - highest)
            total += out[o]
    for o in range(len(targets)):
        if link == SOFTMAX:
            gradient = out[o] / total - targets[o]
        elif link == LOG:
            clipped = min(max(scores[o], -MAX_LOG), MAX_LOG)
            gradient = math.exp(shape * clipped) * (math.exp(clipped) - targets[o])
        else:
            gradient = shape * (scores[o] - targets[o])
        gradient = min(max(gradient, bounds[0, o]), bounds[1, o])
        out[o] = gradient if abs(gradient) > TINY else 0.0


@kernel
def train(
    done: int, batches: Array, schedule: Array, offsets: Array, mask: Array, rate: float,
    targets: Array, link: int, shape: float, bounds: Array,
    positions: Array, starts: Array, width: int, table: Array, mean_table: Array,
    table_gradient: Array, ordered: Array, gains: Array, moments: Array, rising: Array,
    sizes: Array, weights: Array, mean_weights: Array, gradient: Array, means: Array,
    squares: Array, values: Array, slopes: Array, deltas: Array, bases: Array, covariances: Array,
    whitenings: Array, scratch: Array, rates: Array, limits: Array,
) -> None:  # fmt: skip
    """After `done` steps, take one step for each of `batches`, which holds row numbers.

    - `schedule` has each step's learning rate as a fraction of the peak `rate`, and `rates` has a
      further factor for each layer. A step's dropout is the `mask` from `offsets[step]` on.
    - `targets` (rows, outputs), `link`, `shape` and `bounds` are as in `_loss_gradient`.
    - `table` holds the columns' vectors and then their scales. `ordered` flags the number columns.
      `table_gradient`, `gains` and `moments` are only passed on, as the state of that table's Adam.
    - `means` and `squares` are Adam's moments for the dense layers' `weights`.
    - `mean_table` and `mean_weights` are running means over the steps, and become the model.
    - Only a monotone network has any `limits` (2, weights), and any columns whose curves are
      `rising`.
    """
    n_steps, batch = batches.shape
    n_outputs = targets.shape[1]
    scales = part(table, len(table) - len(ordered), len(ordered))
    top = len(values) - batch * sizes[-1]
    scores, last = part(values, top, batch, sizes[-1]), part(deltas, top, batch, sizes[-1])
    averaged_at = done
    for step in range(n_steps):
        rows, fraction = batches[step], schedule[step]
        number = done + step + 1
        square_rate = 1 / min(number, SQUARE_WINDOW)
        dropout = part(mask, offsets[step], batch * sizes[-2])

        # Compute the batch's gradient.
        embedding_kernels.look_up(positions, rows, starts, table, scales, width, values, sizes[0])
        forward(sizes, batch, weights, values, slopes, dropout, limits.size > 0)
        for i in range(batch):
            _loss_gradient(scores[i], targets[rows[i]], link, shape, bounds, last[i])
        backward(sizes, batch, weights, values, slopes, deltas, gradient, scratch, n_outputs)
        hold(weights, gradient, limits)

        # Step each dense layer, then the columns' vectors, and then restore monotonicity.
        v = w = q = 0  # Where the layer starts in the values, the weights and the bases.
        for layer in range(len(rates)):
            n, m = sizes[layer], sizes[layer + 1]
            basis, whitening = part(bases, q, n, n), part(whitenings, q, n, n)
            mean, square = part(means, w, n * m), part(squares, w, n * m)
            if number % WHITENING_INTERVAL == 0 or WHITENING_INTERVAL % number == 0:
                inputs, covariance = part(values, v, batch, n), part(covariances, q, n * n)
                update_whitening(inputs, covariance, basis, whitening, scratch)
            descend(
                part(weights, w, n * m), part(gradient, w, n, m), whitening, mean, square,
                scratch, f32(fraction * rate * rates[layer]),
                f32(1 - fraction * rate * WEIGHT_DECAY), f32(square_rate),
            )  # fmt: skip
            v, w, q = v + batch * n, w + n * m, q + n * n
        embedding_kernels.descend(
            positions, rows, starts, table, scales, width, values, deltas, sizes[0], table_gradient,
            ordered, gains, moments, fraction * TABLE_RATE, fraction * SCALE_RATE, square_rate,
        )  # fmt: skip
        clip(weights, limits)
        for j in rising:  # A column's first vector is for missing values, and is not on its curve.
            embedding_kernels.make_rising(table, table_gradient, starts[j] + 1, starts[j + 1])

        # To save time, the running means are updated only four times per window.
        window = AVERAGE_WINDOW * number
        if number - averaged_at > window / 4 or step == n_steps - 1:
            share = f32(min(1.0, (number - averaged_at) / window))
            mix(mean_table, f32(1) - share, share, table)
            mix(mean_weights, f32(1) - share, share, weights)
            averaged_at = number
