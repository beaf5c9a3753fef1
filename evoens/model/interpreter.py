"""Running a list of operations in NumPy, and differentiating such a list."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from evoens import array_operations
from evoens.operations import UFUNCS, Value, elementwise, in_order, scatter

Rule = Callable[..., Any]
"""From the gradient g by a result y, y itself and its operands: the gradient by one operand."""


class Interpreter:
    """A function from arrays (width, rows) for the `inputs` to arrays for the `outputs`.

    Any value may be an input: what it was made from is then left out.
    """

    def __init__(
        self, inputs: Sequence[Value], outputs: Sequence[Value], dtype: DTypeLike = float
    ) -> None:
        self._inputs, self._outputs = inputs, outputs
        steps = in_order(outputs, inputs)
        self._constants = {
            value: value.constants[0].astype(dtype)[:, None]
            for value in steps
            if value.operation == "constant"
        }
        last_use = {operand: value for value in steps for operand in value.operands}
        # Each step has a value, its function, and the operands that no later step needs.
        self._steps = [
            (
                value,
                _function(value, dtype),
                {used for used in value.operands if last_use[used] is value}.difference(outputs),
            )
            for value in steps
            if value not in self._constants
        ]

    @np.errstate(all="ignore")  # Both branches of a choice are computed, and one may overflow.
    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        known = self._constants | dict(zip(self._inputs, arrays))
        for value, function, finished in self._steps:
            known[value] = function(*[known[operand] for operand in value.operands])
            for operand in finished:  # Memory that is reused stays in the processor's cache.
                del known[operand]
        return [known[output] for output in self._outputs]


def split_missing(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The arrays for a `Table`, from one that has NaN for a missing cell."""
    missing = np.isnan(table)
    return np.where(missing, 0.0, table), missing.astype(float)


def _if_less(low: np.ndarray, high: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    return np.where(low < high, yes, no)


def _function(value: Value, dtype: DTypeLike) -> Callable[..., np.ndarray]:
    constants = value.constants
    match value.operation:
        case name if name in UFUNCS:
            return getattr(np, name)
        case "if_less":
            return _if_less
        case "straight_through":  # Its second operand matters only to derivatives.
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
        case "gated" | "gated_slope" | "largest":
            return getattr(array_operations, value.operation)
        case "nearest":
            return lambda x: array_operations.nearest(x, *constants)
    raise ValueError(f"{value.operation!r} is no operation")


def _only_if(low: Any, high: Any, yes: Any, no: Any) -> Value:
    return elementwise("if_less", low, high, yes, no)


# A rule for each operand, or None where the result is level in it. At a corner, a number that is
# clipped by constants has its slope to the right.
_ELEMENTWISE: dict[str, tuple[Rule | None, ...]] = {
    "add": (lambda g, *_: g, lambda g, *_: g),
    "subtract": (lambda g, *_: g, lambda g, *_: -g),
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    "negative": (lambda g, *_: -g,),
    "absolute": (lambda g, y, x: _only_if(x, 0, -g, g),),
    "minimum": (lambda g, y, a, b: _only_if(a, b, g, 0), lambda g, y, a, b: _only_if(a, b, 0, g)),
    "maximum": (lambda g, y, a, b: _only_if(a, b, 0, g), lambda g, y, a, b: _only_if(a, b, g, 0)),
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
        lambda g, y, a, b, *_: _only_if(a, b, g, 0),
        lambda g, y, a, b, *_: _only_if(a, b, 0, g),
    ),
    "straight_through": (None, lambda g, *_: g),
}


def gradients(output: Value, seed: Value, inputs: Sequence[Value]) -> list[Value]:
    """Of the sum of `seed` * `output`, by each of the `inputs`, which may be any values."""
    steps, varying = in_order([output], inputs), set(inputs)
    for value in steps:
        if varying.intersection(value.operands):
            varying.add(value)
    found = {output: seed}
    for value in reversed(steps):
        for position, operand in enumerate(value.operands):
            if value not in found or operand not in varying:
                continue
            if (part := _by_operand(found[value], value, position)) is not None:
                found[operand] = found[operand] + part if operand in found else part
    return [found.get(value, 0.0 * value) for value in inputs]


def _by_operand(gradient: Value, value: Value, position: int) -> Value | None:
    """The gradient by one of the value's operands; None if the value is level in it."""
    operand = value.operands[position]
    if value.operation in _ELEMENTWISE:
        if (rule := _ELEMENTWISE[value.operation][position]) is None:
            return None
        part = rule(gradient, value, *value.operands)
        return part if part.width == operand.width else part.sum()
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
            slopes = Value("interpolate_slopes", value.width, value.operands, value.constants)
            curves = np.arange(operand.width).repeat(value.width // operand.width)
            return scatter(gradient * slopes, curves, operand.width)
    return None
