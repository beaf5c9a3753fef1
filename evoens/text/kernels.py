"""The product of a sparse matrix and 16 columns at once, several times as fast as SciPy's."""

import numpy as np
from scipy.sparse import csr_array

from evoens.compiling import kernel
from evoens.compiling.arrays import aligned
from evoens.nn.wide.intrinsics import SLOT, load, plus, store, zeros_for

WIDTH = 2 * SLOT  # In single precision, a row then fills a cache line.


def product(matrix: csr_array, columns: np.ndarray, transposed: bool = False) -> np.ndarray:
    """The matrix, or its transpose, times (rows, `WIDTH`) in single precision."""
    n_out, n_in = matrix.shape[::-1] if transposed else matrix.shape
    assert columns.shape == (n_in, WIDTH)
    out = aligned(n_out * WIDTH, np.float32).reshape(n_out, WIDTH)
    starts, indices = (np.asarray(own, np.int32) for own in (matrix.indptr, matrix.indices))
    columns = np.ascontiguousarray(columns, np.float32)
    _multiply(starts, indices, np.asarray(matrix.data, np.float32), columns, out, transposed)
    return out


@kernel
def _multiply(
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
    transposed: bool,
) -> None:
    for row in range(len(starts) - 1):
        here = row * WIDTH
        if transposed:
            low, high = load(columns, here), load(columns, here + SLOT)
            for entry in range(starts[row], starts[row + 1]):
                there = indices[entry] * WIDTH
                store(out, there, plus(load(out, there), values[entry], low))
                store(out, there + SLOT, plus(load(out, there + SLOT), values[entry], high))
        else:
            low, high = zeros_for(out), zeros_for(out)
            for entry in range(starts[row], starts[row + 1]):
                there = indices[entry] * WIDTH
                low = plus(low, values[entry], load(columns, there))
                high = plus(high, values[entry], load(columns, there + SLOT))
            store(out, here, low)
            store(out, here + SLOT, high)
