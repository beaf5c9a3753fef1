"""SelfAGP's decision schemes: the nearest training row picks the member that answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from evoens.data import PlainData
from evoens.model.encoders import Encoder
from evoens.operations import Table, largest, nearest


@dataclass(frozen=True, eq=False)
class Nearest(PlainData):
    """`points` (rows, inputs) are encoded training rows, so this holds the user's data.

    ED2 has `winners`: the member with the smallest error at each point. ED1 has `targets`
    (outputs, rows) instead, and takes the member whose output is closest to the point's target.
    """

    encoder: Encoder
    points: np.ndarray
    winners: np.ndarray | None = None
    targets: np.ndarray | None = None

    @property
    def scheme(self) -> str:
        """The paper's name for this scheme."""
        return "ED1" if self.winners is None else "ED2"

    def __call__(self, outputs: Sequence[Any], table: Any) -> Any:
        """Choose among the members' outputs, which are arrays (outputs, rows) or operations."""
        if self.winners is not None:
            winner = self._at_nearest(table, self.winners[:, None])
            merits = -abs(winner - np.arange(len(outputs))[:, None])
        else:
            assert self.targets is not None
            target = self._at_nearest(table, self.targets.T)
            errors = [((own - target) ** 2).sum(axis=0, keepdims=True) for own in outputs]
            merits = -np.concatenate(errors)
        chosen = largest(merits)  # 1 for the member that answers, and 0 for the others.
        return reduce(np.add, (own * chosen[position] for position, own in enumerate(outputs)))

    def _at_nearest(self, table: Any, values: np.ndarray) -> Any:
        """For each row of the table, the one of `values` (points, width) at its nearest point."""
        if isinstance(table, Table):
            return nearest(self.encoder.operations(table), self.points, values)
        return values[self._index.query(self.encoder(table).T)[1]].T

    @cached_property
    def _index(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)
