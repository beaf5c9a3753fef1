"""How a model with a time column predicts rows that are later than all its training rows.

A `table` (features, rows) is an array, or else a symbolic `Table`, which has `cells` and
`missing` flags. `read(table, features, fill)` selects features from either, with `fill`
for a missing cell, and `labelled` only names a variable for exports.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations import Table, labelled, read


@dataclass(frozen=True, eq=False)
class DampedForecast:
    """Damps trends by moving a later row back towards the `end` of training before predicting.

    `time` is the position of the time among the features. `clocks` (features, 1) is 1 for the
    features that are moved: the time, and any that keep step with it in the same unit, as a second
    date does.
    With a `damping` of 1 the row is moved all the way, so the last level of y holds. With 0 the row
    stays where it is, so a trend goes on.

    Networks credit to the time what other columns could explain, which fails on later rows. So a
    linear model that ignores the time, the `fallback`, may supply a `share` of the prediction. The
    share grows from 0 over a `ramp` of time after the end.

    Older model files hold another class of forecast, with the same methods. Only that class reads
    the arguments `outputs` and `members`.
    """

    time: int
    end: float
    clocks: np.ndarray
    ramp: float
    damping: float = 1.0
    fallback: BaseMember | None = None
    share: float = 0.0

    def damp(self, table: Any) -> Any:
        """Return the table with its later rows moved back, for the members to read."""
        shift = self._horizon(table) * (self.damping * self.clocks)
        if isinstance(table, Table):
            return Table(labelled(table.cells - shift, "damped"), table.missing)
        return table - shift

    def mix(self, combined: Any, table: Any, outputs: Sequence[Any] = ()) -> Any:
        """Blend the fallback into the ensemble's `combined` outputs. `table` is not damped."""
        if self.fallback is None:
            return combined
        lateness = labelled(np.minimum(self._horizon(table), self.ramp) / self.ramp, "lateness")
        return combined + self.share * lateness * (self.fallback(table) - combined)

    def changes(self, table: np.ndarray) -> bool:
        """Whether any row is later than the end of training."""
        return bool(self._horizon(table).any())

    def describe(self, members: Sequence[BaseMember]) -> tuple[float, dict[str, float]]:
        """For the summary: the share of a trend that goes on, and the fallback's name and share."""
        return 1 - self.damping, {"a linear model without the time": self.share}

    def _horizon(self, table: Any) -> Any:
        """Compute how far each row's time is past the end of training; 0 if it is not."""
        return np.maximum(read(table, [self.time], self.end) - self.end, 0.0)
