"""A formula in the user's units, as plain data and as a member."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations import Table, Value

_MAX_FACTORS = 16  # A higher power would be too many operations as a plain product.


@dataclass(frozen=True, order=True)
class Node:
    """A formula is a "sum" of "term"s. A term is its `value` times some "power"s, and a power is
    its one child to the `value`. That child is a sum, a function of sums, or the "variable" whose
    position is its `value`."""

    name: str
    children: tuple["Node", ...] = ()
    value: float = 0.0

    def nodes(self) -> Iterator["Node"]:
        """All, children before their parent."""
        for child in self.children:
            yield from child.nodes()
        yield self

    @property
    def positions(self) -> list[int]:
        """Those of the variables that it has, ascending."""
        return sorted({int(node.value) for node in self.nodes() if node.name == "variable"})

    @property
    def is_numbered(self) -> bool:
        """Whether its `value` is a number of the formula: a coefficient or an exponent."""
        return self.name in ("term", "power")

    @property
    def size(self) -> int:
        """Its variables, numbers, operators and functions, as it is written."""
        own = 1
        if self.name == "sum":
            own = len(self.children) - 1 if self.children else 1
        elif self.name == "term":
            has_number = abs(self.value) != 1 or all(power.value < 0 for power in self.children)
            own = len(self.children) - 1 + 2 * has_number
        elif self.name == "power":
            own = {1: 0, 0.5: 1}.get(abs(self.value), 2)
        return own + sum(child.size for child in self.children)

    def computed(self, variables: Any, functions: Mapping[str, Callable[..., Any]]) -> Any:
        """In any algebra, given its `variables` by position, and its `functions` with "power"."""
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
    """From the operations that every export has."""
    if exponent < 0:
        return 1 / _power(base, -exponent)
    whole, fraction = divmod(exponent, 1)
    if fraction in (0, 0.5) and exponent <= _MAX_FACTORS:
        factors = [base] * int(whole)
        if fraction:
            factors.append(np.sqrt(base))
        return reduce(np.multiply, factors)
    if fraction:  # A base of 0 has a power, but no logarithm.
        logarithm = np.log(np.where(base == 0, 1.0, base))
        return np.where(base == 0, 0.0, np.exp(exponent * logarithm))
    even = _power(base * base, whole // 2)  # Unlike a logarithm, this takes a negative base.
    return even * base if whole % 2 else even


ARRAYS: dict[str, Callable[..., Any]] = {
    "number": float,
    "power": _power,
    "min": np.minimum,
    "max": np.maximum,
    "below": lambda a, b: np.where(a < b, 1.0, 0.0),
    "if": lambda condition, a, b: np.where(condition != 0, a, b),
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sin", "cos", "tanh")},
}
"""The functions of arrays, and of the values of operations."""


@dataclass(frozen=True)
class Variable:
    """A `feature` less its `origin`, with `fill` for a missing cell; or whether it has the level
    `code`.

    A formula writes it as `text`, and `name` is that of the feature or level as plain text.
    """

    text: str
    name: str
    feature: int
    fill: float
    code: int | None = None
    origin: float = 0.0

    def read(self, table: Table) -> Any:
        """As operations."""
        cells = table.read([self.feature], self.fill)
        return cells - self.origin if self.code is None else np.where(cells == self.code, 1.0, 0.0)


@dataclass(frozen=True, eq=False)
class FormulaMember(BaseMember):
    """The formula `root` of the `variables`, which is written as `text`, in the `unit` of y."""

    root: Node
    variables: tuple[Variable, ...]
    unit: float
    text: str
    name: str = "formula"
    loss: float = float("nan")
    levels_off: ClassVar[bool] = False

    @property
    def description(self) -> str:
        return self.text

    @property
    def n_weights(self) -> int:
        return sum(node.is_numbered and abs(node.value) != 1 for node in self.root.nodes())

    @property
    def used(self) -> Sequence[Variable]:
        """The variables that it has."""
        return [self.variables[position] for position in self.root.positions]

    @property
    def features(self) -> np.ndarray:
        return np.unique(np.array([variable.feature for variable in self.used], int))

    def operations(self, table: Table) -> Value:
        return self.root.computed([one.read(table) for one in self.variables], ARRAYS) / self.unit
