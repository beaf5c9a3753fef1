"""From trees to the features of a model: their operations, and their text."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from evoens import gp
from evoens.data.times import DAY
from evoens.features.language import LARGEST, Language, Levels, feature_of, is_level
from evoens.features.search import Found
from evoens.model.featured import EvolvedFeatures
from evoens.model.interface import Operation
from evoens.operations.interpreter import Interpreter, split_missing
from evoens.operations.values import Table, Value, concatenate, interpolate, labelled
from evoens.symbolic.infix import Infix

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "where": np.multiply}


class Built(NamedTuple):
    """A tree's `value`, a flag for where it is `missing`, and its `text`. The value of a level is a
    code up to `n_levels`, or 0 for a level that is not stored."""

    value: Any
    missing: Any
    text: Infix
    n_levels: int = 0


def built(language: Language, found: Sequence[Found]) -> EvolvedFeatures:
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
    def __init__(self, language: Language) -> None:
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
