"""Loss functions. One `Loss` object serves training, early stopping, model selection and reports.

Scores, outputs and targets are all (outputs, rows). The tiny numbers 1e-12 and 1e-300 keep
logarithms and divisions away from 0.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

Array = np.ndarray

MAX_LOG = 30.0  # Training clips a log link's scores to plus or minus this, against overflow.


@dataclass(frozen=True, eq=False)
class Link:
    """The map from scores to outputs. `name` is "identity", "softmax" or "log".

    The log link gives zero * (1 - exp(score)), where `zero` is the standardised value of y = 0 for
    each output. In the units of y, that is mean(y) * exp(score). Scores are clipped to any `limits`
    (2, outputs), so that a mistyped cell cannot explode a prediction.
    """

    name: str = "identity"
    zero: Array = field(default_factory=lambda: np.empty(0))
    limits: Array = field(default_factory=lambda: np.empty(0))

    def __call__(self, scores: Array) -> Array:
        """Turn scores (..., outputs, rows) into outputs."""
        if len(self.limits):
            scores = np.maximum(scores, self.limits[0, :, None])
            scores = np.minimum(scores, self.limits[1, :, None])
        if self.name == "softmax":
            powers = np.exp(scores - scores.max(axis=-2, keepdims=True))
            return powers / powers.sum(axis=-2, keepdims=True)
        if self.name == "log":
            return -self.zero[:, None] * np.expm1(scores)
        return scores

    def inverse(self, outputs: Array) -> Array:
        """Turn a regression's outputs back into scores."""
        if self.name == "log":
            return np.log(np.maximum(1 - outputs / self.zero[:, None], 1e-12))
        return outputs


class Slope(NamedTuple):
    """The parameters from which the compiled training kernel computes a loss's gradient.

    For a score s and a target t, the gradient is shape * (s - t) with the identity link, softmax(s)
    - t with softmax, and exp(shape * s) * (exp(s) - t) with the log link. The kernel clips the
    gradient to [`low`, `high`].
    """

    targets: Array
    shape: float = 1.0
    low: Array | float = -np.inf
    high: Array | float = np.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss:
    """The base class. Training minimises `value`; stopping, selection and reports use `error`.

    `unit` is the size of one standardised unit in the units of y, if y has a single output.
    """

    link: Link = field(default_factory=Link)
    unit: float = 1.0

    @property
    def name(self) -> str:
        """The name of the number that `reported` gives."""
        raise NotImplementedError

    def error(self, outputs: Array, targets: Array) -> Array:
        """Compute the error of each output in each row; by default, the squared error."""
        return (outputs - targets) ** 2

    def value(self, scores: Array, targets: Array) -> Array:
        """The training loss of each score."""
        return self.error(self.link(scores), targets)

    def gradient(self, scores: Array, targets: Array) -> Array:
        """The derivative of `value` with respect to each score."""
        raise NotImplementedError

    def slope(self, targets: Array) -> Slope:
        """Describe `gradient` for the wide networks' compiled kernel."""
        return Slope(targets)

    def curvature(self, scores: Array, targets: Array) -> Array:
        """The expected second derivative of `value`. A loss with straight parts, where that is 0,
        gives the second derivative of a parabola that stands in for the loss."""
        raise NotImplementedError

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        """Find the constant score for each output that minimises the loss."""
        return targets @ row_weights / row_weights.sum()

    def reported(self, mean_error: float) -> float:
        """Convert a mean of `error` to the number that users see, in the units of y."""
        return self.unit * mean_error

    def rescale(self, scale: Array) -> Self:
        """Return an equivalent loss, up to a factor, for targets that were divided by `scale`."""
        return self


class SquaredError(Loss):
    """The loss for predicting the mean."""

    name = "RMSE"

    def value(self, scores: Array, targets: Array) -> Array:
        return 0.5 * (scores - targets) ** 2

    def gradient(self, scores: Array, targets: Array) -> Array:
        return scores - targets

    def curvature(self, scores: Array, targets: Array) -> Array:
        return np.ones_like(scores)

    def reported(self, mean_error: float) -> float:
        return self.unit * mean_error**0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossEntropy(Loss):
    """The loss for classes. `error` sums to the Brier score, which is bounded for each row."""

    link: Link = field(default_factory=lambda: Link("softmax"))
    name = "Brier score"

    def value(self, scores: Array, targets: Array) -> Array:
        return -targets * np.log(self.link(scores) + 1e-300)

    def gradient(self, scores: Array, targets: Array) -> Array:
        return self.link(scores) - targets

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        # The logarithms of the classes' shares. Half a row is added, so that none is log(0).
        logs = np.log(super().best_constant(targets, row_weights) + 0.5 / len(row_weights))
        return logs - logs.mean()


@dataclass(frozen=True, eq=False)
class Pinball(Loss):
    """The loss for predicting a `quantile`."""

    quantile: float = 0.5
    name = "pinball loss"

    def error(self, outputs: Array, targets: Array) -> Array:
        return (outputs - targets) * self.gradient(outputs, targets)

    def gradient(self, scores: Array, targets: Array) -> Array:
        return (scores > targets) - np.asarray(self.quantile, scores.dtype)

    def slope(self, targets: Array) -> Slope:
        # The factor is so large that clipping turns the line into the step function of `gradient`.
        return Slope(targets, 1e30, -self.quantile, 1 - self.quantile)

    def curvature(self, scores: Array, targets: Array) -> Array:
        # 1 / distance is the curvature of the parabola that bounds |residual| and touches it here.
        # It is scaled by the harmonic mean of the loss's two slopes, q and 1 - q. Without the
        # floor, rows with a residual near 0 would get so much weight that steps stall.
        distances = abs(scores - targets)
        floor = 0.5 * np.median(distances, axis=1, keepdims=True) + 0.1 * distances.mean() + 1e-12
        return 2 * self.quantile * (1 - self.quantile) / np.maximum(distances, floor)

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        weights = np.broadcast_to(row_weights, targets.shape)
        return np.quantile(targets, self.quantile, 1, weights=weights, method="inverted_cdf")


class AbsoluteError(Pinball):
    """The loss for predicting the median. Reports show twice the pinball loss."""

    name = "absolute error"

    def error(self, outputs: Array, targets: Array) -> Array:
        return 0.5 * abs(outputs - targets)  # Equals `Pinball.error`, but is quicker.

    def reported(self, mean_error: float) -> float:
        return 2 * self.unit * mean_error


@dataclass(frozen=True, eq=False)
class Huber(Loss):
    """A loss that is squared within `delta` (outputs, 1) of the target, and linear beyond."""

    delta: Array
    name = "Huber loss"

    def error(self, outputs: Array, targets: Array) -> Array:
        slope = self.gradient(outputs, targets)
        return slope * (outputs - targets - 0.5 * slope)

    def gradient(self, scores: Array, targets: Array) -> Array:
        return np.clip(scores - targets, -self.delta, self.delta)

    def slope(self, targets: Array) -> Slope:
        return Slope(targets, 1.0, -self.delta.ravel(), self.delta.ravel())

    def curvature(self, scores: Array, targets: Array) -> Array:
        return self.delta / np.maximum(abs(scores - targets), self.delta)

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        centre = Pinball().best_constant(targets, row_weights)
        for _ in range(20):  # Iteratively reweighted least squares, from the median.
            weights = row_weights * self.curvature(centre[:, None], targets)
            centre = np.vecdot(weights, targets) / weights.sum(axis=1)
        return centre

    def reported(self, mean_error: float) -> float:
        return self.unit * self.unit * mean_error

    def rescale(self, scale: Array) -> Self:
        return replace(self, delta=self.delta / scale)


@dataclass(frozen=True, eq=False)
class Tweedie(Loss):
    """Half the deviance, for a y whose variance is proportional to mean ** `power` (1 is Poisson,
    2 is gamma). The link must be "log". Below, y and its prediction m are divided by mean(y)."""

    power: float

    @property
    def name(self) -> str:
        return {1.0: "Poisson", 2.0: "gamma"}.get(self.power, "Tweedie") + " deviance"

    def error(self, outputs: Array, targets: Array) -> Array:
        return self.value(np.log(np.maximum(self._over_mean(outputs), 1e-12)), targets)

    def value(self, scores: Array, targets: Array) -> Array:
        y, scores = self._over_mean(targets), scores.clip(-MAX_LOG, MAX_LOG)
        logs = np.log(np.maximum(y, 1e-12))
        low, high = 1 - self.power, 2 - self.power  # The two exponents of m below.
        # The integral of m^(1 - p) (m - y) = m^high - y m^low over log m, from y to the prediction.
        # The score is log m, so each of the two terms is a difference of two `_integral`s.
        # -1 / high is the limit for y = 0. Only gamma has high = 0, and gamma refuses y = 0.
        at_y = np.where(y > 0, _integral(high, logs), -1 / (high or 1))
        return _integral(high, scores) - at_y - y * (_integral(low, scores) - _integral(low, logs))

    def gradient(self, scores: Array, targets: Array) -> Array:
        scores = scores.clip(-MAX_LOG, MAX_LOG)
        return np.exp((1 - self.power) * scores) * (np.exp(scores) - self._over_mean(targets))

    def slope(self, targets: Array) -> Slope:
        return Slope(self._over_mean(targets), 1.0 - self.power)

    def curvature(self, scores: Array, targets: Array) -> Array:
        return np.exp((2 - self.power) * scores.clip(-MAX_LOG, MAX_LOG))

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        return np.log(super().best_constant(self._over_mean(targets), row_weights) + 1e-12)

    def reported(self, mean_error: float) -> float:
        # `zero` is -mean(y) / unit. The deviance of y / mean(y) is scaled back to that of y.
        mean = -self.unit * self.link.zero[0] if len(self.link.zero) == 1 else 1.0
        return 2 * float(mean) ** (2 - self.power) * mean_error

    def _over_mean(self, standardised: Array) -> Array:
        """Convert standardised targets or outputs to multiples of mean(y)."""
        return np.maximum(1 - standardised / self.link.zero[:, None], 0.0)


def _integral(rate: float, upper: Array) -> Array:
    """The integral of exp(rate s) over s, from 0 to `upper`."""
    return np.expm1(rate * upper) / rate if rate else upper
