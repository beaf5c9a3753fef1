"""The checked table, targets and row weights that every fit starts from."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from evoens.data.levels import FEW_LEVELS, Unstored, equal_rows, identifies_rows
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.data.text import Documents
from evoens.parameters import warn
from evoens.runtime.blocks import CACHE_CELLS, blocks

ENOUGH_ROWS = 2000  # A random sample of this size gives a spread or a mean error within 3 %.
RIDGE_ROWS = 5000  # Enough for a ridge regression, which then takes only milliseconds.

_FEWEST_ROWS = 15  # Weights that leave fewer effective rows are capped, or nothing is learned.
_FEW_COPIES = 5  # A join or a resampling seldom gives a typical row more copies.
_NEARLY = 0.85  # Inputs with n ** 0.85 combinations of values nearly identify n rows.
_MOST_ORIGINALS = 0.7  # Share of distinct rows. A bootstrap sample has 0.63, a doubled table 0.5.
_MOST_SPECIMENS = 0.8  # Share of distinct inputs. Rarer replicates hardly bias cross-validation.


@dataclass(frozen=True, eq=False)
class Sample:
    """`table` is (features, rows) as `Schema.read` gives it; `targets` is (outputs, rows).

    - `target`: converts y to `targets`, and outputs back to predictions.
    - `groups`: a number for each row's group, if the rows come in groups: the user's, or else
      repeated measurements. No split divides a group, and a stored value needs several groups.
    - `documents`: text columns that have no features yet, since those depend on the folds.
    - `unstored`: the columns and rare levels that the model leaves out, for a warning.
    - `nested`: for each feature of a text, its values (folds, rows). A text's scores are fitted to
      y, so each fold has its own, which come from its training rows alone.
    """

    schema: Schema
    target: Classes | Quantities
    table: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray
    groups: np.ndarray | None = None
    documents: tuple[Documents, ...] = ()
    unstored: Unstored = field(default_factory=Unstored)
    nested: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_weights)

    @property
    def classify(self) -> bool:
        return isinstance(self.target, Classes)

    @property
    def inputs(self) -> list[np.ndarray]:
        """Vectors by which rows of X are compared: the features, and a code for each text."""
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
    def largest_group(self) -> int:
        """The most rows that one group has, and so that may all be one person's."""
        return 1 if self.groups is None else int(np.bincount(self.groups[self.used]).max())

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
        """`ranges`, extended to the rows of the earlier fits that a warm start continues."""
        (low, high), earlier = self.ranges, self.schema.ranges  # `earlier` is (features, 2).
        if earlier is None:
            return low, high
        return np.fmin(low, earlier[:, :1]), np.fmax(high, earlier[:, 1:])

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether each feature varies in more than its last bits, and over a finite range."""
        low, high = (ends[:, 0] for ends in self.ranges)
        half = high / 2 - low / 2  # Half the range, which cannot overflow.
        rounding = 1e-15 * np.maximum(abs(low), abs(high)) + np.finfo(float).tiny
        # The 16 leaves room, so that later sums and multiples of the range do not overflow.
        return (half > rounding) & (half < np.finfo(float).max / 16)

    @cached_property
    def is_flag(self) -> np.ndarray:
        """Whether each feature tells rows apart only by being missing, as "yes" or blank does."""
        low, high = (ends[:, 0] for ends in self.ranges)
        missing = np.isnan(self.table)[:, self.used]
        return (low == high) & missing.any(axis=1) & ~missing.all(axis=1)

    def some(self, count: int = ENOUGH_ROWS) -> np.ndarray:
        """At most `count` of the `used` rows, at random: a stride could follow a column's cycle."""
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

    def discount_rows(self, factors: dict[int, float]) -> "Sample":
        """The sample with some weights multiplied by `factors`, which maps a row to its factor."""
        row_weights = self.row_weights.copy()
        row_weights[list(factors)] *= list(factors.values())
        return replace(self, row_weights=row_weights)

    def take(self, rows: np.ndarray) -> "Sample":
        """The rows at the given positions, without the `nested` values."""
        if len(rows) == len(self) and not self.nested and (rows == np.arange(len(self))).all():
            return self
        table = np.empty((len(self.table), len(rows)))  # Each feature in one piece of memory.
        for block in blocks(len(rows), len(table), CACHE_CELLS):
            table[:, block] = self.table[:, rows[block]]
        return replace(
            self,
            table=table,
            targets=self.targets[:, rows],
            row_weights=self.row_weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            documents=tuple(documents.take(rows) for documents in self.documents),
            nested={},
        )


def weigh_rows(sample: Sample, merge: bool = False) -> tuple[Sample, np.ndarray]:
    """Merge copies of rows, cap the heaviest weights, and scale the weights to count rows.

    Copies of a row count together as one heavier row. With `merge` they also become one row, which
    no split can divide, and the rows are sorted, so that their order cannot matter. Without
    `merge`, the rows stay as they are and only their weights change.

    Returns the new sample, and for each given row its position there, or -1 if the row was dropped
    for having no weight.
    """
    used, weights = sample.used, sample.row_weights[sample.used]
    # Equal rows form a set. `firsts` has each set's first row, and `set_of` each used row's set.
    firsts, set_of = equal_rows(chain(sample.targets, sample.inputs), used)
    if not _are_copies(sample, firsts, set_of):  # Then every set has a single row.
        order = np.lexsort((weights, set_of))  # Equal rows are sorted by their weights.
        firsts, set_of = used[order], np.argsort(order)
    totals = np.bincount(set_of, weights)
    capped = _capped(sample, firsts, totals)
    lowered = np.sort(firsts[~np.isclose(capped / totals, 1)])
    if len(lowered):
        warn(
            f"By their weights or their copies, {len(lowered):,} of the rows would hide all "
            f"others, so they count for less: row {reprlib.repr(lowered.tolist())[1:-1]}."
        )
    evidence = scale_to_row_count(capped)
    if merge:
        positions = np.full(len(sample), -1)
        positions[used] = set_of
        return replace(sample.take(firsts), row_weights=evidence), positions
    row_weights = np.zeros(len(sample))
    row_weights[used] = weights * (evidence / totals)[set_of]
    return replace(sample, row_weights=row_weights), np.arange(len(sample))


def scale_to_row_count(weights: np.ndarray) -> np.ndarray:
    """Scale the weights so that regularisation can read their total as a number of rows.

    The total becomes sum(sqrt(w))^2 / sum(w). That is n for n equal weights, so large weights add
    no evidence. For unequal weights it is smaller, but falls more slowly than Kish's effective
    number, so a few heavy rows do not make all other rows count for nothing.
    """
    return weights * (np.sqrt(weights).sum() / weights.sum()) ** 2


def _capped(sample: Sample, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The `weights` of the `rows`, with the heaviest lowered until enough rows count.

    The cap is the highest one at which Kish's effective number of rows is `_FEWEST_ROWS`, or half
    of the rows if that is fewer. A weight is compared with the typical weight of its class, and
    rows with equal inputs are lowered alike, so that the cap changes no class's probability.
    """
    labels, enough = sample.labels[rows], min(len(rows) / 2, _FEWEST_ROWS)
    # The typical weight of a class is its geometric mean.
    typical = np.bincount(labels, np.log(weights)) / np.maximum(np.bincount(labels), 1)
    relative = weights / np.exp(typical)[labels]
    relative /= relative.max()
    if effective_rows(relative) >= enough:
        return weights
    from scipy.optimize import brentq  # Slow to import, and seldom needed.

    set_of = equal_rows(sample.inputs, rows)[1]
    relative = (np.bincount(set_of, relative) / np.bincount(set_of))[set_of]

    def surplus(log_cap: float) -> float:
        return effective_rows(np.minimum(relative / math.exp(log_cap), 1.0)) - enough

    # The log cap 0 lowers nothing. Otherwise find the cap at which the surplus of rows is zero.
    if surplus(0.0) >= 0:
        return weights
    return weights * np.minimum(math.exp(brentq(surplus, np.log(relative.min()), 0)) / relative, 1)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size: the number of equal weights that give as precise a mean."""
    return weights.sum() ** 2 / (weights @ weights)


def replicate_groups(sample: Sample) -> np.ndarray | None:
    """A group number for each row, if many rows are repeated measurements; otherwise None.

    Repeated measurements of one specimen have equal inputs, of which at least two are numbers that
    nearly identify the specimen. If folds split such rows, a network would be rewarded for
    memorising each specimen's noise.
    """
    firsts, set_of = equal_rows(sample.inputs, np.arange(len(sample)))
    many_repeat = FEW_LEVELS < len(firsts) < _MOST_SPECIMENS * len(sample)
    return set_of if many_repeat and identifies_rows(_numeric_features(sample), firsts, 2) else None


def _are_copies(sample: Sample, firsts: np.ndarray, set_of: np.ndarray) -> bool:
    """Whether the equal rows are duplicates of one observation, and not equal by chance.

    `firsts` and `set_of` are the result of `equal_rows` for the inputs and targets. All of these
    must hold:

    - Some number, in X or y, nearly identifies a row; or else a large share of the rows are
      repeats. A few equal rows in a coarse table are real, and new data will have them too.
    - No single category identifies the rows. Otherwise equal rows are the records of its levels.
    - The inputs' values can be combined in about as many ways as there are distinct rows. Rows that
      recur many times need the square of that. Otherwise the many sales of a few products would
      pass for copies, since one column, such as the price, tells the products apart.
    - Rows with equal inputs have equal targets far more often than any two rows do.
    """
    if not _FEW_COPIES <= len(firsts) < len(sample.used):
        return False
    measured = identifies_rows(chain(sample.targets, _numeric_features(sample)), firsts)
    if not measured and len(firsts) > _MOST_ORIGINALS * len(sample.used):
        return False
    categories = (cells for cells, levels in zip(sample.table, sample.schema.levels) if levels)
    combinations = math.prod(len(np.unique(cells[firsts])) for cells in sample.inputs)
    power = _NEARLY if np.median(np.bincount(set_of)) <= _FEW_COPIES else 2 * _NEARLY
    if identifies_rows(categories, firsts) or combinations < len(firsts) ** power:
        return False
    # Of the pairs with equal inputs, the share with equal targets must be nearer to 1 than chance.
    same_inputs = _n_pairs(equal_rows(sample.inputs, sample.used)[1])
    same_targets = _n_pairs(equal_rows(sample.targets, sample.used)[1])
    by_chance = same_targets / math.comb(len(set_of), 2)
    return _n_pairs(set_of) / same_inputs > (1 + by_chance) / 2


def _numeric_features(sample: Sample) -> Iterator[np.ndarray]:
    return (cells for cells, levels in zip(sample.table, sample.schema.levels) if levels is None)


def _n_pairs(sets: np.ndarray) -> int:
    """The number of pairs of rows that are in one set, given each row's set."""
    sizes = np.bincount(sets)
    return int(sizes @ (sizes - 1)) // 2
