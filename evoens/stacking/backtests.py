"""Backtests: a model's members are retrained on the rows up to some time, and predict later rows.

The time of such a split is an *origin*, and the backtest at one origin is a *trial*. `finishing.py`
uses the trials to choose the *damping*, from 0 (a trend goes on) to 1 (the last level of y holds),
and the share of the *fallback*, a linear model that ignores the time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evoens.data.folds import Fold, WeightedRows, random_folds, subsample
from evoens.data.period import training_period
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.model.forecast import DampedForecast
from evoens.model.interface import BaseMember
from evoens.runtime.run import Deadline
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import ExternalLearner
from evoens.stacking.small_networks import linear_learner
from evoens.stacking.task import Task
from evoens.stacking.transforms.trend import fit_trend

_ORIGINS = (0.5, 0.75)  # Quantiles of the time. A single origin could be lucky or unlucky.
_FEWEST_PAST, _FEWEST_LATER = 12, 4  # Fewer rows could train nothing, or judge nothing.
_HELD_OUT = 0.1  # The share of the past rows for early stopping, which later rows must not decide.


class TimeSplit(NamedTuple):
    """The positions of the rows up to some time, and of a sample of the rows after that time."""

    past: np.ndarray
    later: WeightedRows


class Trial(NamedTuple):
    """One backtest. The members train on the `past` task and predict the `later` sample.

    `forecast.time` is the time's feature, and `forecast.end` is the last time of the past. `given`
    has the later rows of the user's X if an external estimator needs them, and else is None.
    """

    past: Task
    later: Sample
    forecast: DampedForecast
    given: Any

    @property
    def horizons(self) -> np.ndarray:
        """How far each later row lies beyond the last of the past rows, in the time's units."""
        return self.later.table[self.forecast.time] - self.forecast.end


def blank_stray_times(task: Task, time: int) -> Task:
    """Set to NaN the values of the `time` feature that lie outside the training period.

    A mistyped year, or an open end such as 9999-12-31, must not pass for the end of training. If
    there are such strays, the period also becomes the feature's range in the schema.
    """
    sample, times = task.sample, task.sample.table[time]
    first, last = training_period(times[sample.used])
    strays = (times < first) | (times > last)
    if not strays[sample.used].any() or sample.schema.ranges is None:
        return task
    table, ranges = sample.table.copy(), sample.schema.ranges.copy()
    table[time, strays], ranges[time] = np.nan, (first, last)
    schema = replace(sample.schema, ranges=ranges)
    return replace(task, sample=replace(sample, schema=schema, table=table))


def choose_origins(task: Task, rng: np.random.Generator) -> list[TimeSplit]:
    """Split the rows at each of `_ORIGINS` that leaves enough rows on both sides. If the rows come
    in groups, no group has rows on both sides."""
    sample, groups, time = task.sample, task.sample.groups, task.sample.schema.time_feature
    times = sample.table[time]
    rows = sample.used[~np.isnan(times[sample.used])]
    last_but_one = np.unique(times[rows])[-2]  # The latest origin that leaves some later rows.
    origins = []
    for end in np.unique(np.quantile(times[rows], _ORIGINS, method="lower").clip(max=last_but_one)):
        past, later = rows[times[rows] <= end], rows[times[rows] > end]
        if groups is not None:
            # Of the groups that span the origin, some keep only their later rows, and the rest only
            # their past rows.
            past = past[~np.isin(groups[past], _held_out_groups(groups[past], groups[later], rng))]
            later = later[~np.isin(groups[later], groups[past])]
        n_units = len(past if groups is None else np.unique(groups[past]))
        if len(past) >= _FEWEST_PAST and len(later) >= _FEWEST_LATER and n_units > 1:
            weighted = WeightedRows(later, sample.row_weights[later])
            origins.append(TimeSplit(past, subsample(sample, weighted, ENOUGH_ROWS, rng)))
    return origins


@np.errstate(all="ignore")
def run_trial(
    trials: Sequence[Trial], index: int, members: Sequence[Candidate], seed: int, deadline: Deadline
) -> tuple[np.ndarray, BaseMember] | None:
    """Train the members on the past of `trials[index]`, and predict that trial's later rows.

    Returns the outputs and a fallback fitted to the past, or None if time runs out or a member
    fails. The outputs are (members, 2, outputs, rows): with a damping of 0, and then of 1.
    """
    past, later, forecast, given = trials[index]
    rng = np.random.default_rng([seed, len(past.sample)])
    # There is a single fold, number 0. The trend is fitted anew, to the past alone.
    folds = random_folds(past.sample, past.sample.used, past.sample.groups, _HELD_OUT, rng)
    data = CVData.of(past, folds, rng, fit_trend(past.sample)).for_externals(past)
    outputs = []
    for candidate in members:
        if deadline() or not data.transforms.n_varying():
            return None
        external = isinstance(candidate.learner, ExternalLearner)
        try:
            model = candidate.learner.fit(data.with_features(candidate.evolved), 0, rng, deadline)
            predict = candidate.member(data, 0, model)
            # `damp` moves the later rows back to the end of the past, which is a damping of 1. An
            # external estimator reads the user's X, which cannot be damped.
            tables = (given, given) if external else (later.table, forecast.damp(later.table))
            outputs.append(list(map(predict, tables)))
        except ValueError:
            # An external estimator may refuse a part of the table, such as one with a single class.
            if not external:
                raise
            return None
    return (np.array(outputs), fit_fallback(past, rng)) if np.isfinite(outputs).all() else None


def fit_fallback(task: Task, rng: np.random.Generator) -> BaseMember:
    """Fit a linear model that ignores the time feature, on all the task's rows."""
    table = task.sample.table.copy()
    table[task.sample.schema.time_feature] = 0.0  # A constant feature gives no input.
    task, rows = replace(task, sample=replace(task.sample, table=table)), task.sample.used
    data = CVData.of(task, [Fold(rows, rows)], rng, fit_trend(task.sample))
    learner = linear_learner(data)
    return learner.finished(data, 0, learner.fit(data, 0, rng, Deadline())).pruned()


def _held_out_groups(past: np.ndarray, later: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The groups to drop from the past: every third of the groups that span the origin.

    `past` and `later` have each row's group. Groups are counted off in order of size, so that the
    seed does not decide whether enough rows are left.
    """
    both = rng.permutation(np.intersect1d(past, later))
    # The most later rows come first, then the fewest past rows; ties stay in random order.
    order = np.lexsort((np.bincount(past)[both], -np.bincount(later)[both]))
    return both[order[::3]]
