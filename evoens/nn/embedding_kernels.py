"""Compiled look-up of each cell's vector in its column's table, and Adam's step for those vectors.

A table has *slots*: one for missing values, and then one for each level of a category, or for each
knot of a number. Column j owns the slots from starts[j] up to starts[j + 1].

`positions` is (rows, columns): a cell's slot within its column, plus the fraction of the way to the
next slot, by which the two slots' vectors are interpolated. `vectors` and their `gradient` hold
`SLOT` numbers for each slot, zeros after the first `width`. A spare slot at the end is read with a
weight of 0.

`load` and `store` move `SLOT` numbers at a flat position as one vector, and `plus(a, f, b)` is the
vector a + f * b, for a number or a vector f. `part(array, start, *shape)` is a view from a flat
position on. The network's `inputs` and their `deltas` are flat (rows of a batch, `stride`), with
`width` numbers for each column. An input is a cell's vector times its column's learned *scale*.
"""

import math

import numpy as np

from evoens.nn.intrinsics import SLOT, load, plus, store, zeros_for
from evoens.runtime.compiling import kernel, part, subroutine

Array = np.ndarray
f32 = np.float32

# The columns of `gains` (slots, 5), which scale the learning rate. OWN is for the slot alone, and
# STEP for a step that lifts this knot and all above it. ABOVE is the share of the rows at or above
# the knot. LINE is the knot's place on the straight line. CENTRE keeps the steps' mean at 0.
OWN, STEP, ABOVE, LINE, CENTRE = range(5)
VECTOR_SQUARE, SCALE_MEAN, SCALE_SQUARE = range(3)  # The columns of Adam's `moments`.
_MIN_SCALE = 1e-3  # A column that has been scaled down can still recover.
_MAX_SCALE = 30.0  # Scales move by factors, so without a bound they could overflow.
_SCALE_MEAN_RATE = 0.1  # Adam's 1 - beta1 for the scales.
_FIRST_LANES = np.tri(SLOT + 1, SLOT, -1, f32)  # Row w has ones in its first w lanes.


def locate(cells: Array, starts: Array, knots: Array, positions: Array) -> None:
    """Fill `positions` for `cells` (columns, rows). A number stops at its outermost knots."""
    lows = np.zeros(len(positions), np.uint32)
    _locate(np.ascontiguousarray(cells), starts, knots, lows, positions)


@kernel
def _locate(cells: Array, starts: Array, knots: Array, lows: Array, positions: Array) -> None:
    """A binary search for all rows in step, so that the processor can overlap their loads.

    `knots` has one entry for each slot. `lows` starts and ends as zeros. In between, it holds each
    row's last knot that is not above the cell. With knots 0 and 10, the cell 4 has position 1.4.
    """
    for j in range(len(cells)):
        column = cells[j]
        size = starts[j + 1] - starts[j] - 1
        axis = part(knots, starts[j] + 1, size)
        lowest, highest, last = axis[0], axis[-1], np.uint32(size - 1)
        while size > 1:
            half = np.uint32(size // 2)
            size -= size // 2
            for i in range(len(lows)):
                lows[i] += half * np.uint32(axis[lows[i] + half] <= column[i])
        for i in range(len(lows)):
            x, low = column[i], lows[i]
            lows[i] = 0
            fraction = (x - axis[low]) / (axis[low + np.uint32(low < last)] - axis[low])
            position = low + 1.0 + (fraction if (lowest < x) & (x < highest) else 0.0)
            positions[i, j] = 0.0 if math.isnan(x) else position


@subroutine()
def look_up(
    positions: Array, rows: Array, starts: Array, vectors: Array, scales: Array, width: int,
    inputs: Array, stride: int,
) -> None:  # fmt: skip
    """For each of `rows`, write its cells' interpolated, scaled vectors side by side to `inputs`.

    A store writes `SLOT` numbers, so each column overwrites the padding of the column before it.
    """
    for i in range(len(rows)):
        cells = positions[rows[i]]
        for j in range(len(cells)):
            slot = np.int32(cells[j])
            at = (starts[j] + slot) * SLOT
            upper = scales[j] * (cells[j] - f32(slot))  # The next slot's share of the scale.
            low = plus(zeros_for(vectors), scales[j] - upper, load(vectors, at))
            store(inputs, i * stride + j * width, plus(low, upper, load(vectors, at + SLOT)))


@subroutine()
def _move_curve(
    vectors: Array, gradient: Array, gains: Array, first: int, end: int, length: float
) -> None:
    """Take a gradient step of size `length` for a number column's slots, from `first` up to `end`.

    The step does not move each slot alone. The curve over the slots s is a sum of basis functions:
    one straight line; for each knot k the centred step [s >= k] - ABOVE[k]; and a spike at each
    slot. Each function moves by its gain times the loss's derivative with respect to that function.
    Running sums make the cost linear in the number of knots. `gradient` ends as zeros.
    """
    # A slot's gradient is its *pull*. The first loop sums the pulls, the line's derivative `slope`,
    # and the offset that centres the steps. In the second, `rest` is the pull on this knot and all
    # above it, and `rise` is the move of all steps up to it. Unsigned indices need no sign check.
    total = slope = rise = zeros = zeros_for(gradient)
    for s in range(np.uint64(first), np.uint64(end)):
        pull = load(gradient, np.int64(s) * SLOT)
        total, slope = plus(total, 1.0, pull), plus(slope, gains[s, LINE], pull)
        rise = plus(rise, -gains[s, CENTRE], pull)
    rest = total
    for s in range(np.uint64(first), np.uint64(end)):
        at = np.int64(s) * SLOT
        pull = load(gradient, at)
        rise = plus(rise, gains[s, STEP], plus(rest, -gains[s, ABOVE], total))
        rest = plus(rest, -1.0, pull)
        step = plus(plus(rise, gains[s, LINE], slope), gains[s, OWN], pull)
        store(vectors, at, plus(load(vectors, at), -length, step))
        store(gradient, at, zeros)


@subroutine()
def make_rising(vectors: Array, scratch: Array, first: int, end: int) -> None:
    """Make each curve through the slots from `first` up to `end` rise, for a monotone column.

    A curve becomes the mean of its running maximum and of its running minimum from the other end. A
    curve that already rises stays as it is. `scratch` ends as zeros.
    """
    start, stop = first * SLOT, end * SLOT
    curves, lows = part(vectors, start, stop - start), part(scratch, start, stop - start)
    for i in range(len(curves) - 1, -1, -1):
        lows[i] = min(curves[i], lows[i + SLOT]) if i + SLOT < len(curves) else curves[i]
    for i in range(SLOT, len(curves)):
        curves[i] = max(curves[i], curves[i - SLOT])
    for i in range(len(curves)):
        curves[i], lows[i] = f32(0.5) * (curves[i] + lows[i]), 0


@subroutine()
def descend(
    positions: Array, rows: Array, starts: Array, vectors: Array, scales: Array, width: int,
    inputs: Array, deltas: Array, stride: int, gradient: Array, ordered: Array, gains: Array,
    moments: Array, rate: float, scale_rate: float, square_rate: float,
) -> None:  # fmt: skip
    """Move the vectors and scales, given the loss's gradient for the inputs in `deltas`.

    `gradient` starts and ends as zeros, but for two scratch slots at its end. `square_rate` is
    Adam's 1 - beta2. A column's vectors share one second moment, so an unread slot needs no work.
    `ordered` flags the number columns. Adam moves the scales' logarithms at `scale_rate`.
    """
    zeros = zeros_for(gradient)
    used = load(_FIRST_LANES, width * SLOT)  # Masks the next column's deltas out of a load.
    sums = part(gradient, len(gradient) - 2 * SLOT, 2, SLOT)
    for j in range(len(scales)):
        first, end = starts[j], starts[j + 1]
        # Share each row's delta between its two slots, and sum delta * input and delta^2.
        products = squares = zeros
        for i in range(len(rows)):
            cell = positions[rows[i], j]
            slot = np.int32(cell)
            upper = cell - f32(slot)
            source, at = i * stride + j * width, (first + slot) * SLOT
            delta = plus(zeros, used, load(deltas, source))
            products = plus(products, delta, load(inputs, source))
            squares = plus(squares, delta, delta)
            store(gradient, at, plus(load(gradient, at), f32(1) - upper, delta))
            store(gradient, at + SLOT, plus(load(gradient, at + SLOT), upper, delta))
        store(sums, 0, products)  # Only through memory can a vector's numbers be added up.
        store(sums, SLOT, squares)
        by_scale = square = 0.0  # `by_scale` is the derivative for the logarithm of the scale.
        for k in range(width):
            by_scale += sums[0, k]
            square += sums[1, k]

        adam = moments[j]  # The tiny terms keep the moments from 0, and from slow subnormals.
        adam[VECTOR_SQUARE] += square_rate * (square / width + 1e-20 - adam[VECTOR_SQUARE])
        adam[SCALE_MEAN] += _SCALE_MEAN_RATE * (by_scale + 1e-30 - adam[SCALE_MEAN])
        adam[SCALE_SQUARE] += square_rate * (by_scale * by_scale + 1e-20 - adam[SCALE_SQUARE])
        scale = scales[j] * math.exp(-scale_rate * adam[SCALE_MEAN] / math.sqrt(adam[SCALE_SQUARE]))
        scales[j] = min(max(scale, _MIN_SCALE), _MAX_SCALE)

        # Move the column's vectors: a number's as a curve, and the other slots one by one.
        length = rate / math.sqrt(adam[VECTOR_SQUARE])
        if ordered[j]:
            _move_curve(vectors, gradient, gains, first + 1, end, length)
            end = first + 1  # Only the slot for missing values is left.
        # Visit every slot or, if that is fewer, the slot of each row.
        for i in range(min(end - first, len(rows))):
            slot = first + (i if end - first <= len(rows) else np.int32(positions[rows[i], j]))
            at = slot * SLOT
            factor = -length * gains[slot, OWN]
            store(vectors, at, plus(load(vectors, at), factor, load(gradient, at)))
            store(gradient, at, zeros)
