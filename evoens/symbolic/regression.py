"""`Regression`: a fitness and a tuning mutation, for users who build a formula search from `gp`."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from evoens import gp
from evoens.parameters import refuse, whole
from evoens.symbolic.formulas import forest_opcodes, read_columns
from evoens.symbolic.tuning import TuningResult, TuningRows, tune_constants


class Regression:
    """The task of fitting `y` by a formula of the columns of `X`. Calling it gives a forest's
    fitness, and `tune` is a mutation that takes up to `steps` Levenberg-Marquardt steps.

    No tree is scored twice or tuned twice: `scored` and `tuned` are each a `gp.Memo`.

    A step that does not lower the error is undone, and still counts.
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, steps: int = 5) -> None:
        columns, self._names = read_columns(X)
        y = np.asarray(y, np.float64)
        if y.shape != columns.shape[1:]:
            refuse("The shape of y", y.shape, f"{columns.shape[1:]}, as X's rows")
        if not (np.isfinite(columns).all() and np.isfinite(y).all()):
            raise ValueError("X and y must be finite, without NaN.")
        self._rows = TuningRows.of(columns, y, np.ones(len(y)))
        self._steps = whole("steps", steps, 1)
        self.scored, self.tuned = gp.Memo(self._score), gp.Memo(self._tune)

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Minus the mean squared error of each of `trees`; minus infinity if it is undefined."""
        return np.array(self.scored(trees))

    def tune(self, trees: gp.Forest, rng: Generator | None = None) -> gp.Forest:
        """`trees` with constants that fit no worse, each within its range. `rng` is not used."""
        return trees.with_values(np.concatenate([[], *self.tuned(trees)]))

    def _score(self, trees: gp.Forest) -> list[float]:
        return (-self._run_tuner(trees, 0).losses).tolist()

    def _tune(self, trees: gp.Forest) -> list[np.ndarray]:
        _, _, offsets = trees.arrays
        return np.split(self._run_tuner(trees, self._steps).values, offsets[1:-1])

    def _run_tuner(self, trees: gp.Forest, steps: int) -> TuningResult:
        opcodes = forest_opcodes(trees, self._names)
        limits = trees.grammar.limits[:, trees.arrays[0]]
        return tune_constants(opcodes, trees.arrays, limits, self._rows, steps, scaled=False)
