"""When the training rows came to be: which date says so, and the period that it spans."""

import numpy as np

from evoens.data.detection import N_BINS, SIGNIFICANCE
from evoens.data.levels import MIN_ROWS

# Times are strays if the gap before them exceeds this share of the range of the other times.
_STRAY_GAP = 0.25


def training_period(times: np.ndarray) -> tuple[float, float]:
    """The first and the last of the times, without *strays*: mistyped years, and placeholders such
    as 2099-12-31 in any number of rows. NaN is ignored, and is the result if no time is known.

    Wide gaps cut the outermost distinct times into blocks. A block is real if several of its times
    recur, as those of a later survey do.
    """
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if not (size := len(distinct)):
        return np.nan, np.nan
    # At each end, three of the distinct times may be strays, or one in fifty, but not a quarter.
    outer = min(max(MIN_ROWS, size // 50), size // 4)
    inner_range = distinct[-1 - outer] - distinct[outer]
    # The fewer the times, the wider the gaps that chance leaves, so allow for twelve mean gaps too.
    is_wide = np.diff(distinct) > inner_range * (_STRAY_GAP + 12 / size)
    is_wide[outer : size - 1 - outer] = False
    blocks = np.append(0, is_wide.cumsum())
    is_real = np.bincount(blocks, counts >= MIN_ROWS) > 1
    real = distinct[is_real[blocks] | (blocks == blocks[size // 2])]
    return float(real[0]), float(real[-1])


def likeliest_date(dates: np.ndarray, targets: np.ndarray) -> int:
    """Which of the `dates` (columns, rows), in seconds, says when each row came to be.

    A table may have several, such as those of birth, purchase, refund and expiry. The choice
    prefers, in this order: a date known in over half as many rows as the most complete date, a date
    that follows no other such date, a date along which the targets change, and the latest date.
    """
    if len(dates) == 1:
        return 0
    first, last = np.array(list(map(training_period, dates))).T[:, :, None]
    dates = np.where((first <= dates) & (dates <= last), dates, np.nan)
    known = (~np.isnan(dates)).sum(axis=1)
    is_common = 2 * known > known.max()

    def merits(column: int) -> tuple:
        date = dates[column]
        is_derived = any(_follows(date, other) for other in dates[is_common])
        return not is_derived, _targets_change_along(date, targets), np.nanmedian(date)

    return max(np.flatnonzero(is_common).tolist(), key=merits, default=0)


def _follows(date: np.ndarray, other: np.ndarray) -> bool:
    """Whether the `date` is the `other` plus a lag, as an expiry is the signing plus a term.

    The date is then the later one, moves with the other, and is at least as spread out, since the
    lag adds its variance. A purchase does not follow a birth in this way: births spread further.
    """
    both = ~np.isnan(date + other)
    date, other = date[both], other[both]
    if not both.any() or np.median(date - other) <= 0:
        return False
    # The 0.95 allows for chance, which decides between the two variances where the lag is short.
    return bool((date - other).var() < date.var() and date.var() > 0.95 * other.var())


def _targets_change_along(dates: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the mean of some target differs between `N_BINS` periods of equally many rows."""
    from scipy.special import chdtri  # A model that only predicts need not import SciPy.

    known = ~np.isnan(dates)
    dates, targets = dates[known], targets[:, known]
    periods = np.quantile(dates, np.arange(1, N_BINS) / N_BINS).searchsorted(dates)
    counts = np.bincount(periods).clip(1)
    # Without a change, the sum of squares between periods over the variance is about chi-squared.
    between = ((np.bincount(periods, y - y.mean()) ** 2 / counts).sum() for y in targets)
    by_chance = chdtri(N_BINS - 1, SIGNIFICANCE / len(targets))  # Bonferroni's correction.
    return any(squares > by_chance * y.var() for squares, y in zip(between, targets))
