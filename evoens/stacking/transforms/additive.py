"""A quick additive model: ridge regression on a piecewise-linear function of each column.

It shows trends, and the size of the noise, before any network is trained.
"""

from typing import NamedTuple

import numpy as np

from evoens.data.sample import RIDGE_ROWS, Sample
from evoens.model.encoders import Embedding

_MAX_COLUMNS = 64  # This keeps a fit within milliseconds.
_TOTAL_KNOTS = 160  # Shared by the columns, since the cost grows with their square.
_MAX_KNOTS = 8  # For one number: enough to show whether it bends.
_LEVELS_PER_KNOT = 4  # A category has no order to smooth along, so it needs more coefficients.
_ROWS_PER_LINE = 3  # With fewer rows for each column, the lines are penalised too.
_UNPENALISED = 1e-9  # Keeps the system solvable when columns repeat each other.
_ROBUST_STEPS = 4  # Of iteratively reweighted least squares; more hardly move the residuals.
_BULK = 0.85  # The share of the rows that a robust fit takes to be ordinary.


class Term(NamedTuple):
    """One column's basis functions, as `inputs` (functions, rows) and as a table.

    The table, `values`, has a row for a missing value and then one for each of the `knots`.
    """

    column: int
    knots: np.ndarray
    values: np.ndarray
    inputs: np.ndarray


class Additive:
    """Ridge regression on the sample's `rows`. Each number's line has the `line_penalty`; bends,
    levels and missing values have the `penalty`.

    Coefficients are (basis functions, outputs), and targets and weights are those of `rows`.
    """

    def __init__(
        self, sample: Sample, penalty: float = 1.0, line_penalty: float = _UNPENALISED
    ) -> None:
        self.rows = sample.some(RIDGE_ROWS)
        self.table = sample.table.take(self.rows, axis=1)
        self.targets = sample.targets.take(self.rows, axis=1)
        self.row_weights = sample.row_weights[self.rows]
        columns = screen_columns(self.table, self.targets)
        n_knots = min(max(_TOTAL_KNOTS // max(len(columns), 1), 2), _MAX_KNOTS)

        self.terms: dict[int, Term] = {}
        self._slices: dict[int, slice] = {}
        penalties = [0.0]
        for column in columns[sample.varies[columns]].tolist():
            if sample.schema.levels[column] is None:
                term = _number_term(column, self.table[column], n_knots)
                first_penalty = line_penalty
            else:
                term = _category_term(column, self.table[column], _LEVELS_PER_KNOT * n_knots)
                first_penalty = penalty
            if term is not None:
                self.terms[column] = term
                self._slices[column] = slice(len(penalties), len(penalties) + len(term.inputs))
                penalties += [first_penalty] + [penalty] * (len(term.inputs) - 1)
        if len(self.rows) < _ROWS_PER_LINE * len(self.terms):
            penalties[1:] = [1.0] * (len(penalties) - 1)
        self._penalties = np.diag(penalties)
        intercept = np.ones((1, len(self.rows)))
        self._inputs = np.concatenate([intercept, *(term.inputs for term in self.terms.values())])

    def fit(self, targets: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """The coefficients."""
        gram, moments = _normal_equations(self._inputs, targets, row_weights / row_weights.mean())
        return np.linalg.solve(gram + self._penalties, moments)

    def cross_fit(
        self, targets: np.ndarray, row_weights: np.ndarray, n_folds: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The folds' mean coefficients, and the out-of-fold predictions.

        Each fold is a run of neighbouring rows, so they must be in random order.
        """
        weights, n_rows = row_weights / row_weights.mean(), len(self.rows)
        folds = [slice(k * n_rows // n_folds, (k + 1) * n_rows // n_folds) for k in range(n_folds)]
        parts = [_normal_equations(self._inputs[:, f], targets[:, f], weights[f]) for f in folds]
        grams, moments = (np.array(part) for part in zip(*parts))
        others = 1 - np.eye(n_folds)
        coefficients = np.linalg.solve(
            np.tensordot(others, grams, 1) + self._penalties, np.tensordot(others, moments, 1)
        )
        predictions = [own.T @ self._inputs[:, fold] for own, fold in zip(coefficients, folds)]
        return coefficients.mean(axis=0), np.hstack(predictions)

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        """The fitted values (outputs, rows)."""
        return coefficients.T @ self._inputs

    def effect(self, coefficients: np.ndarray, column: int) -> np.ndarray:
        """One column's part of those."""
        return coefficients[self._slices[column]].T @ self.terms[column].inputs

    def embedding(self, coefficients: np.ndarray) -> Embedding:
        """The model as a table to be summed. It needs at least one term."""
        terms = self.terms.values()
        vectors = np.concatenate([t.values @ coefficients[self._slices[t.column]] for t in terms])
        return Embedding(
            np.array(list(self.terms)),
            np.cumsum([0, *(len(term.values) for term in terms)]),
            np.concatenate([part for term in terms for part in ([0.0], term.knots)]),
            vectors + coefficients[0] / len(terms),
        )


def robust_residuals(sample: Sample) -> np.ndarray:
    """The residuals (outputs, some rows) of a fit with the Cauchy loss, which ignores outliers."""
    additive = Additive(sample)
    targets = additive.targets
    residuals = targets - np.median(targets, axis=1, keepdims=True)
    for _ in range(_ROBUST_STEPS):
        sizes = abs(residuals).max(axis=0)
        scale = 2 * np.quantile(sizes, _BULK) + 1e-9
        weights = 1 / (1 + (sizes / scale) ** 2)
        residuals = targets - additive.predict(additive.fit(targets, weights))
    return residuals


def _normal_equations(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    roots = np.sqrt(weights)
    scaled = inputs * roots
    return scaled @ scaled.T, scaled @ (targets * roots).T


def screen_columns(table: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """All columns or, of too many, those that best explain the targets alone."""
    if len(table) <= _MAX_COLUMNS:
        return np.arange(len(table))
    # Dividing by the largest cell keeps the squares finite.
    x, y = (
        own / (np.nan_to_num(abs(own)).max(axis=1)[:, None] + 1e-300) for own in (table, targets)
    )
    means = np.nansum(x, axis=1) / (~np.isnan(x)).sum(axis=1).clip(1)
    x = np.where(np.isnan(x), means[:, None], x)
    return np.sort(rank_inputs(x, y, np.ones(x.shape[1]))[0][:_MAX_COLUMNS])


def rank_inputs(
    inputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs' positions, by the targets' variance that each input explains alone, most first.

    Also gives the inputs, centred and multiplied by the roots of their rows' shares of the weight.
    """
    root = np.sqrt(row_weights / row_weights.sum())
    inputs, targets = ((own - (own @ root**2)[:, None]) * root for own in (inputs, targets))
    # The covariance with an input's square catches an effect that is U-shaped.
    squares = inputs**2 / root - np.vecdot(inputs, inputs)[:, None] * root
    explained = sum(
        ((own @ targets.T) ** 2).sum(axis=1) / (np.vecdot(own, own) + 1e-12)
        for own in (inputs, squares)
    )
    return np.argsort(-explained, kind="stable"), inputs


def _number_term(column: int, x: np.ndarray, n_knots: int) -> Term | None:
    """A line, a hat function at each inner quantile, and an indicator of missing values."""
    missing = np.isnan(x)
    ranked = np.sort(x[~missing])
    if not len(ranked) or ranked[0] == ranked[-1]:
        return None
    low, high = float(ranked[0]), float(ranked[-1])
    knots = ranked[np.arange(n_knots) * (len(ranked) - 1) // (n_knots - 1)]
    unit_knots, unit = (knots - low) / (high - low), (x - low) / (high - low)
    distinct = np.append(unit_knots[1:] - unit_knots[:-1] > 1e-9, True)
    knots, unit_knots = knots[distinct], unit_knots[distinct]

    # Function 0 is the line, the last is the indicator, and function k between is knot k's hat.
    numbers = np.arange(float(len(knots)))
    inputs = np.interp(unit, unit_knots, numbers) - numbers[:, None]
    np.maximum(1 - abs(inputs), 0.0, out=inputs)
    inputs[0], inputs[-1] = unit, 0.0
    values = np.eye(len(knots) + 1, len(knots), -1)
    values[1:, 0], values[:, -1] = unit_knots, 0.0
    values[0, 0], values[0, -1] = unit[~missing].mean(), 1.0
    if len(ranked) == len(x):
        return Term(column, knots, values[:, :-1], inputs[:-1])
    inputs[:, missing] = values[0][:, None]
    return Term(column, knots, values, inputs)


def _category_term(column: int, x: np.ndarray, max_levels: int) -> Term | None:
    """An indicator for each of the commonest levels."""
    counts = np.bincount(x[~np.isnan(x)].astype(np.intp))
    if len(counts) < 2:
        return None
    common = np.argsort(-counts, kind="stable")[:max_levels]
    codes = np.arange(len(counts) + 1.0)  # The last stands for every later code.
    values = np.append(np.nan, codes)[:, None] == common
    return Term(column, codes, values.astype(float), (x == common[:, None]).astype(float))
