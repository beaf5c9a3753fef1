"""Running a graph of `evoens.operations` in NumPy, and differentiating it in reverse mode.

A node is a `Value`, which stands for an array (width, rows). It has the name of its `operation`,
its `operands`, and fixed arrays as its `constants`. `constants[0]` is the numbers of a "constant",
the matrix of a "product", or the positions of a "take" (x[positions]) or of a "scatter" (which adds
x[i] to result[positions[i]]). Arithmetic on values records new values, so a gradient is a graph
too. `in_order(outputs, given)` lists what `outputs` need, operands first, and stops at `given`.

"gated" is the activation z (1 + z / sqrt(z^2 + 2)) / 2, "interpolate" evaluates piecewise-linear
curves, "largest" is a one-hot argmax, and "nearest" looks up the answer of the nearest stored
point. "straight_through" has the value of its first operand and the derivative of its second.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from evoens import array_operations
from evoens.operations import UFUNCS, Value, elementwise, in_order, scatter


class Interpreter:
    """A function that takes an array (width, rows) for each of the symbolic `inputs`, and returns
    one for each of the `outputs`. An input may be any intermediate value of the graph."""

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], dtype: DTypeLike = float
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        steps = in_order(outputs, inputs)
        last_use = {operand: value for value in steps for operand in value.operands}
        self._constants, self._steps = {}, []
        for value in steps:
            if value.operation == "constant":
                self._constants[value] = value.constants[0].astype(dtype)[:, None]
            else:  # The operands that no later step needs are `finished`.
                finished = {used for used in value.operands if last_use[used] is value}
                self._steps.append((value, _numpy_function(value, dtype), finished - set(outputs)))

    @np.errstate(all="ignore")  # `if_less` computes both branches, and one may overflow.
    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        known = self._constants | dict(zip(self._inputs, arrays))
        for value, function, finished in self._steps:
            known[value] = function(*[known[operand] for operand in value.operands])
            for operand in finished:  # Freed memory is reused, and so stays in the cache.
                del known[operand]
        return [known[output] for output in self._outputs]


def split_missing(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A graph holds no NaN, so it reads a table as finite cells, and flags of 1 for NaN."""
    missing = np.isnan(table)
    return np.where(missing, 0.0, table), missing.astype(float)


def gradients(output: Value, seed: Value, inputs: Sequence[Value]) -> list[Value]:
    """Record the gradient of sum(`seed` * `output`) with respect to each of the `inputs`."""
    # `varying` collects the values that depend on the inputs. Only those need a gradient.
    steps, varying = in_order([output], inputs), set(inputs)
    for value in steps:
        if varying.intersection(value.operands):
            varying.add(value)
    totals = {output: seed}  # The gradient with respect to each value, summed over its uses.
    for value in reversed(steps):
        for position, operand in enumerate(value.operands):
            if value not in totals or operand not in varying:
                continue
            if (part := _backpropagate(totals[value], value, position)) is not None:
                totals[operand] = totals[operand] + part if operand in totals else part
    return [totals.get(value, 0.0 * value) for value in inputs]


def _backpropagate(gradient: Value, value: Value, position: int) -> Value | None:
    """Turn the `gradient` with respect to `value` into the gradient with respect to the operand at
    `position`. Return None if that gradient is always 0."""
    operand = value.operands[position]
    if value.operation in _CHAIN_RULES:
        if (rule := _CHAIN_RULES[value.operation][position]) is None:
            return None
        part = rule(gradient, value, *value.operands)
        return part if part.width == operand.width else part.sum()  # Undo any broadcasting.
    match value.operation:
        case "take":
            return scatter(gradient, value.constants[0], operand.width)
        case "scatter":
            return gradient[value.constants[0]]
        case "concatenate":
            start = sum(before.width for before in value.operands[:position])
            return gradient[start : start + operand.width]
        case "product":
            return Value("transposed_product", operand.width, (gradient,), value.constants)
        case "interpolate":
            # Each entry of the operand has a curve, which gives several consecutive results.
            slopes = Value("interpolate_slopes", value.width, value.operands, value.constants)
            curves = np.arange(operand.width).repeat(value.width // operand.width)
            return scatter(gradient * slopes, curves, operand.width)
    return None  # "largest" and "nearest" are piecewise constant. No gradient is differentiated.


def _numpy_function(value: Value, dtype: DTypeLike) -> Callable[..., Any]:
    """Return the function that computes `value` from the arrays of its operands."""
    constants = value.constants
    match value.operation:
        case name if name in UFUNCS:
            return getattr(np, name)
        case "if_less":
            return lambda low, high, yes, no: np.where(low < high, yes, no)
        case "straight_through":
            return lambda x, _: x
        case "take":
            return lambda x: x[constants[0]]
        case "scatter":
            return lambda x: array_operations.scatter(x, constants[0], value.width)
        case "concatenate":
            return lambda *parts: np.concatenate(parts)
        case "product":
            return partial(np.matmul, constants[0].astype(dtype))
        case "transposed_product":
            return partial(np.matmul, constants[0].astype(dtype).T)
        case "interpolate":
            return array_operations.Curves(*constants)
        case "interpolate_slopes":
            return array_operations.Curves(*constants).slopes
        case "gated" | "gated_slope" | "largest" | "nearest":
            return lambda x: getattr(array_operations, value.operation)(x, *constants)
    raise ValueError(f"{value.operation!r} is no operation")


_if_less = partial(elementwise, "if_less")  # _if_less(a, b, c, d) is np.where(a < b, c, d).

# The chain rule for each operand, or None where the derivative is 0. A rule takes the gradient g
# with respect to the result, the result y, and the operands. At the corner of a minimum or maximum
# with a constant, the derivative is taken from the right.
_CHAIN_RULES: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "add": (lambda g, *_: g, lambda g, *_: g),
    "subtract": (lambda g, *_: g, lambda g, *_: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    "negative": (lambda g, *_: -g,),
    "absolute": (lambda g, y, x: _if_less(x, 0, -g, g),),
    "minimum": (lambda g, y, a, b: _if_less(a, b, g, 0), lambda g, y, a, b: _if_less(a, b, 0, g)),
    "maximum": (lambda g, y, a, b: _if_less(a, b, 0, g), lambda g, y, a, b: _if_less(a, b, g, 0)),
    "floor": (None,),
    "sqrt": (lambda g, y, x: 0.5 * g / y,),
    "exp": (lambda g, y, x: g * y,),
    "expm1": (lambda g, y, x: g * (y + 1),),
    "log": (lambda g, y, x: g / x,),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "arcsinh": (lambda g, y, x: g / np.sqrt(x * x + 1),),
    "sin": (lambda g, y, x: g * np.cos(x),),
    "cos": (lambda g, y, x: -g * np.sin(x),),
    "gated": (lambda g, y, x: g * elementwise("gated_slope", x),),
    "if_less": (
        None,
        None,
        lambda g, y, a, b, *_: _if_less(a, b, g, 0),
        lambda g, y, a, b, *_: _if_less(a, b, 0, g),
    ),
    "straight_through": (None, lambda g, *_: g),
}
