"""Two matrix products for compiled code, `multiplier` and `add_dots`, in float32 or float64.

Both are Numba *intrinsics*: Python functions that emit LLVM code, through a `builder`, while their
caller is compiled. The code fills a small *tile* of the result at a time, whose sums stay in vector
registers. A *lane* is one number of such a register.

Unlike BLAS, they do not repack their operands, so on a network's thin matrices they are 1.0 to 1.4
times as fast. Arrays are C-contiguous, and nothing here checks bounds.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import register_jitable

from evoens.compiling.arrays import intrinsic

LANES = 16  # The rows of a matrix are read in multiples of this many numbers.
FUSE = ["contract"]  # Lets LLVM fuse a multiplication and an addition.


@register_jitable
def padded(count: int) -> int:
    """`count` rounded up to a multiple of `LANES`. Both Python and kernels can call it."""
    return (count + LANES - 1) // LANES * LANES


class Numbers:
    """Emits vector loads and stores for one array of the function that is being compiled."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder, self.array = builder, context.make_array(kind)(context, builder, value)
        self.number = context.get_data_type(kind.dtype)

    def at(self, row: Any, column: Any) -> Any:
        """The flat position of an entry of a matrix."""
        length = self.builder.extract_value(self.array.shape, 1)
        return self.builder.add(self.builder.mul(row, length), column)

    def row(self, row: Any) -> Any:
        """The row's index, clamped to the last row so that a tile may overhang the matrix."""
        last = self.builder.sub(self.builder.extract_value(self.array.shape, 0), row.type(1))
        return self.builder.select(self.builder.icmp_signed("<", row, last), row, last)

    def load(self, position: Any, lanes: int) -> Any:
        return self.builder.load(self._pointer(position, lanes), align=4)

    def store(self, position: Any, vector: Any) -> None:
        self.builder.store(vector, self._pointer(position, vector.type.count), align=4)

    def _pointer(self, position: Any, lanes: int) -> Any:
        address = self.builder.gep(self.array.data, [position])
        return self.builder.bitcast(address, ir.VectorType(self.number, lanes).as_pointer())


def pick(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Emits a shuffle. The lanes of `second` are numbered after those of `first`."""
    mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second, mask)


def _register_bits(context: Any) -> int:
    """AVX-512 has 32 registers of 512 bits. Other processors count as having 16 of 256."""
    return 512 if "+avx512f" in context.codegen().magic_tuple()[2] else 256


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    """Emits `total += a * b`, where `total` is a pointer."""
    term = builder.fmul(a, b, flags=FUSE)
    builder.store(builder.fadd(builder.load(total), term, flags=FUSE), total)


def multiplier(tallest: int) -> Any:
    """Make the intrinsic `multiply(a, steps, b, out, count)`, with tiles of up to `tallest` rows.

    It sets out[:, :count] = A b[:, :count], where A[i, k] is entry i * steps[0] + k * steps[1] of
    the flat `a`. So swapping the two steps transposes A at no cost.
    """

    @intrinsic
    def multiply(typing_context: Any, a: Any, steps: Any, b: Any, out: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            left, right, target = (
                Numbers(context, builder, signature.args[i], values[i]) for i in (0, 2, 3)
            )
            row_step, inner_step = cgutils.unpack_tuple(builder, values[1])
            n_rows, depth = (builder.extract_value(m.array.shape, 0) for m in (target, right))
            integer = n_rows.type
            bits = _register_bits(context)
            lanes = bits // out.dtype.bitwidth
            # Three sums a row, the three vectors that they share and a factor fit the registers.
            height = min(tallest, bits // 64)

            def tile(top: Any, start: Any, n_vectors: int) -> None:
                rows = [target.row(builder.add(top, integer(i))) for i in range(height)]
                columns = [builder.add(start, integer(lanes * j)) for j in range(n_vectors)]
                zero = ir.VectorType(target.number, lanes)(None)
                sums = {c: cgutils.alloca_once_value(builder, zero) for c in product(rows, columns)}
                with cgutils.for_range(builder, depth) as k:
                    lines = {j: right.load(right.at(k.index, j), lanes) for j in columns}
                    for i in rows:
                        at = builder.add(builder.mul(i, row_step), builder.mul(k.index, inner_step))
                        factor = left.load(at, 1)
                        factors = pick(builder, factor, factor, [0] * lanes)
                        for j, line in lines.items():
                            _add_product(builder, sums[i, j], factors, line)
                for (i, j), total in sums.items():
                    target.store(target.at(i, j), builder.load(total))

            # Tiles are three vectors wide, and the last ones two. A lone vector is much slower,
            # so it is used only where it is all that there is.
            count = values[4]
            n_vectors = builder.udiv(count, integer(lanes))
            # 2 n mod 3 pairs hold 4 n = n mod 3 of the n vectors, so triples hold the rest.
            n_pairs = builder.urem(builder.mul(n_vectors, integer(2)), integer(3))
            in_triples = builder.sub(count, builder.mul(n_pairs, integer(2 * lanes)))
            is_lone = builder.icmp_signed("==", n_vectors, integer(1))
            spans = {
                3: (integer(0), in_triples),
                2: (builder.select(is_lone, count, in_triples), count),
                1: (builder.select(is_lone, integer(0), count), count),
            }
            with cgutils.for_range_slice(builder, integer(0), n_rows, integer(height)) as (top, _):
                for width, span in spans.items():
                    with cgutils.for_range_slice(builder, *span, integer(width * lanes)) as (at, _):
                        tile(top, at, width)

        return types.void(a, types.UniTuple(types.intp, 2), b, out, types.intp), generate

    return multiply


@intrinsic
def add_dots(typing_context: Any, left: Any, right: Any, count: Any, out: Any) -> Any:
    """out[4 i + j] += left[i, :count] . right[j, :count] for i, j < 4, in double precision."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, target = (Numbers(context, builder, signature.args[i], values[i]) for i in (0, 1, 3))
        integer = values[2].type
        bits = _register_bits(context)
        lanes = bits // left.dtype.bitwidth
        zero = ir.VectorType(a.number, lanes)(None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(16)]
        # With 16 registers there is room for only 8 sums, so the rows take two passes.
        passes = [range(4)] if bits == 512 else [range(2), range(2, 4)]
        rights = [b.row(integer(j)) for j in range(4)]
        all_columns = integer(0), values[2], integer(lanes)
        for rows in passes:
            lefts = {i: a.row(integer(i)) for i in rows}
            with cgutils.for_range_slice(builder, *all_columns) as (column, _):
                lines = [b.load(b.at(row, column), lanes) for row in rights]
                for i, row in lefts.items():
                    left_line = a.load(a.at(row, column), lanes)
                    for j, line in enumerate(lines):
                        _add_product(builder, sums[4 * i + j], left_line, line)

        dots = _lane_sums(builder, [builder.load(total) for total in sums])
        before = target.load(integer(0), 16)
        dots = dots if dots.type == before.type else builder.fpext(dots, before.type)
        target.store(integer(0), builder.fadd(before, dots))

    return types.void(left, right, types.intp, out), generate


def _lane_sums(builder: Any, vectors: list[Any]) -> Any:
    """One vector whose lane k is the sum of the lanes of `vectors[k]`."""
    wanted = len(vectors)
    while len(vectors) > 1:
        both, halves = 2 * vectors[0].type.count, list(zip(vectors[::2], vectors[1::2]))
        if both * len(halves) > wanted:
            vectors = [
                builder.fadd(*(pick(builder, a, b, range(odd, both, 2)) for odd in (0, 1)))
                for a, b in halves
            ]
        else:
            vectors = [pick(builder, a, b, range(both)) for a, b in halves]
    return vectors[0]
