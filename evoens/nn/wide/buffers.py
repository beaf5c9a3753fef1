"""Arrays laid out for the wide networks' kernels: aligned, padded with zeros, and end to end."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from evoens.compiling.arrays import aligned
from evoens.nn.wide.intrinsics import SLOT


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
