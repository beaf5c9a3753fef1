"""Solving linear systems by a Cholesky factor, in float32 or float64, without holding the GIL."""

import numpy as np

from evoens.compiling import kernel
from evoens.compiling.arrays import part
from evoens.nn.intrinsics import fortran

Array = np.ndarray

# A row-major upper triangle is LAPACK's lower one.
LOWER, PLAIN, TRANSPOSED = (np.uint8(ord(flag)) for flag in "LNT")
NOTHING = np.empty(0)  # Kernels take this in place of None, which would compile them anew.


class Cholesky:
    """Solves (`matrix` + a diagonal) x = b, by factoring that sum as U'U.

    Only the upper triangle of `matrix` is read, anew for each factor, so the caller may overwrite
    it. With `single`, the factor is computed in float32.
    """

    def __init__(self, matrix: Array, single: bool) -> None:
        self._matrix, self._factor = matrix, np.zeros(matrix.shape, "f4" if single else "f8")
        self._fault = np.zeros(1, np.int32)

    def solve(self, diagonal: Array, shift: float, vector: Array) -> Array | None:
        """Solve with `diagonal + shift` added. None if that is not positive definite."""
        solution = vector.astype(self._factor.dtype)
        _solve(self._matrix, diagonal, shift, self._factor, self._fault, solution)
        return None if self._fault[0] else solution.astype(float, copy=False)

    def solve_again(self, vector: Array) -> Array:
        """Solve with the same factor, straight after a `solve` that succeeded."""
        solution = self.solve(NOTHING, 0.0, vector)
        assert solution is not None
        return solution

    def inverse(self, diagonal: Array) -> Array | None:
        """Factor with `diagonal` added, and return the inverse of U, which the next call
        overwrites. None if the sum is not positive definite."""
        _solve(self._matrix, diagonal, 0.0, self._factor, self._fault, self._factor[0, :0])
        return None if self._fault[0] else self._factor


@kernel
def _solve(
    matrix: Array, diagonal: Array, shift: float, factor: Array, fault: Array, vector: Array
) -> None:
    """Three steps in one kernel, so that the GIL is released only once.

    Unless `diagonal` is empty, factor the matrix; `fault` becomes nonzero if that fails. Then
    overwrite `vector` with the solution. If `vector` is empty, invert the factor instead.
    """
    size = len(matrix)
    if len(diagonal):
        for i in range(size):
            source = part(matrix, i * size + i, size - i)
            target = part(factor, i * size + i, size - i)
            for j in range(size - i):
                target[j] = source[j]
            target[0] = source[0] + diagonal[i] + shift
        fortran("potrf", (LOWER, size, factor, size, fault))
    if len(vector):
        fortran("trsv", (LOWER, PLAIN, PLAIN, size, factor, size, vector, 1))
        fortran("trsv", (LOWER, TRANSPOSED, PLAIN, size, factor, size, vector, 1))
    elif not fault[0]:
        fortran("trtri", (LOWER, PLAIN, size, factor, size, fault))
