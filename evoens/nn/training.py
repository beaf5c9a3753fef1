"""Training one network: the solver, a regulariser and the rules for stopping."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evoens.nn.evidence import Evidence, weight_groups
from evoens.nn.network import Network
from evoens.nn.objective import Objective, Rows, check_size
from evoens.nn.solver import Damping, OutOfTime, Solver, Stop
from evoens.parameters import number, refuse, whole

_WINDOW = 5  # Iterations between estimates of the decay, and over which `tol` is averaged.
_SETTLED = 0.05  # A change of the decay's logarithm that no longer matters.


@dataclass(frozen=True)
class Settings:
    """How to train. `regularization` is "bayesian", "ard" or a fixed weight decay."""

    softmax: bool = False
    regularization: Any = "bayesian"
    max_iter: int = 100
    tol: float = 1e-4
    n_iter_no_change: int = 6
    damping: Damping = field(default_factory=Damping)
    accelerate: bool = True
    float32: bool = True

    def __post_init__(self) -> None:
        whole("max_iter", self.max_iter, 1)
        whole("n_iter_no_change", self.n_iter_no_change, 1)
        number("tol", self.tol, 0)
        if not isinstance(self.regularization, str):
            number("regularization", self.regularization, 0)
        elif self.regularization not in ("bayesian", "ard"):
            refuse("regularization", self.regularization, "'bayesian', 'ard' or a number from 0 up")


@dataclass(frozen=True, eq=False)
class Trained:
    """A network, the decay of each weight, and how training went. Losses are means over rows.

    `score` ranks networks trained on the same rows, lowest first: the validation loss if there is
    one, otherwise `Evidence.criterion`.
    """

    network: Network
    decay: np.ndarray
    stop: Stop
    history: dict[str, np.ndarray]
    effective_parameters: float = math.nan
    noise_variance: float = math.nan
    score: float = math.inf


def train(
    start: Network,
    rows: Rows,
    settings: Settings,
    validation: Rows | None = None,
    input_groups: np.ndarray | None = None,
    decay: np.ndarray | None = None,
    expired: Callable[[], bool] = lambda: False,
    watch: Callable[[float], bool] | None = None,
    measure: bool = False,
) -> Trained:
    """Train from the weights of `start`, and from an earlier run's `decay` if one is given.

    With `validation` rows, training stops early and the best weights are restored. ARD learns one
    decay for each of `input_groups`. `watch` gets each iteration's loss and may end the run.
    `measure` spends one more iteration's time on the evidence at the final weights.
    """
    objective = Objective(start.hidden, rows, settings.softmax, settings.float32, expired)
    check_size(objective.sizes, objective.n_residuals)
    judge = validation and Objective(start.hidden, validation, settings.softmax)
    evidence = _evidence(objective, settings, input_groups)
    adaptive = isinstance(settings.regularization, str)
    if decay is None or not adaptive:
        first = (2.0 if settings.softmax else 0.3) if adaptive else settings.regularization
        decay = np.full(objective.n_weights, float(first))

    history: dict[str, list[float]] = defaultdict(list, loss=[])
    weights, stop, drift, gains = start.weights, Stop.MAX_ITER, 0.0, []
    lowest, failures = judge.mean(judge.loss(weights)) if judge else math.inf, 0
    try:
        solver = Solver(objective, weights, decay, settings.damping, settings.accelerate)
        for iteration in range(settings.max_iter):
            if expired():
                raise OutOfTime
            if adaptive and iteration and iteration % _WINDOW == 0:
                drift, decay = evidence.update(solver), solver.decay
            if not solver.step():
                if adaptive and evidence.update(solver) > _SETTLED:
                    solver.damping, decay = float(settings.damping.initial), solver.decay
                    continue
                stop = Stop.NO_DESCENT
                break
            gains.append(solver.gain)
            history["loss"].append(objective.mean(solver.loss))
            history["damping"].append(solver.damping)
            if adaptive:
                history["effective_parameters"].append(evidence.effective_parameters)
            if judge:
                history["validation_loss"].append(judge.mean(judge.loss(solver.weights)))
                failures = 0 if history["validation_loss"][-1] < lowest else failures + 1
                lowest = min(lowest, history["validation_loss"][-1])
            if not failures:
                weights = solver.weights
            flat = len(gains) > _WINDOW and sum(gains[-_WINDOW:]) < _WINDOW * settings.tol
            reasons = {
                Stop.CALLBACK: watch is not None and watch(history["loss"][-1]),
                Stop.VALIDATION: failures >= settings.n_iter_no_change,
                Stop.CONVERGED: flat and drift < max(_SETTLED, 500 * settings.tol),
            }
            if any(reasons.values()):
                stop = max(reasons, key=reasons.__getitem__)
                break
        if measure:
            evidence.measure(Solver(objective, weights, decay, Damping(solver.damping)))
    except OutOfTime:
        stop = Stop.TIME
    if not judge and history["loss"]:
        lowest = evidence.criterion(solver.loss)
    return Trained(
        Network.from_weights(start.hidden, objective.sizes, weights),
        decay,
        stop,
        {name: np.array(values) for name, values in history.items()},
        evidence.effective_parameters,
        evidence.noise_variance,
        lowest,
    )


def _evidence(objective: Objective, settings: Settings, groups: np.ndarray | None) -> Evidence:
    inputs, targets, row_weights = objective.rows
    if settings.regularization != "ard":
        groups = np.zeros(len(inputs), int)
    elif groups is None:
        groups = np.arange(len(inputs))
    observations = float(row_weights.sum()) * len(targets)
    return Evidence(weight_groups(objective.sizes, groups), observations, settings.softmax)
