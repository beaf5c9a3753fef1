"""Fast prediction with a trained wide network on many rows, by the kernels that trained it, but in
double precision."""

import numpy as np

from evoens.nn.network import Network, uniform_layers
from evoens.nn.products import padded
from evoens.nn.wide import kernels, table_kernels
from evoens.nn.wide.buffers import Matrices, packed, slotted
from evoens.nn.wide.intrinsics import SLOT
from evoens.nn.wide.layers import ACTIVATIONS
from evoens.runtime.blocks import CACHE_CELLS

Array = np.ndarray


def in_batches(rows: Array, size: int) -> Array:
    """Row numbers as (batches, size). The last batch is filled up by repeating the last row."""
    return rows.take(np.arange(-(-len(rows) // size) * size), mode="clip").reshape(-1, size)


def can_pack(columns: Array, starts: Array, knots: Array, vectors: Array, network: Network) -> bool:
    """Whether `PackedNetwork` can safely run an `Embedding` of these four arrays and its `network`.

    They may come from a model file, and the kernels check no bounds.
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
        self._table = vectors.shape[1], slotted(vectors, float).ravel(), np.ones(len(starts) - 1)
        n_inputs, *hidden, self._n_outputs = network.sizes
        sizes = [n_inputs + 1, *(padded(n + 1) for n in hidden), padded(self._n_outputs)]
        self._sizes, self._weights = np.array(sizes), packed(network.layers, sizes, float)

    def __call__(self, table: Array) -> Array:
        """Scores (outputs, rows) for a table (columns, rows)."""
        cells = table[self._columns]
        positions, scores = np.empty(cells.shape[::-1]), np.empty((self._n_outputs, cells.shape[1]))
        n_units = self._sizes.sum()
        batch = padded(1 + CACHE_CELLS // (2 * n_units))  # Its values and slopes stay in the cache.
        values, slopes = Matrices([(batch, n_units)] * 2, float)
        table_kernels.locate(cells, *self._axes, positions)
        kernels.score(
            in_batches(np.arange(len(positions)), batch), positions, self._axes[0], *self._table,
            self._sizes, self._weights, values.ravel(), slopes.ravel(), scores, self._monotone,
        )  # fmt: skip
        return scores
