"""The activation functions. Kernels know each one by its position in `ACTIVATIONS`."""

from collections.abc import Callable, Mapping

import numpy as np


def _gated(z: np.ndarray) -> np.ndarray:
    """z (1 + z / sqrt(z^2 + 2)) / 2"""
    values = z * z
    values /= np.sqrt(values + 2.0)
    values += z
    values *= 0.5
    return values


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "logistic": lambda z: 0.5 + 0.5 * np.tanh(0.5 * z),
    "smooth_relu": lambda z: 0.5 * (z + np.sqrt(z * z + 0.25)),
    "relu": lambda z: np.maximum(z, 0.0),
    "gaussian": lambda z: np.exp(-z * z),
    "sine": np.sin,
    "softsign": lambda z: z / (1.0 + np.abs(z)),
    "identity": lambda z: z,
    "gated": _gated,
}
NAMES = tuple(ACTIVATIONS)[:-1]
"""Those that Levenberg-Marquardt trains. Wide networks use the gated unit."""


def activate(
    sums: np.ndarray,
    names: tuple[str, ...],
    functions: Mapping[str, Callable[[np.ndarray], np.ndarray]] = ACTIVATIONS,
) -> np.ndarray:
    """Apply each neuron's one of `functions`. `sums` is (..., neurons, rows)."""
    if names.count(names[0]) == len(names):
        return functions[names[0]](sums)
    values = np.empty_like(sums)
    for neuron, name in enumerate(names):
        values[..., neuron, :] = functions[name](sums[..., neuron, :])
    return values
