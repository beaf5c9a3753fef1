"""Losses. One object trains a learner, stops it, selects among learners, and reports.

A network gives *scores*, and a link turns them into *outputs*. Both are (outputs, rows), as are
the targets, which are standardised or one-hot.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

Array = np.ndarray

MAX_LOG = 30.0  # Training holds scores within this, so that nothing overflows.


@dataclass(frozen=True, eq=False)
class Link:
    """Its `name` is "identity", "softmax" or "log".

    The log link gives zero * (1 - exp(score)), where `zero` is the standardised value of y = 0 for
    each output. In the units of y, that is its mean times exp(score). With `limits` (2, outputs),
    scores stay between those, so that a mistyped cell cannot explode a prediction.
    """

    name: str = "identity"
    zero: Array = field(default_factory=lambda: np.empty(0))
    limits: Array = field(default_factory=lambda: np.empty(0))

    def __call__(self, scores: Array) -> Array:
        """Outputs for scores (..., outputs, rows)."""
        if len(self.limits):
            scores = np.minimum(
                np.maximum(scores, self.limits[0, :, None]), self.limits[1, :, None]
            )
        if self.name == "softmax":
            powers = np.exp(scores - scores.max(axis=-2, keepdims=True))
            return powers / powers.sum(axis=-2, keepdims=True)
        if self.name == "log":
            return -self.zero[:, None] * np.expm1(scores)
        return scores

    def inverse(self, outputs: Array) -> Array:
        """Scores that give these outputs of a regression."""
        if self.name == "log":
            return np.log(np.maximum(1 - outputs / self.zero[:, None], 1e-12))
        return outputs


class Slope(NamedTuple):
    """A loss's gradient in the form that compiled code knows, clipped to [`low`, `high`].

    For the score s and one of `targets` t, it is shape (s - t) with the identity link, p - t with
    softmax, and exp(shape s) (exp(s) - t) with the log link.
    """

    targets: Array
    shape: float = 1.0
    low: Array | float = -np.inf
    high: Array | float = np.inf


@dataclass(frozen=True, eq=False, kw_only=True)
class Loss:
    """Training minimises `value`. Stopping, selection and reports use `error`.

    `unit` is the size, in the units of y, of one standardised unit of a single output.
    """

    link: Link = field(default_factory=Link)
    unit: float = 1.0

    @property
    def name(self) -> str:
        """What `reported` gives."""
        raise NotImplementedError

    def error(self, outputs: Array, targets: Array) -> Array:
        """The loss of each output in each row."""
        raise NotImplementedError

    def value(self, scores: Array, targets: Array) -> Array:
        """The training loss of each score."""
        return self.error(self.link(scores), targets)

    def gradient(self, scores: Array, targets: Array) -> Array:
        """The derivative of `value` with respect to each score."""
        raise NotImplementedError

    def slope(self, targets: Array) -> Slope:
        """`gradient` in the form that the wide networks' kernel takes."""
        return Slope(targets)

    def curvature(self, scores: Array, targets: Array) -> Array:
        """The expected second derivative or, for a loss with corners, that of a quadratic bound."""
        raise NotImplementedError

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        """The scores, one for each output, that do best without inputs."""
        return targets @ row_weights / row_weights.sum()

    def reported(self, mean_error: float) -> float:
        """A mean of `error` as users see it."""
        return self.unit * mean_error

    def for_targets_over(self, scale: Array) -> Self:
        """The same loss, up to a factor, for targets that were divided by `scale`."""
        return self


class SquaredError(Loss):
    """For the mean."""

    name = "RMSE"

    def error(self, outputs: Array, targets: Array) -> Array:
        return (outputs - targets) ** 2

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
    """For classes. Its `error` sums to the Brier score, which is bounded for each row."""

    link: Link = field(default_factory=lambda: Link("softmax"))
    name = "Brier score"

    def error(self, outputs: Array, targets: Array) -> Array:
        return (outputs - targets) ** 2

    def value(self, scores: Array, targets: Array) -> Array:
        return -targets * np.log(self.link(scores) + 1e-300)

    def gradient(self, scores: Array, targets: Array) -> Array:
        return self.link(scores) - targets

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        logs = np.log(super().best_constant(targets, row_weights) + 0.5 / len(row_weights))
        return logs - logs.mean()


@dataclass(frozen=True, eq=False)
class Pinball(Loss):
    """For a quantile."""

    quantile: float = 0.5
    name = "pinball loss"

    def error(self, outputs: Array, targets: Array) -> Array:
        return (outputs - targets) * self.gradient(outputs, targets)

    def gradient(self, scores: Array, targets: Array) -> Array:
        return (scores > targets) - np.asarray(self.quantile, scores.dtype)

    def slope(self, targets: Array) -> Slope:
        # A line so steep that clipping turns it into the step of `gradient`.
        return Slope(targets, 1e30, -self.quantile, 1 - self.quantile)

    def curvature(self, scores: Array, targets: Array) -> Array:
        # Without the floor, the few rows that lie on the fit would pin it in place.
        distances = abs(scores - targets)
        floor = 0.5 * np.median(distances, axis=1, keepdims=True) + 0.1 * distances.mean() + 1e-12
        return 2 * self.quantile * (1 - self.quantile) / np.maximum(distances, floor)

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        weights = np.broadcast_to(row_weights, targets.shape)
        return np.quantile(targets, self.quantile, 1, weights=weights, method="inverted_cdf")


class AbsoluteError(Pinball):
    """For the median: twice its pinball loss."""

    name = "absolute error"

    def error(self, outputs: Array, targets: Array) -> Array:
        return 0.5 * abs(outputs - targets)  # As `Pinball.error`, in fewer passes over the rows.

    def reported(self, mean_error: float) -> float:
        return 2 * self.unit * mean_error


@dataclass(frozen=True, eq=False)
class Huber(Loss):
    """Squared within `delta` (outputs, 1) of the target, and linear beyond."""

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

    def for_targets_over(self, scale: Array) -> Self:
        return replace(self, delta=self.delta / scale)


@dataclass(frozen=True, eq=False)
class Tweedie(Loss):
    """Half the deviance, for a mean whose variance grows as its `power`: from 1, Poisson, to 2,
    gamma. It needs the log link, and works on y and its prediction m as multiples of y's mean."""

    power: float

    @property
    def name(self) -> str:
        return {1.0: "Poisson", 2.0: "gamma"}.get(self.power, "Tweedie") + " deviance"

    def error(self, outputs: Array, targets: Array) -> Array:
        return self.value(np.log(np.maximum(self._ratio(outputs), 1e-12)), targets)

    def value(self, scores: Array, targets: Array) -> Array:
        y, scores = self._ratio(targets), scores.clip(-MAX_LOG, MAX_LOG)
        logs = np.log(np.maximum(y, 1e-12))
        low, high = 1 - self.power, 2 - self.power
        # The integral of m^(1 - p) (m - y) over log m, from y to the prediction.
        rising = _integral(high, scores) - np.where(y > 0, _integral(high, logs), -1 / (high or 1))
        return rising - y * (_integral(low, scores) - _integral(low, logs))

    def gradient(self, scores: Array, targets: Array) -> Array:
        scores = scores.clip(-MAX_LOG, MAX_LOG)
        return np.exp((1 - self.power) * scores) * (np.exp(scores) - self._ratio(targets))

    def slope(self, targets: Array) -> Slope:
        return Slope(self._ratio(targets), 1.0 - self.power)

    def curvature(self, scores: Array, targets: Array) -> Array:
        return np.exp((2 - self.power) * scores.clip(-MAX_LOG, MAX_LOG))

    def best_constant(self, targets: Array, row_weights: Array) -> Array:
        return np.log(super().best_constant(self._ratio(targets), row_weights) + 1e-12)

    def reported(self, mean_error: float) -> float:
        mean = -self.unit * self.link.zero[0] if len(self.link.zero) == 1 else 1.0
        return 2 * float(mean) ** (2 - self.power) * mean_error

    def _ratio(self, standardised: Array) -> Array:
        return np.maximum(1 - standardised / self.link.zero[:, None], 0.0)


def _integral(rate: float, upper: Array) -> Array:
    """The integral of exp(rate s) over s, from 0 to `upper`."""
    return np.expm1(rate * upper) / rate if rate else upper
