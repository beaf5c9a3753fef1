"""What every fitted transform is."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from evoens.data.plain import PlainData
from evoens.operations import Table, Value


class Transform(PlainData):
    """Plain data that turns the features in `columns` of a table into inputs for a member."""

    columns: np.ndarray

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Inputs (inputs, rows) for a table (features, rows)."""
        raise NotImplementedError

    def operations(self, table: Table) -> Value:
        """The same, as operations."""
        raise NotImplementedError

    def within(self, ends: Mapping[int, np.ndarray]) -> Self:
        """The same, with these features stopping at their lower and upper ends."""
        raise NotImplementedError

    @property
    def n_weights(self) -> int:
        """Its numbers that were trained together with a network."""
        return 0
