"""Binning the values of features, and what their bins explain of some residuals.

`values` and `edges` have a row for each feature. `residuals` is (outputs, rows, 3): a row's
negative gradient g, its square, and its curvature h. A bin with the sums G, S and H of those takes
the damped Newton step G / D, where D = H + prior. On other rows like its own, a multiple a of these
steps lowers twice the loss by about 2 a U - a^2 V, where U sums (G^2 - S) / D over the bins, and V
sums H (G / D)^2. The gain is that of the best multiple, U^2 / V. For noise, U is as often negative.
"""

import math

import numpy as np

from evoens.compiling import kernel, subroutine

Array = np.ndarray

SLOTS = 2**16  # Of the hash table for levels. Few of even a thousand levels then collide.


@subroutine()
def _by_edges(values: Array, edges: Array, bins: Array) -> int:
    """A bin is the count of edges below the value. The last one is for undefined values."""
    for r in range(len(values)):
        bins[r] = 0 if math.isfinite(values[r]) else len(edges) + 1
    for edge in edges:
        for r in range(len(values)):
            bins[r] += edge < values[r] < math.inf
    return len(edges) + 2


@subroutine()
def _by_level(values: Array, slots: Array, bins: Array) -> int:
    """Whole numbers get bins in the order in which they come. `slots` is left as it was, at -1."""
    n_bins = 0
    for r in range(len(values)):
        slot = np.uint16(np.int64(values[r]))
        if slots[slot] < 0:
            slots[slot] = n_bins
            n_bins += 1
        bins[r] = slots[slot]
    for r in range(len(values)):
        slots[np.uint16(np.int64(values[r]))] = -1
    return n_bins


@subroutine()
def _binned(values: Array, edges: Array, unordered: bool, slots: Array, bins: Array) -> int:
    return _by_level(values, slots, bins) if unordered else _by_edges(values, edges, bins)


@kernel
def binned(values: Array, edges: Array, unordered: Array, slots: Array, bins: Array) -> None:
    """Fill `bins` (features, rows)."""
    for feature in range(len(values)):
        _binned(values[feature], edges[feature], unordered[feature], slots, bins[feature])


@kernel
def gains(
    values: Array,
    edges: Array,
    unordered: Array,
    residuals: Array,
    prior: float,
    slots: Array,
    bins: Array,
    sums: Array,
    result: Array,
) -> None:
    """Each feature's gain, summed over its bins and the outputs. `sums` has room for any bins."""
    for feature in range(len(values)):
        n_bins = _binned(values[feature], edges[feature], unordered[feature], slots, bins)
        agreement, size = 0.0, 1e-300  # U and V.
        for own in residuals:
            for k in range(n_bins):
                sums[k, 0] = sums[k, 1] = sums[k, 2] = 0.0
            for r in range(len(bins)):
                slot = np.uint32(bins[r])
                sums[slot, 0] += own[r, 0]
                sums[slot, 1] += own[r, 1]
                sums[slot, 2] += own[r, 2]
            for k in range(n_bins):
                gradient, squares, curvature = sums[k, 0], sums[k, 1], sums[k, 2]
                damped = curvature + prior
                agreement += (gradient**2 - squares) / damped
                size += curvature * (gradient / damped) ** 2
        result[feature] = agreement * min(abs(agreement) / size, 1.0)
