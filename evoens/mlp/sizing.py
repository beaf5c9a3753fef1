"""Held-out rows choose the default network's link, its size, and how long it trains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens.data.folds import Fold, WeightedRows, make_folds
from evoens.learners.lm import Inputs, LMConfig, linear, widths_for
from evoens.losses import SquaredError
from evoens.nn.network import Checkpoint, Network, uniform_layers
from evoens.options import MLPOptions
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData, floored
from evoens.stacking.response import Origin
from evoens.stacking.task import Task

_LADDER = ((25, 1), (60, 2), (130, 3), (330, 3))  # Weights and hidden layers.
_MOST_FUNCTIONS = 6  # More outputs make the networks no larger, or they would be slow.
_DEAR = 700  # Weights beyond which a failure counts for more, as many outputs force them to be.
_FIRST_STEPS, JUDGED_STEPS = 25, 100
_MARGIN = 0.01  # Of the lowest error so far: what a larger network, or longer training, must gain.
_FAR_ERROR = 100  # Times the error that nine rows in ten stay below.
_SURE = 1.5  # Standard errors by which it must lead.
_WORTH = 0.025  # Of y's variance: what a log link must explain besides.
_BEYOND = 0.1  # Of the way from the median to the end of the short tail: room for new rows.


class Plan(NamedTuple):
    """The training whose network is kept. Without a `start`, it has `n_init` random ones."""

    config: LMConfig
    inputs: Inputs
    subset: WeightedRows
    start: tuple[Network, Checkpoint] | None = None


def sized(
    run: Run,
    data: CVData,
    config: LMConfig,
    options: MLPOptions,
    subset: WeightedRows,
    rng: Generator,
) -> tuple[Candidate, Plan]:
    """The best candidate, and the training of its best fold's network on all of the subset."""
    validated, most = len(data.splits[0].validation.rows) > 0, options.max_iter
    steps = most if validated else min(_FIRST_STEPS, most)
    config = replace(config, settings=replace(config.settings, max_iter=steps))
    deadline = run.until(0.8)
    run.begin("sizes", 1 + len(_LADDER) * options.n_init)
    plain = replace(linear(data), encoding=config.encoding, settings=config.settings)
    [line] = cross_fit(run, data, [Candidate(plain, 0)], None, report=True)
    origin = _origin(data)
    curves = cross_fit(
        run,
        data,
        [Candidate(replace(plain, log=origin), 0)] if origin and not plain.closed_form else [],
        deadline,
    )
    best, further = _grown(run, data, line, config, options, deadline, rng)
    # Where the noise grows with y, squared error has a network learn the few largest rows by heart.
    for curve in curves:
        straight, curved, left = (_unexplained(data, c, curve) for c in (line, curve, best))
        if curved < min(straight, 2 * left) and left > _WORTH:
            run.begin("sizes with a log link", len(_LADDER) * options.n_init)
            rival, its_further = _grown(run, data, curve, config, options, deadline, rng)
            if _unexplained(data, rival, curve) < left - _WORTH and not _beats(data, best, rival):
                best, further = rival, its_further

    learner, rows = best.learner, data.sample.some(2000)
    assert isinstance(learner, LMConfig)
    errors = [
        data.loss.error(
            learner.outputs(data, learner.inputs(data, fold), model, rows),
            data.sample.targets[:, rows],
        ).sum(axis=0)
        @ data.sample.row_weights[rows]
        for fold, model in enumerate(best.models)
    ]
    fold, further = int(np.argmin(errors)), further if learner.hidden and not validated else most
    # Nothing judges this training, so a short one keeps the decay that the folds were judged with.
    settings = replace(
        learner.settings,
        max_iter=int(np.clip(further, 1, most)),
        keep_decay=further < most and not data.sample.classify,
    )
    start = best.models[fold].network, best.models[fold].checkpoint
    return best, Plan(
        replace(learner, settings=settings), learner.inputs(data, fold), subset, start
    )


def folds_for(task: Task, rng: Generator) -> list[Fold]:
    """As many as the rows need; none if they cannot be split."""
    used = task.sample.used
    if len(used if task.groups is None else np.unique(task.groups[used])) < 2:
        return []
    size = len(used) * max(len(task.sample.targets) / 5, 1)  # Many outputs make each fold dear.
    cv = 5 if size <= 2000 else 3 if size <= 8000 else 0.25
    return list(make_folds(cv, task.sample, task.groups, rng, 0))


def _origin(data: CVData) -> Origin:
    """Just beyond the end of each output's shorter tail; empty if no log link can be had."""
    if not isinstance(data.loss, SquaredError):
        return ()
    low, median, high = np.quantile(data.sample.targets[:, data.sample.used], [0, 0.5, 1], axis=1)
    end = np.where(high - median > median - low, low, high)
    return tuple((end + _BEYOND * (end - median)).tolist()) if (low * high < 0).all() else ()


def _grown(
    run: Run,
    data: CVData,
    line: Candidate,
    config: LMConfig,
    options: MLPOptions,
    deadline: Deadline,
    rng: Generator,
) -> tuple[Candidate, int]:
    """Ever larger networks with the line's link, until two in a row are no better; then ever longer
    training. Also gives the steps that the best may take on all rows."""
    assert isinstance(line.learner, LMConfig)
    best, failures, steps, most = line, 0.0, config.settings.max_iter, options.max_iter
    for layers in _ladder(data, replace(config, log=line.learner.log), str(options.activation)):
        starts = [
            Candidate(layers, seed) for seed in rng.integers(2**32, size=options.n_init).tolist()
        ]
        tried = min(
            cross_fit(run, data, starts, deadline, report=True), key=lambda c: c.error, default=best
        )
        cost = max(layers.n_weights(data) / _DEAR, 1.0)
        best, failures = (tried, 0.0) if _beats(data, tried, best) else (best, failures + cost)
        if failures >= 2 + (best is line):
            break

    learner, further = best.learner, steps // 2
    assert isinstance(learner, LMConfig)
    while learner.hidden and steps < min(JUDGED_STEPS, most) and not deadline():
        longer = Candidate(learner.longer(best.models, max_iter=min(steps, most - steps)), 0)
        if not cross_fit(run, data, [longer], deadline) or not _beats(data, longer, best):
            break
        # An error that still falls this fast is not yet noise.
        falling = longer.error < 0.8 * best.error and 2 * steps >= min(JUDGED_STEPS, most)
        best, further, steps = longer, most if falling else steps, 2 * steps
    return best, further


def _unexplained(data: CVData, candidate: Candidate, curve: Candidate) -> float:
    """1 - R^2, with each row weighted by the inverse of the variance that `curve` expects there.

    Unweighted, it would be decided by luck with the few largest rows.
    """
    assert isinstance(curve.learner, LMConfig)
    means = 1 - curve.outputs / np.array(curve.learner.log)[:, None]  # As multiples of y's mean.
    weights = data.oof_rows.row_weights * np.maximum(means, 0.05) ** -1.5
    constant = np.average(data.targets, 1, weights, keepdims=True)
    own, most = (np.vecdot(weights, (o - data.targets) ** 2) for o in (candidate.outputs, constant))
    return float(np.mean(own / (most + 1e-300)))


def _beats(data: CVData, rival: Candidate, best: Candidate) -> bool:
    """By more than chance: in a heavy tail, a lucky row or two can make all the difference.

    Errors on classes have no tail, and on an easy table all of them lie in a few rows.
    """
    new, old = (data.loss.error(c.outputs, data.targets) for c in (rival, best))
    # Halving one quantity's error weighs as much as doubling another's.
    both = floored(data.errors(rival.outputs) + data.errors(best.outputs))
    units = np.ones(len(old)) if data.sample.classify else 1 / both
    # Tempered, or a few heavy rows would choose the size for all.
    new, old = (units @ errors * np.sqrt(data.oof_rows.row_weights) for errors in (new, old))
    sure = (old - new).mean() * len(old) ** 0.5 > _SURE * (old - new).std()
    # The errors of far-out targets, which no network can lower, must not hide a gain on the rest.
    ordinary = np.minimum(old, _FAR_ERROR * np.quantile(old, 0.9)).sum()
    if sure or data.sample.classify:
        return bool(old.sum() - new.sum() > _MARGIN * ordinary)
    return bool(new.sum() < 0.5 * old.sum())


def _ladder(data: CVData, config: LMConfig, activation: str) -> list[LMConfig]:
    configs: list[LMConfig] = []
    # Each quantity is a function of its own: it needs more weights, and brings more observations.
    n_functions = 1 if data.sample.classify else len(data.targets)
    for size, depth in _LADDER:
        n_weights = size * min(n_functions, _MOST_FUNCTIONS) ** 0.5
        widths = widths_for(n_weights, config.n_inputs(data), data.sample, depth)
        supported = n_weights < 2 * len(data.sample) * n_functions
        if not configs or (supported and sum(widths) > sum(map(len, configs[-1].hidden))):
            configs.append(replace(config, hidden=uniform_layers(widths, activation)))
    return configs
