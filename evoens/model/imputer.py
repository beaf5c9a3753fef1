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
from evoens.operations import Table, labelled, missing_flags, scatter

_STEPS = 4  # Conjugate gradient steps. One is exact for one blank, and more hardly help.


@dataclass(frozen=True, eq=False)
class Imputer:
    """Fills the `features` with `centre` + `slopes` @ basis functions, clipped to `low` and `high`.

    `basis` gives the basis functions, which have the mean 0, and are 0 for a blank. `precision` is
    the inverse of their covariance matrix. They are scaled so that each feature's own block of that
    matrix is the identity. `centre`, `low` and `high` are (features, 1).
    """

    basis: Embedding
    precision: np.ndarray
    features: np.ndarray
    slopes: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __call__(self, table: Any) -> Any:
        """Return the table with the blanks of `features` filled. Other blanks stay."""
        if isinstance(table, Table):
            width = table.cells.width
            filled = scatter(table.missing[self.features], self.features, width)
            estimates, given = (
                scatter(self._estimate(table), self.features, width),
                cast(Any, table.cells),
            )
            return Table(
                labelled(np.where(filled > 0, estimates, given), "filled"), table.missing - filled
            )
        blank = np.isnan(table[self.features])
        if len(rows := np.flatnonzero(blank.any(axis=0))):
            table, cells = table.copy(), np.ix_(self.features, rows)
            table[cells] = np.where(blank[:, rows], self._estimate(table[:, rows]), table[cells])
        return table

    def joint_variance(self, table: Any, effects: np.ndarray) -> Any:
        """How much more the sum of `effects` (basis functions, 1) times the basis functions varies,
        given a row's other cells, than it would if each blank were the only one. It is positive
        where blank columns would have stood in for each other, and negative where they cancel."""
        blank = self._blank_functions(table)
        if not isinstance(table, Table) and not blank.any():
            return 0.0
        unknown = blank * effects
        return (unknown * (solve_rows(self.precision, blank, unknown) - unknown)).sum(axis=0)

    def _estimate(self, table: Any) -> Any:
        known = self.basis.operations(table) if isinstance(table, Table) else self.basis(table)
        blank = self._blank_functions(table)
        completed = known - solve_rows(self.precision, blank, blank * (self.precision @ known))
        return np.minimum(np.maximum(self.centre + self.slopes @ completed, self.low), self.high)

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
