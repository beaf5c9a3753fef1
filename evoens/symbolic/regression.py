"""Symbolic regression: the squared error of formulas, and the constants that lower it."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from evoens import gp
from evoens.nn.solver import Damping, Solver
from evoens.nn.systems import Primal
from evoens.parameters import refuse, whole
from evoens.symbolic import kernels
from evoens.symbolic.formulas import lower, read_columns

# Most constants enter almost linearly, so the first step is nearly Gauss-Newton's.
_DAMPING = Damping(initial=1e-2, decrease=0.1, increase=10.0)
_TOLERANCE = 1e-4  # A step that lowers the loss by less than this fraction is the last.


class Regression:
    """The task of fitting `y` by a formula of the columns of `X`. Calling it gives a forest's
    fitness, and `tune` is a mutation that takes up to `steps` Levenberg-Marquardt steps.

    No tree is scored twice or tuned twice: `scored` and `tuned` are each a `gp.Memo`.
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, steps: int = 5) -> None:
        self._columns, self._names = read_columns(X)
        self._y = np.array(y, np.float64)
        if self._y.shape != self._columns.shape[1:]:
            refuse("The shape of y", self._y.shape, f"{self._columns.shape[1:]}, as X's rows")
        if not (np.isfinite(self._columns).all() and np.isfinite(self._y).all()):
            raise ValueError("X and y must be finite, without NaN.")
        self._steps = whole("steps", steps, 1)
        self.scored, self.tuned = gp.Memo(self._score), gp.Memo(self._tune)

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Minus the mean squared error of each of `trees`; minus infinity if it is undefined."""
        return np.array(self.scored(trees))

    def tune(self, trees: gp.Forest, rng: Generator | None = None) -> gp.Forest:
        """`trees` with constants that fit no worse, each within its range. `rng` is not used."""
        return trees.with_values(np.concatenate([[], *self.tuned(trees)]))

    def _score(self, trees: gp.Forest) -> list[float]:
        language = lower(trees, self._names)
        plan = kernels.planned(language, trees.arrays, len(self._columns), keep=False)
        sums = np.zeros(len(trees))
        kernels.squared_errors(*plan, trees.arrays, self._columns, self._y, sums)
        return np.fmax(-sums / len(self._y), -np.inf).tolist()

    def _tune(self, trees: gp.Forest) -> Iterator[np.ndarray]:
        language = lower(trees, self._names)
        for position in range(len(trees)):
            fit = Fit(language, trees.take(position), self._columns, self._y)
            yield fit.values(_minimise(fit, self._steps) if len(fit.start) else fit.start)


class Fit:
    """Half the squared error of a forest's one tree, by its constants: the solver's `Problem`.

    A constant beyond its range counts as the range's end.
    """

    def __init__(
        self, language: kernels.Language, tree: gp.Forest, columns: np.ndarray, y: np.ndarray
    ) -> None:
        self._tree, self._columns, self._y = tree.arrays, columns, y
        plan, registers = kernels.planned(language, self._tree, len(columns), keep=True)
        self._workspace = plan, registers, np.empty_like(registers)
        symbols, values, _ = self._tree
        self._constants = np.flatnonzero(language[1][symbols] == kernels.CONSTANT)
        self._low, self._high, _ = tree.grammar.ranges[:, symbols[self._constants]]
        self.start = values[self._constants]
        self._last: tuple[np.ndarray, np.ndarray] = np.empty(0), np.empty(0)

    def values(self, weights: np.ndarray) -> np.ndarray:
        """The value of every node, with these constants."""
        values = self._tree[1].copy()
        values[self._constants] = weights.clip(self._low, self._high)
        values.flags.writeable = False  # As in `Forest.arrays`, or Numba would compile anew.
        return values

    def evaluate(
        self, weights: np.ndarray, anchor: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        """The loss, and J'e: the errors e at `weights`, J at `anchor` if given."""
        errors = self._linearised(weights)[-1] - self._y
        jacobian = self._linearised(weights if anchor is None else anchor)[:-1]
        return float(errors @ errors) / 2, jacobian @ errors

    def system(self, weights: np.ndarray, typical_diagonal: float) -> Primal:
        """J'J."""
        jacobian = self._linearised(weights)[:-1]
        return Primal(jacobian @ jacobian.T, single=False)

    def _linearised(self, weights: np.ndarray) -> np.ndarray:
        if weights is not self._last[0]:
            tree = self._tree[0], self.values(weights), self._tree[2]
            rows = np.empty((len(weights) + 1, len(self._y)))
            kernels.linearise(*self._workspace, tree, self._columns, self._constants, rows)
            rows[:-1][tree[1][self._constants] != weights] = 0.0
            self._last = weights, rows
        return self._last[1]


@np.errstate(all="ignore")  # A step whose loss is NaN is rejected.
def _minimise(fit: Fit, steps: int) -> np.ndarray:
    solver = Solver(fit, fit.start, damping=_DAMPING, accelerate=False)
    if not 0 < solver.loss < np.inf:
        return solver.weights
    for _ in range(steps):
        if not solver.step() or solver.gain < _TOLERANCE:
            break
    return solver.weights
