"""The kinds of network in the default pool, and how each is sized to a table."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens.nn.network import uniform_layers
from evoens.nn.training import Settings
from evoens.pool.design import MAX_COMPONENTS, MAX_INPUTS, Design, widths_for
from evoens.pool.workshop import Workshop

_LINEAR_WEIGHTS = 1000


class Kind(NamedTuple):
    """`weights` is the size on a small table; `columns` is the share that it reads.

    With `components`, it trains on that many principal components of its inputs.
    """

    encoding: str
    regularization: str | float
    activation: str = "smooth_relu"
    depth: int = 2
    weights: int = 250
    columns: float = 1.0
    components: int = 0

    def design(self, workshop: Workshop, rng: Generator) -> Design:
        """This kind, for one table."""
        sample, n_rows = workshop.sample, len(workshop.splits[0].train.rows)
        settings = Settings(sample.classify, self.regularization, 25, 1e-3, accelerate=False)
        design, n_outputs = Design((), settings, self.encoding), len(sample.targets)
        if self.columns < 1:
            varying = np.unique(workshop.encoder(design).columns)
            chosen = rng.permutation(varying)[: math.ceil(self.columns * len(varying))]
            design = replace(design, columns=tuple(chosen.tolist()))
        affordable = int(np.clip(700 // n_outputs, 40, MAX_INPUTS))  # Outputs widen the layers.
        if self.components:
            size = min(self.components, affordable)
            design = replace(design, max_inputs=size, n_components=size)
        elif not self.depth:
            size = max(_LINEAR_WEIGHTS // n_outputs, 8)
            design = replace(design, max_inputs=size, n_components=min(size // 2, MAX_COMPONENTS))
        elif self.encoding == "robust" and len(workshop.encoder(design).columns) > MAX_INPUTS:
            # Whether a few columns hold the signal, or all of them share it, the blend decides.
            size = int(rng.choice([12, 24, 48]))
            design = replace(design, max_inputs=size, n_components=size * rng.choice([1, 3]) // 4)
        elif self.encoding == "bins":
            design = replace(design, max_inputs=affordable)
        n_weights = self.weights * np.clip(n_rows / 2000, 1, 8) ** 0.25
        widths = widths_for(n_weights, workshop.n_inputs(design), n_outputs, self.depth)
        return replace(design, hidden=uniform_layers(widths, self.activation))

    def likeness(self, other: "Kind") -> float:
        """From 0 to 1. The encoding tells most about whether a kind suits a table."""
        learned = (isinstance(kind.regularization, str) for kind in (self, other))
        traits = (
            ((self.encoding == "robust") == (other.encoding == "robust"), 0.25),
            (self.encoding == other.encoding, 0.6),
            (self.components == other.components, 0.8),
            (len(set(learned)) == 1, 0.4),
            ((self.columns < 1) == (other.columns < 1), 0.6),
            (self.activation == other.activation, 0.7),
            (self.weights == other.weights, 0.8),
        )
        return math.prod(factor for same, factor in traits if not same)


# Cheap and strong kinds come first, so that a pool that is cut short is still a good one.
PROBES: tuple[Kind, ...] = (
    Kind("robust", "bayesian", depth=0),
    Kind("robust", "ard"),
    Kind("robust", "ard", "relu"),
    Kind("robust", "ard", weights=80),
    Kind("fine bins", 0.3, weights=500, components=96),
    Kind("fine bins", "ard", "relu", components=24),
    Kind("robust", "ard", "tanh"),
    Kind("robust", 1.0, "relu", columns=0.6),
    Kind("bins", "bayesian", "tanh"),
    Kind("bins", 1.0, "relu", columns=0.6),
    Kind("fine bins", 0.3, "tanh", weights=500, components=64),
)
_OTHERS = (
    Kind("robust", "bayesian"),
    Kind("robust", "bayesian", "tanh"),
    Kind("robust", "bayesian", weights=500),
    Kind("robust", "ard", "relu", weights=80),
    Kind("robust", "ard", "relu", columns=0.8),
    Kind("robust", 0.2),
    Kind("robust", 1.0, depth=3),
    Kind("robust", 1.0, "relu"),
    Kind("robust", 0.3, "relu", weights=120),
    Kind("robust", 0.1, "tanh", depth=3),
    Kind("robust", 0.1, "relu", depth=3, weights=400),
    Kind("bins", "ard", depth=0),
    Kind("bins", "ard"),
    Kind("bins", "ard", "tanh"),
    Kind("bins", "ard", "relu"),
    Kind("bins", "bayesian", "tanh", weights=500),
    Kind("bins", 0.2),
    Kind("bins", 1.0, depth=3),
    Kind("bins", 1.0, "tanh"),
    Kind("bins", 1.0, "relu"),
    Kind("bins", 3.0, "relu"),
    Kind("bins", 0.5, "relu", weights=500),
    Kind("bins", 0.3, "relu", columns=0.8),
    Kind("bins", 0.3, weights=500),
    Kind("fine bins", "bayesian", depth=0, components=96),
    Kind("fine bins", "bayesian", depth=1, components=24),
    Kind("fine bins", 3.0, "relu", components=24),
    Kind("fine bins", 0.5, "relu", weights=500, components=40),
    Kind("fine bins", 0.1, weights=500, components=64),
    Kind("fine bins", 0.1, "tanh", weights=500, components=96),
)


def followers(shares: Mapping[Kind, float], count: int) -> list[Kind]:
    """The untried kinds most like those with a large share; in a large pool, they come again."""

    def promise(kind: Kind) -> float:
        return sum(share * kind.likeness(probe) for probe, share in shares.items())

    return list(islice(cycle(sorted(_OTHERS, key=promise, reverse=True)), count))
