"""The two forms of the Gauss-Newton system (J'J + D) x = b, for any positive diagonal D."""

import numpy as np

from evoens.nn.cholesky import Cholesky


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
        self._identity = np.ones(jacobian_transposed.shape[1])
        self._products = np.empty((len(self._identity),) * 2)
        self._cholesky = Cholesky(self._products, single)

    @np.errstate(all="ignore")
    def solve(self, diagonal: np.ndarray, shift: float, vector: np.ndarray) -> np.ndarray | None:
        """Solve with D = `diagonal + shift`. None if the system is singular."""
        self._rescale(diagonal + shift)
        inner = self._cholesky.solve(self._identity, 0.0, self._to_residuals(vector))
        return None if inner is None else self._to_weights(vector, inner)

    def solve_again(self, vector: np.ndarray) -> np.ndarray:
        """Solve with the D of the last `solve`."""
        return self._to_weights(vector, self._cholesky.solve_again(self._to_residuals(vector)))

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of S'(I + SS')^-1 S."""
        self._rescale(diagonal)
        if (inverse := self._cholesky.inverse(self._identity)) is None:
            return None
        whitened = self._jacobian @ inverse
        return np.vecdot(whitened, whitened) / diagonal

    def _rescale(self, diagonal: np.ndarray) -> None:
        self._scale = diagonal**-0.5
        self._scaled = self._jacobian * self._scale[:, None].astype(self._jacobian.dtype)
        self._products[...] = self._scaled.T @ self._scaled

    def _to_residuals(self, vector: np.ndarray) -> np.ndarray:
        return ((self._scale * vector).astype(self._scaled.dtype) @ self._scaled).astype(float)

    def _to_weights(self, vector: np.ndarray, inner: np.ndarray) -> np.ndarray:
        dtype = self._scaled.dtype
        solution = (self._scale * vector).astype(dtype) - self._scaled @ inner.astype(dtype)
        return self._scale * solution
