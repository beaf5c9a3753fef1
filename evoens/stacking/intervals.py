"""Fitting prediction intervals, in three steps.

1. `calibrate_intervals` tabulates quantiles of the out-of-fold residuals at a few *knots*, which
are values of the prediction. A residual's *size*, its distance from the median residual, may also
depend on the columns, through an additive model.

2. `fit_widening` makes intervals wider beyond each column's training range. There the column's
effect may stop, go on or double, so the error is taken to be the effect's usual slope times the
distance, and over each further range the slope may change by as much again. The slope follows from
the column's permutation importance, its share in the variance of the predictions.

3. `add_drift` makes intervals wider for later times, at the rate that backtests have shown. A
`Trial` is one backtest: trained on `past` rows, it predicts `later` ones, `horizons` further on.

Numbers from 1e-12 down only keep a divisor or the argument of a logarithm above 0.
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

_MAX_ROWS = 20_000  # Enough to leave ten rows beyond the outermost quantile level.
_DIGITS = 6  # Far more than the rows determine, and short enough for an export to print.

# The table of quantiles. Levels and knots are densest at the ends, where quantiles change fastest.
_LOWER = np.array([0.0005, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
_LEVELS = np.concatenate([_LOWER, [0.5], (1 - _LOWER[::-1]).round(_DIGITS)])
_TAILS = np.minimum(_LEVELS, 1 - _LEVELS)  # The share of the rows beyond each level.
# The knots lie at these quantiles of the predictions.
_KNOT_RANKS = np.array([0, 0.04, 0.14, 0.3, 0.5, 0.7, 0.86, 0.96, 1])

# A knot's window reaches this share of the rows to either side, plus a number of extra rows.
_WINDOW = 0.05
_ROWS_FOR_SIZE, _ROWS_FOR_QUANTILES = 40, 250  # A mean needs fewer rows than a tail does.
_MIN_SIZE = 1e-3  # This share of the mean size is added at each knot, to avoid dividing by 0.
_ROWS_FOR_SHAPE = 5  # With this many rows beyond a level, a knot's quantile is shrunk halfway.

# The additive model that predicts a residual's size from the columns.
_MIN_ROWS = 50  # Fewer rows cannot show that a column matters.
_FOLDS = 3
_PENALTY = 20.0  # The logarithm of a residual is very noisy.
_LINE_PENALTY = 1.0  # A free line would give one far-out value an interval of any width.
# Added to the relative sizes, so that residuals near 0 do not dominate the logarithms.
_OFFSET = 0.2
_FACTORS = np.linspace(0, 1.5, 16)  # Rescale the model, which the offset and the penalty shrink.
_MIN_GAIN = 4.0  # The log-likelihood that the model must gain; 1 in 400 tables does so by chance.

_HALF_WIDTH = 1.645  # Half of a normal distribution's central 90 %, in standard deviations.
# A factor on the drift, since the backtests that measure it also tuned the forecast.
_SAFETY = 1.25


def calibrate_intervals(
    sample: Sample, held_out: WeightedRows, outputs: np.ndarray
) -> ResidualQuantiles | None:
    """Fit intervals to a model's `outputs` for the `held_out` rows; None for a classifier."""
    target = sample.target
    if not isinstance(target, Quantities) or not len(held_out.rows):
        return None
    shuffled = np.random.default_rng(0).permutation(len(held_out.rows))[:_MAX_ROWS]
    weights = held_out.row_weights[shuffled]
    weights = weights / weights.mean()
    sample = replace(sample.take(held_out.rows[shuffled]), row_weights=weights)
    n_rows = effective_rows(weights)
    units = np.where(target.scale > 0, target.scale, 1.0)
    # Clip the outputs at the floor of y (0 or minus infinity), as predictions are clipped.
    outputs = np.maximum(outputs[:, shuffled], ((target.floor - target.centre) / units)[:, None])
    residuals = sample.targets - outputs

    # Model how the residuals' size depends on the columns, and divide that part out.
    windows = [_Windows(output, weights) for output in outputs]
    sizes = np.array([window.measure(errors)[0] for window, errors in zip(windows, residuals)])
    log_scale, row_log_scales = _log_scale(sample, sizes, weights)
    residuals /= np.exp(row_log_scales)

    # Tabulate the rest as (outputs, knots, levels), in the units of y.
    knots = np.array(list(map(_round_knots, (w.knots for w in windows), units, target.centre)))
    tables = np.array([w.quantiles(errors, n_rows) for w, errors in zip(windows, residuals)])
    tables *= target.scale[:, None, None]
    # Rounding to significant digits keeps the quantiles in order at any scale.
    rounded = np.char.mod(f"%.{_DIGITS}g", tables).astype(float)
    return ResidualQuantiles(_LEVELS, knots, rounded, log_scale, target.floor, float(n_rows))


def fit_widening(sample: Sample, report: ColumnReport, outputs: np.ndarray) -> Widening | None:
    """How intervals widen beyond the columns' ranges, for a model with these out-of-fold `outputs`
    and the importances in `report`. None if no column varies, or y is constant.

    A `Widening` has an entry for each of its `features`. A cell that lies d `spans` below `low` or
    above `high` adds an error of `effects` * d * (1 + d) to the half-width, in quadrature.
    """
    schema, target, n_rows = sample.schema, sample.target, len(sample.used)
    assert isinstance(target, Quantities)
    # Each column is represented by its first feature: a date by its time, and not its season.
    columns, features = np.unique(schema.sources, return_index=True)
    varies = sample.varies[features]
    if not varies.any() or not target.scale.any():
        return None
    columns, features = columns[varies], features[varies]
    low, high = (ends[features] for ends in sample.known_ranges)
    lowest, highest = (ends[features] for ends in sample.ranges)  # Without any earlier fit's rows.
    spans = highest - lowest

    # A column without importance may still have an effect that so few rows could not show.
    # `variances` are those of the columns' effects, and `spreads` the columns' standard deviations
    # in spans. So sqrt(variances) / spreads is an effect's usual slope.
    shares = 1 / len(columns) if report.importances is None else report.importances[columns, None]
    explained = min(outputs.var(axis=1).mean(), 1.0)
    variances = shares * explained + (1 - explained) / max(n_rows, len(columns))
    cells = (sample.table[np.ix_(features, sample.some())] - lowest) / spans
    known = ~np.isnan(cells)
    means = np.nansum(cells, axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    spreads = np.where(known, cells, means).std(axis=1, keepdims=True).clip(n_rows**-0.5)

    # A missing cell or a new level is read as a `fill` value below the range, so that it widens the
    # interval by the column's whole effect, or less if training had many missing cells.
    # `swap_variances` were measured by swapping a column's cells between rows. Where columns cancel
    # each other, they show that losing one costs `excess` times what its importance suggests.
    n_missing = np.isnan(sample.table).sum(axis=1, where=sample.row_weights > 0)[features, None]
    swap_variances = 0.0 if report.variances is None else report.variances[columns, None]
    excess = np.sqrt(np.maximum(swap_variances / (variances + 1e-12), 1.0))
    distances = spreads / (1 + n_missing)
    # The error grows as d (1 + d) with the distance d. Solve for the d that adds the `excess`.
    fill = low - spans * (np.sqrt(0.25 + excess * distances * (1 + distances)) - 0.5)
    unit = np.where(target.scale > 0, target.scale, 1.0)[:, None]
    effects = _HALF_WIDTH * np.sqrt(variances) / spreads
    return Widening(features, low, high, fill, spans, effects, unit)


def add_drift(
    intervals: ResidualQuantiles, trials: Sequence[Trial], outputs: list[np.ndarray], slope: float
) -> ResidualQuantiles:
    """Widen the intervals over time, until they cover the backtests, whose forecasts are `outputs`.

    The *drift* is the rate at which the error's variance grows with the horizon, as in a random
    walk. Two backtests can be lucky, so the intervals also allow for y to keep changing at the
    `slope` seen in training. Beyond the longest tested horizon, time widens like any column.
    """
    plain, time = intervals.widening, trials[0].forecast.time
    if plain is None or time not in plain.features:
        return intervals
    position = int(plain.features.searchsorted(time))
    drift = np.mean([_drift(intervals, position, *pair) for pair in zip(trials, outputs)])

    # Time gets a second entry, the last, which widens from the end of training onwards.
    entries = np.append(np.arange(len(plain.features)), position)
    names = "features", "low", "high", "fill", "spans", "effects"
    parts = {name: getattr(plain, name)[entries] for name in names}
    parts["high"][position] += max(trial.horizons.max() for trial in trials)
    parts["effects"][-1] = _HALF_WIDTH * slope * plain.spans[position]
    drifting = replace(plain, drift=_SAFETY * float(drift), **parts)
    return replace(intervals, widening=drifting)


def _drift(intervals: ResidualQuantiles, entry: int, trial: Trial, outputs: np.ndarray) -> float:
    """The least drift that covers a trial's later rows. The time is the widening's `entry`.

    A drift adds plain ** 2 * drift * horizon to the squared half-width, where `plain` is the
    half-width without any widening. Each row needs some drift to be covered, and the result is the
    one that suffices for 90 % of the rows, the coverage between the `ENDS`.
    """
    widening = intervals.widening
    assert widening is not None
    # Widen beyond the ranges of the trial's past rows, but leave later times to the drift.
    low, high = (ends[widening.features] for ends in trial.past.sample.ranges)
    high[entry] = np.inf
    of_past = replace(widening, low=low, high=high, fill=widening.fill - widening.low + low)

    decode, n_rows = trial.later.target.decode, len(trial.horizons)

    def bounds(used: Widening | None) -> np.ndarray:
        """The intervals' lower and upper ends in standardised units, as (2, outputs, rows)."""
        ends = replace(intervals, widening=used)(decode(outputs), np.array(ENDS), trial.later.table)
        return ends.reshape(n_rows, 2, -1).transpose(1, 2, 0) / of_past.unit

    (plain_lower, plain_upper), (lower, upper) = bounds(None), bounds(of_past)
    y = decode(trial.later.targets).reshape(n_rows, -1).T / widening.unit
    plain, wide = (plain_upper - plain_lower) / 2, (upper - lower) / 2
    missed = np.maximum(lower - y, y - upper).clip(0)
    needed = ((wide + missed) ** 2 - wide**2) / (plain**2 + 1e-24) / trial.horizons
    weights = np.broadcast_to(trial.later.row_weights, needed.shape)
    return float(np.quantile(needed, ENDS[1] - ENDS[0], weights=weights, method="inverted_cdf"))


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

    def quantiles(self, residuals: np.ndarray, n_rows: float) -> np.ndarray:
        """The residuals' quantiles, as (knots, levels). The fewer of a knot's rows lie beyond a
        level, the more the knot's quantile is shrunk towards the quantile of all rows."""
        _, at_knots, at_rows = self.measure(residuals)
        scaled = residuals / at_rows
        order = np.argsort(scaled)
        scaled, weights = scaled[order], self._weights[order]
        overall = _quantiles(scaled, weights, n_rows)

        kernel = _triangular_kernel(self._ranks[order], _ROWS_FOR_QUANTILES)
        counts = kernel.sum(axis=1) * n_rows / len(scaled)
        local = np.empty((len(self.knots), len(_LEVELS)))
        for knot, nearness in enumerate(kernel):
            near = (nearness > 0).nonzero()[0]
            local[knot] = _quantiles(scaled[near], (nearness * weights)[near], counts[knot])
        evidence = counts[:, None] * _TAILS / _ROWS_FOR_SHAPE
        table = local + (overall - local) / (1 + evidence**2)
        return np.sort(table, axis=1) * at_knots[:, None]

    def measure(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each residual's size divided by the mean size at its prediction; then the mean size at
        each knot, and at each row's prediction."""
        middle = len(residuals) // 2
        sizes = abs(residuals - np.partition(residuals, middle)[middle])
        at_knots = self._size_kernel @ sizes + _MIN_SIZE * sizes.mean() + 1e-150
        at_rows = np.interp(self._predictions, self.knots, at_knots)
        return sizes / at_rows, at_knots, at_rows


def _triangular_kernel(ranks: np.ndarray, extra_rows: int) -> np.ndarray:
    """Weights (knots, rows) that fall from 1 to 0 with the distance in rank."""
    width = _WINDOW + extra_rows / len(ranks)
    return np.maximum(1 - abs(ranks / width - _KNOT_RANKS[:, None] / width), 0.0)


def _quantiles(ascending: np.ndarray, weights: np.ndarray, n_rows: float) -> np.ndarray:
    """Weighted quantiles at `_LEVELS`. As in conformal prediction, the k-th of n values counts as
    the quantile k / (n + 1)."""
    totals = weights.cumsum()
    shares = (_LEVELS * (n_rows + 1) - 0.5) / n_rows
    return np.interp(shares * totals[-1], totals - weights / 2, ascending)


def _log_scale(
    sample: Sample, sizes: np.ndarray, weights: np.ndarray
) -> tuple[Embedding | None, np.ndarray]:
    """Fit an additive model to the logarithm of the residuals' relative `sizes` (outputs, rows).

    Returns the model and its out-of-fold values, or None and zeros if the model does not help.
    """
    if len(sample) < _MIN_ROWS or not len(sample.table):
        return None, np.zeros(sizes.shape)
    additive = Additive(sample, _PENALTY, _LINE_PENALTY)
    if not additive.terms:
        return None, np.zeros(sizes.shape)
    logs = np.log(sizes + _OFFSET)
    logs -= (logs @ weights / len(weights))[:, None]
    coefficients, fitted = additive.cross_fit(logs[:, additive.rows], _FOLDS)
    predicted = np.empty(sizes.shape)
    if len(additive.rows) < len(sample):  # The rows that no fold used get the folds' mean model.
        predicted = additive.embedding(coefficients).summed(sample.table)
    predicted[:, additive.rows] = fitted
    factors = np.array([_best_factor(*output, weights) for output in zip(sizes, predicted)])
    if not factors.any():
        return None, np.zeros(sizes.shape)
    model = additive.embedding(coefficients)
    vectors = (factors * model.vectors).round(_DIGITS)
    return replace(model, vectors=vectors), factors[:, None] * predicted


def _best_factor(sizes: np.ndarray, log_scales: np.ndarray, weights: np.ndarray) -> float:
    """The factor on the log scales that is likeliest for residuals with a Laplace distribution."""
    mean_sizes = np.exp(np.outer(-_FACTORS, log_scales)) @ (sizes * weights)
    # The negative log-likelihood of each factor. All but the first, 0, must gain `_MIN_GAIN`.
    costs = len(sizes) * np.log(mean_sizes + 1e-300) + _FACTORS * (log_scales @ weights)
    costs[1:] += _MIN_GAIN
    return _FACTORS[costs.argmin()]


def _round_knots(standardised: np.ndarray, unit: float, centre: float) -> list[float]:
    """The knots in the units of y, rounded. Digits count from the smallest step between knots,
    since y may lie far from 0."""
    steps = np.diff(standardised)
    smallest = steps[steps > 0].min(initial=1.0)
    decimals = _DIGITS - 1 - math.floor(math.log10(smallest) + math.log10(unit))
    return [round(knot, decimals) for knot in (standardised * unit + centre).tolist()]
