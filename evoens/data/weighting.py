"""What a row counts for: copies, and weights as amounts of evidence."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from evoens.data.sample import Sample

_FEWEST_ROWS = 15  # Weights may make a table this small, but no smaller.


def counted(sample: Sample, merge: bool = False) -> tuple[Sample, np.ndarray]:
    """The sample with weights that count rows, and the position in it of each given row.

    Copies of a row count as one heavier row; with `merge` they become one, which no split can
    divide, and the rows are sorted, so that their order cannot matter. A row that is gone has -1.
    """
    used, weights = sample.used, sample.row_weights[sample.used]
    firsts, equals = _equal_rows(chain(sample.targets, sample.table), used)
    if not _has_copies(sample, firsts):
        order = np.lexsort((weights, equals))
        firsts, equals = used[order], np.argsort(order)
    totals = np.bincount(equals, weights)
    evidence = as_evidence(_capped(sample, firsts, totals, _FEWEST_ROWS))
    if merge:
        positions = np.full(len(sample), -1)
        positions[used] = equals
        return replace(sample.take(firsts), row_weights=evidence), positions
    row_weights = np.zeros(len(sample))
    row_weights[used] = weights * (evidence / totals)[equals]
    return replace(sample, row_weights=row_weights), np.arange(len(sample))


def as_evidence(weights: np.ndarray) -> np.ndarray:
    """Regularisation reads weights as numbers of rows. They must neither add evidence nor let a few
    rows hide the rest, so their total is sum(sqrt w)^2 / sum(w), which is n for equal weights."""
    return weights * (np.sqrt(weights).sum() / weights.sum()) ** 2


def evened(sample: Sample) -> np.ndarray | None:
    """Row weights, capped so that half of the rows count; None if they already do.

    Each class gets its total back, as far as the cap took more from it than chance explains.
    """
    rows, given = sample.used, sample.row_weights[sample.used]
    capped, labels = _capped(sample, rows, given, np.inf), sample.labels[rows]
    if np.allclose(capped, given, 1e-6, 0):
        return None
    lost = given / given.sum() - capped / capped.sum()
    members = sample.targets[:, rows]
    shifts = (members - members @ capped[:, None] / capped.sum()) * lost
    errors = abs(shifts.sum(axis=1)) / (np.linalg.norm(shifts, axis=1) + 1e-300)
    factors = np.bincount(labels, given)[labels] / np.bincount(labels, capped)[labels]
    weights = np.zeros(len(sample))
    weights[rows] = as_evidence(capped * factors ** np.interp(errors.max(), [1, 2], [0, 1]))
    return weights


def _capped(sample: Sample, rows: np.ndarray, weights: np.ndarray, enough: float) -> np.ndarray:
    """The weights of these rows, with the heaviest lowered until Kish's effective number of rows
    is `enough`, or half of them.

    Weights are compared within a class, and rows with equal inputs share their fate, so that the
    cap changes no probability.
    """
    labels, enough = sample.labels[rows], min(len(rows) / 2, enough)
    typical = np.bincount(labels, np.log(weights)) / np.maximum(np.bincount(labels), 1)
    relative = weights / np.exp(typical)[labels]
    relative /= relative.max()
    if relative.sum() ** 2 >= enough * (relative @ relative):
        return weights
    equals = _equal_rows(sample.table, rows)[1]
    relative = (np.bincount(equals, relative) / np.bincount(equals))[equals]
    low, high = relative.min(), relative.max()
    for _ in range(40):
        cap = low**0.5 * high**0.5
        kept = np.minimum(relative, cap) / cap
        low, high = (cap, high) if kept.sum() ** 2 >= enough * (kept @ kept) else (low, cap)
    return weights * np.minimum(low / relative, 1.0)


def replicates(sample: Sample) -> np.ndarray | None:
    """A group for each row, if many repeat the inputs of a specimen that two measurements tell.

    Across folds, such twins would reward a network for learning each specimen's noise by heart.
    """
    firsts, equals = _equal_rows(sample.table, np.arange(len(sample)))
    if not 30 <= len(firsts) < 0.8 * len(sample):
        return None
    numbers = (x[firsts] for x, levels in zip(sample.table, sample.schema.levels) if levels is None)
    telling = (x for x in numbers if len(np.unique(x)) > len(firsts) / 2)
    return equals if len(list(islice(telling, 2))) == 2 else None


def _has_copies(sample: Sample, distinct: np.ndarray) -> bool:
    """Whether rows repeat although some column all but identifies them.

    In a table of a few categories, equal rows are separate observations.
    """
    if len(distinct) == len(sample.used):
        return False
    columns = (column[distinct] for column in chain(sample.targets, sample.table))
    return any(len(np.unique(column)) > max(len(distinct) / 2, 4) for column in columns)


def _equal_rows(columns: Iterable[np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each set of equal `rows`, in lexicographic order; and each row's set."""
    below, tied = np.zeros(len(rows), np.intp), np.arange(len(rows))  # Rows that sort before each.
    for column in columns:
        if not len(tied):
            break
        values, codes = np.unique(column[rows[tied]], return_inverse=True)
        keys, sets, counts = np.unique(
            below[tied] * len(values) + codes, return_inverse=True, return_counts=True
        )
        before, former = counts.cumsum() - counts, keys // len(values)
        below[tied] += (before - before[former.searchsorted(former)])[sets]
        tied = tied[counts[sets] > 1]
    _, firsts, equals = np.unique(below, return_index=True, return_inverse=True)
    return rows[firsts], equals
