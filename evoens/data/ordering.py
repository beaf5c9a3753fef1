"""Which column orders the rows in time."""

import numpy as np

from evoens.data.relevance import N_BINS, SIGNIFICANCE
from evoens.data.schema import Schema


def likeliest_date(schema: Schema, table: np.ndarray, targets: np.ndarray) -> int | None:
    """The date of the row itself, among such as those of birth, purchase, refund and expiry.

    It is seldom missing, the targets change along it, and it is the latest of those that remain.
    """
    columns = [time.column for time in schema.times if time.holds_dates]
    if len(columns) < 2:
        return columns[0] if columns else None
    dates = table[schema.sources.searchsorted(columns)]
    known = (~np.isnan(dates)).sum(axis=1)
    merits = [
        (2 * count > known.max(), _changes_along(own, targets), np.nanmedian(own))
        for own, count in zip(dates, known)
    ]
    return columns[merits.index(max(merits))]


def _changes_along(dates: np.ndarray, targets: np.ndarray) -> bool:
    from scipy.special import chdtri  # A model that only predicts need not import SciPy.

    known = ~np.isnan(dates)
    dates, targets = dates[known], targets[:, known]
    periods = np.quantile(dates, np.arange(1, N_BINS) / N_BINS).searchsorted(dates)
    counts = np.bincount(periods).clip(1)
    between = ((np.bincount(periods, y - y.mean()) ** 2 / counts).sum() for y in targets)
    by_chance = chdtri(N_BINS - 1, SIGNIFICANCE / len(targets))  # Bonferroni's correction.
    return any(squares > by_chance * y.var() for squares, y in zip(between, targets))
