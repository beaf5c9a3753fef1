"""The two fitted transforms that turn a table's features into a network's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from evoens.array_operations import Curves
from evoens.data import PlainData
from evoens.operations import Table, Value, concatenate, interpolate, labelled, scatter


@dataclass(frozen=True, eq=False)
class Encoder(PlainData):
    """Inputs of two kinds. `columns` gives the source of each: the ramps first, then the lookups.

    A *ramp* reads a number x as (g((clip(x, low, high) - pivot) * gain) - centre) * scale, or as
    `fill` if x is missing; g is asinh for the first `n_bent` ramps and the identity for the rest.
    `ramps` holds those seven values, as rows.

    A *lookup* reads a category code c as lookups[offset + 1 + c], and a missing one as
    lookups[offset].
    """

    columns: np.ndarray
    ramps: np.ndarray
    n_bent: int
    offsets: np.ndarray
    lookups: np.ndarray

    @cached_property
    def groups(self) -> np.ndarray:
        """For each input, the rank of its column among those that are read."""
        return np.unique(self.columns, return_inverse=True)[1]

    def keeping(self, inputs: np.ndarray) -> "Encoder":
        """The encoder of only these inputs, given as ascending positions."""
        n_ramps = self.ramps.shape[1]
        ramps, lookups = inputs[inputs < n_ramps], inputs[inputs >= n_ramps] - n_ramps
        n_bent = int((ramps < self.n_bent).sum())
        return Encoder(
            self.columns[inputs], self.ramps[:, ramps], n_bent, self.offsets[lookups], self.lookups
        )

    def within(self, ends: Mapping[int, np.ndarray]) -> "Encoder":
        """The encoder whose ramps for these features stop at a lower and an upper end."""
        ramps = self.ramps.copy()
        for column, (low, high) in ends.items():
            own = (self.columns[: ramps.shape[1]] == column) & (ramps[0] < ramps[1])
            ramps[:2, own] = ramps[:2, own].clip(low, high)
        return replace(self, ramps=ramps)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The inputs (inputs, rows) for a table (features, rows)."""
        cells = table[self.columns]
        low, high, pivot, gain, centre, scale, fill = self.ramps[:, :, None]
        x, codes = cells[: len(low)], cells[len(low) :]
        np.minimum(np.maximum(x, low, out=x), high, out=x)
        x -= pivot
        x *= gain
        np.arcsinh(x[: self.n_bent], out=x[: self.n_bent])
        x -= centre
        x *= scale
        np.copyto(x, fill, where=np.isnan(x))
        if len(codes):
            codes[:] = self.lookups[np.fmax(codes, -1).astype(np.intp) + self.offsets[:, None] + 1]
        return cells

    def operations(self, table: Table) -> Value:
        n_ramps, parts = self.ramps.shape[1], []
        for bent, own in (True, slice(self.n_bent)), (False, slice(self.n_bent, n_ramps)):
            low, high, pivot, gain, centre, scale, fill = self.ramps[:, own, None]
            x = table.cells[self.columns[own]]
            x = labelled(np.maximum(x, low), "clipped")
            x = labelled((np.minimum(x, high) - pivot) * gain, "scaled")
            x = ((np.arcsinh(x) if bent else x) - centre) * scale
            x = np.where(table.missing[self.columns[own]] > 0, fill, x)
            parts.append(labelled(x, "numbers"))
        # The lookups of one column are one curve through its codes, where -1 is a missing cell.
        for column, run in groupby(zip(self.columns[n_ramps:], self.offsets), lambda pair: pair[0]):
            offsets = np.array([offset for _, offset in run])
            slots = np.arange(self._table_length(offsets))
            values = self.lookups[slots[:, None] + offsets]
            parts.append(interpolate(table.read([column], -1.0), [slots - 1], [values]))
        return concatenate(parts)

    def _table_length(self, offsets: np.ndarray) -> int:
        """No less than that of the tables at these offsets, which are all of one length."""
        ends = np.append(np.sort(self.offsets), len(self.lookups))
        return int((ends[ends.searchsorted(offsets, "right")] - offsets).min())


@dataclass(frozen=True, eq=False)
class Embedding(PlainData):
    """The i-th of `columns` owns the slots from `starts[i]` up to `starts[i + 1]`, at least two.

    Its first slot holds the vector of a missing cell. The others hold the vectors at ascending
    `knots`: a number interpolates between them, and stops at the outermost. A category's knots
    are its codes. `vectors` is (slots, width), in any precision.
    """

    columns: np.ndarray
    starts: np.ndarray
    knots: np.ndarray
    vectors: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Embedding"]) -> "Embedding":
        """The columns of all these, which are of one width, one after the other."""
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        columns, knots, vectors = zip(*((part.columns, part.knots, part.vectors) for part in parts))
        return cls(np.concatenate(columns), starts, np.concatenate(knots), np.concatenate(vectors))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The columns' vectors, one after the other, as (columns * width, rows)."""
        return self._curves(np.maximum(table[self.columns], self._lowest))

    def operations(self, table: Table) -> Value:
        cells: Any = np.maximum(table.cells[self.columns], self._lowest)
        cells = np.where(
            table.missing[self.columns] > 0, self._knots[self.starts[:-1], None], cells
        )
        knots, vectors = (np.split(part, self.starts[1:-1]) for part in (self._knots, self.vectors))
        return interpolate(labelled(cells, "filled"), knots, vectors)

    def within(self, ends: Mapping[int, np.ndarray]) -> "Embedding":
        """The embedding whose curves for these features stop at a lower and an upper end."""
        knots, vectors = (np.split(part, self.starts[1:-1]) for part in (self.knots, self.vectors))
        for i, column in enumerate(self.columns.tolist()):
            if column in ends:
                kept = np.unique(knots[i][1:].clip(*ends[column]))
                curves = [np.interp(kept, knots[i][1:], values) for values in vectors[i][1:].T]
                vectors[i] = np.vstack([vectors[i][0], np.transpose(curves)]).astype(
                    self.vectors.dtype
                )
                knots[i] = np.append(0.0, kept)
        starts = np.cumsum([0, *map(len, knots)])
        return Embedding(self.columns, starts, np.concatenate(knots), np.concatenate(vectors))

    def summed(self, table: Any) -> Any:
        """The sum of the columns' vectors, as (width, rows), for an array or for a `Table`."""
        width = self.vectors.shape[1]
        if isinstance(table, Table):
            positions = np.tile(np.arange(width), len(self.columns))
            return scatter(self.operations(table), positions, width)
        return self(table).reshape(len(self.columns), width, -1).sum(axis=0)

    @cached_property
    def _lowest(self) -> np.ndarray:
        return self.knots[self.starts[:-1, None] + 1]

    @cached_property
    def _knots(self) -> np.ndarray:
        """With a knot for a missing cell, below those that any number reaches."""
        knots = self.knots.astype(float)
        knots[self.starts[:-1, None]] = np.floor(self._lowest - abs(self._lowest) / 1024) - 1
        return knots

    @cached_property
    def _curves(self) -> Curves:
        return Curves(self.starts, self._knots, self.vectors)
