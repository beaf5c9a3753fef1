"""Calibrating prediction intervals on rows like the training rows. `widening.py` does the rest.

The out-of-fold residuals' quantiles are tabulated at a few *knots*, which are values of the
prediction. A residual's *size*, its distance from the median residual, may also depend on the
columns, through an additive model.

Numbers from 1e-12 down only keep a divisor or the argument of a logarithm above 0.
"""

import math
from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.sample import Sample, effective_rows
from evoens.data.targets import Quantities
from evoens.model.encoders import Embedding
from evoens.model.intervals import ResidualQuantiles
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
