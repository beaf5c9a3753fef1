"""The two entry points for a whole wide network: `score` predicts, and `train` takes Adam's steps.

Both look up the columns' vectors by `table_kernels`, and run the dense layers by `layer_kernels`.
Those two modules describe the arrays. Kernels allocate nothing, hence the many arguments.
"""

import math

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.compiling.arrays import part
from evoens.losses import MAX_LOG
from evoens.nn.wide import layer_kernels as layers
from evoens.nn.wide import table_kernels as tables

Array = np.ndarray
f32 = np.float32

LINKS = ("identity", "softmax", "log")
SOFTMAX, LOG = LINKS.index("softmax"), LINKS.index("log")
SQUARE_WINDOW = 33  # Steps over which squared gradients are averaged: Adam's beta2 is 0.97.
WHITENING_INTERVAL = 64  # Being expensive, updates come at steps 1, 2, 4, ..., then this often.
AVERAGE_WINDOW = 0.05  # The running mean of the weights spans this fraction of the steps so far.
TABLE_RATE = 0.045  # The peak learning rate of the columns' vectors.
SCALE_RATE = 0.07  # The peak learning rate of the logarithms of the columns' scales.


@kernel
def score(
    batches: Array, positions: Array, starts: Array, width: int, vectors: Array, scales: Array,
    sizes: Array, weights: Array, values: Array, slopes: Array, scores: Array, monotone: bool,
) -> None:  # fmt: skip
    """Fill `scores` (outputs, rows) for the rows in `batches`, whose end may be padding."""
    last = part(values, len(values) - batches.shape[1] * sizes[-1], batches.shape[1], sizes[-1])
    for b in range(len(batches)):
        rows = batches[b]
        tables.look_up(positions, rows, starts, vectors, scales, width, values, sizes[0])
        layers.forward(sizes, len(rows), weights, values, slopes, part(values, 0, 0), monotone)
        first = b * len(rows)
        for o in range(len(scores)):
            for i in range(min(len(rows), scores.shape[1] - first)):
                scores[o, first + i] = last[i, o]


@subroutine()
def _loss_gradient(
    scores: Array, targets: Array, link: int, shape: float, bounds: Array, out: Array
) -> None:
    """The loss's gradient with respect to one row's scores, as `losses.Slope` describes it."""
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
        out[o] = gradient if abs(gradient) > layers.TINY else 0.0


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

    The arguments come in four groups. `Trainer.run` gives the first line: `schedule` has each
    step's learning rate as a fraction of the peak `rate`, and a step's dropout is the `mask` from
    the step's entry in `offsets` on. `targets` to `bounds` describe the loss. `positions` to
    `rising` are `Tables.state`, and the rest are `Layers.state`.

    `table` holds the vectors and then the columns' scales. Only a monotone network has any `limits`
    (2, weights), and any columns whose curves are `rising`.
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

        tables.look_up(positions, rows, starts, table, scales, width, values, sizes[0])
        layers.forward(sizes, batch, weights, values, slopes, dropout, limits.size > 0)
        for i in range(batch):
            _loss_gradient(scores[i], targets[rows[i]], link, shape, bounds, last[i])
        layers.backward(sizes, batch, weights, values, slopes, deltas, gradient, scratch, n_outputs)
        layers.hold(weights, gradient, limits)

        v = w = q = 0  # Where the layer starts in the values, the weights and the bases.
        for layer in range(len(rates)):
            n, m = sizes[layer], sizes[layer + 1]
            basis, whitening = part(bases, q, n, n), part(whitenings, q, n, n)
            mean, square = part(means, w, n * m), part(squares, w, n * m)
            if number % WHITENING_INTERVAL == 0 or WHITENING_INTERVAL % number == 0:
                inputs, covariance = part(values, v, batch, n), part(covariances, q, n * n)
                layers.update_whitening(inputs, covariance, basis, whitening, scratch)
            layers.descend(
                part(weights, w, n * m), part(gradient, w, n, m), whitening, mean, square,
                scratch, f32(fraction * rate * rates[layer]),
                f32(1 - fraction * rate * layers.WEIGHT_DECAY), f32(square_rate),
            )  # fmt: skip
            v, w, q = v + batch * n, w + n * m, q + n * n
        tables.descend(
            positions, rows, starts, table, scales, width, values, deltas, sizes[0], table_gradient,
            ordered, gains, moments, fraction * TABLE_RATE, fraction * SCALE_RATE, square_rate,
        )  # fmt: skip
        layers.clip(weights, limits)
        for j in rising:
            tables.make_rising(table, table_gradient, starts[j] + 1, starts[j + 1])

        # To save time, the running means are updated only four times per window.
        window = AVERAGE_WINDOW * number
        if number - averaged_at > window / 4 or step == n_steps - 1:
            share = f32(min(1.0, (number - averaged_at) / window))
            layers.mix(mean_table, f32(1) - share, share, table)
            layers.mix(mean_weights, f32(1) - share, share, weights)
            averaged_at = number
