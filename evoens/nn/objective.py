"""Any loss of a network, as the solver's problem.

J is the Jacobian of the residuals with respect to the flat weights. A row has one residual for each
output, or one fewer with softmax. The base class `Passes` computes J (`jacobian`), J'J with its
trace (`curvature`), and `loss_and_gradient`. `NOTHING` is an empty array, which stands for None.
`Primal` solves a system of the size of the weights, and `Dual` one of the size of the residuals.
"""

from collections.abc import Callable

import numpy as np

from evoens.losses import Loss, SquaredError
from evoens.nn.network import Hidden, count_weights
from evoens.nn.passes import Passes, TrainingRows
from evoens.nn.systems import NOTHING, Dual, Primal

MAX_SYSTEM_ENTRIES = 25_000_000  # 200 MB for each copy of the matrix.
# float32 will do while this fraction of J'J's mean diagonal entry, a hundred times its rounding
# error, is less than what damping and decay add to the diagonal.
_FLOAT32_TOLERANCE = 1e-5
_RESIDUALS_PER_WEIGHT = 24  # A sample of this size estimates J'J with an error of about 20 %.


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


class Objective(Passes):
    """Half the weighted squared error, or the weighted softmax cross-entropy, summed over `rows`.

    The kernels know only these two losses. The subclass `Reweighted` reduces any other loss to
    squared error. With `float32`, J'J is computed in single precision for as long as that is
    precise enough. Once `expired()` is true, a long pass raises `OutOfTime`.
    """

    def __init__(
        self,
        hidden: Hidden,
        rows: TrainingRows,
        softmax: bool = False,
        float32: bool = False,
        expired: Callable[[], bool] = lambda: False,
    ) -> None:
        self.rows = TrainingRows(*(np.require(part, np.float64, ["C", "A", "W"]) for part in rows))
        n_rows = len(rows.row_weights)
        if not n_rows or rows.inputs.shape[1] != n_rows or rows.targets.shape[1] != n_rows:
            raise ValueError("Inputs, targets and weights must cover the same, one or more, rows.")
        super().__init__(hidden, self.rows, softmax, float32, expired)
        self.n_residuals = n_rows * (len(rows.targets) - int(softmax))
        self._to_mean = (1 if softmax else 2 / len(rows.targets)) / float(rows.row_weights.sum())
        # Each pass fills this: with softmax by each row's curvature, in `Reweighted` by the scores.
        self._recorded: np.ndarray = np.empty((int(softmax), n_rows))
        self._last_weights: np.ndarray | None = None
        self._primal: dict[bool, Primal] = {}

    def loss(self, weights: np.ndarray) -> float:
        """The loss at `weights`."""
        return self._run_pass(weights, NOTHING, NOTHING, self.rows)

    def mean(self, weights: np.ndarray, loss: float) -> float:
        """The summed `loss` at `weights` as a mean squared error or mean cross-entropy."""
        return loss * self._to_mean

    def squares(self, weights: np.ndarray, loss: float) -> np.ndarray:
        """The sum of squared residuals, given the `loss` at `weights`. `Reweighted` gives one sum
        for each output."""
        return np.array([2.0 * loss])

    def evaluate(
        self, weights: np.ndarray, anchor: np.ndarray = NOTHING
    ) -> tuple[float, np.ndarray]:
        """The loss, and J'e with the errors e at `weights` and J at `anchor` if one is given."""
        gradient = np.zeros(self.n_weights)
        return self._run_pass(weights, anchor, gradient, self.rows), gradient

    def system(self, weights: np.ndarray, typical_diagonal: float) -> Primal | Dual:
        """The Gauss-Newton system at `weights`, in whichever form is smaller.

        `typical_diagonal` is about what damping and decay will add to the diagonal. Products stay
        in float32 while their rounding error is far smaller, which holds while the data is noisy.
        """
        rows = self._curved_rows(weights)
        # The slice drops one output with softmax, so its size is the number of residuals.
        if rows.targets[self.softmax :].size < self.n_weights:
            jacobian = self.jacobian(weights, rows)
            trace = float(np.vdot(jacobian, jacobian)) if self.float32 else 0.0
            return Dual(jacobian, self._float32_will_do(trace, typical_diagonal))
        curvature, trace = self.curvature(weights, rows)
        if self.float32 and not self._float32_will_do(trace, typical_diagonal):
            curvature, _ = self.curvature(weights, rows)  # Again, now in float64.
        if self.float32 not in self._primal:  # `curvature` is refilled in place: reuse it.
            self._primal = {self.float32: Primal(curvature, self.float32)}
        return self._primal[self.float32]

    def _float32_will_do(self, trace: float, added: float) -> bool:
        """Whether float32 is precise enough for a J'J of this `trace`, if `added` is added to its
        diagonal. After the first "no", the objective stays in float64."""
        rounding = _FLOAT32_TOLERANCE * trace / self.n_weights
        self.float32 = self.float32 and bool(rounding < added)
        return self.float32

    def _run_pass(
        self, weights: np.ndarray, anchor: np.ndarray, gradient: np.ndarray, rows: TrainingRows
    ) -> float:
        """One pass over the rows. `_recorded` then describes the rows at `_last_weights`."""
        self._last_weights = None
        total = self.loss_and_gradient(weights, anchor, gradient, rows, self._recorded)
        self._last_weights = weights
        return total

    def _curved_rows(self, weights: np.ndarray) -> TrainingRows:
        """The rows that J'J is summed over.

        With softmax this is an importance sample: a row is drawn with a probability proportional
        to its curvature, which is small where the class is certain. A drawn row's weight is divided
        by that probability, and so grows at most 1000-fold by the floor of 1e-3.
        """
        if not self.softmax:
            return self.rows
        if weights is not self._last_weights:
            self.loss(weights)
        # Draw about one row in `thinning`, to leave `_RESIDUALS_PER_WEIGHT`. Where rows are few,
        # any with at least a quarter of the mean curvature is certain to be drawn.
        thinning = max(self.n_residuals / (_RESIDUALS_PER_WEIGHT * self.n_weights), 0.25)
        curvatures = self._recorded[0]
        probabilities = np.minimum(curvatures / (thinning * curvatures.mean() + 1e-300), 1.0)
        expected = probabilities.sum()
        if not 1 <= expected < 0.8 * len(probabilities):  # Too few rows, or too little saved.
            return self.rows
        # Systematic sampling: a row is drawn where the rounded running sum of probabilities rises.
        drawn = np.flatnonzero(np.diff(np.floor(probabilities.cumsum() + 0.5), prepend=0))
        inputs, targets, row_weights = self.rows.take(drawn)
        return TrainingRows(inputs, targets, row_weights / np.maximum(probabilities[drawn], 1e-3))


class Reweighted(Objective):
    """The objective for any `loss`, and for outputs of unequal weight.

    Let g and h be the loss's gradient and curvature at the network's scores s. The Gauss-Newton
    step for that loss equals the step for squared error on the targets s - g / h, with row weights
    h. So the kernels for squared error serve every loss.

    Each output's loss is multiplied by its entry in `precisions`, which training may raise for an
    output with little noise, and in `output_weights`, which are the user's and have a mean of 1.
    """

    def __init__(
        self,
        hidden: Hidden,
        rows: TrainingRows,
        loss: Loss,
        float32: bool,
        expired: Callable[[], bool],
    ) -> None:
        super().__init__(hidden, rows, softmax=False, float32=float32, expired=expired)
        self.precisions = np.ones(len(rows.targets))
        self.output_weights = np.ones(len(rows.targets))
        self._loss, self._recorded = loss, np.empty(rows.targets.shape)

    def loss(self, weights: np.ndarray) -> float:
        return float(self.precisions @ self._by_output(weights))

    def mean(self, weights: np.ndarray, loss: float) -> float:
        doubled = 2.0 if isinstance(self._loss, SquaredError) else 1.0  # That loss is halved.
        return doubled * float(self._by_output(weights).mean() / self.rows.row_weights.sum())

    def squares(self, weights: np.ndarray, loss: float) -> np.ndarray:
        """The sums of squared Pearson residuals, which estimate the dispersion."""
        _, targets, row_weights = self._curved_rows(weights)
        return np.vecdot((self._scores(weights) - targets) ** 2, row_weights) / self.output_weights

    def evaluate(
        self, weights: np.ndarray, anchor: np.ndarray = NOTHING
    ) -> tuple[float, np.ndarray]:
        loss, gradient = self.loss(weights), np.zeros(self.n_weights)
        if np.isfinite(loss):
            self._run_pass(weights, anchor, gradient, self._curved_rows(weights))
        return loss, gradient

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        """The network's scores. The last pass is reused if it had these weights."""
        if weights is not self._last_weights:
            super().loss(weights)
        return self._recorded

    @np.errstate(all="ignore")  # A step that overflows is rejected.
    def _by_output(self, weights: np.ndarray) -> np.ndarray:
        """Each output's loss, summed over the weighted rows, times its `output_weights` entry."""
        values = self._loss.value(self._scores(weights), self.rows.targets)
        return self.output_weights * (values @ self.rows.row_weights)

    def _curved_rows(self, weights: np.ndarray) -> TrainingRows:
        """The weighted least-squares problem that stands for the loss near `weights`."""
        inputs, targets, row_weights = self.rows
        scores = self._scores(weights)
        curvature = self._loss.curvature(scores, targets)
        working = scores - self._loss.gradient(scores, targets) / curvature
        factors = self.precisions * self.output_weights
        return TrainingRows(inputs, working, curvature * row_weights * factors[:, None])
