"""Cross-fitted ridge regression on a large sparse matrix, by conjugate gradients.

Each pair of a fold and an output is one regression. A batch of regressions is solved together, as
the columns of dense arrays, so that one pass over the sparse matrix serves the whole batch.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.sparse.linalg import LinearOperator

from evoens.data.folds import Fold
from evoens.runtime.blocks import blocks

_PENALTIES = (27.0, 9.0, 3.0, 1.0, 1 / 3)  # Tried in turn. They suit rows of about unit norm.
_STEPS = 5  # Conjugate gradient steps for each penalty. More hardly change the held-out error.


def cross_fit(
    X: LinearOperator, y: np.ndarray, weights: np.ndarray, folds: Sequence[Fold], stop: Callable
) -> tuple[np.ndarray, np.ndarray]:
    """Regress y (outputs, rows) on X (rows, inputs) with row `weights`, once for each fold.

    The first fold must train on all usable rows, and list every row as held out. Returns that
    fold's coefficients (outputs, inputs), and for each row the predictions (outputs, rows) of the
    last fold that holds the row out. The predictions have no intercept.

    The penalty falls for as long as the held-out predictions improve, and `stop()` is false.
    """
    regressions = [(fold, output) for fold in folds for output in range(len(y))]
    batches = [regressions[block] for block in blocks(len(regressions), len(weights))]
    best, rows = -np.inf, folds[0].train
    for solutions in zip(*(_solution_path(X, y, weights, batch) for batch in batches)):
        predicted, full_means = np.empty(y.shape), dict[int, float]()
        fitted = (column for solution in solutions for column in (X @ solution).T)
        for ((train, test), output), values in zip(regressions, fitted):
            # A fold's mean prediction depends on its training targets, and so would reveal the
            # held-out ones. Therefore every fold is shifted to the mean of the first.
            mean = float(np.average(values[train], weights=weights[train]))
            predicted[output, test] = values[test] - mean + full_means.setdefault(output, mean)
        explained = _explained_variance(predicted[:, rows], y[:, rows], weights[rows])
        if explained <= best:
            break
        best, result = explained, (np.hstack(solutions)[:, : len(y)].T, predicted)
        if stop():
            break
    return result


def _solution_path(
    X: LinearOperator, y: np.ndarray, row_weights: np.ndarray, batch: Sequence[tuple[Fold, int]]
) -> Iterator[np.ndarray]:
    """For each penalty p, the solutions b (inputs, regressions) of (X'WX + p) b = X'Wy.

    W holds the weights of a fold's training rows, and X and y count as centred on those rows. Each
    penalty starts from the previous penalty's solution.
    """

    def moments(values: np.ndarray) -> np.ndarray:
        """X'W times the centred `values` (rows, regressions)."""
        return X.H @ (weights * (values - _dots(weights, values) / totals))

    weights, targets = np.zeros((2, len(row_weights), len(batch)), np.float32)
    for column, ((train, _), output) in enumerate(batch):
        weights[train, column], targets[:, column] = row_weights[train], y[output]
    totals = weights.sum(axis=0) + 1e-30
    residual = moments(targets)
    solution, last_penalty = np.zeros_like(residual), 0.0
    for penalty in _PENALTIES:
        residual = residual + (last_penalty - penalty) * solution
        direction, norm, last_penalty = residual, _dots(residual, residual), penalty
        for _ in range(_STEPS):
            change = moments(X @ direction) + penalty * direction
            step = norm / (_dots(direction, change) + 1e-30)
            solution, residual = solution + step * direction, residual - step * change
            norm, last_norm = _dots(residual, residual), norm
            direction = residual + norm / (last_norm + 1e-30) * direction
        yield solution


def _explained_variance(predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The targets' variance that the best positive multiple of the predictions explains.

    A network rescales its inputs anyway, so a strong penalty's shrinkage must not count as error.
    """
    x, y = (array - np.average(array, 1, weights, keepdims=True) for array in (predicted, targets))
    covariances = ((x * y) @ weights).clip(0)
    return float((covariances**2 / (x**2 @ weights + 1e-300)).sum())


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot product of each column of one matrix with the same column of another."""
    return np.einsum("ik,ik->k", first, second)
