"""Symbolic regression: evolve formulas, polish them, and let held-out rows choose one."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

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
from evoens.symbolic.front import candidates, chosen, in_users_units, non_dominated
from evoens.symbolic.infix import written
from evoens.symbolic.search import search
from evoens.symbolic.variables import Scaled

_HELD_OUT = 0.25
_MOST_ROWS = 5000  # That judge a formula, or fit its few numbers.


@np.errstate(all="ignore")  # A formula that overflows just loses.
def fit(task: Task, options: SymbolicOptions, run: Run, rng: Generator) -> Result:
    """The whole algorithm."""
    if np.ndim(options.functions) != 1 or not len(options.functions):
        refuse("functions", options.functions, "a list of one or more names")
    for name in options.functions:
        choice("Each of functions", name, FUNCTIONS)

    # 1. Bring every variable, and y, near 1. Hold some rows out.
    sample, table = task.sample, Scaled.of(task.sample)
    [fold] = random_folds(sample, sample.used, task.groups, _HELD_OUT, rng)
    train, test, everything = (rng.permutation(part)[:_MOST_ROWS] for part in (*fold, sample.used))

    # 2. Evolve a front of error against size.
    trees, history = search(table.rows(train), table.box, table.unit, options, run, rng)

    # 3. Simplify each formula, fit its numbers on all rows, and round them.
    found, waves = [], {"sin", "cos"} <= set(options.functions)
    for candidate in candidates(trees, table, train, test, waves, run.deadline):
        formula = in_users_units(candidate.formula, table, everything, run.deadline)
        if formula and formula.size <= options.max_size:
            found.append(candidate._replace(formula=formula))

    # 4. Let the held-out rows choose.
    weights, texts = table.weights[test], [variable.text for variable in table.variables]
    front, members = non_dominated(found, weights), []
    for formula, errors in front:
        loss = table.unit * float(np.sqrt(np.average(errors, weights=weights)))
        text = written(formula, texts)
        name = f"formula{formula.size}"  # No two of a front have one size.
        members.append(FormulaMember(formula, table.variables, table.unit, text, name, loss))
    member = members[chosen(front, weights)]

    # With no centre to add, a small prediction keeps all its digits.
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
