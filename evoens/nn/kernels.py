"""Compiled passes of a dense network over the rows: the loss, its gradient, J'J and J.

J is the Jacobian of the residuals with respect to the weights. Rows go through in blocks of up to
`BLOCK`. A *unit* is an input, a neuron, or the constant 1 that closes each layer and carries the
next layer's biases. The kernels share these arguments:

- `starts[l]` is the first unit of layer l; layer 0 is the inputs.
- `codes` has each unit's activation, as its position in `activations.NAMES`.
- `weights` is flat: one matrix (neurons, units of the layer below) after another, biases last.
- `inputs` is (inputs, rows), and `targets` is (outputs, rows).
- `row_weights` is (outputs, rows), or (1, rows) for all outputs alike.
- `buffers` is working memory: first the *slopes* of the activations, then the units' *values*, and
  then one or more arrays of *deltas*, which are derivatives with respect to the units' sums.
  Each is (units, rows of a block), so that inner loops run along the rows and vectorise. The
  caller has set the values of the constant units.

A block has `count` rows from row `first` on. Matrix products run on to `padded(count)` rows, a
multiple of 16, and the errors of the spare rows are 0. No layer reads the last unit, so
`values[-1]` and `slopes[-1]` serve as scratch.

`part(array, start, *shape)` is a view of that shape, from a flat position on. So with the `stride`
of a buffer's rows, `part(values, u * stride, n, stride)` is `values[u : u + n]`.
"""

import math

import numpy as np

from evoens.nn.intrinsics import add_dots, multiplier, padded, polynomial
from evoens.runtime.compiling import kernel, part, subroutine

Array = np.ndarray

BLOCK = 496  # Not a power of two, so that units do not compete for the same cache sets.
TANH, LOGISTIC, SMOOTH_RELU, RELU, GAUSSIAN, SINE, SOFTSIGN, IDENTITY = range(8)
_TAYLOR = tuple(1.0 / math.factorial(power) for power in range(12, -1, -1))
_LN2_HIGH = 0.693145751953125  # The leading bits of ln(2): its whole multiples are exact.
_LN2_LOW = 1.4286068203094173e-06  # The rest of ln(2).
_NEGLIGIBLE = 1e-15  # Products of smaller factors would be subnormal in float32, and slow.
# _multiply(a, steps, b, out, count) sets out = A b in the first `count` columns, where A[i, k] is
# entry i * steps[0] + k * steps[1] of the flat `a`. Swapping the steps transposes A.
_multiply = multiplier(tallest=4)


@subroutine()
def clipped_exp(x: float) -> float:
    """exp(x) = 2^k exp(r) with |r| <= ln(2) / 2. Unlike the C library's, it vectorises."""
    x = -100.0 if x < -100.0 else x
    x = 100.0 if x > 100.0 else x
    k = np.floor(x * (1 / (_LN2_HIGH + _LN2_LOW)) + 0.5)
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    bits_of_power = np.int64((np.int64(np.int32(k)) + 1023) << 52)  # 2^k: 1023 is the bias.
    return polynomial(_TAYLOR, r) * bits_of_power.view(np.float64)


@subroutine()
def _activate(code: int, values: Array, slopes: Array) -> None:
    """Replace one neuron's sums by its outputs, and note their derivatives."""
    if code <= LOGISTIC:  # tanh(z) = 2 logistic(2 z) - 1
        gain = 2.0 - code  # 2 for TANH, and 1 for LOGISTIC.
        for r in range(len(values)):
            a = gain / (1.0 + clipped_exp(-gain * values[r]))
            values[r], slopes[r] = a - (gain - 1.0), a * (gain - a)
    elif code == SMOOTH_RELU:
        for r in range(len(values)):
            root = math.sqrt(values[r] * values[r] + 0.25)
            a = 0.5 * (values[r] + root)
            values[r], slopes[r] = a, a / root
    elif code == GAUSSIAN:
        for r in range(len(values)):
            z = values[r]
            a = clipped_exp(-z * z)
            values[r], slopes[r] = a, -2.0 * z * a
    elif code == SINE:
        for r in range(len(values)):
            values[r], slopes[r] = math.sin(values[r]), math.cos(values[r])
    elif code == SOFTSIGN:
        for r in range(len(values)):
            shrink = 1.0 / (1.0 + abs(values[r]))
            values[r], slopes[r] = values[r] * shrink, shrink * shrink
    else:  # RELU or IDENTITY
        for r in range(len(values)):
            slope = slopes[r] = 1.0 if values[r] > 0.0 or code == IDENTITY else 0.0
            values[r] *= slope


@subroutine()
def _forward(
    starts: Array, codes: Array, weights: Array, inputs: Array, first: int, count: int,
    values: Array, slopes: Array,
) -> None:  # fmt: skip
    """Fill `values` and `slopes` for `count` rows from row `first` on."""
    for unit in range(len(inputs)):
        source = part(inputs, unit * inputs.shape[1] + first, count)
        for r in range(count):
            values[unit, r] = source[r]
    offset, stride = 0, values.shape[1]
    for layer in range(1, len(starts) - 1):
        below, here = starts[layer - 1], starts[layer]
        fan_in, width = here - below, starts[layer + 1] - here - 1
        sources = part(values, below * stride, fan_in, stride)
        sums = part(values, here * stride, width, stride)
        _multiply(part(weights, offset, 0), (fan_in, 1), sources, sums, padded(count))
        offset += width * fan_in
        for unit in range(here, here + width):
            _activate(codes[unit], part(values, unit * stride, count), slopes[unit])


@subroutine()
def _backward(starts: Array, weights: Array, slopes: Array, count: int, deltas: Array) -> None:
    """Carry derivatives with respect to the outputs back to every hidden neuron's sum."""
    offset, stride = len(weights), deltas.shape[1]
    for layer in range(len(starts) - 2, 1, -1):
        below, here = starts[layer - 1], starts[layer]
        fan_in, width = here - below, starts[layer + 1] - here - 1
        offset -= width * fan_in
        above = part(deltas, here * stride, width, stride)
        sums = part(deltas, below * stride, fan_in - 1, stride)
        _multiply(part(weights, offset, 0), (1, fan_in), above, sums, padded(count))
        for unit in range(below, here - 1):
            delta, slope = deltas[unit], slopes[unit]
            for r in range(count):
                delta[r] *= slope[r]


@subroutine()
def _softmax(outputs: Array, count: int, highest: Array, totals: Array) -> None:
    """Turn logits into probabilities, none of them zero. `highest` and `totals` are scratch."""
    for r in range(count):
        highest[r], totals[r] = -np.inf, 0.0
    for k in range(len(outputs)):
        output = outputs[k]
        for r in range(count):
            highest[r] = output[r] if output[r] > highest[r] else highest[r]
    for k in range(len(outputs)):
        output = outputs[k]
        for r in range(count):
            power = output[r] = clipped_exp(output[r] - highest[r])
            totals[r] += power
    for k in range(len(outputs)):
        output = outputs[k]
        for r in range(count):
            output[r] /= totals[r]


@subroutine(reorder_sums=True)
def _block_loss(
    softmax: bool, outputs: Array, targets: Array, row_weights: Array, first: int, count: int,
    errors: Array, recorded: Array,
) -> float:  # fmt: skip
    """The block's loss; `errors` gets its derivatives with respect to the outputs.

    `loss_and_gradient` describes `recorded`.
    """
    total, n_rows = 0.0, targets.shape[1]
    for k in range(len(outputs)):
        output, error, target = outputs[k], errors[k], part(targets, k * n_rows + first, count)
        weight = part(row_weights, k % len(row_weights) * n_rows + first, count)
        for r in range(count):
            residual = output[r] - target[r]
            error[r] = weight[r] * residual
            total += 0.5 * weight[r] * residual * residual
        for r in range(count, padded(count)):
            error[r] = 0.0
        if len(recorded) and not softmax:
            for r in range(count):
                recorded[k, first + r] = output[r]
    if softmax:  # The errors p - target also suit cross-entropy, so only the total is replaced.
        total = 0.0
        for r in range(count):
            likelihood = sum_of_squares = 0.0
            for k in range(len(outputs)):
                likelihood += outputs[k, r] * targets[k, first + r]
                sum_of_squares += outputs[k, r] * outputs[k, r]
            total -= row_weights[0, first + r] * math.log(likelihood)
            recorded[0, first + r] = row_weights[0, first + r] * (1.0 - sum_of_squares)
    return total


@subroutine()
def _add_gradient(
    starts: Array, values: Array, deltas: Array, count: int, dots: Array, gradient: Array
) -> None:
    """Add a block's part to `gradient`. A weight's derivative is the dot product of its neuron's
    deltas and its source unit's values. They are computed 4 x 4 at a time, in the scratch `dots`.
    """
    offset, stride, length = 0, values.shape[1], padded(count)
    for layer in range(1, len(starts) - 1):
        below, here = starts[layer - 1], starts[layer]
        fan_in, width = here - below, starts[layer + 1] - here - 1
        for a in range(0, fan_in, 4):
            sources = part(values, (below + a) * stride, fan_in - a, stride)
            for i in range(0, width, 4):
                neurons = part(deltas, (here + i) * stride, width - i, stride)
                for k in range(16):
                    dots[k] = 0.0
                add_dots(neurons, sources, length, dots)  # dots[4 i + j] += neurons[i] . sources[j]
                for k in range(16):
                    neuron, source = i + k // 4, a + k % 4
                    if neuron < width and source < fan_in:
                        gradient[offset + neuron * fan_in + source] += dots[k]
        offset += width * fan_in


@kernel
def loss_and_gradient(
    starts: Array, codes: Array, softmax: bool, buffers: Array, weights: Array, anchor: Array,
    inputs: Array, targets: Array, row_weights: Array, start: int, stop: int, gradient: Array,
    recorded: Array,
) -> float:  # fmt: skip
    """The loss of rows [start, stop); adds J'e to `gradient` unless that is empty.

    The errors e are those at `weights`. The Jacobian J is taken at `anchor`, or at `weights` when
    `anchor` is empty, which gives the true gradient. For softmax, `recorded` gets each row's weight
    times 1 - sum(p^2), which is its part in the curvature; otherwise, unless empty, the outputs.
    """
    slopes, values, deltas = buffers[0], buffers[1], buffers[2]
    stride = buffers.shape[2]
    total = 0.0
    outputs = part(values, starts[-2] * stride, len(targets), stride)
    errors = part(deltas, starts[-2] * stride, len(targets), stride)
    for first in range(start, stop, stride):
        count = min(stride, stop - first)
        _forward(starts, codes, weights, inputs, first, count, values, slopes)
        if softmax:
            _softmax(outputs, count, values[-1], slopes[-1])
        total += _block_loss(softmax, outputs, targets, row_weights, first, count, errors, recorded)
        if len(gradient) == 0:
            continue
        if len(anchor):
            _forward(starts, codes, anchor, inputs, first, count, values, slopes)
        _backward(starts, anchor if len(anchor) else weights, slopes, count, deltas)
        _add_gradient(starts, values, deltas, count, slopes[-1], gradient)
    return total


@subroutine()
def _sensitivities(
    starts: Array, codes: Array, softmax: bool, buffers: Array, weights: Array, inputs: Array,
    row_weights: Array, first: int, count: int,
) -> None:  # fmt: skip
    """For a block of rows, fill the values, and after them in `buffers` each residual's deltas:
    its derivatives with respect to the units' sums.

    Squared error has one residual per output. Softmax has c - 1, the columns of the Cholesky
    factor L of diag(p) - pp'. With tails t_k = p_k + ... + p_c and s = sqrt(p_k / (t_k t_k+1)),
    L_kk = s t_k+1 and L_jk = -s p_j for j > k.
    """
    slopes, values = buffers[0], buffers[1]
    top, stride = starts[-2], buffers.shape[2]
    outputs = part(values, top * stride, starts[-1] - top - 1, stride)
    tail, scale = values[-1], slopes[-1]
    _forward(starts, codes, weights, inputs, first, count, values, slopes)
    if softmax:
        _softmax(outputs, count, tail, scale)
        for r in range(count):
            tail[r] = outputs[-1, r]
    # Seed residual k's deltas at the outputs, with column k of L or of the identity, times the root
    # of the row's weight. Then carry them back. Going from the last k lets `tail` accumulate t_k.
    for k in range(len(buffers) - 3, -1, -1):
        deltas = buffers[2 + k]
        weight = part(row_weights, k % len(row_weights) * row_weights.shape[1] + first, count)
        diagonal, output = deltas[top + k], outputs[k]
        if softmax:
            for r in range(count):
                rest = tail[r]
                factor = scale[r] = math.sqrt(weight[r] * output[r] / ((rest + output[r]) * rest))
                diagonal[r], tail[r] = factor * rest, rest + output[r]
        else:
            for r in range(count):
                diagonal[r] = math.sqrt(weight[r])
        for j in range(len(outputs)):
            if j != k:
                delta, other = deltas[top + j], outputs[j]
                for r in range(count):
                    delta[r] = -scale[r] * other[r] if softmax and j > k else 0.0
        _backward(starts, weights, slopes, count, deltas)


@kernel
def jacobian(
    starts: Array, codes: Array, softmax: bool, buffers: Array, weights: Array, inputs: Array,
    row_weights: Array, out: Array,
) -> None:  # fmt: skip
    """Fill `out` (weights, residuals per row, rows) with the residuals' derivatives."""
    n_rows, stride = row_weights.shape[1], buffers.shape[2]
    for first in range(0, n_rows, stride):
        count = min(stride, n_rows - first)
        at = first  # The flat position in `out`.
        _sensitivities(starts, codes, softmax, buffers, weights, inputs, row_weights, first, count)
        for layer in range(1, len(starts) - 1):
            for unit in range(starts[layer], starts[layer + 1] - 1):
                for source in range(starts[layer - 1], starts[layer]):
                    for k in range(2, len(buffers)):
                        target = part(out, at, count)
                        delta, value = buffers[k, unit], buffers[1, source]
                        at += n_rows
                        for r in range(count):
                            target[r] = delta[r] * value[r]


@subroutine(reorder_sums=True)
def _pair_products(factors: Array, units: int, pairs: Array, count: int, out: Array) -> None:
    """For pair p = (a, b) of units, out[p] = sum over k of factors[k, a] * factors[k, b].

    `factors` is (k, `units`, rows) with its first two axes merged.
    """
    for p in range(len(pairs)):
        a, b = pairs[p, 0], pairs[p, 1]
        for r in range(count):
            out[p, r] = factors[a, r] * factors[b, r]
        for k in range(units, len(factors), units):
            left, right = factors[k + a], factors[k + b]
            for r in range(count):
                out[p, r] += left[r] * right[r]


@subroutine()
def _add_tiles(
    buffers: Array, count: int, pairs: Array, tiles: Array, scratch: Array, packed: Array
) -> None:
    """Add one block's share of J'J, in the precision of `scratch`.

    `add_curvature` describes the tiles. The rows of `scratch` are: a copy of the values and deltas,
    which are the *factors*; the products of four source pairs; and the products of one tile's
    neuron pairs. Each `add_dots` gives the 16 sums of four neuron pairs by four source pairs.
    """
    n_buffers, units, stride = buffers.shape
    length = padded(count)
    n_factors = (n_buffers - 1) * units
    for row in range(n_factors):  # Copy all but the slopes. Tiny numbers and spare rows become 0.
        source, target = part(buffers, (units + row) * stride, stride), scratch[row]
        for r in range(length):
            target[r] = source[r] if (abs(source[r]) > _NEGLIGIBLE) & (r < count) else 0.0
    values = part(scratch, 0, units, stride)
    deltas = part(scratch, units * stride, n_factors - units, stride)
    of_sources = part(scratch, n_factors * stride, 4, stride)
    for t in range(len(tiles)):
        n_neurons = tiles[t, 1] - tiles[t, 0]  # The number of the tile's neuron pairs.
        neurons = part(pairs, 2 * tiles[t, 0], n_neurons, 2)
        of_neurons = part(scratch, (n_factors + 4) * stride, n_neurons, stride)
        _pair_products(deltas, units, neurons, length, of_neurons)
        entry = tiles[t, 4]
        for q in range(tiles[t, 2], tiles[t, 3], 4):  # The tile's source pairs, four at a time.
            _pair_products(values, units, part(pairs, 2 * q, 4, 2), length, of_sources)
            for p in range(0, n_neurons, 4):
                four = part(of_neurons, p * stride, 4, stride)
                add_dots(four, of_sources, length, part(packed, entry, 16))
                entry += 16


@subroutine()
def _unpack(packed: Array, pairs: Array, tiles: Array, first_weight: Array, out: Array) -> None:
    """Spread `packed` over the upper triangle of `out`.

    The weight from unit a to neuron i has the index first_weight[i] + a. Within one layer only the
    source pairs a <= b were summed, so each sum is *mirrored* to (b, a), unless that lies below the
    diagonal. p counts a tile's neuron pairs, and q its source pairs.
    """
    for t in range(len(tiles)):
        n_neurons = tiles[t, 1] - tiles[t, 0]
        sources = part(pairs, 2 * tiles[t, 2], tiles[t, 3] - tiles[t, 2], 2)
        for p in range(n_neurons):
            neurons, at = pairs[tiles[t, 0] + p], tiles[t, 4] + 4 * p
            row, column = first_weight[neurons[0]], first_weight[neurons[1]]
            mirrored = tiles[t, 5] and row != column
            for q in range(len(sources)):
                a, b = sources[q, 0], sources[q, 1]
                # The sum is at [q // 4, p, q % 4] in the tile. q & 3 is q % 4, and q & -4 the rest.
                entry = out[row + a, column + b] = packed[at + (q & -4) * n_neurons + (q & 3)]
                if mirrored:
                    out[row + b, column + a] = entry


@kernel
def add_curvature(
    starts: Array, codes: Array, softmax: bool, buffers: Array, weights: Array, inputs: Array,
    row_weights: Array, start: int, stop: int, scratch: Array, pairs: Array, tiles: Array,
    first_weight: Array, packed: Array, out: Array,
) -> float:  # fmt: skip
    """Add J'J of rows [start, stop) to `packed`, tile by tile.

    The entry for the weights from unit a to neuron i, and from b to j, is the sum over the rows of
    (delta_i delta_j) (value_a value_b). `pairs` lists such neuron pairs and source pairs, as
    (pairs, 2). A *tile* multiplies a run of neuron pairs by a run of source pairs. In `tiles`,
    columns 0 and 1 are the start and stop of its neuron pairs, 2 and 3 those of its source pairs, 4
    is its offset in `packed`, and 5 says whether i and j share a layer. In `packed`, a tile is
    (source pairs / 4, neuron pairs, 4).

    Unless `out` is empty, it then gets the whole sum, whose trace is returned.
    """
    for first in range(start, stop, buffers.shape[2]):
        count = min(buffers.shape[2], stop - first)
        _sensitivities(starts, codes, softmax, buffers, weights, inputs, row_weights, first, count)
        _add_tiles(buffers, count, pairs, tiles, scratch, packed)
    trace = 0.0
    if len(out):
        _unpack(packed, pairs, tiles, first_weight, out)
        for i in range(len(out)):
            trace += out[i, i]
    return trace
