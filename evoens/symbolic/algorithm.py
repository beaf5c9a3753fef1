"""Symbolic regression: evolve formulas, polish them, and let held-out rows choose one.

A `ScaledTable` has the variables' `cells` (variables, rows) divided by their `units`, `y` divided
by its `unit`, and a `box` (variables, 2) of each variable's scaled range. The search gives `Tree`s,
which `table.algebra` simplifies to formulas. A formula is a `Node`: a sum whose children are
"term"s, each a coefficient (its `value`) times "power"s. A `Polisher` prunes and rounds formulas on
some rows; its *cost* weighs error against size. `deadline()` is true once time has run out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.data.folds import random_folds
from evoens.data.targets import Quantities
from evoens.gp import Tree
from evoens.model.formula import NUMPY_FUNCTIONS, FormulaMember, Node
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.options import SymbolicOptions
from evoens.parameters import choice, refuse
from evoens.runtime.run import Deadline, Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.finishing import extrapolate
from evoens.stacking.importance import column_report
from evoens.stacking.intervals import calibrate_intervals
from evoens.stacking.task import Task
from evoens.stacking.transforms.imputation import fill_blanks
from evoens.symbolic import algebra
from evoens.symbolic.algebra import is_finite
from evoens.symbolic.formulas import FUNCTIONS
from evoens.symbolic.infix import write_formula
from evoens.symbolic.polishing import Polisher
from evoens.symbolic.search import EXACT, MORE_ROWS, search
from evoens.symbolic.variables import ScaledTable

_HELD_OUT = 0.25  # The fraction of the rows that the search never sees, and that picks a formula.
_MOST_ROWS = 5000  # Enough rows to judge a formula, or to fit its few numbers.

_ROUNDING = 1e-18  # The squared error that a change of units may add, over y's mean square.


@np.errstate(all="ignore")  # A formula that overflows just loses.
def fit(task: Task, options: SymbolicOptions, run: Run, rng: Generator) -> Result:
    """Fit a `SymbolicRegressor`: scale the table, search, polish the formulas, and choose one."""
    if np.ndim(options.functions) != 1 or not len(options.functions):
        refuse("functions", options.functions, "a list of one or more names")
    for name in options.functions:
        choice("Each of functions", name, FUNCTIONS)

    # 1. Fill blanks, bring every variable and y near 1, and hold some rows out.
    task = fill_blanks(task, reach=0)  # A formula is proved finite only within the ranges.
    sample, table = task.sample, ScaledTable.of(task.sample)
    # A fold is (training rows, held-out rows), and `sample.used` are all rows with weight.
    [fold] = random_folds(sample, sample.used, task.sample.groups, _HELD_OUT, rng)
    train, test, everything = (rng.permutation(part)[:_MOST_ROWS] for part in (*fold, sample.used))

    # 2. Evolve a front of error against size.
    trees, history = search(table, train, options, run, rng)

    # 3. Simplify each formula, fit its numbers on all rows, and round them.
    found = []
    for candidate in score_formulas(trees, table, train, test, run.deadline):
        formula = to_users_units(candidate.formula, table, everything, run.deadline)
        if formula and formula.size <= options.max_size:
            found.append(candidate._replace(formula=formula))

    # 4. Keep the Pareto front of size and held-out error, smallest first, and choose from it.
    weights, texts = table.weights[test], [variable.text for variable in table.variables]
    costs = np.array([(formula.size, errors @ weights) for formula, errors in found])
    front, members = [found[position] for position in gp.non_dominated(-costs)], []
    for formula, errors in front:
        loss = table.unit * float(np.sqrt(np.average(errors, weights=weights)))
        text = write_formula(formula, texts)
        name = f"formula{formula.size}"  # The formulas of a front all differ in size.
        members.append(FormulaMember(formula, table.variables, table.unit, text, name, loss))
    member = members[choose_formula(front, weights)]

    # 5. Build the model. Its y is scaled but not centred, so a tiny prediction keeps its digits.
    target = Quantities(centre=np.zeros(1), scale=np.array([table.unit]), flat=True)
    sample = replace(sample, target=target, targets=table.y[None])
    data = CVData.of(replace(task, sample=sample), [fold], rng)
    # The report of the columns' importances takes each member's models, one for each fold.
    bags = {one.name: [one] for one in members}
    outputs = member.outputs(sample.table[:, data.oof_rows.rows])
    intervals = calibrate_intervals(sample, data.oof_rows, outputs)
    model = Model(sample.schema, target, (member,), imputer=task.imputer)
    result = Result(
        model=replace(model, loss_name="RMSE", intervals=intervals),
        columns=column_report(data, bags, {member.name: 1.0}, run.deadline),
        history=history,
        discounted=task.discounted,
        cut_short=run.cut_short or run.deadline(),
        front=tuple(members),
    )
    return extrapolate(result, replace(task, sample=sample), data, [], outputs, run)


class ScoredFormula(NamedTuple):
    """A formula, and its squared error on each held-out row, in the scaled units of y."""

    formula: Node
    errors: np.ndarray


def score_formulas(
    trees: list[Tree], table: ScaledTable, train: np.ndarray, test: np.ndarray, deadline: Deadline
) -> Iterator[ScoredFormula]:
    """Prune the trees on the `train` rows, and score the resulting formulas on the `test` rows.

    A constant comes first, and then the formulas from small to large. A formula is kept only if its
    cost is below that of all earlier kept ones, and it is finite on the variables' whole box.
    """
    # Pruning uses `MORE_ROWS` rows, as many as the search's later runs.
    rules, polisher = table.algebra, Polisher(table, train[:MORE_ROWS], deadline)
    leaves = {f"x{k}": algebra.variable(k) for k in range(len(table.variables))}
    formulas = [algebra.number(1.0), *(rules.of_tree(tree, leaves) for tree in trees)]
    constant, *others = map(polisher.prune, formulas)
    # Every error gets a tiny floor, so that formulas which are exact but for rounding tie.
    lowest, floor = np.inf, EXACT * table.rows(train).variance
    for formula, cost in constant, *sorted(others, key=lambda pair: (pair[0].size, pair[1])):
        formula = rules.simplify(formula)
        if cost < lowest and is_finite(formula, table.box):
            lowest, outputs = cost, formula.computed(table.cells[:, test], NUMPY_FUNCTIONS)
            yield ScoredFormula(formula, (outputs - table.y[test]) ** 2 + floor)


def to_users_units(
    formula: Node, table: ScaledTable, rows: np.ndarray, deadline: Deadline
) -> Node | None:
    """Convert a formula of the scaled table to the user's units, with its numbers fitted to `rows`
    and then rounded.

    Returns None if the converted formula has lost its accuracy or is not finite, as where a
    coefficient underflows.
    """
    # Round the exponents first: in the user's units, a changed exponent moves its coefficient far.
    formula, error = Polisher(table, rows, deadline).round_numbers(formula, "power")
    # Replace each scaled variable by x / unit, and round the coefficients in the user's units.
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
    # `roots` are the square roots of weights that sum to 1, so errors @ errors is a mean square.
    # That may be up to twice the `error` that `round_numbers` expects of the formula.
    cells, y, roots = unscaled.rows(rows)
    errors = roots * (formula.computed(cells, NUMPY_FUNCTIONS) / table.unit - y)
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
