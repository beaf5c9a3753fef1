"""Vectors of eight numbers as values in compiled code, with `load`, `plus` and `store`.

Numba vectorises only long loops, but a column's vector has at most eight numbers. These Numba
intrinsics emit LLVM's vector instructions directly, in float32 or float64, and LLVM lowers them to
whatever the processor has.

Arrays are C-contiguous, a position counts numbers from the array's start, and nothing here checks
bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from evoens.compiling.arrays import intrinsic
from evoens.nn.products import FUSE, Numbers, pick

SLOT = 8  # The numbers in a `_Vector`.


class _Vector(types.Type):
    """`SLOT` numbers in a register."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, SLOT))


@intrinsic
def load(typing_context: Any, array: Any, position: Any) -> Any:
    """The vector at a flat `position` of `array`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Numbers(context, builder, array, values[0]).load(values[1], SLOT)

    return _Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write `vector` at a flat `position` of `array`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        Numbers(context, builder, array, values[0]).store(*values[1:])

    return types.void(array, types.intp, _Vector(array.dtype)), generate


@intrinsic
def zeros_for(typing_context: Any, array: Any) -> Any:
    """A vector of zeros, with the dtype of `array`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _Vector(array.dtype)(array), generate


@intrinsic
def plus(typing_context: Any, vector: Any, factor: Any, other: Any) -> Any:
    """vector + factor * other, where `factor` is a number or a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, factors, term = values
        if factor != vector:
            one = builder.insert_element(base.type(None), factors, ir.IntType(32)(0))
            factors = pick(builder, one, one, [0] * SLOT)
        return builder.fadd(base, builder.fmul(factors, term, flags=FUSE), flags=FUSE)

    return vector(vector, vector if factor == vector else vector.dtype, vector), generate


@intrinsic
def transpose_tile(typing_context: Any, source: Any, out: Any, row: Any, column: Any) -> Any:
    """Transpose the 8 x 8 tile at (row, column), by three perfect shuffles of its rows."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        origin, target = (Numbers(context, builder, signature.args[i], values[i]) for i in (0, 1))
        top, start = values[2:]
        lines = [origin.load(origin.at(builder.add(top, top.type(i)), start), 8) for i in range(8)]
        halves = [0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15]
        for _ in range(3):
            lines = [pick(builder, *pair, h) for pair in zip(lines[:4], lines[4:]) for h in halves]
        for i, line in enumerate(lines):
            target.store(target.at(builder.add(start, top.type(i)), top), line)

    return types.void(source, out, types.intp, types.intp), generate
