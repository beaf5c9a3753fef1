"""What a feature explains of a pool's out-of-fold residuals: on the rows of the search, and on rows
that the search never sees."""

from copy import copy
from typing import NamedTuple

import numpy as np

from evoens import gp
from evoens.features import kernels
from evoens.features.evaluator import Evaluator
from evoens.features.language import TRUTHS, Language, is_level
from evoens.runtime.blocks import CACHE_CELLS, blocks

_EDGE_ROWS = 256  # Enough to place the edges of bins.
_BINS_BY_ROOT, _MAX_BINS = 0.75, 48  # Of a number, by the root of the rows. Steps need fine bins.
_ABSORPTIONS = 6  # Of a number, with other edges each, or its variants would earn what is left.
_PRIOR_ROWS = 12  # A bin of so many rows takes half of its step.


class Verdict(NamedTuple):
    """Of steps that the search's rows gave, on the other rows: how many standard errors they point
    the right way, and the share of the squared residuals that their best multiple removes."""

    z: float
    gain: float


class Fitness:
    """`gradients` are the negative ones, and with their `curvatures` are (outputs, rows), for these
    `rows` of the language's sample. Those are in random order, and the first `n_search` search."""

    def __init__(
        self,
        language: Language,
        rows: np.ndarray,
        n_search: int,
        gradients: np.ndarray,
        curvatures: np.ndarray,
    ) -> None:
        assert language.grammar is not None
        self._search, self._all = Evaluator(language, rows[:n_search]), Evaluator(language, rows)
        self.n_search, self._gradients, self._curvatures = n_search, gradients, curvatures
        self._prior = max(_PRIOR_ROWS * float(curvatures.mean()), 1.0)
        self._unordered = np.array([is_level(n) or n in TRUTHS for n in language.grammar.names])
        self._slots = np.full(kernels.SLOTS, -1, np.int32)  # An empty hash table for levels.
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
            kernels.gains(values, edges, unordered, residuals, self._prior, *room, gains[own])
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

    def without(self, tree: gp.Forest) -> "Fitness":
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
        kernels.binned(values, edges, unordered, self._slots, bins)
        return bins

    def _binning(
        self, evaluator: Evaluator, trees: gp.Forest, start: int = 0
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
