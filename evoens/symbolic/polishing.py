"""Making a formula that fits well also read well: fewer parts, and rounder numbers.

Changes are judged by a *cost*, which is the formula's description length in nats: rows / 2 times
the logarithm of its mean squared error, plus 1 for each node. A function such as exp or sin costs
`SURCHARGE` more. An error below `EXACT` times y's variance is only rounding, and gains no more.

A formula in normal form is a `Node` named "sum", whose children are "term"s. A term is its
coefficient, `value`, times its "power" children. A power raises its one child to the exponent
`value`. That child is a sum, a function of sums, or a "variable" whose `value` is its column.
`nodes()` gives children before their parent, and `holds_number` is true for a term or a power.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from evoens.model.formula import Node
from evoens.symbolic import kernels
from evoens.symbolic.formulas import OPERATIONS
from evoens.symbolic.search import EXACT, SURCHARGE, TRANSCENDENTAL
from evoens.symbolic.tuning import TuningRows, tune_constants
from evoens.symbolic.variables import ScaledTable

_STEPS = 12  # Tuning steps after each change of a formula.
# Costs are in nats. A cost of z^2 / 2 pays for moving a number by z standard errors.
_NUMBER_COST = 4.5  # Of writing a number that could be left out, or an exponent that is not round.
_ROUNDING_COST = 2.0  # What dropping a number's last digits may add.
_MOST_LOST = 0.1  # One rounding's highest cost per row. Otherwise a few rows would allow anything.


class Polisher:
    """Prunes and rounds formulas, judging them on some `rows` of `table`.

    Once `expired()` is true, formulas are still tuned, but no longer changed.
    """

    def __init__(self, table: ScaledTable, rows: np.ndarray, expired: Callable[[], bool]) -> None:
        # The rows' total weight counts as their number.
        self._rows, self._weight = table.rows(rows), table.weights[rows].sum()
        self._simplify, self._expired = table.algebra.simplify, expired
        self._floor = EXACT * self._rows.variance

    def prune(self, formula: Node) -> tuple[Node, float]:
        """Simplify the formula greedily, for as long as that lowers its cost. Each variant's
        numbers are tuned before it is judged. Returns the result and its cost."""
        best, lowest = self._tune_and_cost(formula)
        tried = 0  # Variants that have failed are tried again only after the other variants.
        while True:
            variants = [] if self._expired() else list(_simplifications(best))
            for turn in range(tried, tried + len(variants)):
                rival, cost = self._tune_and_cost(self._simplify(variants[turn % len(variants)]))
                if cost < lowest:
                    best, lowest, tried = rival, cost, turn % len(variants)
                    break
            else:
                return best, lowest

    def round_numbers(self, formula: Node, kind: str, known: float = np.inf) -> tuple[Node, float]:
        """Round the formula's coefficients if `kind` is "term", or its exponents if it is "power".

        First each number is tried as 0 or 1, which need not be written, and then with as few digits
        as the cost allows. After each trial, the numbers that are still free are tuned to make up
        for it.

        Also returns the mean squared error that the result should have. `known` is the formula's
        error before its variables changed units. If that is lower, trials are judged against it.
        """
        tuner = _Tuner(formula, self._rows)
        # These are masks over the formula's numbers. The `wanted` are rounded, and the `free` are
        # tuned: coefficients always, and exponents only if wanted. A rounded number is not free.
        wanted = tuner.kinds == kind
        free = tuner.free & (wanted | (tuner.kinds == "term"))
        values, error = tuner.tune(tuner.numbers, free)
        error = min(error, known)
        most = _MOST_LOST * self._weight
        for proposals, allowed in (_unwritten, _NUMBER_COST), (_roundings, _ROUNDING_COST):
            for position in np.flatnonzero(free & wanted):
                others = free & (np.arange(len(free)) != position)
                for value in () if self._expired() else proposals(values[position]):
                    trial = values.copy()
                    trial[position] = value
                    trial, new_error = tuner.tune(trial, others)
                    if self._error_cost(new_error) - self._error_cost(error) <= min(allowed, most):
                        values, error, free = trial, new_error, others
                        break
        return _with_values(formula, iter(values.tolist())), error

    def _tune_and_cost(self, formula: Node) -> tuple[Node, float]:
        """The formula with its numbers tuned, and its cost."""
        tuner = _Tuner(formula, self._rows)
        values, error = tuner.tune(tuner.numbers, tuner.free | (tuner.kinds == "term"))
        exponents = np.count_nonzero(tuner.free & (tuner.kinds == "power"))
        size = formula.size + SURCHARGE * sum(n.name in TRANSCENDENTAL for n in formula.nodes())
        cost = self._error_cost(error) + size + _NUMBER_COST * exponents
        return _with_values(formula, iter(values.tolist())), cost

    def _error_cost(self, error: float) -> float:
        return self._weight / 2 * math.log(error + self._floor)


class _Tuner:
    """Tunes the numbers of one formula in normal form.

    It translates the formula to a postfix tree for `tune_constants`, with one constant for each
    coefficient and each exponent.

    `numbers` has their values, `kinds` is "term" for a coefficient and "power" for an exponent, and
    `free` marks those that are not yet round.
    """

    def __init__(self, formula: Node, rows: TuningRows) -> None:
        steps: list[tuple[int, int]] = []  # Each has an arity and an operation.
        for node in formula.nodes():
            n_children = len(node.children)
            if node.name == "variable":  # The operation COLUMN + 2 c reads column c.
                steps.append((0, kernels.COLUMN + 2 * int(node.value)))
            elif node.name == "sum" and n_children:
                steps += [(2, kernels.ADD)] * (n_children - 1)
            elif node.name == "sum":  # A column less itself is 0.
                steps += [(0, kernels.COLUMN), (0, kernels.COLUMN), (2, kernels.SUB)]
            elif node.holds_number:
                # The number follows the children: 3 a b is `a b 3 MUL MUL`, and a**2 is `a 2 POW`.
                is_product = node.name == "term" or node.value == 1
                steps += [(0, kernels.CONSTANT)]
                steps += [(2, kernels.MUL if is_product else kernels.POW)] * n_children
            else:
                steps.append((n_children, OPERATIONS[node.name]))
        arity, operations = np.array(steps).T.copy()
        self._opcodes, self._rows = (arity, operations), rows
        numbered = [node for node in formula.nodes() if node.holds_number]
        self.numbers = np.array([node.value for node in numbered])
        self.kinds = np.array([node.name for node in numbered], str)
        self.free = np.array([_is_free(node) for node in numbered], bool)
        self._constants = np.flatnonzero(operations == kernels.CONSTANT)

    def tune(self, numbers: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, float]:
        """Tune those of the `numbers` where `free` is true. Returns all the numbers, and the mean
        squared error."""
        size = len(self._opcodes[0])
        # Each step has a value, and a lower and an upper limit. Equal limits hold the value fixed.
        values, limits = np.zeros(size), np.zeros((2, size))
        values[self._constants] = numbers
        limits[:, self._constants[free]] = [[-np.inf], [np.inf]]
        tree = kernels.numbered(values, np.array([0, size]))  # One tree, of all the steps.
        result = tune_constants(self._opcodes, tree, limits, self._rows, _STEPS, scaled=False)
        return result.values[self._constants], float(result.losses[0])


def _is_free(node: Node) -> bool:
    """Whether the node's number is still open to tuning: a coefficient other than 1 and -1, or an
    exponent that is no multiple of a half or a third."""
    if node.name == "term":
        return abs(node.value) != 1
    return node.value * 2 % 1 != 0 and node.value * 3 % 1 != 0


def _with_values(node: Node, values: Iterator[float]) -> Node:
    """The formula with new coefficients and exponents, in the order of `Node.nodes`."""
    children = tuple(_with_values(child, values) for child in node.children)
    return Node(node.name, children, next(values) if node.holds_number else node.value)


def _unwritten(value: float) -> Iterator[float]:
    """Replacements for `value` that need not be written: 0, and 1 or -1 if that is near."""
    yield 0.0
    if 0.5 < abs(value) < 2:
        yield math.copysign(1, value)


def _roundings(value: float) -> Iterator[float]:
    """`value` rounded to one significant digit, then to two, and so on."""
    for digits in count():
        yield (rounded := float(f"{value:.{digits}e}"))
        if rounded == value or not math.isfinite(value):
            return


def _simplifications(node: Node) -> Iterator[Node]:
    """Every formula that is one step simpler: it lacks one term or factor, has one exponent
    rounded, or has one bracket expanded."""
    children = node.children
    if node.name == "term" or (node.name == "sum" and len(children) > 1):
        for position in reversed(range(len(children))):
            yield replace(node, children=_splice(children, position))
    for position, power in enumerate(children if node.name == "term" else ()):
        if power.value == 1 and power.children[0].name == "sum":
            others = _splice(children, position)
            terms = power.children[0].children
            expanded = (Node("term", others + t.children, node.value * t.value) for t in terms)
            yield Node("sum", tuple(expanded))
    if node.name == "power" and _is_free(node):
        for value in dict.fromkeys(round(node.value * parts) / parts for parts in (1, 2, 3)):
            yield replace(node, value=value)
    elif node.name == "power" and node.value > 1 and children[0].name == "variable":
        yield replace(node, value=1.0)  # A variable of 0s and 1s equals its own powers.
    for position, child in enumerate(children):
        for other in _simplifications(child):
            yield replace(node, children=_splice(children, position, other))


def _splice(nodes: Sequence[Node], position: int, *others: Node) -> tuple[Node, ...]:
    """`nodes`, with `others` in place of the node at `position`."""
    return *nodes[:position], *others, *nodes[position + 1 :]
