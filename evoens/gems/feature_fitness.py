"""The fitness of an evolved feature: how much of a pool's out-of-fold residuals it explains.

A feature is a small formula tree over the table's columns (see `feature_language.py`). The rows are
put into bins by the feature's value. A feature is good if the rows of a bin have similar residuals.

As in gradient boosting, each row has a negative gradient g and a curvature h. Let G, S and H be a
bin's sums of g, g^2 and h. The bin takes the damped Newton step G / D, where D = H + prior. On new
rows, a multiple a of all bins' steps lowers twice the loss by about 2 a U - a^2 V, where U sums
(G^2 - S) / D over the bins, and V sums H (G / D)^2. The feature's *gain* is U^2 / V, which the best
multiple reaches, but at most U. The gain takes U's sign, so for noise it is often negative.

A `gp.Forest` stores many trees as the `arrays` (symbols, values, offsets). Tree t has the nodes
from `offsets[t]` up to `offsets[t + 1]`, in postfix order, so its root is last. A node's symbol is
its position in the grammar's `names`, and only a *quantile* has a value. That is a leaf with a
number in [0, 1], which picks a threshold among a column's sorted cells, or a level from a column's
list of levels. A *level* is a category, and a *truth* is 0 or 1. Both are *unordered*, and get one
bin for each value.

Adding 1e-300 keeps a divisor above zero. A cast to an unsigned index makes Numba's indexing faster.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from evoens import gp
from evoens.data.times import DAY
from evoens.gems.feature_language import TRUTHS, FeatureLanguage, is_level
from evoens.runtime.blocks import CACHE_CELLS, blocks
from evoens.runtime.compiling import kernel, subroutine
from evoens.symbolic import kernels

_EDGE_ROWS = 256  # This many rows are enough to place the edges of bins.
# A numeric feature gets this factor times sqrt(rows) bins, up to the maximum.
_BINS_BY_ROOT, _MAX_BINS = 0.75, 48
# A numeric feature is removed from the residuals in up to so many passes, each with other edges.
# One pass would leave a remainder, from which similar features would gain.
_REMOVAL_PASSES = 6
_PRIOR_ROWS = 12  # A bin with this many rows takes half of its Newton step.

# The interpreter's operation for each node. Every other node reads an input column.
_OPERATIONS = {
    "+": kernels.ADD,
    "-": kernels.SUB,
    "*": kernels.MUL,
    "/": kernels.DIV,
    "days": kernels.SUB,
    "where": kernels.MUL,  # A number times a truth.
    "below": kernels.BELOW,
    "above": kernels.BELOW,  # Its children are swapped: the threshold is below the column.
    "and": kernels.MIN,
    "or": kernels.MAX,
    "crossed": kernels.ADD,  # A level's value is a random hash, so a sum names a combination.
    "crossed again": kernels.ADD,
    "quantile": kernels.CONSTANT,
}

Array = np.ndarray

SLOTS = 2**16  # The hash table for levels has a slot for each uint16. Few of 1,000 levels collide.


class Verdict(NamedTuple):
    """How a feature does on the rows that the search never saw.

    `z` is the evidence, in standard errors, that rows in one bin have similar residuals. `gain` is
    the share of the squared residuals that the best multiple of the bins' steps removes.
    """

    z: float
    gain: float


class FeatureFitness:
    """Scores feature trees against the residuals of these `rows` of the language's sample.

    The rows are in random order. The first `n_search` are the *search rows*, which guide evolution,
    and the other rows are kept for `judge`. The loss's negative `gradients` and its `curvatures`
    are (outputs, rows).
    """

    def __init__(
        self,
        language: FeatureLanguage,
        rows: np.ndarray,
        n_search: int,
        gradients: np.ndarray,
        curvatures: np.ndarray,
    ) -> None:
        self._on_search_rows = FeatureEvaluator(language, rows[:n_search])
        self._on_all_rows = FeatureEvaluator(language, rows)
        self._n_search, self._gradients, self._curvatures = n_search, gradients, curvatures
        self._prior = max(_PRIOR_ROWS * float(curvatures.mean()), 1.0)
        self._unordered = np.array([is_level(n) or n in TRUTHS for n in language.grammar.names])
        self._slots = np.full(SLOTS, -1, np.int32)  # An empty hash table for levels.
        n_bins = min(round(_BINS_BY_ROOT * n_search**0.5), _MAX_BINS)
        # The positions of the bins' edges among the sorted values of the rows that place them.
        self._edge_ranks = np.arange(1, n_bins) * min(_EDGE_ROWS, n_search) // n_bins

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Each tree's gain on the search rows, in units like those of chi-squared."""
        g, h = self._gradients[:, : self._n_search], self._curvatures[:, : self._n_search]
        residuals, gains = np.stack([g, g * g, h], axis=2), np.empty(len(trees))
        sums = np.empty((self._n_search + _MAX_BINS, 3))  # Levels may need a bin for every row.
        for block in blocks(len(trees), self._n_search, 4 * CACHE_CELLS):
            bins, n_bins = self._bin(self._on_search_rows, trees.take(block))
            fill_gains(bins, n_bins, residuals, self._prior, sums, gains[block])
        return gains

    def judge(self, trees: gp.Forest) -> list[Verdict]:
        return [self._judge_bins(bins) for bins in self._bin(self._on_all_rows, trees)[0]]

    def _judge_bins(self, bins: np.ndarray) -> Verdict:
        """The z-score sums the products of the residuals of any two rows in one bin. Pairs of two
        search rows are left out, since the search has favoured trees for which such pairs agree.
        """
        search, others = slice(self._n_search), slice(self._n_search, None)
        g, damped = self._gradients, _sum_by_bin(bins, self._curvatures, slice(None)) + self._prior
        # All sums are (outputs, bins). Pairs of a search row and another row sum to
        # 2 * seen * unseen, and pairs of two other rows sum to unseen**2 - squares. `variance` is
        # the agreement's variance if the other rows' residuals are independent noise.
        seen = _sum_by_bin(bins, g, search)
        unseen, squares, fourths = (_sum_by_bin(bins, g**power, others) for power in (1, 2, 4))
        agreement = ((2 * seen * unseen + unseen**2 - squares) / damped).sum()
        variance = ((4 * seen**2 * squares + 2 * (squares**2 - fourths)) / damped**2).sum()

        # The gain is the squared cosine between the predicted and the actual gradients.
        moves = (self._curvatures * self._newton_steps(bins, search))[:, others].ravel()
        lengths = np.linalg.norm(moves) * np.sqrt(squares.sum()) + 1e-300
        cosine = moves @ g[:, others].ravel() / lengths
        return Verdict(agreement / np.sqrt(abs(variance) + 1e-300), max(cosine, 0.0) ** 2)

    def without(self, tree: gp.Forest) -> "FeatureFitness":
        """A copy of this fitness, whose residuals have lost what a forest's only tree explains. The
        search rows and the other rows take separate steps, so that the two sets stay
        independent."""
        rest = copy(self)
        rest._gradients = gradients = self._gradients.copy()
        root = tree.arrays[0][-1]  # The last node's symbol.
        n_passes = 1 if self._unordered[root] else _REMOVAL_PASSES
        # Each pass places its bins' edges by another stretch of the search rows.
        for start in range(0, min(n_passes * _EDGE_ROWS, self._n_search), _EDGE_ROWS):
            start = min(start, max(self._n_search - _EDGE_ROWS, 0))
            [bins], _ = self._bin(self._on_all_rows, tree, start)
            for rows in slice(self._n_search), slice(self._n_search, None):
                gradients[:, rows] -= (self._curvatures * rest._newton_steps(bins, rows))[:, rows]
        return rest

    def _newton_steps(self, bins: np.ndarray, rows: slice) -> np.ndarray:
        """For every row, the Newton step of its bin. The steps are estimated on `rows` only."""
        damped = _sum_by_bin(bins, self._curvatures, rows) + self._prior
        return (_sum_by_bin(bins, self._gradients, rows) / damped)[:, bins]

    def _bin(
        self, evaluator: "FeatureEvaluator", trees: gp.Forest, start: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's bin as (trees, rows), and each tree's number of bins. The edges of the bins
        are quantiles of up to `_EDGE_ROWS` rows, from row `start` on."""
        (symbols, _, offsets), values = trees.arrays, evaluator(trees)
        ascending = np.sort(values[:, start : start + min(_EDGE_ROWS, self._n_search)], axis=1)
        edges, roots = ascending.take(self._edge_ranks, axis=1), symbols[offsets[1:] - 1]
        bins, n_bins = np.empty(values.shape, np.int32), np.empty(len(trees), np.int64)
        fill_bins(values, edges, self._unordered[roots], self._slots, bins, n_bins)
        return bins, n_bins


class FeatureEvaluator:
    """Computes the values of feature trees on these `rows` of the language's sample.

    The work is done by the compiled interpreter for formulas, which knows arithmetic, comparisons,
    constants and input columns. So each node is translated into one of those operations. The
    interpreter has no operation for `is` and `missing`, so NumPy computes each such node, and the
    interpreter reads the result as one more input column.
    """

    def __init__(self, language: FeatureLanguage, rows: np.ndarray) -> None:
        self._language, table, names = language, language.sample.table, language.grammar.names
        self._operations = np.array([_OPERATIONS.get(name, kernels.COLUMN) for name in names])
        self._codes = {feature: levels.codes[rows] for feature, levels in language.levels.items()}
        self._leaves: dict[str, np.ndarray] = {}  # The input column of each leaf.
        for leaf, feature in language.leaves.items():
            if is_level(leaf):
                n_codes = len(language.levels[feature].values) + 1
                # Each level's code, and the code 0 of rare or missing cells, gets a random number.
                hashes = np.random.default_rng(feature).integers(SLOTS, size=n_codes)
                self._leaves[leaf] = hashes[self._codes[feature]].astype(float)
            else:  # The table holds a date in seconds, and a tree reads it in days.
                self._leaves[leaf] = table[feature, rows] / (DAY if leaf.startswith("date") else 1)

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """The values as (trees, rows). A value that is missing or undefined is not finite."""
        language, (symbols, quantiles, offsets) = self._language, trees.arrays
        names = [language.grammar.names[symbol] for symbol in symbols.tolist()]
        constants, operations = quantiles.copy(), self._operations[symbols]
        inputs = dict(self._leaves)
        # `inputs` has the input columns by key, and `reads` the key for each node that reads one.
        reads = {node: name for node, name in enumerate(names) if name in self._leaves}

        # Nodes are in postfix order, so the leaves of a test stand directly before the test.
        # A comparison's quantile becomes a threshold; `is` and `missing` become input columns.
        for node, name in enumerate(names):
            if name in ("below", "above"):
                leaf, constant = (node - 2, node - 1) if name == "below" else (node - 1, node - 2)
                feature = language.leaves[names[leaf]]
                constants[constant] = language.threshold(feature, quantiles.item(constant))
            elif name == "is":
                feature = language.leaves[names[node - 2]]
                code = language.code(feature, quantiles.item(node - 1))
                reads[node] = f"{feature} is {code}"
                inputs[reads[node]] = self._codes[feature] == code
            elif name == "missing":
                reads[node] = f"{names[node - 1]} is missing"
                inputs[reads[node]] = np.isnan(self._leaves[names[node - 1]])

        # The interpreter's operation COLUMN + 2 c reads input column c. (The odd codes between read
        # a column times a coefficient, which features never use.) A node that reads a column
        # discards the values of its children, so `is` and `missing` can keep their leaves.
        positions = {key: position for position, key in enumerate(dict.fromkeys(reads.values()))}
        operations[list(reads)] += [2 * positions[key] for key in reads.values()]
        columns = np.array([inputs[key] for key in positions], float)
        # `numbered` gives every node a symbol of its own, and so its own entry of `operations`.
        arrays, arity = kernels.numbered(constants, offsets), language.grammar.arity[symbols]
        # The plan assigns each node a register of memory. Only derivatives must `keep` them all.
        plan = kernels.planned((arity, operations), arrays, len(columns), keep=False)
        values = np.empty((len(trees), columns.shape[1]))
        kernels.outputs(*plan, arrays, columns, values)
        return values


def _sum_by_bin(bins: np.ndarray, values: np.ndarray, rows: slice) -> np.ndarray:
    """Sum `values` (outputs, rows) over these `rows` of each bin. Returns (outputs, bins)."""
    return np.array([np.bincount(bins[rows], output[rows], bins.max() + 1) for output in values])


@kernel
def fill_gains(
    bins: Array, n_bins: Array, residuals: Array, prior: float, sums: Array, gains: Array
) -> None:
    """Fill `gains` with each feature's gain, by the formula at the top of this file.

    `bins` and `n_bins` come from `fill_bins`. `residuals` is (outputs, rows, 3), and holds g, g^2
    and h. `sums` is scratch space, with a row for each bin.
    """
    for feature, bin_of_row in enumerate(bins):
        agreement, size = 0.0, 1e-300  # U and V.
        for output in residuals:
            for k in range(n_bins[feature]):
                sums[k, 0] = sums[k, 1] = sums[k, 2] = 0.0
            for r in range(len(bin_of_row)):
                row_bin = np.uint32(bin_of_row[r])
                sums[row_bin, 0] += output[r, 0]
                sums[row_bin, 1] += output[r, 1]
                sums[row_bin, 2] += output[r, 2]
            for k in range(n_bins[feature]):
                gradient, squares, curvature = sums[k, 0], sums[k, 1], sums[k, 2]
                damped = curvature + prior
                agreement += (gradient**2 - squares) / damped
                size += curvature * (gradient / damped) ** 2
        gains[feature] = agreement * min(abs(agreement) / size, 1.0)


@kernel
def fill_bins(
    values: Array, edges: Array, unordered: Array, slots: Array, bins: Array, n_bins: Array
) -> None:
    """Fill `bins` (features, rows) and `n_bins`. An `unordered` feature gets a bin for each of its
    `values`, and any other feature is cut at its `edges`."""
    for feature in range(len(values)):
        if unordered[feature]:
            n_bins[feature] = _bin_by_level(values[feature], slots, bins[feature])
        else:
            n_bins[feature] = _bin_by_edges(values[feature], edges[feature], bins[feature])


@subroutine()
def _bin_by_edges(values: Array, edges: Array, bins: Array) -> int:
    """Fill `bins` with the count of edges below each value, and return the number of bins. Values
    that are not finite get an extra, last bin."""
    for r in range(len(values)):
        bins[r] = 0 if math.isfinite(values[r]) else len(edges) + 1
    for edge in edges:
        for r in range(len(values)):
            bins[r] += edge < values[r] < math.inf
    return len(edges) + 2


@subroutine()
def _bin_by_level(values: Array, slots: Array, bins: Array) -> int:
    """Give each distinct whole number a bin, and return the number of bins. `slots` is a hash table
    from value to bin, which holds only -1 before and after the call."""
    n_bins = 0
    for r in range(len(values)):
        slot = np.uint16(np.int64(values[r]))  # The value modulo `SLOTS`.
        if slots[slot] < 0:
            slots[slot] = n_bins
            n_bins += 1
        bins[r] = slots[slot]
    for r in range(len(values)):
        slots[np.uint16(np.int64(values[r]))] = -1
    return n_bins
