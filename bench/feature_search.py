"""Does evolution find better features than simpler searches do? This benchmark puts random trees,
and all pairs of columns, in the place of `features.evolve_front`, and keeps the fitness."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.features import fitted
from bench.planted import PLANTED, is_found, planted_table
from bench.report import compile_kernels, geometric_mean, show, timed
from evoens import GEMSRegressor, gp
from evoens.gems import features

# The tables that the defaults were chosen on, and on which some search finds a feature.
TABLES = ("california", "flights", "diamonds", "adult", "phone_churn", "inspections", "hpc_jobs")
# Random trees need no breeding, so this many fit in the time of an evolved tree.
_RANDOM_TREES = 1.3


def _front(fitness: Any, trees: gp.Forest) -> tuple[gp.Forest, gp.Forest]:
    front = gp.Archive(trees, np.column_stack([fitness(trees), -trees.sizes])).trees
    return front, front


def random_trees(fitness: Any, known: gp.Forest, n_trees: int, rng: Any, _: Any) -> tuple:
    """A stand-in for `features.evolve_front` that scores random trees."""
    drawn = gp.ramped_half_and_half(known.grammar, round(_RANDOM_TREES * n_trees), rng, depth=3)
    return _front(fitness, gp.Forest.join([known, drawn]))


def all_pairs(fitness: Any, known: gp.Forest, *_: Any) -> tuple:
    """A stand-in for `features.evolve_front` that scores every node over one or two columns."""
    grammar = known.grammar
    leaves = {name for name, slots in grammar.symbols.items() if slots == []}
    trees = [
        gp.Tree(name, tuple(map(gp.Tree, children)))
        for name in grammar.root
        for slots in [grammar.symbols[name]]
        if isinstance(slots, list)
        for children in product(*(sorted(leaves.intersection(slot)) for slot in slots))
    ]
    return _front(fitness, gp.Forest(grammar, trees))


@contextmanager
def searching_by(strategy: Callable[..., tuple]) -> Iterator[list[float]]:
    """Make GEMS search by this strategy. Yields a list that collects the seconds of each call."""
    seconds: list[float] = []

    def watched(*arguments: Any) -> tuple:
        taken, result = timed(strategy, *arguments)
        seconds.append(taken)
        return result

    with patch.object(features, "evolve_front", watched):
        yield seconds


def run(quick: bool) -> None:
    compile_kernels()
    seeds, tables = range(1 if quick else 4), TABLES[: 1 if quick else None]
    base = [fitted(name, evolve_features=False, time=False)[1] for name in tables]
    columns = {}
    for label, strategy in (
        ("evolution", features.evolve_front),
        ("random", random_trees),
        ("pairs", all_pairs),
    ):
        with searching_by(strategy) as seconds:
            losses = np.divide([fitted(name, time=False)[1] for name in tables], base).tolist()
            found = [
                sum(
                    is_found(name, GEMSRegressor(random_state=0).fit(X, y), X)
                    for X, y in (planted_table(name, 100 + seed) for seed in seeds)
                )
                for name in PLANTED
            ]
        columns[label] = [*losses, geometric_mean(losses), *found, sum(found), np.mean(seconds)]
    names = [*tables, "geometric mean", *PLANTED, "found in all", "seconds of a run"]
    title = f"Loss over that without features; and planted features found in {len(seeds)} tables"
    show(title, ["", *columns], zip(names, *columns.values()))
