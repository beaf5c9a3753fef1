"""Part of a blend in a version 2 file: the others stand in for a member far outside its fence.

No fit makes fences, but such a blend's weights were chosen with them.
"""

from collections.abc import Sequence

import numpy as np

_MARGIN = 0.25  # In ranges of y: a prediction fades out from this far outside, to twice as far.


def _beyond(outputs: np.ndarray, fence: np.ndarray) -> np.ndarray:
    """From 0 to 1, how far (outputs, rows) lie outside a `fence`, which is (2, outputs, 1)."""
    low, high = fence
    margin = _MARGIN * (high - low) + 1e-300
    return (np.maximum(low - outputs, outputs - high) - margin).clip(0, margin) / margin


def fenced(outputs: Sequence[np.ndarray], fences: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """Where a member is beyond its fence, the others' mean stands in for it, or else the fence."""
    if all(fence is None for fence in fences):
        return list(outputs)
    kept = [np.ones(x.shape) if f is None else 1 - _beyond(x, f) for x, f in zip(outputs, fences)]
    total, count = sum(share * x for share, x in zip(kept, outputs)), sum(kept)
    return [
        x
        if fence is None
        else share * x + (1 - share) * (total + 1e-9 * x.clip(*fence)) / (count + 1e-9)
        for x, fence, share in zip(outputs, fences, kept)
    ]
