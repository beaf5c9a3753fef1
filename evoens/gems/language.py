"""The grammar of the trees with which GEMS combines models, such as `(avg(ann1)(*(0.5)(ann2)))`.

A leaf is a *member*: one model's predictions. The paper's AVG node, `avg`, is the mean of two
children, and its FACT node, `*`, scales a child by a factor from 0 to 1. Both are linear, so a tree
amounts to one weight for each member. A user may add non-linear nodes, such as a vote. A `Mix` is a
tree in the form that a fitted model stores.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evoens import gp
from evoens.gems import kernels
from evoens.model.mix import BUILT_IN_NODES, Mix, NodeFunction, Step, named_nodes
from evoens.parameters import refuse

MAX_MEMBERS = 2000  # Metrics keep a (members, members) matrix. More suggest a transposed input.
_CORE = ("avg", "*", "factor")  # The first three symbols, as `kernels.collapse` expects.


class Language:
    """The trees over the `members` with these names.

    `nodes` maps the name of each non-linear node to a function of its children's predictions.
    `sizes` has each member's number of network weights, and the members of one tree may have
    `max_size` in all.
    """

    def __init__(
        self,
        members: Sequence[str],
        nodes: Mapping[str, NodeFunction] | None = None,
        sizes: np.ndarray | None = None,
        max_size: int | None = None,
    ) -> None:
        if len(members) > MAX_MEMBERS:
            raise ValueError(
                f"There are {len(members):,} members, and the limit is {MAX_MEMBERS:,}. If these "
                "are rows, transpose the array: members come first."
            )
        self.nodes, self.n_members = dict(nodes or {}), len(members)
        self._sizes = np.zeros(len(members)) if sizes is None else sizes
        self._max_size = max_size or np.inf
        leaves, taken = [], {*_CORE, *self.nodes}
        for name in members:  # A member may be called "avg" too, so make the names unique.
            while name in taken:
                name += "'"
            leaves.append(name)
            taken.add(name)
        # `*` takes a factor and a subtree that is not itself scaled. `symbols` maps each node to
        # the names that each of its children may have. The members come last, and have no children.
        unscaled = {"avg", *self.nodes, *leaves}
        child = unscaled | {"*"}
        symbols: dict = {"avg": [child, child], "*": [{"factor"}, unscaled]}
        symbols["factor"] = gp.Constant()  # A leaf that holds its own number, from 0 to 1.
        symbols |= {name: [child] * arity(function) for name, function in self.nodes.items()}
        self._first_member = len(symbols)
        # Any `child` may be the root. This `max_size` counts a tree's nodes, and not weights.
        self.grammar = gp.Grammar(symbols | dict.fromkeys(leaves, ()), child, max_size=511)

    def fits(self, used: np.ndarray) -> np.ndarray:
        """Whether the members marked in `used` (..., members) stay within `max_size` together."""
        return used @ self._sizes <= self._max_size

    def singles(self) -> gp.Forest:
        """One tree for each member, which consists of only that member."""
        return gp.Forest(self.grammar, map(gp.Tree, self.grammar.names[self._first_member :]))

    def weights(self, trees: gp.Forest) -> np.ndarray:
        """Each member's weight in each tree, as (trees, members). A row sums to 1, except that a
        tree with a non-linear node, or whose factors cancel every member, gets zeros."""
        # The kernel adds each symbol's weight to `sums`. `stack` and `factors` are scratch space,
        # with an entry for each node of all trees, and two to spare for pushes onto the stack.
        stack, factors = np.zeros((2, len(trees.arrays[0]) + 2))
        sums = np.zeros((len(trees), len(self.grammar.names)))
        kernels.collapse(*trees.arrays, self._first_member, stack, factors, sums)
        return _normalise(sums[:, self._first_member :])

    def mix(self, tree: gp.Tree) -> Mix:
        """Convert a tree to plain data. Each non-linear node becomes a `Step`, innermost first,
        whose result then counts as one more member."""
        steps: list[Step] = []

        def terms(node: gp.Tree, weight: float = 1.0) -> list[tuple[int, float]]:
            """A (member, weight) pair for each leaf or step that the node averages."""
            if node.name == "avg":
                return terms(node.children[0], weight / 2) + terms(node.children[1], weight / 2)
            if node.name == "*":
                factor, child = node.children
                return terms(child, weight * (factor.value or 0.0))
            if node.name in self.nodes:
                steps.append(Step(node.name, weights_of(node.children)))
                return [(self.n_members + len(steps) - 1, weight)]
            return [(self.grammar.codes[node.name] - self._first_member, weight)]

        def weights_of(subtrees: Sequence[gp.Tree]) -> np.ndarray:
            """Each subtree's weights, as (subtrees, members + steps so far); a row sums to 1."""
            # Sum from right to left, so as to round exactly as `kernels.collapse` does.
            pairs = [zip(*terms(subtree)[::-1]) for subtree in subtrees]
            width = self.n_members + len(steps)
            return _normalise(np.array([np.bincount(index, w, width) for index, w in pairs]))

        [weights] = weights_of([tree])
        # A mix stores the functions of the user's own nodes. Built-in nodes go by their names.
        used = {step.node: self.nodes[step.node] for step in steps}
        custom = {name: node for name, node in used.items() if node is not BUILT_IN_NODES.get(name)}
        return Mix(weights, gp.to_text(self.grammar, tree), tuple(steps), custom)

    def parse(self, expression: str) -> Mix:
        return self.mix(gp.parse(self.grammar, expression))


def _normalise(weights: np.ndarray) -> np.ndarray:
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1.0)


def arity(function: NodeFunction) -> int:
    """The number of children that a node takes: its arguments without defaults."""
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def read_nodes(nodes: Any, classify: bool, n_outputs: int) -> dict[str, NodeFunction]:
    """The user's `nodes` by name. Each is called once, so that a faulty node fails early."""
    named, rng = named_nodes(nodes), np.random.default_rng(0)
    for name, function in named.items():
        if not arity(function):
            refuse("nodes", name, "functions with one argument for each child")
        if name in _CORE or BUILT_IN_NODES.get(name, function) is not function:
            raise ValueError(f"The node name {name!r} is taken; pass nodes as a dict to rename it.")
        if function is BUILT_IN_NODES["vote"] and not classify:
            raise ValueError("The node 'vote' needs classes; for numbers, pass a median function.")
        # Try the node on made-up predictions (children, 7 rows, outputs), whose rows sum to 1.
        children = rng.dirichlet(np.ones(n_outputs), (arity(function), 7))
        try:
            shape = np.shape(function(*children))
        except Exception as error:
            raise ValueError(f"The node {name!r} failed on trial arrays: {error}") from error
        if shape != children.shape[1:]:
            raise ValueError(
                f"The node {name!r} must return the shape that each child has, (rows, outputs); "
                f"for {children.shape[1:]} it returned {shape}."
            )
    return named
