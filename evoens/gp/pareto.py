"""NSGA-II's two measures (Deb, Pratap, Agarwal and Meyarivan, 2002). Higher fitness is better."""

import numpy as np

from evoens.compiling import kernel


def fronts(fitness: np.ndarray) -> np.ndarray:
    """The Pareto front of each row of `fitness` (trees, criteria), counted from 0.

    Front 0 has the rows that no row dominates, front 1 the rows that only rows of front 0 dominate,
    and so on.
    """
    rows, front = np.ascontiguousarray(fitness, np.float64), np.zeros(len(fitness), np.int64)
    _fronts(rows, np.lexsort(-rows.T[::-1]), front)
    return front


def crowding(fitness: np.ndarray) -> np.ndarray:
    """The crowding distance of each row of one front's `fitness` (trees, criteria).

    It is the gap between a row's two neighbours, as a fraction of the criterion's finite range,
    summed over the criteria. The ends have infinity. A criterion without a range adds nothing.
    """
    distances = np.zeros(len(fitness))
    for column in fitness.T:
        order = np.argsort(column, kind="stable")
        order = order[np.isfinite(column[order])]
        halves = column[order] / 2  # Their differences cannot overflow.
        if len(order) and halves[-1] > halves[0]:
            distances[order[1:-1]] += (halves[2:] - halves[:-2]) / (halves[-1] - halves[0])
            distances[order[[0, -1]]] = np.inf
    return distances


@kernel
def _fronts(rows: np.ndarray, order: np.ndarray, front: np.ndarray) -> None:
    """Fill `front`. `order` sorts the rows lexicographically, best first, so only an earlier row
    can dominate a row."""
    for turn in range(len(order)):
        row = order[turn]
        for earlier in range(turn - 1, -1, -1):
            rival = order[earlier]
            if front[rival] >= front[row]:
                better, worse = False, False
                for criterion in range(rows.shape[1]):
                    better |= rows[rival, criterion] > rows[row, criterion]
                    worse |= rows[rival, criterion] < rows[row, criterion]
                if not worse:
                    front[row] = front[rival] + better
