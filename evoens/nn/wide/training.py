"""The training loop of a wide network: batches, the learning rate's schedule, dropout, and the
choice of a checkpoint by held-out rows."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evoens.losses import Loss, SquaredError, Tweedie
from evoens.nn.wide import kernels
from evoens.nn.wide.inference import in_batches
from evoens.nn.wide.layers import Layers
from evoens.nn.wide.tables import Tables

Array = np.ndarray

_WARM_UP = 0.03  # The learning rate rises over this fraction of the steps, then falls to zero.
_CHECKS = 12  # Checkpoints in a run. Each costs a pass over the held-out rows.
_PATIENCE = 4  # Training stops after this many checkpoints in a row that are not the best.
_MASKS = 4096  # A step's dropout is a window on one long mask, at one of this many offsets.
_BIAS_ROWS = 2**15  # Enough rows to estimate the mean residual, for `_correct_biases`.


class Snapshot(NamedTuple):
    """The scaled vectors of the tables, and the flat weights of the layers."""

    vectors: Array
    weights: Array


def draw(row_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: `count` ascending rows, in proportion to their weights."""
    ends = row_weights.cumsum()
    points = (np.arange(count) + rng.uniform(0.001, 0.999)) * (ends[-1] / count)
    return ends[:-1].searchsorted(points, "right")


class Batches:
    """Endless full batches. A heavy row comes more often, so that no batch needs weights."""

    def __init__(self, row_weights: Array, size: int, rng: np.random.Generator) -> None:
        self._row_weights, self._rng = row_weights, rng
        self._left = np.empty((0, size), np.intp)

    def take(self, count: int) -> Array:
        """The row numbers of the next `count` batches, as (batches, rows)."""
        lacking = count - len(self._left)
        if lacking > 0:
            size = self._left.shape[1]
            per_epoch = math.ceil(len(self._row_weights) / size)
            n_epochs = math.ceil(lacking / per_epoch)
            rows = draw(self._row_weights, n_epochs * per_epoch * size, self._rng)
            epochs = self._rng.permuted(rows.reshape(-1, n_epochs).T.copy(), axis=1)
            self._left = np.concatenate([self._left, epochs.reshape(-1, size)])
        taken, self._left = self._left[:count], self._left[count:]
        return taken


class Trainer:
    """Trains `tables` and `layers` together, towards (outputs, rows) `targets`.

    The gradient for a score is clipped to plus or minus `limit`.
    """

    def __init__(
        self, tables: Tables, layers: Layers, targets: Array, loss: Loss, limit: float
    ) -> None:
        self.tables, self.layers, self._loss, self._targets = tables, layers, loss, targets
        slope = loss.slope(targets)
        bounds = np.empty((2, len(targets)))
        bounds[0], bounds[1] = np.maximum(slope.low, -limit), np.minimum(slope.high, limit)
        targets_by_row = np.ascontiguousarray(slope.targets.T, np.float32)
        self._objective = targets_by_row, kernels.LINKS.index(loss.link.name), slope.shape, bounds
        self._state = *tables.state, *layers.state

    def run(
        self, done: int, batches: Array, schedule: Array, offsets: Array, mask: Array, rate: float
    ) -> None:
        """Take a step for each of `batches`. `kernels.train` explains the rest."""
        kernels.train(done, batches, schedule, offsets, mask, rate, *self._objective, *self._state)

    def scores(self, snapshot: Snapshot, rows: Array) -> Array:
        """The (outputs, rows) scores of some rows of the tables."""
        tables, layers, scores = self.tables, self.layers, np.empty((len(self._targets), len(rows)))
        kernels.score(
            in_batches(rows, layers.batch), tables.positions, tables.starts, tables.width,
            snapshot.vectors.ravel(), np.ones_like(tables.scales),
            layers.sizes, snapshot.weights, layers.values.flat, layers.slopes.flat, scores,
            layers.monotone,
        )  # fmt: skip
        return scores

    def fit(
        self,
        train_weights: Array,
        held_out_weights: Array,
        n_steps: int,
        rate: float,
        dropout: float,
        rng: np.random.Generator,
        expired: Callable[[], bool],
    ) -> Snapshot:
        """Train on the tables' first rows; the rest are held out. Returns the snapshot with the
        lowest held-out error, or the last if no rows are held out."""
        held = len(train_weights) + np.arange(len(held_out_weights))
        best, lowest, waited = None, np.inf, 0
        for snapshot in self._checkpoints(train_weights, n_steps, rate, dropout, rng, expired):
            error = self._error(snapshot, held, held_out_weights) if len(held) else 0.0
            if best is None or error <= lowest:
                best, lowest, waited = snapshot, error, 0
            else:
                waited += 1
                if waited == _PATIENCE:
                    break
        assert best is not None
        if isinstance(self._loss, SquaredError | Tweedie):
            rows = np.sort(rng.permutation(len(train_weights))[:_BIAS_ROWS])
            self._correct_biases(best, rows, train_weights[rows])
        return best

    def _correct_biases(self, snapshot: Snapshot, rows: Array, row_weights: Array) -> None:
        """Take a Newton step on the output biases of `snapshot`. Without that step, a network that
        stops early on a heavy-tailed y misses the mean by about a tenth, usually from below."""
        at = self.scores(snapshot, rows), self._targets[:, rows]
        step = (self._loss.gradient(*at) @ row_weights) / (self._loss.curvature(*at) @ row_weights)
        biases = snapshot.weights[-self.layers.sizes[-1] :]
        biases[: len(step)] -= step.clip(-1, 1)

    def _error(self, snapshot: Snapshot, rows: Array, row_weights: Array) -> float:
        outputs = self._loss.link(self.scores(snapshot, rows))
        return float(self._loss.error(outputs, self._targets[:, rows]).sum(axis=0) @ row_weights)

    def _checkpoints(
        self,
        row_weights: Array,
        n_steps: int,
        rate: float,
        dropout: float,
        rng: np.random.Generator,
        expired: Callable[[], bool],
    ) -> Iterator[Snapshot]:
        """Train, and yield the running mean of the weights at each checkpoint. The checkpoints are
        closer together at first, because on noisy data the best network comes early."""
        checks = np.unique(np.ceil(np.linspace(0, 1, _CHECKS + 1) ** 1.5 * n_steps).astype(int))
        kept = rng.random(self.layers.values[-2].size + _MASKS, np.float32) >= dropout
        mask = kept / np.float32(1 - dropout)
        offsets = rng.integers(_MASKS, size=n_steps)
        numbers = np.arange(1, n_steps + 1)
        rising, falling = numbers / _WARM_UP, numbers[::-1] / (1 - _WARM_UP)
        schedule = np.minimum(rising, falling).clip(0, n_steps) / n_steps
        batches = Batches(row_weights, self.layers.batch, rng)
        for start, stop in pairwise(checks.tolist()):
            # A call of the kernel whitens about once, and is short enough for Ctrl-C.
            for done in range(start, stop, kernels.WHITENING_INTERVAL):
                late = expired()
                if late:
                    break
                rows = batches.take(min(kernels.WHITENING_INTERVAL, stop - done))
                self.run(done, rows, schedule[done:], offsets[done:], mask, rate)
            yield Snapshot(self.tables.scaled_average(), self.layers.averaged.flat.copy())
            if late:
                return
