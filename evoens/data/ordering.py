"""Choosing the date column that orders the rows in time, where the user has named none."""

import numpy as np

from evoens.data.relevance import N_BINS, SIGNIFICANCE
from evoens.data.schema import Schema


def likeliest_date(schema: Schema, table: np.ndarray, targets: np.ndarray) -> int | None:
    """The position of the date column that says when each row came to be; None if there is no date.

    A table may have several dates, such as those of birth, purchase, refund and expiry. The choice
    prefers, in this order: a date that is seldom missing, a date along which the targets change,
    and the date with the latest median.
    """
    columns = [time.column for time in schema.times if time.holds_dates]
    if len(columns) < 2:
        return columns[0] if columns else None
    dates = table[schema.sources.searchsorted(columns)]
    known = (~np.isnan(dates)).sum(axis=1)
    merits = [
        (2 * count > known.max(), _targets_change_along(date, targets), np.nanmedian(date))
        for date, count in zip(dates, known)
    ]
    return columns[merits.index(max(merits))]


def _targets_change_along(dates: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the mean of some target differs between periods of the dates, by a chi-squared
    test."""
    from scipy.special import chdtri  # A model that only predicts need not import SciPy.

    known = ~np.isnan(dates)
    dates, targets = dates[known], targets[:, known]
    periods = np.quantile(dates, np.arange(1, N_BINS) / N_BINS).searchsorted(dates)
    counts = np.bincount(periods).clip(1)
    between = ((np.bincount(periods, y - y.mean()) ** 2 / counts).sum() for y in targets)
    by_chance = chdtri(N_BINS - 1, SIGNIFICANCE / len(targets))  # Bonferroni's correction.
    return any(squares > by_chance * y.var() for squares, y in zip(between, targets))
