"""The typed grammar of features over one table.

- A *number* is a column; `+ - * /`; the `days` between two dates; or a number `where` something
  is true.
- A *truth* says that a column is `below` or `above` a quantile, `is` one level or is `missing`; or
  joins two truths by `and` or `or`.
- A *level* is a category, or a column of recurring whole numbers. It may be `crossed` with one or
  two others, of which one may be a truth.

A leaf is named by its type and its feature, as in "number 3". The one constant is a quantile.
"""

from typing import NamedTuple

import numpy as np

from evoens import gp
from evoens.data.levels import DistinctRows
from evoens.data.sample import Sample
from evoens.data.spellings import MIN_ROWS

MAX_SIZE, MAX_DEPTH = 15, 4  # Enough for a rule of four conditions. More could not be read.
LARGEST = 1e30  # No product or ratio of columns within this overflows.
_LARGEST_LEVEL = 1e15  # Beyond it, a float cannot hold every whole number.
_ROWS_PER_LEVEL = 4  # Whole numbers that recur less often are no levels.

TRUTHS = ("below", "above", "is", "missing", "and", "or")
CROSSES = ("crossed", "crossed again")


class Levels(NamedTuple):
    """The ascending `values` that are common enough to be stored, and each row's code: 1 for the
    first of them, and 0 for a value that is rare or missing."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, distinct: np.ndarray) -> "Levels":
        """Those of the training rows' cells. Only `distinct` rows count, and not their copies."""
        values, positions = np.unique(cells, return_inverse=True)
        counts = np.bincount(positions[distinct], minlength=len(values))
        common = (counts >= MIN_ROWS) & ~np.isnan(values)
        return cls(values[common], (common * common.cumsum())[positions])


class Language:
    """Features of these `features` of a sample whose rows all have weight."""

    def __init__(self, sample: Sample, features: list[int]) -> None:
        self.sample, schema, table = sample, sample.schema, sample.table
        self.distinct = DistinctRows.of(
            sample.used, [], [*table[features], *sample.targets]
        ).distinct
        largest = np.maximum(*map(abs, sample.ranges))[:, 0]
        numbers, self._dates, self.levels = [], [], {}
        for feature in features:
            part = schema.part(feature)
            if 0 < largest[feature] <= 1 / LARGEST or largest[feature] >= LARGEST or "sine" in part:
                continue
            if part == "date":
                self._dates.append(feature)
                continue
            if schema.levels[feature] is None:
                numbers.append(feature)
            # Later rows have other times, so no level of the time column would ever recur.
            whole = largest[feature] < _LARGEST_LEVEL and not (table[feature] % 1 > 0).any()
            if whole and feature != schema.time_feature:
                levels = Levels.of(table[feature], self.distinct)
                fewest = 1 if sample.is_flag[feature] else 2
                if fewest <= len(levels.values) < len(sample) / _ROWS_PER_LEVEL:
                    self.levels[feature] = levels
        self.ascending = {f: np.sort(table[f, ~np.isnan(table[f])]) for f in numbers}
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

        # A node exists only if the table can fill its slots.
        tests = {
            "below": [numbers, ["quantile"]],
            "above": [["quantile"], numbers],
            "is": [categories, ["quantile"]],
            "missing": [lacking],
        }
        tests = {name: slots for name, slots in tests.items() if all(slots)}
        truth = [*tests, "and", "or"] if tests else []
        number = [*numbers, "days"] if dates else list(numbers)
        if number:
            number += ["+", "-", "*", "/", "where"] if truth else ["+", "-", "*", "/"]
        nodes = {
            **tests,
            "days": [dates, dates],
            **dict.fromkeys(("+", "-", "*", "/"), (number, number)),
            **dict.fromkeys(("and", "or"), (truth, truth)),
            "where": [number, truth],
            "crossed": [levels, [*levels, *truth]],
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
