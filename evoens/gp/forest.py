"""Trees, populations as flat arrays, and a cache of results by tree."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from evoens.gp import kernels
from evoens.gp.grammar import Grammar

Path = tuple[int, ...]
_SHOWN_NODES = 40  # `repr` spells out a forest of up to this many nodes, to paste into a test.

Result = TypeVar("Result")


class Tree(NamedTuple):
    """A symbol's `name`, its `children`, and its `value` if it is a constant.

    A path leads to a subtree by the position of each child on the way: `()` is the root, and
    `(1, 0)` the first child of its second child.
    """

    name: str
    children: tuple["Tree", ...] = ()
    value: float | None = None

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.postfix())

    @property
    def depth(self) -> int:
        """The number of levels below the root."""
        return self.fold(lambda _, depths: 1 + max(depths, default=-1))

    def paths(self) -> list[Path]:
        """The path to every subtree, in the order of `postfix`."""
        below = [(i, *path) for i, child in enumerate(self.children) for path in child.paths()]
        return [*below, ()]

    def subtree(self, path: Sequence[int]) -> "Tree":
        """The subtree at `path`."""
        return self.children[path[0]].subtree(path[1:]) if len(path) else self

    def with_subtree(self, path: Sequence[int], subtree: "Tree") -> "Tree":
        """A tree like this one, but with `subtree` at `path`."""
        if not len(path):
            return subtree
        children = list(self.children)
        children[path[0]] = children[path[0]].with_subtree(path[1:], subtree)
        return self._replace(children=tuple(children))

    def postfix(self) -> list["Tree"]:
        """Every subtree, children before their parent."""
        nodes, pending = [], [self]
        while pending:
            nodes.append(pending.pop())
            if not isinstance(nodes[-1], Tree):
                raise ValueError(f"Expected a Tree, got {nodes[-1]!r}.")
            pending.extend(nodes[-1].children)
        return nodes[::-1]

    def fold(self, combine: Callable[["Tree", list[Result]], Result]) -> Result:
        """Evaluate from the leaves up: `combine` gets a node and its children's results."""
        results: list[Result] = []
        for node in self.postfix():
            first = len(results) - len(node.children)
            results[first:] = [combine(node, results[first:])]
        return results[0]


class Forest:
    """`trees` of one `grammar`. Every forest is well typed and within limits, and never changes.

    That is what lets the kernels skip bounds checks: trees from anywhere else are checked here.
    A forest has a length, and indexing or iterating gives each `Tree`. After crossover or mutation,
    `fallbacks` counts the offspring that were too large, and so are copies of a parent.
    """

    fallbacks = 0

    def __init__(self, grammar: Grammar, trees: Iterable[Tree]) -> None:
        symbols, values, offsets = [], [], [0]
        for tree in trees:
            for node in Tree.postfix(tree):  # Called so, it raises a ValueError for a non-Tree.
                symbols.append(_symbol(grammar, node))
                values.append(node.value or 0.0)
            offsets.append(len(symbols))
        self.grammar = grammar
        # These are (symbols, values, offsets), whose layout the property `arrays` describes.
        self._arrays = np.array(symbols, np.int32), np.array(values, float), np.array(offsets)
        self._check()

    @classmethod
    def _trusted(cls, grammar: Grammar, arrays: kernels.Trees) -> "Forest":
        """A forest of `arrays` that are known to be valid, such as a kernel's output, without any
        check. Unused room at their ends is cut off."""
        forest = cls.__new__(cls)
        symbols, values, offsets = arrays
        forest.grammar = grammar
        forest._arrays = symbols[: offsets[-1]], values[: offsets[-1]], offsets
        return forest

    @classmethod
    def _allocate(cls, n_trees: int, room: int) -> kernels.Trees:
        """Arrays into which a kernel can write `n_trees` trees of `room` nodes in all."""
        return np.empty(room, np.int32), np.empty(room), np.zeros(n_trees + 1, np.int64)

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> "Forest":
        """The trees of several `forests` of one grammar, in order."""
        grammar = forests[0].grammar
        if any(forest.grammar != grammar for forest in forests):
            raise ValueError("Forests of different grammars cannot be joined.")
        symbols, values, _ = zip(*(forest._arrays for forest in forests))
        offsets = np.concatenate([[0], *(forest.sizes for forest in forests)]).cumsum()
        return cls._trusted(grammar, (np.concatenate(symbols), np.concatenate(values), offsets))

    @property
    def arrays(self) -> kernels.Trees:
        """Read-only `(symbols, values, offsets)`, for fast fitness code.

        Tree t is the nodes `offsets[t]:offsets[t + 1]` (int64), in postfix order: a node follows
        its children, first to last, so the root is last. `symbols` (int32) holds each node's
        position in `grammar.names` and `grammar.arity`. `values` (float64) holds a constant's
        number, and 0 for any other node.
        """
        symbols, values, offsets = (array.view() for array in self._arrays)
        symbols.flags.writeable = values.flags.writeable = offsets.flags.writeable = False
        return symbols, values, offsets

    @property
    def sizes(self) -> np.ndarray:
        """The number of nodes in each tree."""
        return self._arrays[2][1:] - self._arrays[2][:-1]  # The differences of the offsets.

    def take(self, positions: int | slice | Sequence[int] | np.ndarray) -> "Forest":
        """A forest of the trees at `positions`, which may also be a slice or a mask."""
        chosen = np.array(np.arange(len(self), dtype=np.int64)[positions], ndmin=1).ravel()
        taken = self._allocate(len(chosen), self.sizes[chosen].sum())
        kernels.take(self._arrays, chosen, taken)
        return self._trusted(self.grammar, taken)

    def with_values(self, values: np.ndarray) -> "Forest":
        """The same trees with other constants: `values` has a number for each node of `arrays`."""
        symbols, current, offsets = self._arrays
        if np.shape(values) != current.shape:
            raise ValueError(f"Expected values of shape {current.shape}, got {np.shape(values)}.")
        forest = self._trusted(self.grammar, (symbols, np.array(values, np.float64), offsets))
        forest._check()
        return forest

    def __len__(self) -> int:
        return len(self._arrays[2]) - 1

    def __getitem__(self, position: int) -> Tree:
        if not isinstance(position, int | np.integer):
            raise TypeError("A Forest is indexed by one position; for several, use take.")
        symbols, values, offsets = self._arrays
        position = range(len(self))[position]  # Resolves a negative one, or raises IndexError.
        nodes, grammar = slice(offsets[position], offsets[position + 1]), self.grammar
        stack: list[Tree] = []  # Each node replaces its children, the last entries, by itself.
        for symbol, value in zip(symbols[nodes].tolist(), values[nodes].tolist()):
            name, first = grammar.names[symbol], len(stack) - grammar.arity[symbol]
            number = value if name in grammar.constants else None
            stack[first:] = [Tree(name, tuple(stack[first:]), number)]
        return stack[0]

    def __iter__(self) -> Iterator[Tree]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        if len(self._arrays[0]) <= _SHOWN_NODES:
            return f"Forest({self.grammar}, {list(self)})"
        return f"<Forest of {len(self)} trees>"

    def _with_fallbacks(self, fallbacks: int) -> "Forest":
        forest = self._trusted(self.grammar, self._arrays)
        forest.fallbacks = fallbacks
        return forest

    def _check(self) -> None:
        """Raise a ValueError if a tree breaks the grammar's types, limits or ranges."""
        grammar, (symbols, values, _) = self.grammar, self._arrays
        stack = np.empty(grammar.max_size, np.int64)
        # The kernel gives the kind of the first fault, its node, and the place that node fills.
        fault, node, slot = kernels.find_fault(grammar.tables, self._arrays, stack)
        if fault == kernels.SOUND:
            return
        name, (low, high) = grammar.names[symbols[node]], grammar.limits[:, symbols[node]]
        raise ValueError(
            {
                kernels.TOO_LARGE: f"A tree has more than max_size={grammar.max_size} nodes.",
                kernels.TOO_DEEP: f"A tree is deeper than max_depth={grammar.max_depth}.",
                kernels.MISPLACED: f"{name!r} cannot be {grammar.slot_names[slot]}.",
                kernels.OUT_OF_RANGE: f"{name!r} must be in [{low}, {high}]; got {values[node]}.",
            }[fault]
        )


def _symbol(grammar: Grammar, node: Tree) -> int:
    """The node's code in the grammar. A wrong name, arity or value raises a ValueError."""
    if node.name not in grammar.codes:
        raise ValueError(f"{node.name!r} is not a symbol of the grammar.")
    code = grammar.codes[node.name]
    if len(node.children) != (arity := grammar.arity[code]):
        raise ValueError(f"{node.name!r} takes {arity} children; got {len(node.children)}.")
    if (node.value is None) == (node.name in grammar.constants):
        raise ValueError(f"{node.name!r} {'needs a' if node.value is None else 'takes no'} value.")
    return code


class Memo(Generic[Result]):
    """A cache around `evaluate`, which gives one result for each tree of a forest.

    `evaluate` never sees a tree twice. `asked` counts all trees, and `evaluated` counts the trees
    that reached `evaluate`. Results are kept for ever, so a tree's result must not depend on chance
    or on the other trees.
    """

    def __init__(self, evaluate: Callable[[Forest], Iterable[Result]]) -> None:
        self.evaluated = self.asked = 0
        self._evaluate = evaluate
        self._known: dict[Grammar, dict[bytes, Result]] = {}

    def __call__(self, trees: Forest) -> list[Result]:
        """The result for each of `trees`."""
        known, keys = self._known.setdefault(trees.grammar, {}), _keys(trees)
        # One position for each distinct tree that has no result yet.
        new = {key: position for position, key in enumerate(keys) if key not in known}
        if new:
            results = list(self._evaluate(trees.take(list(new.values()))))
            if len(results) != len(new):
                raise ValueError(f"Expected results for {len(new)} trees, got {len(results)}.")
            known.update(zip(new, results))
        self.evaluated += len(new)
        self.asked += len(keys)
        return [known[key] for key in keys]


def _keys(trees: Forest) -> list[bytes]:
    """Bytes for each tree, which are equal only for equal trees."""
    symbols, values, offsets = trees.arrays
    nodes = np.column_stack([symbols, values])
    return [nodes[start:stop].tobytes() for start, stop in pairwise(offsets.tolist())]
