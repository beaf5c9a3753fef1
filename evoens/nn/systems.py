"""The two forms of the Gauss-Newton system (J'J + D) x = b, for any positive diagonal D."""

import numpy as np

from evoens.nn import cholesky
from evoens.nn.solver import Solve


class Primal:
    """The system in the space of the weights. Only the upper triangle of J'J is read."""

    def __init__(self, curvature: np.ndarray) -> None:
        self.curvature = curvature
        self._triangle = np.empty_like(curvature)

    def factor(self, diagonal: np.ndarray) -> Solve | None:
        """A solver that holds until the next call, or None if the system is singular."""
        if not cholesky.factor(self.curvature, diagonal, self._triangle):
            return None
        return lambda vector: cholesky.solve(self._triangle, vector)

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of I - D (J'J + D)^-1."""
        if self.factor(diagonal) is None:
            return None
        cholesky.invert(self._triangle)
        return 1.0 - diagonal * np.vecdot(self._triangle, self._triangle)


class Dual:
    """The same system in the space of the residuals, for when they are fewer than the weights.

    With S = J D^-1/2, Woodbury's identity gives (J'J + D)^-1 = D^-1/2 (I - S'(I + SS')^-1 S) D^-1/2.
    """

    def __init__(self, jacobian_transposed: np.ndarray) -> None:
        self._jacobian = jacobian_transposed
        self._triangle = np.empty((jacobian_transposed.shape[1],) * 2)

    def factor(self, diagonal: np.ndarray) -> Solve | None:
        """A solver that holds until the next call, or None if the system is singular."""
        scale = diagonal**-0.5
        scaled = self._jacobian * scale[:, None]
        if not cholesky.factor(scaled.T @ scaled, np.ones(len(self._triangle)), self._triangle):
            return None

        def solve(vector: np.ndarray) -> np.ndarray:
            vector = scale * vector
            return scale * (vector - scaled @ cholesky.solve(self._triangle, vector @ scaled))

        return solve

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """How far the data, not D, settles each weight: the diagonal of S'(I + SS')^-1 S."""
        if self.factor(diagonal) is None:
            return None
        cholesky.invert(self._triangle)
        whitened = self._jacobian @ self._triangle
        return np.vecdot(whitened, whitened) / diagonal
