"""What the kernels need and Numba lacks: BLAS and LAPACK by name, and pieces of exp.

SciPy's Python wrappers hold the GIL, and Numba cannot cache a ctypes pointer. A named symbol has
neither fault: it is looked up again whenever cached code is loaded.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_ROUTINES = {
    "blas": ("dtrsv", "strsv"),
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


# Callers do not pass the typing context, which a type checker cannot know.
fortran: Any = _fortran
float_from_bits: Any = _float_from_bits
polynomial: Any = _polynomial
