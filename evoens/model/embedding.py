"""A table of vectors for each column, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data.plain import PlainData
from evoens.operations.functions import Curves
from evoens.operations.values import Table, Value, interpolate, labelled, scatter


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
