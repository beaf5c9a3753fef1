"""Gross errors: the very few targets that are all but certain to be mistakes.

A slipped decimal or a totals row is one. Whatever recurs, or belongs to a long tail, is data.
"""

import numpy as np
from scipy.special import gammainc

from evoens.data.levels import MIN_DISTINCT
from evoens.data.sample import Sample
from evoens.data.targets import ROUNDING
from evoens.data.warning import warn

MAX_ROWS = 3
_RARE = 0.05  # A larger share of the rows is a group of its own, as a country's few cities are.
_LEAST_RATIO = 3.0  # Between a gross error and the next value, however light the tail is.
_SURPRISE = 9.0  # Minus the log of the chance that a true tail leaves so wide a gap.
_FADE = 0.3  # A weight falls from 1 to 0 while the log of the error's size grows by this much.
_COINCIDENCE = 0.05  # Rows that chance would put so close together less often have a common cause.


def discounts(sample: Sample, y: np.ndarray) -> dict[int, float]:
    """The factor on the weight of each row that has a gross error in y (outputs, rows).

    Each output has at most `MAX_ROWS` of them, and a warning names them.
    """
    factors, used = np.ones(len(sample)), sample.used
    for values in y[:, used]:
        values = values / (abs(values).max() + 1e-300)  # Keeps the squares finite.
        positions, factor = _isolated(values, sample.row_weights[used])
        if len(positions) and not _foretold(sample, used[positions]):
            factors[used[positions]] *= factor
        if _has_total(values):
            factors[used[abs(values).argmax()]] = 0.0
    rows = np.flatnonzero(factors < 1).tolist()
    if not rows:
        return {}
    named = ", ".join(f"row {row} ({', '.join(f'{v:g}' for v in y[:, row])})" for row in rows)
    warn(
        f"Discounted as a gross error or a total, which would outweigh the rest of y: {named}. "
        "If a column marks such rows, or more of them occur, they are fitted."
    )
    return {row: float(factors[row]) for row in rows}


def warn_of_codes(sample: Sample, y: np.ndarray) -> None:
    """Name a far-out value that recurs and that no column foretells: it may stand for "unknown"."""
    for values in y[:, sample.used] / 2:  # Halves, so that nothing overflows.
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) <= MAX_ROWS:
            continue
        for end, inner in (0, 1), (-1, -2):
            others = values[values != distinct[end]]
            if not MAX_ROWS < counts[end] < len(others):
                continue
            bulk = np.ptp(np.quantile(others, [0.1, 0.9])) or np.ptp(others)
            far = abs(distinct[end] - distinct[inner]) / _LEAST_RATIO > bulk
            rows = sample.used[values == distinct[end]]
            if far and not _foretold(sample, rows):
                warn(
                    f"y is {2 * distinct[end]:g} in {len(rows):,} rows, far from its other values, "
                    "and no column foretells that. They are fitted as they are. If it is a code "
                    "for a missing value, drop those rows."
                )


def _foretold(sample: Sample, rows: np.ndarray) -> bool:
    """Whether some column sets these rows apart: they lie far out in it too, have a level of their
    own, or are neighbours in it more often than chance explains."""
    marked = np.isin(sample.used, rows)
    by_chance = len(rows) * (len(rows) - 1) / len(marked)
    for column, levels in zip(sample.table, sample.schema.levels):
        cells = column[sample.used]
        if _lie_apart(cells[marked], cells[~marked], levels is None):
            return True
        # Among random rows, the count of neighbours has about a Poisson distribution.
        neighbours = _n_neighbours(cells, marked, levels is None)
        if neighbours and len(sample.table) * gammainc(neighbours, by_chance) < _COINCIDENCE:
            return True
    return False


def _lie_apart(own: np.ndarray, others: np.ndarray, ordered: bool) -> bool:
    """Whether the `own` cells are half a range beyond the others, or hold levels of their own."""
    if np.isnan(own).all() and len(own) > 1:
        return not np.isnan(others).any()
    if np.isnan(own).any() or np.isnan(others).all():
        return False
    if not ordered:
        return not np.isin(own, others).any()
    low, high = np.nanmin(others) / 2, np.nanmax(others) / 2  # Halves, so that nothing overflows.
    return bool((np.maximum(low - own / 2, own / 2 - high) > (high - low) / 2).all())


def _n_neighbours(cells: np.ndarray, marked: np.ndarray, ordered: bool) -> float:
    """How often one marked row follows another when the cells are sorted, with ties at random."""
    _, groups, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    counts = np.bincount(groups, marked)
    shares = counts / sizes
    return float(shares @ (counts - 1) + ordered * (shares[1:] @ shares[:-1]))


def tail_index(ranked: np.ndarray) -> float:
    """Hill's estimate from descending positive values: about 0.2 for a normal tail, and 1 / a for
    a Pareto tail of exponent a."""
    top = np.log(ranked[: int(2 * len(ranked) ** 0.5) + 1])
    return float(np.mean(top[:-1] - top[-1])) if len(top) > 1 else 1.0


def _isolated(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The few values that lie beyond the tail and each outweigh the rest, and their discount.

    In a tail of index g, the log of the ratio between the k-th largest value and the next is
    exponential with mean g / k.
    """
    sizes = abs(values - np.median(values))
    order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    most = min(MAX_ROWS, len(order) - MIN_DISTINCT, max(int(_RARE * len(values)), 1))
    for count in range(most, 0, -1):
        far, rest = order[:count], order[count:]
        gap = np.hypot(np.log(_LEAST_RATIO), _SURPRISE * tail_index(sizes[rest]) / count)
        others = np.linalg.norm(sizes[rest] / sizes[rest[0]] * np.sqrt(weights[rest]))
        needed = max(gap, np.log(others / np.sqrt(weights[far].min())))
        margin = np.log(sizes[far[-1]]) - np.log(sizes[rest[0]]) - needed
        if margin > 0:
            return far, float(np.interp(margin, [0, _FADE], [1, 0]))
    return order[:0], 1.0


def _has_total(values: np.ndarray) -> bool:
    """Whether the largest value, which is 1 or -1, is the sum of many others.

    In a series that doubles, each value is nearly that too, but only twice the next.
    """
    total = values[abs(values).argmax()]
    if abs(values.sum() - 2 * total) > ROUNDING:
        return False
    return len(np.unique(values)) > MIN_DISTINCT and np.count_nonzero(abs(values) > 0.45) == 1
