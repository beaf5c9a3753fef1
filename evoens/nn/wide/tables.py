"""The columns' tables of vectors while they train."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evoens.nn.wide.buffers import Matrices, slotted
from evoens.nn.wide.intrinsics import SLOT
from evoens.nn.wide.table_kernels import ABOVE, CENTRE, LINE, OWN, STEP

Array = np.ndarray

_PRIOR_ROWS = 20  # A slot of fewer rows than this starts near the average, and learns slowly.
_STEP_GAIN, _LINE_GAIN = 2.5, 0.7  # Of all a column's steps together, and of its line.


class Column(NamedTuple):
    """For each slot, the gap's first: its share of the rows, its first vector, and its gains.

    A gain is 1 / sqrt(share of the rows that inform it), which is what Adam would estimate. Being
    fixed, it lets a value with real evidence move faster than one with noise.
    """

    shares: Array
    vectors: Array
    gains: Array
    ordered: bool


def category_column(shares: Array, n_rows: int, width: int, rng: np.random.Generator) -> Column:
    """Each level learns alone."""
    prior, gains = _PRIOR_ROWS / n_rows, np.zeros((len(shares), 5))
    gains[:, OWN] = 1 / np.sqrt(shares + prior)
    spreads = shares / (shares + prior / 2) * min(1, 2 / len(shares) ** 0.5)
    return Column(
        shares, spreads[:, None] * rng.standard_normal((len(shares), width)), gains, False
    )


def curved(
    column: Column,
    n_rows: int,
    line: Array | None,
    jumps: Array,
    ripple: float,
    spikes: float,
    rng: np.random.Generator,
) -> Column:
    """The same slots as a number's: a curve, and a gap that still learns alone.

    The curve starts as the `line`, or else the ranks, plus waves of height `ripple`, plus `jumps`
    up to some knots. It learns as a slope, a step at each knot and, at the rate `spikes`, knot by
    knot.
    """
    shares, vectors, gains = column.shares, column.vectors.copy(), column.gains.copy()
    width = vectors.shape[1]
    own = shares[1:] / max(shares[1:].sum(), 1e-30)
    above = own[::-1].cumsum()[::-1]
    ranks = 1 - above + own / 2
    line = 12**0.5 * (ranks - 0.5) if line is None else line - own @ line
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
    return Column(shares, vectors, gains, True)


class Tables:
    """A row's inputs are its cells' vectors, each times a learned scale of its column.

    `positions` is float32 (rows, columns): each cell's slot, plus the fraction towards the next.
    """

    def __init__(self, positions: Array, columns: Sequence[Column], scales: Array) -> None:
        shares, vectors, gains, ordered = zip(*columns)
        self.positions, self.width = positions, vectors[0].shape[1]
        self.starts = np.cumsum([0, *map(len, shares)])
        self._owners = np.repeat(np.arange(len(columns)), np.diff(self.starts))
        self._shares, self._ordered = np.concatenate(shares), np.array(ordered)
        varies = (np.add.reduceat(self._shares > 0, self.starts[:-1]) > 1)[self._owners, None]
        self.gains = (np.concatenate(gains) * varies).astype(np.float32)
        self._unseen = (self._shares == 0) & ~self._ordered[self._owners]
        self._unseen[self.starts[:-1]] = self._shares[self.starts[:-1]] == 0

        start = np.concatenate(vectors)
        start = (start - self._means(start)[self._owners]) * varies
        shapes = [(len(start) + 1, SLOT), (1, len(columns))]
        self._weights, self._trail = Matrices(shapes), Matrices(shapes)
        self.vectors, [self.scales] = self._weights
        self.vectors[:], self.scales[:] = slotted(start, np.float32), scales
        self._trail.flat[:] = self._weights.flat
        self.pulls = Matrices([(len(start) + 3, SLOT)]).flat
        self._moments = np.zeros((len(columns), 3))

    @property
    def state(self) -> tuple:
        """As `kernels.train` takes it."""
        return (
            self.positions, self.starts, self.width, self._weights.flat, self._trail.flat,
            self.pulls, self._ordered, self.gains, self._moments,
        )  # fmt: skip

    def folded(self) -> Array:
        """The running mean of the scaled vectors. A slot that training never saw is the average."""
        vectors, [scales] = self._trail[0].copy(), self._trail[1]
        own = vectors[:-1]
        own *= scales[self._owners, None]
        own[self._unseen] = self._means(own)[self._owners[self._unseen]]
        return vectors

    def _means(self, vectors: Array) -> Array:
        return np.add.reduceat(vectors * self._shares[:, None], self.starts[:-1])
