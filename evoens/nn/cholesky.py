"""Cholesky factors without the GIL. Matrices are read, and factors kept, in the upper triangle."""

import numpy as np

from evoens.compiling import kernel
from evoens.nn.intrinsics import fortran

# A row-major upper triangle is LAPACK's lower one.
LOWER, PLAIN, TRANSPOSED = (np.uint8(ord(flag)) for flag in "LNT")


@kernel
def factor(matrix: np.ndarray, diagonal: np.ndarray, out: np.ndarray) -> bool:
    """Factor `matrix + diag(diagonal)` into `out`; False if it is not positive definite."""
    size, info = len(matrix), np.zeros(1, np.int32)
    for i in range(size):
        source, target = matrix[i, i:], out[i, i:]
        for j in range(size - i):
            target[j] = source[j]
        target[0] += diagonal[i]
    fortran("dpotrf", (LOWER, size, out, size, info))
    return info[0] == 0


@kernel
def solve(triangle: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve the factored system for one right-hand side."""
    size, result = len(triangle), vector.copy()
    fortran("dtrsv", (LOWER, PLAIN, PLAIN, size, triangle, size, result, 1))
    fortran("dtrsv", (LOWER, TRANSPOSED, PLAIN, size, triangle, size, result, 1))
    return result


@kernel
def invert(triangle: np.ndarray) -> None:
    """Replace the factor U by its inverse, with zeros below the diagonal."""
    size = len(triangle)
    fortran("dtrtri", (LOWER, PLAIN, size, triangle, size, np.zeros(1, np.int32)))
    for i in range(size):
        for j in range(i):
            triangle[i, j] = 0.0
