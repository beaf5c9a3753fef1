"""What the kernels need and Numba lacks: BLAS and LAPACK by name, explicit vectors, a cast of bits.

SciPy's Python wrappers hold the GIL, and Numba cannot cache a ctypes pointer. A named symbol has
neither fault: it is looked up again whenever cached code is loaded.
"""

import ctypes
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_ROUTINES = {
    "blas": ("dgemm", "dtrsv", "strsv"),
    "lapack": ("dpotrf", "spotrf", "dtrtri", "strtri"),
}


def _require_32_bit_integers() -> None:
    """`fortran` passes 32-bit integers. LAPACK shows its own width when it writes one."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "ilaver")
    major, minor, patch = ((ctypes.c_int32 * 2)(-1, -1) for _ in range(3))
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address)(major, minor, patch)
    if major[1] != -1:
        raise ImportError(
            "evoens cannot train with this SciPy, whose BLAS uses 64-bit integers (ILP64). Install "
            "a SciPy with 32-bit integers (LP64), as the wheels on PyPI are."
        )


_require_32_bit_integers()
for _library, _names in _ROUTINES.items():
    for _name in _names:
        _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
        binding.add_symbol(f"evoens_{_name}", _address)


@intrinsic(prefer_literal=True)
def _fortran(typing_context: Any, name: Any, arguments: Any) -> Any:
    """Call a routine with a tuple of flags, integers, floats and arrays, all by reference.

    Its first array says whether it is the routine for single or for double precision.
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
def _float_from_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.DoubleType())

    return types.float64(types.int64), generate


@intrinsic
def _polynomial(typing_context: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule, from the highest power down, without a loop that would not vectorise."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, *others = cgutils.unpack_tuple(builder, values[0])
        for coefficient in others:
            total = builder.fmul(total, values[1], flags=["contract"])
            total = builder.fadd(total, coefficient, flags=["contract"])
        return total

    return types.float64(coefficients, types.float64), generate


@intrinsic
def _add_dots(typing_context: Any, left: Any, right: Any, count: Any, out: Any) -> Any:
    """out[4 i + j] += left[i, :count] . right[j, :count] for i, j < 4; count is a multiple of 16.

    The sums stay in vector registers and nothing is repacked, which on the thin matrices of a
    small network is over twice as fast as BLAS.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # AVX-512 has registers for all 16 sums; other processors take them 8 at a time.
        wide = "+avx512f" in context.codegen().magic_tuple()[2]
        lanes = (512 if wide else 256) // left.dtype.bitwidth
        vector = ir.VectorType(context.get_data_type(left.dtype), lanes)
        a, b, target = (
            context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1, 3)
        )

        def load(array: Any, row: int, column: Any) -> Any:
            start = builder.mul(builder.extract_value(array.shape, 1), column.type(row))
            address = builder.gep(array.data, [builder.add(start, column)])
            return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(16)]
        zero, step = values[2].type(0), values[2].type(lanes)
        for rows in [range(4)] if wide else [range(2), range(2, 4)]:
            with cgutils.for_range_slice(builder, zero, values[2], step) as (column, _):
                for i, j in product(rows, range(4)):
                    term = builder.fmul(load(a, i, column), load(b, j, column), flags=["contract"])
                    total = builder.fadd(builder.load(sums[4 * i + j]), term, flags=["contract"])
                    builder.store(total, sums[4 * i + j])

        dots = _lane_sums(builder, [builder.load(total) for total in sums])
        result = ir.VectorType(ir.DoubleType(), 16)
        address = builder.bitcast(target.data, result.as_pointer())
        dots = dots if dots.type == result else builder.fpext(dots, result)
        builder.store(builder.fadd(builder.load(address, align=1), dots), address, align=1)

    return types.void(left, right, types.intp, out), generate


def _lane_sums(builder: Any, vectors: list[Any]) -> Any:
    """One vector whose lane k is the sum of the lanes of `vectors[k]`."""

    def pick(first: Any, second: Any, lanes: range) -> Any:
        mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return builder.shuffle_vector(first, second, mask)

    wanted = len(vectors)
    while len(vectors) > 1:
        both, halves = 2 * vectors[0].type.count, list(zip(vectors[::2], vectors[1::2]))
        if both * len(halves) > wanted:
            vectors = [
                builder.fadd(pick(a, b, range(0, both, 2)), pick(a, b, range(1, both, 2)))
                for a, b in halves
            ]
        else:
            vectors = [pick(a, b, range(both)) for a, b in halves]
    return vectors[0]


# Callers do not pass the typing context, which a type checker cannot know.
fortran: Any = _fortran
float_from_bits: Any = _float_from_bits
polynomial: Any = _polynomial
add_dots: Any = _add_dots
