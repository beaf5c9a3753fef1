"""Choosing the default MLP's size, its link, and the length of its training, on held-out rows.

The search starts with a linear model, tries ever larger networks, and then ever longer training.
With a *log link*, a network predicts the logarithm of y's distance from an *origin*, which lies
just outside the range of y.

`cross_fit` trains candidates on every fold, and drops those that diverge or run out of time.
`deadline()` is true once time has run out. An `LMConfig` without `hidden` layers is linear, and its
`log` holds each output's origin, in standardised units, if it has a log link.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens.data.folds import Fold, WeightedRows, make_folds
from evoens.losses import SquaredError
from evoens.nn.network import Checkpoint, Network, uniform_layers
from evoens.options import MLPOptions
from evoens.runtime.run import Deadline, Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData, floor_errors
from evoens.stacking.small_networks import Inputs, LMConfig, linear_learner, widths_for
from evoens.stacking.task import Task
from evoens.stacking.transforms.response import Origin

# The sizes that are tried, as (weights, hidden layers). Each is over twice the one before.
_LADDER = ((25, 1), (60, 2), (130, 3), (330, 3))
_MAX_FUNCTIONS = 6  # Networks grow with the outputs only up to this many, to stay fast.
_WEIGHTS_PER_TARGET = 2  # Even with regularisation, more weights per target value gain nothing.
# This many failed sizes in a row end the search; one more while the linear model is the best.
_PATIENCE = 2
_EXPENSIVE = 700  # A failed size with more weights than this counts as more than one failure.
_SEARCH_TIME = 0.8  # The search gets this share of the time, and the final training the rest.

_FIRST_STEPS = 25  # This many training steps tell the sizes apart.
JUDGED_STEPS = 100  # The steps are doubled on the folds up to this number.
_STILL_FALLING = 0.8  # If the last doubling cuts the error to this share, training is not done.

# A longer table needs fewer folds. Each pair is a number of folds, and the most rows that get it.
_FOLDS_BY_ROWS = ((5, 2000), (3, 8000))
_HELD_OUT = 0.25  # A still longer table gets one split, which holds out this share.
_CHEAP_OUTPUTS = 5  # Beyond this many outputs, a table counts as longer in proportion.

# What a larger network, or longer training, must gain.
_MIN_GAIN = 0.01  # A gain under this share of the error is not worth the time.
_SIGNIFICANT = 1.5  # The z-score that the rows' mean gain needs; low, since a mistake costs little.
_DECISIVE = 0.5  # An error that falls to this share needs no test.

# The log link.
_MIN_LINK_GAIN = 0.025  # The link must raise R^2 by this much, since it doubles the search.
_LINK_HANDICAP = 2  # A linear model with the link may have this many times a network's error.
_LINK_ROOM = 0.1  # The origin lies beyond y's range by this share of the short tail's length.
_VARIANCE_POWER = 1.5  # The power of the Tweedie loss that trains a network with the link.
_MIN_MEAN = 0.05  # Predictions count as at least this share of y's mean, to bound row weights.


class Plan(NamedTuple):
    """The final training: the network's `config`, its encoded `inputs`, and the `subset` of rows.

    `start` has the weights and the solver's state to continue from; without a `start`, the weights
    are random. `chosen` is the candidate that won the search, if there was a search.
    """

    config: LMConfig
    inputs: Inputs
    subset: WeightedRows
    start: tuple[Network, Checkpoint] | None = None
    chosen: Candidate | None = None


def choose_size(
    run: Run,
    data: CVData,
    config: LMConfig,
    options: MLPOptions,
    subset: WeightedRows,
    rng: Generator,
) -> Plan:
    """Find the best candidate, and plan to continue its best fold's network on the whole subset."""
    max_iter = options.max_iter
    # With validation rows, training stops early by itself, so every step is allowed.
    steps = max_iter if data.has_validation else min(_FIRST_STEPS, max_iter)
    best, steps = _best_candidate(run, data, config.with_settings(max_iter=steps), options, rng)
    learner = best.learner
    assert isinstance(learner, LMConfig)
    fold = _best_fold(data, learner, best.models)
    steps = max_iter if data.has_validation or not learner.hidden else min(max(steps, 1), max_iter)
    # A regression's short final training keeps the fold's weight decay, and does not learn it anew.
    keep_decay = steps < max_iter and not data.sample.classify
    final = learner.with_settings(max_iter=steps, keep_decay=keep_decay)
    start = best.models[fold].network, best.models[fold].checkpoint
    return Plan(final, learner.inputs(data, fold), subset, start, best)


def folds_for(task: Task, rng: Generator) -> list[Fold]:
    """The folds on which sizes are compared; an empty list if the rows cannot be split."""
    used = task.sample.used
    if len(used if task.sample.groups is None else np.unique(task.sample.groups[used])) < 2:
        return []
    size = len(used) * max(len(task.sample.targets) / _CHEAP_OUTPUTS, 1)
    cv = next((count for count, most in _FOLDS_BY_ROWS if size <= most), _HELD_OUT)
    return make_folds(
        cv, task.sample, task.sample.groups, rng, auto=0
    )  # Only cv="auto" reads `auto`.


def _best_candidate(
    run: Run, data: CVData, config: LMConfig, options: MLPOptions, rng: Generator
) -> tuple[Candidate, int]:
    """The best candidate, with or without a log link, and the steps for its final training.

    Where the noise grows with y, squared error makes a network memorise the few largest rows. A
    linear model with a log link shows cheaply whether a second search, with that link, may pay.
    """
    deadline = run.until(_SEARCH_TIME)
    run.begin("sizes", 1 + len(_LADDER) * options.n_init)  # A stage of the progress bar.
    plain = replace(linear_learner(data), encoding=config.encoding, settings=config.settings)
    [linear_fit] = cross_fit(run, data, [Candidate(plain, seed=0)], deadline=None, report=True)
    origin, log_fits = _origin(data), []
    if origin and not plain.closed_form:  # A log link needs a model that is trained by iterating.
        log_fits = cross_fit(run, data, [Candidate(replace(plain, log=origin), 0)], deadline)
    best, steps = _grow_network(run, data, linear_fit, config, options, deadline, rng)
    if not log_fits:
        return best, steps

    # Search again with the link if the log-linear model beats the plain linear one, is not far
    # behind the best network, and enough error is left to gain. Keep that search's winner if it
    # gains enough in weighted error, and is not clearly worse in ordinary error.
    [log_linear] = log_fits
    best_error = _unexplained(data, best, log_linear)
    to_beat = min(_unexplained(data, linear_fit, log_linear), _LINK_HANDICAP * best_error)
    if _unexplained(data, log_linear, log_linear) < to_beat and best_error > _MIN_LINK_GAIN:
        run.begin("sizes with a log link", len(_LADDER) * options.n_init)
        rival, rival_steps = _grow_network(run, data, log_linear, config, options, deadline, rng)
        gain = best_error - _unexplained(data, rival, log_linear)
        if gain > _MIN_LINK_GAIN and not _beats(data, best, rival):
            return rival, rival_steps
    return best, steps


def _best_fold(data: CVData, learner: LMConfig, models: tuple) -> int:
    """The fold whose network best fits `some()` rows, which are drawn from the whole sample."""
    rows, errors = data.sample.some(), []
    for fold, model in enumerate(models):
        outputs = learner.outputs(data, learner.inputs(data, fold), model, rows)
        row_errors = data.loss.error(outputs, data.sample.targets[:, rows]).sum(axis=0)
        errors.append(row_errors @ data.sample.row_weights[rows])
    return int(np.argmin(errors))


def _origin(data: CVData) -> Origin:
    """The log link's origin for each output, just beyond the end of the shorter tail. Empty if the
    loss or the targets allow no log link."""
    if not isinstance(data.loss, SquaredError):
        return ()
    low, median, high = np.quantile(data.sample.targets[:, data.sample.used], [0, 0.5, 1], axis=1)
    if not (low * high < 0).all():  # Standardised targets lie on both sides of 0, unless constant.
        return ()
    end = np.where(high - median > median - low, low, high)
    return tuple((end + _LINK_ROOM * (end - median)).tolist())


def _grow_network(
    run: Run,
    data: CVData,
    linear_fit: Candidate,
    config: LMConfig,
    options: MLPOptions,
    deadline: Deadline,
    rng: Generator,
) -> tuple[Candidate, int]:
    """Try ever larger networks with the link of `linear_fit`, and then ever longer training, while
    the error falls. Returns the best candidate, and the steps for its final training."""
    assert isinstance(linear_fit.learner, LMConfig)
    best, failures = linear_fit, 0.0
    config = replace(config, log=linear_fit.learner.log)
    for size in _affordable_sizes(data, config, str(options.activation)):
        seeds = rng.integers(2**32, size=options.n_init).tolist()
        starts = cross_fit(run, data, [Candidate(size, s) for s in seeds], deadline, report=True)
        tried = min(starts, key=lambda candidate: candidate.error, default=best)
        if _beats(data, tried, best):
            best, failures = tried, 0.0
        else:
            failures += max(size.n_weights(data) / _EXPENSIVE, 1.0)
        if failures >= (_PATIENCE + 1 if best is linear_fit else _PATIENCE):
            break
    return _train_longer(run, data, best, config.settings.max_iter, options.max_iter, deadline)


def _train_longer(
    run: Run, data: CVData, best: Candidate, steps: int, max_iter: int, deadline: Deadline
) -> tuple[Candidate, int]:
    """Double the candidate's `steps` while the error falls. Returns the best candidate and the
    further steps on all rows: half as many again, or `max_iter` if the error was still falling."""
    learner, final_steps, limit = best.learner, steps // 2, min(JUDGED_STEPS, max_iter)
    assert isinstance(learner, LMConfig)
    while learner.hidden and steps < limit and not deadline():
        # `resume` continues the folds' networks, so as many steps again double the total.
        longer = Candidate(learner.resume(best.models, max_iter=min(steps, max_iter - steps)), 0)
        if not cross_fit(run, data, [longer], deadline) or not _beats(data, longer, best):
            break
        steps *= 2
        still_falling = steps >= limit and longer.error < _STILL_FALLING * best.error
        best, final_steps = longer, max_iter if still_falling else steps // 2
    return best, final_steps


def _unexplained(data: CVData, candidate: Candidate, log_linear: Candidate) -> float:
    """The candidate's 1 - R^2, with each row weighted by the inverse of the variance that
    `log_linear` expects there. Without weights, luck with the few largest rows would decide."""
    assert isinstance(log_linear.learner, LMConfig)
    # The predicted distances from the origin, relative to the mean distance. A standardised y
    # has the mean 0, so that is (origin - output) / origin. The variance is a power of it.
    means = 1 - log_linear.outputs / np.array(log_linear.learner.log)[:, None]
    weights = data.oof_rows.row_weights * np.maximum(means, _MIN_MEAN) ** -_VARIANCE_POWER
    constant = np.average(data.targets, 1, weights, keepdims=True)
    residual = np.vecdot(weights, (candidate.outputs - data.targets) ** 2)
    total = np.vecdot(weights, (constant - data.targets) ** 2)
    return float(np.mean(residual / (total + 1e-300)))


def _beats(data: CVData, rival: Candidate, best: Candidate) -> bool:
    """Whether the rival's out-of-fold error is clearly lower than that of the best so far.

    A regression needs a paired test, since with heavy tails a lucky row or two could decide.
    Classification needs none: its errors are bounded, and on an easy table lie in only a few rows.
    """
    output_weights = np.ones(len(data.targets))
    if not data.sample.classify:  # Relative errors count, so that every output matters equally.
        output_weights /= floor_errors(data.errors(rival.outputs) + data.errors(best.outputs))
    # The square root keeps a few rows with large weights from deciding the comparison.
    row_weights = np.sqrt(data.oof_rows.row_weights)
    new = output_weights @ data.loss.error(rival.outputs, data.targets) * row_weights
    old = output_weights @ data.loss.error(best.outputs, data.targets) * row_weights
    gains = old - new
    significant = gains.mean() * len(gains) ** 0.5 > _SIGNIFICANT * gains.std()
    if not significant and not data.sample.classify:
        return bool(new.sum() < _DECISIVE * old.sum())
    return bool(gains.sum() > _MIN_GAIN * old.sum())


def _affordable_sizes(data: CVData, config: LMConfig, activation: str) -> list[LMConfig]:
    """The smallest network of `_LADDER`, and each wider one for which there are enough rows."""
    configs: list[LMConfig] = []
    # Each output of a regression is a separate function, which needs weights and brings data.
    n_functions = 1 if data.sample.classify else len(data.targets)
    n_units = 0
    for size, depth in _LADDER:
        n_weights = size * min(n_functions, _MAX_FUNCTIONS) ** 0.5
        widths = widths_for(n_weights, config.n_inputs(data), data.sample, depth)
        supported = n_weights < _WEIGHTS_PER_TARGET * len(data.sample) * n_functions
        if not configs or (supported and sum(widths) > n_units):
            configs.append(replace(config, hidden=uniform_layers(widths, activation)))
            n_units = sum(widths)
    return configs
