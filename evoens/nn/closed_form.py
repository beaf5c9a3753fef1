"""Linear models without iterations, for more outputs than Levenberg-Marquardt can afford."""

import numpy as np

from evoens.nn.network import Checkpoint, Network
from evoens.nn.objective import Rows
from evoens.nn.solver import Stop
from evoens.nn.training import Trained

_SHRINKAGE = 0.05  # Added to each input's variance within the classes, or it could be 0.


def solve_linear(rows: Rows, classify: bool) -> Trained:
    """Linear discriminant analysis for classes, and otherwise ridge regression."""
    layer = _discriminant(rows) if classify else _ridge(rows)
    checkpoint = Checkpoint(np.ones(layer.size), np.inf, np.ones(1), 0)
    history = {"loss": np.empty(0)}
    return Trained(Network((), (layer,)), checkpoint, Stop.CONVERGED, history, layer.size, 0.0, 0)


def _ridge(rows: Rows) -> np.ndarray:
    design = np.vstack([rows.inputs, np.ones(len(rows.row_weights))])
    weighted = design * rows.row_weights
    return np.linalg.solve(weighted @ design.T + np.eye(len(design)), weighted @ rows.targets.T).T


def _discriminant(rows: Rows) -> np.ndarray:
    """With class means m, priors p and a common covariance C, a class's score is
    m' C^-1 (x - m / 2) + log p."""
    inputs, targets, row_weights = rows
    sizes = targets @ row_weights + 1e-3 * row_weights.min()  # A fold may lack a class.
    means = (inputs * row_weights) @ targets.T / sizes
    deviations = inputs - means @ targets
    covariance = (deviations * row_weights) @ deviations.T / sizes.sum()
    slopes = np.linalg.solve(covariance + _SHRINKAGE * np.eye(len(inputs)), means)
    biases = np.log(sizes / sizes.sum()) - (means * slopes).sum(axis=0) / 2
    return np.column_stack([slopes.T, biases])
