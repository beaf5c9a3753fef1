"""How members reach one answer, and what that answer is out of fold."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from evoens.model.mix import Mix
from evoens.model.nearest import Nearest, closest, pick
from evoens.preprocessing.encodings import Encoding
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData


class Decision:
    """A decision scheme on one data set. Distances are between the inputs of `encoding`."""

    def __init__(
        self, scheme: str, data: CVData, encoding: Encoding, groups: np.ndarray | None
    ) -> None:
        self._scheme, self._data, self._groups = scheme, data, groups
        self._encoding = encoding
        if not len(self._encoding.encoder.columns):
            self._scheme = "mean"  # Without inputs, no row is nearer than another.

    def outputs(self, members: Sequence[Candidate]) -> np.ndarray:
        """The ensemble's out-of-fold outputs. No row is its own neighbour."""
        stack, targets = np.array([member.outputs for member in members]), self._data.targets
        if self._scheme == "mean":
            return stack.mean(axis=0)
        if self._scheme == "ED1":
            return pick(stack, closest(stack, targets[:, self._neighbours]))
        return pick(stack, closest(stack, targets)[self._neighbours])

    def loss(self, members: Sequence[Candidate]) -> float:
        """The error of those outputs."""
        return self._data.error(self.outputs(members))

    def combiner(self, members: Sequence[Candidate]) -> Mix | Nearest:
        """The scheme as a fitted model holds it."""
        if self._scheme == "mean":
            return Mix(np.full(len(members), 1 / len(members)))
        data, encoder = self._data, self._encoding.encoder
        points = encoder(data.sample.table[:, data.oof_rows.rows]).T
        targets = data.targets
        # Tiny noise breaks ties, so that every way of searching finds the same nearest row.
        points = points + np.random.default_rng(0).normal(0, 1e-7, points.shape)
        if self._scheme == "ED1":
            return Nearest(encoder, points, targets=targets)
        return Nearest(encoder, points, closest(np.array([m.outputs for m in members]), targets))

    @cached_property
    def _neighbours(self) -> np.ndarray:
        """For each out-of-fold row, the nearest of them that its split trained on.

        Where the split has none, the rows are halved, and each half looks in the other.
        """
        data, rows = self._data, self._data.oof_rows.rows
        points = self._encoding.inputs(data.sample, rows).T
        neighbours, start = np.arange(len(rows)), 0
        for split in data.splits:
            own = start + np.arange(len(split.held_out.rows))
            start += len(own)
            others = np.flatnonzero(np.isin(rows, np.setdiff1d(split.train.rows, rows[own])))
            pairs = [(own, others)]
            if not len(others):
                units = rows[own] if self._groups is None else self._groups[rows[own]]
                odd = np.unique(units, return_inverse=True)[1] % 2 == 1
                odd = odd if odd.any() else own % 2 == 1
                pairs = [(own[odd], own[~odd]), (own[~odd], own[odd])]
            for asking, known in pairs:
                if len(asking) and len(known):
                    neighbours[asking] = known[KDTree(points[known]).query(points[asking])[1]]
        return neighbours
