"""A quick additive model: ridge regression on a piecewise-linear function of each column.

The model finds trends, estimates the noise, and predicts the size of residuals, all without a
network. A *knot* is a value of a column at which the column's function may bend.
"""

from typing import NamedTuple

import numpy as np

from evoens.data.sample import RIDGE_ROWS, Sample
from evoens.model.encoders import Embedding

_MAX_COLUMNS = 64  # This keeps a fit within milliseconds.
_TOTAL_KNOTS = 160  # Shared by the columns, since the cost grows with the square of the knots.
_MAX_KNOTS = 8  # For one number column: enough to show whether its effect bends.
_LEVELS_PER_KNOT = 4  # A category has no order to smooth along, so it needs more coefficients.
_MIN_ROWS_PER_COLUMN = 3  # With fewer, every penalty is 1, even that of the slopes.
_UNPENALISED = 1e-9  # Keeps the system solvable when columns repeat, or a fold has no rows.
_ROBUST_STEPS = 4  # Steps of iteratively reweighted least squares; more change little.
_BULK = 0.85  # The share of the rows that a robust fit takes to be ordinary.


class Term(NamedTuple):
    """One column's basis functions.

    `inputs` (functions, rows) has their values in the training rows. `values` (1 + knots,
    functions) has their values for a missing cell, and then at each knot.
    """

    column: int
    knots: np.ndarray
    values: np.ndarray
    inputs: np.ndarray


class Additive:
    """Ridge regression on `rows`, a random subset of the sample. The slope of each number column
    has the `line_penalty`; bends, levels and missing values have the `penalty`.

    `design` is (basis functions, rows), and coefficients are (basis functions, outputs). Function 0
    is the intercept, and `_slices` has each column's functions. `terms` has the `Term` of each
    column that is used. All targets, weights and `groups` are for `rows` only. A row is its own
    group if the sample has none.
    """

    def __init__(self, sample: Sample, penalty: float = 1.0, line_penalty: float = _UNPENALISED):
        self.rows = sample.some(RIDGE_ROWS)
        self.table = sample.table.take(self.rows, axis=1)
        self.targets = sample.targets.take(self.rows, axis=1)
        self.row_weights = sample.row_weights[self.rows]
        self.groups = self.rows if sample.groups is None else sample.groups[self.rows]
        columns = screen_columns(self.table, self.targets)
        n_knots = min(max(_TOTAL_KNOTS // max(len(columns), 1), 2), _MAX_KNOTS)

        self.terms: dict[int, Term] = {}
        self._slices: dict[int, slice] = {}
        penalties = [_UNPENALISED]
        for column in columns[sample.varies[columns]].tolist():
            is_number = sample.schema.levels[column] is None
            make_term = _number_term if is_number else _category_term
            term = make_term(column, self.table[column], n_knots)
            if term is not None:
                self.terms[column] = term
                self._slices[column] = slice(len(penalties), len(penalties) + len(term.inputs))
                first_penalty = line_penalty if is_number else penalty
                penalties += [first_penalty] + [penalty] * (len(term.inputs) - 1)
        if len(self.rows) < _MIN_ROWS_PER_COLUMN * len(self.terms):
            penalties[1:] = [1.0] * (len(penalties) - 1)
        self._penalties = np.diag(penalties)
        intercept = np.ones((1, len(self.rows)))
        self.design = np.concatenate([intercept, *(term.inputs for term in self.terms.values())])

    def fit(self, targets: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """The ridge coefficients, with the row weights rescaled to a mean of 1."""
        gram, moments = _normal_equations(self.design, targets, row_weights / row_weights.mean())
        return np.linalg.solve(gram + self._penalties, moments)

    def shrink_lines(self, penalty: float) -> None:
        """Add the `penalty` to the first function of each term, which for a number is its line."""
        lines = [functions.start for functions in self._slices.values()]
        self._penalties[lines, lines] += penalty

    def cross_fit(self, targets: np.ndarray, n_folds: int) -> tuple[np.ndarray, np.ndarray]:
        """The folds' mean coefficients, and the out-of-fold predictions. Groups take turns."""
        weights = self.row_weights / self.row_weights.mean()
        turns = np.unique(self.groups, return_inverse=True)[1] % n_folds
        folds = [np.flatnonzero(turns == k) for k in range(n_folds)]
        parts = [_normal_equations(self.design[:, f], targets[:, f], weights[f]) for f in folds]
        # Each fold's normal equations are the sums over the other folds' rows.
        grams, moments = (np.tensordot(1 - np.eye(n_folds), part, 1) for part in zip(*parts))
        coefficients, predictions = (
            np.linalg.solve(grams + self._penalties, moments),
            np.empty(targets.shape),
        )
        for beta, fold in zip(coefficients, folds):
            predictions[:, fold] = beta.T @ self.design[:, fold]
        return coefficients.mean(axis=0), predictions

    def effect(self, coefficients: np.ndarray, column: int) -> np.ndarray:
        """One column's contribution (outputs, rows) to the fitted values."""
        return coefficients[self._slices[column]].T @ self.terms[column].inputs

    def embedding(self, coefficients: np.ndarray) -> Embedding:
        """The model as an `Embedding`, whose `summed` predicts new rows. It needs some `terms`.

        For each column, an `Embedding` has the effect (`vectors`) of a missing cell, under a dummy
        knot of 0, and then the effect at each knot. `starts` has where each column's entries begin.
        """
        terms = self.terms.values()
        vectors = np.concatenate([t.values @ coefficients[self._slices[t.column]] for t in terms])
        starts = np.cumsum([0, *(len(term.values) for term in terms)])
        knots = np.concatenate([np.append(0.0, term.knots) for term in terms])
        vectors += coefficients[0] / len(terms)  # The columns share the intercept.
        return Embedding(np.array(list(self.terms)), starts, knots, vectors)


def robust_residuals(sample: Sample) -> np.ndarray:
    """The residuals (outputs, some rows) of a fit with the Cauchy loss, which ignores outliers."""
    additive = Additive(sample)
    targets = additive.targets
    residuals = targets - np.median(targets, axis=1, keepdims=True)
    for _ in range(_ROBUST_STEPS):
        sizes = abs(residuals).max(axis=0)
        # A residual of `scale` gets half weight, so every ordinary row keeps at least 0.8.
        scale = 2 * np.quantile(sizes, _BULK) + 1e-9
        weights = 1 / (1 + (sizes / scale) ** 2)
        residuals = targets - additive.fit(targets, weights).T @ additive.design
    return residuals


def _normal_equations(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    roots = np.sqrt(weights)
    scaled = inputs * roots
    return scaled @ scaled.T, scaled @ (targets * roots).T


def screen_columns(table: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The positions of the columns, at most `_MAX_COLUMNS`, that best explain the targets alone."""
    if len(table) <= _MAX_COLUMNS:
        return np.arange(len(table))
    # Dividing by the largest cell keeps the squares finite.
    x, y = (a / (np.nan_to_num(abs(a)).max(axis=1)[:, None] + 1e-300) for a in (table, targets))
    means = np.nansum(x, axis=1) / (~np.isnan(x)).sum(axis=1).clip(1)
    x = np.where(np.isnan(x), means[:, None], x)
    return np.sort(rank_inputs(x, y, np.ones(x.shape[1]))[0][:_MAX_COLUMNS])


def rank_inputs(
    inputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs' positions, in falling order of the targets' variance that each explains alone.

    Also returns the inputs, centred and multiplied by the root of each row's share of the weight.
    """
    root = np.sqrt(row_weights / row_weights.sum())
    inputs, targets = ((a - (a @ root**2)[:, None]) * root for a in (inputs, targets))
    # The covariance with an input's square catches an effect that is U-shaped. The `squares` are
    # centred and weighted like the inputs, which already hold one factor of `root`.
    squares = inputs**2 / root - np.vecdot(inputs, inputs)[:, None] * root
    explained = sum(
        ((basis @ targets.T) ** 2).sum(axis=1) / (np.vecdot(basis, basis) + 1e-12)
        for basis in (inputs, squares)
    )
    return np.argsort(-explained, kind="stable"), inputs


def _number_term(column: int, x: np.ndarray, n_knots: int) -> Term | None:
    """A line, a hat function at each inner knot, and an indicator of missing values. The knots are
    quantiles. A *hat* is 1 at its knot, and falls linearly to 0 at the neighbouring knots."""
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
    # Every knot first gets a hat, and the line and the indicator then overwrite the outer two.
    # A cell at 2.3 in the knots' numbering gives 0.7 to hat 2 and 0.3 to hat 3.
    numbers = np.arange(float(len(knots)))
    inputs = np.interp(unit, unit_knots, numbers) - numbers[:, None]
    np.maximum(1 - abs(inputs), 0.0, out=inputs)
    inputs[0], inputs[-1] = unit, 0.0
    # In `values`, knot k is row k + 1. Row 0 is for a missing cell, and has the line's mean.
    values = np.eye(len(knots) + 1, len(knots), -1)
    values[1:, 0], values[:, -1] = unit_knots, 0.0
    values[0, 0], values[0, -1] = unit[~missing].mean(), 1.0
    if len(ranked) == len(x):  # No cell is missing, so the indicator is dropped.
        return Term(column, knots, values[:, :-1], inputs[:-1])
    inputs[:, missing] = values[0][:, None]
    return Term(column, knots, values, inputs)


def _category_term(column: int, x: np.ndarray, n_knots: int) -> Term | None:
    """An indicator for each of the commonest levels."""
    counts = np.bincount(x[~np.isnan(x)].astype(np.intp))
    if len(counts) < 2:
        return None
    common = np.argsort(-counts, kind="stable")[: _LEVELS_PER_KNOT * n_knots]
    codes = np.arange(len(counts) + 1.0)  # The last stands for every higher code.
    values = np.append(np.nan, codes)[:, None] == common
    return Term(column, codes, values.astype(float), (x == common[:, None]).astype(float))
