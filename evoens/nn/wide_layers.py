"""A wide network's layers, laid out for the kernels that train and predict.

A wide network's inputs are learned vectors, one for each column of the table. A column has one
vector in each of its *slots*: one for missing values, and one for each level or knot.

A layer of a `Network` is (units, inputs + 1), with the bias in the last column. The kernels want it
transposed, and `padded` with zeros to multiples of 16. Their last input is the constant 1, so the
biases are the last row, after the padding. All their layers lie end to end in one flat array.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from evoens.nn import embedding_kernels, wide_kernels
from evoens.nn.intrinsics import SLOT, padded
from evoens.nn.network import Network, Signs, reflected, uniform_layers
from evoens.runtime.blocks import CACHE_CELLS
from evoens.runtime.compiling import aligned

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


def slotted(vectors: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Vectors (slots, width) as a table (slots + 1, `SLOT`), padded with zeros. `SLOT` is the
    length of one vector register, and the kernels read one row past the last slot."""
    table = Matrices([(len(vectors) + 1, SLOT)], dtype)[0]
    table[:-1, : vectors.shape[1]] = vectors
    return table


def packed(layers: Sequence[np.ndarray], sizes: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """The layers of a `Network` as the kernels' flat weights, filled up to `sizes` with zeros."""
    matrices = Matrices(pairwise(sizes), dtype)
    for matrix, layer in zip(matrices, layers):
        matrix[: layer.shape[1] - 1, : len(layer)] = layer[:, :-1].T
        matrix[-1, : len(layer)] = layer[:, -1]
    return matrices.flat


class Matrices(list[np.ndarray]):
    """Matrices of zeros, end to end in `flat`, which starts on a cache line."""

    def __init__(self, shapes: Iterable[tuple[int, int]], dtype: DTypeLike = np.float32) -> None:
        shapes = list(shapes)
        self.flat = rest = aligned(sum(rows * columns for rows, columns in shapes), dtype)
        for rows, columns in shapes:
            self.append(rest[: rows * columns].reshape(rows, columns))
            rest = rest[rows * columns :]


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
        # Sizes without padding or constant.
        self._used = [n_inputs, *(n - 1 for n in sizes[1:-1]), len(prior)]
        # `means` and `squares` are Adam's moments.
        self.weights, self.averaged, self.gradient, self.means, self.squares = (
            Matrices(pairwise(sizes)) for _ in range(5)
        )
        # The units' outputs, the activations' derivatives, and the loss's gradient for the sums.
        self.values, self.slopes, self.deltas = (
            Matrices((batch, n) for n in sizes) for _ in range(3)
        )
        # A basis has the eigenvectors of a layer's input covariance C; a whitening is about C^-1/2.
        self.bases, self._covariances, self.whitenings = (
            Matrices((n, n) for n in sizes[:-1]) for _ in range(3)
        )
        self._scratch = Matrices([(2 * max(sizes), max(sizes))])  # Room for any two matrices.
        for weights, basis, (n, m) in zip(self.weights, self.bases, pairwise(self._used)):
            weights[:n, :m] = rng.standard_normal((n, m), np.float32) / n**0.5
            weights[-1, :m] = _BIAS_SPREAD * rng.standard_normal(m)
            np.fill_diagonal(basis, 1)
        self.weights[-1] *= _OUTPUT_SHRINK
        self.weights[-1][-1, : len(prior)] = prior
        self.monotone, self._limits = signs is not None, np.empty((2, 0), np.float32)
        self._hidden = uniform_layers(self._used[1:-1], ACTIVATIONS[self.monotone])
        if signs:
            # Each layer's (lowest, highest) weights become `_limits` (2, flat weights). A weight
            # that starts outside them changes its sign.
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
        """The last arguments of `wide_kernels.train`, from `sizes` on."""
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


def in_batches(rows: Array, size: int) -> Array:
    """Row numbers as (batches, size). The last batch is filled up by repeating the last row."""
    return rows.take(np.arange(-(-len(rows) // size) * size), mode="clip").reshape(-1, size)


def can_pack(columns: Array, starts: Array, knots: Array, vectors: Array, network: Network) -> bool:
    """Whether `PackedNetwork` can safely run an `Embedding` of these four arrays and its `network`.

    The table's column `columns[j]` owns the slots from starts[j] up to starts[j + 1] of `knots` and
    of `vectors` (slots, width). Its first slot is for missing values, and the others' knots ascend.
    The arrays may come from a model file, and the kernels check no bounds.
    """
    # Below 8.9e307, the difference of two knots cannot overflow.
    return (
        starts[0] == 0 < vectors.shape[1] <= SLOT
        and len(starts) == len(columns) + 1
        and starts[-1] == len(knots) == len(vectors)
        and all(
            len(axis) > 1 and (abs(axis) < 8.9e307).all() and (axis[1:-1] < axis[2:]).all()
            for axis in np.split(knots, starts[1:-1])
        )
        and network.sizes[0] == len(columns) * vectors.shape[1]
        and any(network.hidden == uniform_layers(network.sizes[1:-1], a) for a in ACTIVATIONS)
    )


class PackedNetwork:
    """An `Embedding`, given by its four arrays, and the `network` that reads it, laid out for the
    kernels. The arguments must have passed `can_pack`."""

    def __init__(
        self, columns: Array, starts: Array, knots: Array, vectors: Array, network: Network
    ) -> None:
        self._columns, self._monotone = columns, any("gated" not in h for h in network.hidden)
        self._axes = np.array(starts, np.intp), np.array(knots, np.float64)
        # The kernel's arguments `width`, `vectors` and `scales`. The vectors are already scaled.
        self._table = vectors.shape[1], slotted(vectors, float).ravel(), np.ones(len(starts) - 1)
        n_inputs, *hidden, self._n_outputs = network.sizes  # Only training pads the inputs.
        sizes = [n_inputs + 1, *(padded(n + 1) for n in hidden), padded(self._n_outputs)]
        self._sizes, self._weights = np.array(sizes), packed(network.layers, sizes, float)

    def __call__(self, table: Array) -> Array:
        """Scores (outputs, rows) for a table (columns, rows)."""
        cells = table[self._columns]
        positions, scores = np.empty(cells.shape[::-1]), np.empty((self._n_outputs, cells.shape[1]))
        n_units = self._sizes.sum()
        batch = padded(1 + CACHE_CELLS // (2 * n_units))  # Its values and slopes stay in the cache.
        values, slopes = Matrices([(batch, n_units)] * 2, float)
        # A position is a cell's slot, plus the fraction of the way to the next slot.
        embedding_kernels.locate(cells, *self._axes, positions)
        wide_kernels.score(
            in_batches(np.arange(len(positions)), batch), positions, self._axes[0], *self._table,
            self._sizes, self._weights, values.ravel(), slopes.ravel(), scores, self._monotone,
        )  # fmt: skip
        return scores
