"""Reducing the number of a small network's inputs, for tables with too many columns.

The network trains on a linear *projection*: principal components of the encoded inputs, and the
single inputs that best explain y. Afterwards the projection is merged into the first layer.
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
    """Maps inputs to one weighted sum for each row of `components`, and the `chosen` inputs."""

    components: np.ndarray
    chosen: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([self.components @ inputs, inputs[self.chosen]])

    def signs(self, signs: np.ndarray) -> np.ndarray:
        """The monotonicity signs of the projected values, given the `signs` of the inputs. The
        constrained inputs of one component must all push it in the same direction."""
        return np.append(np.sign(self.components @ signs), signs[self.chosen])

    def absorb_into(self, network: Network) -> Network:
        """Turn a network on the projected values into an equivalent network on all inputs."""
        (first, *rest), count = network.layers, len(self.components)
        slopes = first[:, :count] @ self.components
        slopes[:, self.chosen] += first[:, count:-1]
        return replace(network, layers=(np.column_stack([slopes, first[:, -1]]), *rest))

    def extract_from(self, network: Network) -> tuple[Network, "Projection"]:
        """The reverse of `absorb_into`, for a warm start: an equivalent network on projected
        values.

        The returned projection is this one, with the network's first layer as further components.
        """
        first, *rest = network.layers
        components = np.vstack([first[:, :-1], self.components])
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
        enough = max(200, 4 * MEMORY_CELLS // len(encoding.encoder.columns))
        enough = min(enough, 2 * ENOUGH_ROWS) if n_components else enough
        some = rng.permutation(len(subset.rows))[:enough]
        rows, row_weights = (part[some] for part in subset)
        inputs = encoding.inputs(sample, rows)
        ranking, inputs = rank_inputs(inputs, sample.targets[:, rows], row_weights)
        components = _principal_components(inputs, min(n_components, len(rows) - 1), rng)
        # Monotone inputs stay out of the components, which could not keep their constraints.
        components[:, encoding.signs(sample) != 0] = 0.0
        return cls(ranking, components)

    def projection(self, size: int, n_components: int) -> Projection:
        """The projection onto `size` values: the leading components, and then the best inputs."""
        components = self.components[:n_components]
        return Projection(components, self.ranking[: size - len(components)])


def _principal_components(inputs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The leading directions, by subspace iteration, scaled to standard deviations of at most 3."""
    if count < 1:
        return np.empty((0, len(inputs)))
    basis = inputs @ rng.standard_normal((inputs.shape[1], count))
    for _ in range(2):
        basis = inputs @ np.linalg.qr(inputs.T @ basis)[0]
    directions, spreads, _ = np.linalg.svd(basis, full_matrices=False)
    return directions.T * (3 / max(spreads[0], 3.0))
