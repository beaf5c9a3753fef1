"""Making and changing trees: `crossover(mothers, fathers, rng)` and `mutate(trees, rng)`.

The compiled `kernels` do the work. They take a grammar as its `tables`, and a forest as its flat
`_arrays`: each node's symbol, each node's value, and the offset at which each tree begins.
`Forest._trusted` wraps such arrays without checking them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from numpy.random import Generator

from evoens.gp import kernels
from evoens.gp.forest import Forest, Tree
from evoens.gp.grammar import Grammar
from evoens.parameters import callables, generator, number, whole


def ramped_half_and_half(grammar: Grammar, n: int, rng: Generator, depth: int = 6) -> Forest:
    """`n` trees of `grammar`, drawn by `rng`.

    They aim evenly at depths 1 to `depth`. Above that depth, half of the trees branch at every node
    (they are *full*), and the others at half of the nodes.
    """
    turns = np.arange(whole("n", n, 0), dtype=np.int64)
    # The aims are 1, 1, 2, 2, ... in a cycle, or 0 if `depth` is 0. Even turns grow full trees.
    aims = np.minimum(1 + turns // 2 % max(depth, 1), whole("depth", depth, 0))
    return _breed(kernels.create, grammar, n, rng, aims, turns % 2 == 0)


def subtree_crossover(mothers: Forest, fathers: Forest, rng: Generator) -> Forest:
    """Replace a subtree of each of `mothers` by one that fits there from her match in `fathers`.

    `rng` draws both. If none fits, the child is the mother.
    """
    return _cross(mothers, fathers, aligned=False, rng=rng)


def one_point_crossover(mothers: Forest, fathers: Forest, rng: Generator) -> Forest:
    """Give each of `mothers` the subtree that her match in `fathers` has in the same place.

    `rng` draws the place, inside the region where the two have the same shape.
    """
    return _cross(mothers, fathers, aligned=True, rng=rng)


@dataclass(frozen=True)
class PointMutation:
    """Change single nodes: each with probability `rate`, or on average `changes` per tree.

    With neither, `changes` is 1. With both, their chances add up.
    """

    rate: float | None = None
    changes: float | None = None

    def __post_init__(self) -> None:
        number("rate", self.rate or 0, 0, 1)
        number("changes", self.changes or 0, 0)

    def __call__(self, trees: Forest, rng: Generator) -> Forest:
        """A child of each of `trees`, in its shape. `rng` draws the changes."""
        changes = float(self.rate is None if self.changes is None else self.changes)
        symbols, values, offsets = trees._arrays
        arrays = symbols.copy(), values.copy(), offsets  # The kernel changes them in place.
        rate = float(self.rate or 0)
        kernels.point_mutation(trees.grammar.tables, arrays, rate, changes, _seed(rng))
        return Forest._trusted(trees.grammar, arrays)


@dataclass(frozen=True)
class SubtreeMutation:
    """In a share `rate` of the trees, replace a random subtree by a new one aimed at `depth`."""

    rate: float = 1.0
    depth: int = 2

    def __post_init__(self) -> None:
        number("rate", self.rate, 0, 1)
        whole("depth", self.depth, 0)

    def __call__(self, trees: Forest, rng: Generator) -> Forest:
        """A child of each of `trees`. `rng` draws the places and the new subtrees."""
        given = trees._arrays, float(self.rate), int(self.depth)
        return _breed(kernels.subtree_mutation, trees.grammar, len(trees), rng, *given)


def insertion_mutation(trees: Forest, rng: Generator) -> Forest:
    """Put a new node above one node of each of `trees`, so that `a` becomes, say, `a * b`.

    `rng` draws the place, which is the root half of the time. If nothing fits, the tree stays.
    """
    return _breed(kernels.insertion, trees.grammar, len(trees), rng, trees._arrays)


class Chain:
    """One mutation that applies each of `mutations` in turn."""

    def __init__(self, *mutations: Callable[[Forest, Generator], Forest]) -> None:
        self.mutations = callables("mutations", mutations)

    def __call__(self, trees: Forest, rng: Generator) -> Forest:
        """A child of each of `trees`. Every mutation draws from `rng`."""
        fallbacks = 0
        for mutate in self.mutations:
            trees = apply(mutate, trees, rng)
            fallbacks += trees.fallbacks
        return trees._with_fallbacks(fallbacks)

    def __repr__(self) -> str:
        return " then ".join(map(operator_name, self.mutations))


def per_tree(operator: Callable[..., Tree]) -> Callable[..., Forest]:
    """Lift `operator(tree, rng)` or `operator(mother, father, rng)` to whole forests.

    A child beyond the grammar's size or depth is replaced by its first parent, and counted in the
    result's `fallbacks`. Any other break of the grammar is an error.
    """

    @wraps(operator)
    def lifted(*arguments: Any) -> Forest:
        *parents, rng = arguments
        grammar, children, fallbacks = parents[0].grammar, [], 0
        for trees in zip(*parents):
            child = operator(*trees, rng)
            oversized = _oversized(grammar, child)
            children.append(trees[0] if oversized else child)
            fallbacks += oversized
        return Forest(grammar, children)._with_fallbacks(fallbacks)

    return lifted


def _oversized(grammar: Grammar, tree: Tree) -> bool:
    """Whether the tree has too many nodes or levels. Few nodes cannot make too many levels."""
    size = len(Tree.postfix(tree))  # This also refuses what is not a tree.
    return size > grammar.max_size or (size > grammar.max_depth and tree.depth > grammar.max_depth)


def _cross(mothers: Forest, fathers: Forest, aligned: bool, rng: Generator) -> Forest:
    if len(mothers) != len(fathers) or mothers.grammar != fathers.grammar:
        raise ValueError("Crossover needs as many fathers as mothers, all of one grammar.")
    given = mothers._arrays, fathers._arrays, aligned
    return _breed(kernels.crossover, mothers.grammar, len(mothers), rng, *given)


def _breed(
    kernel: Callable[..., None], grammar: Grammar, n_trees: int, rng: Generator, *given: object
) -> Forest:
    """Run a kernel that writes `n_trees` new trees, with the arguments `given`."""
    children = Forest._allocate(n_trees, n_trees * grammar.max_size)
    scratch = np.empty((3, grammar.max_size), np.int64)  # The kernel's three work arrays.
    kernel(grammar.tables, *given, _seed(rng), scratch, children)
    return Forest._trusted(grammar, children)


def _seed(rng: Generator) -> np.ndarray:
    """The state for the kernels' random generator, drawn from `rng`."""
    return generator(rng).bit_generator.random_raw(1)


def operator_name(operator: Callable[..., object] | None) -> str:
    return "none" if operator is None else getattr(operator, "__name__", None) or repr(operator)


def apply(operator: Callable[..., Forest], *arguments: Any) -> Forest:
    """Call `operator(*parents, rng)`, and check that it returns one child for each parent, in the
    parents' grammar. Any error message names the operator."""
    mothers, *others = arguments
    try:
        # Reset `fallbacks`, or an operator that returns its parents would report their count.
        children = operator(mothers._with_fallbacks(0), *others)
    except Exception as error:
        hint = ""
        if isinstance(error, AttributeError) and isinstance(error.obj, Forest):
            hint = " If it works on one tree at a time, decorate it with gp.per_tree."
        raise ValueError(f"The operator {operator_name(operator)} failed: {error}{hint}") from error
    sound = isinstance(children, Forest) and children.grammar == mothers.grammar
    if not sound or len(children) != len(mothers):
        raise ValueError(
            f"The operator {operator_name(operator)} must return a Forest of {len(mothers)} trees "
            f"in its parents' grammar; got {children!r}."
        )
    return children
