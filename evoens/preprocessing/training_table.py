"""What a wide network reads on one fold, and the knots that those rows give each column."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.nn.monotone import Signs
from evoens.nn.wide.training import draw
from evoens.preprocessing.knots import Axis, Cuts, find_cuts, place_knots, sketch

Array = np.ndarray
Levels = Sequence[Sequence[str] | None]

_TREE_ROWS = 2**13  # Shallow trees need no more to find their cuts.
# A date's curve is level over this last share of the rows. Later rows then get the recent level of
# y, and not the luck of the very last day.
_RECENT = 0.03
_TREE_CELLS = 2**19  # Bounds the trees' time on a table of many columns.


class TrainingTable(NamedTuple):
    """The `columns` of a table that a network reads, at least one, and the rows that train it.

    It has `signs` if any of those columns is constrained. `dates` are the columns that count
    a date's seconds.
    """

    table: Array
    columns: Array
    levels: Levels
    targets: Array
    train: WeightedRows
    signs: Signs | None = None
    dates: Collection[int] = ()

    def cells(self, rows: Array) -> Array:
        """As (columns, rows)."""
        return self.table[np.ix_(self.columns, rows)]

    def cuts(self, rng: np.random.Generator) -> Cuts:
        """Where a few shallow trees cut the columns, on a sample of the training rows."""
        rows, row_weights = with_weight(self.train)
        categories = np.array([bool(names) for names in self.levels])
        count = min(len(rows), _TREE_ROWS, _TREE_CELLS // len(self.columns))
        drawn = rows[draw(row_weights, count, rng)]
        signal = sketch(self.targets[:, drawn], rng)
        return find_cuts(self.cells(drawn), categories, signal, rng)

    def axes(self, cuts: Cuts, count: int, expired: Callable[[], bool]) -> list[Axis]:
        """Each column's knots: about `count` for a number, or only one once `expired()`."""
        rows = with_weight(self.train).rows
        signal = sketch(self.targets[:, rows], np.random.default_rng(0))
        gains = np.bincount(cuts.columns, cuts.gains, len(self.columns)).tolist()
        axes = []
        for j, (column, names) in enumerate(zip(self.columns, self.levels)):
            if names is None and not expired():
                own = cuts.within(j)
                at_cuts = np.append(own.below, own.above)
                axis = place_knots(self.table[column, rows], signal, count, at_cuts)
                if column in self.dates and len(axis.knots) > 1:
                    recent = np.nanquantile(self.table[column, rows], 1 - _RECENT)
                    kept = slice(max(axis.knots.searchsorted(recent, "right"), 2))
                    axis = Axis(axis.knots[kept], np.asarray(axis.line)[kept])
                axis = axis._replace(jumps=own.jumps(axis.knots))
            else:  # A knot for each level's code.
                axis = Axis(np.arange(len(names) if names else 1, dtype=float))
            axes.append(axis._replace(gain=gains[j]))
        return axes


def with_weight(subset: WeightedRows) -> WeightedRows:
    """The rows whose weight is positive, scaled so that the largest weight is 1."""
    kept = subset.row_weights > 0
    weights = subset.row_weights[kept]
    return WeightedRows(subset.rows[kept].astype(np.intp), weights / weights.max(initial=0))
