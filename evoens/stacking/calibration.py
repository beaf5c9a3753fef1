"""Prediction intervals: each row's quantiles of y, fitted to out-of-fold residuals.

The residuals' size is modelled first by the prediction, and then by the columns. The quantiles of
the scaled residuals then follow the prediction, as far as there are rows to show it.
"""

import math
from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.data.weighting import effective_rows
from evoens.model.embedding import Embedding
from evoens.model.intervals import ResidualQuantiles
from evoens.preprocessing.additive import Additive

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


def calibrated(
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
