"""The operations that NumPy lacks. The Python export prints those that it needs, so each may use
nothing but NumPy."""

import numpy as np


class Curves:
    """Piecewise-linear curves. The i-th has the `knots` and `values` from `starts[i]` up to
    `starts[i + 1]`, and is level beyond them. It reads NaN as its first knot."""

    def __init__(self, starts: np.ndarray, knots: np.ndarray, values: np.ndarray) -> None:
        last, curves = starts[1:] - 1, np.arange(len(starts) - 1, dtype=complex)
        self._knots, self._values = knots, values.astype(float)
        self._low, self._high = knots[starts[:-1], None], knots[last, None]
        self._runs = np.diff(knots, append=0.0)
        self._rises = np.diff(self._values, axis=0, append=self._values[-1:])
        self._runs[last], self._rises[last] = 1.0, 0.0
        # Complex numbers sort by their real part first, so one search serves all curves.
        self._curves, self._keys = curves[:, None], curves.repeat(np.diff(starts)) + 1j * knots

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """For x (curves, rows), each curve's outputs, as (curves * outputs, rows)."""
        x, slots = self._locate(x)
        x -= self._knots.take(slots)
        x /= self._runs.take(slots)
        heights = self._rises.take(slots, axis=0)
        heights *= x[:, :, None]
        heights += self._values.take(slots, axis=0)
        return heights.swapaxes(1, 2).reshape(-1, x.shape[1])

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Their derivatives; at a knot, those to the right."""
        slots = self._locate(x)[1]
        slopes = self._rises[slots] * ((x >= self._low) / self._runs[slots])[:, :, None]
        return slopes.swapaxes(1, 2).reshape(-1, x.shape[1])

    def _locate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = np.fmax(np.minimum(x, self._high), self._low)
        return x, self._keys[1:].searchsorted(x * 1j + self._curves, "right")


def gated(z: np.ndarray) -> np.ndarray:
    """The activation of wide networks: z (1 + z / sqrt(z^2 + 2)) / 2."""
    values = z * z
    values /= np.sqrt(values + 2.0)
    values += z
    values *= 0.5
    return values


def gated_slope(z: np.ndarray) -> np.ndarray:
    """Its derivative."""
    square = z * z + 2.0
    return 0.5 + z / np.sqrt(square) * (0.5 + 1.0 / square)


def scatter(x: np.ndarray, positions: np.ndarray, width: int) -> np.ndarray:
    """Sums (width, rows) of the entries of x, each of which is added at its position."""
    order = np.argsort(positions, kind="stable")
    starts = np.flatnonzero(np.diff(positions[order], prepend=-1))
    sums = np.zeros((width, x.shape[1]), x.dtype)
    sums[positions[order[starts]]] = np.add.reduceat(x[order], starts)
    return sums


def largest(x: np.ndarray) -> np.ndarray:
    """For each row, 1 at the first of its largest entries, and 0 at the others."""
    return (np.arange(len(x))[:, None] == x.argmax(axis=0)).astype(x.dtype)


def nearest(x: np.ndarray, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the values of the nearest point."""
    return values[[((points - row) ** 2).sum(axis=1).argmin() for row in x.T]].T
