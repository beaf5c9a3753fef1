"""Training one network by Levenberg-Marquardt, or solving for a linear one.

The *decay* is each weight's L2 penalty. With "bayesian" regularization, `Evidence` estimates it
from the data for groups of weights; "ard" (automatic relevance determination) also groups them by
input. `TrainingRows` are inputs (inputs, rows), targets (outputs, rows) and row weights. More
*damping* gives a shorter step. *Precisions* are factors on the outputs' losses, which `Evidence`
learns from each output's noise.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from evoens.losses import CrossEntropy, Loss, SquaredError
from evoens.nn.evidence import Evidence, weight_groups
from evoens.nn.network import Checkpoint, Hidden, Network, Signs, reflected
from evoens.nn.objective import Objective, Reweighted, TrainingRows, check_size
from evoens.nn.solver import Damping, OutOfTime, Solver, Stop
from evoens.parameters import number, refuse, whole

_WINDOW = 5  # Iterations between estimates of the decay, and over which `tol` is averaged.
_SETTLED = 0.05  # A change of the decay's logarithm that no longer matters.
_FIRST_DECAY = 0.3  # The decay until the evidence has been measured, for standardised targets.
_FIRST_SOFTMAX_DECAY = 2.0  # Higher, because on separable rows the weights grow without limit.

_SHRINKAGE = 0.05  # Added to each input's variance within the classes, or it could be 0.


@dataclass(frozen=True)
class Settings:
    """How to train. `regularization` is "bayesian", "ard" or a fixed weight decay.

    `accelerate` bends each step along the loss's valley (geodesic acceleration). `float32` computes
    the curvature in single precision while that suffices. With `keep_decay`, a checkpoint's decay
    stays as it is. `output_weights` are factors on each output's loss.
    """

    regularization: str | float = "bayesian"
    max_iter: int = 100
    tol: float = 1e-4
    n_iter_no_change: int = 6
    damping: Damping = field(default_factory=Damping)
    accelerate: bool = True
    float32: bool = True
    keep_decay: bool = False
    output_weights: Sequence[float] | None = None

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
    """The network with the weights of step `best_step`, and a checkpoint to resume from.

    `score` ranks networks that were trained on the same rows, lowest first. It is the validation
    loss if there is one, otherwise `Evidence.criterion`, an estimate of the loss on new rows.
    `effective_parameters` says how many of the weights the data determines.
    """

    network: Network
    checkpoint: Checkpoint
    stop: Stop
    history: dict[str, np.ndarray]
    effective_parameters: float
    score: float
    best_step: int


def train(
    start: Network,
    rows: TrainingRows,
    loss: Loss,
    settings: Settings,
    validation: TrainingRows | None = None,
    input_groups: np.ndarray | None = None,
    resume: Checkpoint | None = None,
    expired: Callable[[], bool] = lambda: False,
    watch: Callable[[float], bool] | None = None,
    measure: bool = False,
    signs: Signs | None = None,
) -> Trained:
    """Train from the weights of `start`, and from an earlier run's checkpoint if one is given.

    With `validation` rows, training stops early and the best weights are restored. ARD learns one
    decay for each of `input_groups`. `watch` gets each iteration's loss and may end the run.
    `measure` spends one more iteration's time on the evidence at the final weights. With `signs`,
    the network is monotone after every step.
    """
    started = perf_counter()
    factors = settings.output_weights
    adaptive = isinstance(settings.regularization, str)
    objective = _objective(start.hidden, rows, loss, factors, adaptive, settings.float32, expired)
    check_size(objective.sizes, objective.n_residuals)
    validator = validation and _objective(start.hidden, validation, loss, factors)
    if settings.regularization != "ard":
        input_groups = np.zeros(len(rows.inputs), int)
    elif input_groups is None:
        input_groups = np.arange(len(rows.inputs))
    groups = weight_groups(objective.sizes, input_groups)
    evidence = Evidence(groups, objective, settings.keep_decay)

    # Choose the first decay and damping. A checkpoint's decay counts only if it is adaptive, fits
    # this network and has no zeros.
    first = _FIRST_SOFTMAX_DECAY if objective.softmax else _FIRST_DECAY
    decay = np.full(objective.n_weights, first if adaptive else float(settings.regularization))
    damping = settings.damping.initial
    steps = resume.steps if resume else 0
    if resume:
        damping = min(resume.damping, damping)
        if adaptive and len(resume.decay) == len(decay) and resume.decay.all():
            decay = resume.decay
        if adaptive and isinstance(objective, Reweighted):
            objective.precisions = objective.precisions * resume.precisions

    history: dict[str, list[float]] = defaultdict(list, loss=[])
    gains: list[float] = []  # Each step's relative decrease of the penalised loss.
    weights, best_step, bounds = start.weights, 0, None
    # Bound each flat weight, as (2, weights), and flip the sign of any weight that is outside.
    if signs:
        bounds = np.hstack([layer.reshape(2, -1) for layer in signs.bounds(start.hidden)])
        weights = reflected(weights, bounds)
    lowest = validator.mean(weights, validator.loss(weights)) if validator else math.inf
    failures = 0  # Steps since the validation loss last fell.
    drift = 0.0  # The last change of the decay's logarithm.
    stop = Stop.MAX_ITER
    n_rows = float(rows.row_weights.sum())
    try:
        schedule = settings.damping._replace(initial=damping)
        solver = Solver(objective, weights, decay, schedule, settings.accelerate, bounds)
        for iteration in range(steps, steps + settings.max_iter):
            if expired():
                raise OutOfTime
            if adaptive and iteration and iteration % _WINDOW == 0:
                drift, decay = evidence.update(solver), solver.decay
            # If no step descends, a new decay may open a way, provided that it differs enough.
            if not solver.step():
                if adaptive and evidence.update(solver) > _SETTLED:
                    solver.damping, decay = float(settings.damping.initial), solver.decay
                    continue
                stop = Stop.NO_DESCENT
                break
            gains.append(solver.gain)
            damping = solver.damping
            history["loss"].append(objective.mean(solver.weights, solver.loss))
            history["damping"].append(damping)
            history["gradient_norm"].append(solver.gradient_norm / n_rows)
            history["seconds"].append(perf_counter() - started)
            if adaptive:
                history["effective_parameters"].append(evidence.effective_parameters)
            if validator:
                held_out = validator.mean(solver.weights, validator.loss(solver.weights))
                history["validation_loss"].append(held_out)
                failures = 0 if held_out < lowest else failures + 1
                lowest = min(lowest, held_out)
            if not failures:  # Without validation rows, the latest weights are always the best.
                weights, best_step = solver.weights, len(gains)
            flat = len(gains) > _WINDOW and sum(gains[-_WINDOW:]) < _WINDOW * settings.tol
            if watch is not None and watch(history["loss"][-1]):
                stop = Stop.CALLBACK
            elif failures >= settings.n_iter_no_change:
                stop = Stop.VALIDATION
            # The decay must have settled too. A `tol` above 1e-4, the default, allows more drift.
            elif flat and drift < max(_SETTLED, 500 * settings.tol):
                stop = Stop.CONVERGED
            if stop is not Stop.MAX_ITER:
                break
        if measure:
            at_best = Solver(objective, weights, decay, Damping(solver.damping), bounds=bounds)
            evidence.measure(at_best)
    except OutOfTime:
        stop = Stop.TIME
    if not validator and gains:
        lowest = evidence.criterion(solver)
    precisions = getattr(objective, "precisions", np.ones(1))
    return Trained(
        Network.from_weights(start.hidden, objective.sizes, weights),
        Checkpoint(decay, damping, precisions, steps + len(gains)),
        stop,
        {name: np.array(values) for name, values in history.items()},
        evidence.effective_parameters,
        lowest,
        best_step,
    )


def _objective(
    hidden: Hidden,
    rows: TrainingRows,
    loss: Loss,
    output_weights: Sequence[float] | None,
    by_output: bool = False,
    float32: bool = False,
    expired: Callable[[], bool] = lambda: False,
) -> Objective:
    """The plain `Objective` where it suffices, since it is faster; otherwise a `Reweighted` one.

    With `by_output`, several outputs are kept apart, so that each can get its own noise level.
    """
    softmax = isinstance(loss, CrossEntropy)
    pooled = len(rows.targets) == 1 or not (by_output or output_weights is not None)
    if softmax or (isinstance(loss, SquaredError) and pooled):
        return Objective(hidden, rows, softmax, float32, expired)
    objective = Reweighted(hidden, rows, loss, float32, expired)
    if output_weights is not None:
        objective.output_weights = np.divide(output_weights, np.mean(output_weights))
    return objective


def solve_linear(rows: TrainingRows, classify: bool) -> Trained:
    """Linear discriminant analysis for classes, and otherwise ridge regression."""
    layer = _discriminant(rows) if classify else _ridge(rows)
    checkpoint = Checkpoint(np.ones(layer.size), damping=np.inf, precisions=np.ones(1), steps=0)
    history = {"loss": np.empty(0)}
    return Trained(Network((), (layer,)), checkpoint, Stop.CONVERGED, history, layer.size, 0.0, 0)


def _ridge(rows: TrainingRows) -> np.ndarray:
    """The layer (outputs, inputs + 1), with the bias last, under a ridge penalty of 1."""
    design = np.vstack([rows.inputs, np.ones(len(rows.row_weights))])
    weighted = design * rows.row_weights
    return np.linalg.solve(weighted @ design.T + np.eye(len(design)), weighted @ rows.targets.T).T


def _discriminant(rows: TrainingRows) -> np.ndarray:
    """With class means m, priors p and a common covariance C, a class's score is
    m' C^-1 (x - m / 2) + log p. The targets are one-hot, and the layer is as in `_ridge`."""
    inputs, targets, row_weights = rows
    sizes = targets @ row_weights + 1e-3 * row_weights.min()  # Never 0: a fold may lack a class.
    means = (inputs * row_weights) @ targets.T / sizes
    deviations = inputs - means @ targets
    covariance = (deviations * row_weights) @ deviations.T / sizes.sum()
    slopes = np.linalg.solve(covariance + _SHRINKAGE * np.eye(len(inputs)), means)
    biases = np.log(sizes / sizes.sum()) - (means * slopes).sum(axis=0) / 2
    return np.column_stack([slopes.T, biases])
