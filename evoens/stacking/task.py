"""From the user's rows to what is learned: a sample, its row weights and a loss."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from evoens import losses
from evoens.data.folds import read_groups
from evoens.data.sample import Sample
from evoens.data.targets import Classes, Quantities, read_quantities
from evoens.data.weighting import counted, replicates
from evoens.options import ClassificationOptions, Options, RegressionOptions
from evoens.parameters import number, refuse
from evoens.preprocessing.gross_errors import robust_residuals, trust
from evoens.preprocessing.totals import totals


class Given(NamedTuple):
    """The arguments of `fit`, as they came."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None


@dataclass(frozen=True, eq=False)
class Task:
    """`positions` has the row of the sample that each given row became, or -1.

    `discounted` has the factor on the weight of each given row whose target is a gross error.
    """

    given: Given
    sample: Sample
    loss: losses.Loss
    groups: np.ndarray | None
    positions: np.ndarray
    discounted: dict[int, float]

    @classmethod
    def of(
        cls,
        given: Given,
        sample: Sample,
        options: Options,
        merge: bool = True,
        rescale: bool = True,
    ) -> "Task":
        """From the sample that was read. `merge` is as for `counted`. Without `rescale`, the
        targets keep a scaling that gross errors may have set, as a warm start needs."""
        groups = read_groups(given.groups, len(sample))
        merge = merge and groups is None
        if isinstance(options, RegressionOptions):
            task = cls._regression(given, sample, options, merge, rescale)
        else:
            task = cls._classification(given, sample, options, merge)
        return replace(task, groups=replicates(task.sample) if merge else groups)

    @classmethod
    def _classification(cls, given: Given, sample: Sample, options: Options, merge: bool) -> "Task":
        if isinstance(options, ClassificationOptions) and options.class_weight is not None:
            row_weights = sample.row_weights * _class_factors(options.class_weight, sample)
            sample = replace(sample, row_weights=row_weights)
            given = given._replace(sample_weight=row_weights / row_weights.mean())
        sample, positions = counted(sample, merge)
        return cls(given, sample, losses.CrossEntropy(), None, positions, {})

    @classmethod
    def _regression(
        cls, given: Given, sample: Sample, options: RegressionOptions, merge: bool, rescale: bool
    ) -> "Task":
        y = read_quantities(given.y, len(sample)).reshape(len(sample), -1).T
        _check_domain(options, y.T, sample.row_weights)
        factors = np.ones(len(sample))
        factors[totals(sample, y)] = 0.0
        sample = replace(sample, row_weights=sample.row_weights * factors)
        sample, positions = counted(sample, merge)
        kept, own = np.flatnonzero(positions >= 0), np.zeros(sample.targets.shape)
        own[:, positions[kept]] = y[:, kept]
        residuals = robust_residuals(sample, own)
        trusted = trust(sample, own, residuals)
        factors[kept] *= trusted[positions[kept]]
        if factors.min() < 1 or not rescale:
            sample = replace(sample, row_weights=sample.row_weights * trusted)
            sample = _standardised(sample, own, rescale)
        loss = _regression_loss(options, sample, residuals[:, sample.some(20_000)])
        discounted = {int(row): float(factors[row]) for row in np.flatnonzero(factors < 1)}
        return cls(given, sample, loss, None, positions, discounted)


def log_link(sample: Sample) -> losses.Link:
    """For targets that are never negative. It reaches half as far again as the largest."""
    target = sample.target
    assert isinstance(target, Quantities)
    zero = -target.centre / np.where(target.scale > 0, target.scale, 1.0)
    largest = 1 - sample.targets[:, sample.used].max(axis=1) / zero
    return losses.Link("log", zero, np.log([1e-12 * largest, 1.5 * largest]))


def _standardised(sample: Sample, y: np.ndarray, rescale: bool) -> Sample:
    """With targets made anew from y (outputs, rows), leaving out the rows without weight."""
    target, own = sample.target, Quantities.infer(y.T, sample.row_weights)
    assert isinstance(target, Quantities)
    if rescale:
        target = replace(own, flat=target.flat)
    else:
        target = replace(target, floor=np.minimum(target.floor, own.floor))
    targets = target.encode(np.where(sample.row_weights > 0, y, target.centre[:, None]).T)
    return replace(sample, target=target, targets=targets)


def _regression_loss(
    options: RegressionOptions, sample: Sample, residuals: np.ndarray
) -> losses.Loss:
    target = sample.target
    assert isinstance(target, Quantities)
    unit = float(target.scale[0]) if len(target.scale) == 1 else 1.0
    if options.loss == "huber":
        # 1.345 spreads keep 95 % of the mean's efficiency under normal noise.
        spread = np.quantile(abs(residuals), 0.68, axis=1)
        delta = 1.345 * spread / np.where(target.scale > 0, target.scale, 1.0)
        return losses.Huber(np.maximum(delta, 1e-6)[:, None], unit=unit)
    if options.loss == "quantile":
        return losses.Pinball(float(options.quantile), unit=unit)
    if power := _power(options):
        return losses.Tweedie(power, link=log_link(sample), unit=unit)
    return (losses.AbsoluteError if options.loss == "absolute_error" else losses.SquaredError)(
        unit=unit
    )


def _power(options: RegressionOptions) -> float | None:
    return {"poisson": 1.0, "gamma": 2.0, "tweedie": float(options.power)}.get(options.loss)


def _check_domain(options: RegressionOptions, y: np.ndarray, row_weights: np.ndarray) -> None:
    if not (power := _power(options)):
        return
    wrong = ((y <= 0) if power == 2 else (y < 0)).any(axis=1) & (row_weights > 0)
    needs = f"loss={options.loss!r} needs targets {'above 0' if power == 2 else 'from 0 up'}"
    if wrong.any():
        raise ValueError(f"{needs}, but y is {y[wrong.argmax()].min():g} in row {wrong.argmax()}.")
    if not y[row_weights > 0].any(axis=0).all():
        raise ValueError(f"{needs} that are not all 0.")


def _class_factors(class_weight: object, sample: Sample) -> np.ndarray:
    assert isinstance(sample.target, Classes)
    labels = sample.target.labels.tolist()
    if isinstance(class_weight, str) and class_weight == "balanced":
        sums = np.bincount(sample.labels, sample.row_weights)
        return np.divide(sums.mean(), sums, out=np.ones(len(sums)), where=sums > 0)[sample.labels]
    if not isinstance(class_weight, Mapping) or (
        class_weight.keys() - set(labels) and set(labels) - class_weight.keys()
    ):
        refuse("class_weight", class_weight, f"None, 'balanced' or a dict by the labels {labels}")
    factors = [number("class_weight", class_weight.get(label, 1), 0) for label in labels]
    if not (np.array(factors)[sample.labels] * sample.row_weights).any():
        refuse("class_weight", class_weight, "above 0 for some class")
    return np.array(factors)[sample.labels]
