"""The grammar of the trees that `SymbolicRegressor` breeds, and their fitness."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.runtime.blocks import CACHE_CELLS
from evoens.runtime.sharing import share
from evoens.symbolic.formulas import FUNCTIONS, OPERATIONS
from evoens.symbolic.kernels import CONSTANT, SCALED
from evoens.symbolic.tuning import TuningResult, TuningRows, tune_constants

EXACT = 1e-20  # A squared error below this fraction of y's variance is only rounding.
TRANSCENDENTAL = ("exp", "log", "sin", "cos", "tanh")
SURCHARGE = 2  # Nodes added to the size for each such function, since it can imitate any curve.
_MAX_EXPONENT = 16  # A higher power imitates an exponential, and overflows in the user's units.
_STEPS = 6  # Tuning steps for each child. A good tree's descendants carry the tuning on.
_RESOLUTION = 0.003  # The error's logarithm is rounded to this, so near ties count as repeats.


def grammar(n_variables: int, functions: Sequence[str], max_size: int) -> gp.Grammar:
    """The trees of the search. A variable's leaf carries a coefficient, the exponent of "pow" is a
    number, and no function has only a number as its one argument."""
    leaves = {f"x{k}": gp.Constant(1, 1, bounded=False) for k in range(n_variables)}
    varying = [*leaves, *functions]
    leaves["number"] = gp.Constant(-2, 2, bounded=False)
    slots = {}
    for name in functions:
        arity = FUNCTIONS[name]
        slots[name] = [varying] if arity == 1 else [[*varying, "number"]] * arity
    if "pow" in slots:
        slots["pow"] = [varying, ["number"]]
    return gp.Grammar({**leaves, **slots}, varying, max_size)


class FormulaFitness:
    """Scores and tunes the trees of a grammar that `grammar()` made, on some `rows`.

    Each tree is judged with the slope and intercept that fit it best to y, so the search need only
    find the shape of a formula.
    """

    def __init__(self, grammar: gp.Grammar, rows: TuningRows) -> None:
        leaves = [*range(SCALED, SCALED + 2 * len(rows.columns), 2), CONSTANT]
        operations = leaves + [OPERATIONS[name] for name in grammar.names[len(leaves) :]]
        self._opcodes, self._rows = (grammar.arity, np.array(operations)), rows
        self._costs = 1 + SURCHARGE * np.isin(grammar.names, TRANSCENDENTAL)
        self._is_power = np.array(grammar.names) == "pow"
        self.grammar, self.variance = grammar, rows.variance

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Two criteria for each tree, where higher is better: minus the logarithm of the
        unexplained share of y's variance, and minus the size. A tree with a pole gets -inf for
        both."""
        result, (symbols, _, offsets) = self._run_tuner(trees, 0), trees.arrays
        errors = np.where(result.poles, np.inf, result.losses / self.variance).clip(EXACT)
        sizes = np.add.reduceat(self._costs[symbols], offsets[:-1])
        sizes = np.where(errors < np.inf, sizes, np.inf)
        return -np.column_stack([(np.log(errors) / _RESOLUTION).round() * _RESOLUTION, sizes])

    def tune(self, trees: gp.Forest, rng: Generator | None = None) -> gp.Forest:
        """The trees with their constants tuned. It has the signature of a mutation; `rng` is not
        used."""

        def shard(number: int, _: int) -> np.ndarray:
            part = trees.take(slice(number * size, (number + 1) * size))
            return self._run_tuner(part, _STEPS).values

        size = CACHE_CELLS // len(self._rows.y)  # The trees that one thread tunes at a time.
        return trees.with_values(np.concatenate(share(shard, 1 + (len(trees) - 1) // size)))

    def with_lines(self, trees: gp.Forest) -> list[gp.Tree]:
        """For each tree, the larger tree `tree * slope + intercept` that was scored."""
        result = self._run_tuner(trees, 0)
        lines = []
        for tree, slope, intercept in zip(trees, result.slopes, result.intercepts):
            product = gp.Tree("mul", (tree, gp.Tree("number", value=float(slope))))
            lines.append(gp.Tree("add", (product, gp.Tree("number", value=float(intercept)))))
        return lines

    def _run_tuner(self, trees: gp.Forest, steps: int) -> TuningResult:
        symbols = trees.arrays[0]
        limits, exponents = trees.grammar.limits[:, symbols], self._is_power[symbols[1:]]
        # In postfix order, an exponent is the node just before its "pow".
        limits[:, :-1][:, exponents] = [[-_MAX_EXPONENT], [_MAX_EXPONENT]]
        return tune_constants(self._opcodes, trees.arrays, limits, self._rows, steps, scaled=True)
