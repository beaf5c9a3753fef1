"""Cholesky factors in either precision, without the GIL. Only upper triangles are read."""

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.nn.intrinsics import fortran

Array = np.ndarray

# A row-major upper triangle is LAPACK's lower one.
LOWER, PLAIN, TRANSPOSED = (np.uint8(ord(flag)) for flag in "LNT")
_NOTHING = np.empty(0)


class Cholesky:
    """Factors U'U of `matrix` plus a diagonal. With `single` they are computed in float32."""

    def __init__(self, matrix: Array, single: bool) -> None:
        # Kernels get the factor as bytes, so that one signature serves both precisions.
        self._parts = matrix, np.empty(matrix.size * (4 if single else 8), np.uint8), single

    def solve(self, diagonal: Array, shift: float, vector: Array) -> Array | None:
        """Solve with `diagonal + shift` added. None if that is not positive definite."""
        solution = np.empty(len(vector))
        return solution if _solve(*self._parts, diagonal, shift, vector, solution) else None

    def solve_again(self, vector: Array) -> Array:
        """Solve with the factor of the last `solve`."""
        solution = np.empty(len(vector))
        _solve(*self._parts, _NOTHING, 0.0, vector, solution)
        return solution

    def inverse(self, diagonal: Array) -> Array | None:
        """The inverse of U, until the next call. None if there is no factor."""
        matrix, room, single = self._parts
        inverse = room.view(np.float32 if single else np.float64).reshape(matrix.shape)
        return inverse if _invert(*self._parts, diagonal) else None


@subroutine()
def _factor(matrix: Array, diagonal: Array, shift: float, triangle: Array) -> bool:
    size, info = len(matrix), np.zeros(1, np.int32)
    for i in range(size):
        source, target = matrix[i, i:], triangle[i * size + i :]
        for j in range(size - i):
            target[j] = source[j]
        target[0] = source[0] + diagonal[i] + shift
    if triangle.itemsize == 4:
        fortran("spotrf", (LOWER, size, triangle, size, info))
    else:
        fortran("dpotrf", (LOWER, size, triangle, size, info))
    return info[0] == 0


@subroutine()
def _solve_in(
    matrix: Array, triangle: Array, diagonal: Array, shift: float, vector: Array, solution: Array
) -> bool:
    if len(diagonal) and not _factor(matrix, diagonal, shift, triangle):
        return False
    size, work = len(matrix), np.empty(len(matrix), triangle.dtype)
    for i in range(size):
        work[i] = vector[i]
    for operation in (PLAIN, TRANSPOSED):
        if triangle.itemsize == 4:
            fortran("strsv", (LOWER, operation, PLAIN, size, triangle, size, work, 1))
        else:
            fortran("dtrsv", (LOWER, operation, PLAIN, size, triangle, size, work, 1))
    for i in range(size):
        solution[i] = work[i]
    return True


@kernel
def _solve(
    matrix: Array, room: Array, single: bool, diagonal: Array, shift: float, vector: Array,
    solution: Array,
) -> bool:  # fmt: skip
    """An empty `diagonal` keeps the factor that is in `room`."""
    if single:
        return _solve_in(matrix, room.view(np.float32), diagonal, shift, vector, solution)
    return _solve_in(matrix, room.view(np.float64), diagonal, shift, vector, solution)


@subroutine()
def _invert_in(matrix: Array, triangle: Array, diagonal: Array) -> bool:
    if not _factor(matrix, diagonal, 0.0, triangle):
        return False
    size, info = len(matrix), np.zeros(1, np.int32)
    if triangle.itemsize == 4:
        fortran("strtri", (LOWER, PLAIN, size, triangle, size, info))
    else:
        fortran("dtrtri", (LOWER, PLAIN, size, triangle, size, info))
    for i in range(size):
        for j in range(i):
            triangle[i * size + j] = 0.0
    return True


@kernel
def _invert(matrix: Array, room: Array, single: bool, diagonal: Array) -> bool:
    if single:
        return _invert_in(matrix, room.view(np.float32), diagonal)
    return _invert_in(matrix, room.view(np.float64), diagonal)
