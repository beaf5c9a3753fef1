"""Levenberg-Marquardt for loss(w) + sum(decay * w^2) / 2. It knows nothing of networks."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple, Protocol

import numpy as np

MAX_DAMPING = 1e10
_MIN_DAMPING = 1e-14

Solve = Callable[[np.ndarray], np.ndarray]


class Stop(StrEnum):
    """Why training ended."""

    CONVERGED = "the loss stopped improving by more than tol"
    NO_DESCENT = "no step lowers the loss any further"
    MAX_ITER = "max_iter was reached"
    VALIDATION = "the validation loss stopped improving"
    TIME = "the time limit was reached"
    CALLBACK = "the callback asked to stop"


class OutOfTime(Exception):
    """A problem may raise this in mid-step; the solver then still holds its last good weights."""


class Damping(NamedTuple):
    """The first damping, and its factors after an accepted and after a rejected step.

    With `graded`, only a step that gains what the quadratic model predicted earns the whole
    decrease (Nielsen's rule), so that few steps are rejected.
    """

    initial: float = 10.0
    decrease: float = 0.3
    increase: float = 3.0
    graded: bool = True


class System(Protocol):
    """J'J at one point."""

    def factor(self, diagonal: np.ndarray) -> Solve | None:
        """A solver for J'J + diag(diagonal), or None if that is singular."""

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """The diagonal of J'J (J'J + diag(diagonal))^-1, or None if that is singular."""


class Problem(Protocol):
    """What the solver needs of a loss."""

    def evaluate(self, weights: np.ndarray, anchor: np.ndarray = ...) -> tuple[float, np.ndarray]:
        """The loss without decay, and J'e: the errors e at `weights`, J at `anchor` if given."""

    def system(self, weights: np.ndarray, typical_diagonal: float) -> System:
        """J'J, precise enough for a solve in which about `typical_diagonal` is added."""


class Solver:
    """One minimisation, advanced by `step`. `decay` may be changed between steps."""

    def __init__(
        self,
        problem: Problem,
        weights: np.ndarray,
        decay: np.ndarray | float = 0.0,
        damping: Damping = Damping(),  # noqa: B008
        accelerate: bool = True,
    ) -> None:
        self.problem = problem
        self.weights = np.array(weights, dtype=np.float64)
        self.decay = np.zeros(len(weights)) + decay
        self.damping = damping.initial
        self.loss, self._gradient = problem.evaluate(self.weights)
        self.gain = math.inf
        """The last step's relative decrease of the penalised loss."""
        self._schedule, self._accelerate = damping, accelerate
        self._system: System | None = None

    @property
    def system(self) -> System:
        """The Gauss-Newton system at the current weights; rejected steps reuse it."""
        if self._system is None:
            added = self.damping + np.sort(self.decay)[len(self.decay) // 2]
            self._system = self.problem.system(self.weights, added)
        return self._system

    @np.errstate(all="ignore")  # An overflow ends in a loss that is not lower: a rejected step.
    def step(self) -> bool:
        """Raise the damping until a step lowers the penalised loss. False if none does."""
        pull = self.decay * self.weights
        before, downhill = self.loss + 0.5 * (pull @ self.weights), -(self._gradient + pull)
        while self.damping <= MAX_DAMPING:
            solve = self.system.factor(self.decay + self.damping)
            if solve is not None:
                velocity = solve(downhill)
                trial = self.weights + velocity
                if self._accelerate:
                    trial = self._bent(trial, velocity, solve)
                loss, gradient = self.problem.evaluate(trial)
                gained = before - loss - 0.5 * (trial @ (self.decay * trial))
                if gained > 0:
                    self.weights, self.loss, self._gradient = trial, loss, gradient
                    self.gain, self._system = float(gained / before), None
                    self._relax(2 * gained / (velocity @ (downhill + self.damping * velocity)))
                    return True
            self.damping *= self._schedule.increase
        return False

    def _bent(self, trial: np.ndarray, velocity: np.ndarray, solve: Solve) -> np.ndarray:
        """Geodesic acceleration bends the step v along the valley.

        With the errors' second derivative along v taken as a finite difference over the whole
        step, the bend is a second solve with the same factor:
        (J'J + D) a = -(J'e(w + v) + decay (w + v) + damping v).
        """
        slope = self.problem.evaluate(trial, self.weights)[1] + self.decay * trial
        bend = solve(slope + self.damping * velocity)
        return trial - bend if bend @ bend < 2 * (velocity @ velocity) else trial

    def _relax(self, share_of_predicted: float) -> None:
        factor = self._schedule.decrease
        if self._schedule.graded and 0 < share_of_predicted < 1:
            factor = max(factor, 1 - (2 * share_of_predicted - 1) ** 3)
        self.damping = max(self.damping * factor, _MIN_DAMPING)
