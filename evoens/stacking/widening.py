"""Fitting how intervals widen for what a model does not know of a row.

- Beyond a column's range, its effect may stop, go on or double. So the error is the effect's usual
  slope times the distance, and over each further range the slope may change by as much again.
- Where no training row lies, the model's networks disagree.
- A blank cell costs what it costs held-out rows in which it is blanked.
- On later rows the error drifts, at the rate that backtests have shown. A `Trial` is one backtest:
  trained on `past` rows, it predicts `later` ones, `horizons` further on.

A *half-width* is half the distance between the `ENDS` of the 90 % interval, in standardised y.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.model.intervals import ENDS, HALF_WIDTH, BlankCosts, ResidualQuantiles, Widening
from evoens.model.model import Model
from evoens.stacking.backtests import Trial
from evoens.stacking.task import Task

# A line whose standard deviation over an evenly filled range is 1 rises by the root of 12.
_RISE = 12**0.5
_BENDING = 2.0  # An effect's slope is taken to settle this many ranges out.
_ROWS = 250  # The held-out rows that are blanked. They fix a coverage to about 2 %.
_MEASURED = 12  # So many columns are blanked. Each of the others costs as much as the last three.
_DISTRUST = (2 * HALF_WIDTH) ** 2  # Networks share errors, so the real one is twice their spread.
_USUAL = 0.85  # The share of the training rows whose disagreement does not widen their intervals.


def fit_widening(
    model: Model,
    task: Task,
    importances: np.ndarray,
    held_out: Sample,
    outputs: np.ndarray,
) -> Widening:
    """The widening of a `model` that gave these out-of-fold `outputs` for the `held_out` rows."""
    # Each column is represented by its first feature: a date by its time, and not its season.
    sample = task.sample
    columns, features = np.unique(sample.schema.sources, return_index=True)
    columns, features = columns[sample.varies[features]], features[sample.varies[features]]
    shares = importances[columns, None]

    # A column without importance may still have an effect that so few rows could not show.
    total = sample.targets[:, sample.used].var(axis=1).mean()
    explained = min(outputs.var(axis=1).mean(), total)
    variances = shares * explained + (total - explained) / max(len(sample.used), len(features))
    effects = HALF_WIDTH * np.sqrt(variances)

    leading = np.argsort(-importances[columns], kind="stable")[:_MEASURED]
    distrust, usual, measured = _blank_trials(model, held_out, outputs, features[leading], task)
    costs = measured[:, -3:].mean(axis=1, keepdims=True).repeat(len(features), axis=1)
    costs[:, leading] = measured
    # The user's estimators are not run again, so a blank may cost their share of the whole effect.
    unmeasured = model.shares @ [member.is_external for member in model.members]
    costs += unmeasured * effects.T**2
    blanks = BlankCosts(features, costs, _basis_effects(model, held_out, outputs))
    low, high = (ends[features] for ends in sample.known_ranges)
    lowest, highest = (ends[features] for ends in sample.ranges)  # Without any earlier fit's rows.
    widening = Widening(features, low, high, low, highest - lowest, _RISE * effects, _units(sample))
    return replace(widening, bending=_BENDING, distrust=distrust, usual=usual, blank_costs=blanks)


def _blank_trials(
    model: Model, held_out: Sample, outputs: np.ndarray, features: np.ndarray, task: Task
) -> tuple[float, np.ndarray, np.ndarray]:
    """Predict some held-out rows as they are, and then with the column of each feature blank.
    Returns the widening's `distrust` and `usual`, and the blanks' costs (outputs, features)."""
    # `picks` is (trials, rows). A telling absence is tried on the rows that really have it.
    rows, sources = held_out.some(_ROWS), held_out.schema.sources
    real = [np.flatnonzero(np.isnan(held_out.table[f]) & (f in task.telling)) for f in features]
    picks = np.array([rows, *(np.resize(own, len(rows)) if len(own) else rows for own in real)])
    trials, outputs = held_out.take(picks.ravel()), outputs[:, picks.ravel()]
    is_blanked = sources[:, None] == np.append(-1, sources[features]).repeat(len(rows))
    trials = replace(trials, table=model.fill(np.where(is_blanked, np.nan, trials.table)))

    # The whole model has trained on these rows, so only its change is added to the honest outputs.
    # A row that really has the blank is not one of `rows`, and its honest output needs no change.
    predicted, disagreement = model.run(trials.table, dict.fromkeys(model.externals, outputs), True)
    change = (predicted - np.tile(predicted[:, : len(rows)], len(picks))) * (picks == rows).ravel()
    assert model.intervals is not None
    shortfalls, squares = _shortfalls(model.intervals, trials, outputs + change)
    usual = np.quantile((disagreement / squares)[:, : len(rows)], _USUAL, axis=1, keepdims=True)
    distrust = _DISTRUST if np.any(disagreement) else 0.0
    shortfalls -= distrust * np.maximum(disagreement - usual * squares, 0)
    needed = _least_to_cover(shortfalls.reshape(-1, *picks.shape), held_out.row_weights[picks])
    return distrust, usual, (needed[:, 1:] - needed[:, :1]).clip(0)


def _basis_effects(model: Model, held_out: Sample, outputs: np.ndarray) -> np.ndarray | None:
    """The outputs' ridge coefficients on the imputer's basis functions, in half-widths."""
    if model.imputer is None:
        return None
    z, y = model.imputer.basis(held_out.table[:, held_out.some()]), outputs[:, held_out.some()]
    moments = z @ (y - y.mean(axis=1, keepdims=True)).T
    return HALF_WIDTH * np.linalg.solve(z @ z.T + np.diag(z.var(axis=1) + 1e-9), moments).T


def add_drift(
    intervals: ResidualQuantiles, trials: Sequence[Trial], outputs: list[np.ndarray]
) -> ResidualQuantiles:
    """Widen the intervals over time, until they cover the backtests, whose forecasts are `outputs`.

    The *drift* is the rate at which the error's variance grows with the horizon, as in a random
    walk. It includes the error of all columns that leave their range with the time, such as a year.
    So these widen only beyond the distance that the backtests have tested. A trend that the model
    misses grows faster than a random walk, so the mean slope of the backtests' errors is added.
    """
    plain, time = intervals.widening, trials[0].forecast.time
    if plain is None or time not in plain.features:
        return intervals
    needed, slopes, low, high = [], [], plain.low, plain.high
    for trial, forecast in zip(trials, outputs, strict=True):
        horizons = trial.horizons
        shortfalls, squares = _shortfalls(intervals, trial.later, forecast)
        needed.append(shortfalls / squares / horizons)
        slopes.append((trial.later.targets - forecast) @ horizons / (horizons @ horizons))
        lowest, highest = (ends[plain.features] for ends in trial.past.sample.ranges)
        cells = trial.later.table[plain.features]
        # Twice the median distance is the furthest that a steady column goes, and ignores strays.
        below, above = 2 * np.median(
            np.fmax([lowest - cells, cells - highest], 0), 2, keepdims=True
        )
        low, high = np.minimum(low, plain.low - below), np.maximum(high, plain.high + above)
    weights = np.concatenate([trial.later.row_weights for trial in trials])
    drift = _least_to_cover(np.hstack(needed), weights).clip(0).mean()
    # Each output's least-squares slopes are averaged over the backtests, so opposite ones cancel.
    # All outputs then share the root mean square of these averages.
    slope = np.sqrt(np.mean(np.mean(slopes, axis=0) ** 2))

    # The time is listed again, as the last feature, with the range of the training rows.
    # So the drift and the slope start where training ends, and not beyond the tested distance.
    tested = replace(plain, low=low, high=high, drift=float(drift))
    end = replace(plain, effects=slope * plain.spans)
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(tested, name), getattr(end, name)[plain.features == time]])
        for name in ("features", "low", "high", "fill", "spans", "effects")
    }
    return replace(intervals, widening=replace(tested, **parts))


def _shortfalls(
    intervals: ResidualQuantiles, sample: Sample, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each row's squared half-width lacks to cover its target, or has to spare if negative;
    and that squared half-width. Both are (outputs, rows), for intervals without any widening."""
    plain, restore, unit = replace(intervals, widening=None), sample.target.restore, _units(sample)
    prediction, y = restore(outputs), restore(sample.targets) / unit
    spread = plain.spread(prediction, sample.table)
    lower, upper = np.array(plain.at_levels(prediction, ENDS, spread)) / unit
    half_width = (upper - lower) / 2
    return (y - (lower + upper) / 2) ** 2 - half_width**2, half_width**2 + 1e-24


def _least_to_cover(needed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The least amount that is enough for 90 % of the rows, which are on the last axis."""
    weights = np.broadcast_to(weights, needed.shape)
    return np.quantile(needed, ENDS[1] - ENDS[0], axis=-1, weights=weights, method="inverted_cdf")


def _units(sample: Sample) -> np.ndarray:
    assert isinstance(sample.target, Quantities)
    return np.where(sample.target.scale > 0, sample.target.scale, 1.0)[:, None]
