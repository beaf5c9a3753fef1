"""The typed grammar of evolved features, and how a tree becomes a feature of a model.

- A *number* is a column; `+ - * /`; the `days` between two dates; or a number `where` something
  is true.
- A *truth* says that a column is `below` or `above` a quantile, `is` one level or is `missing`; or
  joins two truths by `and` or `or`.
- A *level* is a category, or a column of recurring whole numbers. It may be `crossed` with one or
  two others, of which one may be a truth.

A leaf is named by its type and its feature, as in "number 3". The one constant is a quantile.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from evoens import gp
from evoens.data.levels import MIN_ROWS, DistinctRows
from evoens.data.sample import Sample
from evoens.data.times import DAY
from evoens.model.interface import Operation
from evoens.model.interpreter import Interpreter, split_missing
from evoens.model.member import EvolvedFeatures
from evoens.operations import Table, Value, concatenate, interpolate, labelled
from evoens.symbolic.infix import Infix

MAX_SIZE, MAX_DEPTH = 15, 4  # Enough for a rule of four conditions. More could not be read.
LARGEST = 1e30  # No product or ratio of columns within this overflows.
_LARGEST_LEVEL = 1e15  # Beyond it, a float cannot hold every whole number.
_ROWS_PER_LEVEL = 4  # Whole numbers that recur less often are no levels.

TRUTHS = ("below", "above", "is", "missing", "and", "or")
CROSSES = ("crossed", "crossed again")

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "where": np.multiply}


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


class FeatureLanguage:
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


class Found(NamedTuple):
    """A feature, and the share of the squared residuals that it explains on unseen rows."""

    tree: gp.Tree
    gain: float


class Built(NamedTuple):
    """A tree's `value`, a flag for where it is `missing`, and its `text`. The value of a level is a
    code up to `n_levels`, or 0 for a level that is not stored."""

    value: Any
    missing: Any
    text: Infix
    n_levels: int = 0


def build_features(language: FeatureLanguage, found: Sequence[Found]) -> EvolvedFeatures:
    """The features, with their thresholds and tables fitted to the language's sample."""
    builder = _Builder(language)
    cells, missing, texts, n_levels = [], [], [], []
    for tree, _ in found:
        one = builder.build(tree)
        unknown = np.where(one.value < 1, 1.0, 0.0) if is_level(tree.name) else one.missing
        cells.append(one.value - is_level(tree.name))
        missing.append(unknown + builder.zero)
        texts.append(one.text.text)
        n_levels.append(one.n_levels)
    steps = Operation.listed(concatenate([*cells, *missing]), builder.table)
    gains = tuple(float(one.gain) for one in found)
    leaves = (node.name for tree, _ in found for node in tree.postfix() if not node.children)
    columns = np.unique([feature_of(leaf) for leaf in leaves if leaf != "quantile"])
    return EvolvedFeatures(
        steps, builder.table.cells.width, columns, tuple(texts), gains, tuple(n_levels)
    )


def as_fraction(tree: gp.Tree) -> gp.Tree:
    """With each chain of products and quotients as one fraction, which is easier to recognise."""
    if tree.name not in ("*", "/"):
        return tree._replace(children=tuple(map(as_fraction, tree.children)))
    above, below = _factors(tree)
    return gp.Tree("/", (_product(above), _product(below))) if below else _product(above)


def _product(factors: list[gp.Tree]) -> gp.Tree:
    return reduce(lambda a, b: gp.Tree("*", (a, b)), factors)


def _factors(tree: gp.Tree) -> tuple[list[gp.Tree], list[gp.Tree]]:
    """Those above the line, and those below it."""
    if tree.name not in ("*", "/"):
        return [as_fraction(tree)], []
    (above, below), right = map(_factors, tree.children)
    more_above, more_below = right if tree.name == "*" else right[::-1]
    return above + more_above, below + more_below


class _Builder:
    def __init__(self, language: FeatureLanguage) -> None:
        self._language, self._sample = language, language.sample
        self.table = Table.inputs(len(self._sample.table))
        self.zero = 0.0 * self.table.missing[0]

    def build(self, tree: gp.Tree) -> Built:
        name, children = tree.name, tree.children
        if not children:
            return self._leaf(name)
        if name in ("below", "above", "is"):
            leaf, constant = children[::-1] if name == "above" else children
            return self._test(name, leaf.name, constant.value or 0.0)
        a, *rest = map(self.build, children)
        if name == "missing":
            return Built(a.missing, 0.0, a.text.joined("is", Infix("missing")))
        [b] = rest
        if is_level(name):
            pairs = a.value * (max(b.n_levels, 1) + 1) + b.value
            [keys] = Interpreter(self.table, [pairs])(*split_missing(self._sample.table))
            known = Levels.of(keys[0], self._language.distinct).values
            return Built(_coded(pairs, known), 0.0, a.text.joined("&", b.text), len(known))
        if name in ("and", "or"):
            value = (np.minimum if name == "and" else np.maximum)(a.value, b.value)
            return Built(value, 0.0, a.text.joined(name, b.text))
        return self._arithmetic(name, a, b)

    def _arithmetic(self, name: str, a: Built, b: Built) -> Built:
        missing = np.maximum(a.missing + self.zero, b.missing)
        if name == "days":
            text = Infix.call("days", a.text.joined("-", b.text))
            return Built((a.value - b.value) / DAY, missing, text)
        if name == "/":  # A division by zero is a missing value.
            zero = abs(b.value) < 1 / LARGEST
            value = a.value / np.where(zero, 1.0, b.value)
            missing = np.where(zero, 1.0, missing)
        else:
            value = _ARITHMETIC[name](a.value, b.value)
        return Built(_bounded(value), missing, a.text.joined(name.replace("where", "*"), b.text))

    def _leaf(self, name: str) -> Built:
        feature = feature_of(name)
        text, cells = (
            Infix.feature(self._sample.schema, feature),
            _bounded(self.table.read([feature], 0.0)),
        )
        if not is_level(name):
            return Built(cells, self.table.missing[feature], text)
        known = self._language.levels[feature].values
        code = np.where(self.table.missing[feature] > 0, 0.0, _coded(cells, known))
        return Built(code, 0.0, text, len(known))

    def _test(self, name: str, leaf: str, quantile: float) -> Built:
        """It is false for a missing cell."""
        feature, language, column = feature_of(leaf), self._language, self._leaf(leaf)
        if name == "is":
            code = language.code(feature, quantile)
            names = self._sample.schema.levels[feature] or ()
            level = Infix(repr(names[int(language.levels[feature].values[code - 1])]))
            return Built(
                np.where(column.value == code, 1.0, 0.0), 0.0, column.text.joined("==", level)
            )
        # x > c is -x < -c. The roundest c that parts the same rows is short, and no row's secret.
        sign = 1 if name == "below" else -1
        cell, cells = (
            sign * language.threshold(feature, quantile),
            sign * language.ascending[feature],
        )
        limit = _roundest(cells[cells < cell].max(initial=cell - abs(cell) - 1), cell)
        value = np.where(sign * column.value < limit, 1 - column.missing, 0.0)
        shown = Infix(f"{sign * limit + 0.0:.15g}")
        return Built(value, 0.0, column.text.joined("<" if sign > 0 else ">", shown))


def _bounded(value: Any) -> Any:
    return np.minimum(np.maximum(value, -LARGEST), LARGEST)


def _coded(value: Value, known: np.ndarray) -> Any:
    """1 where the nearest whole number is the first of the `known` ones, and so on; else 0."""
    knots = np.unique(np.concatenate([[0], known - 1, known, known + 1]))
    codes = np.isin(knots, known) * (known.searchsorted(knots) + 1)
    return labelled(interpolate(np.floor(value + 0.5), [knots], [codes]), "code")


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits between the two, and neither of them if there is room.

    A slope may be taken one float below a cell, and the rule must hold there as it does on it.
    """
    if low < 0 < high:
        return 0.0
    first = -math.floor(math.log10(max(abs(low), abs(high))))
    nearest = (round(float(low + high) / 2, digits) for digits in range(first, first + 15))
    return next((number for number in nearest if low < number < high), high)
