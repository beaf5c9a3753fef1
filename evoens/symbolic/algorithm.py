"""Symbolic regression: evolve formulas, polish them, and let held-out rows choose one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.data.folds import random_folds
from evoens.data.targets import Quantities
from evoens.model.formula import ARRAYS, FormulaMember, Node
from evoens.model.model import Model
from evoens.model.results import SymbolicResult
from evoens.options import SymbolicOptions
from evoens.parameters import choice, listed, refuse
from evoens.runtime.run import Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.importance import column_report
from evoens.stacking.task import Task
from evoens.symbolic import algebra
from evoens.symbolic.fitness import EXACT
from evoens.symbolic.formulas import FUNCTIONS
from evoens.symbolic.infix import written
from evoens.symbolic.intervals import is_finite
from evoens.symbolic.polishing import Polisher
from evoens.symbolic.search import search
from evoens.symbolic.tuning import Rows
from evoens.symbolic.variables import variables_of

_HELD_OUT = 0.25
_POLISHED_ROWS, _FINAL_ROWS = 1024, 5000  # They choose a formula's parts, and fit its numbers.
_SIGNIFICANT = 1.0  # The standard errors by which a larger formula must be better.


class _Candidate(NamedTuple):
    """A formula of the scaled variables, and its squared error on each held-out row."""

    formula: Node
    errors: np.ndarray


@np.errstate(all="ignore")  # A formula that overflows just loses.
def fit(task: Task, options: SymbolicOptions, run: Run, rng: Generator) -> SymbolicResult:
    """The whole algorithm."""
    if isinstance(options.functions, str) or not listed(options.functions):
        refuse("functions", options.functions, "a list of one or more names")
    for name in options.functions:
        choice("Each of functions", name, FUNCTIONS)

    # 1. Bring every variable, and y, near 1 by a power of ten. Hold some rows out.
    sample, target = task.sample, task.sample.target
    assert isinstance(target, Quantities)
    (variables, cells), y = variables_of(sample), sample.targets[0] * target.scale + target.centre
    used, weights = sample.used, sample.row_weights
    units, [unit] = _units(cells[:, used]), _units(y[None, used])
    scaled, y = cells / units[:, None], y / unit
    box = np.column_stack([scaled[:, used].min(axis=1), scaled[:, used].max(axis=1)])
    [fold] = random_folds(sample, used, task.groups, _HELD_OUT, rng)
    train, test = (rng.permutation(part)[:_FINAL_ROWS] for part in fold)

    def polisher(columns: np.ndarray, rows: np.ndarray) -> Polisher:
        return Polisher(
            Rows.of(columns[:, rows], y[rows], weights[rows]), weights[rows].sum(), run.deadline
        )

    # 2. Evolve a front of error against size.
    rows = Rows.of(scaled[:, train], y[train], weights[train])
    found, history = search(rows, box, unit, options, run, rng)

    # 3. Simplify each formula, and keep those whose parts earn their cost.
    rules, pruner = (
        algebra.Algebra(np.flatnonzero(box[:, 0] >= 0)),
        polisher(scaled, train[:_POLISHED_ROWS]),
    )
    leaves = {f"x{k}": algebra.variable(k) for k in range(len(variables))}
    formulas = [algebra.number(1.0), *(rules.of_tree(tree, leaves) for tree in found)]
    waves = {"sin", "cos"} <= set(options.functions)
    pruned = [pruner.pruned(formula, rules, waves) for formula in formulas]
    candidates, lowest = [], np.inf
    for formula, cost in sorted(pruned, key=lambda pair: (pair[0].size, pair[1])):
        formula = rules.simplified(formula)
        if cost < lowest and is_finite(formula, box):
            errors = (formula.computed(scaled[:, test], ARRAYS) - y[test]) ** 2
            candidates.append(_Candidate(formula, errors + EXACT * rows.variance))
            lowest = cost

    # 4. Fit their numbers on all rows, in the user's units, and round them.
    everything = rng.permutation(used)[:_FINAL_ROWS]
    exponents, coefficients = polisher(scaled, everything), polisher(cells, everything)
    unscaled = [
        algebra.multiplied(algebra.number(1 / u), algebra.variable(k)) for k, u in enumerate(units)
    ]
    front: list[tuple[FormulaMember, np.ndarray]] = []
    for formula, errors in candidates:
        formula = rules.simplified(exponents.rounded(formula, "power"), unscaled)
        formula = rules.simplified(coefficients.rounded(formula, "term"))
        # Rounding errors of this product must not show as digits.
        formula = algebra.added(
            replace(term, value=float(f"{unit * term.value:.15g}")) for term in formula.children
        )
        if formula.size <= options.max_size and is_finite(formula, box * units[:, None]):
            loss = float(unit * np.sqrt(np.average(errors, weights=weights[test])))
            text = written(formula, [variable.text for variable in variables])
            front.append((FormulaMember(formula, tuple(variables), unit, text, loss=loss), errors))
    criteria = -np.array([(member.root.size, member.loss) for member, _ in front])
    front = [front[position] for position in gp.non_dominated(criteria)]

    # 5. Choose the smallest that the best does not clearly beat.
    chosen = next(one for one, errors in front if not _beats(front[-1][1], errors, weights[test]))
    target = Quantities(np.zeros(1), np.array([unit]), True, np.array([-np.inf]))
    sample = replace(sample, target=target, targets=y[None])
    data = CVData.of(replace(task, sample=sample), [fold], rng)
    columns = column_report(data, {"": lambda _: chosen}, {"": 1.0}, run.deadline)
    return SymbolicResult(
        model=Model(sample.schema, target, (chosen,), loss_name="RMSE"),
        columns=replace(columns, by_member={}),
        history=history,
        discounted=task.discounted,
        cut_short=run.cut_short,
        front=tuple(member for member, _ in front),
    )


def _units(cells: np.ndarray) -> np.ndarray:
    """For each row of cells, the power of ten that is nearest to its mean size."""
    sizes = (abs(cells) / cells.shape[1]).sum(axis=1)
    return 10.0 ** np.log10(np.where(sizes > 0, sizes, 1)).round()


def _beats(errors: np.ndarray, others: np.ndarray, weights: np.ndarray) -> bool:
    """By more than chance, in a paired test on the roots, which no single row decides."""
    gains = weights * (np.sqrt(others) - np.sqrt(errors))
    return bool(gains.sum() > _SIGNIFICANT * np.sqrt(len(gains)) * gains.std())
