"""A wide network's embedding tables, and its training loop.

Each column has a table of vectors. The table's *slots* are one for missing values, and one for each
level of a category or each knot of a number. The functions here make one column's `ColumnTable`,
and `Tables` joins those for the kernels. The vectors of a row's cells are the inputs of the dense
`Layers`. `Matrices` is a list of matrices of zeros, which are views of its one array `flat`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evoens.losses import Loss, SquaredError, Tweedie
from evoens.nn import wide_kernels
from evoens.nn.embedding_kernels import ABOVE, CENTRE, LINE, OWN, STEP
from evoens.nn.intrinsics import SLOT
from evoens.nn.wide_layers import Layers, Matrices, in_batches, slotted

Array = np.ndarray

_PRIOR_ROWS = 20  # A slot of fewer rows than this starts near the average, and learns slowly.
_STEP_GAIN = 2.5  # Shared among a column's steps, so that more knots do not make it learn faster.
_LINE_GAIN = 0.7  # The learning rate of a column's slope, as a multiple of the tables' rate.

_WARM_UP = 0.03  # The learning rate rises over this fraction of the steps, then falls to zero.
_CHECKS = 12  # Checkpoints in a run. Each costs a pass over the held-out rows.
_PATIENCE = 4  # Training stops after this many checkpoints in a row that are not the best.
_MASKS = 4096  # A step's dropout is a window on one long mask, at one of this many offsets.
_BIAS_ROWS = 2**15  # Enough rows to estimate the mean residual, for `_correct_biases`.


class ColumnTable(NamedTuple):
    """For each slot: its share of the rows, its initial vector, and its gains. Slot 0 is for
    missing values.

    A gain multiplies the learning rate by 1 / sqrt(share of the rows that inform it), as Adam would
    on average. Unlike Adam's it is fixed, so a large gradient still makes a larger step.

    The five columns of `gains` are:
    - OWN: the gain of the slot alone. It is the only one that a category has.
    - STEP: the gain of a step that lifts this knot and all above it.
    - ABOVE: the share of the rows at or above this knot.
    - LINE: the knot's place along the column's slope, times that slope's gain.
    - CENTRE: what keeps the steps' mean over the rows at 0.
    """

    shares: Array
    vectors: Array
    gains: Array
    ordered: bool
    rising: bool = False


def category_column(
    shares: Array, n_rows: int, width: int, rng: np.random.Generator
) -> ColumnTable:
    """A table in which each level learns independently of the others. `shares` has each slot's
    share of the `n_rows` training rows, and a vector has `width` numbers."""
    prior = _PRIOR_ROWS / n_rows
    gains = np.zeros((len(shares), 5))
    gains[:, OWN] = 1 / np.sqrt(shares + prior)
    # Rare levels start nearer to 0, and so do all levels of a column with over 4 slots.
    spreads = shares / (shares + prior / 2) * min(1, 2 / len(shares) ** 0.5)
    vectors = spreads[:, None] * rng.standard_normal((len(shares), width))
    return ColumnTable(shares, vectors, gains, ordered=False)


def number_column(
    column: ColumnTable,
    n_rows: int,
    line: Array | None,
    jumps: Array,
    ripple: float,
    spikes: float,
    rng: np.random.Generator,
) -> ColumnTable:
    """Turn a `category_column` into a curve through its knots. The slot for missing values stays
    independent.

    The curve starts as the sum of three parts: the `line`, or if that is None the ranks; random
    waves of height `ripple`; and random `jumps` at some knots. The curve learns through its slope,
    through a step at each knot and, at the rate `spikes`, through each knot alone. `line` and
    `jumps` have one entry for each knot.
    """
    shares, vectors, gains = column.shares, column.vectors.copy(), column.gains.copy()
    width = vectors.shape[1]
    at_knot = shares[1:] / max(shares[1:].sum(), 1e-30)  # Shares of the rows that have a value.
    above = at_knot[::-1].cumsum()[::-1]
    ranks = 1 - above + at_knot / 2  # Uniform on [0, 1], so their variance is 1 / 12.
    line = 12**0.5 * (ranks - 0.5) if line is None else line - at_knot @ line
    # Each of the vector's `width` components gets its own slope, frequency and phase. A draw of 1
    # in `waves` gives one and a half periods over all ranks.
    slopes, waves = rng.standard_normal((2, width))
    phases = 3 * np.pi * np.outer(ranks, waves) + rng.uniform(0, 2 * np.pi, width)
    vectors[1:] = line[:, None] * slopes / np.sqrt(np.mean(slopes**2)) + ripple * np.cos(phases)
    vectors[1:] += (jumps[:, None] * rng.standard_normal((len(line), width))).cumsum(axis=0)
    gains[1:, OWN] *= spikes
    # A step is 1 on a share `above` of the rows, and its gain falls with its standard deviation.
    # The first knot, in slot 1, has no step, since that would lift every knot.
    variances = np.abs(above * (1 - above)) + _PRIOR_ROWS / 2 / n_rows
    gains[2:, STEP] = ((_STEP_GAIN / len(line) + jumps) / np.sqrt(variances))[1:]
    gains[1:, ABOVE], gains[1:, LINE] = above, _LINE_GAIN * line
    # What a knot's derivative adds to the steps' mean, which is taken off to centre them.
    means = gains[1:, STEP] * above
    gains[1:, CENTRE] = means.cumsum() - means @ above
    return ColumnTable(shares, vectors, gains, ordered=True)


def rising_column(column: ColumnTable) -> ColumnTable:
    """A `number_column` whose curves never fall."""
    vectors = np.vstack([column.vectors[0], np.sort(column.vectors[1:], axis=0)])
    return column._replace(vectors=vectors, rising=True)


class Tables:
    """A row's inputs are its cells' vectors, each times a learned scale of its column.

    `positions` is float32 (rows, columns): each cell's slot, plus the fraction towards the next.
    """

    def __init__(self, positions: Array, columns: Sequence[ColumnTable], scales: Array) -> None:
        shares, vectors, gains, ordered, rising = zip(*columns)
        self._rising = np.flatnonzero(rising)
        self.positions, self.width = positions, vectors[0].shape[1]
        self.starts = np.cumsum([0, *map(len, shares)])  # Each column's first slot, then the end.
        self._column_of = np.repeat(np.arange(len(columns)), np.diff(self.starts))
        self._shares, self._ordered = np.concatenate(shares), np.array(ordered)
        # A column whose rows all share one slot says nothing, so its gains and vectors are 0.
        varies = (np.add.reduceat(self._shares > 0, self.starts[:-1]) > 1)[self._column_of, None]
        self.gains = (np.concatenate(gains) * varies).astype(np.float32)
        # A level or a missing-value slot without rows is unseen. A knot learns from its neighbours.
        self._unseen = (self._shares == 0) & ~self._ordered[self._column_of]
        self._unseen[self.starts[:-1]] = self._shares[self.starts[:-1]] == 0

        initial = np.concatenate(vectors)
        initial = (initial - self._means(initial)[self._column_of]) * varies
        # `slotted` pads each vector with zeros to `SLOT` numbers. Interpolation touches the slot
        # after the last, so a spare one follows. The gradient has two more, as scratch space.
        shapes = [(len(initial) + 1, SLOT), (1, len(columns))]
        self._weights, self._averaged = Matrices(shapes), Matrices(shapes)
        self.vectors, [self.scales] = self._weights
        self.vectors[:], self.scales[:] = slotted(initial, np.float32), scales
        self._averaged.flat[:] = self._weights.flat
        self.gradient = Matrices([(len(initial) + 3, SLOT)]).flat
        self._moments = np.zeros((len(columns), 3))  # Adam's: one for vectors, two for the scale.

    @property
    def state(self) -> tuple:
        """The arguments of `wide_kernels.train` from `positions` to `rising`."""
        return (
            self.positions, self.starts, self.width, self._weights.flat, self._averaged.flat,
            self.gradient, self._ordered, self.gains, self._moments, self._rising,
        )  # fmt: skip

    def scaled_average(self) -> Array:
        """The running mean of the scaled vectors. A slot that training never saw is the average."""
        vectors, [scales] = self._averaged[0].copy(), self._averaged[1]
        slots = vectors[:-1]
        slots *= scales[self._column_of, None]
        slots[self._unseen] = self._means(slots)[self._column_of[self._unseen]]
        return vectors

    def _means(self, vectors: Array) -> Array:
        """Each column's mean vector over the training rows."""
        return np.add.reduceat(vectors * self._shares[:, None], self.starts[:-1])


class Snapshot(NamedTuple):
    """The scaled vectors of the tables, and the flat weights of the layers."""

    vectors: Array
    weights: Array


def resample_rows(row_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: `count` ascending rows, in proportion to their weights. Evenly spaced
    points, shifted by one random fraction of their spacing, fall on the cumulated weights."""
    ends = row_weights.cumsum()
    # The shift stays off 0 and 1, so that rounding cannot move a point into a neighbouring row.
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
            rows = resample_rows(self._row_weights, n_epochs * per_epoch * size, self._rng)
            # Deal the ascending rows out to the epochs in turn, and shuffle each epoch.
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
        # `slope` has the constants of the loss's gradient: `targets`, a number `shape` (a factor,
        # or for the log link an exponent), and the bounds `low` and `high`.
        slope = loss.slope(targets)
        bounds = np.empty((2, len(targets)))
        bounds[0], bounds[1] = np.maximum(slope.low, -limit), np.minimum(slope.high, limit)
        targets_by_row = np.ascontiguousarray(slope.targets.T, np.float32)
        self._objective = (
            targets_by_row,
            wide_kernels.LINKS.index(loss.link.name),
            slope.shape,
            bounds,
        )
        self._state = *tables.state, *layers.state

    def run(
        self, done: int, batches: Array, schedule: Array, offsets: Array, mask: Array, rate: float
    ) -> None:
        """After `done` steps, take one for each of `batches`. `_checkpoints` makes the rest."""
        wide_kernels.train(
            done, batches, schedule, offsets, mask, rate, *self._objective, *self._state
        )

    def scores(self, snapshot: Snapshot, rows: Array) -> Array:
        """The (outputs, rows) scores of some rows. The snapshot is scaled, so the scales are 1."""
        tables, layers, scores = self.tables, self.layers, np.empty((len(self._targets), len(rows)))
        wide_kernels.score(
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
        biases = snapshot.weights[-self.layers.sizes[-1] :]  # The flat weights end in these biases.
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
        closer at first (by the power 1.5), because on noisy data the best network comes early."""
        checks = np.unique(np.ceil(np.linspace(0, 1, _CHECKS + 1) ** 1.5 * n_steps).astype(int))
        # Dropout acts on a batch's values in the last hidden layer.
        kept = rng.random(self.layers.values[-2].size + _MASKS, np.float32) >= dropout
        mask = kept / np.float32(1 - dropout)
        offsets = rng.integers(_MASKS, size=n_steps)
        # The schedule is each step's fraction of the peak `rate`: a triangle.
        numbers = np.arange(1, n_steps + 1)
        rising, falling = numbers / _WARM_UP, numbers[::-1] / (1 - _WARM_UP)
        schedule = np.minimum(rising, falling).clip(0, n_steps) / n_steps
        batches = Batches(row_weights, self.layers.batch, rng)
        for start, stop in pairwise(checks.tolist()):
            # A call of the kernel is short enough for Ctrl-C. It spans one update of the
            # *whitening*, which decorrelates each layer's inputs for Adam.
            for done in range(start, stop, wide_kernels.WHITENING_INTERVAL):
                late = expired()
                if late:
                    break
                rows = batches.take(min(wide_kernels.WHITENING_INTERVAL, stop - done))
                self.run(done, rows, schedule[done:], offsets[done:], mask, rate)
            yield Snapshot(self.tables.scaled_average(), self.layers.averaged.flat.copy())
            if late:
                return
