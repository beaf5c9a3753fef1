"""The step of a fit that learns to fill blank cells, and fills those of the training rows.

`model/imputer.py` explains the method. A number is filled if the other columns predict it, unless
its absence is *telling*: its blank rows have another mean or more noise than their filled cells
would suggest. Any other blank stays, and the networks learn what it means.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from evoens.data.background import make_background
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.model.encoders import Embedding
from evoens.model.imputer import Imputer, solve_rows
from evoens.stacking.task import Task
from evoens.stacking.transforms.additive import Additive, screen_columns
from evoens.stacking.transforms.encodings import HEAVY_TAILS

_MAX_FUNCTIONS = 128  # Basis functions in all. A model stores the square of their number.
_MAX_WIDTH = 4  # Basis functions of one feature: a line and three bends.
_BEND_PENALTY = 10.0  # The ridge penalty on a bend or a level, in rows. That on a line is 1.
_SCORES = np.linspace(-3.5, 3.5, 15)  # The normal scores that tabulate a heavy-tailed column.
_PREDICTABLE = 0.3  # The R² above which a fill serves better than the networks' own reading.
_STRAY = 3.0  # A stray cell lies beyond the outer deciles by this many times their distance.
_REACH = 3.0  # A fill may follow the other columns this many ranges out, as far as a trend goes on.
_CHANCE = 0.002  # The share of the features whose random blanks pass for telling.
_MANY_BLANKS = 50  # From so many blank rows, networks learn about as much as a fill tells them.
_NOISIER = 1.2  # Fills that raise the residual variance of all rows by this factor do harm.


def fill_blanks(
    task: Task, max_weights: int | None = None, reach: float = _REACH, kept: Imputer | None = None
) -> Task:
    """The task with an `imputer`, if any column can be filled, and with a filled table.

    A model with `max_weights` gets an imputer with fewer bends. Fills go at most `reach` ranges
    beyond their column's own. A warm start may pass the imputer that it has `kept`.
    """
    sample, n_functions = task.sample, min(_MAX_FUNCTIONS, (max_weights or np.inf) ** 0.5 / 2)
    imputer = kept or fit_imputer(sample, n_functions, reach)
    filled = replace(sample, table=imputer(sample.table)) if imputer else sample
    telling = _telling_features(filled, np.isnan(sample.table))
    if imputer and telling[imputer.features].any():
        imputer = _only(imputer, ~telling[imputer.features])
        filled = replace(sample, table=imputer(sample.table)) if imputer else sample
    task = replace(task, sample=filled, imputer=imputer, telling=tuple(np.flatnonzero(telling)))
    return replace(task, background=make_background(sample))


def fit_imputer(
    sample: Sample, n_functions: float = _MAX_FUNCTIONS, reach: float = _REACH
) -> Imputer | None:
    """Fit to three quarters of the rows, and keep the features that are predicted in the others.

    `x` (numbers, rows) has the scores of the numbers that may be filled, and `z` (functions, rows)
    the basis functions of the `inputs`. `owners` has each function's feature.
    """
    schema, rows = sample.schema, sample.some(ENOUGH_ROWS)
    table = sample.table[:, rows]
    varies = sample.varies & (np.fmin.reduce(table, axis=1) < np.fmax.reduce(table, axis=1))
    usable = np.flatnonzero(varies & ~schema.from_words)
    features = usable[screen_columns(table[usable], sample.targets[:, rows])]
    numbers = features[[schema.levels[feature] is None for feature in features]]
    # A fill must not follow a column with a monotonic constraint, or could reverse its effect.
    inputs = features[schema.signs[features] == 0]
    # Every fourth group is held out, or every fourth of the rows, which may be sorted.
    labels = rows if sample.groups is None else sample.groups[rows]
    groups = np.unique(labels, return_inverse=True)[1]
    train, n_groups = groups % 4 < 3, groups.max() + 1
    if not (len(numbers) and len(inputs) and (~train).sum() > 1):
        return None

    # Turn the numbers into scores, and expand the inputs, with ten groups for each function.
    weights, curves = sample.row_weights[rows] / sample.row_weights[rows].mean(), {}
    for feature in numbers:
        curves[feature], table[feature] = _score_curve(table[feature], weights, reach)
    x = np.array([_scores(table[feature], curves[feature]) for feature in numbers])
    width = int(np.clip(min(n_functions, n_groups // 10) // len(inputs), 1, _MAX_WIDTH))
    basis = Embedding.join([_basis(f, table[f], weights, width, curves.get(f)) for f in inputs])
    z, owners, roots = basis(table), inputs.repeat(width), np.sqrt(weights)
    z[np.isnan(table[owners])] = np.nan
    x, z = x * roots, z * roots

    is_line = np.isin(owners, numbers) & (np.arange(len(z)) % width == 0)
    penalties = np.where(is_line, 1.0, _BEND_PENALTY)
    scaling, precision, slopes = _regress(x[:, train], z[:, train], penalties, owners)
    is_own = schema.sources[numbers, None] == schema.sources[owners]
    held_out = x[:, ~train], scaling @ np.nan_to_num(z[:, ~train])
    explained = _explained(*held_out, precision, slopes, is_own)

    # Store the scaled functions.
    blocks = (scaling[at : at + width, at : at + width] for at in range(0, len(z), width))
    vectors = map(np.inner, np.split(basis.vectors, basis.starts[1:-1]), blocks)
    basis = replace(basis, vectors=np.concatenate(list(vectors)))
    values, scores = np.array(list(curves.values())).transpose(1, 0, 2)
    stored = precision.astype(np.float32), numbers, slopes, scores, values, len(sample.used)
    return _only(Imputer(basis, *stored), explained > _PREDICTABLE)


def _regress(
    x: np.ndarray, z: np.ndarray, penalties: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ridge regression of x on z. Returns the `scaling` of z that makes each owner's block of
    the precision matrix the identity; and for z so scaled, that matrix and the slopes."""
    x_blank, z_blank, n_rows = np.isnan(x), np.isnan(z), z.shape[1]
    x, z = np.nan_to_num(x), np.nan_to_num(z)
    # If the rows have blanks, each round fills them in for the next, as in the EM algorithm.
    # A round shrinks a column's bias by about the share of its blanks, and 2 % may remain.
    share = z_blank.mean(axis=1).max().clip(1e-3, 0.8)
    for rounds_left in range(int(np.log(0.02) / np.log(share)), -1, -1):
        precision = np.linalg.inv(z @ z.T + np.diag(penalties)) * n_rows
        slopes = x @ z.T @ precision / n_rows
        scaling = np.linalg.cholesky(precision * (owners[:, None] == owners)).T
        inverse = np.linalg.inv(scaling)
        scaled = inverse.T @ precision @ inverse
        if rounds_left:
            z = z - inverse @ solve_rows(scaled, z_blank, z_blank * (scaled @ scaling @ z))
            x = np.where(x_blank, slopes @ z, x)
    return scaling, scaled, slopes @ inverse


def _explained(
    x: np.ndarray, z: np.ndarray, precision: np.ndarray, slopes: np.ndarray, is_own: np.ndarray
) -> np.ndarray:
    """The R² with which each number is predicted if its whole column is blank. The functions of
    that column, which `is_own` (numbers, functions) marks, then move to their conditional mean."""
    errors, pulls = slopes @ z - x, precision @ z
    for number, own in enumerate(is_own):
        errors[number] -= slopes[number, own] @ np.linalg.solve(precision[own][:, own], pulls[own])
    total = np.nansum(x**2, axis=1)
    return (total - np.nansum(errors**2, axis=1)) / (total + 1e-300)


def _score_curve(
    cells: np.ndarray, weights: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rising values and the scores (2, points) of the curve on which a number is regressed,
    and the cells to learn from. A few far-out cells must not decide the regression.

    The curve is a line, so that sums and differences of columns stay exact. Stray cells are
    blanked, and the line ends `reach` ranges beyond the rest. If even those have heavy tails, the
    curve gives the normal scores of all cells instead.
    """
    lower, upper = np.nanquantile(cells, [0.1, 0.9])
    in_bulk = abs(cells - cells.clip(lower, upper)) <= _STRAY * (upper - lower)
    low, span = cells[in_bulk].min(), np.ptp(cells[in_bulk])
    unit = (cells[in_bulk] - low) / (span or 1)
    if np.mean((unit - unit.mean()) ** 4) < HEAVY_TAILS * unit.var() ** 2:
        scores = np.linspace(-reach, 1 + reach, len(_SCORES))
        curve, cells = np.array([low + span * scores, scores]), np.where(in_bulk, cells, np.nan)
    else:
        curve = np.array([np.nanquantile(cells, ndtr(_SCORES)), _SCORES])
    known = ~np.isnan(cells)
    curve[1] -= np.average(_scores(cells[known], curve), weights=weights[known])
    return curve, cells


def _scores(cells: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Read the cells' scores off a curve. A value that recurs on it gets the mean of its scores."""
    values, index, counts = np.unique(curve[0], return_inverse=True, return_counts=True)
    return np.interp(cells, values, np.bincount(index, curve[1]) / counts)


def _basis(
    feature: int, cells: np.ndarray, weights: np.ndarray, width: int, curve: np.ndarray | None
) -> Embedding:
    """One feature's `width` basis functions, uncorrelated and standardised on these cells.

    A number has its score on the `curve`, and bends at its quantiles, which level off beyond its
    range. A category has an indicator for each of its commonest levels.
    """
    cells, weights = cells[~np.isnan(cells)], weights[~np.isnan(cells)]
    if curve is None:
        knots = np.arange(cells.max() + width + 2)  # The last stands for every higher code.
        commonest = np.argsort(-np.bincount(cells.astype(int), minlength=len(knots)), kind="stable")
        values = 1.0 * (knots[:, None] == commonest[:width])
    else:
        low, *bends, high = np.quantile(cells, np.linspace(0, 1, width + 1))
        knots = np.union1d(curve[0], [low, *bends, high])
        rises = _scores(knots.clip(low, high), curve)[:, None] - _scores(np.array(bends), curve)
        values = np.column_stack([_scores(knots, curve), rises.clip(0)])
    functions = np.array([np.interp(cells, knots, function) for function in values.T])
    # The 1e-9 turns a function that only repeats earlier ones into nearly 0.
    root = np.linalg.cholesky(np.cov(functions, bias=True, aweights=weights) + 1e-9 * np.eye(width))
    vectors = np.linalg.solve(root, (values - np.average(functions, 1, weights)).T).T
    vectors = np.vstack([np.zeros(width), vectors])  # The first entry is for a blank.
    return Embedding(np.array([feature]), np.array([0, len(vectors)]), np.append(0, knots), vectors)


def _only(imputer: Imputer, kept: np.ndarray) -> Imputer | None:
    """The imputer for only those of its features that are `kept`; None if there are none."""
    names = "features", "slopes", "scores", "values"
    parts = {name: getattr(imputer, name)[kept] for name in names}
    return replace(imputer, **parts) if kept.any() else None


def _telling_features(filled: Sample, was_blank: np.ndarray) -> np.ndarray:
    """For each feature, whether its blank rows differ from the rest, in the residuals of an
    additive model. That model sees the filled table, and no sign of any blank."""
    if not was_blank.any():
        return np.zeros(len(was_blank), bool)
    cells = np.ma.masked_invalid(filled.table[:, filled.some()])
    typical = np.ma.median(cells, axis=1, keepdims=True).filled(0)
    table = np.where(np.isnan(filled.table), typical, filled.table)
    additive = Additive(replace(filled, table=table))
    fitted = additive.fit(additive.targets, additive.row_weights).T @ additive.design
    residuals, blank = additive.targets - fitted, was_blank[:, additive.rows]

    # A z-test shows whether the blank rows have another mean.
    flags = blank - blank.mean(axis=1, keepdims=True)
    spreads = np.sqrt(flags**2 @ (residuals**2 + residuals.var(axis=1, keepdims=True)).T / 2)
    shifted = abs(flags @ residuals.T) > -ndtri(_CHANCE / 2 / len(residuals)) * spreads
    # Many blank rows that are far noisier would blur what the complete rows teach.
    usual = ~blank @ residuals.T**2 / (~blank).sum(axis=1, keepdims=True).clip(1)
    noisier = (residuals**2).mean(axis=1) > _NOISIER * usual
    return (shifted | noisier & (blank.sum(axis=1, keepdims=True) >= _MANY_BLANKS)).any(axis=1)
