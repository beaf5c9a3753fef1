"""Each row's own quantiles of y, from held-out residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evoens.model.embedding import Embedding
from evoens.model.widening import Widening
from evoens.operations.values import Table, Value, interpolate, labelled, scatter
from evoens.parameters import number, refuse

ENDS = (0.05, 0.95)  # Of the interval whose half-width a `Widening` acts on.


@dataclass(frozen=True, eq=False)
class ResidualQuantiles:
    """A quantile of y is prediction + exp(summed `log_scale`) * residual.

    It is at least `floor`, unless the prediction itself is not.

    The residual is interpolated in `residuals` (outputs, knots, levels), between the `levels` and
    between the predictions in `knots` (outputs, knots). `n_rows` rows calibrated it. What a
    `widening` adds is spread over the levels as in a logistic distribution.
    """

    levels: np.ndarray
    knots: np.ndarray
    residuals: np.ndarray
    log_scale: Embedding | None
    floor: np.ndarray
    n_rows: float
    widening: Widening | None = None

    def __call__(
        self, predictions: np.ndarray, levels: np.ndarray, table: np.ndarray | None = None
    ) -> np.ndarray:
        """Quantiles (rows, levels, ...) around predictions (rows, ...) for the table's rows."""
        columns = predictions.reshape(len(predictions), -1).T
        scales = np.ones(columns.shape)
        if self.log_scale is not None and table is not None:
            scales = np.exp(self.log_scale.summed(table))
        quantiles = columns.T[:, None] + self._residuals(columns, levels) * scales.T[:, None]
        if self.widening is not None and table is not None:
            low, high = self._residuals(columns, np.array(ENDS)).transpose(1, 2, 0)
            added = self.widening((high - low) / 2 * scales, table)
            quantiles += added.T[:, None] * _logistic(levels)[:, None]
        order = np.argsort(levels)  # Rounding must not make neighbours cross.
        quantiles[:, order] = np.maximum.accumulate(quantiles[:, order], axis=1)
        floors = np.where(self.floor > columns.T, -np.inf, self.floor)[:, None]
        return np.maximum(quantiles, floors).reshape(len(predictions), -1, *predictions.shape[1:])

    def _residuals(self, predictions: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """As (rows, levels, outputs), for predictions (outputs, rows)."""
        residuals = np.empty((predictions.shape[1], len(levels), len(predictions)))
        for output, own in enumerate(predictions):
            for level, at_knots in enumerate(self._at_knots(output, levels).T):
                residuals[:, level, output] = np.interp(own, self.knots[output], at_knots)
        return residuals

    def _at_knots(self, output: int, levels: np.ndarray) -> np.ndarray:
        return np.array([np.interp(levels, self.levels, row) for row in self.residuals[output]])

    def operations(self, prediction: Value, level: Value, table: Table) -> Value:
        """The quantile at one level, as operations."""
        # Each of the levels has a share that is 1 there, and falls to 0 at its two neighbours.
        levels, kept = np.unique(self.levels, return_index=True)
        around = np.concatenate([[-1.0], levels, [2.0]])[:, None]
        below, here, above = around[:-2], around[1:-1], around[2:]
        shares = np.minimum((level - below) / (here - below), (above - level) / (above - here))
        outputs, places = np.divmod(np.arange(prediction.width * len(levels)), len(levels))
        # Below knots that are equal, the first of them holds.
        knots, tied = self.knots.copy(), self.knots[:, :1] == self.knots[:, 1:2]
        knots[:, :1] -= tied.any(axis=1, keepdims=True) * (1e-15 * abs(knots[:, :1]) + 1e-300)
        residuals = interpolate(prediction, list(knots), list(self.residuals[..., kept]))
        shares = labelled(np.maximum(shares, 0.0), "shares")
        residual = scatter(residuals * shares[places], outputs, prediction.width)
        residual = labelled(residual, "residual")
        scale: Any = 1.0
        if self.log_scale is not None:
            scale = labelled(np.exp(self.log_scale.summed_operations(table)), "scale")
        residual = residual * scale
        if self.widening is not None:
            ends = [self._at_knots(output, np.array(ENDS)) for output in range(len(knots))]
            half_widths = interpolate(prediction, list(knots), [np.diff(own) / 2 for own in ends])
            added = self.widening.operations(half_widths * scale, table)
            residual = residual + added * _logistic(level)
        quantile, floor = labelled(prediction + residual, "quantile"), self.floor[:, None]
        if not np.isfinite(floor).any():
            return quantile
        return np.where(prediction < floor, quantile, np.maximum(quantile, floor))

    @property
    def widest(self) -> float:
        """The highest coverage that the rows support: a new row is as likely as any to be worst."""
        return float(min(1 - 1 / (self.n_rows + 1), self.levels[-1] - self.levels[0]) + 1e-12)

    def ends(self, coverage: float) -> np.ndarray:
        """The levels of a central interval."""
        if number("coverage", coverage, 0, 1, ends=False) > self.widest:
            refuse("coverage", coverage, f"at most {self._limit(self.widest)}")
        return np.array([1 - coverage, 1 + coverage]) / 2

    def checked(self, quantiles: ArrayLike) -> np.ndarray:
        """The user's levels."""
        levels = [number("quantiles", q, 0, 1, ends=False) for q in np.ravel(quantiles).tolist()]
        if not levels or max(abs(2 * level - 1) for level in levels) > self.widest:
            refuse(
                "quantiles", quantiles, f"no further from 0.5 than {self._limit(self.widest / 2)}"
            )
        return np.array(levels)

    def _limit(self, value: float) -> str:
        limit = f"{np.floor(1e4 * value) / 1e4:g}"
        if self.n_rows >= 999:  # The levels then set the limit, and not the rows.
            return limit
        return f"{limit}, which is all that {self.n_rows:,.0f} held-out rows support"


def _logistic(level: Any) -> Any:
    """The quantile of a logistic distribution, which is -1 and 1 at the `ENDS`."""
    return np.log(level / (1 - level)) / np.log(ENDS[1] / ENDS[0])
