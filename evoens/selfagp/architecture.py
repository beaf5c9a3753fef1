"""Network architectures, and the trees that describe them for genetic programming.

A leaf is an input column such as `x3`, or one neuron, named by its activation. `+` puts two parts
side by side, and `<` puts one after the other. So `(x0 + x1) < (tanh + tanh) < relu` reads two
columns, through a layer of two tanh neurons and then a layer of one rectifier.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

from evoens import gp
from evoens.nn.activations import NAMES
from evoens.nn.network import Hidden

# Networks are kept small: a training step's cost grows with the square of the number of weights,
# and a search trains hundreds of networks.
MAX_LAYERS = 5
MAX_WIDTH = 10
MAX_COLUMNS = 64  # `evaluator.py` offers the search at most this many columns, the best ones.


class Architecture(NamedTuple):
    """The columns that a network reads, and its hidden layers.

    `hidden` names each neuron's activation, layer by layer, as in (("tanh", "tanh"), ("relu",)).
    """

    columns: tuple[int, ...]
    hidden: Hidden

    @classmethod
    def of(cls, columns: Iterable[int], layers: Iterable[Sequence[str]]) -> "Architecture":
        """An architecture that is cut to `MAX_LAYERS` and `MAX_WIDTH`. Columns and neurons are
        sorted, so that equal networks compare equal."""
        hidden = [tuple(sorted(layer[:MAX_WIDTH])) for layer in layers if len(layer)]
        return cls(tuple(sorted(set(columns))), tuple(hidden[:MAX_LAYERS]))

    @property
    def seed(self) -> int:
        """A hash of the architecture, so its network does not depend on when or where it trains."""
        return zlib.crc32(repr(self).encode())


class Blueprints:
    """The `grammar` of trees for a table of `n_columns` columns, and the translation between a tree
    and its `Architecture`: `decode` and `encode`."""

    def __init__(self, n_columns: int) -> None:
        self.columns = tuple(range(n_columns))
        self._inputs = {f"x{column}": column for column in self.columns}
        # Each child of a function may be anything. Activations (`NAMES`) and columns are leaves.
        anything = {"+", "<", *NAMES, *self._inputs}
        functions = dict.fromkeys("+<", (anything, anything))
        self.grammar = gp.Grammar(functions | dict.fromkeys([*NAMES, *self._inputs], ()))
        # The same parents are decoded many times, and decoding holds the GIL.
        self._cached_decode = lru_cache(1024)(self._decode)

    def decode(self, tree: gp.Tree) -> Architecture:
        """The architecture that a tree describes.

        Both functions unite their children's columns; a tree without any reads every column.
        `+` merges layers of equal depth, and `<` puts the second child's after the first's.
        """
        return self._cached_decode(tree)

    def _decode(self, tree: gp.Tree) -> Architecture:
        def combine(node: gp.Tree, parts: list[Architecture]) -> Architecture:
            if node.name in self._inputs:
                return Architecture((self._inputs[node.name],), ())
            if not parts:  # Any other leaf is one neuron.
                return Architecture((), ((node.name,),))
            left, right = parts
            layers = left.hidden + right.hidden
            if node.name == "+":
                side_by_side = zip_longest(left.hidden, right.hidden, fillvalue=())
                layers = tuple(a + b for a, b in side_by_side)
            return Architecture(left.columns + right.columns, layers)

        columns, layers = tree.fold(combine)  # From the leaves up; `parts` are the children's.
        return Architecture.of(columns or self.columns, layers)

    def encode(self, architecture: Architecture) -> gp.Tree:
        """A balanced tree that decodes to this architecture."""
        columns, hidden = architecture
        parts = [_joined("+", [gp.Tree(name) for name in layer]) for layer in hidden]
        # A tree without columns reads them all, so name them only for a subset or an empty tree.
        if columns and (columns != self.columns or not hidden):
            parts.insert(0, _joined("+", [gp.Tree(f"x{column}") for column in columns]))
        return _joined("<", parts)


def connections(sizes: Sequence[int]) -> int:
    """The paper's complexity (equation 3), for layer sizes from the inputs to the outputs."""
    return sum(below * above for below, above in pairwise(sizes))


def _joined(function: str, parts: list[gp.Tree]) -> gp.Tree:
    """A balanced tree in which the binary `function` joins all `parts`."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return gp.Tree(function, (_joined(function, parts[:half]), _joined(function, parts[half:])))
