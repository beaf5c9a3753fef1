"""Bounds on a network's weights that make it monotone in some inputs, whatever the others are.

Every unit has a *sign*: 1 if it rises where the outputs must, -1 if it falls there, and 0 if it
does not depend on those inputs. Activations rise, so a weight between two signed units keeps their
signs if it has the sign of their product. Rectifiers of both signs give both convex and concave
bends, as in Runje and Shankaranarayana (2023).
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evoens.nn.network import Hidden

NOT_RISING = ("gaussian", "sine", "gated")
"""A neuron with one of these activations can read only units without a sign."""


class Signs(NamedTuple):
    """The signs of a network's `inputs`, and of its `scores`, which are the outputs before the
    link."""

    inputs: np.ndarray
    scores: np.ndarray

    def bounds(self, hidden: Hidden, turns: Sequence[int] = (1, -1)) -> list[np.ndarray]:
        """For each layer, the lowest and highest weights, as (2, neurons, inputs + 1).

        The neurons of a hidden layer take their signs by cycling through `turns`.
        """
        inner = [np.resize(turns, len(names)) * ~np.isin(names, NOT_RISING) for names in hidden]
        layers = []
        for below, above in pairwise([self.inputs, *inner, self.scores]):
            below = np.append(below, 0)  # The bias.
            products, free = np.outer(above, below), below == 0
            low = np.where(free | (products < 0), -np.inf, 0.0)
            layers.append(np.array([low, np.where(free | (products > 0), np.inf, 0.0)]))
        return layers


def reflected(weights: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The weights, with the sign changed wherever it breaks the `bounds`. Clipping would set those
    weights to 0, and leave units idle."""
    return np.where(weights == weights.clip(*bounds), weights, (-weights).clip(*bounds))
