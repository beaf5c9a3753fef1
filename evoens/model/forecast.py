"""How a model treats rows that are later than all its training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations import Table, labelled, read


@dataclass(frozen=True, eq=False)
class DampedForecast:
    """Moves a later row back towards the `end` of training, along each feature's drift.

    `time` is the position of the time among the features. `rates` (features, 1) says how far each
    feature moves per unit of time: 1 for the time itself and for a second date, and 0 for most.
    With a `damping` of 1 the row is moved all the way, so the last level of y holds. With 0 the
    row stays where it is, so a trend goes on.

    Networks credit to the time what other columns could explain, which fails on later rows. So a
    linear model that ignores the time, the `fallback`, may take over a `share` of the answer. It
    does so gradually, over a `ramp` of time after the end.
    """

    time: int
    end: float
    rates: np.ndarray
    ramp: float
    damping: float = 1.0
    fallback: BaseMember | None = None
    share: float = 0.0

    def damp(self, table: Any) -> Any:
        """The table that the members read, for an array or for a `Table` of operations."""
        shift = self._horizon(table) * (self.damping * self.rates)
        if isinstance(table, Table):
            return Table(labelled(table.cells - shift, "damped"), table.missing)
        return table - shift

    def mix(self, combined: Any, outputs: Sequence[Any], table: Any) -> Any:
        """The model's outputs, given those of its combiner."""
        if self.fallback is None:
            return combined
        lateness = labelled(np.minimum(self._horizon(table), self.ramp) / self.ramp, "lateness")
        return combined + self.share * lateness * (self.fallback(table) - combined)

    def changes(self, table: np.ndarray) -> bool:
        """Whether any row is later than the end of training."""
        return bool(self._horizon(table).any())

    def _horizon(self, table: Any) -> Any:
        return np.maximum(read(table, [self.time], self.end) - self.end, 0.0)
