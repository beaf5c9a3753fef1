"""The fitted formula of a `SymbolicRegressor`: its expression tree, and the member that runs it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations import Table, Value

_MAX_FACTORS = 16  # Powers up to this exponent are written out as products.


@dataclass(frozen=True, order=True)
class Node:
    """A node of an expression tree. A formula is a "sum" of "term" nodes.

    A "term" is the coefficient `value` times its "power" children. A "power" raises its one child
    to the exponent `value`. That child is a "sum", a function (such as "exp") of sums, or a
    "variable", whose `value` is its position among the formula's variables.
    """

    name: str
    children: tuple["Node", ...] = ()
    value: float = 0.0

    def nodes(self) -> Iterator["Node"]:
        """Yield every node of the tree, children before their parent."""
        for child in self.children:
            yield from child.nodes()
        yield self

    @property
    def positions(self) -> list[int]:
        """The positions of the variables in the tree, ascending."""
        return sorted({int(node.value) for node in self.nodes() if node.name == "variable"})

    @property
    def holds_number(self) -> bool:
        """Whether `value` is a coefficient or an exponent."""
        return self.name in ("term", "power")

    @property
    def size(self) -> int:
        """The number of variables, numbers, operators and functions in the written formula."""
        symbols = 1
        if self.name == "sum":
            # There is a sign between each two terms. An empty sum is written as 0.
            symbols = len(self.children) - 1 if self.children else 1
        elif self.name == "term":
            # There is an operator between each two factors. A written coefficient adds itself and
            # an operator. A coefficient of 1 or -1 is written only as a numerator, or on its own.
            has_number = abs(self.value) != 1 or all(power.value < 0 for power in self.children)
            symbols = len(self.children) - 1 + 2 * has_number
        elif self.name == "power":
            symbols = {1: 0, 0.5: 1}.get(abs(self.value), 2)  # As in x, sqrt(x) and x ** 3.
        return symbols + sum(child.size for child in self.children)

    def computed(self, variables: Any, functions: Mapping[str, Callable[..., Any]]) -> Any:
        """Evaluate the tree on `variables` of any type, such as arrays or SymPy symbols.
        `functions` implements "number", "power" and each named function for that type."""
        values = [child.computed(variables, functions) for child in self.children]
        match self.name:
            case "variable":
                return variables[int(self.value)]
            case "sum":
                return sum(values[1:], values[0]) if values else 0.0
            case "term":
                return math.prod(values, start=functions["number"](self.value))
            case "power":
                return functions["power"](values[0], self.value)
        return functions[self.name](*values)


def _power(base: Any, exponent: float) -> Any:
    """Raise `base` to a constant `exponent`, using only operations that every export has."""
    if exponent < 0:
        return 1 / _power(base, -exponent)
    whole, fraction = divmod(exponent, 1)
    # A small whole or half exponent is a product: x ** 2.5 is x * x * sqrt(x).
    if fraction in (0, 0.5) and exponent <= _MAX_FACTORS:
        factors = [base] * int(whole)
        if fraction:
            factors.append(np.sqrt(base))
        return reduce(np.multiply, factors)
    if fraction:  # A base of 0 has a power, but no logarithm.
        logarithm = np.log(np.where(base == 0, 1.0, base))
        return np.where(base == 0, 0.0, np.exp(exponent * logarithm))
    even = _power(base * base, whole // 2)  # Unlike a logarithm, squaring allows a negative base.
    return even * base if whole % 2 else even


NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "number": float,
    "power": _power,
    "min": np.minimum,
    "max": np.maximum,
    "below": lambda a, b: np.where(a < b, 1.0, 0.0),
    "if": lambda condition, a, b: np.where(condition != 0, a, b),
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sin", "cos", "tanh")},
}
"""The `functions` for `Node.computed` on NumPy arrays, and on symbolic values."""


@dataclass(frozen=True)
class Variable:
    """An input of a formula: the `feature` minus its `origin`, with `fill` for a missing cell. With
    a `code`, the variable is instead 1 where the feature has that level, and 0 elsewhere.

    `text` is the variable as formulas print it, and `name` the plain name of the feature or level.
    """

    text: str
    name: str
    feature: int
    fill: float
    code: int | None = None
    origin: float = 0.0

    def read(self, table: Table) -> Any:
        cells = table.read([self.feature], self.fill)
        return cells - self.origin if self.code is None else np.where(cells == self.code, 1.0, 0.0)


@dataclass(frozen=True, eq=False)
class FormulaMember(BaseMember):
    """A model's member that evaluates the tree `root`, which is printed as `text`. The formula is
    in the user's units, and dividing by `unit` gives the model's scaled outputs. `operations`
    records that computation on a symbolic table, and `BaseMember` predicts by running the record.
    `loss` is the held-out RMSE. `n_weights` counts the numbers other than 1 and -1.
    """

    root: Node
    variables: tuple[Variable, ...]
    unit: float
    text: str
    name: str = "formula"
    loss: float = float("nan")
    levels_off: ClassVar[bool] = False  # A formula does not go flat beyond the training range.

    @property
    def description(self) -> str:
        return self.text

    @property
    def n_weights(self) -> int:
        return sum(node.holds_number and abs(node.value) != 1 for node in self.root.nodes())

    @property
    def used(self) -> Sequence[Variable]:
        """The variables that occur in the formula."""
        return [self.variables[position] for position in self.root.positions]

    @property
    def features(self) -> np.ndarray:
        return np.unique(np.array([variable.feature for variable in self.used], int))

    def operations(self, table: Table) -> Value:
        return (
            self.root.computed([v.read(table) for v in self.variables], NUMPY_FUNCTIONS) / self.unit
        )
