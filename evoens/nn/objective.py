"""A network's loss on a set of rows, in the form that the solver asks for."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from evoens.nn import kernels
from evoens.nn.activations import NAMES
from evoens.nn.network import Hidden, count_weights
from evoens.nn.solver import OutOfTime
from evoens.nn.systems import Dual, Primal
from evoens.nn.tiling import layer_starts, tiling

MAX_SYSTEM_ENTRIES = 25_000_000
_WORK_PER_CALL = 4e9  # Multiplications: a kernel then returns, and Ctrl-C is heard, within 0.2 s.
_FLOAT32_RESOLUTION = 1e-7
_NOTHING = np.empty(0)


class Rows(NamedTuple):
    """Inputs (inputs, rows), targets (outputs, rows) and a positive weight for each row."""

    inputs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        """A copy of the chosen rows."""
        return Rows(*(part.take(rows, axis=-1) for part in self))


def check_size(sizes: tuple[int, ...], residuals: int) -> None:
    """Refuse a network whose linear system would be too large, before anything is allocated."""
    weights = count_weights(sizes)
    entries = weights * min(weights, residuals)
    if entries > MAX_SYSTEM_ENTRIES:
        raise ValueError(
            f"A network of layer sizes {sizes} has {weights:,} weights; with {residuals:,} "
            f"residuals its linear system has {entries:,} entries, and the limit is "
            f"{MAX_SYSTEM_ENTRIES:,}. Use smaller hidden_layer_sizes or fewer columns, or leave "
            "the size to evoens."
        )


class Objective:
    """Half the weighted squared error, or the weighted softmax cross-entropy, summed over rows."""

    def __init__(
        self,
        hidden: Hidden,
        rows: Rows,
        softmax: bool = False,
        float32: bool = False,
        expired: Callable[[], bool] = lambda: False,
    ) -> None:
        self.rows = Rows(*(np.require(part, np.float64, "CAW") for part in rows))
        if not rows.inputs.shape[1] == rows.targets.shape[1] == len(rows.weights) > 0:
            raise ValueError("Inputs, targets and weights must cover the same, one or more, rows.")
        self.sizes = (len(rows.inputs), *map(len, hidden), len(rows.targets))
        self.n_weights = count_weights(self.sizes)
        self.n_residuals = len(rows.weights) * (len(rows.targets) - softmax)
        self.softmax, self.float32, self._expired = softmax, float32, expired
        self._to_mean = (1 if softmax else 2 / len(rows.targets)) / float(rows.weights.sum())
        starts = layer_starts(self.sizes)
        codes = np.full(starts[-1], kernels.IDENTITY, np.int64)
        for start, layer in zip(starts[1:], hidden):
            codes[start : start + len(layer)] = [NAMES.index(name) for name in layer]
        self._network = (starts, codes, softmax)

    def loss(self, weights: np.ndarray) -> float:
        """The loss at `weights`."""
        return self._sweep(weights, _NOTHING, _NOTHING)

    def mean(self, loss: float) -> float:
        """A loss as the mean squared error, or as the mean cross-entropy."""
        return loss * self._to_mean

    def evaluate(
        self, weights: np.ndarray, anchor: np.ndarray = _NOTHING
    ) -> tuple[float, np.ndarray]:
        """The loss, and J'e with the errors e at `weights` and J at `anchor` if one is given."""
        gradient = np.zeros(self.n_weights)
        return self._sweep(weights, anchor, gradient), gradient

    def jacobian(self, weights: np.ndarray) -> np.ndarray:
        """J' as (weights, residuals), with the residuals ordered by output, then by row."""
        inputs, _, row_weights = self.rows
        out = np.empty((self.n_weights, self.n_residuals // len(row_weights), len(row_weights)))
        kernels.jacobian(*self._network, self._checked(weights), inputs, row_weights, out)
        return out.reshape(self.n_weights, -1)

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """The upper triangle of J'J."""
        plan = tiling(self.sizes)
        packed, (inputs, _, row_weights) = np.zeros(plan.packed_size), self.rows
        for start, stop in self._spans(plan.packed_size):
            kernels.add_curvature(
                *self._network,
                self._checked(weights),
                inputs,
                row_weights,
                start,
                stop,
                self.float32,
                plan.pairs,
                plan.tiles,
                packed,
            )
        out = np.zeros((self.n_weights, self.n_weights))
        kernels.unpack_curvature(packed, plan.pairs, plan.tiles, plan.first_weight, out)
        return out

    def system(self, weights: np.ndarray, smallest_diagonal: float) -> Primal | Dual:
        """The Gauss-Newton system at `weights`, in whichever form is smaller.

        Products stay in float32 while their rounding is lost beneath what is added to the
        diagonal, which is the case as long as the data is noisy.
        """
        if self.n_residuals < self.n_weights:
            return Dual(self.jacobian(weights))
        curvature = self.curvature(weights)
        if self.float32:
            rounding = _FLOAT32_RESOLUTION * curvature.trace() / self.n_weights
            self.float32 = bool(10 * rounding < smallest_diagonal)
        return Primal(curvature)

    def _sweep(self, weights: np.ndarray, anchor: np.ndarray, gradient: np.ndarray) -> float:
        anchor = self._checked(anchor) if len(anchor) else anchor
        total, weights = 0.0, self._checked(weights)
        for span in self._spans(20 * self.n_weights):
            total += kernels.loss_and_gradient(
                *self._network, weights, anchor, *self.rows, *span, gradient
            )
        return total

    def _checked(self, weights: np.ndarray) -> np.ndarray:
        if weights.shape != (self.n_weights,):
            raise ValueError(f"Expected {self.n_weights} weights, got shape {weights.shape}.")
        return weights

    def _spans(self, work_per_row: int) -> Iterator[tuple[int, int]]:
        rows = len(self.rows.weights)
        span = kernels.BLOCK * max(1, int(_WORK_PER_CALL / work_per_row / kernels.BLOCK))
        for start in range(0, rows, span):
            if start and self._expired():
                raise OutOfTime
            yield start, min(start + span, rows)
