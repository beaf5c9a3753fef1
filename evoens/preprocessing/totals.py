"""Finding a sheet's totals and subtotals, which no tail could tell from large true values."""

from collections.abc import Iterator

import numpy as np

from evoens.data.sample import Sample

_FEWEST_ROWS, _FEWEST_TERMS = 10, 3  # Sums of fewer are too often coincidences to be evidence.
_COVERED = 0.5  # Of the rows: groups with subtotals fill a sheet, and coincidences do not.
_ROUNDING = 1e-3  # Of a subtotal.


def totals(sample: Sample, y: np.ndarray) -> np.ndarray:
    """The rows in which an output of y (outputs, rows) is the sum of a group of rows, or of all."""
    found = np.zeros(len(sample), bool)
    categories = [x for x, levels in zip(sample.table, sample.schema.levels) if levels]
    for values in y:
        rows = sample.used[values[sample.used] != 0]
        while len(rows) >= _FEWEST_ROWS:  # Subtotals may have totals of their own.
            own = values[rows] / abs(values[rows]).max()
            sums = next(filter(len, _subtotals(own, (x[rows] for x in categories))), None)
            if sums is None:
                found[rows[_total(own, bool(found.any()))]] = True
                break
            found[rows[sums]], rows = True, np.delete(rows, sums)
    return np.flatnonzero(found)


def _total(values: np.ndarray, has_subtotals: bool) -> np.ndarray:
    """The position of the largest value, which is 1 or -1, if it sums all others. In a sheet with
    subtotals, which may have been cut short, those on one side of it suffice."""
    top = np.flatnonzero(abs(values) == 1)
    above, below = values[: top[0]].sum(), values[top[0] + 1 :].sum()
    sums = np.array([above + below, above, below] if has_subtotals else [above + below])
    return top if len(top) == 1 and (abs(sums - values[top]) < 1e-4).any() else top[:0]


def _subtotals(values: np.ndarray, categories: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Their positions if they stand below their groups; above; or anywhere within a level."""
    yield _after_runs(values)
    yield len(values) - 1 - _after_runs(values[::-1])
    for codes in categories:
        groups = np.nan_to_num(codes + 1).astype(np.intp)
        counts, sums, squares = (np.bincount(groups, values**k)[groups] for k in range(3))
        equal = (abs(2 * values - sums) <= _ROUNDING * abs(values)) & (counts > 2)
        sure = _telling(equal, sums - values, counts - 1, squares - values**2)
        covered = np.count_nonzero(np.isin(groups, groups[sure]))
        yield np.flatnonzero(equal & _beyond_chance(values, values[sure], counts[sure], covered))


def _after_runs(values: np.ndarray) -> np.ndarray:
    """The positions of values that sum a run just before them, if such runs fill the column."""
    starts, ends = _runs(values)
    follows, precedes = np.isin(starts - 1, [-1, *ends]), np.isin(ends + 1, [*starts, len(values)])
    sums, squares = (np.append(0.0, np.cumsum(values**power)) for power in (1, 2))
    terms = sums[ends] - sums[starts], ends - starts, squares[ends] - squares[starts]
    sure = _telling(follows | precedes, *terms)
    opened, closed = (np.bincount(at[sure], minlength=len(values) + 1) for at in (starts, ends + 1))
    covered = np.count_nonzero(np.cumsum(opened - closed) == 1)  # Overlaps are coincidences.
    if not _beyond_chance(values, values[ends[sure]], (ends + 1 - starts)[sure], covered):
        return ends[:0]
    return ends[sure | follows & precedes]


def _telling(
    found: np.ndarray, sums: np.ndarray, counts: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """Those `found` sums that have enough terms, none of which is nearly all, given their squares.

    Groups that all have the same proportions are one coincidence, such as a price list for 6, 12,
    18 and 36 months.
    """
    found = found & (counts >= _FEWEST_TERMS) & (squares < 0.9 * sums**2)
    for count in np.unique(counts[found]):
        alike = np.flatnonzero(found & (counts == count))
        spreads = np.sqrt(abs(count * squares[alike] / sums[alike] ** 2 - 1))
        usual = np.median(spreads)
        if len(alike) > 2 and np.median(abs(spreads - usual)) < 0.005 * usual + 1e-6:
            found[alike] = False
    return found


def _beyond_chance(
    values: np.ndarray, sums: np.ndarray, sizes: np.ndarray, covered: np.intp
) -> bool:
    """A sum of k steps is met by chance about once in k times. The largest group is no evidence,
    since one value of a heavy tail can match a run that covers most rows."""
    largest = sizes.max(initial=0)
    if covered - largest < _COVERED * (len(values) - largest):
        return False
    step = np.diff(np.unique(np.append(values, 0.0))).min()
    return bool(np.log(np.unique(abs(sums))[:-1] / step).sum() > np.log(100))


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each start and end for which values[start:end] sum to values[end], but for rounding."""
    before, sizes = np.cumsum(values) - values, np.cumsum(abs(values)) - abs(values)
    order, wanted, ends = np.argsort(before, kind="stable"), before - values, np.arange(len(values))
    ranked = before[order]
    starts = order[np.searchsorted((ranked[1:] + ranked[:-1]) / 2, wanted)]
    equal = (starts < ends) & (abs(before[starts] - wanted) <= _ROUNDING * abs(values))
    # Terms that cancel each other reach any value sooner or later.
    equal &= sizes - sizes[starts] <= 2 * abs(values)
    return starts[equal], ends[equal]
