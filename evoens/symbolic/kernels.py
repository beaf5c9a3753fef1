"""An interpreter that runs each node over a block of rows, so that its inner loops vectorise.

`trees` is `Forest.arrays`, and `columns` is (columns, rows). `language` is each symbol's arity and
operation; column c's is COLUMN + c. A *register* holds one node's values for a block. The first
registers hold the columns, so a variable costs nothing.
"""

import math

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.compiling.arrays import aligned
from evoens.symbolic import elementary

Array = np.ndarray
Trees = tuple[Array, Array, Array]
Language = tuple[Array, Array]

BLOCK = 256  # Rows at a time: long enough to vectorise, short enough to stay in the cache.
ADD, SUB, MUL, DIV, MIN, MAX, BELOW, IF = range(8)
ABS, SQUARE, SQRT, EXP, LOG, SIN, COS, TANH, CONSTANT, COLUMN = range(8, 18)


def planned(language: Language, trees: Trees, n_columns: int, keep: bool) -> tuple[Array, Array]:
    """For each node its operation, its register and its children's; and the empty registers.

    With `keep`, every node has a register of its own. Otherwise each level of the stack has two,
    which stay in the cache: with one, a loop would write to its input and not be vectorised.
    """
    plan, stack = np.zeros((len(trees[0]), 5), np.uint32), np.empty(len(trees[0]), np.int64)
    n_registers = _plan(language, trees, n_columns, keep, stack, plan)
    return plan, aligned(n_registers * BLOCK, float).reshape(-1, BLOCK)


@kernel
def _plan(
    language: Language, trees: Trees, n_columns: int, keep: bool, stack: Array, plan: Array
) -> int:
    (arity, operations), (symbols, _, offsets) = language, trees
    n_registers = n_columns
    for tree in range(len(offsets) - 1):
        top = 0
        for node in range(offsets[tree], offsets[tree + 1]):
            operation, children = operations[symbols[node]], arity[symbols[node]]
            top -= children
            for child in range(children):
                plan[node, 2 + child] = stack[top + child]
            register = n_columns + (node if keep else 2 * top)
            if operation >= COLUMN:
                register = operation - COLUMN
            elif children and stack[top] == register:
                register += 1
            plan[node, 0], plan[node, 1], stack[top] = operation, register, register
            top += 1
            n_registers = max(n_registers, register + 1)
    return n_registers


@subroutine()
def _load(columns: Array, first: int, registers: Array) -> int:
    """Copy the block that begins at row `first`; returns its number of rows."""
    count = min(BLOCK, columns.shape[1] - first)
    for column in range(len(columns)):
        source = columns[column, first:]
        for r in range(count):
            registers[column, r] = source[r]
    return count


@subroutine()
def _forward(plan: Array, values: Array, start: int, stop: int, count: int, x: Array) -> int:
    """Run one tree's nodes on the registers `x`; returns the register of its root."""
    for node in range(np.uint64(start), np.uint64(stop)):
        operation, out, a, b = plan[node, 0], plan[node, 1], plan[node, 2], plan[node, 3]
        if operation >= COLUMN:
            continue
        if operation == CONSTANT:
            value = values[node]
            for r in range(count):
                x[out, r] = value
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
            _transcendental(operation, x[a], count, x[out])
    return plan[stop - 1, 1]


@subroutine()
def _transcendental(operation: int, a: Array, count: int, out: Array) -> None:
    """The vectorised function first, and then the C library's wherever that has no answer."""
    if operation == EXP:
        for r in range(count):
            out[r] = elementary.exp(a[r])
    elif operation == LOG:
        for r in range(count):
            out[r] = elementary.log(a[r])
    elif operation != TANH:
        phase = 0.0 if operation == SIN else 0.5
        for r in range(count):
            out[r] = elementary.sine(a[r], phase)
    for r in range(count):
        if operation == TANH or math.isnan(out[r]):
            out[r] = _by_library(operation, a[r])


@subroutine()
def _by_library(operation: int, a: float) -> float:
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return math.log(a)
    if operation == SIN:
        return math.sin(a)
    return math.cos(a) if operation == COS else math.tanh(a)


@subroutine()
def _slopes(operation: int, a: float, b: float, out: float) -> tuple[float, float, float]:
    """The derivatives of a node's value `out` by its children's, of which two are a and b."""
    if operation == ADD:
        return 1.0, 1.0, 0.0
    if operation == SUB:
        return 1.0, -1.0, 0.0
    if operation == MUL:
        return b, a, 0.0
    if operation == DIV:
        return 1.0 / b, -out / b, 0.0
    if operation in (MIN, MAX):
        return (1.0, 0.0, 0.0) if out == a else (0.0, 1.0, 0.0)
    if operation == IF:
        return (0.0, 1.0, 0.0) if a != 0.0 else (0.0, 0.0, 1.0)
    if operation == ABS:
        return math.copysign(1.0, a), 0.0, 0.0
    if operation == SQUARE:
        return 2.0 * a, 0.0, 0.0
    if operation == SQRT:
        return 0.5 / out, 0.0, 0.0
    if operation == EXP:
        return out, 0.0, 0.0
    if operation == LOG:
        return 1.0 / a, 0.0, 0.0
    if operation == SIN:
        return math.cos(a), 0.0, 0.0
    if operation == COS:
        return -math.sin(a), 0.0, 0.0
    if operation == TANH:
        return 1.0 - out * out, 0.0, 0.0
    return 0.0, 0.0, 0.0


@subroutine(reorder_sums=True)
def _squares(outputs: Array, y: Array, count: int) -> float:
    total = 0.0
    for r in range(count):
        total += (outputs[r] - y[r]) ** 2
    return total


@kernel
def outputs(plan: Array, x: Array, trees: Trees, columns: Array, result: Array) -> None:
    """Fill `result` (trees, rows)."""
    _, values, offsets = trees
    for first in range(0, columns.shape[1], BLOCK):
        count = _load(columns, first, x)
        for tree in range(len(result)):
            root = _forward(plan, values, offsets[tree], offsets[tree + 1], count, x)
            target = result[tree, first:]
            for r in range(count):
                target[r] = x[root, r]


@kernel
def squared_errors(
    plan: Array, x: Array, trees: Trees, columns: Array, y: Array, sums: Array
) -> None:
    """Add each tree's squared errors to `sums`, in memory that does not grow with the rows."""
    _, values, offsets = trees
    for first in range(0, len(y), BLOCK):
        count, wanted = _load(columns, first, x), y[first:]
        for tree in range(len(sums)):
            root = _forward(plan, values, offsets[tree], offsets[tree + 1], count, x)
            sums[tree] += _squares(x[root], wanted, count)


@kernel
def linearise(
    plan: Array, x: Array, d: Array, tree: Trees, columns: Array, constants: Array, result: Array
) -> None:
    """For a forest of one tree, the derivatives by the nodes `constants`, and last its outputs.

    One backward sweep, in the registers `d`, gives them all. One that is not finite counts as 0.
    """
    _, values, offsets = tree
    for first in range(0, columns.shape[1], BLOCK):
        count = _load(columns, first, x)
        root = _forward(plan, values, offsets[0], offsets[1], count, x)
        for r in range(count):
            result[-1, first + r], d[root, r] = x[root, r], 1.0
        for node in range(len(plan) - 1, -1, -1):
            # An absent child is register 0, a column's, whose derivative nobody reads.
            operation, out, a, b, c = plan[node]
            if operation >= CONSTANT:  # A leaf.
                continue
            for r in range(count):
                by_a, by_b, by_c = _slopes(operation, x[a, r], x[b, r], x[out, r])
                d[a, r], d[b, r], d[c, r] = d[out, r] * by_a, d[out, r] * by_b, d[out, r] * by_c
        for k in range(len(constants)):
            for r in range(count):
                slope = d[plan[constants[k], 1], r]
                result[k, first + r] = slope if math.isfinite(slope) else 0.0
