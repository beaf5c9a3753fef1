"""The two fitted transforms that turn a table (features, rows) into a network's inputs.

Small networks use an `Encoder`, and wide networks an `Embedding`. Calling either transforms an
array, and `operations` records an equal computation on a symbolic `Table`, for exports and slopes.

A `Table` has `cells`, flags for those that are `missing`, and `read(features, fill)`. `labelled`
names a variable for exports. `interpolate(x, knots, values)` and `Curves` map x[i] through the
piecewise-linear curve i, and `scatter(x, positions, width)` adds x[i] to result[positions[i]].
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from evoens.array_operations import Curves
from evoens.data import PlainData
from evoens.operations import Table, Value, concatenate, interpolate, labelled, scatter


@dataclass(frozen=True, eq=False)
class Encoder(PlainData):
    """Scales numbers (*ramps*) and maps categories to numbers (*lookups*). `columns` has the
    feature that each input reads: first for the ramps, then for the lookups.

    A *ramp* reads a number x as (g((clip(x, low, high) - pivot) * gain) - centre) * scale, or as
    `fill` if x is missing; g is asinh for the first `n_bent` ramps and the identity for the rest.
    `ramps` is (7, ramps), with the rows low, high, pivot, gain, centre, scale and fill.

    A *lookup* reads a category code c as lookups[offset + 1 + c], and a missing one as
    lookups[offset]. `offsets` has each lookup's offset. A category may have several lookups.
    """

    columns: np.ndarray
    ramps: np.ndarray
    n_bent: int
    offsets: np.ndarray
    lookups: np.ndarray

    @cached_property
    def groups(self) -> np.ndarray:
        """For each input, a group number from 0. The inputs that read one feature share a group."""
        return np.unique(self.columns, return_inverse=True)[1]

    def select_inputs(self, inputs: np.ndarray) -> "Encoder":
        """Return an encoder with only the `inputs` at these ascending positions."""
        n_ramps = self.ramps.shape[1]
        ramps, lookups = inputs[inputs < n_ramps], inputs[inputs >= n_ramps] - n_ramps
        n_bent = int((ramps < self.n_bent).sum())
        columns, offsets = self.columns[inputs], self.offsets[lookups]
        return Encoder(columns, self.ramps[:, ramps], n_bent, offsets, self.lookups)

    def within(self, ends: Mapping[int, np.ndarray]) -> "Encoder":
        """Return an encoder that also clips each feature in `ends` to its (low, high). A ramp with
        low == high only shows whether a cell is missing, and stays as it is."""
        ramps = self.ramps.copy()  # Rows 0 and 1 are each ramp's low and high.
        for column, (low, high) in ends.items():
            is_affected = (self.columns[: ramps.shape[1]] == column) & (ramps[0] < ramps[1])
            ramps[:2, is_affected] = ramps[:2, is_affected].clip(low, high)
        return replace(self, ramps=ramps)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Compute the inputs (inputs, rows) for a table (features, rows)."""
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
        if len(codes):  # `fmax` turns NaN into -1. `x` and `codes` are views of `cells`.
            codes[:] = self.lookups[np.fmax(codes, -1).astype(np.intp) + self.offsets[:, None] + 1]
        return cells

    def operations(self, table: Table) -> Value:
        n_ramps, parts = self.ramps.shape[1], []
        for bent, ramps in (True, slice(self.n_bent)), (False, slice(self.n_bent, n_ramps)):
            low, high, pivot, gain, centre, scale, fill = self.ramps[:, ramps, None]
            x = table.cells[self.columns[ramps]]
            x = labelled(np.maximum(x, low), "clipped")
            x = labelled((np.minimum(x, high) - pivot) * gain, "scaled")
            x = ((np.arcsinh(x) if bent else x) - centre) * scale
            x = np.where(table.missing[self.columns[ramps]] > 0, fill, x)
            parts.append(labelled(x, "numbers"))
        # Operations cannot index, so lookups become a curve through the codes. -1 means missing.
        for column, pairs in groupby(zip(self.columns[n_ramps:], self.offsets), itemgetter(0)):
            offsets = np.array([offset for _, offset in pairs])
            slots = np.arange(self._lookup_length(offsets))
            values = self.lookups[slots[:, None] + offsets]
            parts.append(interpolate(table.read([column], -1.0), [slots - 1], [values]))
        return concatenate(parts)

    def _lookup_length(self, offsets: np.ndarray) -> int:
        """Return an upper bound on the common length of the lookups that start at `offsets`. No
        length is stored, but each lookup ends before the next one starts."""
        ends = np.append(np.sort(self.offsets), len(self.lookups))
        return int((ends[ends.searchsorted(offsets, "right")] - offsets).min())


@dataclass(frozen=True, eq=False)
class Embedding(PlainData):
    """Maps each feature in `columns` to a vector, by a piecewise-linear curve.

    The i-th feature has the entries of `knots` and of `vectors` (entries, width) from `starts[i]`
    up to `starts[i + 1]`, at least two. The first entry is for a missing cell, and the others have
    ascending knots. A number is clipped to the knots, and interpolates between their vectors. A
    category's knots are its codes.
    """

    columns: np.ndarray
    starts: np.ndarray
    knots: np.ndarray
    vectors: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Embedding"]) -> "Embedding":
        """Concatenate embeddings whose vectors have one width."""
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        columns, knots, vectors = zip(*((part.columns, part.knots, part.vectors) for part in parts))
        return cls(np.concatenate(columns), starts, np.concatenate(knots), np.concatenate(vectors))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Compute the features' vectors, concatenated as (columns * width, rows)."""
        # Numbers are raised to the lowest real knot. NaN stays, and `Curves` gives it entry 0.
        return self._curves(np.maximum(table[self.columns], self._lowest_knots))

    def operations(self, table: Table) -> Value:
        cells: Any = np.maximum(table.cells[self.columns], self._lowest_knots)
        missing_knots = self._all_knots[self.starts[:-1], None]
        cells = np.where(table.missing[self.columns] > 0, missing_knots, cells)
        knots, vectors = (np.split(a, self.starts[1:-1]) for a in (self._all_knots, self.vectors))
        return interpolate(labelled(cells, "filled"), knots, vectors)

    def within(self, ends: Mapping[int, np.ndarray]) -> "Embedding":
        """Return an embedding that also clips each feature in `ends` to its (low, high)."""
        knots, vectors = (np.split(part, self.starts[1:-1]) for part in (self.knots, self.vectors))
        for i, column in enumerate(self.columns.tolist()):
            if column in ends:
                # Clip the real knots, and read the curve there. Entry 0, for a missing cell, keeps
                # its vector, and its knot is a placeholder.
                kept = np.unique(knots[i][1:].clip(*ends[column]))
                curves = [np.interp(kept, knots[i][1:], values) for values in vectors[i][1:].T]
                vectors[i] = np.array([vectors[i][0], *zip(*curves)], self.vectors.dtype)
                knots[i] = np.append(0.0, kept)
        starts = np.cumsum([0, *map(len, knots)])
        return Embedding(self.columns, starts, np.concatenate(knots), np.concatenate(vectors))

    def summed(self, table: Any) -> Any:
        """Sum the features' vectors to (width, rows), for an array or a symbolic `Table`."""
        width = self.vectors.shape[1]
        if isinstance(table, Table):
            positions = np.tile(np.arange(width), len(self.columns))
            return scatter(self.operations(table), positions, width)
        return self(table).reshape(len(self.columns), width, -1).sum(axis=0)

    @cached_property
    def _lowest_knots(self) -> np.ndarray:
        """Each feature's lowest real knot, as (features, 1)."""
        return self.knots[self.starts[:-1, None] + 1]

    @cached_property
    def _all_knots(self) -> np.ndarray:
        """The `knots`, where a missing cell's entry gets a knot below its feature's lowest. The
        gap is at least 1 plus 1/1024 of that knot's size, so that rounding cannot close it."""
        knots, lowest = self.knots.astype(float), self._lowest_knots
        knots[self.starts[:-1, None]] = np.floor(lowest - abs(lowest) / 1024) - 1
        return knots

    @cached_property
    def _curves(self) -> Curves:
        return Curves(self.starts, self._all_knots, self.vectors)
