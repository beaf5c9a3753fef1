"""Cholesky factors in either precision, without the GIL. Only upper triangles are read."""

import numpy as np

from evoens.compiling import kernel
from evoens.nn.intrinsics import fortran

# A row-major upper triangle is LAPACK's lower one.
LOWER, PLAIN, TRANSPOSED = (np.uint8(ord(flag)) for flag in "LNT")


class Cholesky:
    """Room for one factor U, in the precision of `dtype`."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self._triangle = np.empty((size, size), dtype)
        self._diagonal = self._triangle.reshape(-1)[:: size + 1]
        # Kernels get bytes, so that one signature serves both precisions.
        self._raw = self._triangle.reshape(-1).view(np.uint8), size, self._triangle.itemsize == 4

    def factor(self, matrix: np.ndarray, diagonal: np.ndarray | float) -> bool:
        """Factor `matrix + diag(diagonal)`; False if that is not positive definite."""
        self._triangle[...] = matrix
        self._diagonal += diagonal
        return _factor(*self._raw)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Solve the factored system for one right-hand side."""
        result = vector.astype(self._triangle.dtype)
        _solve(*self._raw, result.view(np.uint8))
        return result

    def invert(self) -> np.ndarray:
        """The inverse of U. The factor is used up."""
        _invert(*self._raw)
        return np.triu(self._triangle)


@kernel
def _factor(triangle: np.ndarray, size: int, single: bool) -> bool:
    info = np.zeros(1, np.int32)
    if single:
        fortran("spotrf", (LOWER, size, triangle, size, info))
    else:
        fortran("dpotrf", (LOWER, size, triangle, size, info))
    return info[0] == 0


@kernel
def _solve(triangle: np.ndarray, size: int, single: bool, vector: np.ndarray) -> None:
    for operation in (PLAIN, TRANSPOSED):
        if single:
            fortran("strsv", (LOWER, operation, PLAIN, size, triangle, size, vector, 1))
        else:
            fortran("dtrsv", (LOWER, operation, PLAIN, size, triangle, size, vector, 1))


@kernel
def _invert(triangle: np.ndarray, size: int, single: bool) -> None:
    info = np.zeros(1, np.int32)
    if single:
        fortran("strtri", (LOWER, PLAIN, size, triangle, size, info))
    else:
        fortran("dtrtri", (LOWER, PLAIN, size, triangle, size, info))
