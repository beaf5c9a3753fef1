"""A checked table with its targets and weights: what every fit starts from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data.levels import Unstored
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.data.text import Documents
from evoens.runtime.blocks import CACHE_CELLS, blocks

ENOUGH_ROWS = 2000  # A random sample of this size gives a spread or a mean error within 3 %.
RIDGE_ROWS = 5000  # Enough for a ridge regression, which then takes only milliseconds.


@dataclass(frozen=True, eq=False)
class Sample:
    """`table` is (columns, rows) as `Schema.read` gives it; `targets` is (outputs, rows).

    `documents` are text that has no features yet, since those depend on the folds. `nested` has,
    for each feature of a text, its values (folds, rows) from each fold's training rows alone.
    """

    schema: Schema
    target: Classes | Quantities
    table: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray
    documents: tuple[Documents, ...] = ()
    unstored: Unstored = field(default_factory=Unstored)
    nested: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_weights)

    @property
    def classify(self) -> bool:
        """Whether the targets are classes."""
        return isinstance(self.target, Classes)

    @property
    def inputs(self) -> list[np.ndarray]:
        """Numbers that are all equal where two rows of X are."""
        return [*self.table, *(documents.codes for documents in self.documents)]

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's class, by position; zeros for a regression."""
        return self.targets.argmax(axis=0) if self.classify else np.zeros(len(self), np.intp)

    @cached_property
    def used(self) -> np.ndarray:
        """The positions of the rows that have weight."""
        return np.flatnonzero(self.row_weights)

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's extremes in the rows with weight, as (features, 1); 0 if it has none."""
        options: Any = {"axis": 1, "keepdims": True, "initial": np.nan}
        low, high = (
            extreme.reduce(self.table, where=self.row_weights > 0, **options)
            for extreme in (np.fmin, np.fmax)
        )
        return np.nan_to_num(low), np.nan_to_num(high)

    @cached_property
    def known_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The same, also over the rows of earlier fits, from which a warm start goes on."""
        (low, high), earlier = self.ranges, self.schema.ranges
        if earlier is None:
            return low, high
        return np.fmin(low, earlier[:, :1]), np.fmax(high, earlier[:, 1:])

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether each feature varies in more than its last bits, and over a finite range."""
        low, high = (ends[:, 0] for ends in self.ranges)
        half = high / 2 - low / 2
        rounding = 1e-15 * np.maximum(abs(low), abs(high)) + np.finfo(float).tiny
        return (half > rounding) & (half < np.finfo(float).max / 16)

    @cached_property
    def is_flag(self) -> np.ndarray:
        """Whether each feature tells rows apart only by being missing, as "yes" or blank does."""
        low, high = (ends[:, 0] for ends in self.ranges)
        missing = np.isnan(self.table)[:, self.used]
        return (low == high) & missing.any(axis=1) & ~missing.all(axis=1)

    def some(self, count: int = ENOUGH_ROWS) -> np.ndarray:
        """At most `count` of those, at random: a stride could fall in step with a column."""
        if len(self.used) <= count:
            return self.used
        return np.sort(np.random.default_rng(0).choice(self.used, count, replace=False))

    def excerpt(self) -> tuple[np.ndarray, np.ndarray]:
        """The table and targets of enough rows to show which columns of a wide table matter."""
        rows = self.some(RIDGE_ROWS)
        return self.table[:, rows], self.targets[:, rows]

    def table_of(self, fold: int) -> np.ndarray:
        """The table, in which no cell has seen a target that this fold holds out."""
        table = self.table.copy() if self.nested else self.table
        for feature, values in self.nested.items():
            table[feature] = values[fold]
        return table

    def discounting(self, factors: dict[int, float]) -> "Sample":
        """With the weights of some rows multiplied by their `factors`."""
        row_weights = self.row_weights.copy()
        row_weights[list(factors)] *= list(factors.values())
        return replace(self, row_weights=row_weights)

    def take(self, rows: np.ndarray) -> "Sample":
        """The rows at the given positions."""
        if len(rows) == len(self) and not self.nested and (rows == np.arange(len(self))).all():
            return self
        table = np.empty((len(self.table), len(rows)))  # Each column in one piece of memory.
        for block in blocks(len(rows), len(table), CACHE_CELLS):
            table[:, block] = self.table[:, rows[block]]
        return replace(
            self,
            table=table,
            targets=self.targets[:, rows],
            row_weights=self.row_weights[rows],
            documents=tuple(documents.take(rows) for documents in self.documents),
            nested={},
        )
