"""The activation functions. Kernels know each one by its position in `NAMES`."""

from collections.abc import Callable

import numpy as np

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "logistic": lambda z: 0.5 + 0.5 * np.tanh(0.5 * z),
    "smooth_relu": lambda z: 0.5 * (z + np.sqrt(z * z + 0.25)),
    "relu": lambda z: np.maximum(z, 0.0),
    "gaussian": lambda z: np.exp(-z * z),
    "sine": np.sin,
    "softsign": lambda z: z / (1.0 + np.abs(z)),
    "identity": lambda z: z,
}
NAMES = tuple(ACTIVATIONS)


def activate(sums: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Apply each neuron's activation. `sums` is (..., neurons, rows)."""
    distinct = set(names)
    if len(distinct) == 1:
        return ACTIVATIONS[names[0]](sums)
    values = np.empty_like(sums)
    for neuron, name in enumerate(names):
        values[..., neuron, :] = ACTIVATIONS[name](sums[..., neuron, :])
    return values


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities from logits of shape (..., classes, rows)."""
    powers = np.exp(logits - logits.max(axis=-2, keepdims=True))
    return powers / powers.sum(axis=-2, keepdims=True)
