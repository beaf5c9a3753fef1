"""The look-up of each column's vector, and the steps of those vectors.

`positions` is (rows, columns): a cell's slot within its column, plus the fraction of the way to
the next. Column j owns the slots from starts[j] up to starts[j + 1], of which the first is the
gap's. `vectors` and their `pulls` hold `SLOT` numbers for each slot, zeros after the first `width`;
a spare slot at the end is read with a weight of 0.
"""

import math

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.compiling.arrays import part
from evoens.nn.wide.intrinsics import SLOT, load, plus, store, zeros_for

Array = np.ndarray
f32 = np.float32

OWN, STEP, ABOVE, LINE, CENTRE = range(5)  # The columns of `gains`.
ENERGY, MEAN, SQUARE = range(3)  # The columns of `moments`.
MIN_SCALE, MAX_SCALE = 1e-3, 30.0
USED = np.tri(SLOT + 1, SLOT, -1, f32)  # Row w has ones in its first w lanes.


def locate(cells: Array, starts: Array, knots: Array, positions: Array) -> None:
    """Fill `positions` for `cells` (columns, rows). A number stops at its outermost knots."""
    _locate(
        np.ascontiguousarray(cells), starts, knots, np.zeros(len(positions), np.uint32), positions
    )


@kernel
def _locate(cells: Array, starts: Array, knots: Array, lows: Array, positions: Array) -> None:
    """All rows halve their search together, so that none waits for its own last comparison."""
    for j in range(len(cells)):
        size, column = starts[j + 1] - starts[j] - 1, cells[j]
        own = part(knots, starts[j] + 1, size)
        lowest, highest, last = own[0], own[-1], np.uint32(size - 1)
        while size > 1:
            half, size = np.uint32(size >> 1), size - (size >> 1)
            for i in range(len(lows)):
                lows[i] += half * np.uint32(own[lows[i] + half] <= column[i])
        for i in range(len(lows)):
            x, low, lows[i] = column[i], lows[i], 0
            fraction = (x - own[low]) / (own[low + np.uint32(low < last)] - own[low])
            position = low + 1.0 + (fraction if (lowest < x) & (x < highest) else 0.0)
            positions[i, j] = 0.0 if math.isnan(x) else position


@subroutine()
def look_up(
    positions: Array, rows: Array, starts: Array, vectors: Array, scales: Array, width: int,
    inputs: Array, stride: int,
) -> None:  # fmt: skip
    """Write the scaled vectors of `rows` to `inputs`. Each overwrites the zeros of the last."""
    for i in range(len(rows)):
        cells = positions[rows[i]]
        for j in range(len(cells)):
            slot = np.int32(cells[j])
            upper, at = scales[j] * (cells[j] - f32(slot)), (starts[j] + slot) * SLOT
            low = plus(zeros_for(vectors), scales[j] - upper, load(vectors, at))
            store(inputs, i * stride + j * width, plus(low, upper, load(vectors, at + SLOT)))


@subroutine()
def _move_curve(
    vectors: Array, pulls: Array, gains: Array, first: int, end: int, length: float
) -> None:
    """Move the slots from `first` up to `end`, as a sum of functions of the slot s.

    They are the line, for each knot k the centred step [s >= k] - ABOVE[k], and each slot alone.
    Each moves by its gain times its own derivative. Running sums make that linear in the knots.
    """
    total = slope = rise = zeros = zeros_for(pulls)
    for s in range(np.uint64(first), np.uint64(end)):
        pull = load(pulls, np.int64(s) * SLOT)
        total, slope = plus(total, 1.0, pull), plus(slope, gains[s, LINE], pull)
        rise = plus(rise, -gains[s, CENTRE], pull)
    rest = total
    for s in range(np.uint64(first), np.uint64(end)):
        at = np.int64(s) * SLOT
        pull, rise = (
            load(pulls, at),
            plus(rise, gains[s, STEP], plus(rest, -gains[s, ABOVE], total)),
        )
        rest, step = (
            plus(rest, -1.0, pull),
            plus(plus(rise, gains[s, LINE], slope), gains[s, OWN], pull),
        )
        store(vectors, at, plus(load(vectors, at), -length, step))
        store(pulls, at, zeros)


@subroutine()
def descend(
    positions: Array, rows: Array, starts: Array, vectors: Array, scales: Array, width: int,
    inputs: Array, deltas: Array, stride: int, pulls: Array, ordered: Array, gains: Array,
    moments: Array, rate: float, scale_rate: float, novelty: float,
) -> None:  # fmt: skip
    """Move the vectors and scales by the derivatives for the inputs. `pulls` is left at zero,
    but for two more slots at its end.

    `novelty` is this batch's share of a mean. A column's vectors share one normaliser, so a slot
    that no row read needs no work.
    """
    zeros, used, sums = (
        zeros_for(pulls),
        load(USED, width * SLOT),
        part(pulls, len(pulls) - 2 * SLOT, 2, SLOT),
    )
    for j in range(len(scales)):
        first, end, stretches, energies = starts[j], starts[j + 1], zeros, zeros
        for i in range(len(rows)):
            cell, source = positions[rows[i], j], i * stride + j * width
            slot, delta = np.int32(cell), plus(zeros, used, load(deltas, source))
            upper, at = cell - f32(slot), (first + slot) * SLOT
            stretches, energies = (
                plus(stretches, delta, load(inputs, source)),
                plus(energies, delta, delta),
            )
            store(pulls, at, plus(load(pulls, at), f32(1) - upper, delta))
            store(pulls, at + SLOT, plus(load(pulls, at + SLOT), upper, delta))
        store(sums, 0, stretches)
        store(sums, SLOT, energies)
        stretch = energy = 0.0
        for k in range(width):
            stretch, energy = stretch + sums[0, k], energy + sums[1, k]

        own = moments[j]
        own[ENERGY] += novelty * (energy / width + 1e-20 - own[ENERGY])
        own[MEAN] += 0.1 * (stretch + 1e-30 - own[MEAN])
        own[SQUARE] += novelty * (stretch * stretch + 1e-20 - own[SQUARE])
        scale = scales[j] * math.exp(-scale_rate * own[MEAN] / math.sqrt(own[SQUARE]))
        scales[j] = min(max(scale, MIN_SCALE), MAX_SCALE)

        length = rate / math.sqrt(own[ENERGY])
        if ordered[j]:
            _move_curve(vectors, pulls, gains, first + 1, end, length)
            end = first + 1
        for i in range(min(end - first, len(rows))):
            slot = first + (i if end - first <= len(rows) else np.int32(positions[rows[i], j]))
            at = slot * SLOT
            store(vectors, at, plus(load(vectors, at), -length * gains[slot, OWN], load(pulls, at)))
            store(pulls, at, zeros)
