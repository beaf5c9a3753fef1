"""Wide tables. A network trains on a projection of the inputs, which then joins its first layer."""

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
    """Weighted sums of all inputs, one for each row of `components`; then the `chosen` inputs."""

    components: np.ndarray
    chosen: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate([self.components @ inputs, inputs[self.chosen]])

    def signs(self, signs: np.ndarray) -> np.ndarray:
        """Of its values, from those of the inputs. Within a component they must agree."""
        return np.append(np.sign(self.components @ signs), signs[self.chosen])

    def absorb_into(self, network: Network) -> Network:
        """The network that gives on the inputs what this one gives on their projection."""
        (first, *rest), count = network.layers, len(self.components)
        slopes = first[:, :count] @ self.components
        slopes[:, self.chosen] += first[:, count:-1]
        return replace(network, layers=(np.column_stack([slopes, first[:, -1]]), *rest))

    def holding(self, network: Network) -> tuple[Network, "Projection"]:
        """A network on all inputs, as the same function on a projection that holds this one."""
        first, *rest = network.layers
        components = np.vstack([first[:, :-1], self.components])
        own = np.column_stack(
            [np.eye(len(first), len(components) + len(self.chosen)), first[:, -1]]
        )
        return replace(network, layers=(own, *rest)), Projection(components, self.chosen)


class Screening(NamedTuple):
    """The inputs in order of how well each explains the targets alone; principal components."""

    ranking: np.ndarray
    components: np.ndarray

    @classmethod
    def of(
        cls, sample: Sample, encoding: Encoding, subset: WeightedRows, n_components: int
    ) -> "Screening":
        """From enough of the subset's rows."""
        rng = np.random.default_rng(0)
        enough = max(200, 4 * MEMORY_CELLS // len(encoding.encoder.columns))
        enough = min(enough, 2 * ENOUGH_ROWS) if n_components else enough
        some = rng.permutation(len(subset.rows))[:enough]
        rows, row_weights = (part[some] for part in subset)
        inputs = encoding.inputs(sample, rows)
        ranking, inputs = rank_inputs(inputs, sample.targets[:, rows], row_weights)
        components = _components(inputs, min(n_components, inputs.shape[1] - 1), rng)
        components[:, encoding.signs(sample) != 0] = 0.0  # A mix of those would have no sign.
        return cls(ranking, components)

    def projection(self, size: int, n_components: int) -> Projection:
        """To `size` values: the leading components, and then the best inputs."""
        components = self.components[:n_components]
        return Projection(components, self.ranking[: size - len(components)])


def best_columns(
    sample: Sample, encoding: Encoding, subset: WeightedRows, count: int
) -> tuple[int, ...]:
    """The columns that have inputs; of too many, the `count` that best explain the targets."""
    columns = encoding.encoder.columns
    if len(np.unique(columns)) > count:
        columns = columns[Screening.of(sample, encoding, subset, 0).ranking]
    return tuple(sorted(list(dict.fromkeys(columns.tolist()))[:count]))


def _components(inputs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Leading directions by subspace iteration, scaled so that no spread is above 3."""
    if count < 1:
        return np.empty((0, len(inputs)))
    basis = inputs @ rng.standard_normal((inputs.shape[1], count))
    for _ in range(2):
        basis = inputs @ np.linalg.qr(inputs.T @ basis)[0]
    directions, spreads, _ = np.linalg.svd(basis, full_matrices=False)
    return directions.T * (3 / max(spreads[0], 3.0))
