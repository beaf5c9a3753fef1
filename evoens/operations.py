"""Symbolic arrays, which record NumPy code as a graph of operations to export or differentiate.

A `Value` stands for an array (width, rows) with any number of rows. An *entry* is one position
along its first axis. These operations exist:

| Operation | Written as | `constants` |
|---|---|---|
| input | `Table.inputs`, `variable` | |
| constant | a number, or an array (width, 1) | its numbers |
| one of `ELEMENTWISE` | `a + b`, `np.tanh(a)`, `np.where(a < b, c, d)`, ... | |
| take | `a[positions]` | positions |
| scatter | `scatter`, `a.sum(axis=0)` | positions |
| concatenate | `np.concatenate` | |
| product; in gradients also transposed_product | `matrix @ a` | matrix |
| interpolate; in gradients also interpolate_slopes | `interpolate` | starts, knots, values |
| largest | `largest`, `a.max(axis=0)` | |
| nearest | `nearest` | points, values |

`read`, `missing_flags`, `scatter`, `interpolate`, `largest` and `gated` also take arrays, as
NumPy's functions do. So code that uses them predicts with arrays, and records with values.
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
"""An operand of width 1 is broadcast. `if_less(a, b, c, d)` is `np.where(a < b, c, d)`.
`gated` and `straight_through` are described below, and `gated_slope` is `gated`'s derivative."""

# With this second operand, the operation returns its first operand, and is not recorded.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


@dataclass(frozen=True, eq=False, repr=False)
class Value(NDArrayOperatorsMixin):
    """A node of the graph: the result of an `operation` on its `operands`. A value holds no data.

    A missing cell is a flag in a `Table`, so NaN arises only where a function is undefined, as in a
    formula beyond its training range. `label` names the value's variable in exports.
    """

    operation: str
    width: int
    operands: tuple["Value", ...] = ()
    constants: tuple[np.ndarray, ...] = ()
    label: str = ""

    __hash__ = object.__hash__  # Values are keys of dicts, by identity.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        """Record a NumPy function or an operator. Every comparison is expressed by `<`: a >= b is
        not a < b, and a != b is 0 < |a - b|. A whole power becomes repeated multiplication."""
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
        """Select entries. `a[positions, :]` equals `a[positions]`."""
        every = np.arange(self.width)
        # In a tuple, the last index is for the rows, and the one before it for the entries.
        positions = np.atleast_1d(every[index[-2] if isinstance(index, tuple) else index])
        if np.array_equal(positions, every):
            return self
        if self.operation == "take":  # a[p][q] is recorded as the single a[p[q]].
            return self.operands[0][self.constants[0][positions]]
        return Value("take", len(positions), (self,), (positions,))

    def sum(self, axis: int = 0, keepdims: bool = True) -> "Value":
        """Sum over the entries, to width 1. The arguments only mirror NumPy's."""
        return scatter(self, np.zeros(self.width, int), 1)

    def max(self, axis: int = 0, keepdims: bool = True) -> "Value":
        """Take the maximum over the entries, to width 1. The arguments only mirror NumPy's."""
        return (self * largest(self)).sum()

    def __repr__(self) -> str:
        return f"<Value: {self.operation}, of width {self.width}>"


@dataclass(frozen=True)
class Condition:
    """The comparison `low < high`, or its negation. Only `np.where` accepts a condition."""

    low: Any
    high: Any
    negated: bool

    def refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            "A comparison of values must be the first argument of np.where. Nest np.where to "
            "combine comparisons, and write np.where(a < b, 1, 0) for a number."
        )

    __bool__ = __and__ = __or__ = __invert__ = __mul__ = __rmul__ = __add__ = __radd__ = refuse

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is not np.where:
            self.refuse()
        _, yes, no = arguments
        branches = (no, yes) if self.negated else (yes, no)
        return elementwise("if_less", self.low, self.high, *branches)


class Table(NamedTuple):
    """A symbolic table (features, rows). For a missing cell, `missing` is 1 instead of 0, and
    `cells` may hold any finite number."""

    cells: Value
    missing: Value

    @classmethod
    def inputs(cls, width: int) -> "Table":
        """Make the two input variables for a table of `width` features."""
        return cls(variable(width), variable(width))

    def read(self, features: ArrayLike, fill: ArrayLike) -> Any:
        """Select the `features`, with `fill` for a missing cell."""
        return np.where(self.missing[features] > 0, fill, self.cells[features])


def read(table: np.ndarray | Table, features: ArrayLike, fill: ArrayLike) -> Any:
    """Do `Table.read`, also on an array (features, rows) that has NaN for a missing cell."""
    if isinstance(table, Table):
        return table.read(features, fill)
    cells = table[np.asarray(features)]
    return np.where(np.isnan(cells), fill, cells)


def missing_flags(table: np.ndarray | Table, features: ArrayLike) -> Any:
    """Select the `features` as 1 where a cell is missing and else 0, from an array or a `Table`."""
    if isinstance(table, Table):
        return table.missing[features]
    return np.isnan(table[np.asarray(features)]).astype(float)


def variable(width: int) -> Value:
    return Value("input", width)


def constant(numbers: Any) -> Value:
    """Wrap a number or an array (width, 1) as a `Value`. A `Value` is returned unchanged."""
    if isinstance(numbers, Value):
        return numbers
    array = _as_floats(numbers)
    if array.size > 1 and array.shape[1:] != (1,):
        raise ValueError(f"A constant must be a number or (width, 1), not {array.shape}.")
    return Value("constant", array.size, (), (array.ravel(),))


def elementwise(operation: str, *arguments: Any) -> Value:
    """Record one of the `ELEMENTWISE` operations on values and constants."""
    operands = list(map(constant, arguments))
    widths = {operand.width for operand in operands} - {1}
    if len(widths) > 1:
        raise ValueError(f"The operands of {operation} have the widths {sorted(widths)}.")
    width = widths.pop() if widths else 1
    # A constant of equal numbers may shrink to one number, if another operand supplies the width.
    if any(operand.width == width and operand.operation != "constant" for operand in operands):
        operands = list(map(_collapse_constant, operands))
    first, last = operands[0], operands[-1]
    is_number = last.operation == "constant" and last.width == 1
    if is_number and last.constants[0][0] == _NEUTRAL.get(operation) and first.width == width:
        return first
    return Value(operation, width, tuple(operands))


def scatter(value: Any, positions: ArrayLike, width: int) -> Any:
    """Add entry i of `value` to entry `positions[i]` of a result that starts as `width` zeros."""
    if np.array_equal(positions, np.arange(width)):
        return value
    if not isinstance(value, Value):
        return array_operations.scatter(value, np.asarray(positions), width)
    return Value("scatter", width, (value,), (np.asarray(positions),))


def concatenate(parts: Iterable[Value]) -> Value:
    parts = list(parts)
    if not all(isinstance(part, Value) for part in parts):
        raise TypeError("Only values can be concatenated, not constants.")
    nonempty = [part for part in parts if part.width] or parts[:1]
    if len(nonempty) == 1:
        return nonempty[0]
    return Value("concatenate", sum(part.width for part in nonempty), tuple(nonempty))


def product(matrix: np.ndarray, value: Value) -> Value:
    """Record `matrix @ value`, for a constant matrix (outputs, width) or vector (width,)."""
    if isinstance(matrix, Value) or np.shape(matrix)[-1] != value.width:
        raise TypeError(f"A product must be matrix @ value, with {value.width} matrix columns.")
    matrix = np.atleast_2d(_as_floats(matrix))
    if not value.width:
        return constant(np.zeros((len(matrix), 1)))
    return Value("product", len(matrix), (value,), (matrix,))


def interpolate(value: Any, knots: Sequence[ArrayLike], values: Sequence[ArrayLike]) -> Any:
    """Map entry i through the piecewise-linear curve of `knots[i]` and `values[i]`.

    A curve is flat beyond its ascending knots. `values[i]` is (knots,), or (knots, outputs), and
    then each entry of `value` gives that many consecutive entries of the result.
    """
    if any(np.ndim(curve) != 1 or (np.diff(curve) < 0).any() for curve in knots):
        raise ValueError("knots must hold one ascending array for each entry, as in [[0, 1, 2]].")
    # All curves are stored end to end. Curve i lies from starts[i] up to starts[i + 1].
    starts = np.cumsum([0, *map(np.size, knots)])
    heights = np.concatenate([_as_floats(v).reshape(len(np.asarray(v)), -1) for v in values])
    constants = starts, np.concatenate(knots, dtype=float), heights
    if not isinstance(value, Value):
        return array_operations.Curves(*constants)(value)
    if len(knots) != value.width or len(heights) != starts[-1]:
        raise ValueError(f"Each of {value.width} entries needs knots, and a value at each knot.")
    return Value("interpolate", value.width * heights.shape[1], (value,), constants)


def largest(value: Any) -> Any:
    """Return the argmax over the entries, one-hot. The first of equal entries wins."""
    is_value = isinstance(value, Value)
    return Value("largest", value.width, (value,)) if is_value else array_operations.largest(value)


def nearest(value: Value, points: np.ndarray, values: np.ndarray) -> Value:
    """Look up the row of `values` that belongs to the nearest of the `points` (points, width)."""
    return Value("nearest", values.shape[1], (value,), (points, _as_floats(values)))


def gated(z: Any) -> Any:
    """The wide networks' activation z (1 + z / sqrt(z^2 + 2)) / 2, as one operation for speed."""
    return elementwise("gated", z) if isinstance(z, Value) else array_operations.gated(z)


def labelled(value: Any, label: str) -> Any:
    """Copy a value with a `label` for exports. Arrays, inputs and constants pass unchanged.

    Label a value before using it, or else the graph computes both the original and the copy.
    """
    return replace(value, label=label) if isinstance(value, Value) and value.operands else value


def straight_through(value: Value, smooth: Value) -> Value:
    """Record a result that equals `value`, but has the derivative of `smooth`."""
    return elementwise("straight_through", value, smooth)


def in_order(outputs: Iterable[Value], given: Collection[Value] = ()) -> list[Value]:
    """List the values that the `outputs` depend on, operands first, stopping at the `given`."""
    ordered, seen = [], set(given)  # A stack of (value, operands done) replaces deep recursion.
    pending = [(value, False) for value in reversed(list(outputs))]
    while pending:
        value, operands_done = pending.pop()
        if operands_done:
            ordered.append(value)
        elif value not in seen:
            seen.add(value)
            pending += [(value, True), *((operand, False) for operand in reversed(value.operands))]
    return ordered


def _as_floats(numbers: ArrayLike) -> np.ndarray:
    """Convert to floats, but keep half and single precision, so that files stay small."""
    array = np.asarray(numbers)
    return array if array.dtype.kind == "f" else array.astype(float)


def _collapse_constant(value: Value) -> Value:
    """Replace a constant whose numbers are all equal by one number. Other values pass unchanged."""
    if value.operation != "constant" or value.width < 2:
        return value
    [numbers] = value.constants
    return constant(numbers[0]) if (numbers == numbers[0]).all() else value
