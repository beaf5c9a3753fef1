"""What a trained network says about its table."""

import numpy as np

from evoens.data.folds import WeightedRows, thinned
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.model.member import BaggedMember
from evoens.nn.activations import activate


def noise_levels(
    member: BaggedMember, sample: Sample, subset: WeightedRows, parameters: float
) -> np.ndarray | None:
    """In the units of y: each output's training error, allowing for the parameters it used up."""
    if not isinstance(sample.target, Quantities):
        return None
    enough = 1 + 2**19 // max(member.networks[0].sizes)
    rows, row_weights = thinned(sample, subset, enough, np.random.default_rng(0))
    squares = np.average(
        (member(sample.table[:, rows]) - sample.targets[:, rows]) ** 2, 1, row_weights
    )
    used = np.nan_to_num(parameters) / len(squares) / subset.row_weights.sum()
    return sample.target.scale * np.sqrt(squares / max(1 - used, 1e-6))


@np.errstate(all="ignore")
def relevance(member: BaggedMember, sample: Sample) -> np.ndarray:
    """Each column's part in the scores' root-mean-square slopes, per spread of its inputs."""
    [network], encoder, sources = member.networks, member.encoder, sample.schema.sources
    sizes = network.sizes
    rows = sample.some(1 + min(2000, 2**21 // (sizes[0] + max(sizes[1:]) * sizes[-1])))
    table, fractions = (
        sample.table[:, rows],
        sample.row_weights[rows] / sample.row_weights[rows].sum(),
    )
    values, gains = (inputs := encoder(table)), []
    for layer, names in zip(network.layers, network.hidden):
        sums = layer[:, :-1] @ values + layer[:, -1:]
        values = activate(sums, names)
        gains.append((activate(sums + 1e-6, names) - values) / 1e-6)
    # The outputs' derivatives, as (rows, outputs, neurons), carried back to the first layer.
    effects = np.tile(np.eye(sizes[-1]), (len(rows), 1, 1))
    for layer, gain in zip(network.layers[:0:-1], gains[::-1]):
        effects = effects @ layer[:, :-1] * gain.T[:, None]
    centred, slopes = inputs - (inputs @ fractions)[:, None], network.layers[0][:, :-1]
    weighted = (np.sqrt(fractions)[:, None, None] * effects).reshape(-1, sizes[1]).T
    variances = centred**2 @ fractions
    squares = np.vecdot(slopes.T, slopes.T @ (weighted @ weighted.T)) * variances
    squares = np.bincount(encoder.columns, squares.clip(0), len(table))
    if (trend := member.trend) is not None:
        # A column's line adds to its slopes: (a + b)^2 = a^2 + 2ab + b^2.
        typical = np.tensordot(fractions, effects, 1) @ slopes
        for column, line in zip(trend.columns, trend(table).reshape(-1, sizes[-1], len(rows))):
            line, own = line - (line @ fractions)[:, None], encoder.columns == column
            squares[column] += ((line + 2 * typical[:, own] @ centred[own]) * line).sum(
                axis=0
            ) @ fractions
    per_column = np.sqrt(np.bincount(sources, squares.clip(0), sample.schema.n_columns))
    return np.nan_to_num(per_column / per_column.sum())
