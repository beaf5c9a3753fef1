"""Fitting each row's quantiles to out-of-fold residuals."""

from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.model.embedding import Embedding
from evoens.model.intervals import ResidualQuantiles
from evoens.preprocessing.additive import Additive, Term

_TAILS = np.array([0.0005, 0.001, 0.0025, 0.005, 0.01, 0.0175, 0.025, 0.0375, 0.05, 0.075])
_LOWER = np.append(_TAILS, np.arange(2, 10) / 20)
_LEVELS = np.concatenate([_LOWER, [0.5], 1 - _LOWER[::-1]])
_RANKS = np.array([0, 0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94, 0.98, 1])
_MAX_ROWS = 20_000


def calibrated(
    sample: Sample, held_out: WeightedRows, outputs: np.ndarray
) -> ResidualQuantiles | None:
    """From the `outputs` for rows that they were not trained on; None for classes.

    The residuals' size is modelled by the prediction and then by the columns. What is left gives
    the quantiles, which follow the prediction as far as there are rows to show it.
    """
    if not isinstance(target := sample.target, Quantities) or not len(held_out.rows):
        return None
    some = np.random.default_rng(0).permutation(len(held_out.rows))[:_MAX_ROWS]
    own = replace(sample.take(held_out.rows[some]), row_weights=held_out.row_weights[some])
    outputs, weights = outputs[:, some], own.row_weights / own.row_weights.mean()
    unit = np.where(target.scale > 0, target.scale, 1.0)[:, None]
    outputs = np.maximum(outputs, (target.floor - target.centre)[:, None] / unit)
    n_rows, residuals = len(some) / np.mean(weights**2), own.targets - outputs

    knots = np.quantile(outputs, _RANKS, axis=1).T
    ranks = (outputs.argsort(axis=1).argsort(axis=1) + 0.5) / len(some)
    sizes = abs(residuals - np.median(residuals, axis=1, keepdims=True))
    relative = np.array(
        [
            s / _local_size(o, k, r, s, weights)[1]
            for o, k, r, s in zip(outputs, knots, ranks, sizes)
        ]
    )
    log_scale, honest = _log_scale(own, relative, weights)
    rows = zip(outputs, knots, ranks, residuals / np.exp(honest))
    table = np.array([_quantiles(*row, weights, n_rows) for row in rows])
    return ResidualQuantiles(
        _LEVELS,
        knots * unit + target.centre[:, None],
        table * target.scale[:, None, None],
        log_scale,
        target.floor,
        float(n_rows),
    )


def _near(ranks: np.ndarray, rows: float) -> np.ndarray:
    """Weights (knots, rows) that fall with the distance in rank, and cover about that many rows."""
    return np.maximum(1 - abs(ranks - _RANKS[:, None]) / max(rows / len(ranks), 0.04), 0.0)


def _local_size(
    outputs: np.ndarray,
    knots: np.ndarray,
    ranks: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean size of the residuals at each knot, and at each row."""
    near = _near(ranks, 40 + len(ranks) / 20) * weights
    at_knots = near @ sizes / near.sum(axis=1) + 1e-3 * sizes.mean() + 1e-150
    return at_knots, np.interp(outputs, knots, at_knots)


def _quantiles(
    outputs: np.ndarray,
    knots: np.ndarray,
    ranks: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    n_rows: float,
) -> np.ndarray:
    """Of the residuals, as (knots, levels). The fewer rows lie beyond a level, the more it leans on
    all predictions, and then on both tails."""
    at_knots, at_rows = _local_size(
        outputs, knots, ranks, abs(residuals - np.median(residuals)), weights
    )
    order = np.argsort(residuals / at_rows)
    scaled, weights, tail = (
        (residuals / at_rows)[order],
        weights[order],
        np.minimum(_LEVELS, 1 - _LEVELS),
    )

    def of(values: np.ndarray, weights: np.ndarray, levels: np.ndarray, count: float) -> np.ndarray:
        # The k-th of n values has k / (n + 1) of new ones below it, as in conformal prediction.
        below = (weights.cumsum() - weights / 2) / weights.sum()
        return np.interp(levels, (count * below + 0.5) / (count + 1), values)

    overall = of(scaled, weights, _LEVELS, n_rows)
    sizes = abs(scaled - overall[len(_LOWER)])
    radius = of(np.sort(sizes), weights[np.argsort(sizes)], 1 - 2 * tail, n_rows)
    symmetric = overall[len(_LOWER)] + np.sign(_LEVELS - 0.5) * radius
    overall += (symmetric - overall) / (1 + (n_rows * tail / 3) ** 2)
    table = np.empty((len(knots), len(_LEVELS)))
    for row, near in zip(table, _near(ranks[order], 250 + len(ranks) / 20)):
        count = near.sum() * n_rows / len(ranks)
        local = of(scaled[near > 0], (near * weights)[near > 0], _LEVELS, count)
        row[:] = np.sort(local + (overall - local) / (1 + (count * tail / 5) ** 2))
    return table * at_knots[:, None]


def _log_scale(
    sample: Sample, sizes: np.ndarray, weights: np.ndarray
) -> tuple[Embedding | None, np.ndarray]:
    """An additive model of the sizes' logarithm, shrunk as far as three folds say; and its
    out-of-fold values for the rows."""
    if len(sample) < 50 or not len(sample.table):
        return None, np.zeros(sizes.shape)
    additive, logs = Additive(sample, 30.0), np.log(sizes + 0.2)
    logs -= np.average(logs, 1, weights, keepdims=True)
    folds, honest, fits = np.arange(len(sample)) % 3, np.empty(sizes.shape), []
    for fold in range(3):
        constant, terms = additive.fit(
            logs[:, additive.rows], (weights * (folds != fold))[additive.rows]
        )
        table = sample.table[:, folds == fold]
        honest[:, folds == fold] = constant + sum(term(table) for term in terms)
        fits.append((constant, terms))
    # The likeliest factor if the residuals had a Laplace distribution of that scale.
    factors = np.linspace(0, 1.5, 16)
    costs = [
        np.log(sizes * np.exp(-f * honest) @ weights + 1e-300) + f * honest @ weights / len(sample)
        for f in factors
    ]
    factor = factors[np.argmin(costs + 4 * (factors[:, None] > 0) / len(sample), axis=0)]
    if not factor.any() or not terms:
        return None, np.zeros(sizes.shape)
    constant = np.mean([constant for constant, _ in fits], axis=0).T / len(terms)
    means = [
        replace(same[0], values=factor * (constant + np.mean([t.values for t in same], axis=0)))
        for same in zip(*(terms for _, terms in fits))
    ]
    return _embedding(means), factor[:, None] * honest


def _embedding(terms: list[Term]) -> Embedding:
    knots = [np.append(0.0, term.knots) for term in terms]
    return Embedding(
        np.array([term.column for term in terms]),
        np.cumsum([0, *map(len, knots)]),
        np.concatenate(knots),
        np.concatenate([np.roll(term.values, 1, axis=0) for term in terms]),
    )
