"""Placing the knots: the values of each column at which a wide network learns a vector.

A number column gets knots at its quantiles, and on both sides of each *cut*: a split that a few
shallow boosted trees make in the column, where y may jump. A category gets a knot for each level.
`TrainingTable.cuts` and `TrainingTable.axes` are the entry points. The *signal* is a standardised
summary of the targets, which `sketch` makes.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.levels import MIN_ROWS
from evoens.nn.network import Signs
from evoens.nn.wide_training import resample_rows
from evoens.runtime.compiling import kernel, part
from evoens.stacking.transforms.encodings import PRIOR_ROWS

Array = np.ndarray

TREES = 6  # The trees only have to show where the cuts are, not to predict well.
DEPTH = 4  # A rule over up to four columns can be found.
SHRINKAGE = 0.5  # Boosting's learning rate, high because the trees are few.
MIN_LEAF = 3  # One or two outliers cannot earn a cut.
_NODES = 2 ** (DEPTH + 1)  # A full tree's nodes are numbered from 1, so entry 0 is unused.
_CHANCE = 20  # About what the best of many cuts gains on pure noise, in variances of the noise.
_JUMP_POWER = 0.3  # A jump's height is this power of its cut's gain, so weak cuts still show.
_MAX_OUTPUTS = 4  # The trees' time grows with the outputs, so more are projected onto this many.
_HUGE = 4e307  # Cells are clipped to this, so that twice their range is still finite.
_TAIL = 500  # The bulk of a column leaves out one value in this many at each end, and one more.
_STRAIGHT_MARGIN = 4  # The `_evidence` by which a straight line must beat a compressed one.
_MAX_STANDARDISED = 5  # Caps a line, or a nearly constant column's rare values would be huge.

_TREE_ROWS = 2**13  # Shallow trees need no more to find their cuts.
# A date's curve is level over this last share of the rows. Later rows then get the recent level of
# y, and not the luck of the very last day.
_RECENT = 0.03
_TREE_CELLS = 2**19  # Bounds the trees' time on a table of many columns.


class Cuts(NamedTuple):
    """Cut i lies between the values `below[i]` and `above[i]` of `columns[i]`.

    `above` is NaN for a cut between present and missing values. `gains` are the reductions of the
    squared error, minus what chance would give.
    """

    columns: Array
    below: Array
    above: Array
    gains: Array

    def within(self, column: int) -> "Cuts":
        """The cuts between two values of this column, with gains relative to the largest gain."""
        kept = (self.columns == column) & ~np.isnan(self.above)
        gains = self.gains[kept] / self.gains.max(initial=0)
        return Cuts(self.columns[kept], self.below[kept], self.above[kept], gains)

    def jumps(self, knots: Array) -> Array:
        """The rise from each knot's predecessor, of a curve that steps up at every cut. A cut with
        a larger gain makes a higher step."""
        risen = knots[:, None].clip(self.below, self.above) - self.below
        heights = (risen / (self.above - self.below)) @ self.gains**_JUMP_POWER
        return np.diff(heights, prepend=heights[0])


class Axis(NamedTuple):
    """One column's ascending `knots`, and the `gain` of all the trees' cuts in the column.

    For a number column, `line` is the standardised value at each knot, and `jumps` is the result of
    `Cuts.jumps`. Both shape the network's initial vectors.
    """

    knots: Array
    line: Array | None = None
    jumps: Array = np.zeros(1)
    gain: float = 0.0


class TrainingTable(NamedTuple):
    """What a wide network trains on: at least one of the table's `columns`, in the `train` rows.

    `levels` has each chosen column's categories, or None for a number. `signs` are the monotonicity
    constraints, if any. `dates` are the columns that hold a date as seconds. `largest_group` is
    the most rows that one of the user's groups has.
    """

    table: Array
    columns: Array
    levels: Sequence[Sequence[str] | None]
    targets: Array
    train: WeightedRows
    signs: Signs | None = None
    dates: Collection[int] = ()
    largest_group: int = 1

    def cells(self, rows: Array) -> Array:
        """The chosen columns in these rows, as (columns, rows)."""
        return self.table[np.ix_(self.columns, rows)]

    def cuts(self, rng: np.random.Generator) -> Cuts:
        """Where a few shallow trees cut the columns, on a sample of the training rows."""
        rows, row_weights = without_zero_weights(self.train)
        categories = np.array([bool(names) for names in self.levels])
        count = min(len(rows), _TREE_ROWS, _TREE_CELLS // len(self.columns))
        drawn = rows[resample_rows(row_weights, count, rng)]
        signal = sketch(self.targets[:, drawn], rng)
        return find_cuts(self.cells(drawn), categories, signal, rng)

    def axes(self, cuts: Cuts, count: int, expired: Callable[[], bool]) -> list[Axis]:
        """Each column's knots: about `count` for a number, or only one once `expired()`."""
        rows = without_zero_weights(self.train).rows
        signal = sketch(self.targets[:, rows], np.random.default_rng(0))
        gains = np.bincount(cuts.columns, cuts.gains, len(self.columns)).tolist()
        axes = []
        for j, (column, names) in enumerate(zip(self.columns, self.levels)):
            if names is None and not expired():
                column_cuts = cuts.within(j)
                at_cuts = np.append(column_cuts.below, column_cuts.above)
                axis = place_knots(
                    self.table[column, rows], signal, count, at_cuts, self.largest_group
                )
                # A date loses the knots among its most recent rows, but keeps at least two.
                if column in self.dates and len(axis.knots) > 1:
                    recent = np.nanquantile(self.table[column, rows], 1 - _RECENT)
                    kept = slice(max(axis.knots.searchsorted(recent, "right"), 2))
                    axis = Axis(axis.knots[kept], np.asarray(axis.line)[kept])
                axis = axis._replace(jumps=column_cuts.jumps(axis.knots))
            else:  # A knot for each level's code.
                axis = Axis(np.arange(len(names) if names else 1, dtype=float))
            axes.append(axis._replace(gain=gains[j]))
        return axes


def without_zero_weights(subset: WeightedRows) -> WeightedRows:
    """The rows whose weight is positive, scaled so that the largest weight is 1."""
    kept = subset.row_weights > 0
    weights = subset.row_weights[kept]
    return WeightedRows(subset.rows[kept].astype(np.intp), weights / weights.max(initial=0))


def sketch(targets: Array, rng: np.random.Generator) -> Array:
    """The signal: the targets, centred and reduced to a few outputs with a total variance of 1.

    A random projection of many outputs keeps their sums of squares, on average.
    """
    if len(targets) > _MAX_OUTPUTS:
        targets = rng.standard_normal((_MAX_OUTPUTS, len(targets))) @ targets
    centred = np.subtract(targets, targets.mean(axis=1, keepdims=True), order="C")
    return centred / np.sqrt(centred.var(axis=1).sum() + 1e-20)


def place_knots(
    cells: Array, signal: Array, count: int, wanted: Array, largest_group: int = 1
) -> Axis:
    """Place about `count` knots in a column of numbers, besides the `wanted` knots.

    The axis's line is compressed by arcsinh and clipped near the bulk of the values, so that an
    outlier does no harm. If a straight line explains `signal` clearly better, the line is straight,
    and extends half of the column's range beyond each end.
    """
    present = ~np.isnan(cells)
    cells = cells[present].clip(-_HUGE, _HUGE)
    ranked = np.sort(cells)
    if not len(cells) or ranked[0] == ranked[-1]:
        return Axis(np.zeros(1), np.zeros(1))
    # The bulk runs from `low` to `high`, and leaves out at most an eighth of the values at an end.
    # `spread` is the bulk's standard deviation, in units of its `span`.
    tail = min(1 + len(cells) // _TAIL, len(cells) // 8)
    low, middle, high = ranked[[tail, len(cells) // 2, -1 - tail]]
    if low == high:
        low, high = ranked[[0, -1]]
    span = high - low
    limits = low - span / 2, high + span / 2
    spread = ((ranked.clip(low, high) - middle) / span).std()

    def straight(values: Array) -> Array:
        reach = min(float(span) * 1e6, 4 * _HUGE)  # A million spans, but finite.
        return (values - middle).clip(-reach, reach) / span / spread

    def compressed(values: Array) -> Array:
        # This is nearly straight within two standard deviations, and logarithmic beyond them.
        return 2 * np.arcsinh(straight(values.clip(*limits)) / 2)

    signal = signal.compress(present, axis=1)
    line, bent = straight(cells), compressed(cells)
    if _evidence(line, signal) > _evidence(bent, signal) + _STRAIGHT_MARGIN:
        margin = (ranked[-1] - ranked[0]) / 2
        ends = [ranked[0] - margin, ranked[-1] + margin]
        knots = np.concatenate([_quantiles(ranked, count), wanted, ends])
        knots = _anonymise_knots(knots, ranked, largest_group)
        return Axis(knots, straight(knots) / line.std())
    knots = np.append(_quantiles(ranked.clip(*limits), count), wanted)
    knots = _anonymise_knots(knots, ranked, largest_group)
    return Axis(knots, compressed(knots) / max(bent.std(), np.abs(bent).max() / _MAX_STANDARDISED))


def _quantiles(ranked: Array, count: int) -> Array:
    """Evenly spaced quantiles, except that a frequent value takes up only one of them."""
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    if len(starts) <= count:
        return ranked[starts]
    # `starts` has where each distinct value begins. Its count is capped at one quantile's rows.
    ranks = np.minimum(np.diff(starts, append=len(ranked)), len(ranked) / count).cumsum()
    return ranked[starts[ranks.searchsorted(np.arange(count + 1) / count * ranks[-1])]]


def _anonymise_knots(knots: Array, ranked: Array, largest_group: int) -> Array:
    """Sort the distinct knots, and round any that may reveal a value of few rows or groups.

    Such a knot moves to a grid whose step is a power of two, and at most 1 / 16 of the distance to
    the nearest other knot. `ranked` has the column's sorted values.
    """
    knots = np.unique(knots)
    if len(knots) < 2:
        return knots
    # Halving avoids overflow, and makes the / 8 below a sixteenth. 5e-324 avoids log(0).
    spacing = np.diff(knots / 2, prepend=-np.inf, append=np.inf)
    grid = np.exp2(np.floor(np.log2(np.minimum(spacing[1:], spacing[:-1]) / 8 + 5e-324)))
    n_rows = ranked.searchsorted(knots, "right") - ranked.searchsorted(knots)
    rare = n_rows <= (MIN_ROWS - 1) * largest_group
    return np.unique(np.where(rare, knots - knots % grid + grid / 2, knots))


def _evidence(line: Array, signal: Array) -> float:
    """How well `line` explains `signal`: rows times R^2, which is about 1 by chance."""
    line = line - line.mean()
    return float(((signal @ line) ** 2).sum() / (line @ line))


def find_cuts(table: Array, categories: Array, signal: Array, rng: np.random.Generator) -> Cuts:
    """Grow a few boosted trees on a table (columns, rows) of unweighted rows, and return the cuts.

    `categories` marks the categorical columns, for whose cuts only the gains are meaningful.
    """
    table = table.clip(-_HUGE, _HUGE, order="C")
    main_output = signal[signal.var(axis=1).argmax()]
    # A category is cut like a number, once its codes are replaced by their mean signal.
    for column in np.flatnonzero(categories):
        table[column] = _target_means(table[column], main_output, rng)
    order = table.argsort(axis=1)
    values = np.take_along_axis(table, order, 1)
    residuals = signal.T.copy()
    splits, gains = np.zeros((TREES, _NODES, 3), np.intp), np.zeros((TREES, _NODES))
    for tree in range(TREES):
        nodes = np.ones(len(residuals), np.intp)
        means, left = np.zeros((2, _NODES, len(signal) + 2))
        _grow(values, order, residuals, nodes, means, left, splits[tree], gains[tree])
        residuals -= SHRINKAGE * means[nodes, :-2]
    # Only the cuts that gain more than chance are kept. `_grow` explains the arrays.
    gains -= _CHANCE * residuals.var(axis=0).sum()
    columns, below, above = splits[gains > 0].T
    return Cuts(columns, values[columns, below], values[columns, above], gains[gains > 0])


def _target_means(codes: Array, y: Array, rng: np.random.Generator) -> Array:
    """The shrunk mean of each row's level in the other half of the rows, so that y cannot leak."""
    # A key is 2 (code + 1), or 0 if the cell is missing. The row's half, 0 or 1, is added.
    keys = 2 * np.nan_to_num(codes + 1).astype(np.intp) + rng.integers(2, size=len(y))
    size = keys.max() + 2
    means = np.bincount(keys, y, size) / (np.bincount(keys, minlength=size) + PRIOR_ROWS)
    return means[keys ^ 1]  # Flipping the lowest bit gives the same level in the other half.


@kernel
def _grow(
    values: Array, order: Array, residuals: Array, nodes: Array, means: Array, left: Array,
    splits: Array, gains: Array,
) -> None:  # fmt: skip
    """Grow a tree on the (rows, outputs) `residuals`, and move each row from node 1 to its leaf.

    Node k has the children 2 k and 2 k + 1. A *place* is an index into a column's sorted `order`.
    - `splits[k]`: a column, and the places of the node's rows just below and just above the cut.
    - `means[k]`: the mean residual of each output, an unused number, and the node's count of rows.
    - `left[k]`, while a column is scanned: the sum S of the centred residuals of each output so
      far, the last place, and the count n. A cut there gains |S|^2 count / (n (count - n)).
    """
    n_rows, n_outputs = residuals.shape
    flat = part(left, 0, left.size)  # A flat view of `left`.
    for depth in range(DEPTH + 1):
        # Update each node's count and running means.
        for i in range(n_rows):
            mean = means[nodes[i]]
            mean[-1] += 1
            for o in range(n_outputs):
                mean[o] += (residuals[i, o] - mean[o]) / mean[-1]
        if depth == DEPTH:
            return
        # Scan each column in sorted order, and keep each node's best cut. No cut parts equal values
        # or two NaNs, which sort last. Unsigned indices spare Numba's check for negative ones.
        for j in range(len(values)):
            for entry in range(len(flat)):
                flat[entry] = 0
            for place in range(n_rows):
                row = np.uint64(order[j, place])
                node = np.uint64(nodes[row])
                mean, sums = means[node], left[node]
                square = 0.0
                for o in range(n_outputs):
                    square += sums[o] * sums[o]
                    sums[o] += residuals[row, o] - mean[o]
                n, rest = sums[-1], mean[-1] - sums[-1]
                if square * mean[-1] > gains[node] * n * rest and min(n, rest) >= MIN_LEAF:
                    before = values[j, np.int64(sums[-2])]
                    if before != values[j, place] and not math.isnan(before):
                        gains[node] = square * mean[-1] / (n * rest)
                        splits[node, 0], splits[node, 1], splits[node, 2] = j, sums[-2], place
                sums[-2], sums[-1] = place, n + 1
        # Every row moves to the left child, and those above a cut then move to the right one.
        for i in range(n_rows):
            nodes[i] *= 2
        for parent in range(1 << depth, 2 << depth):
            if gains[parent] > 0:
                for place in range(splits[parent, 2], n_rows):
                    i = order[splits[parent, 0], place]
                    nodes[i] += nodes[i] == 2 * parent
