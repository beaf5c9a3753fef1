"""Simplifying formulas, and proving them finite.

A formula is a `Node` named "sum". Its children are "term"s, each a coefficient times some "power"s.
The base of a power is a variable, a function of sums, or another sum. So x * x + 2 * x**2 becomes a
sum of the one term 3 * x**2.

`Node(name, children, value)` keeps in `value` a term's coefficient, a power's exponent, or a
variable's position. A power's one child is its base. A constant is a term without children, and 0
is a sum without terms. Nodes can be hashed and sorted. `FUNCTIONS` are those of `formulas.py`.
The node below(a, b) is 1 if a < b and else 0, and if(c, a, b) is a if c != 0 and else b.

Unless it says otherwise, every function here takes and returns sums. A sum inside a product has one
coefficient of 1 or -1, so that no constant is redundant.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from evoens import gp
from evoens.model.formula import NUMPY_FUNCTIONS, Node

Powers = dict[Node, float]  # The exponent of each base.

# `is_finite` gives up beyond this many unproven boxes, or rounds of halving: a pole is too close.
_MAX_BOXES, _MAX_CUTS = 4096, 40


def number(value: float) -> Node:
    """The formula that is just this constant."""
    return _monomial(value, {})


def variable(position: int) -> Node:
    """The formula that is just the variable at `position`."""
    return _monomial(1.0, {Node("variable", (), position): 1.0})


def add_terms(terms: Iterable[Node]) -> Node:
    """The sum of "term" nodes, with like terms merged, zeros dropped, and any constant last."""
    coefficients: dict[tuple[Node, ...], float] = defaultdict(float)
    for term in terms:
        coefficients[term.children] += term.value
    order = sorted(coefficients, key=lambda powers: (not powers, powers))
    return Node("sum", tuple(Node("term", p, coefficients[p]) for p in order if coefficients[p]))


def multiply(*factors: Node) -> Node:
    """The product of formulas. Powers of one base are merged, but sums are not multiplied out."""
    coefficient, powers = 1.0, defaultdict[Node, float](float)
    for factor, bases in map(_factorise, factors):
        coefficient *= factor
        for base, exponent in bases.items():
            powers[base] += exponent
    return _monomial(coefficient, powers)


class Algebra:
    """The simplifications that depend on signs, such as sqrt(x**2) = x.

    The variables at the positions `positive` are known never to be negative.
    """

    def __init__(self, positive: Container[int] = ()) -> None:
        self._positive = positive

    def of_tree(self, tree: gp.Tree, variables: Mapping[str, Node]) -> Node:
        """The normal form of a tree of `FUNCTIONS`. `variables` gives the formula for each
        variable's name. If a variable's leaf has a value, that value is its coefficient."""

        def combine(node: gp.Tree, arguments: list[Node]) -> Node:
            if arguments:
                return self.apply(node.name, arguments)
            factor = number(1.0 if node.value is None else node.value)
            return multiply(factor, variables.get(node.name, number(1.0)))

        return tree.fold(combine)

    def simplify(self, node: Node, variables: Sequence[Node] = ()) -> Node:
        """The normal form of any node. If `variables` are given, those formulas replace the node's
        variables, by position."""
        parts = [self.simplify(child, variables) for child in node.children]
        match node.name:
            case "variable":
                return variables[int(node.value)] if variables else variable(int(node.value))
            case "sum":
                return add_terms(term for part in parts for term in part.children)
            case "term":
                return multiply(number(node.value), *parts)
            case "power":
                return self.power(parts[0], node.value)
        return self.apply(node.name, parts)

    def apply(self, name: str, arguments: Sequence[Node]) -> Node:
        """The normal form of the function `name`, one of `FUNCTIONS`, of these `arguments`."""
        first, last = arguments[0], arguments[-1]
        match name:
            case "add":
                return add_terms([*first.children, *last.children])
            case "sub":
                return add_terms([*first.children, *multiply(number(-1.0), last).children])
            case "mul":
                return multiply(first, last)
            case "div":
                return multiply(first, self.power(last, -1.0))
            case "square" | "sqrt":
                return self.power(first, 2.0 if name == "square" else 0.5)
            case "pow" if _is_number(last):
                return self.power(first, _factorise(last)[0])
            case "pow":
                return self.apply("exp", [multiply(last, self.apply("log", [first]))])
        # Any other function stays a call, unless its arguments are numbers or a rule below fits.
        if all(map(_is_number, arguments)):
            return number(float(NUMPY_FUNCTIONS[name](*(_factorise(one)[0] for one in arguments))))
        for term in first.children if name == "exp" else ():
            if _is_multiple_of(term, "log"):
                [inner] = term.children[0].children[0].children  # exp(p log a + b) = a ** p exp(b)
                rest = add_terms(other for other in first.children if other is not term)
                return multiply(self.power(inner, term.value), self.apply("exp", [rest]))
        if name in ("sin", "cos") and first.children[0].value < 0:  # sin(-x) is -sin(x).
            turned = self.apply(name, [multiply(number(-1.0), first)])
            return multiply(number(-1.0 if name == "sin" else 1.0), turned)
        return _monomial(1.0, {Node(name, tuple(arguments)): 1.0})

    def power(self, base: Node, exponent: float) -> Node:
        """`base` to the `exponent`. A fractional exponent is spread over the factors of a product
        only if their signs allow it: sqrt(a * b) is not sqrt(a) * sqrt(b) if both may be negative.
        """
        coefficient, powers = _factorise(base)
        # The product stays in one bracket if its coefficient is negative, if it hides a sign in an
        # even power (sqrt(x**2) is not x), or if several of its factors may be negative.
        squared = any(p % 2 == 0 and self._is_signed(factor) for factor, p in powers.items())
        if exponent % 1 and (coefficient < 0 or squared or len(self._signed_factors(powers)) > 1):
            powers = {_monomial(float(np.sign(coefficient)), powers): 1.0}
            coefficient = abs(coefficient)
        powers = {factor: p * exponent for factor, p in powers.items()}
        return _monomial(float(np.power(coefficient, exponent)), powers)

    def _is_signed(self, base: Node) -> bool:
        """Whether the base of a power may be negative."""
        if base.name == "variable":
            return int(base.value) not in self._positive
        if base.name == "sum":
            return any(t.value < 0 or self._signed_factors(_powers(t)) for t in base.children)
        return base.name not in ("exp", "abs", "below")

    def _signed_factors(self, powers: Powers) -> list[Node]:
        """The bases of the powers that may be negative: a signed base with an odd exponent."""
        return [base for base, p in powers.items() if p % 2 == 1 and self._is_signed(base)]


def _is_number(node: Node) -> bool:
    return not any(term.children for term in node.children)


def _powers(term: Node) -> Powers:
    return {power.children[0]: power.value for power in term.children}


def _is_multiple_of(term: Node, name: str) -> bool:
    """Whether the term is a coefficient times one node of that name, such as 2 * log(x)."""
    return [(base.name, exponent) for base, exponent in _powers(term).items()] == [(name, 1)]


def _factorise(node: Node) -> tuple[float, Powers]:
    """A sum as a coefficient times powers. A sum of several terms becomes the base of one power."""
    terms = node.children
    if len(terms) < 2:
        return (terms[0].value, _powers(terms[0])) if terms else (0.0, {})
    # Factor out the coefficient that people leave unwritten: x - 2005, but 1 - 0.3 * x**2.
    # Take the first term's if that term is linear or there is no constant, and else the constant.
    is_linear = _is_multiple_of(terms[0], "variable")
    lead = abs(terms[0 if is_linear or terms[-1].children else -1].value)
    return lead, {add_terms(Node("term", term.children, term.value / lead) for term in terms): 1.0}


def _monomial(coefficient: float, powers: Mapping[Node, float]) -> Node:
    """The formula that is `coefficient` times `powers`.

    Exponentials are merged into one, and a constant in its argument moves to the coefficient.
    """
    # exp(a)**p * exp(b)**q is exp(p a + q b), and this is its argument.
    argument = add_terms(
        Node("term", term.children, p * term.value)
        for base, p in powers.items()
        if base.name == "exp"
        for term in base.children[0].children
    )
    powers = {base: p for base, p in powers.items() if p and base.name != "exp"}
    if varying := tuple(term for term in argument.children if term.children):
        powers[Node("exp", (Node("sum", varying),))] = 1.0
    coefficient *= float(np.exp(sum(term.value for term in argument.children if not term.children)))
    # A number times one bracket is expanded.
    if list(powers.values()) == [1] and (base := next(iter(powers))).name == "sum":
        return add_terms(Node("term", t.children, coefficient * t.value) for t in base.children)
    order = sorted(powers, key=lambda base: (base.name != "variable", base))
    factors = tuple(Node("power", (base,), powers[base]) for base in order)
    return add_terms([Node("term", factors, coefficient)])


@np.errstate(all="ignore")
def is_finite(formula: Node, box: np.ndarray) -> bool:
    """Whether `formula` is proven finite for all variables within `box`, which is (variables, 2).

    Interval arithmetic overestimates a range where a variable occurs twice. So each box without a
    proof is halved, along one variable after the other, and its halves are tried again.
    """
    # `used` lists the formula's variables. `boxes` (variables, 2, boxes) has the unproven boxes,
    # with each variable's lower end at index 0 of the middle axis, and its upper end at 1.
    used, boxes = formula.positions, box[:, :, None]
    for cut in range(_MAX_CUTS):
        boxes = boxes[..., ~np.isfinite(_bounds(formula, boxes)).all(axis=0)]
        if not used or not 0 < boxes.shape[2] <= _MAX_BOXES:
            break
        variable, lower, upper = used[cut % len(used)], boxes.copy(), boxes.copy()
        lower[variable, 1] = upper[variable, 0] = boxes[variable].mean(axis=0)
        boxes = np.concatenate([lower, upper], axis=2)
    return not boxes.shape[2]


def _bounds(node: Node, boxes: np.ndarray) -> np.ndarray:
    """Bounds (2, boxes) on the node's value within each of `boxes` (variables, 2, boxes). They are
    NaN where the node, or a part of it, may not be finite."""
    parts, zeros = [_bounds(child, boxes) for child in node.children], np.zeros(boxes.shape[1:])
    match node.name:
        case "variable":
            result = boxes[int(node.value)]
        case "sum":
            result = sum(parts, zeros)
        case "term":
            result = zeros + node.value
            for part in parts:  # A product's bounds are among the four products of the ends.
                result = _extremes(np.concatenate([result * part, result * part[::-1]]))
        case "power" | "abs":
            # A power and abs are monotone on either side of 0.
            ends = np.vstack([parts[0], np.clip(0.0, *parts[0])])
            result = _extremes(abs(ends) if node.name == "abs" else ends**node.value)
        case "sin" | "cos":  # The slope of a sine or cosine is at most 1.
            middle = parts[0].mean(axis=0)
            result = (NUMPY_FUNCTIONS[node.name](middle) + parts[0] - middle).clip(-1, 1)
        case "below":
            result = zeros + np.array([[0], [1]])
        case "if":
            result = _extremes(np.concatenate(parts[1:]))
        case _:  # exp, log, tanh, min and max rise with each argument.
            result = NUMPY_FUNCTIONS[node.name](*parts)
    return np.where(np.isfinite([result, *parts]).all(axis=(0, 1)), result, np.nan)


def _extremes(values: np.ndarray) -> np.ndarray:
    """The lowest and the highest of `values` (candidates, boxes), as bounds (2, boxes)."""
    return np.array([values.min(axis=0), values.max(axis=0)])
