"""Helpers for arrays in compiled code: aligned memory, and cheap views of a part of an array."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike

intrinsic: Any = numba_intrinsic
"""Numba's decorator for a function that emits LLVM code. Numba supplies the function's first
argument, the typing context, so its signature is hidden from the type checker."""


def aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """An array of `size` zeros whose first byte starts a cache line of 64 bytes."""
    memory = np.zeros(size + 16, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size]


@intrinsic
def part(typing_context: Any, array: Any, start: Any, *shape: Any) -> Any:
    """In compiled code, `part(array, start, *shape)` is `array.ravel()[start:]`, cut off and
    reshaped to `shape`. It is a view, and `array` must be C-contiguous.

    Numba takes several times as long to compile a slice or a reshape.
    """
    assert array.layout == "C"
    kind = array.copy(ndim=len(shape))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        first, sides = values[1], cgutils.unpack_tuple(builder, values[2])
        one = size = first.type(1)
        strides: list[Any] = []
        for side in reversed(sides):
            strides.insert(0, builder.mul(size, whole.itemsize))
            size = builder.mul(size, side)
        if context.enable_boundscheck:
            for end in first, builder.add(first, size):
                cgutils.do_boundscheck(context, builder, end, builder.add(whole.nitems, one))
        view, data = context.make_array(kind)(context, builder), builder.gep(whole.data, [first])
        return populate_array(view, data, sides, strides, whole.itemsize, None)._getvalue()

    return kind(array, types.intp, types.StarArgTuple([types.intp] * len(shape))), generate
