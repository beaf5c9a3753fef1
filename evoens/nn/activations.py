"""The activation functions. Kernels know each one by its position in `ACTIVATIONS`."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from evoens.operations import gated

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "logistic": lambda z: 0.5 + 0.5 * np.tanh(0.5 * z),
    "smooth_relu": lambda z: 0.5 * (z + np.sqrt(z * z + 0.25)),
    "relu": lambda z: np.maximum(z, 0.0),
    "gaussian": lambda z: np.exp(-z * z),
    "sine": np.sin,
    "softsign": lambda z: z / (1.0 + np.abs(z)),
    "identity": lambda z: z,
    "gated": gated,
}
NAMES = tuple(ACTIVATIONS)[:-1]
"""The activations that Levenberg-Marquardt trains. The last, "gated", is for wide networks: it is
the smooth gate z (1 + z / sqrt(z^2 + 2)) / 2."""


def activate(sums: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Apply each neuron's activation. `sums` is (..., neurons, rows)."""
    if names.count(names[0]) == len(names):
        return ACTIVATIONS[names[0]](sums)
    parts, start = [], 0
    for name, run in groupby(names):  # Neighbours with one activation take one call.
        stop = start + len(list(run))
        parts.append(ACTIVATIONS[name](sums[..., start:stop, :]))
        start = stop
    return np.concatenate(parts, axis=-2)
