"""Gross errors: the very few values of y that are all but certain to be mistakes.

A slipped decimal point or a row of totals is a gross error, and its row loses weight. A value that
recurs, belongs to a long tail, or is explained by a column of X is data, and is fitted.
"""

import numpy as np
from scipy.special import gammainc

from evoens.data.levels import MIN_DISTINCT
from evoens.data.sample import Sample
from evoens.data.targets import ROUNDING
from evoens.parameters import warn

MAX_GROSS_ERRORS = 3  # The most gross errors in one output. More far-out values are a pattern.
# The largest share of gross errors. More rows are a real group, like a region's cities.
_RARE = 0.05
_LEAST_RATIO = 3.0  # A gross error is at least this many times as far out as the next value.
_SURPRISE = 9.0  # A real tail leaves the gap below a gross error with probability exp(-9).
_FADE = 0.3  # The discount goes from none to full while the log of the error grows by this much.
_COMMON_CAUSE = 0.05  # The p-value below which rows that are neighbours in a column are related.


def discount_gross_errors(sample: Sample, y: np.ndarray) -> dict[int, float]:
    """For each row with a gross error in y (outputs, rows), the factor on the row's weight.

    Each output has at most `MAX_GROSS_ERRORS` gross errors. A warning names the rows.
    """
    factors, used = np.ones(len(sample)), sample.used
    for values in y[:, used]:
        values = values / (abs(values).max() + 1e-300)  # Keeps the squares finite.
        positions, factor = _find_isolated(values, sample.row_weights[used])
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
        "Drop a total. Any other such row is fitted if a column marks it, or if more of them occur."
    )
    return {row: float(factors[row]) for row in rows}


def warn_of_codes(sample: Sample, y: np.ndarray) -> None:
    """Warn of a far-out value of y that recurs and that no column predicts.

    Such a value, like -9999, may be a code for "unknown". The rows are fitted all the same.
    """
    for values in y[:, sample.used] / 2:  # Halves, so that nothing overflows.
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) <= MAX_GROSS_ERRORS:
            continue
        for end, inner in (0, 1), (-1, -2):  # The lowest or highest value, and the one next to it.
            others = values[values != distinct[end]]
            # A code fills more rows than gross errors can, but under half of all rows.
            if not MAX_GROSS_ERRORS < counts[end] < len(others):
                continue
            # The value is far out if its gap to the next one is over three times the bulk's range.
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
    """Whether some feature sets the `rows` apart, and so may explain their far-out targets.

    It does if the rows are far out in that feature too, have levels that no other row has, or are
    neighbours in the feature's order more often than chance explains.
    """
    marked = np.isin(sample.used, rows)
    by_chance = len(rows) * (len(rows) - 1) / len(marked)
    for column, levels in zip(sample.table, sample.schema.levels):
        cells = column[sample.used]
        if _lie_apart(cells[marked], cells[~marked], levels is None):
            return True
        # Among random rows, the count of neighbours has about a Poisson distribution, with the
        # mean `by_chance`. gammainc(k, mean) is the chance of k or more, and the factor corrects
        # for testing every feature.
        neighbours = _n_neighbours(cells, marked, levels is None)
        if neighbours and len(sample.table) * gammainc(neighbours, by_chance) < _COMMON_CAUSE:
            return True
    return False


def _lie_apart(far: np.ndarray, others: np.ndarray, ordered: bool) -> bool:
    """Whether one feature's cells in the `far` rows are clearly unlike those in the `others`.

    They are if only the far rows are missing. Otherwise a number (`ordered`) must lie half a range
    beyond the others, and a category must have levels that the others lack.
    """
    if np.isnan(far).all() and len(far) > 1:
        return not np.isnan(others).any()
    if np.isnan(far).any() or np.isnan(others).all():
        return False
    if not ordered:
        return not np.isin(far, others).any()
    low, high = np.nanmin(others) / 2, np.nanmax(others) / 2  # Halves, so that nothing overflows.
    return bool((np.maximum(low - far / 2, far / 2 - high) > (high - low) / 2).all())


def _n_neighbours(cells: np.ndarray, marked: np.ndarray, ordered: bool) -> float:
    """How often one `marked` row is expected to follow another when the cells are sorted.

    Equal cells come in random order. Unless the cells are `ordered`, only equal cells are
    neighbours.
    """
    _, groups, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    counts = np.bincount(groups, marked)
    shares = counts / sizes
    # Among equal cells, m marked rows of n give m (m - 1) / n neighbours. Two adjacent values add
    # the chance that the last row of one and the first row of the next are both marked.
    return float(shares @ (counts - 1) + ordered * (shares[1:] @ shares[:-1]))


def tail_index(ranked: np.ndarray) -> float:
    """Hill's estimate from the largest 2 sqrt(n) of n descending positive values: about 0.2 for a
    normal tail, and 1 / a for a Pareto tail of exponent a."""
    top = np.log(ranked[: int(2 * len(ranked) ** 0.5) + 1])
    return float(np.mean(top[:-1] - top[-1])) if len(top) > 1 else 1.0


def _find_isolated(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The positions of the few values that are gross errors, and the factor on their weights.

    Values are ranked by their distance from the median. The furthest few are errors if they each
    outweigh all the rest in a squared loss, and if the gap to the next value is too wide for the
    tail of the rest. In a tail of index g, the log of the ratio between the k-th largest distance
    and the next is exponentially distributed with mean g / k.
    """
    sizes = abs(values - np.median(values))
    order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    # Try the largest count first, but leave at least `MIN_DISTINCT` values to estimate the tail.
    most = min(MAX_GROSS_ERRORS, len(order) - MIN_DISTINCT, max(int(_RARE * len(values)), 1))
    for count in range(most, 0, -1):
        far, rest = order[:count], order[count:]
        # The log of the ratio between the nearest far value and the next must exceed two bars:
        # `gap`, which the tail could hardly leave, and the log ratio at which that value outweighs
        # the rest's weighted norm. `hypot` is a smooth maximum with the least ratio allowed.
        gap = np.hypot(np.log(_LEAST_RATIO), _SURPRISE * tail_index(sizes[rest]) / count)
        rest_norm = np.linalg.norm(sizes[rest] / sizes[rest[0]] * np.sqrt(weights[rest]))
        needed = max(gap, np.log(rest_norm / np.sqrt(weights[far].min())))
        margin = np.log(sizes[far[-1]]) - np.log(sizes[rest[0]]) - needed
        if margin > 0:
            return far, float(np.interp(margin, [0, _FADE], [1, 0]))
    return order[:0], 1.0


def _has_total(values: np.ndarray) -> bool:
    """Whether the largest of the values, which are scaled to at most 1, is the sum of all others.

    In a series that doubles, the last value is nearly that sum too. So no other value may come near
    half of the largest.
    """
    total = values[abs(values).argmax()]
    if abs(values.sum() - 2 * total) > ROUNDING:  # With a total, the sum counts everything twice.
        return False
    return len(np.unique(values)) > MIN_DISTINCT and np.count_nonzero(abs(values) > 0.45) == 1
