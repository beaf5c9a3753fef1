"""Vector instructions, matrix products and LAPACK calls for kernels.

Each is a Numba *intrinsic*. The outer function gets its arguments' types, and returns a signature
and `generate`. While the caller is compiled, `generate` gets the arguments as LLVM `values`, in the
same order, and emits code through a `builder`. A *lane* is one number of a vector register.

- `fortran` calls LAPACK. SciPy's Python wrappers hold the GIL, and Numba cannot cache code that
  holds a ctypes pointer. So importing this module registers each routine's address under a symbol
  name, which is looked up again whenever cached code is loaded.
- `multiplier` and `add_dots` give matrix products. They fill a small *tile* of the result at a
  time, whose sums stay in registers. Unlike BLAS, they do not repack their operands, so on a
  network's thin matrices they are 1.0 to 1.4 times as fast.
- `load`, `store`, `zeros_for` and `plus` work on vectors of `SLOT` numbers, in float32 or float64.
  Numba vectorises only long loops, and a column's embedding has at most eight numbers.

Arrays are C-contiguous, a position counts numbers from the array's start, and nothing here checks
bounds.
"""

import ctypes
from collections.abc import Sequence
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, models, register_jitable, register_model

from evoens.runtime.compiling import intrinsic

_LIBRARIES = {"trsv": "blas", "potrf": "lapack", "trtri": "lapack"}  # Of each routine we call.

LANES = 16  # The rows of a matrix are read in multiples of this many numbers.
FUSE = ["contract"]  # Lets LLVM fuse a multiplication and an addition.

SLOT = 8  # The numbers in a `_Vector`.


def _require_32_bit_integers() -> None:
    """Refuse a LAPACK with 64-bit integers, since `fortran` passes 32-bit ones. Such a LAPACK
    overwrites both halves of a pair of 32-bit integers when it reports its version."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "ilaver")
    major, minor, patch = ((ctypes.c_int32 * 2)(-1, -1) for _ in range(3))
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address)(major, minor, patch)
    if major[1] != -1:
        raise ImportError(
            "evoens cannot train with this SciPy, whose BLAS uses 64-bit integers (ILP64). Install "
            "a SciPy with 32-bit integers (LP64), as the wheels on PyPI are."
        )


_require_32_bit_integers()
for _precision, (_routine, _library) in product("sd", _LIBRARIES.items()):
    _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _precision + _routine)
    binding.add_symbol(f"evoens_{_precision}{_routine}", _address)


@intrinsic(prefer_literal=True)
def fortran(typing_context: Any, name: Any, arguments: Any) -> Any:
    """`fortran(name, arguments)` calls a routine with a tuple of flags, integers, floats and
    arrays, all by reference.

    `name` has no letter for the precision: "potrf" is spotrf or dpotrf, by the first array's dtype.
    """
    first = next(kind for kind in arguments if isinstance(kind, types.Array))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1])):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                if value.type == ir.IntType(64):
                    value = builder.trunc(value, ir.IntType(32))
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        symbol = f"evoens_{'s' if first.dtype == types.float32 else 'd'}{name.literal_value}"
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)

    return types.void(name, arguments), generate


@intrinsic
def polynomial(typing_context: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule, from the highest power down, without a loop that would not vectorise."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, *others = cgutils.unpack_tuple(builder, values[0])
        for coefficient in others:
            total = builder.fmul(total, values[1], flags=["contract"])
            total = builder.fadd(total, coefficient, flags=["contract"])
        return total

    return types.float64(coefficients, types.float64), generate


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
    the flat `a`. So swapping the two steps transposes A at no cost. `count` must be a multiple of
    `LANES`.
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
            # A tile needs 3 registers of sums for each row, 3 for a row of b, and 1 for a factor.
            # So 8 rows fit in 32 registers of 512 bits, and 4 rows in 16 registers of 256 bits.
            height = min(tallest, bits // 64)

            def tile(top: Any, start: Any, n_vectors: int) -> None:
                """Emit the sums of `height` rows from `top`, by `n_vectors` vectors from column
                `start`. For each k, A[i, k] is copied to all lanes and multiplies row k of b."""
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

            # Tiles are three vectors wide (triples), and the last ones two (pairs). A tile of one
            # vector is much slower, so it is used only for a matrix that is one vector wide.
            count = values[4]
            n_vectors = builder.udiv(count, integer(lanes))
            # With 2 n mod 3 pairs, the rest of the n vectors divides into triples: 6 is 3 + 3,
            # 7 is 3 + 2 + 2, and 8 is 3 + 3 + 2.
            n_pairs = builder.urem(builder.mul(n_vectors, integer(2)), integer(3))
            in_triples = builder.sub(count, builder.mul(n_pairs, integer(2 * lanes)))
            is_lone = builder.icmp_signed("==", n_vectors, integer(1))
            # The start and stop of the columns that each width of tile covers. For a lone vector,
            # `in_triples` is negative, and the first two spans are empty.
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
    """One vector whose lane k is the sum of the lanes of `vectors[k]`.

    Each round merges the vectors in pairs. While there are too many lanes in all, it adds
    neighbours: [a, b] and [c, d] become [a + b, c + d]. After that it only concatenates.
    """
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


class _Vector(types.Type):
    """`SLOT` numbers in a register."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to hold a `_Vector` as an LLVM vector."""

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
        if factor != vector:  # These are types: a number is first copied to all lanes.
            one = builder.insert_element(base.type(None), factors, ir.IntType(32)(0))
            factors = pick(builder, one, one, [0] * SLOT)
        return builder.fadd(base, builder.fmul(factors, term, flags=FUSE), flags=FUSE)

    return vector(vector, vector if factor == vector else vector.dtype, vector), generate


@intrinsic
def transpose_tile(typing_context: Any, source: Any, out: Any, row: Any, column: Any) -> Any:
    """Write the 8 x 8 tile of `source` at (row, column), transposed, to `out` at (column, row).

    Interleaving the lanes of rows i and i + 4, three times over, transposes the tile.
    """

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
