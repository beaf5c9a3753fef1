"""The fitness of an evolved feature: what its bins explain of a pool's out-of-fold residuals.

That works row by row. A node that looks at other rows, or at the codes of levels, has only leaves
below it, and so is computed once as a whole column and then read like one.

`values` and `edges` have a row for each feature. `residuals` is (outputs, rows, 3): a row's
negative gradient g, its square, and its curvature h. A bin with the sums G, S and H of those takes
the damped Newton step G / D, where D = H + prior. On other rows like its own, a multiple a of these
steps lowers twice the loss by about 2 a U - a^2 V, where U sums (G^2 - S) / D over the bins, and V
sums H (G / D)^2. The gain is that of the best multiple, U^2 / V. For noise, U is as often negative.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from evoens import gp
from evoens.data.times import DAY
from evoens.gems.feature_language import TRUTHS, FeatureLanguage, feature_of, is_level
from evoens.runtime.blocks import CACHE_CELLS, MEMORY_CELLS, blocks
from evoens.runtime.compiling import kernel, subroutine
from evoens.symbolic import kernels

_EDGE_ROWS = 256  # Enough to place the edges of bins.
_BINS_BY_ROOT, _MAX_BINS = 0.75, 48  # Of a number, by the root of the rows. Steps need fine bins.
_ABSORPTIONS = 6  # Of a number, with other edges each, or its variants would earn what is left.
_PRIOR_ROWS = 12  # A bin of so many rows takes half of its step.

_OPERATIONS = {
    "+": kernels.ADD,
    "-": kernels.SUB,
    "*": kernels.MUL,
    "/": kernels.DIV,
    "days": kernels.SUB,
    "where": kernels.MUL,
    "below": kernels.BELOW,
    "above": kernels.BELOW,
    "and": kernels.MIN,
    "or": kernels.MAX,
    "crossed": kernels.ADD,  # A level's value is a random hash, so a sum names a combination.
    "crossed again": kernels.ADD,
    "quantile": kernels.CONSTANT,
}

Array = np.ndarray

SLOTS = 2**16  # Of the hash table for levels. Few of even a thousand levels then collide.


class FeatureEvaluator:
    """For these `rows` of the language's sample."""

    def __init__(self, language: FeatureLanguage, rows: np.ndarray) -> None:
        assert language.grammar is not None
        self._language, self._grammar, self._rows = language, language.grammar, rows
        names = self._grammar.names
        self._operations = np.array([_OPERATIONS.get(name, kernels.COLUMN) for name in names])
        self._features = [feature_of(n) if n[-1].isdigit() else -1 for n in names]
        self._columns: dict[tuple[int, int, int], np.ndarray] = {}

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """As (trees, rows). A value that is missing or undefined is not finite."""
        symbols, values, offsets = trees.arrays
        values, operations = self._with_constants(symbols, values), self._operations[symbols]
        arity = self._grammar.arity[symbols]

        # A column is known by its symbol, and by those of its leaves or the code that it tests.
        nodes = np.flatnonzero(operations == kernels.COLUMN)
        first = np.where(arity[nodes] > 0, symbols[nodes - arity[nodes]], 0)
        second = np.where(arity[nodes] > 1, symbols[nodes - 1], 0)
        tests = symbols[nodes] == self._grammar.codes.get("is", -1)
        second[tests] = values[nodes[tests] - 1]
        keys = list(zip(symbols[nodes].tolist(), first.tolist(), second.tolist()))
        positions = {key: position for position, key in enumerate(dict.fromkeys(keys))}
        operations[nodes] += [2 * positions[key] for key in keys]
        columns = np.array([self._column(key) for key in positions])

        arrays = kernels.numbered(values, offsets)
        result = np.empty((len(trees), len(self._rows)))
        plan = kernels.planned((arity, operations), arrays, len(columns), keep=False)
        kernels.outputs(*plan, arrays, columns, result)
        return result

    def _with_constants(self, symbols: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Each quantile as the threshold or the code that it stands for."""
        values, codes, language = quantiles.copy(), self._grammar.codes, self._language
        # From a node, the steps back to its quantile and to its column.
        for name, meaning, constant, leaf in (
            ("below", language.threshold, 1, 2),
            ("above", language.threshold, 2, 1),
            ("is", language.code, 1, 2),
        ):
            nodes = np.flatnonzero(symbols == codes.get(name, -1))
            pairs = zip(symbols[nodes - leaf].tolist(), quantiles[nodes - constant].tolist())
            values[nodes - constant] = [meaning(self._features[s], q) for s, q in pairs]
        return values

    def _column(self, key: tuple[int, int, int]) -> np.ndarray:
        if (column := self._columns.get(key)) is None:
            if len(self._columns) * len(self._rows) > 4 * MEMORY_CELLS:
                self._columns.clear()
            column = self._columns[key] = self._computed(*key).astype(float)
        return column

    def _computed(self, symbol: int, first: int, second: int) -> np.ndarray:
        language, rows, name = self._language, self._rows, self._grammar.names[symbol]
        feature = self._features[first if self._grammar.arity[symbol] else symbol]
        cells = language.sample.table[feature]
        match name.split()[0]:
            case "number":
                return cells[rows]
            case "date":
                return cells[rows] / DAY
            case "missing":
                return np.isnan(cells[rows])
        levels = language.levels[feature]
        if name == "is":
            return levels.codes[rows] == second
        hashes = np.random.default_rng(feature).integers(SLOTS, size=len(levels.values) + 1)
        return hashes[levels.codes[rows]]


class Verdict(NamedTuple):
    """Of steps that the search's rows gave, on the other rows: how many standard errors they point
    the right way, and the share of the squared residuals that their best multiple removes."""

    z: float
    gain: float


class FeatureFitness:
    """`gradients` are the negative ones, and with their `curvatures` are (outputs, rows), for these
    `rows` of the language's sample. Those are in random order, and the first `n_search` search."""

    def __init__(
        self,
        language: FeatureLanguage,
        rows: np.ndarray,
        n_search: int,
        gradients: np.ndarray,
        curvatures: np.ndarray,
    ) -> None:
        assert language.grammar is not None
        self._search, self._all = (
            FeatureEvaluator(language, rows[:n_search]),
            FeatureEvaluator(language, rows),
        )
        self.n_search, self._gradients, self._curvatures = n_search, gradients, curvatures
        self._prior = max(_PRIOR_ROWS * float(curvatures.mean()), 1.0)
        self._unordered = np.array([is_level(n) or n in TRUTHS for n in language.grammar.names])
        self._slots = np.full(SLOTS, -1, np.int32)  # An empty hash table for levels.
        n_bins = min(round(_BINS_BY_ROOT * n_search**0.5), _MAX_BINS)
        self._edge_rows = np.arange(1, n_bins) * min(_EDGE_ROWS, n_search) // n_bins

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Each tree's gain on the rows of the search, in units like those of chi-squared."""
        g, h = (own[:, : self.n_search] for own in (self._gradients, self._curvatures))
        residuals, gains = np.stack([g, g * g, h], axis=2), np.empty(len(trees))
        bins, sums = np.empty(self.n_search, np.int32), np.empty((self.n_search + _MAX_BINS, 3))
        room = self._slots, bins, sums
        for own in blocks(len(trees), self.n_search, 4 * CACHE_CELLS):
            values, edges, unordered = self._binning(self._search, trees.take(own))
            fill_gains(values, edges, unordered, residuals, self._prior, *room, gains[own])
        return gains

    def verdicts(self, trees: gp.Forest) -> list[Verdict]:
        """One for each tree."""
        return list(map(self._verdict, self._bins(trees)))

    def _verdict(self, bins: np.ndarray) -> Verdict:
        """Rows in one bin should have residuals of one sign. The search has looked at the pairs of
        its own rows, and so only the other pairs count."""
        search, others = slice(self.n_search), slice(self.n_search, None)
        g, damped = self._gradients, _sums(bins, self._curvatures, slice(None)) + self._prior
        seen = _sums(bins, g, search)
        unseen, squares, fourths = (_sums(bins, g**power, others) for power in (1, 2, 4))
        agreement = ((2 * seen * unseen + unseen**2 - squares) / damped).sum()
        variance = ((4 * seen**2 * squares + 2 * (squares**2 - fourths)) / damped**2).sum()

        moves = (self._curvatures * self._steps(bins, search))[:, others].ravel()
        lengths = np.linalg.norm(moves) * np.sqrt(squares.sum()) + 1e-300
        cosine = moves @ g[:, others].ravel() / lengths
        return Verdict(agreement / np.sqrt(abs(variance) + 1e-300), max(cosine, 0.0) ** 2)

    def without(self, tree: gp.Forest) -> "FeatureFitness":
        """The fitness for what a forest's one tree leaves of the residuals.

        The search's rows and the others each take their own steps, and so stay independent.
        """
        rest = copy(self)
        rest._gradients = gradients = self._gradients.copy()
        count = 1 if self._unordered[tree.arrays[0][-1]] else _ABSORPTIONS
        for start in range(0, min(count * _EDGE_ROWS, self.n_search), _EDGE_ROWS):
            [bins] = self._bins(tree, min(start, max(self.n_search - _EDGE_ROWS, 0)))
            for rows in slice(self.n_search), slice(self.n_search, None):
                gradients[:, rows] -= (self._curvatures * rest._steps(bins, rows))[:, rows]
        return rest

    def _steps(self, bins: np.ndarray, rows: slice) -> np.ndarray:
        """For all rows, the Newton steps that their bins take on these `rows`."""
        damped = _sums(bins, self._curvatures, rows) + self._prior
        return (_sums(bins, self._gradients, rows) / damped)[:, bins]

    def _bins(self, trees: gp.Forest, start: int = 0) -> np.ndarray:
        values, edges, unordered = self._binning(self._all, trees, start)
        bins = np.empty(values.shape, np.int32)
        binned(values, edges, unordered, self._slots, bins)
        return bins

    def _binning(
        self, evaluator: FeatureEvaluator, trees: gp.Forest, start: int = 0
    ) -> tuple[np.ndarray, ...]:
        """The trees' values, the edges of their bins, and whether their values are their bins.

        The rows from `start` on place the edges.
        """
        (symbols, _, offsets), values = trees.arrays, evaluator(trees)
        first = np.sort(values[:, start : start + min(_EDGE_ROWS, self.n_search)], axis=1)
        roots = symbols[offsets[1:] - 1]
        return values, first.take(self._edge_rows, axis=1), self._unordered[roots]


def _sums(bins: np.ndarray, values: np.ndarray, rows: slice) -> np.ndarray:
    """Of the values (outputs, rows) in these rows, as (outputs, bins)."""
    return np.array([np.bincount(bins[rows], own[rows], bins.max() + 1) for own in values])


@subroutine()
def _by_edges(values: Array, edges: Array, bins: Array) -> int:
    """A bin is the count of edges below the value. The last one is for undefined values."""
    for r in range(len(values)):
        bins[r] = 0 if math.isfinite(values[r]) else len(edges) + 1
    for edge in edges:
        for r in range(len(values)):
            bins[r] += edge < values[r] < math.inf
    return len(edges) + 2


@subroutine()
def _by_level(values: Array, slots: Array, bins: Array) -> int:
    """Whole numbers get bins in the order in which they come. `slots` is left as it was, at -1."""
    n_bins = 0
    for r in range(len(values)):
        slot = np.uint16(np.int64(values[r]))
        if slots[slot] < 0:
            slots[slot] = n_bins
            n_bins += 1
        bins[r] = slots[slot]
    for r in range(len(values)):
        slots[np.uint16(np.int64(values[r]))] = -1
    return n_bins


@subroutine()
def _binned(values: Array, edges: Array, unordered: bool, slots: Array, bins: Array) -> int:
    return _by_level(values, slots, bins) if unordered else _by_edges(values, edges, bins)


@kernel
def binned(values: Array, edges: Array, unordered: Array, slots: Array, bins: Array) -> None:
    """Fill `bins` (features, rows)."""
    for feature in range(len(values)):
        _binned(values[feature], edges[feature], unordered[feature], slots, bins[feature])


@kernel
def fill_gains(
    values: Array,
    edges: Array,
    unordered: Array,
    residuals: Array,
    prior: float,
    slots: Array,
    bins: Array,
    sums: Array,
    result: Array,
) -> None:
    """Each feature's gain, summed over its bins and the outputs. `sums` has room for any bins."""
    for feature in range(len(values)):
        n_bins = _binned(values[feature], edges[feature], unordered[feature], slots, bins)
        agreement, size = 0.0, 1e-300  # U and V.
        for own in residuals:
            for k in range(n_bins):
                sums[k, 0] = sums[k, 1] = sums[k, 2] = 0.0
            for r in range(len(bins)):
                slot = np.uint32(bins[r])
                sums[slot, 0] += own[r, 0]
                sums[slot, 1] += own[r, 1]
                sums[slot, 2] += own[r, 2]
            for k in range(n_bins):
                gradient, squares, curvature = sums[k, 0], sums[k, 1], sums[k, 2]
                damped = curvature + prior
                agreement += (gradient**2 - squares) / damped
                size += curvature * (gradient / damped) ** 2
        result[feature] = agreement * min(abs(agreement) / size, 1.0)
