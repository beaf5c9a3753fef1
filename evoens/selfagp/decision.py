"""The paper's decision schemes, by which an ensemble's members reach one answer for a row.

- "mean" averages the members.
- "ED1" finds the nearest training row, and takes the member whose answer for the new row is
  closest to that training row's target.
- "ED2" finds the nearest training row, and takes the member that predicted that row best.

The *out-of-fold rows*, `data.oof_rows`, are all splits' held-out rows, one split after another. A
member's `outputs` and `data.targets` are (outputs, rows) for those rows.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from evoens.model.mix import Mix
from evoens.model.nearest import Nearest
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.transforms.encodings import Encoding


class Decision:
    """One scheme on one data set. It scores ensembles out of fold, and builds the model's combiner.

    Distances between rows are measured on the inputs that `encoding` gives.
    """

    def __init__(self, scheme: str, data: CVData, encoding: Encoding) -> None:
        self._scheme, self._data, self._groups = scheme, data, data.sample.groups
        self._encoding = encoding
        if not len(self._encoding.encoder.columns):
            self._scheme = "mean"  # Without inputs, no row is nearer than another.

    def outputs(self, members: Sequence[Candidate]) -> np.ndarray:
        """The out-of-fold outputs of an ensemble of `members`. No row is its own nearest row."""
        stack, targets = np.array([member.outputs for member in members]), self._data.targets
        if self._scheme == "mean":
            return stack.mean(axis=0)
        if self._scheme == "ED1":
            return pick(stack, closest(stack, targets[:, self._neighbours]))
        return pick(stack, closest(stack, targets)[self._neighbours])

    def loss(self, members: Sequence[Candidate]) -> float:
        return self._data.error(self.outputs(members))

    def combiner(self, members: Sequence[Candidate]) -> Mix | Nearest:
        """The scheme as plain data, with which a fitted model combines the outputs of `members`."""
        if self._scheme == "mean":
            return Mix(np.full(len(members), 1 / len(members)))
        data, encoder = self._data, self._encoding.encoder
        points = encoder(data.sample.table[:, data.oof_rows.rows]).T
        targets = data.targets
        # Tiny noise breaks ties, so that every way of searching finds the same nearest row.
        points = points + np.random.default_rng(0).normal(0, 1e-7, points.shape)
        # `Nearest` stores the points (rows, inputs), with each one's target or its best member.
        if self._scheme == "ED1":
            return Nearest(encoder, points, targets=targets)
        return Nearest(encoder, points, closest(np.array([m.outputs for m in members]), targets))

    @cached_property
    def _neighbours(self) -> np.ndarray:
        """For each out-of-fold row, the position of the nearest out-of-fold row that its split
        trained on.

        A split may have trained on no such row, as with a single hold-out. Its held-out rows are
        then halved, keeping groups together, and each half finds its neighbours in the other half.
        """
        data, rows = self._data, self._data.oof_rows.rows
        points = self._encoding.inputs(data.sample, rows).T
        neighbours, start = np.arange(len(rows)), 0
        for split in data.splits:
            # `held` and `others` are positions in `rows`: of this split's held-out rows, and of its
            # training rows. In each pair, the first rows look for neighbours among the second.
            held = start + np.arange(len(split.held_out.rows))
            start += len(held)
            others = np.flatnonzero(np.isin(rows, np.setdiff1d(split.train.rows, rows[held])))
            pairs = [(held, others)]
            if not len(others):
                # Alternate groups, or rows, form the halves. A lone group is halved by rows.
                units = rows[held] if self._groups is None else self._groups[rows[held]]
                odd = np.unique(units, return_inverse=True)[1] % 2 == 1
                odd = odd if odd.any() else held % 2 == 1
                pairs = [(held[odd], held[~odd]), (held[~odd], held[odd])]
            for asking, known in pairs:
                if len(asking) and len(known):
                    neighbours[asking] = known[KDTree(points[known]).query(points[asking])[1]]
        return neighbours


def closest(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row, the member of `outputs` (members, outputs, rows) with the smallest error."""
    return ((outputs - targets) ** 2).sum(axis=1).argmin(axis=0)


def pick(outputs: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each row, the output of the given member."""
    return outputs[members, :, np.arange(len(members))].T
