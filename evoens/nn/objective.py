"""A network's loss on a set of rows, in the form that the solver asks for."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from evoens.compiling.arrays import aligned
from evoens.nn import kernels
from evoens.nn.activations import NAMES
from evoens.nn.network import Hidden, count_weights
from evoens.nn.solver import OutOfTime
from evoens.nn.systems import Dual, Primal
from evoens.nn.tiling import layer_starts, tiling

MAX_SYSTEM_ENTRIES = 25_000_000
_WORK_PER_CALL = 4 * 10**9  # Multiplications: a kernel returns, and Ctrl-C is heard, within 0.2 s.
_FLOAT32_RESOLUTION = 1e-7
_RESIDUALS_PER_WEIGHT = 24  # A sample with so many gives J'J to about a fifth.
_NOTHING = np.empty(0)


class Rows(NamedTuple):
    """Inputs (inputs, rows), targets (outputs, rows) and a positive weight for each row."""

    inputs: np.ndarray
    targets: np.ndarray
    row_weights: np.ndarray

    @property
    def weights_by_output(self) -> np.ndarray:
        """As (outputs, rows), or (1, rows) for all outputs alike."""
        return self.row_weights if self.row_weights.ndim == 2 else self.row_weights[None]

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
    """Half the weighted squared error, or the weighted softmax cross-entropy, summed over rows.

    The kernels know these two. `Reweighted` brings any other loss to them.
    """

    def __init__(
        self,
        hidden: Hidden,
        rows: Rows,
        softmax: bool = False,
        float32: bool = False,
        expired: Callable[[], bool] = lambda: False,
    ) -> None:
        self.rows = Rows(*(np.require(part, np.float64, ["C", "A", "W"]) for part in rows))
        if not rows.inputs.shape[1] == rows.targets.shape[1] == len(rows.row_weights) > 0:
            raise ValueError("Inputs, targets and weights must cover the same, one or more, rows.")
        self.sizes = (len(rows.inputs), *map(len, hidden), len(rows.targets))
        self.n_weights = count_weights(self.sizes)
        self.n_residuals = len(rows.row_weights) * (len(rows.targets) - softmax)
        self.softmax, self.float32, self._expired = softmax, float32, expired
        self._to_mean = (1 if softmax else 2 / len(rows.targets)) / float(rows.row_weights.sum())
        starts = layer_starts(self.sizes)
        codes = np.full(starts[-1], kernels.IDENTITY, np.int64)
        for start, layer in zip(starts[1:], hidden):
            codes[start : start + len(layer)] = [NAMES.index(name) for name in layer]
        self._notes: np.ndarray = np.empty((int(softmax), len(rows.row_weights)))
        self._swept: np.ndarray | None = None
        self._room: tuple[np.ndarray, ...] = ()
        stride = min(kernels.BLOCK, -(-len(rows.row_weights) // 16) * 16)
        shape = 2 + len(rows.targets) - softmax, starts[-1], stride
        self._buffers = aligned(math.prod(shape), float).reshape(shape)
        self._buffers[1, starts[1:] - 1] = 1.0
        self._scratch = np.empty((0, 0), bool)
        self._network = (starts, codes, softmax, self._buffers)

    def loss(self, weights: np.ndarray) -> float:
        """The loss at `weights`."""
        return self._sweep(weights, _NOTHING, _NOTHING, self.rows)

    def mean(self, weights: np.ndarray, loss: float) -> float:
        """The `loss` at `weights` for a history: the mean squared error or cross-entropy."""
        return loss * self._to_mean

    def squares(self, weights: np.ndarray, loss: float) -> np.ndarray:
        """The sum of squared residuals where the loss is `loss`; if told apart, by output."""
        return np.array([2.0 * loss])

    def evaluate(
        self, weights: np.ndarray, anchor: np.ndarray = _NOTHING
    ) -> tuple[float, np.ndarray]:
        """The loss, and J'e with the errors e at `weights` and J at `anchor` if one is given."""
        gradient = np.zeros(self.n_weights)
        return self._sweep(weights, anchor, gradient, self.rows), gradient

    def jacobian(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """J' as (weights, residuals), with the residuals ordered by output, then by row."""
        inputs, targets, row_weights = rows.inputs, rows.targets, rows.weights_by_output
        out = np.empty((self.n_weights, len(targets) - self.softmax, targets.shape[1]))
        kernels.jacobian(*self._network, self._checked(weights), inputs, row_weights, out)
        return out.reshape(self.n_weights, -1)

    def curvature(self, weights: np.ndarray, rows: Rows) -> tuple[np.ndarray, float]:
        """The upper triangle of J'J, which the next call overwrites, and its trace."""
        if not self._room:
            plan = tiling(self.sizes)
            sums = np.empty(plan.packed_size), np.zeros((self.n_weights, self.n_weights))
            self._room = plan.pairs, plan.tiles, plan.first_weight, *sums
        _, tiles, _, packed, out = self._room
        if self._scratch.dtype != (dtype := np.float32 if self.float32 else np.float64):
            kinds, units, stride = self._buffers.shape
            count = (kinds - 1) * units + 4 + (tiles[:, 1] - tiles[:, 0]).max()
            self._scratch = aligned(count * stride, dtype).reshape(count, stride)
        at = *self._network, self._checked(weights), rows.inputs, rows.weights_by_output
        for span in self._spans(rows.targets.shape[1], len(packed)):
            trace = kernels.add_curvature(*at, *span, self._scratch, *self._room)
        return out, trace

    def system(self, weights: np.ndarray, typical_diagonal: float) -> Primal | Dual:
        """The Gauss-Newton system at `weights`, in whichever form is smaller.

        Products stay in float32 while their rounding is lost beneath what is added to the
        diagonal, which is the case as long as the data is noisy.
        """
        rows = self._curved_rows(weights)
        if rows.targets[self.softmax :].size < self.n_weights:
            jacobian = self.jacobian(weights, rows)
            trace = float(np.vdot(jacobian, jacobian)) if self.float32 else 0.0
            return Dual(jacobian, self._float32_will_do(trace, typical_diagonal))
        single, (curvature, trace) = self.float32, self.curvature(weights, rows)
        if single and not self._float32_will_do(trace, typical_diagonal):
            curvature, _ = self.curvature(weights, rows)
        return Primal(curvature, self.float32)

    def _float32_will_do(self, trace: float, added: float) -> bool:
        rounding = _FLOAT32_RESOLUTION * trace / self.n_weights
        self.float32 = self.float32 and bool(100 * rounding < added)
        return self.float32

    def _sweep(
        self, weights: np.ndarray, anchor: np.ndarray, gradient: np.ndarray, rows: Rows
    ) -> float:
        anchor = self._checked(anchor) if len(anchor) else anchor
        total, weights, self._swept = 0.0, self._checked(weights), None
        given = rows.inputs, rows.targets, rows.weights_by_output
        for span in self._spans(rows.targets.shape[1], 20 * self.n_weights):
            total += kernels.loss_and_gradient(
                *self._network, weights, anchor, *given, *span, gradient, self._notes
            )
        self._swept = weights
        return total

    def _curved_rows(self, weights: np.ndarray) -> Rows:
        """The rows that J'J is summed over.

        Rows whose class is sure are many and add little, so a weighted sample stands for them.
        With many rows or classes, it stands for the others too.
        """
        if not self.softmax:
            return self.rows
        if weights is not self._swept:
            self.loss(weights)
        thinning = max(self.n_residuals / (_RESIDUALS_PER_WEIGHT * self.n_weights), 0.25)
        chances = np.minimum(self._notes[0] / (thinning * self._notes.mean() + 1e-300), 1.0)
        if not 1 <= chances.sum() < 0.8 * len(chances):
            return self.rows
        drawn = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
        inputs, targets, row_weights = self.rows.take(drawn)
        return Rows(inputs, targets, row_weights / np.maximum(chances[drawn], 1e-3))

    def _checked(self, weights: np.ndarray) -> np.ndarray:
        if weights.shape != (self.n_weights,):
            raise ValueError(f"Expected {self.n_weights} weights, got shape {weights.shape}.")
        return weights

    def _spans(self, rows: int, work_per_row: int) -> Iterable[tuple[int, int]]:
        if rows * work_per_row <= _WORK_PER_CALL:
            return ((0, rows),)
        return self._interruptible(rows, max(1, _WORK_PER_CALL // work_per_row // kernels.BLOCK))

    def _interruptible(self, rows: int, blocks: int) -> Iterator[tuple[int, int]]:
        for start in range(0, rows, blocks * kernels.BLOCK):
            if start and self._expired():
                raise OutOfTime
            yield start, min(start + blocks * kernels.BLOCK, rows)
