"""The plan by which J'J is summed without forming J.

J is the Jacobian of a network's residuals with respect to its weights. A *unit* is an input, a
neuron, or the constant 1 that closes each layer. A neuron's *sources* are the units of the layer
below. Let x_a be the value of unit a, and delta_ki the derivative of a row's residual k with
respect to the sum of neuron i. The weight from a to i has the derivative delta_ki * x_a, so

    (J'J)[(i, a), (j, b)] = sum over rows of (sum over k of delta_ki delta_kj) * (x_a x_b).

That is one matrix product between *pairs of neurons* and *pairs of their sources*. Its cost does
not grow with the residuals per row, and within a layer both factors are symmetric, so it takes
half the multiplications of a symmetric product of J even for a single output.
"""

from functools import lru_cache
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

_TILE = 256  # Pairs of neurons per tile: their products then fit a level-2 cache.


class Tiling(NamedTuple):
    """Index tables for the kernels.

    - `starts` is as `layer_starts` gives it.
    - The weight from unit a to neuron i is entry first_weight[i] + a of the flat weights.
    - `pairs` is (pairs, 2). For any two layers, it lists the pairs of their neurons, and then the
      pairs of their sources.
    - A *tile* multiplies up to `_TILE` of those neuron pairs by all of those source pairs. A row of
      `tiles` is: start and stop in `pairs` of its neurons, the same for its sources, its offset in
      the packed result, and whether both neurons of a pair are in the same layer.
    - `packed_size` is the length of the *packed result*, which has all tiles' sums end to end.
    """

    starts: np.ndarray
    first_weight: np.ndarray
    pairs: np.ndarray
    tiles: np.ndarray
    packed_size: int


def layer_starts(sizes: tuple[int, ...]) -> np.ndarray:
    """The first unit of each layer, and the number of units; each layer ends in a constant.

    Sizes (2, 3, 1) give [0, 3, 7, 9]: the inputs are units 0 and 1, and unit 2 is their constant.
    """
    return np.cumsum([0, *(size + 1 for size in sizes)], dtype=np.int64)


@lru_cache(maxsize=32)
def tiling(sizes: tuple[int, ...]) -> Tiling:
    """The plan for a network of these layer sizes, from the inputs to the outputs."""
    starts = layer_starts(sizes)
    first_weight = np.zeros(starts[-1], np.int64)
    neurons, sources, offset = [], [], 0
    # List each layer's neurons and sources. The flat weights run by layer, neuron, then source.
    for below, here, above in zip(starts, starts[1:], starts[2:]):
        neurons.append(np.arange(here, above - 1))
        sources.append(np.arange(below, here))
        # Each neuron has here - below weights. Its first source is unit `below`, not unit 0.
        first_weight[neurons[-1]] = offset - below + (here - below) * (neurons[-1] - here)
        offset += len(neurons[-1]) * len(sources[-1])

    pairs: list[np.ndarray] = []
    tiles, listed, packed_size = [], 0, 0
    # Cut the block of J'J between layers low <= high into tiles. `listed` counts the pairs so far.
    for low, high in combinations_with_replacement(range(len(neurons)), 2):
        left, right = _pairs(neurons[low], neurons[high]), _pairs(sources[low], sources[high])
        pairs += [left, right]  # The neuron pairs end at `middle`, and the source pairs at `end`.
        middle, end = listed + len(left), listed + len(left) + len(right)
        for start, stop in pairwise([*range(listed, middle, _TILE), middle]):
            tiles.append((start, stop, middle, end, packed_size, low == high))
            packed_size += (stop - start) * len(right)
        listed = end
    return Tiling(
        starts, first_weight, np.concatenate(pairs), np.array(tiles, np.int64), packed_size
    )


def _pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Every pair of a unit in `left` and a unit in `right` that is not lower, as (pairs, 2). The
    last pair is repeated up to a multiple of four, since the kernels take four at a time."""
    a, b = np.nonzero(left[:, None] <= right)
    padded = np.minimum(np.arange((len(a) + 3) // 4 * 4), len(a) - 1)
    return np.column_stack([left[a], right[b]])[padded].astype(np.uint32)
