"""Not collected by default: `.ci/run` names it, to show that its bounds checks are on."""

import numpy as np
import pytest

from evoens.gp import kernels
from evoens.runtime.compiling import kernel, part


def test_a_kernels_read_past_the_end_is_caught():
    # The tree claims three nodes. The views end after two, so even unchecked, the read is safe.
    trees = np.zeros(3, np.int32)[:2], np.zeros(3)[:2], np.array([0, 3], np.int64)
    out = np.zeros(3, np.int32), np.zeros(3), np.zeros(2, np.int64)
    with pytest.raises(IndexError):
        kernels.take(trees, np.zeros(1, np.int64), out)


def test_a_part_that_ends_past_its_array_is_caught():
    rows_of_two = kernel(lambda array, count: len(part(array, 1, count, 2)))
    assert rows_of_two(np.zeros(5), 2) == 2
    with pytest.raises(IndexError):
        rows_of_two(np.zeros(5), 3)
