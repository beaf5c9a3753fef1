"""Making, evaluating, scoring and printing numeric trees.

A forest's `arrays` are (symbols, values, offsets): tree t is the nodes offsets[t]:offsets[t + 1],
and a constant's number is its node's value. A `gp.Memo` caches a function's result for each tree.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from evoens import gp
from evoens.data.frames import header
from evoens.parameters import choice, listed, refuse, whole
from evoens.symbolic import kernels
from evoens.symbolic.algebra import Algebra, variable
from evoens.symbolic.infix import Infix, write_formula
from evoens.symbolic.tuning import TuningResult, TuningRows, tune_constants

_BINARY = "add", "sub", "mul", "div", "min", "max", "below", "pow"
_UNARY = "abs", "square", "sqrt", "exp", "log", "sin", "cos", "tanh"
FUNCTIONS = {**dict.fromkeys(_BINARY, 2), "if": 3, **dict.fromkeys(_UNARY, 1)}
"""Each function's number of children. `below` is 1 or 0, and `if` takes its second child unless the
first is 0. None is protected: as in NumPy, a value outside its domain gives NaN or infinity."""

OPERATIONS = {name: operation for operation, name in enumerate(FUNCTIONS)}
"""Each function's code in `kernels`, which numbers them in the order of `FUNCTIONS`."""


def grammar(
    variables: Iterable[str],
    functions: Sequence[str] = ("add", "sub", "mul", "div"),
    constant: gp.Constant | None = gp.Constant(-10, 10),  # noqa: B008
    max_size: int = 31,
    max_depth: int = 10,
) -> gp.Grammar:
    """The grammar of all formulas over `variables`, which name the columns of X, `functions`, and a
    `constant` called "const". `max_size` and `max_depth` are as for `gp.Grammar`."""
    chosen = [choice("Each of functions", name, FUNCTIONS) for name in listed(functions)]
    named = list(map(str, listed(variables)))
    # The set is smaller than the list if a name repeats, or is taken by a function or "const".
    if not named or len({*named} - {*chosen, "const"}) < len(named):
        refuse("variables", variables, "one or more names, unlike each other and the functions")
    # A symbol maps to the names that each of its children may have, so a variable maps to ().
    leaves: dict = dict.fromkeys(named, ()) | ({} if constant is None else {"const": constant})
    anything = [*leaves, *chosen]
    branches = {name: [anything] * FUNCTIONS[name] for name in chosen}
    return gp.Grammar(leaves | branches, None, max_size, max_depth)  # Any symbol may be the root.


def evaluate(trees: gp.Forest, X: ArrayLike) -> np.ndarray:
    """The value of each of `trees` on each row of `X`, as (trees, rows).

    A data frame's columns are matched to the variables by name.
    """
    columns, names = read_columns(X)
    opcodes, values = forest_opcodes(trees, names), np.empty((len(trees), columns.shape[1]))
    # The plan is the nodes' instructions and their working memory. Only derivatives need to `keep`
    # every node's values. The kernel fills `values`.
    plan = kernels.planned(opcodes, trees.arrays, len(columns), keep=False)
    kernels.outputs(*plan, trees.arrays, columns, values)
    return values


def to_infix(tree: gp.Tree) -> str:
    """A `tree` of such a grammar, simplified and written as people write formulas."""
    leaves = (node for node in tree.postfix() if not node.children and node.value is None)
    names = list(dict.fromkeys(leaf.name for leaf in leaves))
    with np.errstate(all="ignore"):
        formula = Algebra().of_tree(tree, {name: variable(k) for k, name in enumerate(names)})
    return write_formula(formula, [Infix.name(name).text for name in names])


def read_columns(X: ArrayLike) -> tuple[np.ndarray, list[str | None]]:
    """A table or one column as an array (columns, rows); and each column's name, or None."""
    table = np.asarray(X, np.float64)
    if table.ndim not in (1, 2) or not table.size:
        refuse("The shape of X", table.shape, "(rows, columns) or (rows,), and not empty")
    columns, labels = np.array(table.T, order="C", ndmin=2), header(X)
    return columns, [*map(str, labels)] if labels else [None] * len(columns)


def forest_opcodes(trees: gp.Forest, names: Sequence[str | None]) -> kernels.Opcodes:
    """The arity and the kernels' operation for each symbol of a forest's grammar.

    `names` are those of the columns. The kernels check nothing, so the grammar is checked here.
    """
    if not isinstance(trees, gp.Forest):
        refuse("trees", trees, "a Forest, such as gp.Forest(grammar, [tree])")
    grammar, operations = trees.grammar, []
    leaves = (name for name, arity in zip(grammar.names, grammar.arity) if not arity)
    positions = _positions([name for name in leaves if name not in grammar.constants], names)
    for name, arity in zip(grammar.names, grammar.arity.tolist()):
        if name in grammar.constants:
            operations.append(kernels.CONSTANT)
        elif not arity:
            # Each column has two codes. The first reads the column, and the second also scales it.
            operations.append(kernels.COLUMN + 2 * positions[name])
        elif arity == FUNCTIONS[choice("A function's name", name, FUNCTIONS)]:
            operations.append(OPERATIONS[name])
        else:
            raise ValueError(f"{name!r} takes {FUNCTIONS[name]} children; it has {arity} slots.")
    return grammar.arity, np.array(operations, np.int64)


def _positions(variables: list[str], names: Sequence[str | None]) -> dict[str, int]:
    """Each variable's column: by name, or in order if no column is named as any variable."""
    if len(variables) != len(names):
        raise ValueError(f"X must have one column for each of {variables}; it has {len(names)}.")
    if set(variables).isdisjoint(names):
        return {variable: position for position, variable in enumerate(variables)}
    if set(variables) != set(names):
        raise ValueError(f"The columns of X must be named {variables}; they are {list(names)}.")
    return {variable: names.index(variable) for variable in variables}


class Regression:
    """The task of fitting `y` by a formula of the columns of `X`. Calling it gives a forest's
    fitness, and `tune` is a mutation that takes up to `steps` Levenberg-Marquardt steps.

    No tree is scored twice or tuned twice: `scored` and `tuned` are each a `gp.Memo`.

    A step that does not lower the error is undone, and still counts.
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, steps: int = 5) -> None:
        columns, self._names = read_columns(X)
        y = np.asarray(y, np.float64)
        if y.shape != columns.shape[1:]:
            refuse("The shape of y", y.shape, f"{columns.shape[1:]}, as X's rows")
        if not (np.isfinite(columns).all() and np.isfinite(y).all()):
            raise ValueError("X and y must be finite, without NaN.")
        self._rows = TuningRows.of(columns, y, np.ones(len(y)))
        self._steps = whole("steps", steps, 1)
        self.scored, self.tuned = gp.Memo(self._score), gp.Memo(self._tune)

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """Minus the mean squared error of each of `trees`; minus infinity if it is undefined."""
        return np.array(self.scored(trees))

    def tune(self, trees: gp.Forest, rng: Generator | None = None) -> gp.Forest:
        """`trees` with constants that fit no worse, each within its range. `rng` is not used."""
        return trees.with_values(np.concatenate([[], *self.tuned(trees)]))

    def _score(self, trees: gp.Forest) -> list[float]:
        return (-self._run_tuner(trees, steps=0).losses).tolist()

    def _tune(self, trees: gp.Forest) -> list[np.ndarray]:
        """For each tree, the values of its nodes after tuning."""
        _, _, offsets = trees.arrays
        return np.split(self._run_tuner(trees, self._steps).values, offsets[1:-1])

    def _run_tuner(self, trees: gp.Forest, steps: int) -> TuningResult:
        """Tune for `steps`, or with 0 only score. `limits` (2, nodes) bound each node's value.
        Unless `scaled`, a formula is scored as it stands, without a fitted slope and intercept."""
        opcodes = forest_opcodes(trees, self._names)
        limits = trees.grammar.limits[:, trees.arrays[0]]
        return tune_constants(opcodes, trees.arrays, limits, self._rows, steps, scaled=False)
