"""How a model treats rows that are later than all its training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations.values import Table, Value, labelled


@dataclass(frozen=True, eq=False)
class Forecast:
    """The feature `time` ends at `end` in training. Over the next `ramp` of it, the model's own
    combination gives way to this one: its members, and then the further `members`, by their
    `weights`.

    Beyond its `low` and `high`, a feature loses the share `damping` of its distance from them. At
    1 the last level holds, and at 0 a trend goes on. These three are (features, 1). The features
    in `followers` lose what the time loses instead, and so keep their distance from it.
    """

    time: int
    end: float
    ramp: float
    low: np.ndarray
    high: np.ndarray
    damping: np.ndarray
    followers: np.ndarray
    members: tuple[BaseMember, ...] = ()
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))

    def damped(self, table: np.ndarray) -> np.ndarray:
        """The features as the model's own members read them."""
        times = table[[self.time]]
        return self._damped(table, np.where(np.isnan(times), self.end, times))

    def damped_operations(self, table: Table) -> Table:
        """The same, as operations."""
        return Table(self._damped(table.cells, table.read([self.time], self.end)), table.missing)

    def _damped(self, cells: Any, times: Any) -> Any:
        held = np.minimum(np.maximum(cells, self.low), self.high)
        # This form is exact within the range, where rounding could tip an evolved threshold.
        damped = held + (cells - held) * (1 - self.damping)
        if len(self.followers) and self.damping[self.time, 0]:
            excess = times - np.minimum(np.maximum(times, self.low[self.time, 0]), self.end)
            shares = np.zeros(self.damping.shape)
            shares[self.followers] = self.damping[self.time]
            damped = damped - excess * shares
        return labelled(damped, "damped")

    def lateness(self, table: np.ndarray) -> np.ndarray:
        """For each row, from 0 within the training period to 1 after the ramp."""
        return np.fmax(table[self.time] - self.end, 0.0).clip(0, self.ramp) / self.ramp

    def changes(self, table: np.ndarray) -> bool:
        """Whether any row is later, or has a feature that is damped."""
        beyond = (table < self.low) | (table > self.high)
        return bool(self.lateness(table).any() or (beyond * self.damping).any())

    def __call__(
        self, combined: np.ndarray, outputs: Sequence[np.ndarray], table: np.ndarray
    ) -> np.ndarray:
        """The model's outputs, from those of its combiner and of its own members."""
        lateness = self.lateness(table)
        if not lateness.any():
            return combined
        further = [member.outputs(table) for member in self.members]
        return self._mixed(combined, [*outputs, *further], lateness)

    def operations(self, combined: Value, outputs: Sequence[Value], table: Table) -> Value:
        """The same, as operations."""
        horizon = np.maximum(table.read([self.time], self.end) - self.end, 0.0)
        lateness = labelled(np.minimum(horizon, self.ramp) / self.ramp, "lateness")
        further = [member.lowered(table) for member in self.members]
        return self._mixed(combined, [*outputs, *further], lateness)

    def _mixed(self, combined: Any, outputs: Sequence[Any], lateness: Any) -> Any:
        terms = (own * weight for own, weight in zip(outputs, self.weights.tolist()) if weight)
        return combined + lateness * sum(terms, -combined)
