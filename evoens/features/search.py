"""The search: evolve a front of gain against size, confirm its best, take that out, and go on."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.features.fitness import Fitness
from evoens.gp.selection import RankedNSGA2
from evoens.runtime.deadline import Deadline

_POPULATION, _TOURNAMENT = 80, 8  # A short search must be greedy.
_CROSSOVER_RATE = 0.2  # Most features grow by one column at a time.
_RANDOM_SHARE = 0.35  # Of a run's trees. No tree hints at two columns that act only together.
_LATER_RUNS = 0.5  # Of the first run's trees, since they start from its population.
_MAX_ROUNDS = 5
_NODE_COST = 0.1  # Of a feature's merit. A larger one is harder to read, and has had more luck.
_SIGNIFICANT = 3.0  # In standard errors.
_MIN_GAIN = 0.002  # Of the squared residuals: less is not worth a further member.
_BESIDE_BEST = 0.25  # Of the best feature's gain: a weaker one adds more noise than it removes.


class Found(NamedTuple):
    """A feature, and the share of the squared residuals that it explains on unseen rows."""

    tree: gp.Tree
    gain: float


def search(
    fitness: Fitness, grammar: gp.Grammar, n_trees: int, rng: Generator, expired: Deadline
) -> list[Found]:
    """The features of several rounds, up to the first round that confirms none.

    A search that finds nothing at all ends after about `n_trees` trees.
    """
    columns = [name for name in grammar.root if not grammar.arity[grammar.codes[name]]]
    population = gp.Forest(grammar, map(gp.Tree, columns))
    found: list[Found] = []
    for turn in range(1 + _MAX_ROUNDS):
        budget = round(n_trees * (_LATER_RUNS if turn > 1 else 1))
        front, population = evolved(fitness, population, budget, rng.spawn(1)[0], expired)
        population = gp.Forest.join([population, front])
        if expired() or not (best := _confirmed(fitness, front, _least(found))):
            break
        if not turn:
            # Take no feature yet: a near miss would hide the real one, so evolution goes on.
            continue
        fitness = fitness.without(gp.Forest(grammar, [best.tree]))
        # A lone column is no new feature. It is only taken out of the residuals, so that no larger
        # tree gets the credit for it.
        if best.tree.children and best.tree not in [one.tree for one in found]:
            found.append(best)
    return [one for one in found if one.gain > _least(found)]


def _confirmed(fitness: Fitness, front: gp.Forest, least: float) -> Found | None:
    """The best tree for its size, of those that hold on the rows that the search never saw."""
    verdicts = fitness.verdicts(front)
    merits = np.array([z * (z > _SIGNIFICANT and gain > least) for z, gain in verdicts])
    best = int(np.argmax(merits * (1 - _NODE_COST) ** front.sizes))
    return Found(front[best], verdicts[best].gain) if merits.any() else None


def _least(found: list[Found]) -> float:
    """The gain that a feature needs beside these."""
    return max([_MIN_GAIN, *(_BESIDE_BEST * one.gain for one in found)])


def evolved(
    fitness: Fitness, known: gp.Forest, n_trees: int, rng: Generator, expired: Deadline
) -> tuple[gp.Forest, gp.Forest]:
    """One run of about `n_trees`: the Pareto front of gain and size, and the last population."""
    gains, selection = gp.Memo(fitness), RankedNSGA2(_TOURNAMENT)

    def criteria(trees: gp.Forest) -> np.ndarray:
        return np.column_stack([gains(trees), -trees.sizes])

    n_random = _POPULATION + round(_RANDOM_SHARE * n_trees)
    trees = gp.Forest.join([known, gp.ramped_half_and_half(known.grammar, n_random, rng, depth=2)])
    mutations: dict[str, Callable[[gp.Forest, Generator], gp.Forest]] = {
        "point": gp.PointMutation(),
        "subtree": gp.SubtreeMutation(depth=1),
        "insertion": gp.insertion_mutation,
        "nudge": nudge,
    }
    evolution = gp.Evolution(
        trees.take(selection.survivors(criteria(trees), _POPULATION)),
        selection,
        gp.subtree_crossover,
        mutations,
        crossover_rate=_CROSSOVER_RATE,
        self_adjusting=gp.SuccessRates(1, 1, len(mutations)),
        random_state=rng,
    )
    generations = max((n_trees - n_random) // _POPULATION, 1)
    archive = evolution.run(criteria, generations, callback=lambda _: expired()).archive
    while len(simpler := _pruned(archive.trees)) and archive.add(simpler, criteria(simpler)):
        pass
    return archive.trees, evolution.population


def _pruned(trees: gp.Forest) -> gp.Forest:
    """Every well-typed tree in which a node of one of these has given way to its child."""
    pruned = [trees.take([])]
    for tree in trees:
        for path in tree.paths():
            for child in tree.subtree(path).children:
                with suppress(ValueError):
                    pruned.append(gp.Forest(trees.grammar, [tree.with_subtree(path, child)]))
    return gp.Forest.join(pruned)


def nudge(trees: gp.Forest, rng: Generator) -> gp.Forest:
    """A mutation that moves half of the quantiles a little, mostly very little."""
    symbols, values, _ = trees.arrays
    moved = (symbols == trees.grammar.codes["quantile"]) & (rng.random(len(values)) < 0.5)
    return trees.with_values((values + moved * 0.02 * rng.standard_cauchy(len(values))).clip(0, 1))
