"""Fitting prediction intervals to out-of-fold residuals, and their widening beyond the rows.

The residuals' size is modelled first by the prediction, and then by the columns. The quantiles of
the scaled residuals then follow the prediction, as far as there are rows to show it.

No held-out row has shown what a column does beyond its range. Its effect may stop there, go on or
double, so the error is taken to be the effect's usual slope times the distance, and over each
further range that slope may change by as much again. A permutation importance is a column's share
in the variance of the predictions, which gives the slope.

Later times are the exception: backtests have shown how fast the error grows there.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.sample import Sample, effective_rows
from evoens.data.targets import Quantities
from evoens.model.encoders import Embedding
from evoens.model.intervals import ENDS, ResidualQuantiles, Widening
from evoens.model.results import ColumnReport
from evoens.stacking.backtests import Trial
from evoens.stacking.transforms.additive import Additive

_MAX_ROWS = 20_000  # Ten of them lie beyond the outermost level.
_DIGITS = 6  # Far more than the rows determine, and short enough for an export to print.

# The table of quantiles. Levels and knots are densest at the ends, where it changes fastest.
_LOWER = np.array([0.0005, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
_LEVELS = np.concatenate([_LOWER, [0.5], (1 - _LOWER[::-1]).round(_DIGITS)])
_TAILS = np.minimum(_LEVELS, 1 - _LEVELS)  # The share of the rows beyond each level.
_KNOT_RANKS = np.array([0, 0.04, 0.14, 0.3, 0.5, 0.7, 0.86, 0.96, 1])  # Among the predictions.

# A knot looks at a share of the rows on either side, and at a number of rows more.
_WINDOW = 0.05
_ROWS_FOR_SIZE, _ROWS_FOR_QUANTILES = 40, 250  # A mean needs fewer rows than a tail does.
_MIN_SIZE = 1e-3  # Of the mean size: a knot whose rows are exact must still divide.
_ROWS_FOR_SHAPE = 5  # With this many rows beyond a level, a knot counts as much as all rows.

# The model of the size by the columns.
_MIN_ROWS = 50  # Fewer cannot show that a column matters.
_FOLDS = 3
_PENALTY = 20.0  # The logarithm of a residual is very noisy.
_LINE_PENALTY = 1.0  # A free line would give one far-out value an interval of any width.
_OFFSET = 0.2  # Of the usual size: residuals near 0 must not dominate the logarithms.
_FACTORS = np.linspace(0, 1.5, 16)  # Above 1, since the offset and the penalty both shrink it.
_MIN_GAIN = 4.0  # In log-likelihood; chance gives that about once in 400 tables.

_HALF_WIDTH = 1.645  # Between the `ENDS` of a normal distribution, in standard deviations.
_SAFETY = 1.25  # On the drift: the same rows chose the forecast, and show only two of its paths.


def calibrate_intervals(
    sample: Sample, held_out: WeightedRows, outputs: np.ndarray
) -> ResidualQuantiles | None:
    """From the `outputs` for rows that they were not trained on; None for classes."""
    target = sample.target
    if not isinstance(target, Quantities) or not len(held_out.rows):
        return None
    shuffled = np.random.default_rng(0).permutation(len(held_out.rows))[:_MAX_ROWS]
    weights = held_out.row_weights[shuffled]
    weights = weights / weights.mean()
    sample = replace(sample.take(held_out.rows[shuffled]), row_weights=weights)
    n_rows = effective_rows(weights)
    units = np.where(target.scale > 0, target.scale, 1.0)
    outputs = np.maximum(outputs[:, shuffled], ((target.floor - target.centre) / units)[:, None])
    residuals = sample.targets - outputs

    windows = [_Windows(own, weights) for own in outputs]
    sizes = np.array([own.relative_sizes(errors) for own, errors in zip(windows, residuals)])
    log_scale, row_log_scales = _log_scale(sample, sizes, weights)
    residuals /= np.exp(row_log_scales)

    knots, tables = [], []
    for output, own in enumerate(windows):
        knots.append(_rounded_knots(own.knots, units[output], target.centre[output]))
        tables.append(_rounded(own.quantiles(residuals[output], n_rows) * target.scale[output]))
    return ResidualQuantiles(
        _LEVELS, np.array(knots), np.array(tables), log_scale, target.floor, float(n_rows)
    )


class _Windows:
    """Knots at quantiles of one output's predictions, and the rows that lie near each."""

    def __init__(self, predictions: np.ndarray, weights: np.ndarray) -> None:
        n_rows, order = len(predictions), np.argsort(predictions)
        ranks = np.empty(n_rows)
        ranks[order] = (np.arange(n_rows) + 0.5) / n_rows
        self.knots = predictions[order[(_KNOT_RANKS * (n_rows - 1)).round().astype(np.intp)]]
        self._predictions, self._weights, self._ranks = predictions, weights, ranks
        self._size_kernel = _triangular_kernel(ranks, _ROWS_FOR_SIZE) * weights
        self._size_kernel /= self._size_kernel.sum(axis=1, keepdims=True)

    def relative_sizes(self, residuals: np.ndarray) -> np.ndarray:
        """Each residual's size, over the mean size at its prediction."""
        sizes = _sizes(residuals)
        return sizes / self._mean_sizes(sizes)[1]

    def quantiles(self, residuals: np.ndarray, n_rows: float) -> np.ndarray:
        """As (knots, levels). The fewer rows lie beyond a level, the more it is shrunk towards the
        quantile of all rows."""
        at_knots, at_rows = self._mean_sizes(_sizes(residuals))
        scaled = residuals / at_rows
        order = np.argsort(scaled)
        scaled, weights = scaled[order], self._weights[order]
        overall = _quantiles(scaled, weights, _LEVELS, n_rows)

        kernel = _triangular_kernel(self._ranks[order], _ROWS_FOR_QUANTILES)
        counts = kernel.sum(axis=1) * n_rows / len(scaled)
        local = np.empty((len(self.knots), len(_LEVELS)))
        for knot, nearness in enumerate(kernel):
            near = (nearness > 0).nonzero()[0]
            local[knot] = _quantiles(
                scaled[near], (nearness * weights)[near], _LEVELS, counts[knot]
            )
        evidence = counts[:, None] * _TAILS / _ROWS_FOR_SHAPE
        table = local + (overall - local) / (1 + evidence**2)
        return np.sort(table, axis=1) * at_knots[:, None]

    def _mean_sizes(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each knot, and at each row."""
        at_knots = self._size_kernel @ sizes + _MIN_SIZE * sizes.mean() + 1e-150
        return at_knots, np.interp(self._predictions, self.knots, at_knots)


def _triangular_kernel(ranks: np.ndarray, extra_rows: int) -> np.ndarray:
    """Weights (knots, rows) that fall from 1 to 0 with the distance in rank."""
    width = _WINDOW + extra_rows / len(ranks)
    return np.maximum(1 - abs(ranks / width - _KNOT_RANKS[:, None] / width), 0.0)


def _sizes(residuals: np.ndarray) -> np.ndarray:
    """The distances from the median."""
    middle = len(residuals) // 2
    return abs(residuals - np.partition(residuals, middle)[middle])


def _quantiles(
    ascending: np.ndarray, weights: np.ndarray, levels: np.ndarray, n_rows: float
) -> np.ndarray:
    """The k-th of n values has k / (n + 1) of new ones below it, as in conformal prediction."""
    totals = weights.cumsum()
    shares = (levels * (n_rows + 1) - 0.5) / n_rows
    return np.interp(shares * totals[-1], totals - weights / 2, ascending)


def _log_scale(
    sample: Sample, sizes: np.ndarray, weights: np.ndarray
) -> tuple[Embedding | None, np.ndarray]:
    """An additive model of the logarithm of the `sizes` (outputs, rows), if it holds out of fold;
    and its out-of-fold values."""
    if len(sample) < _MIN_ROWS or not len(sample.table):
        return None, np.zeros(sizes.shape)
    additive = Additive(sample, _PENALTY, _LINE_PENALTY)
    logs = np.log(sizes + _OFFSET)
    logs -= (logs @ weights / len(weights))[:, None]
    coefficients, fitted = additive.cross_fit(logs[:, additive.rows], additive.row_weights, _FOLDS)
    if not additive.terms:
        return None, np.zeros(sizes.shape)
    model = additive.embedding(coefficients)
    predicted = model.summed(sample.table)  # The rows that trained no fold keep these values.
    predicted[:, additive.rows] = fitted
    factors = np.array([_best_factor(*output, weights) for output in zip(sizes, predicted)])
    if not factors.any():
        return None, np.zeros(sizes.shape)
    vectors = (factors * model.vectors).round(_DIGITS)
    return replace(model, vectors=vectors), factors[:, None] * predicted


def _best_factor(sizes: np.ndarray, log_scales: np.ndarray, weights: np.ndarray) -> float:
    """The factor on the log scales that is likeliest for residuals with a Laplace distribution."""
    mean_sizes = np.exp(np.outer(-_FACTORS, log_scales)) @ (sizes * weights)
    costs = len(sizes) * np.log(mean_sizes + 1e-300) + _FACTORS * (log_scales @ weights)
    costs[1:] += _MIN_GAIN
    return _FACTORS[costs.argmin()]


def _rounded(values: np.ndarray) -> np.ndarray:
    """To `_DIGITS` significant digits, which keeps their order at any scale."""
    rounded = [float(f"{value:.{_DIGITS}g}") for value in values.ravel().tolist()]
    return np.reshape(rounded, values.shape)


def _rounded_knots(standardised: np.ndarray, unit: float, centre: float) -> list[float]:
    """In the units of y. Digits count from the smallest step, since y may lie far from 0."""
    steps = np.diff(standardised)
    smallest = steps[steps > 0].min(initial=1.0)
    decimals = _DIGITS - 1 - math.floor(math.log10(smallest) + math.log10(unit))
    return [round(knot, decimals) for knot in (standardised * unit + centre).tolist()]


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
