"""Prediction intervals of a regression, from quantiles of its held-out residuals.

A *level* is the probability of a quantile, such as 0.05. Intervals vary with the prediction and
with the row's features, and widen for a row outside the training ranges.

The arithmetic also runs on symbolic values, for exports, where `labelled` only names a variable.
`interpolate(x, knots, values)` maps x[i] through the piecewise-linear curve i, which may have
several outputs, and `scatter(x, positions, width)` adds x[i] to result[positions[i]].
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evoens.model.encoders import Embedding
from evoens.operations import interpolate, labelled, read, scatter
from evoens.parameters import number, refuse

ENDS = (0.05, 0.95)  # The levels of the interval whose half-width a `Widening` increases.

_FAR = 1e6  # Distances and horizons are capped at this many spans, so that no square overflows.


@dataclass(frozen=True, eq=False)
class ResidualQuantiles:
    """A quantile of y is prediction + residual * exp(the row's summed `log_scale`).

    The residual is interpolated in `residuals` (outputs, knots, levels), between the `levels` and
    between the predictions in `knots` (outputs, knots). `n_rows` counts the calibration rows. A
    `widening` adds width, spread over the levels as in a logistic distribution. A quantile is never
    below `floor`, unless the prediction is.
    """

    levels: np.ndarray
    knots: np.ndarray
    residuals: np.ndarray
    log_scale: Embedding | None
    floor: np.ndarray
    n_rows: float
    widening: "Widening | None" = None

    def __call__(
        self, predictions: np.ndarray, levels: np.ndarray, table: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute quantiles (rows, levels, ...) around the predictions (rows, ...) for a table."""
        columns, order = predictions.reshape(len(predictions), -1).T, np.argsort(levels)
        quantiles = np.array(self.at_levels(columns, levels, table))
        # Rounding must not make the quantiles of neighbouring levels cross.
        quantiles[order] = np.maximum.accumulate(quantiles[order])
        return np.moveaxis(quantiles, 2, 0).reshape(len(predictions), -1, *predictions.shape[1:])

    def at_levels(self, prediction: Any, levels: Iterable[Any], table: Any) -> list[Any]:
        """Compute the quantile (outputs, rows) at each level, from arrays or symbolic values."""
        # If the first two knots are equal, lower the first by a rounding error (or 1e-300, at 0),
        # so that its residuals still apply to all lower predictions.
        knots, tied = self.knots.copy(), self.knots[:, :1] == self.knots[:, 1:2]
        knots[:, :1] -= tied.any(axis=1, keepdims=True) * (1e-15 * abs(knots[:, :1]) + 1e-300)
        # Find each row's residual at every stored level, as (outputs * stored levels, rows).
        # `entry_output` and `entry_level` have the output and the level of each of those entries.
        stored, kept = np.unique(self.levels, return_index=True)
        residuals = interpolate(prediction, list(knots), list(self.residuals[..., kept]))
        entry_output, entry_level = np.divmod(np.arange(len(knots) * len(stored)), len(stored))
        # Each stored level has a neighbour on both sides. -1 and 2 stand in at the two ends.
        around = np.concatenate([[-1.0], stored, [2.0]])[:, None]
        below, here, above = around[:-2], around[1:-1], around[2:]
        scale: Any = 1.0
        if self.log_scale is not None:
            scale = labelled(np.exp(self.log_scale.summed(table)), "scale")
        if self.widening is not None:
            # The residuals at the two `ENDS`, as (outputs, knots, 2), give each row's half-width.
            ends = [[np.interp(ENDS, self.levels, row) for row in rows] for rows in self.residuals]
            half_widths = interpolate(prediction, list(knots), list(np.diff(ends) / 2))
            added = self.widening(half_widths * scale, table)

        quantiles, floor = [], self.floor[:, None]
        for level in levels:
            # Interpolate between the stored levels by hat functions, since `level` may be symbolic.
            # A stored level's share is 1 at that level, and falls to 0 at its neighbours.
            shares = np.minimum((level - below) / (here - below), (above - level) / (above - here))
            shares = labelled(np.maximum(shares, 0.0), "shares")
            residual = scatter(residuals * shares[entry_level], entry_output, len(knots))
            quantile = labelled(prediction + residual * scale, "quantile")
            if self.widening is not None:
                quantile = quantile + added * _logistic(level)
            if np.isfinite(floor).any():
                quantile = np.where(prediction < floor, quantile, np.maximum(quantile, floor))
            quantiles.append(quantile)
        return quantiles

    @property
    def widest(self) -> float:
        """The highest supported coverage, plus 1e-12 so that the limit itself passes despite
        rounding. A new row exceeds n residuals with chance 1 / (n + 1)."""
        return float(min(1 - 1 / (self.n_rows + 1), self.levels[-1] - self.levels[0]) + 1e-12)

    def interval_levels(self, coverage: float) -> np.ndarray:
        """Check the user's `coverage`, and return the two levels of the central interval."""
        if number("coverage", coverage, 0, 1, ends=False) > self.widest:
            refuse("coverage", coverage, f"at most {self._describe_limit(self.widest)}")
        return np.array([1 - coverage, 1 + coverage]) / 2

    def check_levels(self, quantiles: ArrayLike) -> np.ndarray:
        levels = [number("quantiles", q, 0, 1, ends=False) for q in np.ravel(quantiles).tolist()]
        if not levels or max(abs(2 * level - 1) for level in levels) > self.widest:
            limit = self._describe_limit(self.widest / 2)
            refuse("quantiles", quantiles, f"no further from 0.5 than {limit}")
        return np.array(levels)

    def _describe_limit(self, value: float) -> str:
        """Write a limit for an error message, rounded down to four decimals."""
        limit = f"{np.floor(1e4 * value) / 1e4:g}"
        if self.n_rows >= 999:  # Then the stored levels, which span 0.999, set the limit.
            return limit
        return f"{limit}, which is all that {self.n_rows:,.0f} held-out rows support"


@dataclass(frozen=True, eq=False)
class Widening:
    """Widens intervals outside the training ranges, by adding variances. A half-width w becomes

    `sqrt(w^2 * (1 + drift * horizon) + unit^2 * sum of (effect * d * (1 + d))^2)`.

    The sum is over the `features`. d is a cell's distance below `low` or above `high`, in units of
    `spans`. A missing cell reads as `fill`. The horizon is how far the last feature, the time, lies
    above its `high`. `unit` is (outputs, 1), and the other arrays are (features, 1).
    """

    features: np.ndarray
    low: np.ndarray
    high: np.ndarray
    fill: np.ndarray
    spans: np.ndarray
    effects: np.ndarray
    unit: np.ndarray
    drift: float = 0.0

    @np.errstate(over="ignore")
    def __call__(self, half_widths: Any, table: Any) -> Any:
        """Compute what to add to the half-widths (outputs, rows), as arrays or symbolic values."""
        cells = labelled(read(table, self.features, self.fill), "read")
        beyond = np.maximum(np.maximum(self.low - cells, cells - self.high), 0.0)
        distances = labelled(np.minimum(beyond / self.spans, _FAR), "distances")
        errors = self.effects * distances * (1 + distances)
        base = labelled(half_widths / self.unit, "own")
        variance = base**2
        if self.drift:
            horizon = np.maximum(cells[-1:] - self.high[-1:], 0.0)
            variance = variance * (1 + np.minimum(horizon, _FAR * self.spans[-1:]) * self.drift)
        return (np.sqrt(variance + (errors**2).sum(axis=0)) - base) * self.unit


def _logistic(level: Any) -> Any:
    """Compute a logistic distribution's quantile, scaled to be -1 and 1 at the `ENDS`."""
    return np.log(level / (1 - level)) / np.log(ENDS[1] / ENDS[0])
