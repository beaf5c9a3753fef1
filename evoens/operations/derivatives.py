"""Reverse-mode differentiation. A gradient is more operations, so every export has it too."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evoens.operations.values import Value, elementwise, in_order, scatter

Rule = Callable[..., Any]
"""From the gradient g by a result y, y itself and its operands: the gradient by one operand."""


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
