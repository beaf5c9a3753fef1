"""Selection of parents, Pareto fronts, and the archive of unbeaten trees.

Higher fitness is better. A row of fitness *dominates* another if it is as good on every criterion
and better on one. `np.lexsort(-fitness.T[::-1])` sorts rows best first by criterion 0, then 1, ...
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np
from numpy.random import Generator

from evoens.gp.forest import Forest, Tree
from evoens.gp.variation import operator_name
from evoens.parameters import whole
from evoens.runtime.compiling import kernel

Select = Callable[[np.ndarray, int, Generator], np.ndarray]  # (fitness, n, rng) -> n positions
Marked = TypeVar("Marked", bound=Select)


def all_criteria(select: Marked) -> Marked:
    """Mark the function `select` to be given fitness as (trees, criteria), not a column at a time.

    A class says the same with the attribute `sees_all_criteria = True`.
    """
    vars(select)["sees_all_criteria"] = True
    return select


@dataclass(frozen=True)
class Tournament:
    """The fittest of `size` trees drawn with replacement."""

    size: int = 3

    def __post_init__(self) -> None:
        whole("size", self.size, 1)

    def __call__(self, fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
        """The winners of `n` tournaments drawn by `rng`, as positions in `fitness`."""
        entrants = rng.integers(len(fitness), size=(n, self.size))
        return entrants[np.arange(n), fitness[entrants].argmax(axis=1)]


def proportional(fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """`n` positions that `rng` draws in proportion to `fitness`, shifted up if any is negative."""
    if (fitness == np.inf).any():  # The infinitely fit share all the chances.
        fitness = (fitness == np.inf) * 1.0
    finite = np.isfinite(fitness)
    shares = np.where(finite, fitness - fitness[finite].min(initial=0.0), 0.0)
    if not shares.any():  # Draw evenly, among the finite if there are any.
        shares = finite * 1.0 if finite.any() else np.ones(len(fitness))
    return rng.choice(len(fitness), n, p=shares / shares.sum())


@dataclass(frozen=True)
class NSGA2:
    """NSGA-II: tournaments of `size` on the Pareto front and then the crowding distance, among the
    best of the parents and their children together.

    Unlike in the original, a tree whose fitness repeats an earlier one's ranks behind all others.
    Otherwise copies of the smallest trees, which nothing dominates, fill the population.
    """

    size: int = 2
    sees_all_criteria: ClassVar[bool] = True

    def __post_init__(self) -> None:
        whole("size", self.size, 1)

    def __call__(self, fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
        """The winners of `n` tournaments drawn by `rng`, as positions in `fitness`."""
        return Tournament(self.size)(_standing(fitness), n, rng)

    def survivors(self, fitness: np.ndarray, n: int) -> np.ndarray:
        """The positions of the `n` best rows of `fitness`, best first."""
        return np.argsort(-_standing(fitness), kind="stable")[:n]


class RankedNSGA2(NSGA2):
    """NSGA-II for a population that `survivors` has already sorted, best first.

    The entrant with the lowest position then wins a tournament. Ranking the trees again would take
    longer than scoring them.
    """

    def __call__(self, fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
        return rng.integers(len(fitness), size=(n, self.size)).min(axis=1)


@all_criteria
def lexicase(fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """`n` positions in `fitness` (trees, criteria). For each, `rng` shuffles the criteria, and each
    in turn keeps only the trees that are best by it.

    The criteria are usually single cases. Only equal values tie, so round continuous errors.
    """
    # Trees of equal fitness compete as one of the distinct `rows`; `kinds` has each tree's row.
    # `leaders` has each criterion's best rows. The winning row picks one of its trees at random.
    rows, kinds = np.unique(fitness.reshape(len(fitness), -1), axis=0, return_inverse=True)
    columns, kinds, chosen = rows.T.copy(), kinds.ravel(), np.empty(n, np.intp)
    leaders = [np.flatnonzero(column == column.max()) for column in columns]
    for turn in range(n):
        order = iter(rng.permutation(len(columns)))
        left = leaders[next(order)]
        while len(left) > 1:  # The rows are distinct, so the criteria cannot run out.
            values = columns[next(order), left]
            left = left[values == values.max()]
        twins = np.flatnonzero(kinds == left[0])
        chosen[turn] = twins[rng.integers(len(twins))]
    return chosen


def vega(select: Select, fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """The vector evaluated genetic algorithm: `select` picks an equal share of the `n` positions by
    each column of `fitness`, and `rng` mixes them."""
    criteria = fitness.shape[1]
    if criteria == 1:
        return rng.permutation(select(fitness[:, 0], n, rng))
    counts = rng.permutation(n // criteria + (np.arange(criteria) < n % criteria))
    parts = [select(column, count, rng) for column, count in zip(fitness.T, counts) if count]
    return rng.permutation(np.concatenate(parts))


def choose(select: Select, fitness: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """Call any selection, and return its `n` positions in random order. The result is checked, and
    any error message names the selection."""
    try:
        if getattr(select, "sees_all_criteria", False):
            chosen = rng.permutation(select(fitness.copy(), n, rng))
        else:
            chosen = vega(select, fitness.copy(), n, rng)
    except Exception as error:
        raise ValueError(f"The selection {operator_name(select)} failed: {error}") from error
    if chosen.shape != (n,) or chosen.dtype.kind not in "iu" or chosen.max() >= len(fitness):
        raise ValueError(
            f"The selection {operator_name(select)} must return n positions in `fitness`."
        )
    return chosen


def _standing(fitness: np.ndarray) -> np.ndarray:
    """NSGA-II's order as one number for each row. The number is higher on a better front, and
    within a front for a larger crowding distance. A row that repeats an earlier row gets -inf."""
    rows, first = np.unique(fitness.reshape(len(fitness), -1), axis=0, return_index=True)
    # `room` is the crowding distance. In a front of one or two rows, all are ends, with infinity.
    front, room = fronts(rows), np.full(len(rows), np.inf)
    for level in np.flatnonzero(np.bincount(front) > 2):
        room[front == level] = crowding(rows[front == level])
    standing = np.full(len(fitness), -np.inf)
    standing[first] = -front - 0.5 / (1 + room)  # Crowding costs at most half a front.
    return standing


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
    """Fill `front`, which starts as zeros. `order` sorts the rows lexicographically, best first, so
    only an earlier row can dominate a row. A row goes one front behind any rival that dominates it,
    and into the front of a rival that equals it."""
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


def non_dominated(fitness: np.ndarray) -> np.ndarray:
    """Positions of the rows of `fitness` (trees, criteria) that no other row dominates.

    Higher is better. They come best first by criterion 0; of equal rows, only the first.
    """
    # The first remaining row is unbeaten. Only rows that beat it on some criterion then remain.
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
