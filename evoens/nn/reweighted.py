"""Any loss as a sequence of weighted least-squares problems (Fisher scoring, or IRLS)."""

from collections.abc import Callable

import numpy as np

from evoens.losses import Loss, SquaredError
from evoens.nn.cholesky import NOTHING
from evoens.nn.network import Hidden
from evoens.nn.objective import Objective, Rows


class Reweighted(Objective):
    """The objective for any `loss`, and for outputs of unequal weight.

    Let g and h be the loss's gradient and curvature at the network's scores s. The Gauss-Newton
    step for that loss equals the step for squared error on the targets s - g / h, with row weights
    h. So the kernels for squared error serve every loss.

    Each output's loss is multiplied by its entry in `precisions`, which `Evidence` may learn, and
    by its entry in `output_weights`, which are the user's and have a mean of 1.
    """

    def __init__(
        self, hidden: Hidden, rows: Rows, loss: Loss, float32: bool, expired: Callable[[], bool]
    ) -> None:
        super().__init__(hidden, rows, False, float32, expired)
        self.precisions = np.ones(len(rows.targets))
        self.output_weights = np.ones(len(rows.targets))
        self._loss, self._recorded = loss, np.empty(rows.targets.shape)

    def loss(self, weights: np.ndarray) -> float:
        return float(self.precisions @ self._by_output(weights))

    def mean(self, weights: np.ndarray, loss: float) -> float:
        doubled = 2.0 if isinstance(self._loss, SquaredError) else 1.0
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
        """The network's outputs before the link. The last pass is reused if it had these
        weights."""
        if weights is not self._last_weights:
            super().loss(weights)
        return self._recorded

    @np.errstate(all="ignore")  # A step that overflows is rejected.
    def _by_output(self, weights: np.ndarray) -> np.ndarray:
        values = self._loss.value(self._scores(weights), self.rows.targets)
        return self.output_weights * (values @ self.rows.row_weights)

    def _curved_rows(self, weights: np.ndarray) -> Rows:
        """The weighted least-squares problem that stands for the loss near `weights`."""
        inputs, targets, row_weights = self.rows
        scores = self._scores(weights)
        curvature = self._loss.curvature(scores, targets)
        working = scores - self._loss.gradient(scores, targets) / curvature
        factors = self.precisions * self.output_weights
        return Rows(inputs, working, curvature * row_weights * factors[:, None])
