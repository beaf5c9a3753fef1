"""The search: evolve a front of gain against size, confirm its best, take that out, and go on."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.features.fitness import Fitness

_POPULATION = 150
_RANDOM_SHARE = (
    0.35  # Of a round's trees are random: no tree hints at a pair that acts only jointly.
)
_LATER_ROUNDS = 0.6  # Of the first round's trees, since they start from its population.
_MAX_FEATURES, _MAX_ROUNDS = 5, 7
_NODE_COST = 0.06  # Of a feature's gain. A larger one is harder to read, and has had more luck.
_SIGNIFICANT = 3.0  # In standard errors. Noise gives that to a front about once in 200 tables.
_MIN_GAIN = 0.002  # Of the squared residuals: less is not worth a further member.
_BESIDE_BEST = 0.25  # Of the best feature's gain: a weaker one adds more noise than it removes.


class Found(NamedTuple):
    """A feature, and the share of the squared residuals that it removes on unseen rows."""

    tree: gp.Tree
    gain: float


def search(
    fitness: Fitness,
    grammar: gp.Grammar,
    n_trees: int,
    rng: Generator,
    expired: Callable[[], bool],
) -> list[Found]:
    """The features that rounds of about `n_trees` find, until one finds nothing."""
    found: list[Found] = []
    columns = [name for name in grammar.root if not grammar.arity[grammar.codes[name]]]
    known = gp.Forest(grammar, map(gp.Tree, columns))
    for turn in range(_MAX_ROUNDS):
        if expired() or len(found) == _MAX_FEATURES:
            break
        budget = round(n_trees * (_LATER_ROUNDS if turn else 1))
        front, known = evolved(fitness, known, budget, rng, expired)
        verdicts = fitness.verdicts(front)
        merits = np.array([z * (z > _SIGNIFICANT and gain > _least(found)) for z, gain in verdicts])
        if not merits.any():
            break
        best = int(np.argmax(merits * (1 - _NODE_COST) ** front.sizes))
        fitness.absorb(front.take(best))
        # What a lone column explains is the pool's to learn, and no larger tree's to claim.
        if front[best].children and front[best] not in [one.tree for one in found]:
            found.append(Found(front[best], verdicts[best].gain))
    return [one for one in found if one.gain > _least(found)]


def _least(found: list[Found]) -> float:
    """The gain that a feature needs beside these."""
    return max([_MIN_GAIN, *(_BESIDE_BEST * one.gain for one in found)])


def evolved(
    fitness: Fitness, known: gp.Forest, n_trees: int, rng: Generator, expired: Callable[[], bool]
) -> tuple[gp.Forest, gp.Forest]:
    """The Pareto front of gain and size, and the last population, after about `n_trees`."""
    gains = gp.Memo(fitness)

    def criteria(trees: gp.Forest) -> np.ndarray:
        return np.column_stack([gains(trees), -trees.sizes])

    random = gp.ramped_half_and_half(known.grammar, round(_RANDOM_SHARE * n_trees), rng, depth=2)
    trees, selection = gp.Forest.join([known, random]), gp.NSGA2()
    mutations: dict[str, Callable[[gp.Forest, Generator], gp.Forest]] = {
        "point": gp.PointMutation(),
        "subtree": gp.SubtreeMutation(depth=1),
        "nudge": nudge,
    }
    evolution = gp.Evolution(
        trees.take(selection.survivors(criteria(trees), _POPULATION)),
        selection,
        gp.subtree_crossover,
        mutations,
        crossover_rate=0.4,
        self_adjusting=gp.SuccessRates(1, 1, len(mutations)),
        random_state=rng,
    )
    generations = max(round((1 - _RANDOM_SHARE) * n_trees / _POPULATION), 1)
    evolution.run(criteria, generations, callback=lambda _: expired())
    archive = evolution.archive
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
