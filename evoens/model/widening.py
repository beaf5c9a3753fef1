"""How an interval widens for a row that is unlike those on which it was calibrated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.operations.values import labelled, read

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
