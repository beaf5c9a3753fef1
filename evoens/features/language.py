"""The typed grammar of features over one table.

- A *number* is a column; `+ - * /`; the `days` between two dates; a level's `frequency`; a number
  `relative` to the mean of its level; or a number `where` something is true.
- A *truth* says that a column is `below` or `above` a quantile, `is` one level or is `missing`; or
  joins two truths by `and` or `or`.
- A *level* is a category, or a column of recurring whole numbers. It may be `crossed` with one or
  two others, of which one may be a truth.

A leaf is named by its type and its feature, as in "number 3". The one constant is a quantile.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evoens import gp
from evoens.data.sample import Sample
from evoens.data.spellings import MIN_ROWS

MAX_SIZE, MAX_DEPTH = 15, 4  # Enough for a rule of four conditions. More could not be read.
LARGEST = 1e30  # No product or ratio of columns within this overflows.
_ROWS_PER_LEVEL = 4  # Whole numbers that recur less often are no levels.
_FEW_LEVELS = 30  # With no more, a frequency is only another name for each level.

TRUTHS = ("below", "above", "is", "missing", "and", "or")
CROSSES = ("crossed", "crossed again")


class Levels(NamedTuple):
    """The ascending `values` that are common enough to be stored, and each row's code: 1 for the
    first of them, and 0 for a value that is rare or missing."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray) -> "Levels":
        """Those of the training rows' cells."""
        values, positions, counts = np.unique(cells, return_inverse=True, return_counts=True)
        common = (counts >= MIN_ROWS) & ~np.isnan(values)
        return cls(values[common], (common * common.cumsum())[positions])

    def frequencies(self) -> np.ndarray:
        """The rows of each code. A value that is not stored counts as none."""
        return np.append(0, np.bincount(self.codes)[1:]).astype(float)

    def means(self, numbers: np.ndarray) -> np.ndarray:
        """For each code, the mean of its rows' numbers; with too few, that of all rows."""
        known, length = ~np.isnan(numbers), len(self.values) + 1
        counts = np.bincount(self.codes, known, length)
        sums = np.bincount(self.codes[known], numbers[known], length)
        return np.where(counts >= MIN_ROWS, sums / counts.clip(1), sums.sum() / counts.sum())


class Language:
    """Features of these `features` of a sample whose rows all have weight."""

    def __init__(self, sample: Sample, features: Sequence[int]) -> None:
        self.sample = sample
        schema, (low, high) = sample.schema, sample.ranges
        parts = {
            int(schema.sources.searchsorted(time.column)) + k: (time.holds_dates, part)
            for time in schema.times
            for k, part in enumerate(time.parts)
        }
        numbers, self._dates, self.levels = [], [], {}
        for feature in features:
            cells, (dated, part) = sample.table[feature], parts.get(feature, (False, ""))
            tame = high[feature] - low[feature] > 1 / LARGEST and abs(low[feature]) < LARGEST
            if not (tame and high[feature] < LARGEST) or "sine" in part:
                continue
            if dated and part == "seconds":
                self._dates.append(feature)
                continue
            if schema.levels[feature] is None:
                numbers.append(feature)
            # Later rows have other times, so no level of the time column would ever recur.
            if not (cells % 1 > 0).any() and feature != schema.time_feature:
                levels = Levels.of(cells)
                if 1 < len(levels.values) < len(cells) / _ROWS_PER_LEVEL and levels.codes.any():
                    self.levels[feature] = levels
        self.ascending = {f: np.sort(sample.table[f][~np.isnan(sample.table[f])]) for f in numbers}
        self.grammar = self._grammar()

    def threshold(self, feature: int, quantile: float) -> float:
        """The cell at that position from 0 to 1. Positions are densest in the tails."""
        ascending = self.ascending[feature]
        return ascending[round((len(ascending) - 1) * np.sin(np.pi / 2 * quantile) ** 2)]

    def code(self, feature: int, quantile: float) -> int:
        """The level at that position from 0 to 1."""
        return 1 + round((len(self.levels[feature].values) - 1) * quantile)

    def _grammar(self) -> gp.Grammar | None:
        """None if there are no two columns to combine."""
        numbers = [f"number {feature}" for feature in self.ascending]
        levels = [f"level {feature}" for feature in self.levels]
        dates = [f"date {feature}" for feature in self._dates] if len(self._dates) > 1 else []
        if len({*map(feature_of, [*numbers, *levels, *dates])}) < 2:
            return None
        schema, table = self.sample.schema, self.sample.table
        lacking = [leaf for leaf in numbers if np.isnan(table[feature_of(leaf)]).any()]
        categories = [leaf for leaf in levels if schema.levels[feature_of(leaf)]]
        many = [leaf for leaf in levels if len(self.levels[feature_of(leaf)].values) > _FEW_LEVELS]

        # A node exists only if the table can fill its slots.
        tests = {
            "below": [numbers, ["quantile"]],
            "above": [["quantile"], numbers],
            "is": [categories, ["quantile"]],
            "missing": [lacking],
        }
        measures = {"days": [dates, dates], "frequency": [many], "relative": [numbers, levels]}
        tests, measures = (
            {name: slots for name, slots in nodes.items() if all(slots)}
            for nodes in (tests, measures)
        )
        truth = [*tests, "and", "or"] if tests else []
        number = [*numbers, *measures]
        if number:
            number += ["+", "-", "*", "/", "where"] if truth else ["+", "-", "*", "/"]
        nodes = {
            **tests,
            **measures,
            **dict.fromkeys(("+", "-", "*", "/"), (number, number)),
            **dict.fromkeys(("and", "or"), (truth, truth)),
            "where": [number, truth],
            "crossed": [levels, [*levels, *tests]],
            "crossed again": [levels, ["crossed"]],
        }
        nodes = {name: slots for name, slots in nodes.items() if all(slots)}
        leaves: dict = dict.fromkeys([*numbers, *levels, *dates], ())
        symbols = leaves | {"quantile": gp.Constant(0, 1)} | nodes
        return gp.Grammar(symbols, [*numbers, *levels, *nodes], MAX_SIZE, MAX_DEPTH)


def feature_of(leaf: str) -> int:
    """The position in the sample's table."""
    return int(leaf.split()[1])


def is_level(name: str) -> bool:
    """Whether the values of a tree with this root have no order."""
    return name.startswith("level") or name in CROSSES
