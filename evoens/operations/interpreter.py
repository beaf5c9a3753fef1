"""Running a list of operations in NumPy."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from evoens.operations import functions
from evoens.operations.values import UFUNCS, Value, in_order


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
            return lambda x: functions.scatter(x, constants[0], value.width)
        case "concatenate":
            return lambda *parts: np.concatenate(parts)
        case "product":
            return partial(np.matmul, constants[0].astype(dtype))
        case "transposed_product":
            return partial(np.matmul, constants[0].astype(dtype).T)
        case "interpolate":
            return functions.Curves(*constants)
        case "interpolate_slopes":
            return functions.Curves(*constants).slopes
        case "gated" | "gated_slope" | "largest":
            return getattr(functions, value.operation)
        case "nearest":
            return lambda x: functions.nearest(x, *constants)
    raise ValueError(f"{value.operation!r} is no operation")
