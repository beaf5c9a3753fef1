"""Where a column's knots lie: at its quantiles, and where a few shallow trees cut it."""

import math
from typing import NamedTuple

import numpy as np

from evoens.compiling import kernel
from evoens.compiling.arrays import part

Array = np.ndarray

TREES, DEPTH, SHRINKAGE, MIN_LEAF = 6, 4, 0.5, 3
_NODES = 2 ** (DEPTH + 1)
_CHANCE = 20  # About what the best of many cuts gains on noise, in variances of the noise.
_MAX_OUTPUTS = 4
_HUGE = 4e307  # Twice the range of numbers up to this size is finite.
_TAIL = 500  # A tail is one value in this many, and one more.


class Cuts(NamedTuple):
    """Cut i lies between the values `below[i]` and `above[i]` of `columns[i]`.

    `above` is NaN if it parts values from gaps. `gains` are falls in squared error, beyond chance.
    """

    columns: Array
    below: Array
    above: Array
    gains: Array

    def within(self, column: int) -> "Cuts":
        """Those between two values of one column, with gains relative to the best of all."""
        own = (self.columns == column) & ~np.isnan(self.above)
        gains = self.gains[own] / self.gains.max(initial=0)
        return Cuts(self.columns[own], self.below[own], self.above[own], gains)

    def jumps(self, knots: Array) -> Array:
        """The rise up to each knot, if each cut is a ramp that is higher for a larger gain."""
        ramps = (knots[:, None].clip(self.below, self.above) - self.below) / (
            self.above - self.below
        )
        heights = ramps @ self.gains**0.3
        return np.diff(heights, prepend=heights[0])


class Axis(NamedTuple):
    """A column's ascending knots and what trees gained from it.

    A number also has a standardised `line` through the knots, and the trees' `jumps` up to each.
    """

    knots: Array
    line: Array | None = None
    jumps: Array = np.zeros(1)
    gain: float = 0.0


def sketch(targets: Array, rng: np.random.Generator) -> Array:
    """The `signal` of the functions below: a few centred outputs with a total variance of 1.

    A random projection of many outputs keeps their sums of squares, on average.
    """
    if len(targets) > _MAX_OUTPUTS:
        targets = rng.standard_normal((_MAX_OUTPUTS, len(targets))) @ targets
    centred = np.subtract(targets, targets.mean(axis=1, keepdims=True), order="C")
    return centred / np.sqrt(centred.var(axis=1).sum() + 1e-20)


def place_knots(cells: Array, signal: Array, count: int, wanted: Array) -> Axis:
    """About `count` knots for a column of numbers, besides those `wanted`.

    The line is tamed, and ends near the bulk of the values, so that a mistyped cell does no harm.
    But where the signal follows the tails, it is straight, and runs on for half a range.
    """
    present = ~np.isnan(cells)
    cells = cells[present].clip(-_HUGE, _HUGE)
    ranked = np.sort(cells)
    if not len(cells) or ranked[0] == ranked[-1]:
        return Axis(np.zeros(1), np.zeros(1))
    tail = min(1 + len(cells) // _TAIL, len(cells) // 8)
    low, middle, high = ranked[[tail, len(cells) // 2, -1 - tail]]
    if low == high:
        low, high = ranked[[0, -1]]
    span = high - low
    fences = low - span / 2, high + span / 2
    spread = ((ranked.clip(low, high) - middle) / span).std()

    def straight(values: Array) -> Array:
        reach = min(float(span) * 1e6, 4 * _HUGE)
        return (values - middle).clip(-reach, reach) / span / spread

    def tamed(values: Array) -> Array:
        return 2 * np.arcsinh(straight(values.clip(*fences)) / 2)

    signal, line, bent = signal.compress(present, axis=1), straight(cells), tamed(cells)
    if _evidence(line, signal) > _evidence(bent, signal) + 4:
        margin = (ranked[-1] - ranked[0]) / 2
        ends = [ranked[0] - margin, ranked[-1] + margin]
        knots = _blurred(np.concatenate([_quantiles(ranked, count), wanted, ends]), ranked)
        return Axis(knots, straight(knots) / line.std())
    knots = _blurred(np.append(_quantiles(ranked.clip(*fences), count), wanted), ranked)
    # A column that is nearly constant must not shout when it is not.
    return Axis(knots, tamed(knots) / max(bent.std(), np.abs(bent).max() / 5))


def _quantiles(ranked: Array, count: int) -> Array:
    """Values at even ranks, where a common value takes one knot only."""
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    if len(starts) <= count:
        return ranked[starts]
    ranks = np.minimum(np.diff(starts, append=len(ranked)), len(ranked) / count).cumsum()
    return ranked[starts[ranks.searchsorted(np.arange(count + 1) / count * ranks[-1])]]


def _blurred(knots: Array, ranked: Array) -> Array:
    """Sorted. Those that few rows share are rounded, or a model would hold those rows' cells."""
    knots = np.unique(knots)
    if len(knots) < 2:
        return knots
    gaps = np.diff(knots / 2, prepend=-np.inf, append=np.inf)
    grid = np.exp2(np.floor(np.log2(np.minimum(gaps[1:], gaps[:-1]) / 8 + 5e-324)))
    lone = ranked.searchsorted(knots, "right") - ranked.searchsorted(knots) < 3
    return np.unique(np.where(lone, knots - knots % grid + grid / 2, knots))


def _evidence(line: Array, signal: Array) -> float:
    """Rows times R^2, which is about 1 by chance."""
    line = line - line.mean()
    return float(((signal @ line) ** 2).sum() / (line @ line))


def find_cuts(table: Array, categories: Array, signal: Array, rng: np.random.Generator) -> Cuts:
    """The cuts of a few boosted trees, on a (columns, rows) table whose rows weigh alike.

    `categories` marks the columns of codes. Of their cuts, only the gains mean anything.
    """
    table, main = table.clip(-_HUGE, _HUGE, order="C"), signal[signal.var(axis=1).argmax()]
    for column in np.flatnonzero(categories):
        table[column] = _target_means(table[column], main, rng)
    order = table.argsort(axis=1)
    values, residuals = np.take_along_axis(table, order, 1), signal.T.copy()
    splits, gains = np.zeros((TREES, _NODES, 3), np.intp), np.zeros((TREES, _NODES))
    for own in zip(splits, gains):
        nodes, sums = np.ones(len(residuals), np.intp), np.zeros((2, _NODES, len(signal) + 2))
        _grow(values, order, residuals, nodes, sums[0], sums[1], *own)
        residuals -= SHRINKAGE * sums[0, nodes, :-2]
    gains -= _CHANCE * residuals.var(axis=0).sum()
    columns, below, above = splits[gains > 0].T
    return Cuts(columns, values[columns, below], values[columns, above], gains[gains > 0])


def _target_means(codes: Array, y: Array, rng: np.random.Generator) -> Array:
    """The shrunk mean of each row's level in the other half of the rows, so that y cannot leak."""
    keys = 2 * np.nan_to_num(codes + 1).astype(np.intp) + rng.integers(2, size=len(y))
    size = keys.max() + 2
    return (np.bincount(keys, y, size) / (np.bincount(keys, minlength=size) + 5))[keys ^ 1]


@kernel
def _grow(
    values: Array, order: Array, residuals: Array, nodes: Array, means: Array, left: Array,
    splits: Array, gains: Array,
) -> None:  # fmt: skip
    """Grow a tree on the (rows, outputs) `residuals`, and move each row from node 1 to its leaf.

    Node k has the children 2 k and 2 k + 1. Its split is a column and the places in its `order` of
    the node's two rows on either side. A row of `means` ends in the node's count. One of `left` has
    the sums of the centred residuals so far, the last place and their count.
    """
    n_rows, n_outputs = residuals.shape
    flat = part(left, 0, left.size)
    for depth in range(DEPTH + 1):
        for i in range(n_rows):
            mean = means[nodes[i]]
            mean[-1] += 1
            for o in range(n_outputs):
                mean[o] += (residuals[i, o] - mean[o]) / mean[-1]
        if depth == DEPTH:
            return
        for j in range(len(values)):
            for entry in range(len(flat)):
                flat[entry] = 0
            for place in range(n_rows):
                row = np.uint64(order[j, place])
                node = np.uint64(nodes[row])
                mean, sums, square = means[node], left[node], 0.0
                for o in range(n_outputs):
                    square += sums[o] * sums[o]
                    sums[o] += residuals[row, o] - mean[o]
                n, rest = sums[-1], mean[-1] - sums[-1]
                if square * mean[-1] > gains[node] * n * rest and n >= MIN_LEAF <= rest:
                    before = values[j, np.int64(sums[-2])]
                    if before != values[j, place] and not math.isnan(before):
                        gains[node] = square * mean[-1] / (n * rest)
                        splits[node, 0], splits[node, 1], splits[node, 2] = j, sums[-2], place
                sums[-2], sums[-1] = place, n + 1
        for i in range(n_rows):
            nodes[i] *= 2
        for parent in range(1 << depth, 2 << depth):
            for place in range(splits[parent, 2] if gains[parent] > 0 else n_rows, n_rows):
                i = order[splits[parent, 0], place]
                nodes[i] += nodes[i] == 2 * parent
