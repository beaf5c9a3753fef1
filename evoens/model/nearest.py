"""SelfAGP's decision schemes: the nearest training row picks the member that answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data.plain import PlainData
from evoens.model.encoder import Encoder
from evoens.operations.values import Table, Value, concatenate, largest, nearest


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

    def __call__(self, outputs: Sequence[np.ndarray], table: np.ndarray) -> np.ndarray:
        """Choose among the members' outputs, each (outputs, rows), for the rows of `table`."""
        stack, rows = np.array(outputs), self._index.query(self.encoder(table).T)[1]
        if self.winners is not None:
            return pick(stack, self.winners[rows])
        assert self.targets is not None
        return pick(stack, closest(stack, self.targets[:, rows]))

    def operations(self, outputs: Sequence[Value], table: Table) -> Value:
        """The same, as operations. `merits` is largest for the member that answers."""
        inputs = self.encoder.operations(table)
        if self.winners is not None:
            winner = nearest(inputs, self.points, self.winners[:, None])
            merits = -abs(winner - np.arange(len(outputs))[:, None])
        else:
            assert self.targets is not None
            target = nearest(inputs, self.points, self.targets.T)
            errors = [own - target for own in outputs]
            merits = -concatenate((error * error).sum() for error in errors)
        chosen = largest(merits)
        first, *rest = (own * chosen[position] for position, own in enumerate(outputs))
        return sum(rest, first)

    @cached_property
    def _index(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)


def closest(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row, the member of `outputs` (members, outputs, rows) with the smallest error."""
    return ((outputs - targets) ** 2).sum(axis=1).argmin(axis=0)


def pick(outputs: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each row, the output of the given member."""
    return outputs[members, :, np.arange(len(members))].T
