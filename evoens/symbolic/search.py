"""The search for formulas: short runs of NSGA-II on error and size, which tune every child.

Most runs start afresh, on few rows and with some of the functions. The last of each round starts
from what they found, and sees more rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.gp.selection import RankedNSGA2
from evoens.options import SymbolicOptions
from evoens.runtime.run import Run
from evoens.symbolic.fitness import EXACT, Fitness, grammar
from evoens.symbolic.tuning import Rows

# Nested waves and exponentials imitate any curve, and crowd out a law that has none.
_LEFT_OUT = (("sin", "cos", "exp", "log"), ("sin", "cos"), ("exp", "log"), ("sin", "cos"), ())
"""The functions that each run of a round does without."""
_RUNS = 10  # At an effort of 1.
_POPULATION, _GENERATIONS = 200, 110  # Of a run. Longer ones find less than further ones would.
_FEW_ROWS, _MORE_ROWS = 96, 736
_CORNERS = 32  # Of the variables' box. Without weight, they still show most poles.
_AFTER_EXACT = 12  # Generations without progress, in which an exact formula may still shrink.
_MAX_NODES = 40  # Of a tree. With its coefficients, it is written much longer.
_TOURNAMENT = 3
_CROSSOVER_RATE = 0.5
_PRODUCTS, _FACTORS = 50, 5  # Products of powers that a run starts with, and their most factors.
_TIME = 0.88  # Of `max_time`.


class _ByFront(RankedNSGA2):
    """A front has one tree of each size at most, so it needs no crowding distance."""

    def survivors(self, fitness: np.ndarray, n: int) -> np.ndarray:
        distinct = np.unique(np.ascontiguousarray(fitness).view(complex), return_index=True)[1]
        fronts = np.full(len(fitness), len(fitness))  # Repeats come last.
        fronts[distinct] = gp.fronts(fitness[distinct])
        return np.lexsort((-fitness[:, 0], fronts))[:n]


def search(
    rows: Rows, box: np.ndarray, unit: float, options: SymbolicOptions, run: Run, rng: Generator
) -> tuple[list[gp.Tree], dict[str, np.ndarray]]:
    """The front of trees, each with its slope and intercept; and each generation's RMSE, in the
    `unit` of y. `box` (variables, 2) has the ranges on which formulas must be finite."""

    def judging(n_rows: int, left_out: Sequence[str]) -> Fitness:
        functions = [name for name in dict.fromkeys(options.functions) if name not in left_out]
        language = grammar(len(box), functions, min(options.max_size, _MAX_NODES))
        return Fitness(language, _some(rows, n_rows, box, rng))

    deadline, whole, n_runs = (
        run.until(_TIME),
        judging(_MORE_ROWS, ()),
        math.ceil(options.effort * _RUNS),
    )
    generations = math.ceil(_GENERATIONS * options.effort * _RUNS / n_runs)
    known, history = gp.Forest(whole.grammar, []), defaultdict[str, list[float]](list)
    run.begin("formulas", n_runs * generations)
    for turn in range(n_runs):
        if (left_out := _LEFT_OUT[turn % len(_LEFT_OUT)]) and turn < n_runs - 1:
            fitness = judging(_FEW_ROWS, left_out)
            evolution = _evolution(fitness, gp.Forest(fitness.grammar, []), rng)
        else:
            fitness, evolution = whole, _evolution(whole, known, rng)
        for _ in range(generations):
            best = max(evolution.tell(fitness(evolution.ask())).best[0], 0)
            history["run"].append(turn)
            history["loss"].append(unit * math.sqrt(fitness.variance * math.exp(-best)))
            if run.step(history["loss"][-1]) or deadline():
                break
            if _is_exact(best) and evolution.stagnation >= _AFTER_EXACT:
                break
        known = whole.tune(
            gp.Forest.join([known, gp.Forest(whole.grammar, evolution.archive.trees)])
        )
        scores = whole(known)
        known = known.take(_ByFront().survivors(scores, _POPULATION // 4))
        if deadline() or _is_exact(scores[:, 0].max()):
            break
    run.cut_short |= deadline()
    front = known.take(gp.non_dominated(whole(known)))
    return whole.with_lines(front), {name: np.array(values) for name, values in history.items()}


def _is_exact(score: float) -> bool:
    return score > -math.log(EXACT) - 1


def _some(rows: Rows, count: int, box: np.ndarray, rng: Generator) -> Rows:
    """That many of the rows, and then some corners of the box."""
    chosen = rng.permutation(len(rows.y))[:count]
    corners = np.take_along_axis(box, rng.integers(2, size=(len(box), _CORNERS)), axis=1)
    y, weights = (np.pad(own[chosen], (0, _CORNERS)) for own in (rows.y, rows.roots**2))
    return Rows.of(np.hstack([rows.columns[:, chosen], corners]), y, weights)


def _evolution(fitness: Fitness, known: gp.Forest, rng: Generator) -> gp.Evolution:
    """From random trees and the `known` ones."""
    products = _products(fitness.grammar, rng)
    trees = gp.ramped_half_and_half(fitness.grammar, _POPULATION, rng, depth=3)
    trees = fitness.tune(gp.Forest.join([known, products, trees]))

    def graft(trees: gp.Forest, rng: Generator) -> gp.Forest:
        donors = products.take(rng.integers(len(products), size=len(trees)))
        return gp.subtree_crossover(trees, donors, rng)

    mutations: list[Callable[[gp.Forest, Generator], gp.Forest]] = [
        gp.PointMutation(),
        gp.SubtreeMutation(depth=2),
        gp.insertion_mutation,
        gp.Chain(gp.insertion_mutation, gp.insertion_mutation),
        graft,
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


def _products(grammar: gp.Grammar, rng: Generator) -> gp.Forest:
    """Products of variables and of their powers, of which most laws are made."""
    names = [name for name in grammar.constants if name != "number"]
    most = min(_FACTORS, len(names), (grammar.max_size + 1) // 4) if "mul" in grammar.codes else 1

    def factor(name: str) -> gp.Tree:
        leaf = gp.Tree(name, value=1.0)
        if "pow" not in grammar.codes or grammar.max_size < 3 or rng.random() < 0.2:
            return leaf
        return gp.Tree("pow", (leaf, gp.Tree("number", value=rng.normal(0, 0.5))))

    counts = rng.integers(1, max(most, 1) + 1, _PRODUCTS)
    chosen = (map(factor, rng.choice(names, count, replace=False).tolist()) for count in counts)
    return gp.Forest(grammar, [reduce(lambda *pair: gp.Tree("mul", pair), own) for own in chosen])
