"""Bayesian regularisation: MacKay's evidence framework chooses the weight decay from the data.

J is the Jacobian of the residuals with respect to the weights w. SSE is the sum of the squared
residuals, and n their weighted number. The `Solver` holds the present weights, decay and J'J, and
the `loss` without the decay, which is SSE / 2 or the cross-entropy.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from evoens.nn.network import Network, count_weights
from evoens.nn.objective import Objective, Reweighted
from evoens.nn.solver import MIN_DIAGONAL, Solver

_MAX_DECAY = 1e4  # The decay of a useless input's weights would otherwise grow without end.
_MIN_SOFTMAX_DECAY = 0.3  # On separable rows the estimate falls to 0, and probabilities overshoot.
# The largest factor by which one update changes a decay. Early estimates come from a poor fit, and
# could prune the whole network.
_MAX_CHANGE = 10.0
_MAX_RATIO = 1e6  # The largest ratio of two outputs' precisions, or the easiest stalls the rest.


@dataclass
class Evidence:
    """Re-estimates one decay per group of weights, from

    gamma_g = sum over the group of 1 - decay_i ((J'J + diag(decay))^-1)_ii,
    noise^2 = SSE / (n - gamma),    decay_g = noise^2 gamma_g / |w_g|^2.

    gamma counts the weights that the data determines. With softmax, noise^2 is 1. Otherwise
    `_noise` is noise^2 over all outputs, and `noise_variances` has it for each output.

    `groups` has each weight's group. With `keep_decay`, gamma and the noise are measured, but the
    decay stays as it is.
    """

    groups: np.ndarray
    objective: Objective
    keep_decay: bool = False
    effective_parameters: float = math.nan
    noise_variances: np.ndarray = field(default_factory=lambda: np.full(1, np.nan))
    _noise: float = 1.0

    @np.errstate(all="ignore")
    def measure(self, solver: Solver) -> np.ndarray | None:
        """Update gamma, which is `effective_parameters`, and the noise level. Returns each weight's
        share of gamma, or None if the system is singular."""
        diagonal = solver.decay + solver.stiffness  # Stiffness pins weights that are at a bound.
        # These are the terms of gamma. If the system is singular, the damping is added too.
        determined = solver.system.determined(np.maximum(diagonal, MIN_DIAGONAL))
        if determined is None:
            determined = solver.system.determined(diagonal + solver.damping)
        if determined is None or not np.isfinite(determined).all():
            return None
        determined = determined.clip(0.0, 1.0)
        self.effective_parameters = float(determined.sum())
        if not self.objective.softmax:
            freedom = max(self._observations - self.effective_parameters, 1e-3)
            # One SSE, or one per output.
            squares = self.objective.squares(solver.weights, solver.loss)
            self._noise = float(squares.sum()) / freedom
            # An output's SSE includes its weight in the loss, its *precision*, which is taken out.
            # Each output has an equal share of the degrees of freedom.
            precisions = getattr(self.objective, "precisions", 1.0)
            self.noise_variances = len(squares) * squares / precisions / freedom
        return determined

    @np.errstate(over="ignore")
    def update(self, solver: Solver) -> float:
        """Move the solver's decay towards the estimate; returns the typical change of its log."""
        determined = self.measure(solver)
        if determined is None or self.keep_decay:
            return 0.0
        gamma = np.bincount(self.groups, determined)
        squares = np.bincount(self.groups, solver.weights**2)
        estimate = (self._noise * gamma / (squares + 1e-300))[self.groups]
        old = solver.decay
        new = estimate.clip(old / _MAX_CHANGE, old * _MAX_CHANGE)
        floor = _MIN_SOFTMAX_DECAY if self.objective.softmax else MIN_DIAGONAL
        solver.decay = new = new.clip(floor, _MAX_DECAY)
        drift = float(determined @ np.abs(np.log(new / old))) / max(self.effective_parameters, 1.0)
        if isinstance(self.objective, Reweighted) and len(self.noise_variances) > 1:
            drift += self._balance_outputs(self.objective, solver)
        return drift

    def criterion(self, solver: Solver) -> float:
        """An estimate of the loss on new rows, as a negative log-likelihood, to rank restarts.

        It is Akaike's criterion for softmax and generalised cross-validation otherwise. Gamma
        counts double, because it comes from a linearised network, and understates its flexibility.
        """
        gamma = self.effective_parameters
        parameters = 2.0 * (len(self.groups) if math.isnan(gamma) else gamma)
        if self.objective.softmax:
            return solver.loss + parameters
        # The floor keeps the score finite, and rising, when parameters outnumber observations.
        freedom = max(1.0 - parameters / self._observations, 0.1 / (1.0 + parameters))
        return 0.5 * self._observations * math.log(max(solver.loss, 1e-300) / freedom**2)

    @property
    def _observations(self) -> float:
        return float(self.objective.rows.row_weights.sum()) * len(self.objective.rows.targets)

    def _balance_outputs(self, objective: Reweighted, solver: Solver) -> float:
        """Weight each output by the inverse of its noise, keeping their geometric mean at 1.

        Returns the mean change of the log precisions, whose range is limited by `_MAX_CHANGE`.
        """
        wanted = 1 / (self.noise_variances + self.noise_variances.max() / _MAX_RATIO + 1e-300)
        change = np.log(wanted / objective.precisions)
        change -= change.mean()
        change *= min(1.0, math.log(_MAX_CHANGE) / (np.ptp(change) + 1e-300))
        objective.precisions = objective.precisions * np.exp(change)
        solver.refresh()
        return float(abs(change).mean())


def weight_groups(sizes: tuple[int, ...], input_groups: np.ndarray) -> np.ndarray:
    """The group of each weight, for a network of these layer `sizes`. A group shares one decay.

    A weight of the first layer is in the group that `input_groups` gives for its input. The weights
    of all later layers form one more group, and all biases another.
    """
    later = int(input_groups.max(initial=0)) + 1
    groups = np.full(count_weights(sizes), later)
    # The layers are views of `groups`. Each is (neurons, inputs + 1), with the bias last.
    layers = Network.from_weights((), sizes, groups).layers
    layers[0][:, :-1] = input_groups
    for layer in layers:
        layer[:, -1] = later + 1
    return groups
