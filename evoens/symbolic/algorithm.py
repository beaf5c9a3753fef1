"""Symbolic regression: evolve formulas, polish them, and let held-out rows choose one."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.data.folds import random_folds
from evoens.data.targets import Quantities
from evoens.model.formula import FormulaMember
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.options import SymbolicOptions
from evoens.parameters import choice, refuse
from evoens.runtime.run import Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.importance import column_report
from evoens.stacking.task import Task
from evoens.symbolic.formulas import FUNCTIONS
from evoens.symbolic.front import choose_formula, score_formulas, to_users_units
from evoens.symbolic.infix import write_formula
from evoens.symbolic.search import search
from evoens.symbolic.variables import ScaledTable

_HELD_OUT = 0.25  # The fraction of the rows that the search never sees, and that picks a formula.
_MOST_ROWS = 5000  # Enough rows to judge a formula, or to fit its few numbers.


@np.errstate(all="ignore")  # A formula that overflows just loses.
def fit(task: Task, options: SymbolicOptions, run: Run, rng: Generator) -> Result:
    """Fit a `SymbolicRegressor`: scale the table, search, polish the formulas, and choose one."""
    if np.ndim(options.functions) != 1 or not len(options.functions):
        refuse("functions", options.functions, "a list of one or more names")
    for name in options.functions:
        choice("Each of functions", name, FUNCTIONS)

    # 1. Bring every variable, and y, near 1. Hold some rows out.
    sample, table = task.sample, ScaledTable.of(task.sample)
    [fold] = random_folds(sample, sample.used, task.groups, _HELD_OUT, rng)
    train, test, everything = (rng.permutation(part)[:_MOST_ROWS] for part in (*fold, sample.used))

    # 2. Evolve a front of error against size.
    trees, history = search(table, train, options, run, rng)

    # 3. Simplify each formula, fit its numbers on all rows, and round them.
    found = []
    for candidate in score_formulas(trees, table, train, test, run.deadline):
        formula = to_users_units(candidate.formula, table, everything, run.deadline)
        if formula and formula.size <= options.max_size:
            found.append(candidate._replace(formula=formula))

    # 4. Let the held-out rows choose.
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
    target = Quantities(np.zeros(1), np.array([table.unit]), True, np.array([-np.inf]))
    sample = replace(sample, target=target, targets=table.y[None])
    data = CVData.of(replace(task, sample=sample), [fold], rng)
    bags = {one.name: [one] for one in members}
    return Result(
        model=Model(sample.schema, target, (member,), loss_name="RMSE"),
        columns=column_report(data, bags, {member.name: 1.0}, run.deadline),
        history=history,
        discounted=task.discounted,
        cut_short=run.cut_short or run.deadline(),
        front=tuple(members),
    )
