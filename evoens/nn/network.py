"""A dense network as plain data, and the signs that make it monotone.

A *unit* is an input, a neuron or an output. In a monotone network each has a *sign*: 1 if it rises
as the constrained inputs move in the direction that must raise the outputs, -1 if it falls, and 0
if it does not depend on those inputs. Activations rise, so a weight between two signed units keeps
their signs if it has the sign of their product. Rectifiers of both signs give both convex and
concave bends, as in Runje and Shankaranarayana (2023).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from evoens.nn.activations import activate
from evoens.operations import labelled

Hidden = tuple[tuple[str, ...], ...]
"""The hidden layers of a network: for each layer, the activation of each neuron."""

NOT_RISING = ("gaussian", "sine", "gated")
"""A neuron with one of these activations can read only units without a sign."""


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers with an activation per hidden neuron and linear outputs.

    Each of `layers` is (neurons, inputs + 1), with the bias in the last column.
    """

    hidden: Hidden
    layers: tuple[np.ndarray, ...]

    @classmethod
    def from_weights(cls, hidden: Hidden, sizes: Sequence[int], weights: np.ndarray) -> "Network":
        """Cut a flat weight vector into layers; `sizes` runs from the inputs to the outputs."""
        layers, start = [], 0
        for fan_in, width in pairwise(sizes):
            stop = start + width * (fan_in + 1)
            layers.append(weights[start:stop].reshape(width, fan_in + 1))
            start = stop
        return cls(hidden, tuple(layers))

    @classmethod
    def random(
        cls, hidden: Hidden, n_inputs: int, prior: np.ndarray, rng: np.random.Generator
    ) -> "Network":
        """Random weights to start training from. On inputs of unit variance, each neuron's weighted
        sum has unit variance, plus a bias with a spread of 0.5. The output weights are a tenth as
        large, so that the outputs start close to their biases, which are `prior`."""
        sizes, layers = (n_inputs, *map(len, hidden)), []
        for fan_in, width in pairwise(sizes):
            spread = np.append(np.full(fan_in, max(fan_in, 1) ** -0.5), 0.5)
            layers.append(spread * rng.standard_normal((width, fan_in + 1)))
        slopes = rng.standard_normal((len(prior), sizes[-1])) * 0.1 / max(sizes[-1], 1) ** 0.5
        return cls(hidden, (*layers, np.column_stack([slopes, prior])))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, then the width of every layer."""
        return (self.layers[0].shape[1] - 1, *(len(layer) for layer in self.layers))

    @property
    def weights(self) -> np.ndarray:
        """All weights and biases as one new vector."""
        return np.concatenate([layer.ravel() for layer in self.layers])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Outputs (outputs, rows) for `inputs` (inputs, rows)."""
        return forward(self.hidden, map(weights_and_biases, self.layers), inputs)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """What the Levenberg-Marquardt trainer had learned besides the weights, after `steps` steps:
    each weight's `decay`, the `damping`, and each output's weight in the loss (`precisions`)."""

    decay: np.ndarray
    damping: float
    precisions: np.ndarray
    steps: int


def weights_and_biases(layer: np.ndarray) -> list[np.ndarray]:
    """Split a layer into its weights and its biases, which are the last column."""
    return [layer[..., :-1], layer[..., -1:]]


def forward(hidden: Hidden, layers: Iterable[list[np.ndarray]], inputs: np.ndarray) -> np.ndarray:
    """Run one network, or several of one shape whose layers are stacked along a first axis.

    Given an `operations.Value` in place of an array, it lists one network's steps for export.
    `labelled` only names such a step, and returns an array unchanged.
    """
    values = inputs
    for depth, (weights, biases) in enumerate(layers):
        values = weights @ values
        values += biases
        if depth < len(hidden):
            values = labelled(activate(values, hidden[depth]), "hidden")
    return values


def uniform_layers(widths: Sequence[int], activation: str) -> Hidden:
    """Hidden layers whose neurons all have one activation.

    "auto" is the smooth rectifier, which trains fastest, under a last layer of tanh, which keeps
    the outputs bounded where there are few rows.
    """
    names = [activation] * len(widths)
    if activation == "auto":
        names = ["smooth_relu"] * (len(widths) - 1) + ["tanh"]
    return tuple((name,) * width for name, width in zip(names, widths))


def count_weights(sizes: Sequence[int]) -> int:
    """Weights and biases of a network with these layer sizes."""
    return sum(width * (fan_in + 1) for fan_in, width in pairwise(sizes))


def describe(hidden: Hidden) -> str:
    """Hidden layers in words, such as '3 tanh + 1 sine > 2 tanh'."""
    layers = (
        " + ".join(f"{len(list(run))} {name}" for name, run in groupby(layer)) for layer in hidden
    )
    return " > ".join(layers) or "linear"


class Signs(NamedTuple):
    """The signs of a network's `inputs`, and of its `scores`: the outputs before the link."""

    inputs: np.ndarray
    scores: np.ndarray

    def bounds(self, hidden: Hidden, turns: Sequence[int] = (1, -1)) -> list[np.ndarray]:
        """For each layer, the lowest and highest weights, as (2, neurons, inputs + 1).

        The neurons of a hidden layer take their signs by cycling through `turns`. A bias, or a
        weight from a unit without a sign, is free. A weight between signed units is at least 0 if
        their signs agree, and otherwise at most 0. One from a signed to an unsigned unit is 0.
        """
        signs = [np.resize(turns, len(names)) * ~np.isin(names, NOT_RISING) for names in hidden]
        layers = []
        for below, above in pairwise([self.inputs, *signs, self.scores]):
            below = np.append(below, 0)  # The bias.
            products, free = np.outer(above, below), below == 0
            low = np.where(free | (products < 0), -np.inf, 0.0)
            layers.append(np.array([low, np.where(free | (products > 0), np.inf, 0.0)]))
        return layers


def reflected(weights: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The weights, with the sign changed wherever it breaks the `bounds` (low, high). Clipping
    would set those weights to 0, and leave units idle."""
    return np.where(weights == weights.clip(*bounds), weights, (-weights).clip(*bounds))
