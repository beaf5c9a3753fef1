"""From the trees that a search found to a Pareto front of polished formulas, and one of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evoens import gp
from evoens.model.formula import ARRAYS, Node
from evoens.runtime.deadline import Deadline
from evoens.symbolic import algebra
from evoens.symbolic.fitness import EXACT
from evoens.symbolic.intervals import is_finite
from evoens.symbolic.polishing import Polisher
from evoens.symbolic.variables import Scaled

_PRUNING_ROWS = 1024  # Enough to tell which parts a formula needs.
_ROUNDING = 1e-18  # Of y's mean square: an error that a change of units may add.
_SIGNIFICANT = 1.0  # The standard errors by which a larger formula must be better.


class Candidate(NamedTuple):
    """A formula, and its squared error on each held-out row, for the scaled y."""

    formula: Node
    errors: np.ndarray


def candidates(
    trees: Sequence[gp.Tree],
    table: Scaled,
    train: np.ndarray,
    test: np.ndarray,
    waves: bool,
    deadline: Deadline,
) -> Iterator[Candidate]:
    """The trees and a constant, simplified, smallest first: those whose parts earn their cost.

    `waves` is as for `Polisher.pruned`.
    """
    rules, polisher = _rules(table), _polisher(table, train[:_PRUNING_ROWS], deadline)
    leaves = {f"x{k}": algebra.variable(k) for k in range(len(table.variables))}
    formulas = [algebra.number(1.0), *(rules.of_tree(tree, leaves) for tree in trees)]
    constant, *others = (polisher.pruned(formula, rules, waves) for formula in formulas)
    lowest, floor = np.inf, EXACT * table.rows(train).variance
    for formula, cost in constant, *sorted(others, key=lambda pair: (pair[0].size, pair[1])):
        formula = rules.simplified(formula)
        if cost < lowest and is_finite(formula, table.box):
            lowest, outputs = cost, formula.computed(table.cells[:, test], ARRAYS)
            yield Candidate(formula, (outputs - table.y[test]) ** 2 + floor)


def in_users_units(
    formula: Node, table: Scaled, rows: np.ndarray, deadline: Deadline
) -> Node | None:
    """With its numbers fitted to these rows, and rounded; None if it cannot be computed in those
    units, as where a coefficient underflows."""
    # An exponent is rounded first, since in the user's units it would move the coefficient far.
    formula, error = _polisher(table, rows, deadline).rounded(formula, "power")
    scaled = [
        algebra.multiplied(algebra.number(1 / unit), algebra.variable(position))
        for position, unit in enumerate(table.units)
    ]
    unscaled = table._replace(cells=table.cells * table.units[:, None])
    formula = _rules(table).simplified(formula, scaled)
    formula, error = _polisher(unscaled, rows, deadline).rounded(formula, "term", error)
    # The rounding errors of this product must not show as digits.
    formula = algebra.added(
        replace(term, value=float(f"{table.unit * term.value:.15g}"))
        for term in _rules(table).simplified(formula).children
    )
    cells, y, roots = unscaled.rows(rows)
    errors = roots * (formula.computed(cells, ARRAYS) / table.unit - y)
    is_sound = errors @ errors <= 2 * error + _ROUNDING * (roots**2 @ y**2)
    return formula if is_sound and is_finite(formula, table.box * table.units[:, None]) else None


def non_dominated(found: Sequence[Candidate], weights: np.ndarray) -> list[Candidate]:
    """By size and held-out error, smallest first."""
    criteria = -np.array([(one.formula.size, one.errors @ weights) for one in found])
    return [found[position] for position in gp.non_dominated(criteria)]


def chosen(front: Sequence[Candidate], weights: np.ndarray) -> int:
    """The position of the smallest that the best does not beat by more than chance.

    The paired test is on squared errors, as the loss is. The gains of the two most extreme rows
    count as those next to them, so that no single row decides it.
    """
    for position, candidate in enumerate(front):
        gains = weights * (candidate.errors - front[-1].errors)
        if len(gains) > 2:
            gains = gains.clip(*np.sort(gains)[[1, -2]])
        if gains.sum() <= _SIGNIFICANT * np.sqrt(len(gains)) * gains.std():
            return position
    return len(front) - 1


def _rules(table: Scaled) -> algebra.Algebra:
    return algebra.Algebra(np.flatnonzero(table.box[:, 0] >= 0))


def _polisher(table: Scaled, rows: np.ndarray, deadline: Deadline) -> Polisher:
    return Polisher(table.rows(rows), table.weights[rows].sum(), deadline)
