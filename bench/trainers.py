"""Time to the same training loss, from the same weights of the same network, on Airfoil.

The goal is a loss that every Levenberg-Marquardt trainer should reach. Each peer's clock covers
only its own steps. A peer that is not installed is left out.
"""

import contextlib
import io
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from sklearn.neural_network import MLPRegressor

from bench.iteration import airfoil
from bench.report import show
from evoens.losses import SquaredError
from evoens.nn.network import Network, uniform_layers
from evoens.nn.objective import Objective, TrainingRows
from evoens.nn.training import Settings, train

GOALS = {(10,): 0.12, (20, 10): 0.02}  # Mean squared errors of the standardised target.


class Finished(Exception):
    """The goal was reached, or the time is up."""


class Clock:
    """Trainers report each loss to it."""

    def __init__(self, goal: float, time_out: float) -> None:
        self._goal, self._time_out, self._started = goal, time_out, time.perf_counter()
        self.seconds = np.inf

    def start(self) -> None:
        """Leave the setting up out of the time."""
        self._started = time.perf_counter()

    def __call__(self, loss: float) -> bool:
        elapsed = time.perf_counter() - self._started
        if loss <= self._goal:
            self.seconds = elapsed
        if loss <= self._goal or elapsed > self._time_out:
            raise Finished
        return False


def with_evoens(start: Network, rows: TrainingRows, clock: Clock) -> None:
    train(
        start,
        rows,
        SquaredError(),
        Settings(regularization=0.0, max_iter=2000, tol=0.0),
        watch=clock,
    )


def with_torch(start: Network, rows: TrainingRows, clock: Clock, dtype: str, method: str) -> None:
    import torch
    import torch_levenberg_marquardt as tlm

    torch.set_num_threads(1)
    layers: list[Any] = []
    for layer in start.layers:
        linear = torch.nn.Linear(layer.shape[1] - 1, len(layer))
        linear.weight.data, linear.bias.data = (
            torch.tensor(layer[:, :-1]),
            torch.tensor(layer[:, -1]),
        )
        layers += [linear, torch.nn.Tanh()]
    model = torch.nn.Sequential(*layers[:-1]).to(getattr(torch, dtype))
    X, y = (torch.tensor(part.T.copy(), dtype=getattr(torch, dtype)) for part in rows[:2])
    trainer: Any = tlm.training.LevenbergMarquardtModule
    module = trainer(model=model, loss_fn=tlm.loss.MSELoss(), solve_method=method, use_vmap=True)
    clock.start()
    for _ in range(2000):
        clock(float(module.training_step(X, y)[1]))


def with_pyrenn(start: Network, rows: TrainingRows, clock: Clock) -> None:
    import pyrenn

    class Output(io.StringIO):
        def write(self, text: str) -> int:  # It reports its summed squared error by printing it.
            if self.getvalue().endswith("Error:  "):
                clock(float(text) * scale**2 / len(rows.row_weights))
            return super().write(text)

    net = pyrenn.CreateNN(list(start.sizes))
    # It divides every variable by its largest value; undo that in the weights and in the loss.
    first, *middle, last = (layer.copy() for layer in start.layers)
    first[:, :-1] *= abs(rows.inputs).max(axis=1)
    scale = abs(rows.targets).max()
    net["w"] = np.concatenate(
        [np.append(a[:, :-1].ravel("F"), a[:, -1]) for a in (first, *middle, last / scale)]
    )
    with contextlib.redirect_stdout(Output()):
        pyrenn.train_LM(rows.inputs, rows.targets, net, k_max=2000, E_stop=0.0, verbose=True)


def with_scipy(start: Network, rows: TrainingRows, clock: Clock) -> None:
    """MINPACK, helped by our compiled Jacobian."""
    objective = Objective(start.hidden, rows)

    def errors(weights: np.ndarray) -> np.ndarray:
        residuals = (
            Network.from_weights(start.hidden, start.sizes, weights)(rows.inputs) - rows.targets
        )[0]
        clock(np.mean(residuals**2))
        return residuals

    least_squares(
        errors,
        start.weights,
        lambda w: objective.jacobian(w.copy(), rows).T,
        method="lm",
        x_scale=1.0,
    )


def with_lbfgs(start: Network, rows: TrainingRows, clock: Clock) -> None:
    """scikit-learn's, from its own start."""

    class Watched(MLPRegressor):
        def _loss_grad_lbfgs(self, *arguments: Any) -> Any:
            loss, gradient = super()._loss_grad_lbfgs(*arguments)
            clock(2 * loss)
            return loss, gradient

    limits = {"max_iter": 10**6, "max_fun": 10**6, "tol": 0.0}
    model = Watched(
        hidden_layer_sizes=start.sizes[1:-1],
        activation="tanh",
        solver="lbfgs",
        alpha=0.0,
        random_state=0,
        **limits,
    )
    model.fit(rows.inputs.T, rows.targets[0])


def seconds(
    trainer: Callable[..., None], start: Network, rows: TrainingRows, time_out: float
) -> float:
    """Infinity if the goal was not reached."""
    clock = Clock(GOALS[start.sizes[1:-1]], time_out)
    with contextlib.suppress(Finished):
        trainer(start, rows, clock)
    return clock.seconds


def run(quick: bool) -> None:
    trainers: dict[str, list[Callable[..., None]]] = {"evoens": [with_evoens]}
    if find_spec("torch_levenberg_marquardt"):
        settings = product(["float32", "float64"], ["cholesky", "solve", "qr"])
        trainers["torch-levenberg-marquardt"] = [
            partial(with_torch, dtype=d, method=m) for d, m in settings
        ]
    if find_spec("pyrenn"):
        trainers["pyrenn"] = [with_pyrenn]
    trainers |= {"SciPy least_squares": [with_scipy], "scikit-learn L-BFGS": [with_lbfgs]}
    rows, time_out = airfoil(), 2 if quick else 10
    for widths, goal in GOALS.items():
        hidden = uniform_layers(widths, "tanh")
        starts = [
            Network.random(hidden, 5, np.zeros(1), np.random.default_rng(seed))
            for seed in range(1 if quick else 3)
        ]
        medians = {}
        for name, variants in trainers.items():
            seconds(variants[0], starts[0], rows, 0.0)
            medians[name] = min(
                np.median([seconds(v, start, rows, time_out) for start in starts]) for v in variants
            )
        table = [
            [
                name,
                median if median < np.inf else f"over {time_out}",
                min(median, time_out) / medians["evoens"],
            ]
            for name, median in medians.items()
        ]
        show(
            f"Hidden layers {widths} to a loss of {goal}; median over starts, best settings",
            ["trainer", "seconds", "times as long"],
            table,
        )
