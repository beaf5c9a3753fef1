"""Array functions for those `evoens.operations` that NumPy lacks.

The Python export copies their source, so each function may use nothing but NumPy.
"""

import numpy as np


class Curves:
    """Piecewise-linear curves, flat beyond their ends. Curve i has the `knots` and their `values`
    (knots, outputs) from `starts[i]` up to `starts[i + 1]`. NaN is read as the first knot."""

    def __init__(self, starts: np.ndarray, knots: np.ndarray, values: np.ndarray) -> None:
        last, curves = starts[1:] - 1, np.arange(len(starts) - 1, dtype=complex)
        self._knots, self._values = knots, values.astype(float)
        self._low, self._high = knots[starts[:-1], None], knots[last, None]
        self._runs = np.diff(knots, append=0.0)
        self._rises = np.diff(self._values, axis=0, append=self._values[-1:])
        self._runs[last], self._rises[last] = 1.0, 0.0  # A curve is flat after its last knot.
        # Complex numbers sort by their real part first, so one search serves all curves.
        self._curves, self._keys = curves[:, None], curves.repeat(np.diff(starts)) + 1j * knots

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Evaluate the curves at x (curves, rows), as (curves * outputs, rows)."""
        x, slots = self._find_segments(x)  # x clipped, and the last knot that is not above it.
        x -= self._knots.take(slots)
        x /= self._runs.take(slots)
        heights = self._rises.take(slots, axis=0)
        heights *= x[:, :, None]
        heights += self._values.take(slots, axis=0)
        return heights.swapaxes(1, 2).reshape(-1, x.shape[1])

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Differentiate the curves at x; at a knot, from the right."""
        slots = self._find_segments(x)[1]
        slopes = self._rises[slots] * ((x >= self._low) / self._runs[slots])[:, :, None]
        return slopes.swapaxes(1, 2).reshape(-1, x.shape[1])

    def _find_segments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = np.fmax(np.minimum(x, self._high), self._low)  # Unlike `clip`, `fmax` replaces NaN.
        return x, self._keys[1:].searchsorted(x * 1j + self._curves, "right")


def gated(z: np.ndarray) -> np.ndarray:
    """The activation of wide networks: z (1 + z / sqrt(z^2 + 2)) / 2."""
    values = z * z
    values /= np.sqrt(values + 2.0)
    values += z
    values *= 0.5
    return values


def gated_slope(z: np.ndarray) -> np.ndarray:
    """The derivative of `gated`."""
    square = z * z + 2.0
    return 0.5 + z / np.sqrt(square) * (0.5 + 1.0 / square)


def scatter(x: np.ndarray, positions: np.ndarray, width: int) -> np.ndarray:
    """Add x[i] to result[positions[i]], where the result is (width, rows)."""
    order = np.argsort(positions, kind="stable")
    starts = np.flatnonzero(np.diff(positions[order], prepend=-1))  # Of runs of equal positions.
    sums = np.zeros((width, x.shape[1]), x.dtype)
    sums[positions[order[starts]]] = np.add.reduceat(x[order], starts)
    return sums


def largest(x: np.ndarray) -> np.ndarray:
    """Return the argmax along the first axis, one-hot."""
    return (np.arange(len(x))[:, None] == x.argmax(axis=0)).astype(x.dtype)


def nearest(x: np.ndarray, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row of x (features, rows), the `values` of the nearest of the `points`."""
    return values[[((points - row) ** 2).sum(axis=1).argmin() for row in x.T]].T
