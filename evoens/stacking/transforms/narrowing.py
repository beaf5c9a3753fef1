"""Reducing the number of a small network's inputs, for tables with too many columns.

The network trains on a linear *projection*: principal components of the encoded inputs, and the
single inputs that best explain y. Afterwards the projection is merged into the first layer.

Inputs are (inputs, rows). A network's layer is a matrix (units, inputs + 1), with the bias last.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.sample import ENOUGH_ROWS, Sample
from evoens.nn.network import Network
from evoens.runtime.blocks import MEMORY_CELLS
from evoens.stacking.transforms.additive import rank_inputs
from evoens.stacking.transforms.encodings import Encoding


@dataclass(frozen=True, eq=False)
class Projection:
    """Maps inputs to one weighted sum for each row of `components`, and the `chosen` inputs.

    `components` is (components, inputs), and `chosen` has the positions of inputs that pass as is.
    """

    components: np.ndarray
    chosen: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([self.components @ inputs, inputs[self.chosen]])

    def signs(self, signs: np.ndarray) -> np.ndarray:
        """The monotonicity signs of the projected values, given the `signs` of the inputs. The
        constrained inputs of one component must all push it in the same direction.

        Only a fit with `monotonic_cst` needs signs: 1 for rising, -1 for falling, and 0 for free.
        Principal components are always free, but those that `extract_from` adds may have a sign.
        """
        return np.append(np.sign(self.components @ signs), signs[self.chosen])

    def absorb_into(self, network: Network) -> Network:
        """Turn a network on the projected values into an equivalent network on all inputs."""
        (first, *rest), count = network.layers, len(self.components)
        # The layer's columns are the weights on the components, on the chosen inputs, and the bias.
        slopes = first[:, :count] @ self.components
        slopes[:, self.chosen] += first[:, count:-1]
        return replace(network, layers=(np.column_stack([slopes, first[:, -1]]), *rest))

    def extract_from(self, network: Network) -> tuple[Network, "Projection"]:
        """The reverse of `absorb_into`, for a warm start.

        The returned projection is this one, with the network's first layer as further components.
        """
        first, *rest = network.layers
        components = np.vstack([first[:, :-1], self.components])
        # Unit k of the new first layer reads only component k, the old unit's weighted sum.
        identity = np.eye(len(first), len(components) + len(self.chosen))
        layers = np.column_stack([identity, first[:, -1]]), *rest
        return replace(network, layers=layers), Projection(components, self.chosen)


class Screening(NamedTuple):
    """The inputs' `ranking` by how well each alone explains y, and their principal `components`."""

    ranking: np.ndarray
    components: np.ndarray

    @classmethod
    def of(
        cls, sample: Sample, encoding: Encoding, subset: WeightedRows, n_components: int
    ) -> "Screening":
        """Rank the inputs and find the components, on a random sample of the `subset`."""
        rng = np.random.default_rng(0)
        # Take the rows whose inputs fill four blocks of memory (32 MB), but at least 200.
        # Components cost more than a ranking, so with them take at most 4,000 rows.
        enough = max(200, 4 * MEMORY_CELLS // len(encoding.encoder.columns))
        enough = min(enough, 2 * ENOUGH_ROWS) if n_components else enough
        some = rng.permutation(len(subset.rows))[:enough]
        rows, row_weights = (part[some] for part in subset)
        inputs = encoding.inputs(sample, rows)
        # `ranking` has the inputs' positions, best first. `centred` has the inputs, centred and
        # weighted so that `centred @ centred.T` is their covariance matrix.
        ranking, centred = rank_inputs(inputs, sample.targets[:, rows], row_weights)
        components = _principal_components(centred, min(n_components, len(rows) - 1), rng)
        # Monotone inputs stay out of the components, which could not keep their constraints.
        components[:, encoding.signs(sample) != 0] = 0.0
        return cls(ranking, components)

    def projection(self, size: int, n_components: int) -> Projection:
        """The projection onto `size` values: the leading components, and then the best inputs."""
        components = self.components[:n_components]
        return Projection(components, self.ranking[: size - len(components)])


def _principal_components(inputs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The leading directions, by subspace iteration, scaled to standard deviations of at most 3.

    The result is (count, inputs). The singular values of the centred and weighted `inputs` are the
    components' standard deviations. A single input has about 1, but a component of many correlated
    inputs has far more. If the first exceeds 3, all are shrunk by one factor.
    """
    if count < 1:
        return np.empty((0, len(inputs)))
    basis = inputs @ rng.standard_normal((inputs.shape[1], count))
    for _ in range(2):  # Each pass multiplies by the covariance, which favours large directions.
        basis = inputs @ np.linalg.qr(inputs.T @ basis)[0]
    directions, spreads, _ = np.linalg.svd(basis, full_matrices=False)
    return directions.T * (3 / max(spreads[0], 3.0))
