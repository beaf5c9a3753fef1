"""Arrays for compiled code: memory to bring to it, and parts that it can take of that."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike


def aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 16, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size]


@intrinsic
def _part(typing_context: Any, array: Any, start: Any, *shape: Any) -> Any:
    """The numbers of a C-contiguous `array` from number `start` on, as an array of that shape.

    A slice or a reshape is several times as much to compile.
    """
    assert array.layout == "C"
    kind = array.copy(ndim=len(shape))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = context.make_array(array)(context, builder, values[0])
        first, sides = values[1], cgutils.unpack_tuple(builder, values[2])
        size, strides = first.type(1), list[Any]()
        for side in reversed(sides):
            strides.insert(0, builder.mul(size, whole.itemsize))
            size = builder.mul(size, side)
        if context.enable_boundscheck:
            for end in first, builder.add(first, size):
                cgutils.do_boundscheck(
                    context, builder, end, builder.add(whole.nitems, end.type(1))
                )
        part, data = context.make_array(kind)(context, builder), builder.gep(whole.data, [first])
        return populate_array(part, data, sides, strides, whole.itemsize, None)._getvalue()

    return kind(array, types.intp, types.StarArgTuple([types.intp] * len(shape))), generate


# Callers do not pass the typing context, which a type checker cannot know.
part: Any = _part
