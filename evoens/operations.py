"""A `Value` stands for an array (width, rows), and records what NumPy code does with it.

| Operation | Written as | `constants` |
|---|---|---|
| input | `Table.inputs`, `variable` | |
| constant | a number, or an array (width, 1) | its numbers |
| one of `ELEMENTWISE` | `a + b`, `np.tanh(a)`, `np.where(a < b, c, d)`, ... | |
| take | `a[positions]` | positions |
| scatter | `scatter`, `a.sum(axis=0)` | positions |
| concatenate | `np.concatenate` | |
| product, transposed_product | `matrix @ a` | matrix |
| interpolate, interpolate_slopes | `interpolate` | starts, knots, values |
| largest | `largest`, `a.max(axis=0)` | |
| nearest | `nearest` | points, values |

`read`, `scatter`, `interpolate`, `largest` and `gated` also take arrays, as NumPy's functions do.
So one piece of code can both predict and record its operations.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from evoens import array_operations

UFUNCS = (
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "minimum", "maximum"),
    *("floor", "sqrt", "exp", "expm1", "log", "tanh", "arcsinh", "sin", "cos"),
)
ELEMENTWISE = (*UFUNCS, "gated", "gated_slope", "if_less", "straight_through")
"""An operand of width 1 is repeated. `if_less` gives its third operand where the first is below the
second, and otherwise its fourth."""

# An operation with this second operand changes nothing.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


@dataclass(frozen=True, eq=False, repr=False)
class Value(NDArrayOperatorsMixin):
    """The result of an `operation` on its `operands`. It has no rows of its own.

    A missing cell is a flag, so NaN arises only where a function is undefined, as in a formula
    beyond its ranges. Its `label` names its variable in exports.
    """

    operation: str
    width: int
    operands: tuple["Value", ...] = ()
    constants: tuple[np.ndarray, ...] = ()
    label: str = ""

    __hash__ = object.__hash__  # Values are keys of dicts, by identity.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        name = ufunc.__name__
        if name == "matmul":
            return product(*operands)
        if name in ("less", "greater_equal"):
            return Condition(operands[0], operands[1], negated=name != "less")
        if name in ("greater", "less_equal"):
            return Condition(operands[1], operands[0], negated=name != "greater")
        if name in ("equal", "not_equal"):
            return Condition(0.0, abs(operands[0] - operands[1]), negated=name == "equal")
        if name == "square":
            return self * self
        if name == "power" and isinstance(operands[1], int) and operands[1] > 0:
            return math.prod([self] * (operands[1] - 1), start=self)
        if name not in UFUNCS or method != "__call__":
            raise TypeError(f"np.{name} is not among the operations: {', '.join(UFUNCS)}.")
        return elementwise(name, *operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is not np.concatenate:
            raise TypeError(f"np.{function.__name__} is not among the operations: see `Value`.")
        return concatenate(arguments[0])

    def __getitem__(self, index: Any) -> Any:
        """The entries at some positions. `a[positions, :]` is the same as `a[positions]`."""
        every = np.arange(self.width)
        positions = np.atleast_1d(every[index[-2] if isinstance(index, tuple) else index])
        if len(positions) == self.width and (positions == every).all():
            return self
        if self.operation == "take":
            return self.operands[0][self.constants[0][positions]]
        return Value("take", len(positions), (self,), (positions,))

    def sum(self, axis: int = 0, keepdims: bool = True) -> "Value":
        """Of its entries, in each row."""
        return scatter(self, np.zeros(self.width, int), 1)

    def max(self, axis: int = 0, keepdims: bool = True) -> "Value":
        """Of its entries, in each row."""
        return (self * largest(self)).sum()

    def __repr__(self) -> str:
        return f"<Value: {self.operation}, of width {self.width}>"


@dataclass(frozen=True)
class Condition:
    """What comparing a value gives. It serves as the first argument of `np.where`, and no more."""

    low: Any
    high: Any
    negated: bool

    def refuse(self, *_: object) -> NoReturn:
        """Raise the error for any other use."""
        raise TypeError(
            "A comparison of values must be the first argument of np.where. Nest np.where to "
            "combine comparisons, and write np.where(a < b, 1, 0) for a number."
        )

    __bool__ = __and__ = __or__ = __invert__ = __mul__ = __rmul__ = __add__ = __radd__ = refuse

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is not np.where:
            self.refuse()
        _, yes, no = arguments
        if self.negated:
            yes, no = no, yes
        return elementwise("if_less", self.low, self.high, yes, no)


class Table(NamedTuple):
    """A table's features. Where a cell is missing, `missing` is 1 and not 0, and `cells` may hold
    any finite number."""

    cells: Value
    missing: Value

    @classmethod
    def inputs(cls, width: int) -> "Table":
        """That of a new program."""
        return cls(variable(width), variable(width))

    def read(self, features: ArrayLike, fill: ArrayLike) -> Any:
        """These features, with `fill` for a missing cell."""
        return np.where(self.missing[features] > 0, fill, self.cells[features])


def read(table: np.ndarray | Table, features: ArrayLike, fill: ArrayLike) -> Any:
    """As `Table.read`, also for an array (features, rows) that has NaN for a missing cell."""
    if isinstance(table, Table):
        return table.read(features, fill)
    cells = table[np.asarray(features)]
    return np.where(np.isnan(cells), fill, cells)


def variable(width: int) -> Value:
    """An input of a program."""
    return Value("input", width)


def constant(numbers: Any) -> Value:
    """A number, or one for each entry. A value stays as it is."""
    if isinstance(numbers, Value):
        return numbers
    array = _floats(numbers)
    if array.size > 1 and array.shape[1:] != (1,):
        raise ValueError(f"A constant must be a number or (width, 1), not {array.shape}.")
    return Value("constant", array.size, (), (array.ravel(),))


def elementwise(operation: str, *arguments: Any) -> Value:
    """One of `ELEMENTWISE`, on values and constants."""
    operands = list(map(constant, arguments))
    widths = {operand.width for operand in operands} - {1}
    if len(widths) > 1:
        raise ValueError(f"The operands of {operation} have the widths {sorted(widths)}.")
    width = widths.pop() if widths else 1
    if any(operand.width == width and operand.operation != "constant" for operand in operands):
        operands = list(map(_shortened, operands))
    first, last = operands[0], operands[-1]
    is_number = last.operation == "constant" and last.width == 1
    if is_number and last.constants[0][0] == _NEUTRAL.get(operation) and first.width == width:
        return first
    return Value(operation, width, tuple(operands))


def scatter(value: Any, positions: ArrayLike, width: int) -> Any:
    """Sums of the entries, each of which is added at its position."""
    if np.array_equal(positions, np.arange(width)):
        return value
    if not isinstance(value, Value):
        return array_operations.scatter(value, np.asarray(positions), width)
    return Value("scatter", width, (value,), (np.asarray(positions),))


def concatenate(parts: Iterable[Value]) -> Value:
    """The entries of all parts, one after the other."""
    parts = list(parts)
    if not all(isinstance(part, Value) for part in parts):
        raise TypeError("Only values can be concatenated, not constants.")
    filled = [part for part in parts if part.width] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    return Value("concatenate", sum(part.width for part in filled), tuple(filled))


def product(matrix: np.ndarray, value: Value) -> Value:
    """With a constant matrix (outputs, width), or with a vector (width,) for a single output."""
    if isinstance(matrix, Value) or np.shape(matrix)[-1] != value.width:
        raise TypeError(f"A product must be matrix @ value, with {value.width} matrix columns.")
    matrix = np.atleast_2d(_floats(matrix))
    if not value.width:
        return constant(np.zeros((len(matrix), 1)))
    return Value("product", len(matrix), (value,), (matrix,))


def interpolate(value: Any, knots: Sequence[ArrayLike], values: Sequence[ArrayLike]) -> Any:
    """For each entry a piecewise-linear curve, which is level beyond its ascending `knots`.

    Its `values` are (knots,), or (knots, width) for several outputs, which follow each other.
    """
    if any(np.ndim(own) != 1 or (np.diff(own) < 0).any() for own in knots):
        raise ValueError("knots must hold one ascending array for each entry, as in [[0, 1, 2]].")
    starts = np.cumsum([0, *map(np.size, knots)])
    heights = np.concatenate([_floats(own).reshape(len(np.asarray(own)), -1) for own in values])
    constants = starts, np.concatenate(knots, dtype=float), heights
    if not isinstance(value, Value):
        return array_operations.Curves(*constants)(value)
    if len(knots) != value.width or len(heights) != starts[-1]:
        raise ValueError(f"Each of {value.width} entries needs knots, and a value at each knot.")
    return Value("interpolate", value.width * heights.shape[1], (value,), constants)


def largest(value: Any) -> Any:
    """1 at the first of the largest entries, and 0 at the others."""
    is_value = isinstance(value, Value)
    return Value("largest", value.width, (value,)) if is_value else array_operations.largest(value)


def nearest(value: Value, points: np.ndarray, values: np.ndarray) -> Value:
    """The row of `values` that belongs to the nearest of `points` (points, width)."""
    return Value("nearest", values.shape[1], (value,), (points, _floats(values)))


def gated(z: Any) -> Any:
    """Of an array or a value. It is one operation, because wide networks spend much time on it."""
    return elementwise("gated", z) if isinstance(z, Value) else array_operations.gated(z)


def labelled(value: Any, label: str) -> Any:
    """A result that nothing has used yet, under that name. An array stays as it is."""
    return replace(value, label=label) if isinstance(value, Value) and value.operands else value


def straight_through(value: Value, smooth: Value) -> Value:
    """`value`, with the derivative of `smooth`."""
    return elementwise("straight_through", value, smooth)


def in_order(outputs: Iterable[Value], given: Collection[Value] = ()) -> list[Value]:
    """The list of operations that `outputs` need beyond the `given`, each after its operands."""
    ordered, seen = [], set(given)
    pending = [(value, False) for value in reversed(list(outputs))]
    while pending:
        value, ready = pending.pop()
        if ready:
            ordered.append(value)
        elif value not in seen:
            seen.add(value)
            pending += [(value, True), *((operand, False) for operand in reversed(value.operands))]
    return ordered


def _floats(numbers: ArrayLike) -> np.ndarray:
    """Half and single precision stay, so that files and exports are short."""
    array = np.asarray(numbers)
    return array if array.dtype.kind == "f" else array.astype(float)


def _shortened(value: Value) -> Value:
    """A constant whose numbers are all equal, as one number."""
    if value.operation != "constant" or value.width < 2:
        return value
    [numbers] = value.constants
    return constant(numbers[0]) if (numbers == numbers[0]).all() else value
