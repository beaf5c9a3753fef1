"""Levenberg-Marquardt on the constants of every tree of a forest, in one kernel.

A formula has few constants and is soon evaluated, so `nn.solver` would spend its time in Python.
Each constant is damped in proportion to its own curvature, as by Marquardt, so units do not matter.

`trees` is (symbols, values, offsets): tree t is the nodes offsets[t]:offsets[t + 1], and a constant
is its node's value. From the symbols' `opcodes`, `kernels.planned` makes the interpreter's `plan`
and its working memory, the `registers`. With those, `kernels.linearise` fills in one tree's outputs
and their derivatives by the given constants, and returns whether the tree has a *pole*: a divisor
that takes both signs. A register holds `BLOCK` rows, and with `keep` each node has its own.
"""

import math
from typing import NamedTuple

import numpy as np

from evoens.runtime.compiling import aligned, kernel, subroutine
from evoens.symbolic import kernels
from evoens.symbolic.kernels import BLOCK, Array, Opcodes, Trees

_FIRST_DAMPING = 1e-3  # Most constants enter almost linearly, so a step is nearly Gauss-Newton's.
_MIN_DAMPING = 1e-13  # Redundant constants, as in a * b * x, leave J'J singular.
_TOLERANCE = 1e-3  # A step that lowers the loss by less than this fraction is the last.


class TuningRows(NamedTuple):
    """The data that constants are fitted to: `columns` (columns, rows), `y`, and the square `roots`
    of row weights that sum to 1.

    A row may have no weight. A formula that is undefined on such a row still has an infinite loss.
    """

    columns: Array
    y: Array
    roots: Array

    @classmethod
    def of(cls, columns: Array, y: Array, weights: Array) -> "TuningRows":
        """Copy rows with any non-negative `weights` to the kernel's contiguous floats."""
        parts = columns, y, np.sqrt(weights / weights.sum())
        return cls(*(np.array(part, float, order="C") for part in parts))

    @property
    def variance(self) -> float:
        """The weighted variance of y, made positive even for a constant y."""
        shares = self.roots**2
        return float(shares @ (self.y - shares @ self.y) ** 2 + 1e-12 * shares @ self.y**2) or 1.0


class TuningResult(NamedTuple):
    """The tuned `values` of all nodes, and four numbers for each tree.

    `losses` is the mean squared error of `slopes` times the tree's outputs plus `intercepts`.
    `poles` is 1 if the tree has a pole.
    """

    values: Array
    losses: Array
    slopes: Array
    intercepts: Array
    poles: Array


def tune_constants(
    opcodes: Opcodes, trees: Trees, limits: Array, rows: TuningRows, steps: int, scaled: bool
) -> TuningResult:
    """Try up to `steps` Levenberg-Marquardt steps on each tree. 0 steps only score the trees.

    Each node's value stays within its `limits` (2, nodes), so equal limits hold it fixed. With
    `scaled`, every trial is judged with its best slope and intercept, which is known as variable
    projection.
    """
    plan, registers = kernels.planned(opcodes, trees, len(rows.columns), keep=True)
    # Twice the registers: for the nodes' values, and for their derivatives.
    registers = aligned(2 * registers.size, float).reshape(2, -1, BLOCK)
    values, results = trees[1].copy(), np.zeros((len(trees[2]) - 1, 4))
    # `free` counts the free constants before each node. The scratch arrays fit the tree that has
    # the most, with 3 more lines. They are `_tune`'s `lines`, `matrices` and `vectors`.
    free = np.append(0, (limits[0] < limits[1]).cumsum())
    size = int(np.diff(free[trees[2]]).max(initial=0)) + 3
    scratch = np.empty((size, len(rows.y))), np.empty((2, size, size)), np.empty((2, size))
    nodes, limits = np.empty(size, np.int64), np.ascontiguousarray(limits)
    _tune(plan, registers, values, trees[2], limits, *rows, steps, scaled, nodes, *scratch, results)
    return TuningResult(values, *results.T)


@kernel
def _tune(
    plan: Array, registers: Array, values: Array, offsets: Array, limits: Array,
    columns: Array, y: Array, roots: Array, steps: int, scaled: bool,
    nodes: Array, lines: Array, matrices: Array, vectors: Array, results: Array,
) -> None:  # fmt: skip
    """Tune `values` in place, and write each tree's loss, slope, intercept and pole to `results`.

    For a tree with k free constants, `nodes` lists them, and `best` keeps their best values so far.
    `lines` is (k + 3, rows): the derivatives by the k constants, the tree's outputs, ones, and the
    residuals. The first k lines are the Jacobian J. With `scaled`, so are the next two, which are
    the derivatives by the slope and the intercept. `size` is the number of those unknowns.

    A trial that lowers the loss is kept, renews `gram` (J'J) and divides the damping by 10. Trial 0
    does so too, which leaves `_FIRST_DAMPING` for the first step. Any other trial multiplies the
    damping by 30, to at least `_FIRST_DAMPING`. The next trial is then a step from the best values.
    """
    gram, factor, best, step = matrices[0], matrices[1], vectors[0], vectors[1]
    for tree in range(len(results)):
        start, stop, k = offsets[tree], offsets[tree + 1], 0
        for node in range(start, stop):
            if limits[0, node] < limits[1, node]:
                nodes[k], best[k] = node, values[node]
                k += 1
        result, damping, size = results[tree], 10 * _FIRST_DAMPING, k + 2 * scaled
        result[0] = np.inf  # The lowest loss so far.
        for trial in range(steps + 1):  # Trial 0 scores the tree as it came.
            count = k if trial < steps else 0  # The last trial needs no derivatives.
            pole = kernels.linearise(
                plan, values, start, stop, nodes[:count], columns, registers, lines, lines[k]
            )
            loss, slope, intercept = _residuals(lines[k], y, roots, scaled, lines[k + 2])
            if loss < result[0]:
                settled = loss >= (1 - _TOLERANCE) * result[0] or not count
                result[0], result[1], result[2], result[3] = loss, slope, intercept, pole
                for i in range(k):
                    best[i] = values[nodes[i]]
                if settled:
                    break
                _normal_equations(lines, k, size, slope, roots, gram)
                damping = max(damping / 10, _MIN_DAMPING)
            elif not trial:  # The tree is undefined on some row.
                break
            else:
                damping = max(30 * damping, _FIRST_DAMPING)
            # `step` first holds each unknown's damping. gram[size, i] is positive if constant i
            # should rise. If it is already at the limit on that side, a huge damping holds it.
            for i in range(k):
                limit = limits[1 if gram[size, i] > 0 else 0, nodes[i]]
                step[i] = 1e30 if best[i] == limit else damping
            for i in range(k, size):  # The slope and the intercept are not damped.
                step[i] = _MIN_DAMPING
            _solve(gram, size, factor, step)
            for i in range(k):
                node = nodes[i]
                values[node] = min(max(best[i] + step[i], limits[0, node]), limits[1, node])
        for i in range(k):
            values[nodes[i]] = best[i]


@subroutine(reorder_sums=True)
def _residuals(
    outputs: Array, y: Array, roots: Array, scaled: bool, residuals: Array
) -> tuple[float, float, float]:
    """Fill in the weighted residuals. Gives their sum of squares, the slope and the intercept."""
    slope, intercept, loss = 1.0, 0.0, 0.0
    if scaled:
        mean = covariance = variance = 0.0
        for r in range(len(y)):
            mean += roots[r] * roots[r] * outputs[r]
            intercept += roots[r] * roots[r] * y[r]
        for r in range(len(y)):
            deviation = roots[r] * (outputs[r] - mean)
            covariance += deviation * roots[r] * (y[r] - intercept)
            variance += deviation * deviation
        # Outputs that differ only in their last digits are a constant.
        slope = covariance / variance if variance > 1e-16 * mean * mean else 0.0
        intercept -= slope * mean
    for r in range(len(y)):
        residual = roots[r] * (y[r] - slope * outputs[r] - intercept)
        residuals[r] = residual
        loss += residual * residual
    return loss, slope, intercept


@subroutine(reorder_sums=True)
def _normal_equations(
    lines: Array, k: int, size: int, slope: float, roots: Array, gram: Array
) -> None:
    """Fill `gram` with the lower triangle of J'J, and its row `size` with J'e, where e are the
    residuals. A derivative that is not finite counts as 0."""
    lines[k + 1] = 1.0
    for i in range(size + 1):
        line = lines[i if i < size else k + 2]
        if i < size:
            gain = slope if i < k else 1.0
            for r in range(len(roots)):
                line[r] = line[r] * roots[r] * gain if abs(line[r]) < np.inf else 0.0
        for j in range(min(i + 1, size)):
            other, total = lines[j], 0.0
            for r in range(len(roots)):
                total += line[r] * other[r]
            gram[i, j] = total


@subroutine()
def _solve(gram: Array, size: int, factor: Array, step: Array) -> None:
    """Solve the damped normal equations by Cholesky. `step` comes in with each unknown's damping,
    and leaves with each unknown's change. `factor` receives the lower triangular factor."""
    for i in range(size + 1):  # The last row becomes the forward substitution of J'e.
        for j in range(min(i + 1, size)):
            total = gram[i, j] * (1 + step[i]) + 1e-300 if i == j else gram[i, j]
            for m in range(j):
                total -= factor[i, m] * factor[j, m]
            factor[i, j] = math.sqrt(total) if i == j else total / factor[j, j]
    for i in range(size - 1, -1, -1):  # Back substitution.
        total = factor[size, i]
        for m in range(i + 1, size):
            total -= factor[m, i] * step[m]
        step[i] = total / factor[i, i]
