"""Symbolic regression: the squared error of formulas, and the constants that lower it."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from evoens import gp
from evoens.parameters import refuse, whole
from evoens.symbolic import kernels
from evoens.symbolic.formulas import lower, read_columns
from evoens.symbolic.tuning import Rows, tuned

_TRIALS = 5  # For each step, on average.


class Regression:
    """The task of fitting `y` by a formula of the columns of `X`. Calling it gives a forest's
    fitness, and `tune` is a mutation that takes up to `steps` Levenberg-Marquardt steps.

    No tree is scored twice or tuned twice: `scored` and `tuned` are each a `gp.Memo`.
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, steps: int = 5) -> None:
        columns, self._names = read_columns(X)
        y = np.asarray(y, np.float64)
        if y.shape != columns.shape[1:]:
            refuse("The shape of y", y.shape, f"{columns.shape[1:]}, as X's rows")
        if not (np.isfinite(columns).all() and np.isfinite(y).all()):
            raise ValueError("X and y must be finite, without NaN.")
        self._rows = Rows.of(columns, y, np.ones(len(y)))
        self._steps = whole("steps", steps, 1)
        self.scored, self.tuned = gp.Memo(self._score), gp.Memo(self._tune)

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Minus the mean squared error of each of `trees`; minus infinity if it is undefined."""
        return np.array(self.scored(trees))

    def tune(self, trees: gp.Forest, rng: Generator | None = None) -> gp.Forest:
        """`trees` with constants that fit no worse, each within its range. `rng` is not used."""
        return trees.with_values(np.concatenate([[], *self.tuned(trees)]))

    def _score(self, trees: gp.Forest) -> list[float]:
        columns, y, _ = self._rows
        language = lower(trees, self._names)
        plan = kernels.planned(language, trees.arrays, len(columns), keep=False)
        sums = np.zeros(len(trees))
        kernels.squared_errors(*plan, trees.arrays, columns, y, sums)
        return np.fmax(-sums / len(y), -np.inf).tolist()

    def _tune(self, trees: gp.Forest) -> list[np.ndarray]:
        limits = trees.grammar.limits[:, trees.arrays[0]]
        language, trials = lower(trees, self._names), _TRIALS * self._steps
        result = tuned(language, trees.arrays, limits, self._rows, self._steps, trials)
        return np.split(result.values, trees.arrays[2][1:])[:-1]
