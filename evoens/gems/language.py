"""The AVG/FACT language, with any non-linear nodes that the user adds."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evoens import gp
from evoens.gems import kernels
from evoens.model.mix import BUILT_IN_NODES, Mix, Node, Step, named_nodes
from evoens.parameters import refuse

MAX_MEMBERS = 2000  # The metrics keep a (members, members) matrix; more are probably rows.
_CORE = ("avg", "*", "factor")  # In the order of the kernels' codes.


class Language:
    """Trees over named members. `avg` is the mean of two children, `*` scales one by [0, 1].

    `nodes` maps further names to functions of their children's predictions. The `sizes` of a
    tree's members may sum to `max_size`.
    """

    def __init__(
        self,
        members: Sequence[str],
        nodes: Mapping[str, Node] | None = None,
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
        for name in members:  # A member may well be called "avg".
            while name in taken:
                name += "'"
            leaves.append(name)
            taken.add(name)
        # `*` takes a factor and a subtree that is not itself scaled.
        whole = {"avg", *self.nodes, *leaves}
        child = whole | {"*"}
        symbols: dict[str, Any] = dict(
            zip(_CORE, ([child, child], [{"factor"}, whole], gp.Constant()))
        )
        symbols |= {name: [child] * arity(function) for name, function in self.nodes.items()}
        self._first_member = len(symbols)
        self.grammar = gp.Grammar(symbols | dict.fromkeys(leaves, ()), child, max_size=511)

    def fits(self, used: np.ndarray) -> np.ndarray:
        """Whether the members marked in `used` (..., members) keep within the size."""
        return used @ self._sizes <= self._max_size

    def singles(self) -> gp.Forest:
        """Each member as a tree of its own."""
        return gp.Forest(self.grammar, map(gp.Tree, self.grammar.names[self._first_member :]))

    def weights(self, trees: gp.Forest) -> np.ndarray:
        """(trees, members). A tree with a non-linear node, or all factors 0, gets zeros."""
        return self._collapsed(trees.arrays, self.n_members)

    def mix(self, tree: gp.Tree) -> Mix:
        """The tree as plain data. Each non-linear node adds a member, innermost first."""
        steps: list[Step] = []

        def collapse(runs: list[list[tuple[int, float]]]) -> np.ndarray:
            symbols, values = zip(*(node for run in runs for node in run))
            offsets = np.cumsum([0, *map(len, runs)], dtype=np.int64)
            arrays = np.array(symbols, np.int32), np.array(values, np.float64), offsets
            for array in arrays:
                array.flags.writeable = False
            return self._collapsed(arrays, self.n_members + len(steps))

        def postfix(node: gp.Tree, runs: list[list[tuple[int, float]]]) -> list[tuple[int, float]]:
            if node.name in self.nodes:
                steps.append(Step(node.name, collapse(runs)))
                return [(self._first_member + self.n_members + len(steps) - 1, 0.0)]
            own = self.grammar.codes[node.name], node.value or 0.0
            return [*(entry for run in runs for entry in run), own]

        weights = collapse([tree.fold(postfix)])[0]
        own = {s.node: self.nodes[s.node] for s in steps}
        own = {name: f for name, f in own.items() if f is not BUILT_IN_NODES.get(name)}
        return Mix(weights, gp.to_text(self.grammar, tree), tuple(steps), own)

    def parse(self, expression: str) -> Mix:
        """The mix that an expression describes."""
        return self.mix(gp.parse(self.grammar, expression))

    def _collapsed(
        self, trees: tuple[np.ndarray, np.ndarray, np.ndarray], width: int
    ) -> np.ndarray:
        first, scratch = self._first_member, np.zeros((2, len(trees[0]) + 2))
        sums = np.zeros((len(trees[2]) - 1, first + width))
        kernels.collapse(*trees, first, scratch[0], scratch[1], sums)
        totals = sums[:, first:].sum(axis=1, keepdims=True)
        return sums[:, first:] / np.where(totals > 0, totals, 1.0)


def arity(function: Node) -> int:
    """The number of children that a node takes: its arguments without defaults."""
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def read_nodes(nodes: Any, classify: bool, n_outputs: int) -> dict[str, Node]:
    """The user's `nodes` by name. Each is tried once, so that it fails before any training."""
    named, rng = named_nodes(nodes), np.random.default_rng(0)
    for name, function in named.items():
        if not arity(function):
            refuse("nodes", name, "functions with one argument for each child")
        if name in _CORE or BUILT_IN_NODES.get(name, function) is not function:
            raise ValueError(f"The node name {name!r} is taken; pass nodes as a dict to rename it.")
        if function is BUILT_IN_NODES["vote"] and not classify:
            raise ValueError("The node 'vote' needs classes; for numbers, pass a median function.")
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
