"""Two rules that learn which recipes make good children, and give those recipes more children.

A *recipe* is one selection, one crossover and one mutation. Each rule has `probabilities`, from
which `Evolution` draws each child's recipe, and `update`, which takes a generation's results.
"""

from functools import reduce

import numpy as np

from evoens.gp.selection import non_dominated
from evoens.parameters import whole

_MEMORY = 100  # The tallies of children and successes fade by a factor of e over so many children.
_PRIOR = 4  # An operator's success rate is smoothed by adding so many children of average success.
_FLOOR = 0.1  # The share of children whose operator is drawn uniformly, so that none dies out.


class SelfAdjusting:
    """The rule of the SelfAGP paper (Loseva, 2016).

    Each of `n_recipes` starts with one token, which the paper calls a slot. A recipe's probability
    is its share of all `slots`.
    """

    def __init__(self, n_recipes: int) -> None:
        self.slots = np.ones(n_recipes, np.int64)

    @property
    def probabilities(self) -> np.ndarray:
        """The chance that a child is made by each recipe."""
        return self.slots / self.slots.sum()

    def update(self, recipes: np.ndarray, fitness: np.ndarray, front: object = None) -> None:
        """Move one slot from the worst recipe to the best; start over once one holds them all.

        `recipes` says which made each child, and `fitness` is (children, criteria). A recipe scores
        the mean over its children of their summed fitnesses (equation 8), each taken as a rank so
        that the criteria are comparable. The `front` plays no part.
        """
        if self.slots.max() == self.slots.sum():
            self.slots[:] = 1
            return
        # The two searches add up to twice a child's rank, in which ties get their average rank.
        ranks = np.zeros(len(fitness))
        for column in fitness.T:
            ordered = np.sort(column)
            ranks += np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right")
        children = np.bincount(recipes, minlength=len(self.slots))
        tried = np.flatnonzero((children > 0) & (self.slots > 0))
        if len(tried):
            scores = np.bincount(recipes, ranks)[tried] / children[tried]
            self.slots[tried[scores.argmin()]] -= 1
            self.slots[tried[scores.argmax()]] += 1


class SuccessRates:
    """Favours the operators whose children advance the Pareto front.

    `counts` are the numbers of selections, crossovers and mutations. Each operator is judged on the
    children of all its recipes. Evolutions that share one instance go on with what it has learned.
    """

    def __init__(self, *counts: int) -> None:
        shape = [whole("counts", count, 0) for count in counts]
        # Each tally is (selections, crossovers, mutations). A recipe's number is its flat position.
        self._children, self._successes = np.zeros(shape), np.zeros(shape)

    @property
    def probabilities(self) -> np.ndarray:
        """The chance that a child is made by each recipe: the product of its operators' chances."""
        roles = range(self._children.ndim)
        return reduce(np.multiply.outer, map(self._chances, roles)).ravel()

    def update(self, recipes: np.ndarray, fitness: np.ndarray, front: np.ndarray) -> None:
        """`recipes` says which made each child, whose `fitness` is (children, criteria).

        `front` (trees, criteria) is the fitness of the earlier Pareto front. A child succeeds if it
        beats each tree of that front on some criterion, and no sibling dominates it.
        """
        advancing = np.flatnonzero(np.all(np.any(fitness[:, None] > front, axis=2), axis=1))
        successes = recipes[advancing[non_dominated(fitness[advancing])]]
        for tally, events in (self._children, recipes), (self._successes, successes):
            tally *= np.exp(-len(recipes) / _MEMORY)
            tally += np.bincount(events, minlength=tally.size).reshape(tally.shape)

    def _chances(self, role: int) -> np.ndarray:
        """The chance of each operator in one role: 0 is selection, 1 crossover and 2 mutation. It
        is in proportion to the square of the operator's smoothed rate of success."""
        others = tuple(axis for axis in range(self._children.ndim) if axis != role)
        children, successes = self._children.sum(others), self._successes.sum(others)
        average = (successes.sum() + 1) / (children.sum() + 2)  # Laplace's rule of succession.
        merit = ((successes + _PRIOR * average) / (children + _PRIOR)) ** 2
        merit = (1 - _FLOOR) * merit + _FLOOR * merit.mean()
        return merit / merit.sum()
