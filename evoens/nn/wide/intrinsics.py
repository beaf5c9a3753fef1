"""Explicit vectors in either precision, which LLVM lowers to whatever the processor has.

Arrays are C-contiguous, positions count numbers from their start, and nothing here checks bounds.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16  # Every side of a matrix is a multiple of this.
SLOT = 8  # The numbers in a `_Vector`.

_FUSE = ["contract"]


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


class _Numbers:
    """Emits loads and stores of an array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder, self.array = builder, context.make_array(kind)(context, builder, value)
        self.number = context.get_data_type(kind.dtype)

    def at(self, row: Any, column: Any) -> Any:
        length = self.builder.extract_value(self.array.shape, 1)
        return self.builder.add(self.builder.mul(row, length), column)

    def load(self, position: Any, lanes: int) -> Any:
        return self.builder.load(self._pointer(position, lanes), align=4)

    def store(self, position: Any, vector: Any) -> None:
        self.builder.store(vector, self._pointer(position, vector.type.count), align=4)

    def _pointer(self, position: Any, lanes: int) -> Any:
        address = self.builder.gep(self.array.data, [position])
        return self.builder.bitcast(address, ir.VectorType(self.number, lanes).as_pointer())


def _pick(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@intrinsic
def _load(typing_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _Numbers(context, builder, array, values[0]).load(values[1], SLOT)

    return _Vector(array.dtype)(array, types.intp), generate


@intrinsic
def _store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Numbers(context, builder, array, values[0]).store(*values[1:])

    return types.void(array, types.intp, _Vector(array.dtype)), generate


@intrinsic
def _zeros_for(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _Vector(array.dtype)(array), generate


@intrinsic
def _plus(typing_context: Any, vector: Any, factor: Any, other: Any) -> Any:
    """vector + factor * other, where `factor` is a number or a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, factors, term = values
        if factor != vector:
            one = builder.insert_element(base.type(None), factors, ir.IntType(32)(0))
            factors = _pick(builder, one, one, [0] * SLOT)
        return builder.fadd(base, builder.fmul(factors, term, flags=_FUSE), flags=_FUSE)

    return vector(vector, vector if factor == vector else vector.dtype, vector), generate


@intrinsic
def _multiply_into(typing_context: Any, a: Any, steps: Any, b: Any, out: Any) -> Any:
    """out = A b, where A[i, k] is number i * steps[0] + k * steps[1] of `a`.

    So a transpose is free. A tile's sums stay in registers, and nothing is repacked.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, right, target = (
            _Numbers(context, builder, signature.args[i], values[i]) for i in (0, 2, 3)
        )
        row_step, inner_step = cgutils.unpack_tuple(builder, values[1])
        n_rows, n_columns = cgutils.unpack_tuple(builder, target.array.shape)
        whole = n_rows.type
        wide = "+avx512f" in context.codegen().magic_tuple()[2]
        height, lanes = (8, 512 // out.dtype.bitwidth) if wide else (4, 256 // out.dtype.bitwidth)

        def tile(top: Any, start: Any, n_vectors: int) -> None:
            rows = [builder.add(top, whole(i)) for i in range(height)]
            columns = [builder.add(start, whole(lanes * j)) for j in range(n_vectors)]
            zero = ir.VectorType(target.number, lanes)(None)
            sums = {
                cell: cgutils.alloca_once_value(builder, zero) for cell in product(rows, columns)
            }
            with cgutils.for_range(builder, builder.extract_value(right.array.shape, 0)) as k:
                lines = {j: right.load(right.at(k.index, j), lanes) for j in columns}
                for i in rows:
                    at = builder.add(builder.mul(i, row_step), builder.mul(k.index, inner_step))
                    factor = left.load(at, 1)
                    factors = _pick(builder, factor, factor, [0] * lanes)
                    for j, line in lines.items():
                        term, total = builder.fmul(factors, line, flags=_FUSE), sums[i, j]
                        builder.store(builder.fadd(builder.load(total), term, flags=_FUSE), total)
            for (i, j), total in sums.items():
                target.store(target.at(i, j), builder.load(total))

        paired = builder.and_(n_columns, whole(-2 * lanes))
        with cgutils.for_range_slice(builder, whole(0), n_rows, whole(height)) as (top, _):
            with cgutils.for_range_slice(builder, whole(0), paired, whole(2 * lanes)) as (start, _):
                tile(top, start, 2)
            if 2 * lanes > LANES:
                with builder.if_then(builder.icmp_signed("<", paired, n_columns)):
                    tile(top, paired, 1)

    return types.void(a, types.UniTuple(types.intp, 2), b, out), generate


@intrinsic
def _transpose_tile(typing_context: Any, source: Any, out: Any, row: Any, column: Any) -> Any:
    """Transpose the 8 x 8 tile at (row, column), by three perfect shuffles of its rows."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        origin, target = (_Numbers(context, builder, signature.args[i], values[i]) for i in (0, 1))
        top, start = values[2:]
        lines = [origin.load(origin.at(builder.add(top, top.type(i)), start), 8) for i in range(8)]
        halves = [0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15]
        for _ in range(3):
            lines = [_pick(builder, *pair, h) for pair in zip(lines[:4], lines[4:]) for h in halves]
        for i, line in enumerate(lines):
            target.store(target.at(builder.add(start, top.type(i)), top), line)

    return types.void(source, out, types.intp, types.intp), generate


# Callers do not pass the typing context, which a type checker cannot know.
load: Any = _load
store: Any = _store
zeros_for: Any = _zeros_for
plus: Any = _plus
multiply_into: Any = _multiply_into
transpose_tile: Any = _transpose_tile
