"""Not collected by default: `.ci/run` names it, to show that its bounds checks are on."""

import numpy as np
import pytest

from evoens.gp import kernels


def test_a_kernels_read_past_the_end_is_caught():
    # The tree claims three nodes. The views end after two, so even unchecked, the read is safe.
    trees = np.zeros(3, np.int32)[:2], np.zeros(3)[:2], np.array([0, 3], np.int64)
    out = np.zeros(3, np.int32), np.zeros(3), np.zeros(2, np.int64)
    with pytest.raises(IndexError):
        kernels.take(trees, np.zeros(1, np.int64), out)
