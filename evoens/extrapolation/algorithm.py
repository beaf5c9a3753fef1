"""The last step of every fit. Intervals learn to widen, and backtests decide how later rows are
treated: how far trends go on, which members to trust, and how fast the error grows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import softmax

from evoens.data.sample import Sample
from evoens.data.spellings import MIN_ROWS
from evoens.extrapolation.backtests import Entrant, Trial, origins, trained, without_stray_times
from evoens.extrapolation.widening import widening, with_drift
from evoens.learners.constant import ConstantLearner
from evoens.learners.lm import linear
from evoens.model.forecast import Forecast
from evoens.model.model import Model
from evoens.model.results import Backtest, Result
from evoens.runtime.run import Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.selection import greedy_selection
from evoens.stacking.task import Task
from evoens.text.algorithm import rescored

_RAMP = 0.05  # Of the training period. Just after it, the model's own combination is still best.
_CLOCKLIKE = (0.5, 0.9)  # Correlations with time, from a feature that is never damped to a clock.
_LAG = 0.25  # Of the time's advance: a feature that gains or loses less keeps step with it.
_ROWS = 2000  # Enough for a correlation.
_SLOPE_ROWS = 400  # They give a slope within a tenth.
_ODDS = (1.0, 0.15, 0.15)  # Of the kinds of damping. On real tables, trends seldom go on.
_EVIDENCE = 6  # A kind with half the error has 2 ** 6 times the odds.
_PRIOR = 0.5  # What a squared change of the weights costs, in the logarithm of the error.
_ROUNDS = 16  # Of greedy selection. Backtests cannot tell finer weights apart.
_BINS, _BIN_ROWS = 12, 20  # Of a backtest's picture.

Fitted = TypeVar("Fitted", bound=Result)


class Search(NamedTuple):
    """What a fit has found: the learner of each member, and the model's `outputs` for `oof_rows`.

    With a `timeless` learner, further members may join for later rows.
    """

    data: CVData
    learners: Sequence[Learner]
    outputs: np.ndarray
    timeless: Learner | None


class Clocks(NamedTuple):
    """The features that move with time. `followers` keep step with it, as a second date does.

    For each other feature, `likeness` says from 0 to 1 how far it is a measure of time, as a price
    index is.
    """

    likeness: np.ndarray
    followers: np.ndarray


def extrapolating(result: Fitted, search: Search, task: Task, run: Run) -> Fitted:
    """The whole step. Without a time column, or the rows or the time to backtest, there is no
    forecast, and time counts as any other column."""
    task = without_stray_times(task)
    model, data, sample = result.model, search.data, task.sample
    if intervals := model.intervals:
        wider = widening(sample, result.columns, search.outputs)
        intervals = replace(intervals, widening=wider)
        result = replace(result, model=replace(model, intervals=intervals))
    if sample.schema.order is None:
        return result
    if (time := sample.schema.time_feature) is None or not sample.varies[time]:
        return replace(result, why_no_backtest="the time never varies")
    if not (found := origins(task, np.random.default_rng(data.seed))):
        reason = "too few rows or groups lie before and after any one time"
        return replace(result, why_no_backtest=reason)
    if run.deadline():
        return _cut_short(result)

    # 1. Backtest the members, and their rivals.
    entrants = [Entrant(str(k), learner.anew()) for k, learner in enumerate(search.learners)]
    further = _further(data, search.timeless)
    tasks = [rescored(task, origin.past, run.deadline) for origin in found]
    pasts = [own.of_rows(origin.past) for own, origin in zip(tasks, found)]
    teams = trained(run, data, pasts, entrants + further)
    if run.deadline():
        return _cut_short(result)
    trials = [
        Trial(data, own, past.sample, origin.later, team)
        for own, past, origin, team in zip(tasks, pasts, found, teams)
    ]
    clocks, prior = _clocks(sample, time), np.append(model.shares, np.zeros(len(further)))
    by_kind = [_outputs_by_kind(trial, clocks, len(entrants)) for trial in trials]
    sound = [np.isfinite(outputs).all() for outputs in by_kind]
    if not any(sound):
        return replace(result, why_no_backtest="a member failed when trained on earlier rows alone")
    trials, by_kind = list(compress(trials, sound)), list(compress(by_kind, sound))

    # 2. Choose the damping, and then the weights.
    kinds = _likeliest(trials, [np.tensordot(prior, own, (0, 1)) for own in by_kind])
    by_member = [_ramped(*pair, clocks, kinds, prior) for pair in zip(trials, by_kind)]
    # Weights that change over time could turn a prediction that must be monotone in it.
    weights = prior if sample.schema.signs[time] else _chosen(trials, by_member, prior)
    outputs = [np.tensordot(weights, own, 1) for own in by_member]

    # 3. Train the rivals that have earned a weight, and widen the intervals.
    own_weights, others = np.split(weights, [len(entrants)])
    earned = [entrant for entrant, weight in zip(further, others) if weight]
    [members] = trained(run, data, [task.of_rows(sample.used)], earned)
    if run.deadline():
        return _cut_short(result)
    forecast = replace(
        _damping(sample.known_ranges, time, clocks, kinds),
        members=tuple(members),
        weights=np.append(own_weights, others[others > 0]),
    )
    if intervals:
        unconfirmed = (1 - kinds[-1]) * _time_slope(model, sample, clocks.followers)
        intervals = with_drift(intervals, trials, outputs, unconfirmed)
    model = replace(model, forecast=forecast, intervals=intervals)
    return replace(result, model=model, backtest=_record(search, trials, outputs))


def _cut_short(result: Fitted) -> Fitted:
    reason = "the fit was stopped or ran out of max_time"
    return replace(result, cut_short=True, why_no_backtest=reason)


def _further(data: CVData, timeless: Learner | None) -> list[Entrant]:
    """Rivals for the model's own members.

    Those members see the time, so they take a later row's level from the most recent rows. For a
    timeless rival, old rows count as much as recent ones. A linear one carries any drift on. With
    the base rates, probabilities become less sure.
    """
    further = [Entrant("base rates", ConstantLearner())] if data.sample.classify else []
    if timeless is not None:
        further += [Entrant("timeless", timeless.anew(), True), Entrant("linear", linear(data))]
    return further


def _damping(
    ranges: tuple[np.ndarray, np.ndarray], time: int, clocks: Clocks, kinds: np.ndarray
) -> Forecast:
    """A forecast without members yet, whose damping is a mix of three `kinds`: all `clocks` hold
    their last level; only time and its followers do; or all trends go on."""
    all_hold, time_holds, _ = kinds
    damping = all_hold * clocks.likeness
    damping[time] += time_holds * clocks.likeness[time]
    start, end = (float(ends[time, 0]) for ends in ranges)
    low, high = (np.where(damping > 0, ends, 0.0) for ends in ranges)
    return Forecast(
        time, end, _RAMP * (end - start) or 1e-300, low, high, damping, clocks.followers
    )


def _clocks(sample: Sample, time: int) -> Clocks:
    deviations = sample.deviations(_ROWS)
    unit = deviations / (np.linalg.norm(deviations, axis=1, keepdims=True) + 1e-300)
    numbers = np.array([levels is None for levels in sample.schema.levels])
    likeness = numbers * np.interp(abs(unit @ unit[time]), _CLOCKLIKE, [0, 1])
    follows = numbers & _keep_step(sample.table[:, sample.some(_ROWS)], time)
    follows[time] = False
    # A follower falls as the time rises, which could turn a prediction that is monotone in time.
    follows &= not sample.schema.signs[time]
    return Clocks((likeness * ~follows)[:, None], np.flatnonzero(follows))


@np.errstate(all="ignore")
def _keep_step(table: np.ndarray, time: int) -> np.ndarray:
    """Whether each feature's gap to the time is clearly the same in its early and its late rows.

    Medians judge that, so that a few mistyped dates do not.
    """
    gaps = np.ma.masked_invalid(table - table[time])
    times = np.ma.array(np.broadcast_to(table[time], table.shape), mask=gaps.mask)
    late = (times > times.mean(axis=1, keepdims=True)).filled(False)

    def advance(values: np.ndarray) -> np.ndarray:
        first, second = (np.ma.median(np.ma.masked_where(m, values), axis=1) for m in (late, ~late))
        return np.asarray((second - first).filled(np.nan))

    spread = np.ma.median(abs(gaps - np.ma.median(gaps, axis=1, keepdims=True)), axis=1)
    doubt = 8 * spread.filled(np.nan) / np.sqrt(gaps.count(axis=1))  # Two standard errors.
    return np.asarray(abs(advance(gaps)) + doubt < _LAG * advance(times))


def _time_slope(model: Model, sample: Sample, followers: np.ndarray) -> float:
    """The spread of the outputs that time causes, apart from its cycles, over that of time."""
    time, table = sample.schema.time_feature, sample.table[:, sample.some(_SLOPE_ROWS)]
    shuffled = table.copy()
    shuffled[time] = np.random.default_rng(0).permutation(table[time])
    steps = np.nan_to_num(shuffled[time] - table[time])
    shuffled[followers] += steps
    change = np.zeros(table.shape[1])
    for member, share in zip(model.members, model.shares):
        if not member.is_external:
            change = change + share * (member.outputs(shuffled) - member.outputs(table))
    return float(np.sqrt(np.mean(change**2) / (np.mean(steps**2) + 1e-300)))


def _outputs_by_kind(trial: Trial, clocks: Clocks, n_own: int) -> np.ndarray:
    """As (kinds of damping, members, outputs, rows). Only a model's own members are damped."""
    further = [trial.outputs(member, trial.table) for member in trial.members[n_own:]]
    tables = [
        _damping(trial.past.ranges, trial.time, clocks, kind).damped(trial.table)
        for kind in np.eye(3)
    ]
    own = trial.members[:n_own]
    return np.array(
        [[trial.outputs(member, table) for member in own] + further for table in tables]
    )


def _ramped(
    trial: Trial, by_kind: np.ndarray, clocks: Clocks, kinds: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """For each member, the outputs of a forecast in which it alone takes over from the `prior`."""
    members = np.tensordot(kinds, by_kind, 1)
    combined = np.tensordot(prior, members, 1)
    forecast = _damping(trial.past.ranges, trial.time, clocks, kinds)
    return combined + forecast.lateness(trial.table) * (members - combined)


def _likeliest(trials: Sequence[Trial], stacks: Sequence[np.ndarray]) -> np.ndarray:
    """The probability of each kind of damping, from each trial's stack of their outputs."""
    errors = [_errors(trials, stacks, kind) for kind in np.eye(3)]
    return softmax(np.log(_ODDS) - _EVIDENCE * np.array([_loss(own, errors[0]) for own in errors]))


def _chosen(trials: Sequence[Trial], stacks: Sequence[np.ndarray], prior: np.ndarray) -> np.ndarray:
    """Weights for each trial's stack of outputs. They leave the `prior` as far as errors fall."""
    usual = _errors(trials, stacks, prior)

    def cost(weights: np.ndarray) -> float:
        change = ((weights - prior) ** 2).sum()
        return _loss(_errors(trials, stacks, weights), usual) + _PRIOR * change

    weights, lowest = greedy_selection(lambda mixes: map(cost, mixes), len(prior), _ROUNDS)
    return weights if lowest < 0 else prior


def _errors(
    trials: Sequence[Trial], stacks: Sequence[np.ndarray], weights: np.ndarray
) -> np.ndarray:
    mixes = (np.tensordot(weights, stack, 1) for stack in stacks)
    return np.array([trial.error(outputs) for trial, outputs in zip(trials, mixes)]) + 1e-12


def _loss(errors: np.ndarray, usual: np.ndarray) -> float:
    """By the mean of the ratios, a gain in one trial cannot make up for a failure in the other."""
    return float(np.log(np.mean(errors / usual)))


def _record(search: Search, trials: Sequence[Trial], outputs: Sequence[np.ndarray]) -> Backtest:
    reported, points = search.data.loss.reported, []
    for trial, own in zip(trials, outputs):
        n_bins = int(np.clip(len(trial.horizons) // _BIN_ROWS, 1, _BINS))
        edges = np.quantile(trial.horizons, np.arange(1, n_bins) / n_bins)
        bins = edges.searchsorted(trial.horizons)
        for rows in (bins == k for k in np.flatnonzero(np.bincount(bins) >= MIN_ROWS)):
            time = trial.end + trial.horizons[rows].mean()
            points.append((trial.end, time, reported(trial.error(own, rows))))
    later = float(np.mean([trial.error(own) for trial, own in zip(trials, outputs)]))
    shuffled = search.data.error(search.outputs)
    return Backtest(reported(later), reported(shuffled), *np.array(points).T.copy())
