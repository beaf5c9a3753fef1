"""After the search: polish its trees into formulas, convert those to the user's units, and choose
one by its errors on held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evoens.gp import Tree
from evoens.model.formula import ARRAYS, Node
from evoens.runtime.deadline import Deadline
from evoens.symbolic import algebra
from evoens.symbolic.fitness import EXACT
from evoens.symbolic.intervals import is_finite
from evoens.symbolic.polishing import Polisher
from evoens.symbolic.search import MORE_ROWS
from evoens.symbolic.variables import ScaledTable

_ROUNDING = 1e-18  # The squared error that a change of units may add, over y's mean square.


class ScoredFormula(NamedTuple):
    """A formula, and its squared error on each held-out row, in the scaled units of y."""

    formula: Node
    errors: np.ndarray


def score_formulas(
    trees: list[Tree], table: ScaledTable, train: np.ndarray, test: np.ndarray, deadline: Deadline
) -> Iterator[ScoredFormula]:
    """Prune the trees on the `train` rows, and score the resulting formulas on the `test` rows.

    A constant comes first, and then the formulas from small to large. A formula is skipped unless
    its cost, as `Polisher` counts it, is below that of all earlier ones, and unless it is finite on
    the variables' whole box.
    """
    rules, polisher = table.algebra, Polisher(table, train[:MORE_ROWS], deadline)
    leaves = {f"x{k}": algebra.variable(k) for k in range(len(table.variables))}
    formulas = [algebra.number(1.0), *(rules.of_tree(tree, leaves) for tree in trees)]
    constant, *others = map(polisher.prune, formulas)
    lowest, floor = np.inf, EXACT * table.rows(train).variance
    for formula, cost in constant, *sorted(others, key=lambda pair: (pair[0].size, pair[1])):
        formula = rules.simplify(formula)
        if cost < lowest and is_finite(formula, table.box):
            lowest, outputs = cost, formula.computed(table.cells[:, test], ARRAYS)
            yield ScoredFormula(formula, (outputs - table.y[test]) ** 2 + floor)


def to_users_units(
    formula: Node, table: ScaledTable, rows: np.ndarray, deadline: Deadline
) -> Node | None:
    """Convert a formula of the scaled table to the user's units, with its numbers fitted to `rows`
    and then rounded.

    Returns None if the converted formula has lost its accuracy or is not finite, as where a
    coefficient underflows.
    """
    # An exponent is rounded first, since in the user's units it would move the coefficient far.
    formula, error = Polisher(table, rows, deadline).round_numbers(formula, "power")
    scaled = [
        algebra.multiply(algebra.number(1 / unit), algebra.variable(position))
        for position, unit in enumerate(table.units)
    ]
    unscaled = table._replace(cells=table.cells * table.units[:, None])
    formula = table.algebra.simplify(formula, scaled)
    formula, error = Polisher(unscaled, rows, deadline).round_numbers(formula, "term", error)
    # 15 digits, so that the rounding error of multiplying by y's unit does not show.
    formula = algebra.add_terms(
        replace(term, value=float(f"{table.unit * term.value:.15g}"))
        for term in table.algebra.simplify(formula).children
    )
    cells, y, roots = unscaled.rows(rows)
    errors = roots * (formula.computed(cells, ARRAYS) / table.unit - y)
    is_sound = errors @ errors <= 2 * error + _ROUNDING * (roots**2 @ y**2)
    return formula if is_sound and is_finite(formula, table.box * table.units[:, None]) else None


def choose_formula(front: Sequence[ScoredFormula], weights: np.ndarray) -> int:
    """The position of the smallest formula that the best beats by at most one standard error.

    `front` runs from the smallest formula to the most accurate. The test is paired, on each row's
    squared error. The largest and the smallest of the rows' gains are clipped to the next in order,
    so that no single row decides the choice.
    """
    for position, (_, errors) in enumerate(front):
        gains = weights * (errors - front[-1].errors)
        if len(gains) > 2:
            gains = gains.clip(*np.sort(gains)[[1, -2]])
        if gains.sum() <= np.sqrt(len(gains)) * gains.std():
            return position
    return len(front) - 1
