"""Evolved features as plain data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evoens.data.plain import PlainData
from evoens.model.interface import LoweredMember, Operation
from evoens.operations.values import Table, concatenate, labelled


@dataclass(frozen=True, eq=False)
class EvolvedFeatures(PlainData):
    """Further features, made of the `columns` of a table of `n_features`. The last of the `steps`
    gives their cells, and then their flags for missing values.

    Each has one of the `texts` and of the `gains`, and `n_levels`, which is 0 for a number.
    """

    steps: tuple[Operation, ...]
    n_features: int
    columns: np.ndarray
    texts: tuple[str, ...]
    gains: tuple[float, ...]
    n_levels: tuple[int, ...]

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The table (features, rows), with these features after its own."""
        both, count = self._lowered.outputs(table), len(self.texts)
        return np.concatenate([table, np.where(both[count:] > 0, np.nan, both[:count])])

    def operations(self, table: Table) -> Table:
        """The same, as operations."""
        both, count = labelled(Operation.replayed(self.steps, table), "evolved"), len(self.texts)
        return Table(*map(concatenate, zip(table, (both[:count], both[count:]))))

    @cached_property
    def _lowered(self) -> LoweredMember:
        return LoweredMember(self.steps, self.n_features, "evolved features")
