"""Solving the Gauss-Newton system (J'J + D) x = b, primal or dual.

J is the Jacobian (residuals, weights), and the diagonal matrix D holds the decay and the damping.
"""

import numpy as np

from evoens.nn.intrinsics import fortran
from evoens.runtime.compiling import kernel, part

Array = np.ndarray

# LAPACK's flags. LAPACK is column-major, so it sees NumPy's upper triangle as a lower one. "N"
# stands both for no transpose and for a diagonal that is not all ones.
LOWER, PLAIN, TRANSPOSED = (np.uint8(ord(flag)) for flag in "LNT")
NOTHING = np.empty(0)  # Kernels take this in place of None, which would compile them anew.


class Cholesky:
    """Solves (`matrix` + a diagonal) x = b, by factoring that sum as U'U.

    Only the upper triangle of `matrix` is read. It is kept by reference, so the caller may refill
    it between solves. With `single`, the factor is computed in float32.
    """

    def __init__(self, matrix: Array, single: bool) -> None:
        self._matrix, self._factor = matrix, np.zeros(matrix.shape, "f4" if single else "f8")
        self._fault = np.zeros(1, np.int32)

    def solve(self, diagonal: Array, shift: float, vector: Array) -> Array | None:
        """Solve with the decay `diagonal` and the damping `shift` added. None if the sum is not
        positive definite."""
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
        # The last argument is an empty vector of the factor's dtype, which asks for the inverse.
        _solve(self._matrix, diagonal, 0.0, self._factor, self._fault, self._factor[0, :0])
        return None if self._fault[0] else self._factor


@kernel
def _solve(
    matrix: Array, diagonal: Array, shift: float, factor: Array, fault: Array, vector: Array
) -> None:
    """Three steps in one kernel, so that the GIL is released only once.

    Unless `diagonal` is empty, factor the matrix; `fault` becomes nonzero if that fails. Then
    overwrite `vector` with the solution. If `vector` is empty, invert the factor instead.

    Of the BLAS and LAPACK routines, potrf factors, trsv solves with a triangle, and trtri inverts.
    """
    size = len(matrix)
    if len(diagonal):
        for i in range(size):
            # Copy row i from the diagonal on. `part` is a view, by flat position and length.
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


class Primal(Cholesky):
    """The system in the space of the weights. Only the upper triangle of J'J is read."""

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of I - D (J'J + D)^-1."""
        inverse = self.inverse(diagonal)
        return None if inverse is None else 1.0 - diagonal * np.vecdot(inverse, inverse)


class Dual:
    """The same system in the space of the residuals, for when they are fewer than the weights.

    With S = J D^-1/2, Woodbury's identity gives
    (J'J + D)^-1 = D^-1/2 (I - S'(I + SS')^-1 S) D^-1/2.
    """

    def __init__(self, jacobian_transposed: np.ndarray, single: bool) -> None:
        self._jacobian = jacobian_transposed.astype(np.float32) if single else jacobian_transposed
        self._identity = np.ones(jacobian_transposed.shape[1])  # The diagonal of I.
        self._products = np.empty((len(self._identity),) * 2)
        self._cholesky = Cholesky(self._products, single)

    @np.errstate(all="ignore")
    def solve(self, diagonal: np.ndarray, shift: float, vector: np.ndarray) -> np.ndarray | None:
        """Solve with D = `diagonal + shift`. None if the system is singular."""
        self._rescale(diagonal + shift)
        inner = self._cholesky.solve(self._identity, 0.0, self._to_residuals(vector))
        return None if inner is None else self._to_weights(vector, inner)

    def solve_again(self, vector: np.ndarray) -> np.ndarray:
        """Solve with the D of the last `solve`, unless `determined` has been called since."""
        return self._to_weights(vector, self._cholesky.solve_again(self._to_residuals(vector)))

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of S'(I + SS')^-1 S."""
        self._rescale(diagonal)
        if (inverse := self._cholesky.inverse(self._identity)) is None:
            return None
        whitened = self._jacobian @ inverse
        return np.vecdot(whitened, whitened) / diagonal

    def _rescale(self, diagonal: np.ndarray) -> None:
        """Compute D^-1/2, S', and the SS' that `_cholesky` reads."""
        self._scale = diagonal**-0.5
        self._scaled = self._jacobian * self._scale[:, None].astype(self._jacobian.dtype)
        self._products[...] = self._scaled.T @ self._scaled

    def _to_residuals(self, vector: np.ndarray) -> np.ndarray:
        """S D^-1/2 vector, which is the right-hand side of the inner system in I + SS'."""
        return ((self._scale * vector).astype(self._scaled.dtype) @ self._scaled).astype(float)

    def _to_weights(self, vector: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """The solution D^-1/2 (D^-1/2 vector - S' inner), from that of the `inner` system."""
        dtype = self._scaled.dtype
        solution = (self._scale * vector).astype(dtype) - self._scaled @ inner.astype(dtype)
        return self._scale * solution
