"""A categorical column as network inputs: its common levels, and what each level does to y."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from evoens.data.folds import Fold
from evoens.data.sample import Sample
from evoens.data.spellings import MIN_ROWS

MAX_ONE_HOT = 24  # More levels are read by their effects on y, or the inputs would be too many.
_HOT = 1.5  # The step of a one-hot input: about that between typical values of a scaled number.
_COMMON = 0.02  # Among many levels, one with this share of the rows still gets its own input.
PRIOR_ROWS = 5  # A level's mean is shrunk as if the level had this many more rows at the mean.
_MAX_TARGETS = 10  # Outputs or classes that get an effect; each is one more input.


class OutOfFold(NamedTuple):
    """An input that comes from the targets, as each fold's training rows give it: `tables` is
    (folds, slots), and `rows` has each row's value from the fold that holds it out."""

    tables: np.ndarray
    rows: np.ndarray


class Lookup(NamedTuple):
    """One input: its value for a missing cell and then for each level.

    One that comes from the targets would leak them, so training and validation read its
    `held_out` values, and only new rows read `values`.
    """

    values: np.ndarray
    held_out: OutOfFold | None = None


def slots_of(sample: Sample, column: int) -> np.ndarray:
    """Each row's position in that column's lookups."""
    return np.fmax(sample.table[column], -1).astype(np.intp) + 1


def one_hot(sample: Sample, column: int) -> tuple[list[Lookup], bool]:
    """An input for each common level, and whether they tell all levels apart."""
    n_slots = len(sample.schema.levels[column] or ()) + 1
    counts = np.bincount(slots_of(sample, column), sample.row_weights, n_slots)
    seen, fractions = np.flatnonzero(counts), counts / counts.sum()
    seen, complete = seen[np.argsort(-counts[seen], kind="stable")], len(seen) <= MAX_ONE_HOT
    if complete:
        hot = seen if len(seen) > 2 else seen[1:]
    else:
        hot = seen[:MAX_ONE_HOT][fractions[seen[:MAX_ONE_HOT]] > _COMMON]
    # A level without training rows, like a missing cell that never occurred, is the average.
    steps = ((np.arange(n_slots) == slot) - fractions[slot] for slot in hot)
    return [Lookup(np.where(counts > 0, _HOT * step, 0.0)) for step in steps], complete


def effects(sample: Sample, column: int, folds: Sequence[Fold]) -> Iterator[Lookup]:
    """For each output, a lookup of each level's mean target, shrunk towards the mean of all rows.

    This is target encoding, and `folds` gives the rows their out-of-fold values.
    """
    slots, n_slots = slots_of(sample, column), len(sample.schema.levels[column] or ()) + 1
    everything, weights = np.arange(len(sample)), sample.row_weights
    # Rows that no fold holds out need values without their own targets too: they get five folds.
    always_in = np.setdiff1d(everything, np.concatenate([everything[:0], *(f.test for f in folds)]))
    always_in = np.random.default_rng(0).permutation(always_in)
    folds = [*folds, *(Fold(np.delete(always_in, np.s_[k::5]), always_in[k::5]) for k in range(5))]
    commonest = np.argsort(-(sample.targets @ weights), kind="stable")
    binary = sample.classify and len(sample.targets) == 2
    for target in sample.targets[commonest[: 1 if binary else _MAX_TARGETS]]:
        target = 2.0 * (target - np.average(target, weights=weights)) / max(target.std(), 1e-9)
        *tables, of_all_rows = (
            _shrunk_means(slots[rows], target[rows], weights[rows], n_slots)
            for rows in (*(fold.train for fold in folds), everything)
        )
        by_row = np.empty(len(sample))
        for table, (_, test) in zip(tables, folds):
            by_row[test] = table[slots[test]]
        yield Lookup(of_all_rows, OutOfFold(np.array(tables), by_row))


def _shrunk_means(
    slots: np.ndarray, target: np.ndarray, weights: np.ndarray, n_slots: int
) -> np.ndarray:
    sums, counts = (np.bincount(slots, part, n_slots) for part in (weights * target, weights))
    means = sums / (counts + PRIOR_ROWS)
    if np.count_nonzero(weights[slots == 0]) < MIN_ROWS:
        means[0] = 0.0  # The mean of so few missing cells would give their targets away.
    return means
