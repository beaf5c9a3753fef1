"""How wide an interval must be for a row that lies beyond the training rows.

No held-out row has shown what a column does beyond its range. Its effect may stop there, go on or
double, so the error is taken to be the effect's usual slope times the distance, and over each
further range that slope may change by as much again. A permutation importance is a column's share
in the variance of the predictions, which gives the slope.

Later times are the exception: backtests have shown how fast the error grows there.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.extrapolation.backtests import Trial
from evoens.model.intervals import ENDS, ResidualQuantiles
from evoens.model.results import ColumnReport
from evoens.model.widening import Widening

_HALF_WIDTH = 1.645  # Between the `ENDS` of a normal distribution, in standard deviations.
_SAFETY = 1.25  # On the drift: the same rows chose the forecast, and show only two of its paths.


def widening(sample: Sample, report: ColumnReport, outputs: np.ndarray) -> Widening | None:
    """For a model that gave these `outputs` for the sample; None if no column varies."""
    schema, target, n_rows = sample.schema, sample.target, len(sample.used)
    assert isinstance(target, Quantities)
    columns, features = np.unique(schema.sources, return_index=True)  # A date without its cycles.
    varies = sample.varies[features]
    if not varies.any() or not target.scale.any():
        return None
    columns, features = columns[varies], features[varies]
    low, high = (ends[features] for ends in sample.known_ranges)
    spans = np.subtract(*sample.ranges[::-1])[features]

    # A column without importance may still have an effect that so few rows could not show.
    shares = 1 / len(columns) if report.importances is None else report.importances[columns, None]
    explained = min(outputs.var(axis=1).mean(), 1.0)
    variances = shares * explained + (1 - explained) / max(n_rows, len(columns))
    cells = (sample.table[np.ix_(features, sample.some())] - sample.ranges[0][features]) / spans
    known = ~np.isnan(cells)
    means = np.nansum(cells, axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    spreads = np.where(known, cells, means).std(axis=1, keepdims=True).clip(n_rows**-0.5)

    # A new level or a missing cell costs the column's whole effect, and less the more rows have
    # shown what such a cell does. Where columns cancel each other, that effect far exceeds the
    # column's share. Beyond their ranges they still cancel, so only the fill lies further out.
    n_missing = np.isnan(sample.table).sum(axis=1, where=sample.row_weights > 0)[features, None]
    whole = 0.0 if report.variances is None else report.variances[columns, None]
    excess = np.sqrt(np.maximum(whole / (variances + 1e-12), 1.0))
    distances = spreads / (1 + n_missing)
    # At the fill's distance d, the error's factor d (1 + d) is `excess` times as large.
    fill = low - spans * (np.sqrt(0.25 + excess * distances * (1 + distances)) - 0.5)
    unit = np.where(target.scale > 0, target.scale, 1.0)[:, None]
    effects = _HALF_WIDTH * np.sqrt(variances) / spreads
    return Widening(features, low, high, fill, spans, effects, unit)


def with_drift(
    intervals: ResidualQuantiles,
    trials: Sequence[Trial],
    outputs: Sequence[np.ndarray],
    time_slope: float,
) -> ResidualQuantiles:
    """With the least drift at which the intervals around the trials' `outputs` cover their rows.

    The variance of the error then grows in step with the horizon, as that of a random walk does.
    Two paths of a drift can be luck, so what time did in training, at the `time_slope`, may still
    happen again. Beyond the longest horizon that was tried, time counts as any other column.
    """
    plain, time = intervals.widening, trials[0].forecast.time
    if plain is None or time not in plain.features:
        return intervals
    position = int(plain.features.searchsorted(time))
    drift = np.mean([_drift(intervals, position, *pair) for pair in zip(trials, outputs)])

    # Time gets a second entry, which starts at the end of training.
    entries = np.append(np.arange(len(plain.features)), position)
    names = "features", "low", "high", "fill", "spans", "effects"
    parts = {name: getattr(plain, name)[entries] for name in names}
    parts["high"][position] += max(trial.horizons.max() for trial in trials)
    parts["effects"][-1] = _HALF_WIDTH * time_slope * plain.spans[position]
    drifting = replace(plain, drift=_SAFETY * float(drift), **parts)
    return replace(intervals, widening=drifting)


def _drift(intervals: ResidualQuantiles, position: int, trial: Trial, outputs: np.ndarray) -> float:
    """For one trial. Time is at that `position` among the widening's features."""
    widening = intervals.widening
    assert widening is not None
    low, high = (ends[widening.features] for ends in trial.past.sample.ranges)
    high[position] = np.inf
    of_past = replace(widening, low=low, high=high, fill=widening.fill - widening.low + low)

    decode, n_rows = trial.later.target.decode, len(trial.horizons)
    (own_low, own_high), (lower, upper) = (
        replace(intervals, widening=one)(decode(outputs), np.array(ENDS), trial.later.table)
        .reshape(n_rows, 2, -1)
        .transpose(1, 2, 0)
        / widening.unit
        for one in (None, of_past)
    )
    y = decode(trial.later.targets).reshape(n_rows, -1).T / widening.unit
    own, wide = (own_high - own_low) / 2, (upper - lower) / 2
    missed = np.maximum(lower - y, y - upper).clip(0)
    needed = ((wide + missed) ** 2 - wide**2) / (own**2 + 1e-24) / trial.horizons  # By each row.
    weights = np.broadcast_to(trial.later.row_weights, needed.shape)
    return float(np.quantile(needed, ENDS[1] - ENDS[0], weights=weights, method="inverted_cdf"))
