"""The Pareto front of a whole run: the trees that no other tree has beaten on every criterion."""

import numpy as np

from evoens.gp.forest import Forest, Tree


def non_dominated(fitness: np.ndarray) -> np.ndarray:
    """Positions of the rows of `fitness` (trees, criteria) that no other row dominates.

    Higher is better. They come best first by criterion 0; of equal rows, only the first.
    """
    remaining, front = np.lexsort(-fitness.T[::-1]), []
    while len(remaining):
        front.append(remaining[0])
        remaining = remaining[(fitness[remaining] > fitness[front[-1]]).any(axis=1)]
    return np.array(front, np.intp)


class Archive:
    """The non-dominated `trees` seen so far, best first by criterion 0.

    Their `fitness` is (trees, criteria), and higher is better.
    """

    def __init__(self, trees: Forest, fitness: np.ndarray) -> None:
        front = non_dominated(fitness)
        self.trees, self.fitness = trees.take(front), fitness[front]

    @property
    def best(self) -> Tree:
        """The best tree by the first criterion."""
        return self.trees[0]

    def add(self, trees: Forest, fitness: np.ndarray) -> bool:
        """Offer `trees` with their `fitness` (trees, criteria); True if any got in."""
        new = _unmatched(fitness, self.fitness)
        if not len(new):
            return False
        # Old rows are not compared with each other again: with many criteria there are thousands.
        new = new[non_dominated(fitness[new])]
        old = _unmatched(self.fitness, fitness[new])
        fitness = np.concatenate([self.fitness[old], fitness[new]])
        order = np.lexsort(-fitness.T[::-1])
        self.trees = Forest.join([self.trees.take(old), trees.take(new)]).take(order)
        self.fitness = fitness[order]
        return True


def _unmatched(fitness: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Positions of the rows of `fitness` that no row of `rivals` equals or beats on all
    criteria."""
    ahead = np.zeros((len(fitness), len(rivals)), bool)
    for column, rival_column in zip(fitness.T, rivals.T.copy()):
        ahead |= column[:, None] > rival_column
    return np.flatnonzero(ahead.all(axis=1))
