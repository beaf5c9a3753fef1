"""A compiled interpreter for formula trees and their derivatives.

It runs each node over a block of rows, so that its inner loops vectorise. A *register* is an array
that holds one node's values for a block. The first registers hold the columns, so a variable needs
no work. The functions share these arguments:

- `trees` is (symbols, values, offsets). Tree t is the nodes offsets[t]:offsets[t + 1], with
  children before their parent. A node's value is its constant. `columns` is (columns, rows).
- `opcodes` is each symbol's arity and each symbol's operation. The operation COLUMN + 2 c reads
  column c, and SCALED + 2 c is that column times the node's value.
- `plan` is (nodes, 5), and `planned` makes it. Entry 0 is a node's operation, 1 its register, and
  2 to 4 its children's registers, or 0 where it has none. Here a variable's operation is plain
  COLUMN or SCALED, and its column is entry 2.
- `x` holds the registers, as (registers, `BLOCK`), of which `x[:, :count]` is in use.

The C library's functions do not vectorise, so `sine`, `exp` and `log` stand in. Each gives NaN
outside the range where it is accurate, and `_transcendental` then falls back on the C library.
"""

import math

import numpy as np

from evoens.nn.intrinsics import polynomial
from evoens.nn.kernels import clipped_exp
from evoens.runtime.compiling import aligned, kernel, subroutine

# Pi in three parts. The first two have 33 bits, so their multiples up to 2^19 are exact.
_PI = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21
# The Taylor series of sin(r) / r and of 2 atanh(r) / r in r^2, with the highest power first.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_ATANH = tuple(2 / (2 * k + 1) for k in range(10, -1, -1))
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))

Array = np.ndarray
Trees = tuple[Array, Array, Array]
Opcodes = tuple[Array, Array]

BLOCK = 256  # Rows at a time: long enough to vectorise, short enough to stay in the cache.
# The kernels compare these codes by order: first several children, then one child, then leaves.
ADD, SUB, MUL, DIV, MIN, MAX, BELOW, POW, IF = range(9)
ABS, SQUARE, SQRT, EXP, LOG, SIN, COS, TANH, CONSTANT, COLUMN, SCALED = range(9, 20)


@subroutine()
def sine(x: float, phase: float) -> float:
    """sin(x + phase pi) = (-1)^k sin(r), where x = (k - phase) pi + r and |r| <= pi / 2."""
    k = np.floor(x * (1 / math.pi) + (phase + 0.5))
    turns = k - phase
    r = ((x - turns * _PI[0]) - turns * _PI[1]) - turns * _PI[2]
    value = min(max(r * polynomial(_SINE, r * r), -1.0), 1.0)
    value = value if 2.0 * np.floor(0.5 * k) == k else -value
    return value if abs(x) < 1e6 else np.nan


@subroutine()
def exp(x: float) -> float:
    """exp(x) for |x| < 100, by the networks' `clipped_exp`."""
    return clipped_exp(x) if abs(x) < 100.0 else np.nan


@subroutine()
def log(x: float) -> float:
    """log(2^k m) = k log(2) + 2 atanh((m - 1) / (m + 1)), where sqrt(1/2) <= m < sqrt(2)."""
    bits = np.float64(x).view(np.int64)
    # A float's exponent lies above its 52 bits of fraction. Subtracting the bits of sqrt(1/2)
    # leaves k there, and taking k off the exponent of x leaves m.
    k = (bits - _ROOT_HALF) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    r = (m - 1.0) / (m + 1.0)
    value = np.int32(k) * math.log(2.0) + r * polynomial(_ATANH, r * r)  # int64 is slow to convert.
    return value if 1e-300 < x < 1e300 else np.nan


def planned(opcodes: Opcodes, trees: Trees, n_columns: int, keep: bool) -> tuple[Array, Array]:
    """Give each node a register. Returns the plan, and empty registers.

    With `keep`, each node of a tree gets a register to itself, as derivatives require. Otherwise
    each level of the evaluation stack has two registers, which stay in the cache. With only one, a
    loop would write to its input, and would not be vectorised.
    """
    plan, stack = np.zeros((len(trees[0]), 5), np.uint32), np.empty(len(trees[0]), np.int64)
    n_registers = _plan(opcodes, trees, n_columns, keep, stack, plan)
    return plan, aligned(n_registers * BLOCK, float).reshape(-1, BLOCK)


def numbered(values: Array, offsets: Array) -> Trees:
    """Trees in the form of `Forest.arrays`, in which node i has the symbol i. So the caller needs
    no grammar, and gives `opcodes` with one entry for each node."""
    arrays = np.arange(len(values), dtype=np.int32), values.view(), offsets.view()
    for array in arrays:
        array.flags.writeable = False  # As in `Forest.arrays`, or Numba would compile anew.
    return arrays


@kernel
def _plan(
    opcodes: Opcodes, trees: Trees, n_columns: int, keep: bool, stack: Array, plan: Array
) -> int:
    """Fill `plan`, and return the number of registers that it needs. `stack` has the registers of
    the finished subtrees, so a node's children are its top entries."""
    (arity, operations), (symbols, _, offsets) = opcodes, trees
    n_registers = n_columns
    for tree in range(len(offsets) - 1):
        top = 0
        for node in range(offsets[tree], offsets[tree + 1]):
            operation, children = operations[symbols[node]], arity[symbols[node]]
            top -= children
            for child in range(children):
                plan[node, 2 + child] = stack[top + child]
            register = n_columns + (node - offsets[tree] if keep else 2 * top)
            if operation >= COLUMN:  # A plain variable uses its column's register as its own.
                column, is_scaled = divmod(operation - COLUMN, 2)
                operation, plan[node, 2] = COLUMN + is_scaled, column
                register = register if is_scaled else column
            elif children and stack[top] == register:  # The first child has it: take the other.
                register += 1
            plan[node, 0], plan[node, 1], stack[top] = operation, register, register
            top += 1
            n_registers = max(n_registers, register + 1)
    return n_registers


@subroutine()
def _copy(source: Array, count: int, target: Array) -> None:
    for r in range(count):
        target[r] = source[r]


@subroutine()
def _load(columns: Array, first: int, registers: Array) -> int:
    """Copy the block that begins at row `first`; returns its number of rows."""
    count = min(BLOCK, columns.shape[1] - first)
    for column in range(len(columns)):
        _copy(columns[column, first:], count, registers[column])
    return count


@subroutine()
def _forward(plan: Array, values: Array, start: int, stop: int, count: int, x: Array) -> int:
    """Run one tree's nodes on the registers `x`; returns the register of its root."""
    for node in range(np.uint64(start), np.uint64(stop)):  # Unsigned indices need no sign check.
        operation, out, a, b = plan[node, 0], plan[node, 1], plan[node, 2], plan[node, 3]
        if operation == COLUMN:
            continue
        if operation == CONSTANT:
            value = values[node]
            for r in range(count):
                x[out, r] = value
        elif operation == SCALED:
            value = values[node]
            for r in range(count):
                x[out, r] = value * x[a, r]
        elif operation == ADD:
            for r in range(count):
                x[out, r] = x[a, r] + x[b, r]
        elif operation == SUB:
            for r in range(count):
                x[out, r] = x[a, r] - x[b, r]
        elif operation == MUL:
            for r in range(count):
                x[out, r] = x[a, r] * x[b, r]
        elif operation == DIV:
            for r in range(count):
                x[out, r] = x[a, r] / x[b, r]
        elif operation == MIN:
            for r in range(count):
                x[out, r] = np.minimum(x[a, r], x[b, r])
        elif operation == MAX:
            for r in range(count):
                x[out, r] = np.maximum(x[a, r], x[b, r])
        elif operation == BELOW:
            for r in range(count):
                x[out, r] = 1.0 if x[a, r] < x[b, r] else 0.0
        elif operation == IF:
            c = plan[node, 4]
            for r in range(count):
                then, otherwise = x[b, r], x[c, r]
                x[out, r] = then if x[a, r] != 0.0 else otherwise
        elif operation == ABS:
            for r in range(count):
                x[out, r] = abs(x[a, r])
        elif operation == SQUARE:
            for r in range(count):
                x[out, r] = x[a, r] * x[a, r]
        elif operation == SQRT:
            for r in range(count):
                x[out, r] = math.sqrt(x[a, r])
        else:
            _transcendental(operation, x[a], x[b], count, x[out])
    return plan[stop - 1, 1]


@subroutine()
def _transcendental(operation: int, a: Array, b: Array, count: int, out: Array) -> None:
    """out = exp, log, sin, cos or tanh of a, or a to the power b.

    The fast functions of this file come first. The C library then fills in where they gave NaN,
    and computes tanh, which has no fast version.
    """
    if operation == EXP:
        for r in range(count):
            out[r] = exp(a[r])
    elif operation in (LOG, POW):
        for r in range(count):
            out[r] = log(a[r])
        if operation == POW:
            for r in range(count):
                out[r] = exp(b[r] * out[r])
    elif operation != TANH:
        phase = 0.0 if operation == SIN else 0.5
        for r in range(count):
            out[r] = sine(a[r], phase)
    unanswered = int(operation == TANH)
    for r in range(count):
        unanswered += math.isnan(out[r])
    if not unanswered:  # The loop above vectorises, and the loop below does not.
        return
    for r in range(count):
        if operation == TANH or math.isnan(out[r]):
            out[r] = _by_library(operation, a[r], b[r])


@subroutine()
def _by_library(operation: int, a: float, b: float) -> float:
    if operation == POW:
        return math.pow(a, b)
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return math.log(a)
    if operation == SIN:
        return math.sin(a)
    return math.cos(a) if operation == COS else math.tanh(a)


@subroutine()
def _backward(plan: Array, start: int, stop: int, count: int, x: Array, d: Array) -> None:
    """Reverse-mode differentiation of one tree, after `_forward` has filled the registers `x`.

    Each node's register in `d` gets the derivative of the root by that node. A column's register
    may be overwritten several times, and is never read. `by_a`, `by_b` and `by_c` are the
    derivatives by a node's children, which the chain rule gives from `by_out`, that by the node.
    """
    d[plan[stop - 1, 1]] = 1.0
    for node in range(stop - 1, start - 1, -1):
        operation = plan[node, 0]
        if operation >= CONSTANT:  # A leaf.
            continue
        a, b, out = x[plan[node, 2]], x[plan[node, 3]], x[plan[node, 1]]
        by_a, by_b, by_out = d[plan[node, 2]], d[plan[node, 3]], d[plan[node, 1]]
        if operation <= SUB:
            sign = 1.0 if operation == ADD else -1.0
            for r in range(count):
                by_a[r], by_b[r] = by_out[r], sign * by_out[r]
        elif operation == MUL:
            for r in range(count):
                by_a[r], by_b[r] = by_out[r] * b[r], by_out[r] * a[r]
        elif operation == DIV:
            for r in range(count):
                by_a[r] = by_out[r] / b[r]
                by_b[r] = -by_a[r] * out[r]
        elif operation == POW:
            _transcendental(LOG, a, b, count, by_b)
            for r in range(count):
                by_a[r] = by_out[r] * out[r] * b[r] / a[r]
                by_b[r] *= by_out[r] * out[r]
        elif operation <= IF:  # MIN, MAX and IF pass the derivative to one child; BELOW to none.
            by_c = d[plan[node, 4]]  # Without a third child this is register 0, which is not read.
            for r in range(count):
                # MIN and MAX return a if `first`, and else b. IF returns b if `first`, and else c.
                first = a[r] != 0.0 if operation == IF else out[r] == a[r]
                chosen = by_out[r] * (operation != BELOW)
                by_a[r] = chosen if first and operation != IF else 0.0
                by_b[r] = chosen if first == (operation == IF) else 0.0
                by_c[r] = 0.0 if first else chosen
        elif operation in (SIN, COS):
            _transcendental(SIN + COS - operation, a, b, count, by_a)  # The other of the two.
            sign = 1.0 if operation == SIN else -1.0
            for r in range(count):
                by_a[r] *= sign * by_out[r]
        else:
            for r in range(count):
                by_a[r] = by_out[r] * _slope(operation, a[r], out[r])


@subroutine()
def _slope(operation: int, a: float, out: float) -> float:
    """The derivative of a function of a, whose value is `out`."""
    if operation in (SQRT, LOG):
        return 0.5 / out if operation == SQRT else 1.0 / a
    if operation in (ABS, SQUARE):
        return math.copysign(1.0, a) if operation == ABS else 2.0 * a
    return out if operation == EXP else 1.0 - out * out


@kernel
def outputs(plan: Array, x: Array, trees: Trees, columns: Array, result: Array) -> None:
    """Fill `result` (trees, rows) with each tree's value on each row."""
    _, values, offsets = trees
    for first in range(0, columns.shape[1], BLOCK):
        count = _load(columns, first, x)
        for tree in range(len(result)):
            root = _forward(plan, values, offsets[tree], offsets[tree + 1], count, x)
            _copy(x[root], count, result[tree, first:])


@subroutine()
def linearise(
    plan: Array, values: Array, start: int, stop: int, constants: Array, columns: Array,
    registers: Array, slopes: Array, outputs: Array,
) -> bool:  # fmt: skip
    """Fill in the `outputs` (rows,) of the tree whose nodes are start:stop, and their derivatives
    `slopes` (constants, rows) by the values of the nodes `constants`.

    Returns whether the tree has a pole, which shows as a divisor with both signs in a block.
    `registers` is (2, registers, `BLOCK`): the nodes' values, and the derivatives by them. For each
    block it loads the tree's columns, runs forward, looks for poles, and runs backward.
    """
    x, d, pole = registers[0], registers[1], False
    for first in range(0, len(outputs), BLOCK):
        count = min(BLOCK, len(outputs) - first)
        for node in range(start, stop):
            if plan[node, 0] >= COLUMN:
                _copy(columns[plan[node, 2], first:], count, x[plan[node, 2]])
        _copy(x[_forward(plan, values, start, stop, count, x)], count, outputs[first:])
        for node in range(start, stop):
            if plan[node, 0] == DIV:
                divisor, negative = x[plan[node, 3]], 0
                for r in range(count):
                    negative += divisor[r] < 0
                pole |= 0 < negative < count
        if len(constants):
            _backward(plan, start, stop, count, x, d)
        for k, node in enumerate(constants):
            line, column = slopes[k, first:], x[plan[node, 2]]
            _copy(d[plan[node, 1]], count, line)
            if plan[node, 0] == SCALED:
                for r in range(count):
                    line[r] *= column[r]
    return pole
