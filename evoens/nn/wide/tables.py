"""The first values and the training state of a wide network's embedding.

Each column has a table of vectors. The table's *slots* are one for missing values, and one for each
level of a category or each knot of a number. The functions here make one column's `ColumnTable`,
and `Tables` joins those for the kernels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evoens.nn.wide.buffers import Matrices, slotted
from evoens.nn.wide.intrinsics import SLOT
from evoens.nn.wide.table_kernels import ABOVE, CENTRE, LINE, OWN, STEP

Array = np.ndarray

_PRIOR_ROWS = 20  # A slot of fewer rows than this starts near the average, and learns slowly.
_STEP_GAIN = 2.5  # Shared among a column's steps, so that more knots do not make it learn faster.
_LINE_GAIN = 0.7  # The learning rate of a column's slope, as a multiple of the tables' rate.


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
    """A table in which each level learns independently of the others."""
    prior = _PRIOR_ROWS / n_rows
    gains = np.zeros((len(shares), 5))
    gains[:, OWN] = 1 / np.sqrt(shares + prior)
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
    through a step at each knot and, at the rate `spikes`, through each knot alone.
    """
    shares, vectors, gains = column.shares, column.vectors.copy(), column.gains.copy()
    width = vectors.shape[1]
    at_knot = shares[1:] / max(shares[1:].sum(), 1e-30)  # Shares of the rows that have a value.
    above = at_knot[::-1].cumsum()[::-1]
    ranks = 1 - above + at_knot / 2  # Uniform on [0, 1], so their variance is 1 / 12.
    line = 12**0.5 * (ranks - 0.5) if line is None else line - at_knot @ line
    slopes, waves = rng.standard_normal((2, width))
    phases = 3 * np.pi * np.outer(ranks, waves) + rng.uniform(0, 2 * np.pi, width)
    vectors[1:] = line[:, None] * slopes / np.sqrt(np.mean(slopes**2)) + ripple * np.cos(phases)
    vectors[1:] += (jumps[:, None] * rng.standard_normal((len(line), width))).cumsum(axis=0)
    gains[1:, OWN] *= spikes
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
        self.starts = np.cumsum([0, *map(len, shares)])
        self._column_of = np.repeat(np.arange(len(columns)), np.diff(self.starts))
        self._shares, self._ordered = np.concatenate(shares), np.array(ordered)
        varies = (np.add.reduceat(self._shares > 0, self.starts[:-1]) > 1)[self._column_of, None]
        self.gains = (np.concatenate(gains) * varies).astype(np.float32)
        self._unseen = (self._shares == 0) & ~self._ordered[self._column_of]
        self._unseen[self.starts[:-1]] = self._shares[self.starts[:-1]] == 0

        start = np.concatenate(vectors)
        start = (start - self._means(start)[self._column_of]) * varies
        # The kernels read and write a little past the last slot, so spare ones follow it.
        shapes = [(len(start) + 1, SLOT), (1, len(columns))]
        self._weights, self._averaged = Matrices(shapes), Matrices(shapes)
        self.vectors, [self.scales] = self._weights
        self.vectors[:], self.scales[:] = slotted(start, np.float32), scales
        self._averaged.flat[:] = self._weights.flat
        self.gradient = Matrices([(len(start) + 3, SLOT)]).flat
        self._moments = np.zeros((len(columns), 3))  # Adam's, as `table_kernels` names them.

    @property
    def state(self) -> tuple:
        """The arguments of `kernels.train` from `positions` to `rising`."""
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
