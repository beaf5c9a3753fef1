"""A combiner for SelfAGP ensembles: the nearest training row picks the one member that predicts.

The two schemes are named ED1 and ED2, as in Loseva (2016). A table (features, rows) is an array, or
for exports a symbolic `Table`, which records the operations on it. The `encoder` turns a table into
scaled inputs (inputs, rows).
"""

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
    """`points` (rows, inputs) are training rows after the `encoder`, so the model holds user data.

    ED2 stores `winners`: the member with the smallest error at each point. ED1 stores `targets`
    (outputs, rows) instead, and picks the member whose output is closest to the point's target.
    """

    encoder: Encoder
    points: np.ndarray
    winners: np.ndarray | None = None
    targets: np.ndarray | None = None

    @property
    def scheme(self) -> str:
        return "ED1" if self.winners is None else "ED2"

    def __call__(self, outputs: Sequence[Any], table: Any) -> Any:
        """Choose among the members' outputs (outputs, rows): arrays or symbolic values."""
        if self.winners is not None:
            winner = self._look_up_nearest(table, self.winners[:, None])
            # The winner's merit is 0, and every other member's is negative.
            merits = -abs(winner - np.arange(len(outputs))[:, None])
        else:
            assert self.targets is not None
            target = self._look_up_nearest(table, self.targets.T)
            errors = [((output - target) ** 2).sum(axis=0, keepdims=True) for output in outputs]
            merits = -np.concatenate(errors)
        chosen = largest(merits)  # 1 for the member that answers, and 0 for the others.
        return reduce(np.add, (output * chosen[i] for i, output in enumerate(outputs)))

    def _look_up_nearest(self, table: Any, values: np.ndarray) -> Any:
        """Look up `values` (points, width) at each row's nearest point. Returns (width, rows)."""
        if isinstance(table, Table):
            return nearest(self.encoder.operations(table), self.points, values)
        return values[self._tree.query(self.encoder(table).T)[1]].T

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)
