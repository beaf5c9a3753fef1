"""The plan by which J'J is summed without forming J.

The weight from unit a to neuron i has the derivative delta_ki * x_a in residual k, so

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

    A row of `tiles` is: start and stop in `pairs` of its neurons, the same for its sources, its
    offset in the packed result, and whether both neurons of a pair are in the same layer.
    """

    starts: np.ndarray
    first_weight: np.ndarray
    pairs: np.ndarray
    tiles: np.ndarray
    packed_size: int


def layer_starts(sizes: tuple[int, ...]) -> np.ndarray:
    """The first unit of each layer, and the number of units; each layer ends in a constant."""
    return np.cumsum([0, *(size + 1 for size in sizes)], dtype=np.int64)


@lru_cache(maxsize=32)
def tiling(sizes: tuple[int, ...]) -> Tiling:
    """The plan for a network of these layer sizes."""
    starts = layer_starts(sizes)
    first_weight = np.zeros(starts[-1], np.int64)
    neurons, sources, offset = [], [], 0
    for below, here, above in zip(starts, starts[1:], starts[2:]):
        neurons.append(np.arange(here, above - 1))
        sources.append(np.arange(below, here))
        first_weight[neurons[-1]] = offset - below + (here - below) * (neurons[-1] - here)
        offset += len(neurons[-1]) * len(sources[-1])

    pairs: list[np.ndarray] = []
    tiles, listed, packed_size = [], 0, 0
    for low, high in combinations_with_replacement(range(len(neurons)), 2):
        left, right = _pairs(neurons[low], neurons[high]), _pairs(sources[low], sources[high])
        pairs += [left, right]
        middle, end = listed + len(left), listed + len(left) + len(right)
        for start, stop in pairwise([*range(listed, middle, _TILE), middle]):
            tiles.append((start, stop, middle, end, packed_size, low == high))
            packed_size += (stop - start) * len(right)
        listed = end
    return Tiling(
        starts, first_weight, np.concatenate(pairs), np.array(tiles, np.int64), packed_size
    )


def _pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Every (a, b) with a <= b; the last is repeated up to a multiple of four."""
    a, b = np.nonzero(left[:, None] <= right)
    padded = np.minimum(np.arange((len(a) + 3) // 4 * 4), len(a) - 1)
    return np.column_stack([left[a], right[b]])[padded].astype(np.uint32)
