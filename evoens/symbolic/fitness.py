"""The trees that the search breeds, and how well they fit."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.runtime.sharing import share
from evoens.symbolic.formulas import FUNCTIONS, OPERATIONS
from evoens.symbolic.kernels import CONSTANT, SCALED
from evoens.symbolic.tuning import Rows, Tuned, tuned

EXACT = 1e-20  # Of y's variance. A lower error is that of rounding.
TRANSCENDENTAL = ("exp", "log", "sin", "cos", "tanh")
SURCHARGE = 2  # The further nodes that each of those counts as: they can imitate much.
_MAX_DEPTH = 12
_MAX_EXPONENT = 16  # A higher power imitates an exponential, and overflows in the user's units.
_STEPS = 6  # Of tuning, for each child. A good one is tuned further with its own children.
_RESOLUTION = 0.003  # Of the error's logarithm. Trees that are closer count as repeats.
# A thread tunes a shard of trees at a time. Its size falls with the rows, to keep its work level.
_SHARD_WORK = 32 * 1024  # Trees times rows.
_MIN_SHARD = 8  # Trees. They share the cost of setting up the kernel's call.


def grammar(n_variables: int, functions: Sequence[str], max_size: int) -> gp.Grammar:
    """Each variable has a coefficient of its own, and an exponent is a number."""
    leaves = {f"x{k}": gp.Constant(1, 1, bounded=False) for k in range(n_variables)}
    varying = [*leaves, *functions]
    leaves["number"] = gp.Constant(-2, 2, bounded=False)
    slots = {}
    for name in functions:
        arity = FUNCTIONS[name]
        slots[name] = [varying] if arity == 1 else [[*varying, "number"]] * arity
    if "pow" in slots:
        slots["pow"] = [varying, ["number"]]
    return gp.Grammar({**leaves, **slots}, varying, max_size, _MAX_DEPTH)


class Fitness:
    """Of trees of such a `grammar` on some `rows`, each with its best slope and intercept."""

    def __init__(self, grammar: gp.Grammar, rows: Rows) -> None:
        leaves = [*range(SCALED, SCALED + 2 * len(rows.columns), 2), CONSTANT]
        operations = leaves + [OPERATIONS[name] for name in grammar.names[len(leaves) :]]
        self._language, self._rows = (grammar.arity, np.array(operations)), rows
        self._costs = 1 + SURCHARGE * np.isin(grammar.names, TRANSCENDENTAL)
        self._is_power = np.array(grammar.names) == "pow"
        self.grammar, self.variance = grammar, rows.variance

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Minus the logarithm of the unexplained share of y's variance, and minus the size."""
        result, (symbols, _, offsets) = self._tuned(trees, 0), trees.arrays
        errors = np.where(result.poles, np.inf, result.losses / self.variance).clip(EXACT)
        sizes = np.where(
            errors < np.inf, np.add.reduceat(self._costs[symbols], offsets[:-1]), np.inf
        )
        return -np.column_stack([(np.log(errors) / _RESOLUTION).round() * _RESOLUTION, sizes])

    def tune(self, trees: gp.Forest, rng: Generator | None = None) -> gp.Forest:
        """A mutation of the constants."""

        def shard(number: int, _: int) -> np.ndarray:
            return self._tuned(trees.take(slice(number * size, (number + 1) * size)), _STEPS).values

        size = max(_SHARD_WORK // len(self._rows.y), _MIN_SHARD)
        return trees.with_values(np.concatenate(share(shard, 1 + (len(trees) - 1) // size)))

    def with_lines(self, trees: gp.Forest) -> list[gp.Tree]:
        """Each tree times its slope, plus its intercept."""
        result = self._tuned(trees, 0)
        slopes, intercepts = (
            [gp.Tree("number", value=value) for value in own.tolist()]
            for own in (result.slopes, result.intercepts)
        )
        lines = zip(trees, slopes, intercepts)
        return [gp.Tree("add", (gp.Tree("mul", (tree, a)), b)) for tree, a, b in lines]

    def _tuned(self, trees: gp.Forest, steps: int) -> Tuned:
        symbols = trees.arrays[0]
        limits, exponents = trees.grammar.limits[:, symbols], self._is_power[symbols[1:]]
        limits[:, :-1][:, exponents] = [[-_MAX_EXPONENT], [_MAX_EXPONENT]]
        return tuned(self._language, trees.arrays, limits, self._rows, steps, steps, scaled=True)
