"""Two things that kernels need and Numba lacks: calls of BLAS and LAPACK, and an unrolled
polynomial.

Each is an *intrinsic*: a function that emits LLVM code while its caller is compiled.

SciPy's Python wrappers of LAPACK hold the GIL, and Numba cannot cache code that holds a ctypes
pointer. So importing this module registers each routine's address under a symbol name, and
`fortran` calls that name, which is looked up again whenever cached code is loaded.
"""

import ctypes
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from evoens.compiling.arrays import intrinsic

_LIBRARIES = {"trsv": "blas", "potrf": "lapack", "trtri": "lapack"}  # Of each routine we call.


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
