"""Levenberg-Marquardt on the constants of every tree of a forest, in one kernel.

A formula has few constants and is soon evaluated, so `nn.solver` would spend its time in Python.
Each constant is damped in proportion to its own curvature, as by Marquardt, so units do not matter.
"""

import math
from typing import NamedTuple

import numpy as np

from evoens.compiling import kernel, subroutine
from evoens.compiling.arrays import aligned
from evoens.symbolic import kernels
from evoens.symbolic.kernels import BLOCK, Array, Language, Trees

_FIRST_DAMPING = 1e-3  # Most constants enter almost linearly, so a step is nearly Gauss-Newton's.
_MIN_DAMPING = 1e-13  # Constants that do the same, as in a * b * x, leave J'J singular.
_TOLERANCE = 1e-3  # A step that lowers the loss by less than this fraction is the last.


class Rows(NamedTuple):
    """`columns` (columns, rows), `y`, and the `roots` of weights that sum to 1.

    A formula that is undefined on a row without weight has an infinite loss too.
    """

    columns: Array
    y: Array
    roots: Array

    @classmethod
    def of(cls, columns: Array, y: Array, weights: Array) -> "Rows":
        """From any weights, as the kernel takes them."""
        parts = columns, y, np.sqrt(weights / weights.sum())
        return cls(*(np.array(part, float, order="C") for part in parts))

    @property
    def variance(self) -> float:
        """Of y, and above 0."""
        shares = self.roots**2
        return float(shares @ (self.y - shares @ self.y) ** 2 + 1e-12 * shares @ self.y**2) or 1.0


class Tuned(NamedTuple):
    """The `values` of all nodes. For each tree, the mean squared error of `slopes` times its
    outputs plus `intercepts`, and whether a divisor has both signs, so that it has a pole."""

    values: Array
    losses: Array
    slopes: Array
    intercepts: Array
    poles: Array


def tuned(
    language: Language,
    trees: Trees,
    limits: Array,
    rows: Rows,
    steps: int,
    trials: int,
    scaled: bool = False,
) -> Tuned:
    """After up to `steps` steps for each tree, of at most `trials` that are tried.

    Each node's value stays within its `limits` (2, nodes). With `scaled`, every trial has the best
    slope and intercept, which is known as variable projection.
    """
    plan, registers = kernels.planned(language, trees, len(rows.columns), keep=True)
    registers = aligned(2 * registers.size, float).reshape(2, -1, BLOCK)
    values, results = trees[1].copy(), np.zeros((len(trees[2]) - 1, 4))
    free = np.append(0, (limits[0] < limits[1]).cumsum())
    size = int(np.diff(free[trees[2]]).max(initial=0)) + 3
    scratch = np.empty((size, len(rows.y))), np.empty((2, size, size)), np.empty((2, size))
    nodes, limits = np.empty(size, np.int64), np.ascontiguousarray(limits)
    options = steps, trials, scaled
    _tune(plan, registers, values, trees[2], limits, *rows, *options, nodes, *scratch, results)
    return Tuned(values, *results.T)


@kernel
def _tune(
    plan: Array, registers: Array, values: Array, offsets: Array, limits: Array,
    columns: Array, y: Array, roots: Array, steps: int, trials: int, scaled: bool,
    nodes: Array, lines: Array, matrices: Array, vectors: Array, results: Array,
) -> None:  # fmt: skip
    """For a tree with k constants, `lines` has their k slopes, its outputs, ones and residuals."""
    gram, factor, best, step = matrices[0], matrices[1], vectors[0], vectors[1]
    for tree in range(len(results)):
        start, stop, k = offsets[tree], offsets[tree + 1], 0
        for node in range(start, stop):
            if limits[0, node] < limits[1, node]:
                nodes[k], best[k] = node, values[node]
                k += 1
        result, damping, size = results[tree], 10 * _FIRST_DAMPING, k + 2 * scaled
        result[0], taken = np.inf, 0
        for trial in range(trials + 1):
            count = k if trial < trials and taken < steps else 0  # The last needs no slopes.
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
                damping, taken = max(damping / 10, _MIN_DAMPING), taken + 1
            elif not trial:
                break
            else:
                damping = max(30 * damping, _FIRST_DAMPING)
            for i in range(k):  # A constant that presses against its limit stays there.
                limit = limits[1 if gram[size, i] > 0 else 0, nodes[i]]
                step[i] = 1e30 if best[i] == limit else damping
            for i in range(k, size):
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
    """The lower triangle of J'J, and below it J'e. A slope that is not finite counts as 0."""
    lines[k + 1] = 1.0
    for i in range(size + 1):
        own = lines[i if i < size else k + 2]
        if i < size:
            gain = slope if i < k else 1.0
            for r in range(len(roots)):
                own[r] = own[r] * roots[r] * gain if abs(own[r]) < np.inf else 0.0
        for j in range(min(i + 1, size)):
            other, total = lines[j], 0.0
            for r in range(len(roots)):
                total += own[r] * other[r]
            gram[i, j] = total


@subroutine()
def _solve(gram: Array, size: int, factor: Array, step: Array) -> None:
    """By Cholesky. `step` comes with each unknown's damping, and leaves with its change."""
    for i in range(size + 1):  # The last row becomes the forward substitution of J'e.
        for j in range(min(i + 1, size)):
            total = gram[i, j] * (1 + step[i]) + 1e-300 if i == j else gram[i, j]
            for m in range(j):
                total -= factor[i, m] * factor[j, m]
            factor[i, j] = math.sqrt(total) if i == j else total / factor[j, j]
    for i in range(size - 1, -1, -1):
        total = factor[size, i]
        for m in range(i + 1, size):
            total -= factor[m, i] * step[m]
        step[i] = total / factor[i, i]
