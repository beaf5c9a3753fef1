"""Held-out rows choose the default network's link, its size, and how long it trains."""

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
from evoens.stacking.cvdata import CVData, floored
from evoens.stacking.small_networks import Inputs, LMConfig, linear, widths_for
from evoens.stacking.task import Task
from evoens.stacking.transforms.response import Origin

# The sizes that are tried, as weights and hidden layers. Each is over twice the one before.
_LADDER = ((25, 1), (60, 2), (130, 3), (330, 3))
_MAX_FUNCTIONS = 6  # More outputs make the networks no larger, or they would be slow.
_WEIGHTS_PER_TARGET = 2  # Even with regularisation, more weights than this gain nothing.
_PATIENCE = 2  # Failed sizes in a row that end the search; one more while nothing beats the line.
_EXPENSIVE = 700  # A failure with more weights, which many outputs force, counts for more.
_SEARCH_TIME = 0.8  # Of the time limit; the rest is for training on all rows.

# Training.
_FIRST_STEPS = 25  # Enough to tell the sizes apart. Longer training doubles them.
JUDGED_STEPS = 100  # The most that are cross-validated.
_STILL_FALLING = 0.8  # An error that doubled steps lower to this share is not yet noise.

# Fewer folds for more rows, since each holds out enough of them.
_FOLDS_BY_ROWS = ((5, 2000), (3, 8000))  # So many folds, up to so many rows.
_HELD_OUT = 0.25  # Of a longer table, in a single split.
_CHEAP_OUTPUTS = 5  # More make a fold as expensive as more rows do.

# What a larger network, or longer training, must gain.
_MIN_GAIN = 0.01  # Of the error: less is not worth the time.
_SIGNIFICANT = 1.5  # In standard errors. Low, since a wrong choice here costs little.
_DECISIVE = 0.5  # An error that falls to this share needs no test.

# The log link.
_MIN_LINK_GAIN = 0.025  # Of y's variance: it doubles the search, and so must be worth that.
_LINK_HANDICAP = 2  # A linear model with the link may have this many times a network's error.
_LINK_ROOM = 0.1  # Of the way from the median to the end of the short tail: room for new rows.
_VARIANCE_POWER = 1.5  # That of the Tweedie loss which the link is trained with.
_MIN_MEAN = 0.05  # Of y's mean: rows that are predicted near 0 must not get all the weight.


class Plan(NamedTuple):
    """The training whose network is kept. Without a `start`, it has `n_init` random ones.

    `chosen` is the cross-validated candidate that the network starts from, if there is one.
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
    """Choose the best candidate, and plan to train its best fold's network on the whole subset."""
    max_iter = options.max_iter
    steps = max_iter if data.has_validation else min(_FIRST_STEPS, max_iter)
    best, steps = _best_candidate(run, data, config.with_settings(max_iter=steps), options, rng)
    learner, fold = best.learner, _best_fold(data, best)
    assert isinstance(learner, LMConfig)
    steps = max_iter if data.has_validation or not learner.hidden else min(max(steps, 1), max_iter)
    # No held-out rows watch this training, so a short one keeps the folds' weight decay.
    keep_decay = steps < max_iter and not data.sample.classify
    final = learner.with_settings(max_iter=steps, keep_decay=keep_decay)
    start = best.models[fold].network, best.models[fold].checkpoint
    return Plan(final, learner.inputs(data, fold), subset, start, best)


def folds_for(task: Task, rng: Generator) -> list[Fold]:
    """As many as the rows need; none if they cannot be split."""
    used = task.sample.used
    if len(used if task.groups is None else np.unique(task.groups[used])) < 2:
        return []
    size = len(used) * max(len(task.sample.targets) / _CHEAP_OUTPUTS, 1)
    cv = next((count for count, most in _FOLDS_BY_ROWS if size <= most), _HELD_OUT)
    return make_folds(cv, task.sample, task.groups, rng, 0)


def _best_candidate(
    run: Run, data: CVData, config: LMConfig, options: MLPOptions, rng: Generator
) -> tuple[Candidate, int]:
    """The best with or without a log link, and the steps that it may take on all rows.

    Where the noise grows with y, squared error has a network memorise the few largest rows. A
    linear model with a log link shows cheaply whether that is so.
    """
    deadline = run.until(_SEARCH_TIME)
    run.begin("sizes", 1 + len(_LADDER) * options.n_init)
    plain = replace(linear(data), encoding=config.encoding, settings=config.settings)
    [line] = cross_fit(run, data, [Candidate(plain, 0)], None, report=True)
    origin, log_lines = _origin(data), []
    if origin and not plain.closed_form:
        log_lines = cross_fit(run, data, [Candidate(replace(plain, log=origin), 0)], deadline)
    best, steps = _grown(run, data, line, config, options, deadline, rng)
    if not log_lines:
        return best, steps

    [log_line] = log_lines
    best_error = _unexplained(data, best, log_line)
    to_beat = min(_unexplained(data, line, log_line), _LINK_HANDICAP * best_error)
    if _unexplained(data, log_line, log_line) < to_beat and best_error > _MIN_LINK_GAIN:
        run.begin("sizes with a log link", len(_LADDER) * options.n_init)
        rival, rival_steps = _grown(run, data, log_line, config, options, deadline, rng)
        gain = best_error - _unexplained(data, rival, log_line)
        if gain > _MIN_LINK_GAIN and not _beats(data, best, rival):
            return rival, rival_steps
    return best, steps


def _best_fold(data: CVData, candidate: Candidate) -> int:
    """The fold whose network fits all rows best."""
    learner, rows = candidate.learner, data.sample.some()
    assert isinstance(learner, LMConfig)
    errors = []
    for fold, model in enumerate(candidate.models):
        outputs = learner.outputs(data, learner.inputs(data, fold), model, rows)
        row_errors = data.loss.error(outputs, data.sample.targets[:, rows]).sum(axis=0)
        errors.append(row_errors @ data.sample.row_weights[rows])
    return int(np.argmin(errors))


def _origin(data: CVData) -> Origin:
    """Just beyond the end of each output's shorter tail; empty if no log link can be had."""
    if not isinstance(data.loss, SquaredError):
        return ()
    low, median, high = np.quantile(data.sample.targets[:, data.sample.used], [0, 0.5, 1], axis=1)
    if not (low * high < 0).all():  # Standardised targets lie on both sides of 0, unless constant.
        return ()
    end = np.where(high - median > median - low, low, high)
    return tuple((end + _LINK_ROOM * (end - median)).tolist())


def _grown(
    run: Run,
    data: CVData,
    line: Candidate,
    config: LMConfig,
    options: MLPOptions,
    deadline: Deadline,
    rng: Generator,
) -> tuple[Candidate, int]:
    """Ever larger networks with the line's link, and then ever longer training, while they gain.

    Also gives the steps that the best may take on all rows.
    """
    assert isinstance(line.learner, LMConfig)
    best, failures = line, 0.0
    for size in _ladder(data, replace(config, log=line.learner.log), str(options.activation)):
        seeds = rng.integers(2**32, size=options.n_init).tolist()
        starts = cross_fit(run, data, [Candidate(size, s) for s in seeds], deadline, report=True)
        tried = min(starts, key=lambda candidate: candidate.error, default=best)
        if _beats(data, tried, best):
            best, failures = tried, 0.0
        else:
            failures += max(size.n_weights(data) / _EXPENSIVE, 1.0)
        if failures >= (_PATIENCE + 1 if best is line else _PATIENCE):
            break
    return _trained_longer(run, data, best, config.settings.max_iter, options.max_iter, deadline)


def _trained_longer(
    run: Run, data: CVData, best: Candidate, steps: int, max_iter: int, deadline: Deadline
) -> tuple[Candidate, int]:
    """Double the candidate's `steps` while that gains. Also gives the steps on all rows: half as
    many again, or `max_iter` if the error was still falling fast at the end."""
    learner, final_steps, limit = best.learner, steps // 2, min(JUDGED_STEPS, max_iter)
    assert isinstance(learner, LMConfig)
    while learner.hidden and steps < limit and not deadline():
        longer = Candidate(learner.longer(best.models, max_iter=min(steps, max_iter - steps)), 0)
        if not cross_fit(run, data, [longer], deadline) or not _beats(data, longer, best):
            break
        steps *= 2
        still_falling = steps >= limit and longer.error < _STILL_FALLING * best.error
        best, final_steps = longer, max_iter if still_falling else steps // 2
    return best, final_steps


def _unexplained(data: CVData, candidate: Candidate, log_line: Candidate) -> float:
    """1 - R^2, with each row weighted by the inverse of the variance that `log_line` expects there.

    Unweighted, it would be decided by luck with the few largest rows.
    """
    assert isinstance(log_line.learner, LMConfig)
    means = 1 - log_line.outputs / np.array(log_line.learner.log)[:, None]  # Over y's mean.
    weights = data.oof_rows.row_weights * np.maximum(means, _MIN_MEAN) ** -_VARIANCE_POWER
    constant = np.average(data.targets, 1, weights, keepdims=True)
    residual = np.vecdot(weights, (candidate.outputs - data.targets) ** 2)
    total = np.vecdot(weights, (constant - data.targets) ** 2)
    return float(np.mean(residual / (total + 1e-300)))


def _beats(data: CVData, rival: Candidate, best: Candidate) -> bool:
    """By more than chance, in a paired test: in a heavy tail, a lucky row or two could decide.

    Classes need no test. Their errors have no tail, and on an easy table all lie in a few rows.
    """
    output_weights = np.ones(len(data.targets))
    if not data.sample.classify:  # Halving one output's error weighs as much as doubling another's.
        output_weights /= floored(data.errors(rival.outputs) + data.errors(best.outputs))
    row_weights = np.sqrt(data.oof_rows.row_weights)  # Or a few heavy rows would choose for all.
    new = output_weights @ data.loss.error(rival.outputs, data.targets) * row_weights
    old = output_weights @ data.loss.error(best.outputs, data.targets) * row_weights
    gains = old - new
    significant = gains.mean() * len(gains) ** 0.5 > _SIGNIFICANT * gains.std()
    if not significant and not data.sample.classify:
        return bool(new.sum() < _DECISIVE * old.sum())
    return bool(gains.sum() > _MIN_GAIN * old.sum())


def _ladder(data: CVData, config: LMConfig, activation: str) -> list[LMConfig]:
    """The smallest size, and each that is wider than the last and that the rows support."""
    configs: list[LMConfig] = []
    # Each quantity is a function of its own: it needs more weights, and brings more observations.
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
