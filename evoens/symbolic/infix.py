"""Writing formulas in the usual infix notation, with no more brackets than are needed.

A formula in normal form is a `Node` named "sum", whose children are "term"s. A term is its
coefficient, `value`, times its "power" children. A power raises its one child, the base, to the
exponent `value`. A base is a sum, a function of sums, or a "variable" whose `value` is its number.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from evoens.data.schema import Schema
from evoens.model.formula import Node

# Operators, from the loosest binding to the tightest. Evolved features use the first four levels.
_LEVELS = "or", "and", "&", "< > == is", "+ -", "* /", "**"
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ASSOCIATIVE = ("or", "and", "&", "+", "*")


class Infix(NamedTuple):
    """The `text` of an expression, and the `precedence` of its outermost operator, which says when
    the text needs brackets. A name, a number or a call never needs any."""

    text: str
    precedence: int = len(_LEVELS)

    @classmethod
    def name(cls, name: str) -> "Infix":
        """A user's name for a column. Unless it is one word, it stands in backticks, so that it
        cannot be read as a formula."""
        if name.isidentifier() and name not in _PRECEDENCE:
            return cls(name)
        shown = name if name.isprintable() else repr(name)[1:-1]
        return cls("`" + shown.replace("`", "``") + "`")

    @classmethod
    def number(cls, value: float) -> "Infix":
        """A number with all its significant digits, in plain or scientific notation, whichever is
        shorter."""
        plain = repr(float(value)).removesuffix(".0")
        return cls(min(plain, np.format_float_scientific(value, trim="-"), key=len))

    @classmethod
    def feature(cls, schema: Schema, feature: int) -> "Infix":
        """The name of a feature's column; for a part of a time, a call such as
        `season_sine(day)`."""
        # `sources` has each feature's column. `part` is, say, "weekday", or "" for a plain column.
        name = cls.name(schema.column_name(int(schema.sources[feature])))
        part = schema.part(feature)
        return name if part in ("", "date") else cls.call(part.replace(" ", "_"), name)

    @classmethod
    def call(cls, function: str, *arguments: "Infix") -> "Infix":
        return cls(f"{function}({', '.join(argument.text for argument in arguments)})")

    def raised(self, exponent: float) -> "Infix":
        """This expression to a positive power. An exponent of 0.5 is written as `sqrt`."""
        if exponent in (0.5, 1):
            return self if exponent == 1 else Infix.call("sqrt", self)
        is_third = exponent % 1 and exponent * 3 % 1 == 0  # It is written as, say, x**(2/3).
        shown = f"({exponent * 3:.0f}/3)" if is_third else Infix.number(exponent).text
        return Infix(f"{self._within(len(_LEVELS))}**{shown}", _PRECEDENCE["**"])

    def joined(self, operator: str, right: "Infix") -> "Infix":
        level = _PRECEDENCE[operator]
        left = self._within(level)
        # On the right, an equal level needs brackets too, as in a - (b + c), unless the operator is
        # associative.
        other = right._within(level + (operator not in _ASSOCIATIVE))
        return Infix(f"{left} {operator} {other}", level)

    def _within(self, level: int) -> str:
        """The text, in brackets if its operator binds more loosely than `level`."""
        return f"({self.text})" if self.precedence < level else self.text


def write_formula(formula: Node, variables: Sequence[str]) -> str:
    """The text of a formula in normal form. `variables` has the text of each variable."""

    def of_sum(node: Node) -> Infix:
        if not node.children:
            return Infix.number(0.0)
        # Positive terms come first, so that the text seldom starts with a minus.
        first, *rest = sorted(map(_flip_signs, node.children), key=lambda term: term.value < 0)
        text = of_term(first)
        if first.value < 0:
            text = Infix(f"-{text.text}", min(text.precedence, _PRECEDENCE["*"]))
        for term in rest:
            text = text.joined("-" if term.value < 0 else "+", of_term(term))
        return text

    def of_term(node: Node) -> Infix:
        """A term without its sign, as a fraction if it has negative exponents."""
        # Several square roots of variables are joined: sqrt(a) / sqrt(b) becomes sqrt(a / b).
        roots = [p for p in node.children if abs(p.value) == 0.5 and not p.children[0].children]
        roots = roots if len(roots) > 1 else []
        above = [of_power(p) for p in node.children if p.value > 0 and p not in roots]
        below = [of_power(p) for p in node.children if p.value < 0 and p not in roots]
        if roots:
            squares = tuple(replace(power, value=2 * power.value) for power in roots)
            above.append(of_term(Node("term", squares, 1.0)).raised(0.5))
        if abs(node.value) != 1 or not above:
            above.insert(0, Infix.number(abs(node.value)))
        return _product(above).joined("/", _product(below)) if below else _product(above)

    def of_power(node: Node) -> Infix:
        """A power without its exponent's sign, which `of_term` shows by dividing."""
        [base] = node.children
        if base.name == "variable":
            text = Infix(variables[int(base.value)])
        elif base.name == "sum":
            text = of_sum(base)
        else:
            text = Infix.call(base.name, *map(of_sum, base.children))
        return text.raised(abs(node.value))

    return of_sum(formula).text


def _flip_signs(term: Node) -> Node:
    """The same term with the signs flipped in a bracket, where that saves a minus: -x * (1 - z)
    becomes x * (z - 1)."""
    powers, coefficient = list(term.children), term.value
    for position, power in enumerate(powers):
        [base] = power.children
        # Only a bracket with an odd exponent passes its sign on to the coefficient.
        if base.name == "sum" and power.value % 2 == 1:
            minuses = [t.value < 0 for t in base.children]
            if all(minuses) or (any(minuses) and coefficient < 0):
                turned = tuple(replace(t, value=-t.value) for t in base.children)
                powers[position] = replace(power, children=(Node("sum", turned),))
                coefficient = -coefficient
    return Node("term", tuple(powers), coefficient)


def _product(factors: Sequence[Infix]) -> Infix:
    return reduce(lambda left, right: left.joined("*", right), factors)
