"""What a row counts for: copies, and weights as amounts of evidence."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from evoens.data.sample import Sample

_FEWEST_ROWS = 15  # Weights may make a table this small, but no smaller.
_FEW_COPIES = 5  # Of a typical row, after a join or a resampling.


def counted(sample: Sample, merge: bool = False) -> tuple[Sample, np.ndarray]:
    """The sample with weights that count rows, and the position in it of each given row.

    Copies of a row count as one heavier row; with `merge` they become one, which no split can
    divide, and the rows are sorted, so that their order cannot matter. A row that is gone has -1.
    """
    used, weights = sample.used, sample.row_weights[sample.used]
    firsts, equals = _equal_rows(chain(sample.targets, sample.table), used)
    if not _are_copies(sample, firsts, equals):
        order = np.lexsort((weights, equals))
        firsts, equals = used[order], np.argsort(order)
    totals = np.bincount(equals, weights)
    capped = _capped(sample, firsts, totals, _FEWEST_ROWS)
    if len(lowered := np.sort(firsts[capped < 0.999 * totals])):
        warnings.warn(
            f"By their weights or their copies, {len(lowered):,} of the rows would hide all "
            f"others, so they count for less: row {', '.join(map(str, lowered[:5]))}.",
            stacklevel=2,
        )
    evidence = as_evidence(capped)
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
    many_repeat = 30 <= len(firsts) < 0.8 * len(sample)
    return equals if many_repeat and _n_identifying(sample, firsts) == 2 else None


def _are_copies(sample: Sample, firsts: np.ndarray, equals: np.ndarray) -> bool:
    """Whether chance cannot explain the equal rows, of which `equals` gives the sets.

    That needs measurements that all but identify a row, and equal inputs that bring equal targets
    more often than any two rows do. One measurement that recurs many times is a kind, not a row.
    """
    if len(firsts) == len(sample.used):
        return False
    needed = 1 if np.median(np.bincount(equals)) <= _FEW_COPIES else 2
    if _n_identifying(sample, firsts) < needed:
        return False
    same_inputs, same_targets = (
        _n_pairs(_equal_rows(part, sample.used)[1]) for part in (sample.table, sample.targets)
    )
    by_chance = same_targets / _n_pairs(np.zeros(len(equals), np.intp))
    return _n_pairs(equals) / same_inputs > (1 + by_chance) / 2


def _n_identifying(sample: Sample, rows: np.ndarray) -> int:
    """The columns of numbers that tell most of these rows apart, counted up to two."""
    numbers = (x[rows] for x, levels in zip(sample.table, sample.schema.levels) if levels is None)
    identifying = (x for x in numbers if len(np.unique(x)) > max(len(rows) / 2, 4))
    return len(list(islice(identifying, 2)))


def _n_pairs(sets: np.ndarray) -> int:
    """Of rows within one set."""
    sizes = np.bincount(sets)
    return int(sizes @ (sizes - 1)) // 2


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
