"""A wide network as a whole: its scores, and a run of training steps."""

import math

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.compiling.arrays import part
from evoens.nn.wide import layer_kernels as layers
from evoens.nn.wide import table_kernels as tables

Array = np.ndarray
f32 = np.float32

LINKS = ("identity", "softmax", "log")
SOFTMAX, LOG = 1, 2
MEMORY = 33  # The steps over which squared gradients are averaged.
TURNS = 64  # The bases turn after 1, 2, 4, ... steps, and then once in this many.
TRAIL = 0.05  # The mean of the weights is over about this share of the steps so far.
TABLE_RATE, SCALE_RATE = 0.03, 0.05


@kernel
def score(
    batches: Array, positions: Array, starts: Array, width: int, vectors: Array, scales: Array,
    sizes: Array, weights: Array, values: Array, slopes: Array, scores: Array,
) -> None:  # fmt: skip
    """Fill `scores` (outputs, rows) for the rows in `batches`, of which the last may be spare."""
    last = part(values, len(values) - batches.shape[1] * sizes[-1], batches.shape[1], sizes[-1])
    for b in range(len(batches)):
        rows = batches[b]
        tables.look_up(positions, rows, starts, vectors, scales, width, values, sizes[0])
        layers.forward(sizes, len(rows), weights, values, slopes, part(values, 0, 0))
        first = b * len(rows)
        for o in range(len(scores)):
            for i in range(min(len(rows), scores.shape[1] - first)):
                scores[o, first + i] = last[i, o]


@subroutine()
def _pull(
    scores: Array, targets: Array, link: int, shape: float, bounds: Array, out: Array
) -> None:
    """One row's derivatives, as `Slope` describes them."""
    highest, total = scores[0], f32(0)
    if link == SOFTMAX:
        for o in range(len(targets)):
            highest = scores[o] if scores[o] > highest else highest
        for o in range(len(targets)):
            out[o] = math.exp(scores[o] - highest)
            total += out[o]
    for o in range(len(targets)):
        if link == SOFTMAX:
            pull = out[o] / total - targets[o]
        elif link == LOG:
            held = min(max(scores[o], -30.0), 30.0)
            pull = math.exp(shape * held) * (math.exp(held) - targets[o])
        else:
            pull = shape * (scores[o] - targets[o])
        pull = min(max(pull, bounds[0, o]), bounds[1, o])
        out[o] = pull if abs(pull) > layers.TINY else 0.0


@kernel
def train(
    done: int, batches: Array, paces: Array, offsets: Array, mask: Array, rate: float,
    targets: Array, link: int, shape: float, bounds: Array,
    positions: Array, starts: Array, width: int, table: Array, mean_table: Array, pulls: Array,
    ordered: Array, gains: Array, moments: Array,
    sizes: Array, weights: Array, mean_weights: Array, gradient: Array, means: Array,
    squares: Array, values: Array, slopes: Array, deltas: Array, bases: Array, covariances: Array,
    scratch: Array, rates: Array,
) -> None:  # fmt: skip
    """After `done` steps, take one for each of `batches`, at the share `paces` of the full rates.

    A step's dropout is the `mask` from its offset on. `table` has the vectors and then the scales.
    """
    (n_steps, batch), averaged = batches.shape, done
    scales = part(table, len(table) - len(ordered), len(ordered))
    top = len(values) - batch * sizes[-1]
    scores, last = part(values, top, batch, sizes[-1]), part(deltas, top, batch, sizes[-1])
    for step in range(n_steps):
        rows, pace, number = batches[step], paces[step], done + step + 1
        novelty, dropout = 1 / min(number, MEMORY), part(mask, offsets[step], batch * sizes[-2])

        tables.look_up(positions, rows, starts, table, scales, width, values, sizes[0])
        layers.forward(sizes, batch, weights, values, slopes, dropout)
        for i in range(batch):
            _pull(scores[i], targets[rows[i]], link, shape, bounds, last[i])
        layers.backward(sizes, batch, weights, values, slopes, deltas, gradient, scratch)

        v = w = q = 0
        for layer in range(len(rates)):
            n, m = sizes[layer], sizes[layer + 1]
            basis, mean, square = (
                part(bases, q, n, n),
                part(means, w, n * m),
                part(squares, w, n * m),
            )
            if number % TURNS == 0 or TURNS % number == 0:
                inputs, covariance = part(values, v, batch, n), part(covariances, q, n * n)
                layers.turn(inputs, covariance, basis, mean, square, scratch)
            layers.descend(
                part(weights, w, n * m), part(gradient, w, n, m), basis, mean, square, scratch,
                pace * rate * rates[layer], 1 - pace * rate * layers.DECAY, f32(novelty),
            )  # fmt: skip
            v, w, q = v + batch * n, w + n * m, q + n * n
        tables.descend(
            positions, rows, starts, table, scales, width, values, deltas, sizes[0], pulls,
            ordered, gains, moments, pace * TABLE_RATE, pace * SCALE_RATE, novelty,
        )  # fmt: skip

        if number - averaged > TRAIL * number / 4 or step == n_steps - 1:
            share, averaged = f32(min(1.0, (number - averaged) / (TRAIL * number))), number
            layers.mix(mean_table, f32(1) - share, share, table)
            layers.mix(mean_weights, f32(1) - share, share, weights)
