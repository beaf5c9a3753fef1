"""Typed-tree genetic programming. Operators are plain functions of whole populations.

A `Grammar` says which trees exist, a `Forest` holds many, and `Evolution` breeds them with:

    select(fitness, n, rng)            n positions in `fitness`, where higher is better
    crossover(mothers, fathers, rng)   a Forest with one child for each couple
    mutate(trees, rng)                 a Forest with one child for each tree

`fitness` is (trees,), or (trees, criteria) for a selection that is marked with `all_criteria`.
`rng` is always a `numpy.random.Generator`, and an operator's only source of randomness.
`evoens.gp.strategies` draws trees for Hypothesis's tests, and `evoens.symbolic` evaluates formulas.
"""

from evoens.gp.adaptation import SelfAdjusting, SuccessRates
from evoens.gp.checking import check_operator, time_operator
from evoens.gp.engine import Evolution, Generation, Recipe
from evoens.gp.forest import Forest, Memo, Tree
from evoens.gp.grammar import Constant, Grammar
from evoens.gp.selection import (
    NSGA2,
    Archive,
    Tournament,
    all_criteria,
    crowding,
    fronts,
    lexicase,
    non_dominated,
    proportional,
    vega,
)
from evoens.gp.text import parse, to_text
from evoens.gp.variation import (
    Chain,
    PointMutation,
    SubtreeMutation,
    insertion_mutation,
    one_point_crossover,
    per_tree,
    ramped_half_and_half,
    subtree_crossover,
)

__all__ = [
    "NSGA2",
    "Archive",
    "Chain",
    "Constant",
    "Evolution",
    "Forest",
    "Generation",
    "Grammar",
    "Memo",
    "PointMutation",
    "Recipe",
    "SelfAdjusting",
    "SubtreeMutation",
    "SuccessRates",
    "Tournament",
    "Tree",
    "all_criteria",
    "check_operator",
    "crowding",
    "fronts",
    "insertion_mutation",
    "lexicase",
    "non_dominated",
    "one_point_crossover",
    "parse",
    "per_tree",
    "proportional",
    "ramped_half_and_half",
    "subtree_crossover",
    "time_operator",
    "to_text",
    "vega",
]
