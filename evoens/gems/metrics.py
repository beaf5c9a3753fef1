"""The metrics that the GEMS search minimises, each made fast for scoring many mixes at once.

A *member* is one model's predictions, and a *mix* is a weighted mean of members. `members` is
(members, outputs, rows), and `targets` is (outputs, rows), with classes one-hot.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from evoens import losses
from evoens.gems import kernels
from evoens.model.mix import weighted_sum
from evoens.parameters import refuse
from evoens.runtime.blocks import CACHE_CELLS, MEMORY_CELLS, blocks

_CELLS_PER_CALL = 2**25  # This keeps a compiled call short enough to react to Ctrl-C.


def make_metric(
    metric: str | Callable[..., float],
    members: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    y: np.ndarray | None = None,
    present: Callable[[np.ndarray], np.ndarray] = np.transpose,
) -> "Metric":
    """Create the metric with this name, or wrap the user's function `metric(y_true, y_pred)`.

    `present` converts (outputs, rows) to the form of `y_pred`. `y_true` is `y`, if that is given,
    and else the targets in the same form.
    """
    if callable(metric):
        truth = present(targets) if y is None else y
        return UserMetric(metric, truth, present, members, targets, row_weights)
    return METRICS[metric](members, targets, row_weights)


def check_metric(metric: object, classify: bool) -> None:
    """Refuse a metric that is unknown, or that needs classes where there are none."""
    names = list(METRICS) if classify else ["squared_error", "absolute_error"]
    if not (metric is None or callable(metric) or (isinstance(metric, str) and metric in names)):
        task = "class probabilities" if classify else "regression"
        refuse("metric", metric, f"a function or, for {task}, one of {', '.join(map(repr, names))}")


class Metric:
    """A loss of mixes of fixed members; lower is better. A subclass must define `of_outputs`."""

    name: str
    perfect = 0.0
    """The loss of a flawless prediction."""
    _slowness = 1
    """About how long the metric takes for each cell, relative to a simple metric."""

    def __init__(
        self, members: np.ndarray, targets: np.ndarray, row_weights: np.ndarray, factors: Any = 1.0
    ) -> None:
        self.members, self.targets = members, targets
        self.total_weight = float(row_weights.sum())
        self.fractions = row_weights / self.total_weight  # Each row's share of the weight.
        self._factors = factors * np.ones(len(targets))  # A factor on each output's loss.
        self._cached: dict[bytes, float] = {}

    def of_outputs(self, outputs: np.ndarray) -> float:
        """The loss of one prediction (outputs, rows)."""
        raise NotImplementedError

    def of_weights(self, weights: np.ndarray) -> np.ndarray:
        """The loss of each mix. `weights` is (mixes, members)."""
        # Late in a search most trees repeat another, so losses are cached by the weights' bytes.
        # The view turns each row of 8-byte floats into one `bytes` key.
        if len(self._cached) * weights.shape[1] > MEMORY_CELLS:
            self._cached.clear()
        keys = np.ascontiguousarray(weights).view(f"V{8 * weights.shape[1]}").ravel().tolist()
        new = {key: row for row, key in enumerate(keys) if key not in self._cached}
        if new:
            self._cached.update(zip(new, self._of_uncached(weights[list(new.values())]).tolist()))
        return np.array([self._cached[key] for key in keys])

    @property
    def batch(self) -> int:
        """How many mixes can be scored in about a tenth of a second."""
        return 1 + _CELLS_PER_CALL // (self._slowness * self.targets.size)

    @cached_property
    def singles(self) -> np.ndarray:
        """The loss of each member alone."""
        return np.array([self.of_outputs(member) for member in self.members])

    @property
    def excess(self) -> float:
        """How far the best member's loss lies above `perfect`."""
        return self.singles.min() - self.perfect

    @cached_property
    def row_worth(self) -> float:
        """`excess` per row. The search divides a tree's loss by this unit to get its fitness."""
        return max(self.excess, 1e-30) / self.total_weight

    def _of_uncached(self, weights: np.ndarray) -> np.ndarray:
        return np.array([self.of_outputs(weighted_sum(row, list(self.members))) for row in weights])


class SquaredErrorMetric(Metric):
    """The squared error, summed over outputs; for classes that is the Brier score.

    For weights w that sum to 1, the loss is w'Gw, where G is the Gram matrix of the members'
    residuals. So the time to score a mix does not depend on the number of rows.
    """

    name = "squared error"
    batch = 2**16  # This count is fixed, since the rows add no time.

    def of_outputs(self, outputs: np.ndarray) -> float:
        return float(self._factors @ (outputs - self.targets) ** 2 @ self.fractions)

    def of_weights(self, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(weights.any(axis=0))
        return np.vecdot(weights[:, used] @ self.gram[used][:, used], weights[:, used])

    @cached_property
    def gram(self) -> np.ndarray:
        gram = np.zeros((len(self.members),) * 2)
        for output, target in enumerate(self.targets):
            residuals = (self.members[:, output] - target) * np.sqrt(self.fractions)
            gram += self._factors[output] * residuals @ residuals.T
        return gram


class RowMetric(Metric):
    """A loss that is a weighted mean of one loss per row. A subclass must define `_by_row`."""

    def of_outputs(self, outputs: np.ndarray) -> float:
        return float(self._by_row(self._summarise(outputs), slice(None)) @ self.fractions)

    def _summarise(self, outputs: np.ndarray) -> np.ndarray:
        """Reduce `outputs` (..., outputs, rows) to what `_by_row` needs. The reduction must be
        linear, so that it can be applied to the members once, before they are mixed."""
        return outputs

    def _by_row(self, mixed: np.ndarray, rows: slice) -> np.ndarray:
        """The losses (..., rows), given a mix of the members' summaries for those `rows`."""
        raise NotImplementedError

    def _of_uncached(self, weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(weights.any(axis=0))
        weights = weights[:, used]
        _, depth, n_rows = self._summaries.shape  # (members, numbers in a summary, rows)
        totals = np.zeros(len(weights))
        for rows in blocks(n_rows, len(weights) * depth, CACHE_CELLS):
            mixed = weights @ self._summaries[used, :, rows].reshape(len(used), -1)
            by_row = self._by_row(mixed.reshape(len(weights), depth, -1), rows)
            totals += by_row @ self.fractions[rows]
        return totals

    @cached_property
    def _summaries(self) -> np.ndarray:
        return self._summarise(self.members)


class LossMetric(RowMetric):
    """The error of the loss that trained the members, with a factor for each output."""

    def __init__(self, loss: losses.Loss, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.name, self._loss = loss.name, loss

    def _by_row(self, mixed: np.ndarray, rows: slice) -> np.ndarray:
        errors = self._loss.error(mixed, self.targets[:, rows])
        return np.einsum("k,...kr->...r", self._factors, errors)


class ErrorRate(Metric):
    name = "error rate"

    def of_outputs(self, outputs: np.ndarray) -> float:
        return float((outputs.argmax(axis=0) != self.targets.argmax(axis=0)) @ self.fractions)

    @cached_property
    def row_worth(self) -> float:
        """One misclassified row counts as one unit of fitness."""
        return 1 / self.total_weight

    def _of_uncached(self, weights: np.ndarray) -> np.ndarray:
        lost, (margins, outputs, labels, fractions) = self._contested_rows
        # The kernel fills `missed` with each mix's weight of misclassified contested rows. It uses
        # the float64 `outputs` where a margin is unsure, and `used` and `sums` as scratch space.
        used = np.empty(len(outputs) + 1, np.int64)
        sums = np.empty((2, len(labels)), np.float32)
        missed = np.empty(len(weights))
        kernels.misses(weights, margins, outputs, labels, fractions, used, sums, missed)
        return lost + missed

    @cached_property
    def _contested_rows(self) -> tuple[float, tuple[np.ndarray, ...]]:
        """The share of rows that every mix misclassifies; and the arrays for `kernels.misses`, cut
        down to the rows that some mixes may get right and others wrong.

        A row's *rivals* are its wrong classes. `margins` (members, rivals, rows) is the true
        class's output minus each rival's, scaled into [-1, 1]. Within `DOUBT` of 0, float32
        rounding may flip a margin's sign. A row is lost if one rival wins in every member, and safe
        if all margins are positive.
        """
        labels, rows = self.targets.argmax(axis=0), np.arange(self.targets.shape[1])
        rivals = (labels + np.arange(1, len(self.targets))[:, None]) % len(self.targets)
        scale = 2 * abs(self.members).max(axis=(0, 1)) + 1e-300
        margins = np.empty((len(self.members), *rivals.shape), np.float32)
        for margin, member in zip(margins, self.members):
            margin[:] = (member[labels, rows] - member[rivals, rows]) / scale
        lost = (margins < -kernels.DOUBT).all(axis=0).any(axis=0)
        contested = np.flatnonzero(~lost & ~(margins > kernels.DOUBT).all(axis=(0, 1)))
        parts = (margins, self.members, labels.astype(np.int64), self.fractions)
        return float(lost @ self.fractions), tuple(p.take(contested, axis=-1) for p in parts)


class LogLoss(RowMetric):
    name = "log loss"

    def _summarise(self, outputs: np.ndarray) -> np.ndarray:
        # Keep the true class's output, and the sum over all classes by which it is divided.
        true = np.einsum("...kr,kr->...r", outputs, self.targets)
        return np.stack([true, outputs.sum(axis=-2)], axis=-2)

    def _by_row(self, mixed: np.ndarray, rows: slice) -> np.ndarray:
        return -np.log(np.maximum(mixed[..., 0, :] / mixed[..., 1, :], 1e-15))


class RankError(Metric):
    """One minus ROC AUC; with more than two classes, the mean over each class against the rest.

    To sort quickly, the lowest bits of each score are replaced by its row's number. So scores that
    differ only in those bits count as tied.
    """

    name = "1 - ROC AUC"
    _slowness = 4

    def of_outputs(self, outputs: np.ndarray) -> float:
        return float(self._errors(np.ones((1, 1)), outputs[None])[0])

    def _of_uncached(self, weights: np.ndarray) -> np.ndarray:
        return self._errors(weights, self.members)

    def _errors(self, weights: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The loss of each mix in `weights` (mixes, members); 0.5 if no class has an AUC."""
        areas, n_rows = np.zeros(len(weights)), self.targets.shape[1]
        mask = (1 << n_rows.bit_length()) - 1  # The bits for a row's number: 0b111 for 5 rows.
        for k, shares in self._class_shares.items():
            for mixes in blocks(len(weights), n_rows, 4 * CACHE_CELLS):  # To bound the memory.
                scores = weights[mixes] @ members[:, k]
                # `keys` shares the memory of `scores`. So write the row numbers into the low bits,
                # sort the scores, and add each mix's AUC to `areas` from the sorted keys.
                keys = scores.view(np.int64)
                kernels.rank_keys(keys, mask)
                scores.sort()
                kernels.areas(keys, mask, shares, areas[mixes])
        return 1.0 - (areas / len(self._class_shares) if self._class_shares else areas + 0.5)

    @cached_property
    def _class_shares(self) -> dict[int, np.ndarray]:
        """For each class that has an AUC, each row's share of the total weight of the positives,
        and of the negatives, as (rows, 2)."""
        shares = {}
        for k, positive in enumerate(self.targets):
            sides = np.column_stack([positive, 1 - positive]) * self.fractions[:, None]
            redundant = k == 0 and len(self.targets) == 2  # Two classes have the same AUC.
            if not redundant and sides.any(axis=0).all():
                shares[k] = sides / sides.sum(axis=0)
        return shares


class UserMetric(Metric):
    """The user's `function(y_true, y_pred)`, negated if a flawless prediction scores high.

    Deviances and logarithms accept only positive predictions. So if the function fails, it is
    called again, with a thousandth of the mean of |y| in place of each prediction that is not
    positive. If that call fails too, the mix gets an infinite loss.
    """

    _slowness = 16
    _sign = 1.0

    def __init__(
        self, function: Callable[..., float], y: np.ndarray, present: Callable, *arrays: np.ndarray
    ) -> None:
        super().__init__(*arrays)
        members, targets, row_weights = arrays
        flawless = present(targets)
        if y.dtype.kind == "f":
            # Undoing the standardisation leaves y's zeros a rounding error to either side.
            rounding = 1e-15 * abs(present(np.zeros_like(targets)))
            y = flawless = np.where(abs(y) <= rounding, 0.0, y)
        weighted = {"sample_weight": row_weights} if np.ptp(row_weights) else {}
        self._function = lambda predicted: float(function(y, predicted, **weighted))
        self._present, self._floor = present, 1e-3 * abs(flawless).mean(axis=0)
        # A `functools.partial` has no name, but its `func` has.
        self.name = getattr(getattr(function, "func", function), "__name__", "metric")
        try:  # A far lower floor keeps the flawless prediction all but flawless.
            perfect = self._call_with_floor(flawless, 1e-12 * self._floor)
            scores = np.array([self.of_outputs(member) for member in members])
        except Exception as error:
            raise ValueError(
                f"The metric {self.name} failed. It is called as metric(y_true, y_pred), with "
                f"probabilities for classes: {error}"
            ) from error
        if not np.isfinite(perfect) or not np.isfinite(scores).any():
            raise ValueError(f"The metric {self.name} must be finite for y and for some member.")
        # If flawless predictions score above the members, higher is better, so negate.
        if perfect > scores[np.isfinite(scores)].mean():
            self._sign, self.name = -1.0, f"-{self.name}"
        self.perfect = self._sign * perfect

    def of_outputs(self, outputs: np.ndarray) -> float:
        with suppress(ValueError, ArithmeticError):
            if np.isfinite(score := self._call_with_floor(self._present(outputs), self._floor)):
                return self._sign * score
        return np.inf

    @np.errstate(all="ignore")
    def _call_with_floor(self, predicted: np.ndarray, floor: np.ndarray) -> float:
        with suppress(ValueError, ArithmeticError):
            if np.isfinite(score := self._function(predicted)):
                return score
        return self._function(np.where(predicted > 0, predicted, floor))


METRICS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], Metric]] = {
    "squared_error": SquaredErrorMetric,
    # `AbsoluteError.error` is the pinball loss, which is half of the absolute error.
    "absolute_error": partial(LossMetric, losses.AbsoluteError(), factors=2.0),
    "accuracy": ErrorRate,
    "log_loss": LogLoss,
    "roc_auc": RankError,
}
