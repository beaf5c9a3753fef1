"""The last steps of a fit: building the `Result`, and preparing the model for extrapolation.

Prediction intervals are made to widen for what a row leaves unknown. If the rows have a time, the
model also gets a *forecast* for later rows, which the trials of `backtests.py` tune. Its *damping*
runs from 0 (a trend goes on) to 1 (the last level of y holds). Its *fallback* is a linear model
that ignores the time, and takes a share of the prediction.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from evoens.data.folds import WeightedRows
from evoens.data.levels import MIN_ROWS
from evoens.data.sample import Sample
from evoens.losses import SquaredError
from evoens.model.forecast import DampedForecast
from evoens.model.interface import BaseMember
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.nearest import Nearest
from evoens.model.results import Backtest, Result
from evoens.runtime.run import Run
from evoens.stacking.backtests import (
    TimeSplit,
    Trial,
    blank_stray_times,
    choose_origins,
    fit_fallback,
    run_trial,
)
from evoens.stacking.crossfit import Candidate
from evoens.stacking.cvdata import CVData
from evoens.stacking.intervals import calibrate_intervals
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.transforms.text import rescore_text
from evoens.stacking.transforms.trend import may_trend
from evoens.stacking.widening import add_drift, fit_widening

_LAG = 0.25  # A feature keeps step with the time if it gains or loses less than this per unit.
_HOLD_ODDS = 15.0  # The prior odds that y holds its last level: real trends seldom last.
_EVIDENCE = 6  # A damping with half the error gets 2 ** 6 times the odds.
_RAMP = 0.05  # The fallback fades in over this share of the training period.
_SHARES = np.linspace(0, 1 / 3, 6)  # The fallback's possible shares. Two trials justify no more.
_BINS, _BIN_ROWS = 12, 20  # The most points in a backtest's plot, and the rows for each point.


def ensemble_fields(
    task: Task,
    data: CVData,
    members: Sequence[BaseMember],
    combiner: Mix | Nearest,
    outputs: np.ndarray,
    rivals: Mapping[str, float],
) -> dict[str, Any]:
    """The fields of a `Result` that follow from the ensemble's `outputs` for `data.oof_rows`.

    `rivals` has the errors of other models, by name, to report beside the ensemble's error.
    """
    errors = {"ensemble": data.error(outputs), **rivals}
    # `data.unseen` marks the out-of-fold rows that their fold did not also train on. The final
    # target clips predictions at 0, if y is never negative and the `outputs` sometimes are.
    target, unseen_outputs = data.final_target(outputs), outputs[:, data.unseen]
    unseen = WeightedRows(*(part[data.unseen] for part in data.oof_rows))
    intervals = calibrate_intervals(data.sample, unseen, unseen_outputs)
    model = Model(task.sample.schema, target, tuple(members), combiner, data.loss_name, intervals)
    model = replace(model, imputer=task.imputer)
    # Each of the user's rows gets the mean over the folds that held it out, or else NaN.
    length = len(task.sample) + 1  # The extra entry is for dropped rows, whose position is -1.
    sums = np.array([np.bincount(unseen.rows, output, length) for output in unseen_outputs])
    counts = np.bincount(unseen.rows, minlength=length)
    means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
    return {
        "model": model,
        "discounted": task.discounted,
        "losses": {name: data.loss.reported(error) for name, error in errors.items()},
        "oof_prediction": target.decode(means[:, task.positions]),
    }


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
    outputs for `data.oof_rows`. Only a model that `may_grow` in size gets a fallback.

    `schema.order` is the user's column that orders the rows in time, and `time` is its feature.
    """
    if (time := task.sample.schema.time_feature) is not None:
        task = blank_stray_times(task, time)  # A mistyped year must not pass for the last time.
    model, sample = replace(result.model, schema=task.sample.schema), task.sample
    if model.intervals and sample.varies.any() and sample.targets.any():
        unseen = data.unseen if data.unseen.any() else slice(None)
        rows, row_weights = (part[unseen] for part in data.oof_rows)
        held_out = replace(data.sample.take(rows), row_weights=row_weights)
        importances = result.columns.importances
        if importances is None:
            importances = np.full(sample.schema.n_columns, 1 / sample.schema.n_columns)
        widening = fit_widening(model, task, importances, held_out, outputs[:, unseen])
        model = replace(model, intervals=replace(model.intervals, widening=widening))
    result = replace(result, model=model)
    if sample.schema.order is None:
        return result
    if time is None or not sample.varies[time]:
        return replace(result, why_no_backtest="the time never varies")
    if not (origins := choose_origins(task, np.random.default_rng(data.seed))):
        reason = "too few rows or groups lie before and after any one time"
        return replace(result, why_no_backtest=reason)

    # 1. Run the backtests. An origin splits the rows into past and later ones, and its trial
    # retrains the members on the past. `by_member` is (members, 2, outputs, later rows): undamped,
    # and fully damped. Weighting it by the members' shares gives the ensemble's two forecasts.
    start, end = (float(ends[time, 0]) for ends in sample.known_ranges)
    forecast = DampedForecast(time, end, _find_clocks(sample, time), _RAMP * (end - start))
    trials = [_trial(task, data, one, forecast, run) for one in origins if not run.deadline()]
    untrained = [Candidate(one.learner.anew(), evolved=one.evolved) for one in members]
    jobs = [(index, untrained, data.seed, run.deadline) for index in range(len(trials))]
    done = {}
    run.begin("backtests", len(jobs))
    for index, outcome in run.map(run_trial, trials, jobs):
        if outcome is not None:
            by_member, past_fallback = outcome
            going_on, holding = np.tensordot(model.shares, by_member, 1)
            done[index] = trials[index], going_on, holding, past_fallback
        run.step()
    if run.deadline():  # Calling a deadline tells whether it has passed.
        reason = "the fit was stopped or ran out of max_time"
        return replace(result, cut_short=True, why_no_backtest=reason)
    if not done:
        reason = "a member failed, or no column varied, on the earlier rows alone"
        return replace(result, why_no_backtest=reason)
    kept, undamped, damped, fallbacks = zip(*(done[index] for index in sorted(done)))

    # A loss with a log link is nearly infinite for a forecast near 0, and would reward any rise.
    judge = replace(data, loss=SquaredError()) if data.loss.link.name == "log" else data

    def log_ratio(new: Sequence[np.ndarray], old: Sequence[np.ndarray]) -> float:
        """The log of the trials' mean ratio of errors, for two sets of forecasts. In a mean of
        ratios, a gain in one trial cannot hide a failure in another. The 1e-12 avoids 0 / 0."""
        errors = [[_error(judge, *pair) + 1e-12 for pair in zip(kept, side)] for side in (new, old)]
        return float(np.log(np.divide(errors[0], errors[1]).mean()))

    # 2. The damping is the probability that holding the last level beats going on with the trend.
    damping = float(expit(np.log(_HOLD_ODDS) + _EVIDENCE * log_ratio(undamped, damped)))
    plain = [trend + damping * (level - trend) for trend, level in zip(undamped, damped)]

    # 3. Choose the fallback's share, with a penalty on large shares. A model that must be monotone
    # in time (see `signs`) gets no fallback: fading one in could reverse the prediction's trend.
    def mixed(share: float) -> list[np.ndarray]:
        return [
            replace(trial.forecast, fallback=fallback, share=share).mix(one, trial.later.table)
            for trial, fallback, one in zip(kept, fallbacks, plain)
        ]

    shares = _SHARES if may_grow and not sample.schema.signs[time] else [0.0]
    share = float(min(shares, key=lambda share: log_ratio(mixed(share), plain) + share**2 / 2))
    fallback = fit_fallback(task, np.random.default_rng(data.seed)) if share else None
    forecast = replace(forecast, damping=damping, fallback=fallback, share=share)
    model, forecasts = replace(model, forecast=forecast), mixed(share)

    # 4. Intervals widen with the horizon.
    if model.intervals:
        model = replace(model, intervals=add_drift(model.intervals, kept, forecasts))
    return replace(result, model=model, backtest=_backtest_report(data, outputs, kept, forecasts))


def _trial(task: Task, data: CVData, split: TimeSplit, forecast: DampedForecast, run: Run) -> Trial:
    """The backtest at one origin. Text scores are learned anew from the past rows alone."""
    task, (rows, row_weights) = rescore_text(task, split.past, run.deadline), split.later
    past, later = task.of_rows(split.past), task.sample.take(rows)
    forecast = replace(forecast, end=float(past.sample.table[forecast.time].max()))
    later = replace(later, row_weights=row_weights)
    if data.given is None:  # Only external estimators need the user's table on a worker.
        return Trial(replace(past, given=FitArguments(None, None)), later, forecast, None)
    return Trial(past, later, forecast, data.given_rows(rows))


@np.errstate(all="ignore")
def _find_clocks(sample: Sample, time: int) -> np.ndarray:
    """Mark the *clocks* with 1, as (features, 1): the time, and features that keep step with it.

    To hold the last level, the forecast winds a later row's clocks back towards the end of
    training. Winding a second date back too keeps the gap between the two dates. A clock has a
    slope of about 1 against the time, in the median over pairs of rows that lie far apart.
    """
    clocks, table = np.zeros((len(sample.table), 1)), sample.table[:, sample.some()]
    # If predictions must be monotone in time, winding other features back could break that.
    for feature in [] if sample.schema.signs[time] else range(len(table)):
        # `known` is (2, rows): the time and the feature, where both are present, sorted by time.
        known = table[[time, feature]][:, ~np.isnan(table[time] + table[feature])]
        known, half = known[:, known[0].argsort()], known.shape[1] // 2
        steps, moves = known[:, half : 2 * half] - known[:, :half]
        slopes = moves[steps > 0] / steps[steps > 0]
        # A median needs as many pairs as a bin needs rows. Categories and seasons cannot trend.
        if len(slopes) >= _BIN_ROWS and may_trend(sample.schema, feature):
            clocks[feature] = np.median(abs(slopes - 1)) < _LAG
    clocks[time] = 1.0
    return clocks


def _error(
    data: CVData, trial: Trial, outputs: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> float:
    """The error of `outputs` on the trial's later rows, or on a selection of `rows` among them."""
    errors = data.loss.error(outputs[:, rows], trial.later.targets[:, rows])
    return data.joint_error(np.average(errors, 1, trial.later.row_weights[rows]))


def _backtest_report(
    data: CVData, oof_outputs: np.ndarray, trials: Sequence[Trial], forecasts: Sequence[np.ndarray]
) -> Backtest:
    """What `backtest_` shows, from the out-of-fold outputs and from each trial's forecasts."""
    reported, points = data.loss.reported, []
    for trial, outputs in zip(trials, forecasts):
        # A horizon is how far a row lies past the origin. The rows are binned by it, and each bin
        # gives a point: the origin, the bin's mean time, and its loss.
        horizons, end = trial.horizons, trial.forecast.end
        n_bins = int(np.clip(len(horizons) // _BIN_ROWS, 1, _BINS))
        bins = np.quantile(horizons, np.arange(1, n_bins) / n_bins).searchsorted(horizons)
        for rows in (bins == k for k in np.flatnonzero(np.bincount(bins) >= MIN_ROWS)):
            loss = reported(_error(data, trial, outputs, rows))
            points.append((end, end + horizons[rows].mean(), loss))
    later = float(np.mean([_error(data, *pair) for pair in zip(trials, forecasts)]))
    return Backtest(reported(later), reported(data.error(oof_outputs)), *np.array(points).T.copy())
