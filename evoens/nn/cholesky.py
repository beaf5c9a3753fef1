"""Cholesky factors in either precision, without the GIL. Only upper triangles are read."""

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.nn.intrinsics import fortran

Array = np.ndarray

# A row-major upper triangle is LAPACK's lower one.
LOWER, PLAIN, TRANSPOSED = (np.uint8(ord(flag)) for flag in "LNT")
_NOTHING, _NOTHING_32 = np.empty(0), np.empty(0, np.float32)


class Cholesky:
    """Factors U'U of `matrix` plus a diagonal. With `single` they are computed in float32."""

    def __init__(self, matrix: Array, single: bool) -> None:
        # The room holds U and one vector. The other precision's is empty, so that one signature of
        # each kernel serves both.
        self._room = room = np.empty(matrix.size + len(matrix), "f4" if single else "f8")
        self._parts = matrix, room if single else _NOTHING_32, _NOTHING if single else room

    def solve(self, diagonal: Array, shift: float, vector: Array) -> Array | None:
        """Solve with `diagonal + shift` added. None if that is not positive definite."""
        solution = np.empty(len(vector))
        return solution if _solve(*self._parts, diagonal, shift, vector, solution) else None

    def solve_again(self, vector: Array) -> Array:
        """Solve with the same factor, straight after a `solve` that succeeded."""
        solution = np.empty(len(vector))
        _solve(*self._parts, _NOTHING, 0.0, vector, solution)
        return solution

    def inverse(self, diagonal: Array) -> Array | None:
        """The inverse of U, until the next call. None if there is no factor."""
        inverse = self._room[: -len(diagonal)].reshape(len(diagonal), -1)
        return inverse if _invert(*self._parts, diagonal) else None


@subroutine()
def _factor(matrix: Array, diagonal: Array, shift: float, room: Array) -> bool:
    size, info = len(matrix), np.empty(1, np.int32)
    for i in range(size):
        source, target = matrix[i, i:], room[i * size + i :]
        for j in range(size - i):
            target[j] = source[j]
        target[0] = source[0] + diagonal[i] + shift
    if room.itemsize == 4:
        fortran("spotrf", (LOWER, size, room, size, info))
    else:
        fortran("dpotrf", (LOWER, size, room, size, info))
    return info[0] == 0


@subroutine()
def _substitute(room: Array, vector: Array, solution: Array) -> None:
    size, work = len(vector), room[-len(vector) :]
    for i in range(size):
        work[i] = vector[i]
    for operation in (PLAIN, TRANSPOSED):
        if room.itemsize == 4:
            fortran("strsv", (LOWER, operation, PLAIN, size, room, size, work, 1))
        else:
            fortran("dtrsv", (LOWER, operation, PLAIN, size, room, size, work, 1))
    for i in range(size):
        solution[i] = work[i]


@kernel
def _solve(
    matrix: Array, room32: Array, room64: Array, diagonal: Array, shift: float, vector: Array,
    solution: Array,
) -> bool:  # fmt: skip
    """An empty `diagonal` keeps the factor that is in the room."""
    if len(room32):
        found = len(diagonal) == 0 or _factor(matrix, diagonal, shift, room32)
        _substitute(room32, vector, solution)
    else:
        found = len(diagonal) == 0 or _factor(matrix, diagonal, shift, room64)
        _substitute(room64, vector, solution)
    return found


@kernel
def _invert(matrix: Array, room32: Array, room64: Array, diagonal: Array) -> bool:
    size, info = len(matrix), np.empty(1, np.int32)
    for entry in range(len(room32)):
        room32[entry] = 0.0
    for entry in range(len(room64)):
        room64[entry] = 0.0
    if len(room32):
        found = _factor(matrix, diagonal, 0.0, room32)
        fortran("strtri", (LOWER, PLAIN, size, room32, size, info))
    else:
        found = _factor(matrix, diagonal, 0.0, room64)
        fortran("dtrtri", (LOWER, PLAIN, size, room64, size, info))
    return found
