"""Each row's own quantiles of y, which widen for a row that is unlike the training rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evoens.model.encoders import Embedding
from evoens.operations import interpolate, labelled, read, scatter
from evoens.parameters import number, refuse

ENDS = (0.05, 0.95)  # Of the interval whose half-width a `Widening` acts on.

_FAR = 1e6  # No distance or horizon counts for more, so that no square overflows.


@dataclass(frozen=True, eq=False)
class Widening:
    """Further errors add to an interval's own in quadrature. Its half-width w becomes

        sqrt(w^2 (1 + `drift` * horizon) + `unit`^2 * sum of (effect * d * (1 + d))^2).

    Each of the `features` has one of the `effects`, and d is how many of its `spans` it lies
    beyond its `low` or `high`. A missing cell reads as its `fill`. The horizon is how far the last
    feature lies above its `high`. `unit` is (outputs, 1), and the other arrays are (features, 1).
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
        """What is added to the half-widths (outputs, rows), for arrays or for operations."""
        cells = labelled(read(table, self.features, self.fill), "read")
        beyond = np.maximum(np.maximum(self.low - cells, cells - self.high), 0.0)
        distances = labelled(np.minimum(beyond / self.spans, _FAR), "distances")
        errors = self.effects * distances * (1 + distances)
        own = labelled(half_widths / self.unit, "own")
        variance = own**2
        if self.drift:
            horizon = np.maximum(cells[-1:] - self.high[-1:], 0.0)
            variance = variance * (1 + np.minimum(horizon, _FAR * self.spans[-1:]) * self.drift)
        return (np.sqrt(variance + (errors**2).sum(axis=0)) - own) * self.unit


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
        columns, order = predictions.reshape(len(predictions), -1).T, np.argsort(levels)
        quantiles = np.array(self.at_levels(columns, levels, table))
        # Rounding must not make the quantiles of neighbouring levels cross.
        quantiles[order] = np.maximum.accumulate(quantiles[order])
        return np.moveaxis(quantiles, 2, 0).reshape(len(predictions), -1, *predictions.shape[1:])

    def at_levels(self, prediction: Any, levels: Iterable[Any], table: Any) -> list[Any]:
        """The quantile (outputs, rows) at each of the levels, for arrays or for operations."""
        # Below knots that are equal, the first of those knots holds.
        knots, tied = self.knots.copy(), self.knots[:, :1] == self.knots[:, 1:2]
        knots[:, :1] -= tied.any(axis=1, keepdims=True) * (1e-15 * abs(knots[:, :1]) + 1e-300)
        known, kept = np.unique(self.levels, return_index=True)
        residuals = interpolate(prediction, list(knots), list(self.residuals[..., kept]))
        outputs, places = np.divmod(np.arange(len(knots) * len(known)), len(known))
        around = np.concatenate([[-1.0], known, [2.0]])[:, None]
        below, here, above = around[:-2], around[1:-1], around[2:]
        scale: Any = 1.0
        if self.log_scale is not None:
            scale = labelled(np.exp(self.log_scale.summed(table)), "scale")
        if self.widening is not None:
            ends = [[np.interp(ENDS, self.levels, row) for row in rows] for rows in self.residuals]
            half_widths = interpolate(prediction, list(knots), list(np.diff(ends) / 2))
            added = self.widening(half_widths * scale, table)

        quantiles, floor = [], self.floor[:, None]
        for level in levels:
            # Each known level has a share that is 1 at that level, and 0 at its two neighbours.
            shares = np.minimum((level - below) / (here - below), (above - level) / (above - here))
            shares = labelled(np.maximum(shares, 0.0), "shares")
            residual = scatter(residuals * shares[places], outputs, len(knots))
            quantile = labelled(prediction + residual * scale, "quantile")
            if self.widening is not None:
                quantile = quantile + added * _logistic(level)
            if np.isfinite(floor).any():
                quantile = np.where(prediction < floor, quantile, np.maximum(quantile, floor))
            quantiles.append(quantile)
        return quantiles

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
