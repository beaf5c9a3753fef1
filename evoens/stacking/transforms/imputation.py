"""The step of a fit that learns to fill blank cells, and fills those of the training rows.

`model/imputer.py` explains the method. A number is filled if the other columns predict it, unless
its absence is *telling*: its blank rows have other targets than their filled cells would suggest.
Any other blank stays, and the networks learn what it means.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from evoens.data.background import make_background
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.model.encoders import Embedding
from evoens.model.imputer import Imputer, solve_rows
from evoens.stacking.task import Task
from evoens.stacking.transforms.additive import Additive, screen_columns

_MAX_FUNCTIONS = 128  # Basis functions in all. A model stores the square of their number.
_MAX_WIDTH = 4  # Basis functions of one feature: a line and three bends.
_BEND_PENALTY = 10.0  # The ridge penalty on a bend or a level, in rows. That on a line is 1.
_PREDICTABLE = 0.3  # The R² above which a fill serves better than the networks' own reading.
_TWIN = 0.98  # With this R², a fill may follow the other columns beyond its own range.
_REACH = 3.0  # So many ranges beyond, as far as a trend goes on.
_CHANCE = 0.002  # The share of the features whose random blanks pass for telling.


def fill_blanks(task: Task, max_weights: int | None = None) -> Task:
    """The task with an `imputer`, if any column can be filled, and with a filled table. A model
    with `max_weights` gets an imputer with fewer bends."""
    sample = task.sample
    imputer = fit_imputer(sample, min(_MAX_FUNCTIONS, (max_weights or np.inf) ** 0.5 / 2))
    filled = replace(sample, table=imputer(sample.table)) if imputer else sample
    telling = _telling_features(filled, np.isnan(sample.table))
    if imputer and telling[imputer.features].any():
        imputer = _only(imputer, ~telling[imputer.features])
        filled = replace(sample, table=imputer(sample.table)) if imputer else sample
    task = replace(task, sample=filled, imputer=imputer, telling=tuple(np.flatnonzero(telling)))
    return replace(task, background=make_background(sample))


def fit_imputer(sample: Sample, n_functions: float = _MAX_FUNCTIONS) -> Imputer | None:
    """Fit to three quarters of the rows, and keep the features that are predicted in the others.

    `x` (numbers, rows) has the numbers that may be filled, and `z` (functions, rows) the basis
    functions of the `inputs`. `owners` has each function's feature.
    """
    schema, rows = sample.schema, sample.some(ENOUGH_ROWS)
    table, usable = sample.table[:, rows], np.flatnonzero(sample.varies & ~schema.from_words)
    features = usable[screen_columns(table[usable], sample.targets[:, rows])]
    numbers = features[[schema.levels[feature] is None for feature in features]]
    # A fill must not follow a column with a monotonic constraint, or could reverse its effect.
    inputs = features[schema.signs[features] == 0]
    # Every fourth group is held out, or every fourth of the rows, which may be sorted.
    units = np.arange(len(rows)) if sample.groups is None else sample.groups[rows]
    held_out = np.unique(units, return_inverse=True)[1] % 4 == 3
    if not (len(numbers) and len(inputs) and held_out.sum() > 1):
        return None

    # Standardise the numbers to be filled, and expand the inputs, with ten rows for each function.
    low, high = (ends[numbers] for ends in sample.ranges)
    x, is_blank = (table[numbers] - low) / (high - low), np.isnan(table[numbers])
    mean = np.nansum(x, axis=1, keepdims=True) / (~is_blank).sum(axis=1, keepdims=True).clip(1)
    x = np.where(is_blank, 0.0, x - mean)
    width = int(np.clip(min(n_functions, len(rows) // 10) // len(inputs), 1, _MAX_WIDTH))
    basis = Embedding.join([_basis(sample, f, table[f], width) for f in inputs.tolist()])
    z, owners = basis(table), inputs.repeat(width)
    is_line = np.isin(owners, numbers) & (np.arange(len(z)) % width == 0)
    penalties = np.diag(np.where(is_line, 1.0, _BEND_PENALTY))

    # If the rows have blanks, each round fills them in for the next, as in the EM algorithm.
    train_z, train_x = z[:, ~held_out], x[:, ~held_out]
    blank, n_rows = np.isnan(table[owners][:, ~held_out]), train_z.shape[1]
    for rounds_left in range(2 if blank.any() else 0, -1, -1):
        precision = np.linalg.inv(train_z @ train_z.T + penalties) * n_rows
        slopes = train_x @ train_z.T @ precision / n_rows
        # Multiplying the functions by `scaling` makes each feature's block of the precision 1.
        scaling = np.linalg.cholesky(precision * (owners[:, None] == owners)).T
        inverse = np.linalg.inv(scaling)
        scaled = inverse.T @ precision @ inverse
        if rounds_left:
            right = blank * (scaled @ scaling @ train_z)
            train_z = train_z - inverse @ solve_rows(scaled, blank, right)
            train_x = np.where(is_blank[:, ~held_out], slopes @ train_z, train_x)

    # Predict each held-out number as if its whole column were blank: the column's `own` functions
    # move to their conditional mean. `explained` is the R² of that prediction.
    z, x, known = z[:, held_out], x[:, held_out], ~is_blank[:, held_out]
    errors, pulls = slopes @ z - x, precision @ z
    for number, column in enumerate(schema.sources[numbers]):
        own = schema.sources[owners] == column
        errors[number] -= slopes[number, own] @ np.linalg.solve(precision[own][:, own], pulls[own])
    explained = 1 - (errors**2 * known).sum(axis=1) / ((x**2).sum(axis=1) + 1e-300)

    # Store the scaled functions, and give the fills the units of their columns.
    blocks = (scaling[at : at + width, at : at + width] for at in range(0, len(z), width))
    vectors = map(np.inner, np.split(basis.vectors, basis.starts[1:-1]), blocks)
    basis, span = replace(basis, vectors=np.concatenate(list(vectors))), high - low
    margin = _REACH * span * (explained[:, None] > _TWIN)
    arrays = span * slopes @ inverse, low + span * mean, low - margin, high + margin
    imputer = Imputer(basis, scaled.astype(np.float32), numbers, *arrays)
    return _only(imputer, (explained > _PREDICTABLE) & known.any(axis=1))


def _basis(sample: Sample, feature: int, cells: np.ndarray, width: int) -> Embedding:
    """One feature's `width` basis functions, uncorrelated and standardised on these cells.

    A number has a line, which goes on beyond its range, and bends near its quantiles. A category
    has an indicator for each of its commonest levels.
    """
    low, high = (ends[feature, 0] for ends in sample.ranges)
    cells = np.append(cells[~np.isnan(cells)], [low, high])
    if levels := sample.schema.levels[feature]:
        knots = np.arange(len(levels) + width, dtype=float)
        commonest = np.argsort(-np.bincount(cells.astype(int), minlength=len(knots)), kind="stable")
        values = 1.0 * (knots[:, None] == commonest[:width])
    else:
        # Positions are in ranges from the lowest value.
        bends = np.quantile((cells - low) / (high - low), np.arange(1, width) / width)
        positions = np.unique([-_REACH, 0, *bends, 1, 1 + _REACH])
        values = np.column_stack([positions, (positions.clip(0, 1)[:, None] - bends).clip(0)])
        knots = low + (high - low) * positions
    functions = np.array([np.interp(cells, knots, function) for function in values.T])
    # The 1e-9 turns a function that only repeats earlier ones into nearly 0.
    root = np.linalg.cholesky(np.cov(functions) + 1e-9 * np.eye(width))
    vectors = np.linalg.solve(root, (values - functions.mean(axis=1)).T).T
    vectors = np.vstack([np.zeros(width), vectors])  # The first entry is for a blank.
    return Embedding(np.array([feature]), np.array([0, len(vectors)]), np.append(0, knots), vectors)


def _only(imputer: Imputer, kept: np.ndarray) -> Imputer | None:
    """The imputer for only those of its features that are `kept`; None if there are none."""
    names = "features", "slopes", "centre", "low", "high"
    parts = {name: getattr(imputer, name)[kept] for name in names}
    return replace(imputer, **parts) if kept.any() else None


def _telling_features(filled: Sample, was_blank: np.ndarray) -> np.ndarray:
    """For each feature, whether its blank rows have other targets than the rest, by a z-test on the
    residuals of an additive model. That model sees the filled table, and no sign of any blank."""
    if not was_blank.any():
        return np.zeros(len(was_blank), bool)
    cells = np.ma.masked_invalid(filled.table[:, filled.some()])
    typical = np.ma.median(cells, axis=1, keepdims=True).filled(0)
    additive = Additive(
        replace(filled, table=np.where(np.isnan(filled.table), typical, filled.table))
    )
    residuals = (
        additive.targets - additive.fit(additive.targets, additive.row_weights).T @ additive.design
    )
    flags = was_blank[:, additive.rows] - was_blank[:, additive.rows].mean(axis=1, keepdims=True)
    spreads = np.sqrt(flags**2 @ (residuals**2 + residuals.var(axis=1, keepdims=True)).T / 2)
    return (abs(flags @ residuals.T) > -ndtri(_CHANCE / 2 / len(residuals)) * spreads).any(axis=1)
