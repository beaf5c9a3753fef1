"""A `Task` is what a fit has to learn: a sample with its final row weights, and a loss.

Making the task applies class weights, lowers the weight of *gross errors* (values of y that are
almost surely mistakes), merges duplicate rows, and turns the `loss` parameter into an object.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from evoens import losses
from evoens.data.sample import Sample, replicate_groups, weigh_rows
from evoens.data.targets import Classes, Quantities, read_quantities
from evoens.model.imputer import Imputer
from evoens.options import ClassificationOptions, Options, RegressionOptions
from evoens.parameters import number, refuse
from evoens.stacking.gross_errors import discount_gross_errors, warn_of_codes
from evoens.stacking.transforms.additive import robust_residuals
from evoens.stacking.transforms.bag_of_words import BagOfWords

_ROBUST_LOSSES = ("absolute_error", "huber", "quantile")
_BULK_MARGIN = 10.0  # For robust scaling, y is clipped this many ranges beyond its bulk.


class FitArguments(NamedTuple):
    """The arguments of `fit`, exactly as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None


@dataclass(frozen=True, eq=False)
class Task:
    """The sample and the loss of one fit.

    `positions` maps each of the user's rows to its row in the sample, or to -1 if it was dropped.
    `discounted` maps each of the user's rows with a gross error to the factor on its weight.
    `bags` has the words of each text column that became features. The `imputer` has filled the
    sample's blanks, but not those of the `telling` features, whose absence says something of y.
    The `background` for explanations was drawn before that.
    """

    given: FitArguments
    sample: Sample
    loss: losses.Loss
    positions: np.ndarray
    discounted: dict[int, float]
    bags: tuple[BagOfWords, ...] = ()
    imputer: Imputer | None = None
    telling: tuple[int, ...] = ()
    background: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        given: FitArguments,
        sample: Sample,
        options: Options,
        merge: bool = True,
        rescale: bool = True,
    ) -> "Task":
        """Make the task from the sample that was read from `given`.

        With `merge`, and unless the user gave groups, duplicate rows become one heavier row, and
        the rows are sorted. Without `rescale`, which is for a warm start, the targets keep their
        centre and scale even if gross errors have distorted those.
        """
        discounted = {}
        if isinstance(options, RegressionOptions):
            y = read_quantities(given.y, len(sample)).reshape(len(sample), -1).T
            if power := _tweedie_power(options):
                _check_domain(options.loss, power, y.T, sample.row_weights)
            # Lower the weights of gross errors, and warn of values that may be codes, like -9999.
            # A quantile keeps all weights: it hardly feels outliers, and may be meant for the tail.
            discounted = {} if options.loss == "quantile" else discount_gross_errors(sample, y)
            sample = sample.discount_rows(discounted)
            warn_of_codes(sample, y)
            if discounted or not rescale or options.loss in _ROBUST_LOSSES:
                sample = _restandardise(sample, y, options, rescale)
        elif isinstance(options, ClassificationOptions) and options.class_weight is not None:
            row_weights = sample.row_weights * _class_factors(options.class_weight, sample)
            sample = replace(sample, row_weights=row_weights)
            given = given._replace(sample_weight=row_weights / row_weights.mean())
        # `weigh_rows` also caps extreme weights, and with `merge` drops the rows without weight.
        # `replicate_groups` groups the rows with equal inputs, if they are repeated measurements.
        merge = merge and sample.groups is None
        sample, positions = weigh_rows(sample, merge)
        sample = replace(sample, groups=replicate_groups(sample)) if merge else sample
        return cls(given, sample, _make_loss(options, sample), positions, discounted)

    def of_rows(self, rows: np.ndarray) -> "Task":
        """The task for only these rows of the sample."""
        positions = np.full(len(self.sample) + 1, -1)  # The last entry maps -1 to -1.
        positions[rows] = np.arange(len(rows))
        sample, positions = self.sample.take(rows), positions[self.positions]
        return replace(self, sample=sample, positions=positions, bags=())


def log_link(sample: Sample, origin: np.ndarray | None = None) -> losses.Link:
    """The log link for targets that never cross y = 0, or each output's standardised `origin`.

    Predictions are limited to about 1.5 times the furthest target's distance from the origin.
    """
    target = sample.target
    assert isinstance(target, Quantities)
    if origin is None:
        origin = -target.centre / np.where(target.scale > 0, target.scale, 1.0)
    # 1 - target / origin is a target's distance from the origin, in units of the mean's distance.
    # The link clips its scores, so that this distance stays between nearly 0 and `reach`.
    largest = (1 - sample.targets[:, sample.used] / origin[:, None]).max(axis=1, initial=1)
    reach = round_limit(1.5 * largest, 0.5 * largest)
    return losses.Link("log", origin, np.log([1e-12 * reach, reach]))


def round_limit(limit: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Round a limit on predictions down, by at most half of its `margin` beyond the targets.

    A saved model stores its limits, and an exact limit would reveal the most extreme row's target.
    """
    # The step is the largest power of two within half of the margin.
    step = np.exp2(np.floor(np.log2(margin / 2 + 1e-300)))
    return limit - limit % step


def _restandardise(
    sample: Sample, y: np.ndarray, options: RegressionOptions, rescale: bool
) -> Sample:
    """The sample with y (outputs, rows) standardised anew, ignoring the rows without weight.

    A robust loss hardly feels outliers, so outliers must not set the scale of the other targets.
    """
    clipped = y
    if options.loss in _ROBUST_LOSSES:
        # The bulk runs from the 10 % to the 90 % quantile, or further for an extreme `quantile`.
        level = options.quantile if options.loss == "quantile" else 0.5
        levels = min(0.1, level / 2), max(0.9, (1 + level) / 2)
        low, high = np.quantile(y[:, sample.used], levels, axis=1, keepdims=True)
        margin = np.where(high > low, _BULK_MARGIN * (high - low), np.inf)
        clipped = y.clip(low - margin, high + margin)
    target, inferred = sample.target, Quantities.infer(clipped.T, sample.row_weights)
    assert isinstance(target, Quantities)
    # `flat` says that y was a vector, and `floor` is 0 if y is never negative, else minus infinity.
    if rescale:
        target = replace(inferred, flat=target.flat)
    else:
        target = replace(target, floor=np.minimum(target.floor, inferred.floor))
    targets = target.encode(np.where(sample.row_weights > 0, y, target.centre[:, None]).T)
    return replace(sample, target=target, targets=targets)


def _make_loss(options: Options, sample: Sample) -> losses.Loss:
    target = sample.target
    if isinstance(target, Classes) or not isinstance(options, RegressionOptions):
        return losses.CrossEntropy()
    # `unit` is the scale of a single output, by which the loss is reported in the units of y.
    unit = float(target.scale[0]) if len(target.scale) == 1 else 1.0
    if options.loss == "huber":
        # 1.345 standard deviations keep 95 % of the mean's efficiency under normal noise. The
        # 68 % quantile of the residuals' sizes is a robust estimate of one standard deviation.
        delta = 1.345 * np.quantile(abs(robust_residuals(sample)), 0.68, axis=1)
        return losses.Huber(np.maximum(delta, 1e-6)[:, None], unit=unit)  # Never a delta of 0.
    if options.loss == "quantile":
        return losses.Pinball(float(options.quantile), unit=unit)
    if power := _tweedie_power(options):
        return losses.Tweedie(power, link=log_link(sample), unit=unit)
    kind = losses.AbsoluteError if options.loss == "absolute_error" else losses.SquaredError
    return kind(unit=unit)


def _tweedie_power(options: RegressionOptions) -> float | None:
    return {"poisson": 1.0, "gamma": 2.0, "tweedie": float(options.power)}.get(options.loss)


def _check_domain(loss: str, power: float, y: np.ndarray, row_weights: np.ndarray) -> None:
    """Raise a ValueError unless y (rows, outputs) suits this Tweedie `power`. Gamma's is 2."""
    wrong = ((y <= 0) if power == 2 else (y < 0)).any(axis=1) & (row_weights > 0)
    needs = f"loss={loss!r} needs targets {'above 0' if power == 2 else 'from 0 up'}"
    if wrong.any():
        raise ValueError(f"{needs}, but y is {y[wrong.argmax()].min():g} in row {wrong.argmax()}.")
    if not y[row_weights > 0].any(axis=0).all():
        raise ValueError(f"{needs} that are not all 0.")


def _class_factors(class_weight: object, sample: Sample) -> np.ndarray:
    """The factor that the `class_weight` parameter puts on each row's weight."""
    assert isinstance(sample.target, Classes)
    labels = sample.target.labels.tolist()
    if isinstance(class_weight, str) and class_weight == "balanced":
        sums = np.bincount(sample.labels, sample.row_weights)
        return np.divide(sums.mean(), sums, out=np.ones(len(sums)), where=sums > 0)[sample.labels]
    # A dict may lack some labels, or have extra ones, but both together suggest a misspelling.
    if not isinstance(class_weight, Mapping) or (
        class_weight.keys() - set(labels) and set(labels) - class_weight.keys()
    ):
        refuse("class_weight", class_weight, f"None, 'balanced' or a dict by the labels {labels}")
    factors = np.array([number("class_weight", class_weight.get(label, 1), 0) for label in labels])
    if not (factors[sample.labels] * sample.row_weights).any():
        refuse("class_weight", class_weight, "above 0 for some class")
    return factors[sample.labels]
