"""The dense layers of a wide network while it trains."""

from itertools import pairwise

import numpy as np

from evoens.nn.monotone import Signs, reflected
from evoens.nn.network import Network, uniform_layers
from evoens.nn.products import padded
from evoens.nn.wide.buffers import Matrices, packed

Array = np.ndarray

ACTIVATIONS = ("gated", "smooth_relu")
"""The activation of an unconstrained network, and that of a monotone network."""
# The signs that a monotone network's units take in turn. Half of the units have no sign, and so
# learn the unconstrained columns more easily.
_TURNS = (1, -1, 0, 0)
_BIAS_SPREAD = 0.3  # Random first biases put the units' bends in different places.
_OUTPUT_SHRINK = 0.1  # Small output weights make the first scores close to the prior.
# The learning rate is stated for a layer with this many inputs, and a batch of this many rows.
_REFERENCE_FAN_IN, _REFERENCE_BATCH = 96, 64
_LONGEST_STEP_BATCH = 128  # The learning rate grows with the batch, up to this many rows.


class Layers:
    """The weights of the dense layers, and all memory that training them needs.

    The hidden layers have the given `widths`, and the last unit of each is the constant 1. They are
    trained by Adam on gradients that are whitened by each layer's input covariance, which is one
    Kronecker factor of the Gauss-Newton matrix. The scores start close to `prior`. `averaged` is a
    running mean of the weights. With `signs`, the network is monotone.
    """

    def __init__(
        self,
        n_inputs: int,
        widths: list[int],
        prior: Array,
        batch: int,
        rng: np.random.Generator,
        signs: Signs | None = None,
    ) -> None:
        sizes = [padded(n) for n in (n_inputs + 1, *widths, len(prior))]
        self.sizes, self.batch = np.array(sizes), batch
        self._used = [n_inputs, *(n - 1 for n in sizes[1:-1]), len(prior)]
        self.weights, self.averaged, self.gradient, self.means, self.squares = (
            Matrices(pairwise(sizes)) for _ in range(5)
        )
        self.values, self.slopes, self.deltas = (
            Matrices((batch, n) for n in sizes) for _ in range(3)
        )
        self.bases, self._covariances, self.whitenings = (
            Matrices((n, n) for n in sizes[:-1]) for _ in range(3)
        )
        self._scratch = Matrices([(2 * max(sizes), max(sizes))])
        for weights, basis, (n, m) in zip(self.weights, self.bases, pairwise(self._used)):
            weights[:n, :m] = rng.standard_normal((n, m), np.float32) / n**0.5
            weights[-1, :m] = _BIAS_SPREAD * rng.standard_normal(m)
            np.fill_diagonal(basis, 1)
        self.weights[-1] *= _OUTPUT_SHRINK
        self.weights[-1][-1, : len(prior)] = prior
        self.monotone, self._limits = signs is not None, np.empty((2, 0), np.float32)
        self._hidden = uniform_layers(self._used[1:-1], ACTIVATIONS[self.monotone])
        if signs:
            bounds = signs.bounds(self._hidden, _TURNS)
            self._limits = np.array([packed(ends, sizes, np.float32) for ends in zip(*bounds)])
            self.weights.flat[:] = reflected(self.weights.flat, self._limits)
        self.averaged.flat[:] = self.weights.flat
        # Adam moves all n weights of a unit alike, which moves its sum by about sqrt(n). A batch's
        # noise falls as 1 / sqrt(rows), which allows a longer step, up to a point.
        fan_ins = np.array([max(n_inputs, _REFERENCE_FAN_IN), *sizes[1:-1]])
        rows = min(batch, _LONGEST_STEP_BATCH)
        self._rates = np.sqrt(_REFERENCE_FAN_IN / fan_ins * rows / _REFERENCE_BATCH)

    @property
    def state(self) -> tuple:
        """The last arguments of `kernels.train`, from `sizes` on."""
        parts = self.weights, self.averaged, self.gradient, self.means, self.squares, self.values
        others = self.slopes, self.deltas, self.bases, self._covariances, self.whitenings
        flat = [matrices.flat for matrices in (*parts, *others, self._scratch)]
        return self.sizes, *flat, self._rates, self._limits

    def network(self, weights: Array) -> Network:
        """A `Network` with these flat `weights`, without their padding, in half precision."""
        matrices = Matrices(pairwise(self.sizes))
        matrices.flat[:] = weights
        layers = (
            np.column_stack([matrix[:n, :m].T, matrix[-1, :m]]).astype(np.float16, order="C")
            for matrix, (n, m) in zip(matrices, pairwise(self._used))
        )
        return Network(self._hidden, tuple(layers))
