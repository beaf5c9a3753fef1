"""Splitting a fit's training rows into folds, and drawing subsamples of rows.

`sample.labels` has each row's class as a number, and is all zeros for a regression. `sample.used`
has the positions of the rows whose weight is not zero.
"""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.parameters import number, refuse, whole


class Fold(NamedTuple):
    """Positions of the rows to train on, and of the held-out rows."""

    train: np.ndarray
    test: np.ndarray


class WeightedRows(NamedTuple):
    """Positions of rows, and the weight of each."""

    rows: np.ndarray
    row_weights: np.ndarray


class Split(NamedTuple):
    """A fold with weights: the rows that train a learner, stop it early (if any), and judge it."""

    train: WeightedRows
    validation: WeightedRows
    held_out: WeightedRows


def subsample(
    sample: Sample, subset: WeightedRows, limit: int, rng: np.random.Generator
) -> WeightedRows:
    """About `limit` of the rows. Rare classes keep theirs; weights restore the proportions."""
    rows, weights = subset
    if len(rows) <= limit:
        return WeightedRows(rows, weights)
    labels = sample.labels[rows]
    counts = np.bincount(labels)
    fewest = limit // (4 * len(counts)) + 1  # A quarter of what equal classes would get.
    quotas = np.maximum(counts * limit // len(rows), fewest).clip(0, counts)
    parts = [
        rng.choice(np.flatnonzero(labels == k), n, replace=False) for k, n in enumerate(quotas)
    ]
    kept = np.sort(np.concatenate(parts))
    # A kept row stands for this many rows of its class, and its weight grows in proportion.
    stands_for = counts[labels[kept]] / quotas[labels[kept]]
    return WeightedRows(rows[kept], weights[kept] * stands_for / stands_for.min())


def is_random(cv: object) -> bool:
    """Whether `cv` leaves it to evoens to draw the folds."""
    return cv is None or isinstance(cv, str | Real)


def make_folds(
    cv: Any, sample: Sample, groups: np.ndarray | None, rng: np.random.Generator, auto: float
) -> list[Fold]:
    """The folds that `cv` asks for, without the rows of zero weight.

    `cv` is a number of folds, a fraction of rows to hold out once, a splitter, or its splits;
    "auto" stands for the argument `auto`, which is such a number or fraction.
    """
    used = sample.used
    if isinstance(cv, str) and cv == "auto":
        cv = auto
    # `whole` and `number` return a parameter if it is within bounds, and else raise like `refuse`.
    if isinstance(cv, Integral):
        return random_folds(sample, used, groups, 1 / whole("cv", cv, 2), rng, int(cv))
    if isinstance(cv, Real):
        return random_folds(sample, used, groups, number("cv", cv, 0, 1, ends=False), rng)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        refuse("cv", cv, "'auto', a number of folds, a fraction of rows, a splitter or its splits")
    if hasattr(cv, "split"):
        if sample.classify:
            y = sample.labels
        else:  # Ranks, which a stratified splitter can take for classes where y has few values.
            y = np.unique(sample.targets[0], return_inverse=True)[1]
        cv = cv.split(sample.table.T if len(sample.table) else y, y, groups)
    folds = []
    for split in cv:
        try:
            train, test = (np.intersect1d(np.arange(len(sample))[part], used) for part in split)
        except (IndexError, TypeError, ValueError):
            refuse("cv", split, f"made of (train, test) positions among the {len(sample)} rows")
        units = np.arange(len(sample)) if groups is None else groups
        if np.isin(units[test], units[train]).any():
            raise ValueError(
                f"A split of cv has the same {'row' if groups is None else 'group'} on both sides."
            )
        if len(train) and len(test):
            folds.append(Fold(train, test))
    if not folds:
        raise ValueError("cv gave no split with rows on both sides.")
    return folds


def random_folds(
    sample: Sample,
    rows: np.ndarray,
    groups: np.ndarray | None,
    fraction: float,
    rng: np.random.Generator,
    count: int = 1,
) -> list[Fold]:
    """One fold that holds out a `fraction` of `rows`, or up to `count` folds that together hold out
    every row once. Groups stay whole. Without groups, every class is spread evenly.

    A *unit* is a group, or else a single row. `units` has each row's unit, and `order` lists the
    units, shuffled and then sorted: rows by class, and groups from the largest to the smallest.
    """
    if groups is None:
        units, order = np.arange(len(rows)), rng.permutation(len(rows))
        order = order[np.argsort(sample.labels[rows[order]], kind="stable")]
    else:
        units = np.unique(groups[rows], return_inverse=True)[1]
        order = rng.permutation(units.max() + 1)
        order = order[np.argsort(-np.bincount(units)[order], kind="stable")]
    if len(order) < 2:
        raise ValueError(
            f"1 {'sample' if groups is None else 'group'} is too few: some rows must be held out."
        )
    # Units are dealt out in that order, like cards. `turn` is the place of each row's unit in it.
    turn = np.argsort(order)[units]
    fraction = min(max(fraction, 1 / len(order)), 1 - 1 / len(order))
    if count > 1:
        fold = turn % count
    else:  # A unit is held out, in fold 0, whenever turn * fraction passes a whole number.
        # The comparison is False, which is fold 0, for turns 3, 7, 11, ... if fraction is 0.25.
        # The 1e-9 keeps a rounding error from leaving a product just below a whole number.
        fold = np.floor((turn + 1) * fraction + 1e-9) == np.floor(turn * fraction + 1e-9)
    return [Fold(rows[fold != k], rows[fold == k]) for k in range(min(count, len(order)))]
