"""Filling a row's blank cells from its other cells.

Each feature is expanded into a few *basis functions*: a line and some bends for a number, and
indicators for a category. These are taken to be jointly normal, so a blank's best estimate is its
conditional mean. For one blank, that is an additive regression on the other columns. For several,
it is the solution of a linear system, which differs from row to row.

A `table` (features, rows) is an array with NaN for a blank, or for exports a symbolic `Table`.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from evoens.model.encoders import Embedding
from evoens.operations import Table, concatenate, interpolate, labelled, missing_flags, scatter

_STEPS = 4  # Conjugate gradient steps. One is exact for one blank, and more hardly help.


@dataclass(frozen=True, eq=False)
class Imputer:
    """Fills the `features`. A fill's *score* is `slopes` @ basis functions, and the fill lies on
    the feature's curve from `scores` to `values`, both (features, points).

    `basis` gives the basis functions, which have the mean 0, and are 0 for a blank. `precision` is
    the inverse of their covariance matrix. They are scaled so that each feature's own block of that
    matrix is the identity. `n_rows` counts the rows that taught the imputer.
    """

    basis: Embedding
    precision: np.ndarray
    features: np.ndarray
    slopes: np.ndarray
    scores: np.ndarray
    values: np.ndarray
    n_rows: int

    def __call__(self, table: Any) -> Any:
        """Return the table with the blanks of `features` filled. Other blanks stay."""
        if isinstance(table, Table):
            width = table.cells.width
            filled = scatter(table.missing[self.features], self.features, width)
            estimates = scatter(self._estimate(table), self.features, width)
            cells = np.where(filled > 0, estimates, cast(Any, table.cells))
            return Table(labelled(cells, "filled"), table.missing - filled)
        blank = np.isnan(table[self.features])
        if len(rows := np.flatnonzero(blank.any(axis=0))):
            table, cells = table.copy(), np.ix_(self.features, rows)
            table[cells] = np.where(blank[:, rows], self._estimate(table[:, rows]), table[cells])
        return table

    def joint_variance(self, table: Any, effects: np.ndarray) -> Any:
        """How much more each output varies, given a row's other cells, than it would if each
        blank were the only one. An output is `effects` (outputs, functions) @ basis functions. The
        result is positive where blank columns stand in for each other, and negative where they
        cancel."""
        blank = self._blank_functions(table)
        if not isinstance(table, Table) and not blank.any():
            return 0.0
        unknowns = [blank * own[:, None] for own in effects]
        terms = (one * (solve_rows(self.precision, blank, one) - one) for one in unknowns)
        stack: Any = concatenate if isinstance(table, Table) else np.array
        return stack([term.sum(axis=0) for term in terms])

    def _estimate(self, table: Any) -> Any:
        known = self.basis.operations(table) if isinstance(table, Table) else self.basis(table)
        blank = self._blank_functions(table)
        completed = known - solve_rows(self.precision, blank, blank * (self.precision @ known))
        return interpolate(self.slopes @ completed, list(self.scores), list(self.values))

    def _blank_functions(self, table: Any) -> Any:
        return missing_flags(table, self.basis.columns.repeat(self.basis.vectors.shape[1]))


def solve_rows(matrix: np.ndarray, blank: Any, right: Any) -> Any:
    """For each row, solve matrix @ x = `right` among the entries that `blank` marks with 1, by
    conjugate gradients. `right` and x are (entries, rows), and are 0 in all other entries."""
    solution, residual, direction = 0.0, right, right
    norm = (right * right).sum(axis=0)
    for _ in range(_STEPS):
        change = blank * (matrix @ direction)
        step = norm / ((direction * change).sum(axis=0) + 1e-12)  # A solved row takes no step.
        solution, residual = step * direction + solution, residual - step * change
        norm, last_norm = (residual * residual).sum(axis=0), norm
        direction = residual + norm / (last_norm + 1e-12) * direction
    return solution
