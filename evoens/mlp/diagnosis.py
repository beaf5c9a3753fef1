"""What a trained network says about its table."""

from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows, thinned
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.losses import Link
from evoens.model.member import BaggedMember

_RELEVANCE_ROWS = 2000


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
    sizes, schema = member.networks[0].sizes, sample.schema
    rows = sample.some(1 + min(_RELEVANCE_ROWS, 2**21 // (sizes[0] + max(sizes[1:]) * sizes[-1])))
    fractions = sample.row_weights[rows] / sample.row_weights[rows].sum()
    # The step from a row's inputs to a random row's has twice their variance.
    table = sample.table[:, rows]
    others = np.random.default_rng(0).permutation(table, axis=1)
    scores, squares = replace(member, link=Link()), np.zeros(len(table))
    for seed in np.eye(sizes[-1]):
        squares += scores.slopes(table, others, np.outer(seed, np.ones(len(rows)))) ** 2 @ fractions
    per_column = np.sqrt(np.bincount(schema.sources, squares, schema.n_columns))
    return np.nan_to_num(per_column / per_column.sum())
