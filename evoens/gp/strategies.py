"""Hypothesis strategies for grammars, trees and forests. They need `evoens[strategies]`.

Hypothesis draws every node itself, so a failing tree shrinks: subtrees become leaves or take their
parent's place, symbols move to the first in the grammar, and constants towards 0.

A *slot* is a numbered place for a node: 0 is the root, and child i of a symbol has the slot
`grammar.first_slot[code] + i`. `grammar.accepts[slot, code]` says whether a symbol may fill it.
The fewest nodes of a subtree at most d levels deep are `grammar.smallest[d, code]` with that symbol
on top, and `grammar.smallest_in_slot[d, slot]` with any symbol that the slot accepts.
"""

from evoens.gp.forest import Forest, Tree
from evoens.gp.grammar import Constant, Grammar
from evoens.parameters import refuse, whole

try:
    from hypothesis import reject
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError(
        "evoens.gp.strategies needs Hypothesis: pip install 'evoens[strategies]'."
    ) from error

__all__ = ["forests", "grammars", "trees"]

# A leaf is plain, which a grammar writes as (), or a Constant(low, high, decimals).
_LEAVES = st.just(()) | st.builds(
    Constant, st.integers(-5, 0), st.integers(1, 5), st.integers(0, 4)
)


@st.composite
def grammars(draw: st.DrawFn, names: st.SearchStrategy[str] | None = None) -> Grammar:
    """Typed grammars of up to seven symbols, with limits so tight that operators meet them.

    `names` draws the symbols' names; by default leaves are a to d and functions f to h. A grammar
    shrinks towards one leaf and one function, whose slot accepts both.
    """
    n_leaves, n_functions = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    called = [*"abcd"[:n_leaves], *"fgh"[:n_functions]]
    if names is not None:
        called = draw(st.lists(names, min_size=len(called), max_size=len(called), unique=True))
    # Each slot accepts all symbols but a drawn set of at most half of them.
    barred = st.sets(st.sampled_from(called), max_size=len(called) // 2)
    slots = barred.map(lambda excluded: [name for name in called if name not in excluded])
    leaves = {name: draw(_LEAVES) for name in called[:n_leaves]}
    functions = {name: draw(st.lists(slots, min_size=1, max_size=3)) for name in called[n_leaves:]}
    root, max_size, max_depth = draw(slots), draw(st.integers(3, 30)), draw(st.integers(1, 6))
    try:
        return Grammar({**leaves, **functions}, root, max_size, max_depth)
    except ValueError:  # Some slot cannot be completed.
        reject()


def trees(grammar: Grammar, max_nodes: int = 31) -> st.SearchStrategy[Tree]:
    """Any tree of `grammar` with at most `max_nodes` nodes, or its smallest if they have more."""
    if not isinstance(grammar, Grammar):
        refuse("grammar", grammar, "a Grammar; for drawn ones, use grammars().flatmap(...)")
    size = min(whole("max_nodes", max_nodes, 1), grammar.max_size)
    fewest = int(grammar.smallest_in_slot[grammar.max_depth, 0])
    return _subtrees(grammar, 0, max(size, fewest), grammar.max_depth)


def forests(
    grammar: Grammar, min_trees: int = 1, max_trees: int = 5, max_nodes: int = 31
) -> st.SearchStrategy[Forest]:
    """Forests of `min_trees` to `max_trees` of `trees(grammar, max_nodes)`."""
    lists = st.lists(trees(grammar, max_nodes), min_size=min_trees, max_size=max_trees)
    return lists.map(lambda drawn: Forest(grammar, drawn))


@st.composite
def _subtrees(draw: st.DrawFn, grammar: Grammar, slot: int, size: int, depth: int) -> Tree:
    """A tree for `slot` within `size` and `depth`. Room for later children is always reserved."""
    needs = grammar.smallest[depth].tolist()
    fitting = [code for code, fits in enumerate(grammar.accepts[slot]) if fits]
    fitting = sorted((code for code in fitting if needs[code] <= size), key=needs.__getitem__)
    # `closing` symbols end the subtree with the fewest nodes, and `growing` symbols need more.
    closing = [code for code in fitting if needs[code] == needs[fitting[0]]]
    # Whether to grow (a draw of 1 or 2, not 0) is decided before the symbol, or a grammar with
    # many leaves would seldom branch.
    growing = fitting[len(closing) :] if draw(st.integers(0, 2)) else []
    code = draw(st.sampled_from(growing or closing))
    name, first, spare = grammar.names[code], int(grammar.first_slot[code]), size - needs[code]
    if constant := grammar.constants.get(name):
        return Tree(name, value=draw(_values(constant)))
    # Each child may use its own fewest nodes and all `spare` ones, and passes on what it leaves.
    children = []
    for place in range(first, first + grammar.arity[code]):
        room = spare + int(grammar.smallest_in_slot[depth - 1, place])
        children.append(draw(_subtrees(grammar, place, room, depth - 1)))
        spare = room - children[-1].size
    return Tree(name, tuple(children))


def _values(constant: Constant) -> st.SearchStrategy[float]:
    """The numbers within the constant's range that have its number of decimals."""
    low, high, precision = constant.low, constant.high, 10**constant.decimals
    steps = st.integers(round(low * precision), round(high * precision))
    return steps.map(lambda step: float(min(max(step / precision, low), high)))
