"""Cross-fitted ridge regression on a large sparse matrix, by conjugate gradients."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array, hstack

from evoens.data.folds import Fold
from evoens.runtime.blocks import blocks

_PENALTIES = (27.0, 9.0, 3.0, 1.0, 1 / 3)  # For rows of about unit norm.
_STEPS = 5  # From the last penalty's solution. More hardly change the held-out error.


class Design(NamedTuple):
    """The matrix (rows, inputs) that is `left` @ `right`, which are much smaller than it is."""

    left: csr_array
    right: csr_array

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """The matrix times (inputs, `WIDTH`)."""
        return self.left @ (self.right @ coefficients)

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """Its transpose times (rows, `WIDTH`)."""
        return self.right.T @ (self.left.T @ values)

    def beside(self, other: "Design") -> "Design":
        """With the inputs of the other after its own."""
        left = hstack([self.left, other.left], "csr")
        return Design(left, block_diag([self.right, other.right], "csr"))


class CrossFit:
    """A ridge regression of `targets` (outputs, rows) for each fold, and one for all `rows`.

    Their penalty falls for as long as that lowers the held-out error.
    """

    def __init__(
        self,
        design: Design,
        targets: np.ndarray,
        row_weights: np.ndarray,
        rows: np.ndarray,
        folds: Sequence[Fold],
        expired: Callable[[], bool],
    ) -> None:
        self._targets, self._row_weights = targets, row_weights
        # Rows that no fold holds out get the first regression, of all rows.
        folds = [Fold(rows, np.arange(len(row_weights))), *folds]
        regressions = [(fold, output) for fold in folds for output in range(len(targets))]
        self._batches = [regressions[at] for at in blocks(len(regressions), len(row_weights))]
        best, self._solutions = -np.inf, tuple[np.ndarray, ...]()
        for solutions in zip(*(self._path(design, batch) for batch in self._batches)):
            outputs = self._held_out(design, solutions)
            explained = _explained(outputs[:, rows], targets[:, rows], row_weights[rows])
            if explained <= best:
                break
            best, self._solutions = explained, solutions
            if expired():
                break

    def coefficients(self, n_inputs: int) -> np.ndarray:
        """Those (outputs, inputs) of the first inputs, from all rows."""
        return np.hstack(self._solutions)[:n_inputs, : len(self._targets)].T

    def scores(self, design: Design) -> np.ndarray:
        """The part (outputs, rows) of the first inputs, which are `design`, in the predictions of
        the folds that held each row out."""
        return self._held_out(design, [own[: design.right.shape[1]] for own in self._solutions])

    def _held_out(self, design: Design, solutions: Sequence[np.ndarray]) -> np.ndarray:
        scores, levels = np.empty(self._targets.shape), dict[int, float]()
        for batch, solution in zip(self._batches, solutions):
            for ((train, test), output), own in zip(batch, design.times(solution).T):
                # A fold's intercept comes from its targets, and would tell of those that it lacks.
                # So every fold gets the level of the regression of all rows.
                mean = float(np.average(own[train], weights=self._row_weights[train]))
                scores[output, test] = own[test] - mean + levels.setdefault(output, mean)
        return scores

    def _path(self, design: Design, batch: Sequence[tuple[Fold, int]]) -> Iterator[np.ndarray]:
        """For each penalty p, the solutions b of (X'WX + p) b = X'Wy, for centred X and y."""

        def moments(values: np.ndarray) -> np.ndarray:
            means = _dots(weights, values) / totals
            return design.transposed_times(weights * (values - means))

        weights, targets = np.zeros((2, len(self._row_weights), len(batch)), np.float32)
        for lane, ((train, _), output) in enumerate(batch):
            weights[train, lane], targets[:, lane] = self._row_weights[train], self._targets[output]
        totals = weights.sum(axis=0) + 1e-30
        residual = moments(targets)
        solution, last_penalty = np.zeros_like(residual), 0.0
        for penalty in _PENALTIES:
            residual = residual + (last_penalty - penalty) * solution
            direction, norm, last_penalty = residual, _dots(residual, residual), penalty
            for _ in range(_STEPS):
                change = moments(design.times(direction)) + penalty * direction
                step = norm / (_dots(direction, change) + 1e-30)
                solution, residual = solution + step * direction, residual - step * change
                norm, last_norm = _dots(residual, residual), norm
                direction = residual + norm / (last_norm + 1e-30) * direction
            yield solution


def _explained(outputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray) -> float:
    """The targets' variance that the outputs explain once they are rescaled, as a network will."""
    x, y = (own - np.average(own, 1, row_weights, keepdims=True) for own in (outputs, targets))
    covariances = ((x * y) @ row_weights).clip(0)
    return float((covariances**2 / (x**2 @ row_weights + 1e-300)).sum())


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->k", first, second)
