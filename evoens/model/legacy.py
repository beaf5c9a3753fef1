"""Parts that no fit makes any more, but with which the models in older files predict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations.values import Table, read

_MARGIN = 0.25  # In ranges of y: a prediction fades out from this far outside, to twice as far.


def fenced(outputs: Sequence[np.ndarray], fences: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """The members' outputs for a blend from a version 2 file.

    A fence is the range of y, as (2, outputs, 1). Where a member's output lies far outside its
    fence, the mean of the other members stands in for that output.
    """
    if all(fence is None for fence in fences):
        return list(outputs)
    kept = [np.ones(x.shape) if f is None else 1 - _beyond(x, f) for x, f in zip(outputs, fences)]
    total, count = sum(share * x for share, x in zip(kept, outputs)), sum(kept)
    return [
        x
        if fence is None
        else share * x + (1 - share) * (total + 1e-9 * x.clip(*fence)) / (count + 1e-9)
        for x, fence, share in zip(outputs, fences, kept)
    ]


def _beyond(outputs: np.ndarray, fence: np.ndarray) -> np.ndarray:
    """From 0 to 1, how far each of the outputs (outputs, rows) lies outside the fence."""
    low, high = fence
    margin = _MARGIN * (high - low) + 1e-300
    return (np.maximum(low - outputs, outputs - high) - margin).clip(0, margin) / margin


@dataclass(frozen=True, eq=False)
class RampedForecast:
    """The forecast of a version 3 file. Its methods take an array or a `Table` of operations.

    Beyond its `low` and `high`, a feature loses the share `damping` of its distance from them;
    these three arrays are (features, 1). The features in `followers` lose as much as the feature
    `time` does. Over the `ramp` of time after the `end` of training, the model's combiner gives way
    to a weighted sum of the model's members and of further `members`.
    """

    time: int
    end: float
    ramp: float
    low: np.ndarray
    high: np.ndarray
    damping: np.ndarray
    followers: np.ndarray
    members: tuple[BaseMember, ...]
    weights: np.ndarray

    def damp(self, table: Any) -> Any:
        """The table that the model's own members read."""
        cells: Any = table.cells if isinstance(table, Table) else table
        times = read(table, [self.time], self.end)
        held = np.minimum(np.maximum(cells, self.low), self.high)
        excess = times - np.minimum(np.maximum(times, self.low[self.time, 0]), self.end)
        follows = np.isin(np.arange(len(self.low)), self.followers)[:, None]
        damped = held + (cells - held) * (1 - self.damping)
        damped = damped - excess * (follows * self.damping[self.time])
        return Table(damped, table.missing) if isinstance(table, Table) else damped

    def changes(self, table: np.ndarray) -> bool:
        """Whether any row is later than the end of training, or has a feature that is damped."""
        beyond = (table < self.low) | (table > self.high)
        return bool((table[self.time] > self.end).any() or (beyond * self.damping).any())

    def mix(self, combined: Any, outputs: Sequence[Any], table: Any) -> Any:
        """The model's outputs, from those of its combiner and of its own members."""
        horizon = np.maximum(read(table, [self.time], self.end) - self.end, 0.0)
        outputs = [*outputs, *(member(table) for member in self.members)]
        terms = (own * weight for own, weight in zip(outputs, self.weights.tolist()) if weight)
        return combined + np.minimum(horizon, self.ramp) / self.ramp * sum(terms, -combined)
