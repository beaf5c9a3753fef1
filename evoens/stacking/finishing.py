"""The last steps of a fit: the report on out-of-fold rows, and preparing for later rows.

Intervals learn to widen beyond each column's range. If the rows have a time, backtests also decide
how far a trend goes on, and measure how fast the error grows with the horizon.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from evoens.data.folds import WeightedRows
from evoens.data.levels import MIN_ROWS
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.model.forecast import DampedForecast
from evoens.model.interface import BaseMember
from evoens.model.intervals import ResidualQuantiles
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.nearest import Nearest
from evoens.model.results import Backtest, Result
from evoens.runtime.run import Run
from evoens.stacking.backtests import (
    Origin,
    Trial,
    blank_stray_times,
    fit_fallback,
    origins,
    run_trial,
)
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.intervals import calibrate_intervals, widening, with_drift
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.transforms.text import rescore_text
from evoens.stacking.transforms.trend import may_trend

_UNSTEADY = (0.1, 0.3)  # Scatter of a feature's rate, over the rate: from a clock to no clock.
_HOLD_ODDS = 15.0  # Before any backtest. On real tables, a trend seldom outlasts its rows.
_EVIDENCE = 6  # A damping with half the error gets 2 ** 6 times the odds.
_RAMP = 0.05  # Of the training period. Just after that period, the members are still best.
_SHARES = np.linspace(0, 1 / 3, 6)  # Of the fallback. Two backtests cannot justify more.
_BINS, _BIN_ROWS = 12, 20  # The most points in a backtest's picture, and the rows of a point.


def ensemble_fields(
    task: Task,
    data: CVData,
    members: Sequence[BaseMember],
    combiner: Mix | Nearest,
    outputs: np.ndarray,
    rivals: Mapping[str, float],
) -> dict[str, Any]:
    """The fields of an `Result` that follow from the ensemble's `outputs` for `oof_rows`.

    `rivals` are the errors that its own is shown beside.
    """
    sample, errors = task.sample, {"ensemble": data.error(outputs), **rivals}
    parts = tuple(members), combiner, data.loss_name, _intervals(data, outputs)
    return {
        "model": Model(sample.schema, data.final_target(outputs), *parts),
        "discounted": task.discounted,
        "losses": {name: data.loss.reported(error) for name, error in errors.items()},
        "oof_prediction": _oof_prediction(task, data, outputs),
    }


def _intervals(data: CVData, outputs: np.ndarray) -> ResidualQuantiles | None:
    """For a regression, from those of `oof_rows` that were held out."""
    held_out = WeightedRows(*(part[data.unseen] for part in data.oof_rows))
    return calibrate_intervals(data.sample, held_out, outputs[:, data.unseen])


def _oof_prediction(task: Task, data: CVData, outputs: np.ndarray) -> np.ndarray:
    """For each of the user's rows, the mean over the folds that held it out; else NaN."""
    rows, length = data.oof_rows.rows[data.unseen], len(task.sample) + 1
    sums = np.array([np.bincount(rows, own, length) for own in outputs[:, data.unseen]])
    counts = np.bincount(rows, minlength=length)
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return data.final_target(outputs).decode(means[:, task.positions])


def extrapolate(
    result: Result,
    task: Task,
    data: CVData,
    members: Sequence[Candidate],
    outputs: np.ndarray,
    run: Run,
    may_grow: bool = True,
) -> Result:
    """The result with widening intervals, and with a forecast if backtests can be run.

    `members` has the candidate behind each member of the model, and `outputs` has the model's
    outputs for `data.oof_rows`. Only a model that `may_grow` can get a fallback.
    """
    task = blank_stray_times(task)
    model, sample = result.model, task.sample
    if model.intervals:
        wider = widening(sample, result.columns, outputs)
        model = replace(model, intervals=replace(model.intervals, widening=wider))
        result = replace(result, model=model)
    if sample.schema.order is None:
        return result
    if (time := sample.schema.time_feature) is None or not sample.varies[time]:
        return replace(result, why_no_backtest="the time never varies")
    if not (found := origins(task, np.random.default_rng(data.seed))):
        reason = "too few rows or groups lie before and after any one time"
        return replace(result, why_no_backtest=reason)

    # 1. Run the backtests.
    start, end = (float(ends[time, 0]) for ends in sample.known_ranges)
    forecast = DampedForecast(time, end, _rates(sample, time), _RAMP * (end - start))
    trials = [_trial(task, data, origin, forecast, run) for origin in found if not run.deadline()]
    anew = [Candidate(one.learner.anew(), evolved=one.evolved) for one in members]
    jobs = [(index, anew, data.seed, run.deadline) for index in range(len(trials))]
    done = {}
    run.begin("backtests", len(jobs))
    for index, outcome in run.map(run_trial, trials, jobs):
        if outcome is not None:
            done[index] = trials[index], np.tensordot(model.shares, outcome[0], 1), outcome[1]
        run.step()
    if run.deadline():
        reason = "the fit was stopped or ran out of max_time"
        return replace(result, cut_short=True, why_no_backtest=reason)
    if not done:
        return replace(result, why_no_backtest="a member failed when trained on earlier rows alone")
    kept, pairs, fallbacks = zip(*(done[index] for index in sorted(done)))

    def log_ratio(new: Sequence[np.ndarray], usual: Sequence[np.ndarray]) -> float:
        """By the mean of the ratios, a gain in one trial cannot hide a failure in the other."""
        errors = [[_error(data, *pair) + 1e-12 for pair in zip(kept, own)] for own in (new, usual)]
        return float(np.log(np.divide(errors[0], errors[1]).mean()))

    # 2. The damping is the probability that holding the last level beats going on with the trend.
    damping = float(expit(np.log(_HOLD_ODDS) + _EVIDENCE * log_ratio(*zip(*pairs))))
    own = [undamped + damping * (damped - undamped) for undamped, damped in pairs]

    # 3. The fallback gets the best share, at a cost that grows with the share. A share that changes
    # over time could turn a prediction that must be monotone in time.
    def mixed(share: float) -> list[np.ndarray]:
        return [
            replace(trial.forecast, fallback=fallback, share=share).mix(one, [], trial.later.table)
            for trial, fallback, one in zip(kept, fallbacks, own)
        ]

    shares = _SHARES if may_grow and not sample.schema.signs[time] else [0.0]
    share = float(min(shares, key=lambda share: log_ratio(mixed(share), own) + share**2 / 2))
    fallback = fit_fallback(task, np.random.default_rng(data.seed)) if share else None
    forecast = replace(forecast, damping=damping, fallback=fallback, share=share)
    model, forecasts = replace(model, forecast=forecast), mixed(share)

    # 4. Intervals widen with the horizon.
    if model.intervals:
        slope = damping * _time_slope(model, sample, forecast)
        model = replace(model, intervals=with_drift(model.intervals, kept, forecasts, slope))
    return replace(result, model=model, backtest=_report(data, outputs, kept, forecasts))


def _trial(task: Task, data: CVData, origin: Origin, forecast: DampedForecast, run: Run) -> Trial:
    task, (rows, row_weights) = rescore_text(task, origin.past, run.deadline), origin.later
    past, later = task.of_rows(origin.past), task.sample.take(rows)
    forecast = replace(forecast, end=float(past.sample.table[forecast.time].max()))
    later = replace(later, row_weights=row_weights)
    if data.given is None:  # Only external estimators need the user's table on a worker.
        return Trial(replace(past, given=FitArguments(None, None)), later, forecast, None)
    return Trial(past, later, forecast, data.given_rows(rows))


@np.errstate(all="ignore")
def _rates(sample: Sample, time: int) -> np.ndarray:
    """How far each feature moves per unit of time, as (features, 1); 0 unless it moves steadily.

    The rate is the median slope between pairs of rows that lie half of the rows apart in time
    (Theil's incomplete method), which a few mistyped dates do not sway.
    """
    rates, table = np.zeros((len(sample.table), 1)), sample.table[:, sample.some()]
    # Moving another feature as the time rises could turn a prediction that is monotone in time.
    for feature in () if sample.schema.signs[time] else range(len(table)):
        known = table[[time, feature]][:, ~np.isnan(table[time] + table[feature])]
        known, half = known[:, known[0].argsort()], known.shape[1] // 2
        steps, moves = known[:, half : 2 * half] - known[:, :half]
        slopes = moves[steps > 0] / steps[steps > 0]
        if len(slopes) >= _BIN_ROWS and may_trend(sample.schema, feature):
            rate = np.median(slopes)
            scatter = np.median(abs(slopes - rate)) / abs(rate)
            rate = 1.0 if abs(rate - 1) <= scatter else rate  # A second date keeps step exactly.
            rates[feature] = np.nan_to_num(rate * np.interp(scatter, _UNSTEADY, [1, 0]))
    rates[time] = 1.0
    return rates


def _time_slope(model: Model, sample: Sample, forecast: DampedForecast) -> float:
    """The root-mean-square change of the outputs per unit of time, apart from seasons."""
    table = sample.table[:, sample.some(ENOUGH_ROWS // 5)]
    times = table[forecast.time]
    steps = np.nan_to_num(np.random.default_rng(0).permutation(times) - times)
    moved = table + forecast.rates * steps
    change = sum(
        share * (member(moved) - member(table))
        for member, share in zip(model.members, model.shares)
        if not member.is_external
    )
    return float(np.sqrt(np.mean(change**2) / (np.mean(steps**2) + 1e-300)))


def _error(
    data: CVData, trial: Trial, outputs: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> float:
    """The error of `outputs` on the trial's later rows, or on some of those `rows`."""
    errors = data.loss.error(outputs[:, rows], trial.later.targets[:, rows])
    return data.joint_error(np.average(errors, 1, trial.later.row_weights[rows]))


def _report(
    data: CVData, shuffled: np.ndarray, trials: Sequence[Trial], forecasts: Sequence[np.ndarray]
) -> Backtest:
    """What `backtest_` shows, from the out-of-fold outputs and from each trial's forecasts."""
    reported, points = data.loss.reported, []
    for trial, outputs in zip(trials, forecasts):
        horizons, end = trial.horizons, trial.forecast.end
        n_bins = int(np.clip(len(horizons) // _BIN_ROWS, 1, _BINS))
        bins = np.quantile(horizons, np.arange(1, n_bins) / n_bins).searchsorted(horizons)
        for rows in (bins == k for k in np.flatnonzero(np.bincount(bins) >= MIN_ROWS)):
            loss = reported(_error(data, trial, outputs, rows))
            points.append((end, end + horizons[rows].mean(), loss))
    later = float(np.mean([_error(data, *pair) for pair in zip(trials, forecasts)]))
    return Backtest(reported(later), reported(data.error(shuffled)), *np.array(points).T.copy())
