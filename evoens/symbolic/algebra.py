"""Formulas in one normal form, in which like terms and like factors are merged.

Every function here takes and gives sums. A sum within a product has a coefficient of 1 or -1, so
that no two constants do the same.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from evoens import gp
from evoens.model.formula import ARRAYS, Node

Powers = dict[Node, float]


def number(value: float) -> Node:
    """A constant."""
    return _monomial(value, {})


def variable(position: int) -> Node:
    """A variable alone."""
    return _monomial(1.0, {Node("variable", (), position): 1.0})


def added(terms: Iterable[Node]) -> Node:
    """The sum of some terms. A constant comes last."""
    coefficients: dict[tuple[Node, ...], float] = defaultdict(float)
    for term in terms:
        coefficients[term.children] += term.value
    order = sorted(coefficients, key=lambda powers: (not powers, powers))
    return Node("sum", tuple(Node("term", p, coefficients[p]) for p in order if coefficients[p]))


def multiplied(*factors: Node) -> Node:
    """Their product. That of two sums is not expanded."""
    coefficient, powers = 1.0, defaultdict[Node, float](float)
    for own, bases in map(_factored, factors):
        coefficient *= own
        for base, exponent in bases.items():
            powers[base] += exponent
    return _monomial(coefficient, powers)


class Algebra:
    """For variables of which those at the positions `positive` are never negative."""

    def __init__(self, positive: Container[int] = ()) -> None:
        self._positive = positive

    def of_tree(self, tree: gp.Tree, variables: Mapping[str, Node]) -> Node:
        """A tree of `FUNCTIONS`. A variable that has a value is multiplied by it."""

        def combined(node: gp.Tree, arguments: list[Node]) -> Node:
            if arguments:
                return self.applied(node.name, arguments)
            factor = number(1.0 if node.value is None else node.value)
            return multiplied(factor, variables.get(node.name, number(1.0)))

        return tree.fold(combined)

    def simplified(self, node: Node, variables: Sequence[Node] = ()) -> Node:
        """The normal form of any node, perhaps with other formulas in place of its variables."""
        parts = [self.simplified(child, variables) for child in node.children]
        match node.name:
            case "variable":
                return variables[int(node.value)] if variables else variable(int(node.value))
            case "sum":
                return added(term for part in parts for term in part.children)
            case "term":
                return multiplied(number(node.value), *parts)
            case "power":
                return self.raised(parts[0], node.value)
        return self.applied(node.name, parts)

    def applied(self, name: str, arguments: Sequence[Node]) -> Node:
        """One of `FUNCTIONS`."""
        first, last = arguments[0], arguments[-1]
        match name:
            case "add":
                return added([*first.children, *last.children])
            case "sub":
                return added([*first.children, *multiplied(number(-1.0), last).children])
            case "mul":
                return multiplied(first, last)
            case "div":
                return multiplied(first, self.raised(last, -1.0))
            case "square" | "sqrt":
                return self.raised(first, 2.0 if name == "square" else 0.5)
            case "pow" if _is_number(last):
                return self.raised(first, _factored(last)[0])
            case "pow":
                return self.applied("exp", [multiplied(last, self.applied("log", [first]))])
        if all(map(_is_number, arguments)):
            return number(float(ARRAYS[name](*(_factored(own)[0] for own in arguments))))
        for term in first.children if name == "exp" else ():
            if [(base.name, own) for base, own in _powers(term).items()] == [("log", 1)]:
                [inner] = term.children[0].children[0].children  # exp(p log a + b) = a ** p exp(b)
                rest = added(own for own in first.children if own is not term)
                return multiplied(self.raised(inner, term.value), self.applied("exp", [rest]))
        if name in ("sin", "cos") and first.children[0].value < 0:
            turned = self.applied(name, [multiplied(number(-1.0), first)])
            return multiplied(number(-1.0 if name == "sin" else 1.0), turned)
        return _monomial(1.0, {Node(name, tuple(arguments)): 1.0})

    def raised(self, base: Node, exponent: float) -> Node:
        """A fractional power of a product is that of its factors only if their signs allow it."""
        coefficient, powers = _factored(base)
        squared = any(own % 2 == 0 and self._signed(factor) for factor, own in powers.items())
        if exponent % 1 and (coefficient < 0 or squared or len(self._doubtful(powers)) > 1):
            powers = {_monomial(float(np.sign(coefficient)), powers): 1.0}
            coefficient = abs(coefficient)
        powers = {factor: own * exponent for factor, own in powers.items()}
        return _monomial(float(np.power(coefficient, exponent)), powers)

    def _signed(self, base: Node) -> bool:
        """Whether it may be negative."""
        if base.name == "variable":
            return int(base.value) not in self._positive
        if base.name == "sum":
            return any(term.value < 0 or self._doubtful(_powers(term)) for term in base.children)
        return base.name not in ("exp", "abs", "below")

    def _doubtful(self, powers: Powers) -> list[Node]:
        """The bases of those that may be negative."""
        return [base for base, own in powers.items() if own % 2 == 1 and self._signed(base)]


def _is_number(node: Node) -> bool:
    return not any(term.children for term in node.children)


def _powers(term: Node) -> Powers:
    return {power.children[0]: power.value for power in term.children}


def _factored(node: Node) -> tuple[float, Powers]:
    """A sum as a coefficient times powers."""
    terms = node.children
    if len(terms) < 2:
        return (terms[0].value, _powers(terms[0])) if terms else (0.0, {})
    # People write x - 2005, but 1 - 0.3 * x**2.
    is_linear = [(base.name, own) for base, own in _powers(terms[0]).items()] == [("variable", 1)]
    lead = abs(terms[0 if is_linear or terms[-1].children else -1].value)
    return lead, {added(Node("term", term.children, term.value / lead) for term in terms): 1.0}


def _monomial(coefficient: float, powers: Mapping[Node, float]) -> Node:
    """The sum that is this one product. Its exponentials become one, without a constant term."""
    exponent = added(
        Node("term", term.children, own * term.value)
        for base, own in powers.items()
        if base.name == "exp"
        for term in base.children[0].children
    )
    powers = {base: own for base, own in powers.items() if own and base.name != "exp"}
    if varying := tuple(term for term in exponent.children if term.children):
        powers[Node("exp", (Node("sum", varying),))] = 1.0
    coefficient *= float(np.exp(sum(term.value for term in exponent.children if not term.children)))
    if list(powers.values()) == [1] and (base := next(iter(powers))).name == "sum":
        return added(Node("term", own.children, coefficient * own.value) for own in base.children)
    order = sorted(powers, key=lambda base: (base.name != "variable", base))
    factors = tuple(Node("power", (base,), powers[base]) for base in order)
    return added([Node("term", factors, coefficient)])
