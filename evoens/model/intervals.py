"""Prediction intervals of a regression, from quantiles of its held-out residuals.

A *level* is the probability of a quantile, such as 0.05. Intervals vary with the prediction and
with the row's features, and widen for a row that the model knows less about.

The arithmetic also runs on symbolic values, for exports, where `labelled` only names a variable.
`interpolate(x, knots, values)` maps x[i] through the piecewise-linear curve i, which may have
several outputs, and `scatter(x, positions, width)` adds x[i] to result[positions[i]].
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evoens.data import PlainData
from evoens.model.encoders import Embedding
from evoens.model.imputer import Imputer
from evoens.operations import interpolate, labelled, missing_flags, read, scatter
from evoens.parameters import number, refuse

ENDS = (0.05, 0.95)  # The levels of the interval whose half-width a `Widening` increases.
HALF_WIDTH = 1.645  # Half of that interval for a normal distribution, in standard deviations.

_FAR = 1e6  # Distances and horizons are capped at this many spans, so that no square overflows.


@dataclass(frozen=True, eq=False)
class ResidualQuantiles(PlainData):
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
        self, predictions: np.ndarray, levels: np.ndarray, spread: Sequence[Any] = (1.0, 0.0)
    ) -> np.ndarray:
        """Compute quantiles (rows, levels, ...) around the predictions (rows, ...), given the
        result of `spread` for their rows."""
        columns, order = predictions.reshape(len(predictions), -1).T, np.argsort(levels)
        quantiles = np.array(self.at_levels(columns, levels, spread))
        # Rounding must not make the quantiles of neighbouring levels cross.
        quantiles[order] = np.maximum.accumulate(quantiles[order])
        return np.moveaxis(quantiles, 2, 0).reshape(len(predictions), -1, *predictions.shape[1:])

    def spread(self, prediction: Any, table: Any, *doubts: Any) -> tuple[Any, Any]:
        """Each row's factor on the residuals, and what the `widening` adds to its half-width. Both
        are (outputs, rows), or plain numbers. The `doubts` are passed on to the widening."""
        scale: Any = 1.0
        if self.log_scale is not None:
            scale = labelled(np.exp(self.log_scale.summed(table)), "scale")
        if self.widening is None:
            return scale, 0.0
        half_widths = interpolate(prediction, self._knots, self._half_widths)
        return scale, self.widening(half_widths * scale, table, *doubts)

    def at_levels(self, prediction: Any, levels: Iterable[Any], spread: Sequence[Any]) -> list[Any]:
        """Compute the quantile (outputs, rows) at each level, from arrays or symbolic values."""
        # Find each row's residual at every stored level, as (outputs * stored levels, rows).
        # `entry_output` and `entry_level` have the output and the level of each of those entries.
        (scale, added), n_outputs = spread, len(self.knots)
        stored, kept = np.unique(self.levels, return_index=True)
        residuals = interpolate(prediction, self._knots, list(self.residuals[..., kept]))
        entry_output, entry_level = np.divmod(np.arange(n_outputs * len(stored)), len(stored))
        # The gaps between the stored levels. -1 and 2 stand in for neighbours at the two ends.
        gaps = np.diff(stored, prepend=-1.0, append=2.0)[:, None].round(12)  # Short in exports.

        quantiles, floor = [], self.floor[:, None]
        for level in levels:
            # Interpolate between the stored levels by hat functions, since `level` may be symbolic.
            # A stored level's share is 1 at that level, and falls to 0 at its neighbours.
            offsets = level - stored[:, None]
            shares = 1 - np.maximum(-offsets / gaps[:-1], offsets / gaps[1:])
            shares = labelled(np.maximum(shares, 0.0), "shares")
            residual = scatter(residuals * shares[entry_level], entry_output, n_outputs)
            quantile = labelled(prediction + residual * scale, "quantile")
            if self.widening is not None:
                quantile = quantile + added * _logistic(level)
            if np.isfinite(floor).any():
                quantile = np.where(prediction < floor, quantile, np.maximum(quantile, floor))
            quantiles.append(quantile)
        return quantiles

    @cached_property
    def _knots(self) -> list[np.ndarray]:
        """Each output's knots. If the first two are equal, the first is lowered by a rounding error
        (or 1e-300, at 0), so that its residuals still apply to all lower predictions."""
        knots, tied = self.knots.copy(), self.knots[:, :1] == self.knots[:, 1:2]
        knots[:, :1] -= tied.any(axis=1, keepdims=True) * (1e-15 * abs(knots[:, :1]) + 1e-300)
        return list(knots)

    @cached_property
    def _half_widths(self) -> list[np.ndarray]:
        """For each output, half the distance between the `ENDS` at each knot."""
        ends = [[np.interp(ENDS, self.levels, row) for row in rows] for rows in self.residuals]
        return list(np.diff(ends) / 2)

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
    """Widens intervals by what is unknown about a row. Four terms add to a squared half-width w^2:

    - Each of the `features` adds (`effects` * d * (1 + min(d, `bending`)))^2, where d is its cell's
      distance below `low` or above `high`, in `spans`. A missing cell reads as `fill`.
    - A later row adds w^2 * `drift` * horizon. The horizon is how far the last feature, the time,
      lies above its `high`.
    - The variance among the networks counts `distrust` times, as far as it exceeds `usual` * w^2.
      Only the larger of this term and the drift counts, since the drift includes such errors.
    - Blank cells add their `blank_costs`. A version 3 file has a `fill` beyond the range instead.

    The terms are in the `unit` of standardised y. That and `usual` are (outputs, 1), and the other
    arrays are (features, 1).
    """

    features: np.ndarray
    low: np.ndarray
    high: np.ndarray
    fill: np.ndarray
    spans: np.ndarray
    effects: np.ndarray
    unit: np.ndarray
    drift: float = 0.0
    bending: float = _FAR
    distrust: float = 0.0
    usual: np.ndarray | float = 0.0
    blank_costs: "BlankCosts | None" = None

    @np.errstate(over="ignore")
    def __call__(
        self, half_widths: Any, table: Any, disagreement: Any = 0.0, blanks: Any = 0.0
    ) -> Any:
        """Compute what to add to the half-widths (outputs, rows), as arrays or symbolic values.
        `table` is filled, and `blanks` is the result of calling `blank_costs`."""
        cells = labelled(read(table, self.features, self.fill), "read")
        beyond = np.maximum(np.maximum(self.low - cells, cells - self.high), 0.0)
        distances = labelled(np.minimum(beyond / self.spans, _FAR), "distances")
        errors = self.effects * distances * (1 + np.minimum(distances, self.bending))
        base = labelled(half_widths / self.unit, "own")
        novelty = 0.0
        if self.drift:
            horizon = np.maximum(cells[-1:] - self.high[-1:], 0.0)
            novelty = base**2 * np.minimum(horizon, _FAR * self.spans[-1:]) * self.drift
        if self.distrust:
            novelty = np.maximum(self.distrust * (disagreement - self.usual * base**2), novelty)
        return (np.sqrt(base**2 + (errors**2).sum(axis=0) + blanks + novelty) - base) * self.unit


@dataclass(frozen=True, eq=False)
class BlankCosts:
    """What a row's blank cells add to its squared half-width, in the units of standardised y.

    A blank in one of the `features` adds that feature's entry of `costs` (outputs, features).
    Several blanks add their joint variance too, if the imputer's basis functions have `effects`.
    """

    features: np.ndarray
    costs: np.ndarray
    effects: np.ndarray | None

    def __call__(self, table: Any, imputer: Imputer | None) -> Any:
        """Compute the addition (outputs, rows), for a table whose blanks are not filled."""
        variance = self.costs @ missing_flags(table, self.features)
        if imputer and self.effects is not None:
            variance = np.maximum(variance + imputer.joint_variance(table, self.effects), 0.0)
        return labelled(variance, "blanks")


def standard_deviation(ends: np.ndarray) -> np.ndarray:
    """That of a normal distribution with these quantiles (rows, 2, ...) at the `ENDS`."""
    return (ends[:, 1] - ends[:, 0]) / (2 * HALF_WIDTH)


def _logistic(level: Any) -> Any:
    """Compute a logistic distribution's quantile, scaled to be -1 and 1 at the `ENDS`."""
    return np.log(level / (1 - level)) / np.log(ENDS[1] / ENDS[0])
