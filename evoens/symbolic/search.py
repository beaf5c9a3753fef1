"""The grammar, the fitness and the runs of the search for formulas.

The runs come in rounds of five. Four start afresh, on few rows and each without some functions. The
fifth starts from the best trees so far, and has all functions and more rows. After every run, its
best trees are judged on those rows too.

A forest's `arrays` are (symbols, values, offsets): tree t is the nodes offsets[t]:offsets[t + 1],
with children before their parent. `TuningRows` are `columns` (variables, rows), `y`, and the square
`roots` of the weights. The *box* (variables, 2) has each variable's lowest and highest value. A
tree has a *pole* if one of its divisors takes both signs on the rows. A *law* is the true formula.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.gp.selection import RankedNSGA2
from evoens.options import SymbolicOptions
from evoens.runtime.blocks import CACHE_CELLS
from evoens.runtime.run import Run
from evoens.runtime.threads import share
from evoens.symbolic.formulas import FUNCTIONS, OPERATIONS
from evoens.symbolic.kernels import CONSTANT, SCALED
from evoens.symbolic.tuning import TuningResult, TuningRows, tune_constants
from evoens.symbolic.variables import ScaledTable

EXACT = 1e-20  # A squared error below this fraction of y's variance is only rounding.
TRANSCENDENTAL = ("exp", "log", "sin", "cos", "tanh")
SURCHARGE = 2  # Nodes added to the size for each such function, since it can imitate any curve.
_MAX_EXPONENT = 16  # A higher power imitates an exponential, and overflows in the user's units.
_STEPS = 6  # Tuning steps for each child. A good tree's descendants carry the tuning on.
_RESOLUTION = 0.003  # The error's logarithm is rounded to this, so near ties count as repeats.

# Nested waves and exponentials imitate any curve, and crowd out a law that has none.
_LEFT_OUT = (("sin", "cos", "exp", "log"), ("sin", "cos"), ("exp", "log"), ("sin", "cos"), ())
"""The functions that each run of a round does without."""
_RUNS = 10  # At an effort of 1.
_POPULATION, _GENERATIONS = 200, 110  # Of one run. More runs find more laws than longer runs.
# The rows of a run that starts afresh, and of one that starts from results. With the corners they
# make half a block of the interpreter, and three blocks.
_FEW_ROWS, MORE_ROWS = 96, 736
_CORNERS = 32  # Corners of the variables' box, added as rows without weight to reveal poles.
_AFTER_EXACT = 12  # Generations without progress, in which an exact formula may still shrink.
_MAX_NODES = 40  # Of a tree. Written out with its coefficients, the formula is much longer.
_TOURNAMENT = 3
_CROSSOVER_RATE = 0.5
_TIME = 0.88  # The fraction of `max_time` for the search. The rest is for polishing.


def grammar(n_variables: int, functions: Sequence[str], max_size: int) -> gp.Grammar:
    """The trees of the search. A variable's leaf carries a coefficient, the exponent of "pow" is a
    number, and no function has only a number as its one argument."""
    # A constant starts between its two numbers, and tuning may take it anywhere.
    leaves = {f"x{k}": gp.Constant(1, 1, bounded=False) for k in range(n_variables)}
    varying = [*leaves, *functions]
    leaves["number"] = gp.Constant(-2, 2, bounded=False)
    # A function's slots list, for each of its children, the symbols that may stand there.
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
        # The interpreter's operation for each symbol, in the grammar's order: the variables, the
        # number, and the functions. SCALED + 2 c is column c times the leaf's coefficient.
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
        result, (symbols, _, offsets) = self._run_tuner(trees, steps=0), trees.arrays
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
        # `share` calls shard(number, thread) for each shard, and lists the results in order.
        return trees.with_values(np.concatenate(share(shard, 1 + (len(trees) - 1) // size)))

    def with_lines(self, trees: gp.Forest) -> list[gp.Tree]:
        """For each tree, the larger tree `tree * slope + intercept` that was scored."""
        result = self._run_tuner(trees, steps=0)
        lines = []
        for tree, slope, intercept in zip(trees, result.slopes, result.intercepts):
            product = gp.Tree("mul", (tree, gp.Tree("number", value=float(slope))))
            lines.append(gp.Tree("add", (product, gp.Tree("number", value=float(intercept)))))
        return lines

    def _run_tuner(self, trees: gp.Forest, steps: int) -> TuningResult:
        """Tune for `steps`, or with 0 only score. `limits` (2, nodes) bound each node's value."""
        symbols = trees.arrays[0]
        limits, exponents = trees.grammar.limits[:, symbols], self._is_power[symbols[1:]]
        # In postfix order, an exponent is the node just before its "pow".
        limits[:, :-1][:, exponents] = [[-_MAX_EXPONENT], [_MAX_EXPONENT]]
        return tune_constants(self._opcodes, trees.arrays, limits, self._rows, steps, scaled=True)


class _ByFront(RankedNSGA2):
    """NSGA-II that ranks by Pareto front and then by error. A front has at most one tree of each
    size, so it needs no crowding distance."""

    def survivors(self, fitness: np.ndarray, n: int) -> np.ndarray:
        """The positions of the `n` best trees, best first. Viewing a tree's two criteria as one
        complex number lets `np.unique` find repeats quickly."""
        distinct = np.unique(np.ascontiguousarray(fitness).view(complex), return_index=True)[1]
        fronts = np.full(len(fitness), len(fitness))  # Repeats come last.
        fronts[distinct] = gp.fronts(fitness[distinct])
        return np.lexsort((-fitness[:, 0], fronts))[:n]


def search(
    table: ScaledTable, train: np.ndarray, options: SymbolicOptions, run: Run, rng: Generator
) -> tuple[list[gp.Tree], dict[str, np.ndarray]]:
    """Search for formulas that fit the `train` rows of `table`, and show no pole in its box.

    Returns the Pareto front of trees, each with its slope and intercept; and a history of each
    generation's RMSE, in the user's units.
    """
    rows, box = table.rows(train), table.box

    def make_fitness(n_rows: int, left_out: Sequence[str]) -> FormulaFitness:
        functions = [name for name in dict.fromkeys(options.functions) if name not in left_out]
        language = grammar(len(box), functions, min(options.max_size, _MAX_NODES))
        return FormulaFitness(language, _sample_rows(rows, n_rows, box, rng))

    # `deadline()` is true once time is up, or the user's callback in `run.step` asks to stop.
    deadline, n_runs = run.until(_TIME), math.ceil(options.effort * _RUNS)
    full_fitness = make_fitness(MORE_ROWS, ())
    # `n_runs` was rounded up, so the runs are shortened to keep the work in proportion to effort.
    generations = math.ceil(_GENERATIONS * options.effort * _RUNS / n_runs)
    # `known` holds the best trees of all runs so far.
    known, history = gp.Forest(full_fitness.grammar, []), defaultdict[str, list[float]](list)
    run.begin("formulas", n_runs * generations)
    for turn in range(n_runs):
        # A run starts afresh unless it is the fifth of its round, or the last of all.
        if (left_out := _LEFT_OUT[turn % len(_LEFT_OUT)]) and turn < n_runs - 1:
            fitness = make_fitness(_FEW_ROWS, left_out)
            evolution = _start_evolution(fitness, gp.Forest(fitness.grammar, []), rng)
        else:
            fitness, evolution = full_fitness, _start_evolution(full_fitness, known, rng)
        for _ in range(generations):
            # `best` is minus the logarithm of the unexplained share of the variance.
            best = max(evolution.tell(fitness(evolution.ask())).best[0], 0)
            history["run"].append(turn)
            history["loss"].append(table.unit * math.sqrt(fitness.variance * math.exp(-best)))
            if run.step(history["loss"][-1]) or deadline():
                break
            if _is_exact(best) and evolution.stagnation >= _AFTER_EXACT:
                break
        # The archive has the run's Pareto front. It joins the known trees, and the best are kept.
        found = gp.Forest(full_fitness.grammar, evolution.archive.trees)
        known = full_fitness.tune(gp.Forest.join([known, found]))
        scores = full_fitness(known)
        known = known.take(_ByFront().survivors(scores, _POPULATION // 4))
        if deadline() or _is_exact(scores[:, 0].max()):
            break
    run.cut_short |= deadline()
    front = known.take(gp.non_dominated(full_fitness(known)))
    return full_fitness.with_lines(front), {name: np.array(v) for name, v in history.items()}


def _is_exact(score: float) -> bool:
    """Whether a score on the first criterion means an error within a factor e of `EXACT`."""
    return score > -math.log(EXACT) - 1


def _sample_rows(rows: TuningRows, count: int, box: np.ndarray, rng: Generator) -> TuningRows:
    """`count` random rows, and then some random corners of the box as rows without weight."""
    chosen = rng.permutation(len(rows.y))[:count]
    corners = np.take_along_axis(box, rng.integers(2, size=(len(box), _CORNERS)), axis=1)
    y, weights = (np.pad(part[chosen], (0, _CORNERS)) for part in (rows.y, rows.roots**2))
    return TuningRows.of(np.hstack([rows.columns[:, chosen], corners]), y, weights)


def _start_evolution(fitness: FormulaFitness, known: gp.Forest, rng: Generator) -> gp.Evolution:
    """An evolution whose first population is the best of some random trees and the `known` trees.
    Each of its mutations ends by tuning the child."""
    trees = gp.ramped_half_and_half(fitness.grammar, _POPULATION, rng, depth=3)
    trees = fitness.tune(gp.Forest.join([known, trees]))

    mutations: list[Callable[[gp.Forest, Generator], gp.Forest]] = [
        gp.PointMutation(),
        gp.SubtreeMutation(depth=2),
        gp.insertion_mutation,
        gp.Chain(gp.insertion_mutation, gp.insertion_mutation),
    ]
    selection = _ByFront(_TOURNAMENT)
    return gp.Evolution(
        trees.take(selection.survivors(fitness(trees), _POPULATION)),
        selection,
        gp.subtree_crossover,
        [gp.Chain(mutate, fitness.tune) for mutate in mutations],
        crossover_rate=_CROSSOVER_RATE,
        random_state=rng,
    )
