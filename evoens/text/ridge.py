"""Cross-fitted ridge regression on a large sparse matrix, by conjugate gradients.

Each pair of a fold and an output is one regression. A batch of regressions is solved together, as
the columns of dense arrays, so that one pass over the sparse matrix serves the whole batch.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator

from evoens.data.folds import Fold
from evoens.runtime.blocks import blocks
from evoens.runtime.deadline import Deadline

_PENALTY = 3.0  # It suits rows of about unit norm. Choosing one for each table gains very little.
_STEPS = 12  # Of conjugate gradients. More hardly change the held-out error.


def cross_fit(
    X: LinearOperator, y: np.ndarray, weights: np.ndarray, folds: Sequence[Fold], stop: Deadline
) -> tuple[np.ndarray, np.ndarray]:
    """Regress y (outputs, rows) on X (rows, inputs) with row `weights`, once for each fold.

    The first fold must train on all usable rows, and list every row as held out. Returns that
    fold's coefficients (outputs, inputs), and for each row the predictions (outputs, rows) of the
    last fold that holds the row out. The predictions have no intercept.
    """
    regressions = [(fold, output) for fold in folds for output in range(len(y))]
    coefficients: list[np.ndarray] = []
    predicted, full_means = np.empty(y.shape), dict[int, float]()
    for block in blocks(len(regressions), len(weights)):
        solution = _solve(X, y, weights, regressions[block], stop)
        coefficients += list(solution.T[: len(y) - len(coefficients)])
        for ((train, test), output), values in zip(regressions[block], (X @ solution).T):
            # A fold's mean prediction depends on its training targets, and so would reveal the
            # held-out ones. Therefore every fold is shifted to the mean of the first fold.
            mean = float(np.average(values[train], weights=weights[train]))
            predicted[output, test] = values[test] - mean + full_means.setdefault(output, mean)
    return np.array(coefficients), predicted


def _solve(
    X: LinearOperator, y: np.ndarray, row_weights: np.ndarray, batch: list, stop: Deadline
) -> np.ndarray:
    """The solutions b (inputs, regressions) of (X'WX + penalty) b = X'Wy.

    `batch` has a fold and an output for each regression. W holds the weights of the fold's training
    rows, and X and y count as centred on those rows. Once the deadline `stop` has passed, the
    solutions are returned as they are.
    """

    def moments(values: np.ndarray) -> np.ndarray:
        """X'W times the centred `values` (rows, regressions)."""
        return X.H @ (weights * (values - _dots(weights, values) / totals))

    weights, targets = np.zeros((2, len(row_weights), len(batch)), np.float32)
    for column, ((train, _), output) in enumerate(batch):
        weights[train, column], targets[:, column] = row_weights[train], y[output]
    totals = weights.sum(axis=0) + 1e-30
    direction = residual = moments(targets)
    solution, norm = np.zeros_like(residual), _dots(residual, residual)
    for _ in range(_STEPS):
        change = moments(X @ direction) + _PENALTY * direction
        step = norm / (_dots(direction, change) + 1e-30)
        solution, residual = solution + step * direction, residual - step * change
        norm, last_norm = _dots(residual, residual), norm
        direction = residual + norm / (last_norm + 1e-30) * direction
        if stop():
            break
    return solution


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot product of each column of one matrix with the same column of another."""
    return np.einsum("ik,ik->k", first, second)
