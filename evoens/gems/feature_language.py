"""The typed grammar of evolved features, and how a tree becomes a feature of a model.

An evolved feature is a small formula tree, such as `weight / (height * height)`. Each node has one
of three types:

- A *number* is a column; `+ - * /`; the `days` between two dates; or a number `where` something
  is true.
- A *truth* says that a column is `below` or `above` a quantile, `is` one level or is `missing`; or
  joins two truths by `and` or `or`.
- A *level* is a category, or a column of recurring whole numbers. It may be `crossed` with one or
  two others, of which one may be a truth.

A leaf is named by its type and its position in the sample's table, as in "number 3". The only
constant is a "quantile" from 0 to 1, which picks a test's threshold or level.

A *symbolic* value records the NumPy calls made on it, as operations that a model stores. It cannot
hold NaN, so a flag of 1 marks where it is missing. An `Infix` is a formula's text.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from evoens import gp
from evoens.data.levels import MIN_ROWS, DistinctRows, shared_values
from evoens.data.sample import Sample
from evoens.data.times import DAY
from evoens.model.interface import Operation
from evoens.model.interpreter import Interpreter, split_missing
from evoens.model.member import EvolvedFeatures
from evoens.operations import Table, Value, concatenate, interpolate, labelled
from evoens.symbolic.infix import Infix

MAX_SIZE, MAX_DEPTH = 15, 4  # These allow a rule of four conditions. Larger trees are unreadable.
LARGEST = 1e30  # Values are clipped to this size, so that no product or ratio overflows.
_LARGEST_LEVEL = 1e15  # Beyond this size, a float cannot hold every whole number.
_ROWS_PER_LEVEL = 4  # Whole numbers count as levels only with more rows per value than this.

TRUTHS = ("below", "above", "is", "missing", "and", "or")

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "where": np.multiply}


class FeatureLanguage:
    """The trees that can be formed from these `features` (positions in the table) of a sample.

    Every row of the sample must have weight. A column of whole numbers may be both a number and a
    level. `levels` has the `Levels` of each level column, and `ascending` the sorted cells of each
    number column.
    """

    def __init__(self, sample: Sample, features: list[int]) -> None:
        self.sample, schema, table = sample, sample.schema, sample.table
        cells = [*table[features], *sample.targets]
        self.rows = DistinctRows.of(sample.used, [], cells, sample.groups)
        largest = np.maximum(*map(abs, sample.ranges))[:, 0]  # Each feature's largest magnitude.
        numbers, dates, self.levels = [], [], {}
        for feature in features:
            part = schema.part(feature)  # Of a time or a text, such as "hour sine"; else "".
            # Skip columns that could overflow, and the sines and cosines of a date.
            if 0 < largest[feature] <= 1 / LARGEST or largest[feature] >= LARGEST or "sine" in part:
                continue
            if part == "date":
                dates.append(feature)
                continue
            if schema.levels[feature] is None:  # It is no category.
                numbers.append(feature)
            # Later rows have other times, so no level of the time column would ever recur.
            whole = largest[feature] < _LARGEST_LEVEL and not (table[feature] % 1 > 0).any()
            if whole and feature != schema.time_feature:
                levels = Levels.of(table[feature], self.rows)
                # A flag has one value or is missing, so its one level already tells rows apart.
                fewest = 1 if sample.is_flag[feature] else 2
                if fewest <= len(levels.values) < len(sample) / _ROWS_PER_LEVEL:
                    self.levels[feature] = levels
        self.ascending = {f: np.sort(table[f, ~np.isnan(table[f])]) for f in numbers}
        # A leaf's name, and its feature. A date is useful only beside a second date.
        self.leaves = {f"number {feature}": feature for feature in numbers}
        self.leaves |= {f"level {feature}": feature for feature in self.levels}
        self.leaves |= {f"date {feature}": feature for feature in dates if len(dates) > 1}

    def threshold(self, feature: int, quantile: float) -> float:
        """The cell that a `quantile` from 0 to 1 picks. The picks are densest in the tails."""
        ascending = self.ascending[feature]
        return ascending[round((len(ascending) - 1) * np.sin(np.pi / 2 * quantile) ** 2)]

    def code(self, feature: int, quantile: float) -> int:
        """The code of the level that a `quantile` from 0 to 1 picks."""
        return 1 + round((len(self.levels[feature].values) - 1) * quantile)

    @cached_property
    def grammar(self) -> gp.Grammar:
        """Each node, with the symbols that each of its children may be."""
        numbers, levels, dates = (
            [leaf for leaf in self.leaves if leaf.startswith(kind)]
            for kind in ("number", "level", "date")
        )
        schema, table = self.sample.schema, self.sample.table
        with_missing = [leaf for leaf in numbers if np.isnan(table[self.leaves[leaf]]).any()]
        categories = [leaf for leaf in levels if schema.levels[self.leaves[leaf]]]

        # Keep a node only if the table offers a symbol for each of the node's children.
        tests = {
            "below": [numbers, ["quantile"]],
            "above": [["quantile"], numbers],
            "is": [categories, ["quantile"]],
            "missing": [with_missing],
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
        # A leaf has no children. The list has the symbols that may be a tree's root.
        leaves: dict = dict.fromkeys(self.leaves, ())
        symbols = leaves | {"quantile": gp.Constant(0, 1)} | nodes
        return gp.Grammar(symbols, [*numbers, *levels, *nodes], MAX_SIZE, MAX_DEPTH)


class Levels(NamedTuple):
    """The values of a column that are common enough to be stored, and each row's code.

    `values` is ascending. A code is 1 for the first value, 2 for the second, and so on, and 0 for a
    rare or missing value.
    """

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, rows: DistinctRows) -> "Levels":
        """Find the values that enough rows and groups share. Duplicate rows count once."""
        values, positions = np.unique(cells, return_inverse=True)
        counts = np.bincount(positions[rows.distinct], minlength=len(values))
        common = (counts >= MIN_ROWS) & np.isin(values, shared_values(cells, rows.groups, MIN_ROWS))
        # If `common` is [True, False, True], the three values get the codes [1, 0, 2].
        return cls(values[common], (common * common.cumsum())[positions])


def is_level(name: str) -> bool:
    """Whether a node with this name has the type *level*, so that its values have no order."""
    return name.startswith(("level", "crossed"))


class Found(NamedTuple):
    """A feature, and the share of the squared residuals that it explains on unseen rows."""

    tree: gp.Tree
    gain: float


class _Traced(NamedTuple):
    """A tree's symbolic `value`, a symbolic flag for where the value is `missing`, and its `text`.
    For a level, the value is a code from 1 to `n_levels`, or 0 if the level is not stored."""

    value: Any
    missing: Any
    text: Infix
    n_levels: int = 0


def build_features(language: FeatureLanguage, found: Sequence[Found]) -> EvolvedFeatures:
    """Turn trees into a model's features, with thresholds and levels from the language's sample."""
    builder = _Builder(language)
    traced = [builder.build(tree) for tree, _ in found]
    cells, missing = [], []
    for (tree, _), (value, is_missing, *_) in zip(found, traced):
        if is_level(tree.name):  # A table's codes start at 0, and an unknown level is missing.
            value, is_missing = value - 1, np.where(value < 1, 1.0, 0.0)
        cells.append(value)
        missing.append(is_missing + builder.zero)
    # The last operation gives all features' values, and then all their flags for missing.
    steps = Operation.listed(concatenate([*cells, *missing]), builder.table)
    names = {node.name for tree, _ in found for node in tree.postfix()}
    columns = np.unique([feature for leaf, feature in language.leaves.items() if leaf in names])
    texts, n_levels = zip(*((one.text.text, one.n_levels) for one in traced))
    gains = tuple(float(one.gain) for one in found)
    return EvolvedFeatures(steps, builder.table.cells.width, columns, texts, gains, n_levels)


class _Builder:
    """Runs trees on a symbolic table, which records the NumPy calls as a model's operations."""

    def __init__(self, language: FeatureLanguage) -> None:
        self._language, self._sample = language, language.sample
        self.table = Table.inputs(len(self._sample.table))
        self.zero = 0.0 * self.table.missing[0]  # Adding this makes a plain number symbolic.

    def build(self, tree: gp.Tree) -> _Traced:
        """Trace a tree from its leaves up. Truths and levels are never missing here."""
        name, children = tree.name, tree.children
        if not children:
            return self._build_leaf(name)
        if name in ("below", "above", "is"):
            leaf, constant = children[::-1] if name == "above" else children
            return self._build_test(name, leaf.name, constant.value or 0.0)
        a, *rest = map(self.build, children)
        if name == "missing":
            return _Traced(a.missing, 0.0, a.text.joined("is", Infix("missing")))
        [b] = rest
        if is_level(name):
            # A crossing numbers each pair of codes: if b has 3 levels, (2, 1) is 2 * 4 + 1. A truth
            # has the codes 0 and 1. The pairs that are common in the sample become the levels.
            pairs = a.value * (max(b.n_levels, 1) + 1) + b.value
            [keys] = self._on_sample(pairs)
            known = Levels.of(keys[0], self._language.rows).values
            return _Traced(_look_up_code(pairs, known), 0.0, a.text.joined("&", b.text), len(known))
        if name in ("and", "or"):
            value = (np.minimum if name == "and" else np.maximum)(a.value, b.value)
            return _Traced(value, 0.0, a.text.joined(name, b.text))
        return self._build_arithmetic(name, a, b)

    def _build_arithmetic(self, name: str, a: _Traced, b: _Traced) -> _Traced:
        missing = np.maximum(a.missing + self.zero, b.missing)
        if name == "days":
            text = Infix.call("days", a.text.joined("-", b.text))
            return _Traced((a.value - b.value) / DAY, missing, text)
        value = (
            self._divide(a.value, b.value, missing)
            if name == "/"
            else _ARITHMETIC[name](a.value, b.value)
        )
        return _Traced(_clip(value), missing, a.text.joined(name.replace("where", "*"), b.text))

    def _divide(self, top: Any, bottom: Any, missing: Any) -> Any:
        """The ratio, clipped one range beyond its finite values in the sample, where networks have
        levelled off anyway. A division by zero gives its limit: the end of that range, from the
        side on which most denominators lie."""
        tops, bottoms, flags = (row for [row] in self._on_sample(top, bottom, missing))
        finite = (abs(bottoms) >= 1 / LARGEST) & (flags == 0)
        ratios = tops[finite] / bottoms[finite] if finite.any() else np.zeros(1)
        low, high = ratios.min() - np.ptp(ratios), ratios.max() + np.ptp(ratios)
        nearly_zero = math.copysign(1 / LARGEST, np.sign(bottoms).sum())
        ratio = top / np.where(abs(bottom) < 1 / LARGEST, nearly_zero, bottom)
        return np.minimum(np.maximum(ratio, low), high)

    def _on_sample(self, *values: Value) -> list[np.ndarray]:
        """The symbolic values for the rows of the sample, each as (1, rows)."""
        return Interpreter(self.table, values)(*split_missing(self._sample.table))

    def _build_leaf(self, name: str) -> _Traced:
        feature = self._language.leaves[name]
        text = Infix.feature(self._sample.schema, feature)
        cells = _clip(self.table.read([feature], fill=0.0))
        if not is_level(name):
            return _Traced(cells, self.table.missing[feature], text)
        known = self._language.levels[feature].values
        code = np.where(self.table.missing[feature] > 0, 0.0, _look_up_code(cells, known))
        return _Traced(code, 0.0, text, len(known))

    def _build_test(self, name: str, leaf: str, quantile: float) -> _Traced:
        """A `below`, `above` or `is` node: 1 where it holds, and 0 if not or if the cell is NaN."""
        language = self._language
        feature, column = language.leaves[leaf], self._build_leaf(leaf)
        if name == "is":
            code = language.code(feature, quantile)
            names = self._sample.schema.levels[feature] or ()
            level = Infix(repr(names[int(language.levels[feature].values[code - 1])]))
            value = np.where(column.value == code, 1.0, 0.0)
            return _Traced(value, 0.0, column.text.joined("==", level))
        # Treat x > c as -x < -c. Then choose the roundest c that splits the rows in the same way,
        # which prints briefly and reveals no training cell.
        sign = 1 if name == "below" else -1
        cell = sign * language.threshold(feature, quantile)
        cells = sign * language.ascending[feature]
        # The limit lies between `cell` and the next lower cell, or else an arbitrary lower number.
        limit = _roundest(cells[cells < cell].max(initial=cell - abs(cell) - 1), cell)
        value = np.where(sign * column.value < limit, 1 - column.missing, 0.0)
        shown = Infix(f"{sign * limit + 0.0:.15g}")  # Adding 0.0 turns -0.0 into 0.0.
        return _Traced(value, 0.0, column.text.joined("<" if sign > 0 else ">", shown))


def _clip(value: Any) -> Any:
    return np.minimum(np.maximum(value, -LARGEST), LARGEST)


def _look_up_code(value: Value, known: np.ndarray) -> Any:
    """The position of the rounded value in `known`, counted from 1; or 0 for an unknown value."""
    # Operations cannot index, so this is a curve through whole numbers. For `known` [3, 7], the
    # knots [0, 2, 3, 4, 6, 7, 8] have the codes [0, 0, 1, 0, 0, 2, 0].
    knots = np.unique(np.concatenate([[0], known - 1, known, known + 1]))
    codes = np.isin(knots, known) * (known.searchsorted(knots) + 1)
    return labelled(interpolate(np.floor(value + 0.5), [knots], [codes]), "code")


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits strictly between `low` and `high`; or else `high`.

    A threshold should not equal a cell. The model's derivative at a column's highest cell is taken
    at the next float below, which must lie on the same side of the threshold.
    """
    if low < 0 < high:
        return 0.0
    # `first` decimals keep only the leading digit, and a float holds 15 digits reliably.
    first = -math.floor(math.log10(max(abs(low), abs(high))))
    nearest = (round(float(low + high) / 2, digits) for digits in range(first, first + 15))
    return next((number for number in nearest if low < number < high), high)


def as_fraction(tree: gp.Tree) -> gp.Tree:
    """Rewrite each chain of products and quotients as one fraction, which is easier to read."""
    if tree.name not in ("*", "/"):
        return tree._replace(children=tuple(map(as_fraction, tree.children)))
    top, bottom = _split_factors(tree)
    return gp.Tree("/", (_product(top), _product(bottom))) if bottom else _product(top)


def _product(factors: list[gp.Tree]) -> gp.Tree:
    return reduce(lambda a, b: gp.Tree("*", (a, b)), factors)


def _split_factors(tree: gp.Tree) -> tuple[list[gp.Tree], list[gp.Tree]]:
    """The factors of the tree's numerator, and the factors of its denominator."""
    if tree.name not in ("*", "/"):
        return [as_fraction(tree)], []
    (top, bottom), right = map(_split_factors, tree.children)
    more_top, more_bottom = right if tree.name == "*" else right[::-1]
    return top + more_top, bottom + more_bottom
