"""From a formula that fits to one that reads well: fewer parts, and rounder numbers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from evoens.model.formula import Node
from evoens.symbolic import kernels
from evoens.symbolic.algebra import Algebra
from evoens.symbolic.fitness import EXACT, SURCHARGE, TRANSCENDENTAL
from evoens.symbolic.formulas import OPERATIONS
from evoens.symbolic.tuning import Rows, tuned

_STEPS = 12
# A formula's cost is its description length, in nats: that of its errors, and that of its parts.
_NODE_COST = 1.0
_EXPONENT_COST = 4.0  # Of one that is not round.
_ROUNDING_COST = 2.0  # What a rounder number may add: a move by two standard errors.
_VANISHING_COST = 4.5  # The same for a number that is then not written: three standard errors.
_MOST_LOST = 0.1  # For each row. On very few rows, those two would allow any number.


class Polisher:
    """For `rows` that count as `n_rows` of evidence. Once `expired()`, it only tunes."""

    def __init__(self, rows: Rows, n_rows: float, expired: Callable[[], bool]) -> None:
        self._expired = expired
        self._rows, self._n_rows, self._floor = rows, n_rows, EXACT * rows.variance

    def pruned(self, formula: Node, algebra: Algebra, waves: bool) -> tuple[Node, float]:
        """The formula, tuned, after each simplification that lowers its cost; and that cost.

        With both `waves` allowed, a sine may become a cosine, and the reverse.
        """
        best, lowest = self._judged(formula)
        tried = 0  # Those that have failed are tried again only after the others.
        while True:
            variants = [] if self._expired() else list(_simpler(best, waves))
            for turn in range(tried, tried + len(variants)):
                rival, cost = self._judged(algebra.simplified(variants[turn % len(variants)]))
                if cost < lowest:
                    best, lowest, tried = rival, cost, turn % len(variants)
                    break
            else:
                return best, lowest

    def rounded(self, formula: Node, kind: str, known: float = np.inf) -> tuple[Node, float]:
        """With the fewest digits in each number of the nodes of that `kind`, one after the other.
        The coefficients that are not yet rounded make up for it.

        Also gives the error that it should have. That is no higher, but for the rounding, than one
        that the formula is `known` to have in other units.
        """
        program = _Program(formula, self._rows)
        numbered = [node for node in formula.nodes() if node.is_numbered]
        free = np.array([_is_free(node) and node.name in ("term", kind) for node in numbered], bool)
        values, error = program.fitted(np.array([node.value for node in numbered]), free)
        error = min(error, known)
        wanted = np.array([node.name == kind for node in numbered], bool)
        for candidates, allowed in (_unwritten, _VANISHING_COST), (_roundings, _ROUNDING_COST):
            for position in np.flatnonzero(free & wanted):
                others = free & (np.arange(len(free)) != position)
                for value in () if self._expired() else candidates(values[position]):
                    trial = values.copy()
                    trial[position] = value
                    trial, own = program.fitted(trial, others)
                    if self._cost(own) - self._cost(error) <= min(
                        allowed, _MOST_LOST * self._n_rows
                    ):
                        values, error, free = trial, own, others
                        break
        return _with_values(formula, iter(values.tolist())), error

    def _judged(self, formula: Node) -> tuple[Node, float]:
        numbered = [node for node in formula.nodes() if node.is_numbered]
        free = np.array([node.name == "term" or _is_free(node) for node in numbered], bool)
        start = np.array([node.value for node in numbered])
        values, error = _Program(formula, self._rows).fitted(start, free)
        exponents = sum(node.name == "power" and _is_free(node) for node in numbered)
        size = formula.size + SURCHARGE * sum(n.name in TRANSCENDENTAL for n in formula.nodes())
        cost = self._cost(error) + _NODE_COST * size + _EXPONENT_COST * exponents
        return _with_values(formula, iter(values.tolist())), cost

    def _cost(self, error: float) -> float:
        return self._n_rows / 2 * math.log(error + self._floor)


class _Program:
    """A formula as the kernel takes it, with one constant for each of its numbered nodes."""

    def __init__(self, formula: Node, rows: Rows) -> None:
        steps: list[tuple[int, int]] = []  # Each has an arity and an operation.
        for node in formula.nodes():
            n_children = len(node.children)
            if node.name == "variable":
                steps.append((0, kernels.COLUMN + 2 * int(node.value)))
            elif node.name == "sum" and n_children:
                steps += [(2, kernels.ADD)] * (n_children - 1)
            elif node.name == "sum":  # A column less itself is 0.
                steps += [(0, kernels.COLUMN), (0, kernels.COLUMN), (2, kernels.SUB)]
            elif node.is_numbered:
                is_product = node.name == "term" or node.value == 1
                steps += [(0, kernels.CONSTANT)]
                steps += [(2, kernels.MUL if is_product else kernels.POW)] * n_children
            else:
                steps.append((n_children, OPERATIONS[node.name]))
        arity, operations = np.array(steps).T.copy()
        self._language, self._rows = (arity, operations), rows
        self._constants = np.flatnonzero(operations == kernels.CONSTANT)

    def fitted(self, numbers: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, float]:
        """The numbers after tuning the `free` ones, and their mean squared error."""
        size = len(self._language[0])
        values, limits = np.zeros(size), np.zeros((2, size))
        values[self._constants] = numbers
        limits[:, self._constants[free]] = [[-np.inf], [np.inf]]
        tree = kernels.numbered(values, np.array([0, size]))
        result = tuned(self._language, tree, limits, self._rows, _STEPS, _STEPS)
        return result.values[self._constants], float(result.losses[0])


def _is_free(node: Node) -> bool:
    """Whether it is a coefficient that is written, or an exponent but a half, third or whole."""
    if node.name == "term":
        return abs(node.value) != 1
    return node.value * 2 % 1 != 0 and node.value * 3 % 1 != 0


def _with_values(node: Node, values: Iterator[float]) -> Node:
    children = tuple(_with_values(child, values) for child in node.children)
    return Node(node.name, children, next(values) if node.is_numbered else node.value)


def _unwritten(value: float) -> Iterator[float]:
    yield 0.0
    if 0.5 < abs(value) < 2:
        yield math.copysign(1, value)


def _roundings(value: float) -> Iterator[float]:
    """Ever closer numbers, with ever more digits."""
    for digits in count():
        yield (rounded := float(f"{value:.{digits}e}"))
        if rounded == value or not math.isfinite(value):
            return


def _simpler(node: Node, waves: bool) -> Iterator[Node]:
    """The formulas without one term or factor, with one exponent round, or one bracket expanded."""
    children = node.children
    if node.name == "term" or (node.name == "sum" and len(children) > 1):
        for position in reversed(range(len(children))):
            yield replace(node, children=_spliced(children, position))
    for position, power in enumerate(children if node.name == "term" else ()):
        if power.value == 1 and power.children[0].name == "sum":
            others = _spliced(children, position)
            terms = power.children[0].children
            expanded = (Node("term", others + t.children, node.value * t.value) for t in terms)
            yield Node("sum", tuple(expanded))
    if node.name == "power" and _is_free(node):
        for value in dict.fromkeys(round(node.value * parts) / parts for parts in (1, 2, 3)):
            yield replace(node, value=value)
    elif node.name == "power" and node.value > 1 and children[0].name == "variable":
        yield replace(node, value=1.0)  # An indicator is its own square.
    if waves and node.name in ("sin", "cos") and len(terms := children[0].children) > 1:
        # A phase of a quarter turn makes one the other.
        yield Node("cos" if node.name == "sin" else "sin", (Node("sum", terms[:-1]),))
    for position, child in enumerate(children):
        for other in _simpler(child, waves):
            yield replace(node, children=_spliced(children, position, other))


def _spliced(nodes: Sequence[Node], position: int, *others: Node) -> tuple[Node, ...]:
    return *nodes[:position], *others, *nodes[position + 1 :]
