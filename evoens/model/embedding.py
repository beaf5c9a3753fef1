"""A table of vectors for each column, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evoens.model.plain import PlainData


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
        slots, fractions = self.locate(table)
        vectors, rises = self._lines
        inputs = rises.take(slots, axis=0)
        inputs *= fractions[:, :, None]
        inputs += vectors.take(slots, axis=0)
        return inputs.swapaxes(1, 2).reshape(-1, table.shape[1])

    def within(self, ends: Mapping[int, np.ndarray]) -> "Embedding":
        """The same, with these columns stopping at their lower and upper ends."""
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

    def summed(self, table: np.ndarray) -> np.ndarray:
        """The sum of the columns' vectors, as (width, rows)."""
        return self(table).reshape(len(self.columns), -1, table.shape[1]).sum(axis=0)

    def locate(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's slot, and how far it lies towards the next, both (columns, rows)."""
        keys, ranks, missing, low, high, knots, gaps = self._search
        cells = np.fmax(np.minimum(np.maximum(table[self.columns], low), high), missing)
        slots = keys.searchsorted(cells * 1j + ranks, "right")
        cells -= knots.take(slots)
        cells /= gaps.take(slots)
        return slots, cells

    @cached_property
    def _search(self) -> tuple[np.ndarray, ...]:
        """Complex numbers sort by real part first, so one search serves all columns.

        A missing cell stands for a number below its column's knots.
        """
        knots, first, last = (
            self.knots.astype(float),
            self.starts[:-1, None],
            self.starts[1:, None] - 1,
        )
        knots[first] = np.nextafter(knots[first + 1] - 1, -np.inf)
        ranks = np.arange(len(self.columns), dtype=complex)
        gaps = np.diff(self.knots, append=0.0)
        gaps[first] = gaps[last] = 1.0
        keys = (knots * 1j + ranks.repeat(np.diff(self.starts)))[1:]
        return keys, ranks[:, None], knots[first], knots[first + 1], knots[last], knots, gaps

    @cached_property
    def _lines(self) -> tuple[np.ndarray, np.ndarray]:
        vectors = self.vectors.astype(np.float64)
        return vectors, np.diff(vectors, axis=0, append=vectors[-1:])
