"""Levenberg-Marquardt for loss(w) + sum(decay * w^2) / 2. It knows nothing of networks.

J is the Jacobian of the errors e with respect to the weights w. So J'e is the loss's gradient, and
J'J approximates its curvature. A step v, the *velocity*, solves (J'J + D) v = -(J'e + decay w),
where the diagonal D is decay + damping. More damping gives a shorter step.
"""

import math
from enum import StrEnum
from typing import NamedTuple, Protocol

import numpy as np

from evoens.runtime.compiling import brief_kernel

MAX_DAMPING = 1e10  # If a step this short does not lower the loss, the solver gives up.
MIN_DIAGONAL = 1e-14  # The least damping or decay: it keeps J'J invertible on noise-free data.
_RIGID = 1e16  # Added to a weight's diagonal entry, this dwarfs any damping and pins the weight.
_ROUNDS = 3  # Solves in one step with bounds. Weights that still cross a bound are then clipped.


class Stop(StrEnum):
    """Why training ended. The loop that calls `Solver.step` picks the reason."""

    CONVERGED = "the loss stopped improving by more than tol"
    NO_DESCENT = "no step lowers the loss any further"
    MAX_ITER = "max_iter was reached"
    VALIDATION = "the validation loss stopped improving"
    HELD_OUT = "held-out rows showed no gain from training longer"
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

    def solve(self, diagonal: np.ndarray, shift: float, vector: np.ndarray) -> np.ndarray | None:
        """(J'J + diag(diagonal + shift))^-1 vector, or None if that is singular."""

    def solve_again(self, vector: np.ndarray) -> np.ndarray:
        """Solve the system of the last `solve`, which must have succeeded, for another vector."""

    def determined(self, diagonal: np.ndarray) -> np.ndarray | None:
        """The diagonal of J'J (J'J + diag(diagonal))^-1, or None if that is singular. It says how
        far the data settles each weight, from 0 to 1."""


class Problem(Protocol):
    """What the solver needs of a loss."""

    def evaluate(self, weights: np.ndarray, anchor: np.ndarray = ...) -> tuple[float, np.ndarray]:
        """The loss without decay, and J'e: the errors e at `weights`, J at `anchor` if given."""

    def system(self, weights: np.ndarray, typical_diagonal: float) -> System:
        """J'J at `weights`, precise enough for a solve that adds about `typical_diagonal`.

        The result is valid until the next call.
        """


class Solver:
    """One minimisation, advanced by `step`. `decay` may be changed between steps.

    The weights must start within any `bounds` (2, weights), and stay there. With `accelerate`,
    `_bend` corrects each step for the curvature of the errors.
    `_height` is the loss plus the penalty for the weights, and `_downhill` is minus its gradient.
    """

    def __init__(
        self,
        problem: Problem,
        weights: np.ndarray,
        decay: np.ndarray | float = 0.0,
        damping: Damping = Damping(),  # noqa: B008
        accelerate: bool = True,
        bounds: np.ndarray | None = None,
    ) -> None:
        self.problem, self._bounds = problem, bounds
        self.weights = np.array(weights, dtype=np.float64)
        self.damping = float(damping.initial)
        self.loss, self._gradient = problem.evaluate(self.weights)
        self.decay = np.zeros(len(weights)) + decay
        self.gain = math.inf
        """The last step's relative decrease of the penalised loss."""
        self._schedule, self._accelerate = damping, accelerate
        self._system: System | None = None

    @property
    def decay(self) -> np.ndarray:
        """The decay of each weight. Change the array by assignment, not in place."""
        return self._decay

    @decay.setter
    def decay(self, decay: np.ndarray) -> None:
        self._decay, self._typical_decay = decay, float(np.sort(decay)[len(decay) // 2])
        self._downhill = np.empty(len(decay))
        self._height = _penalise(self.loss, self._gradient, self.weights, decay, self._downhill)

    @property
    def gradient_norm(self) -> float:
        """The length of the penalised loss's gradient."""
        return math.sqrt(self._downhill @ self._downhill)

    @property
    def stiffness(self) -> np.ndarray | float:
        """What to add to the diagonal of J'J to hold still each weight that the gradient presses
        against a bound."""
        if self._bounds is None:
            return 0.0
        low, high = self._bounds
        return _RIGID * (self.weights == np.where(self._downhill > 0, high, low))

    def refresh(self) -> None:
        """Take note that the problem's loss has changed."""
        self.loss, self._gradient = self.problem.evaluate(self.weights)
        self.decay, self._system = self._decay, None  # The setter recomputes the height.

    @property
    def system(self) -> System:
        """The Gauss-Newton system at the current weights; rejected steps reuse it."""
        if self._system is None:
            self._system = self.problem.system(self.weights, self.damping + self._typical_decay)
        return self._system

    def step(self) -> bool:
        """Raise the damping until a step lowers the penalised loss. False if none does.

        A step that overflows ends in a loss that is not lower, and so is rejected.
        """
        while self.damping <= MAX_DAMPING:
            velocity = self._velocity()
            if velocity is not None:
                trial, downhill = self.weights + velocity, np.empty(len(velocity))
                predicted = _predicted_gain(velocity, self._downhill, self.damping)
                if self._accelerate:
                    trial = self._bend(trial, velocity)
                if self._bounds is not None:
                    trial = trial.clip(*self._bounds)
                loss, gradient = self.problem.evaluate(trial)
                height = _penalise(loss, gradient, trial, self._decay, downhill)
                gained = self._height - height
                if gained > 0:
                    self.gain, self._system = gained / self._height, None
                    self.weights, self.loss, self._gradient = trial, loss, gradient
                    self._height, self._downhill = height, downhill
                    self._lower_damping(gained / predicted if predicted else math.inf)
                    return True
            self.damping *= self._schedule.increase
        return False

    def _velocity(self) -> np.ndarray | None:
        """The damped Gauss-Newton step. With bounds, this is an active-set method: a weight that
        would cross a bound is tied to the bound by a rigid spring, and the others are solved again.
        """
        if self._bounds is None:
            return self.system.solve(self._decay, self.damping, self._downhill)
        room, stiffness = self._bounds - self.weights, self.stiffness
        # `allowed` is the step within the bounds. A tied weight's entry no longer changes.
        allowed = np.zeros(len(self.weights))
        for _ in range(_ROUNDS):
            pull = self._downhill + stiffness * allowed  # A spring pulls its weight by `allowed`.
            velocity = self.system.solve(self._decay + stiffness, self.damping, pull)
            if velocity is None:
                return None
            allowed = np.where(stiffness, allowed, velocity.clip(*room))
            if not (crossing := (allowed != velocity) & (stiffness == 0)).any():
                break
            stiffness = stiffness + _RIGID * crossing
        return allowed

    @np.errstate(all="ignore")
    def _bend(self, trial: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        """Geodesic acceleration bends the step v along the valley.

        With the errors' second derivative along v taken as a finite difference over the whole
        step, the bend a is a second solve with the same factorised matrix:
        (J'J + D) a = -(J'e(w + v) + decay (w + v) + damping v).
        """
        slope = self.problem.evaluate(trial, self.weights)[1] + self._decay * trial
        bend = self.system.solve_again(slope + self.damping * velocity)
        # A bend of sqrt(2) times the step's length or more is not trusted.
        return trial - bend if bend @ bend < 2 * (velocity @ velocity) else trial

    def _lower_damping(self, share_of_predicted: float) -> None:
        """Update the damping after an accepted step. By Nielsen's rule, the factor falls from 2 for
        no gain, through 1 for half of the predicted gain, to `decrease` for all of it."""
        factor = self._schedule.decrease
        if self._schedule.graded and 0 < share_of_predicted < 1:
            factor = max(factor, 1 - (2 * share_of_predicted - 1) ** 3)
        self.damping = max(self.damping * factor, MIN_DIAGONAL)


# On a small network, NumPy's calls for these few sums would hold the GIL for much of an iteration.
@brief_kernel
def _penalise(
    loss: float, gradient: np.ndarray, weights: np.ndarray, decay: np.ndarray, downhill: np.ndarray
) -> float:
    """The loss plus the decay's penalty. Minus the gradient of that sum goes into `downhill`."""
    for i in range(len(weights)):
        loss += 0.5 * decay[i] * weights[i] * weights[i]
        downhill[i] = -(gradient[i] + decay[i] * weights[i])
    return loss


@brief_kernel
def _predicted_gain(velocity: np.ndarray, downhill: np.ndarray, damping: float) -> float:
    """The gain that the quadratic model predicts for a step."""
    gain = 0.0
    for i in range(len(velocity)):
        gain += velocity[i] * (downhill[i] + damping * velocity[i])
    return 0.5 * gain
