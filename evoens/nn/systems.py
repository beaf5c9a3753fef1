"""The two forms of the Gauss-Newton system (J'J + D) x = b, for any positive diagonal D."""

import numpy as np

from evoens.nn.cholesky import Cholesky
from evoens.nn.solver import Solve


class Primal:
    """The system in the space of the weights. Only the upper triangle of J'J is read."""

    def __init__(self, curvature: np.ndarray, dtype: np.dtype) -> None:
        self._curvature, self._cholesky = curvature, Cholesky(len(curvature), dtype)

    def factor(self, diagonal: np.ndarray) -> Solve | None:
        """A solver that holds until the next call, or None if the system is singular."""
        return self._cholesky.solve if self._cholesky.factor(self._curvature, diagonal) else None

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of I - D (J'J + D)^-1."""
        if self.factor(diagonal) is None:
            return None
        inverse = self._cholesky.invert()
        return 1.0 - diagonal * np.vecdot(inverse, inverse)


class Dual:
    """The same system in the space of the residuals, for when they are fewer than the weights.

    With S = J D^-1/2, Woodbury's identity gives
    (J'J + D)^-1 = D^-1/2 (I - S'(I + SS')^-1 S) D^-1/2.
    """

    def __init__(self, jacobian_transposed: np.ndarray, dtype: np.dtype) -> None:
        self._jacobian = jacobian_transposed.astype(dtype, copy=False)
        self._cholesky = Cholesky(jacobian_transposed.shape[1], dtype)

    def factor(self, diagonal: np.ndarray) -> Solve | None:
        """A solver that holds until the next call, or None if the system is singular."""
        scale = diagonal**-0.5
        scaled = self._jacobian * scale[:, None].astype(self._jacobian.dtype)
        if not self._cholesky.factor(scaled.T @ scaled, 1.0):
            return None

        def solve(vector: np.ndarray) -> np.ndarray:
            vector = (scale * vector).astype(scaled.dtype)
            return scale * (vector - scaled @ self._cholesky.solve(vector @ scaled))

        return solve

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of S'(I + SS')^-1 S."""
        if self.factor(diagonal) is None:
            return None
        whitened = self._jacobian @ self._cholesky.invert()
        return np.vecdot(whitened, whitened) / diagonal
