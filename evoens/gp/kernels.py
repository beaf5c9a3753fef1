"""Compiled creation, mutation and crossover of whole populations of trees.

The kernels share these arguments:

- `trees` is (symbols, values, offsets). Tree t is the nodes offsets[t]:offsets[t + 1], in postfix
  order, so a node's subtree is a run of nodes that ends at that node: f(a, g(b)) is `a b g f`.
  A node has a symbol's code, and a value that is 0 unless the symbol is a constant.
- `out` has the same form, and receives the new trees. Its first offset is 0.
- `tables` is the grammar, whose eight fields are listed below.
- `state` holds the one integer of the random generator.
- `scratch` is working memory of shape (3, max_size).

A *slot* is a kind of place for a node: slot 0 is the root, and each child of each symbol has its
own. A node's *level* is its distance from the root, and a lone leaf has depth 0. `tables` holds:

- `arity[symbol]`: the symbol's number of children.
- `first_slot[symbol]`: the slot of its child 0. Child i has the slot first_slot[symbol] + i.
- `accepts[slot, symbol]`: whether the symbol may fill the slot.
- `ranges` (5, symbols): rows 0 and 1 bound a constant's random draw, row 2 is 10^decimals, and rows
  3 and 4 bound any value that it may have. All five are 0 for a symbol that is not a constant.
- `smallest[d, symbol]`: the fewest nodes in a subtree of depth at most d with the symbol on top.
  It is max_size + 1 if there is no such subtree within `max_size`.
- `smallest_in_slot[d, slot]`: the least of those counts over the symbols that the slot accepts.
- `max_size` and `max_depth`: the most nodes, and the greatest depth, that a tree may have.

An operator works at a node called the *cut*. In a tree start:stop, the cut's subtree is
first:cut + 1, so a child is the nodes start:first, a new subtree, and the nodes cut + 1:stop.

No kernel checks bounds, so every tree must have passed `find_fault` or come from a kernel.
"""

import math

import numpy as np

from evoens.runtime.compiling import kernel, subroutine

Array = np.ndarray
Trees = tuple[Array, Array, Array]

SOUND, TOO_LARGE, TOO_DEEP, MISPLACED, OUT_OF_RANGE = range(5)
# Numba would compile a subroutine anew for a literal argument, so these have NumPy types.
_ROOT = np.int64(0)  # The slot that the root fills.
_SMALLEST = np.int64(0)  # The `aimed_depth` at which `_grow` makes the smallest subtree.


@subroutine()
def _uniform(state: Array) -> float:
    """A number in [0, 1) from the top 53 bits of SplitMix64, with its published constants."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@subroutine()
def _draw_value(ranges: Array, symbol: int, state: Array) -> float:
    """A random value for a constant `symbol`, rounded to its decimals; 0 for any other symbol."""
    low, high, precision = ranges[0, symbol], ranges[1, symbol], ranges[2, symbol]
    if precision == 0.0:
        return 0.0
    drawn = np.floor((low + (high - low) * _uniform(state)) * precision + 0.5) / precision
    return min(max(drawn, low), high)


@subroutine()
def _subtree_start(arity: Array, symbols: Array, node: int) -> int:
    """Where the subtree that ends at `node` begins."""
    missing = arity[symbols[node]]  # The children that the walk to the left has yet to meet.
    while missing:
        node -= 1
        missing += arity[symbols[node]] - 1
    return node


@subroutine()
def _height(arity: Array, symbols: Array, first: int, node: int, stack: Array) -> int:
    """The depth of the subtree that runs from `first` to `node`. `stack` holds the depths of the
    finished subtrees that still wait for their parent."""
    top = 0
    for position in range(first, node + 1):
        height = 0
        for _ in range(arity[symbols[position]]):
            top -= 1
            height = max(height, stack[top] + 1)
        stack[top] = height
        top += 1
    return stack[0]


@subroutine()
def _slot_and_level(
    arity: Array, first_slot: Array, symbols: Array, node: int, stop: int
) -> tuple[int, int]:
    """The slot that a node fills and its level, in the tree that ends before `stop`.

    It walks right from the node. `later` counts the subtrees passed that have no parent yet. A
    symbol with more children than that also takes the subtree that holds the node, so it is an
    ancestor. The first ancestor is the parent, and `later` then counts the node's later siblings.
    For b in `a b c f`, `later` is 1 at f, so b is child 3 - 1 - 1 = 1 of f, counted from 0.
    """
    slot, level, later = 0, 0, 0
    for position in range(np.uint64(node + 1), np.uint64(stop)):
        children = arity[np.uint32(symbols[position])]
        is_ancestor = children > later
        if level == 0 and is_ancestor:
            slot = first_slot[symbols[position]] + children - 1 - later
        level += is_ancestor
        later = max(later + 1 - children, 0)
    return slot, level


@subroutine()
def _copy(source: Trees, start: int, stop: int, target: Trees, end: int) -> int:
    """Append a run of nodes to `target`, which ends at `end`; returns its new end."""
    old, new = np.uint64(start), np.uint64(end)  # Unsigned positions let the loops vectorise.
    (symbols, values, _), (new_symbols, new_values, _) = source, target
    for offset in range(np.uint64(stop - start)):
        new_symbols[new + offset] = symbols[old + offset]
        new_values[new + offset] = values[old + offset]
    return end + stop - start


@kernel
def find_fault(tables: tuple, trees: Trees, stack: Array) -> tuple[int, int, int]:
    """The first fault, the node where it is, and that node's slot. Arities must be right.

    `stack` holds the roots of the finished subtrees, so a node's children are its top entries.
    """
    arity, first_slot, accepts, ranges, _, _, max_size, max_depth = tables
    symbols, values, offsets = trees
    for tree in range(len(offsets) - 1):
        start, root, top = offsets[tree], offsets[tree + 1] - 1, 0
        if root - start >= max_size:
            return TOO_LARGE, root, 0
        if _height(arity, symbols, start, root, stack) > max_depth:
            return TOO_DEEP, root, 0
        if not accepts[0, symbols[root]]:
            return MISPLACED, root, 0
        for node in range(start, root + 1):
            symbol = symbols[node]
            lowest, highest = ranges[3, symbol], ranges[4, symbol]
            if not lowest <= values[node] <= highest:
                return OUT_OF_RANGE, node, 0
            top -= arity[symbol]
            for child in range(arity[symbol]):
                if not accepts[first_slot[symbol] + child, symbols[stack[top + child]]]:
                    return MISPLACED, stack[top + child], first_slot[symbol] + child
            stack[top] = node
            top += 1
    return SOUND, 0, 0


@kernel
def take(trees: Trees, chosen: Array, out: Trees) -> None:
    """Copy the trees at the positions `chosen` to `out`, in that order."""
    (_, _, offsets), (_, _, out_offsets) = trees, out
    for i in range(len(chosen)):
        start, stop = offsets[chosen[i]], offsets[chosen[i] + 1]
        out_offsets[i + 1] = _copy(trees, start, stop, out, out_offsets[i])


@subroutine()
def _grow(
    tables: tuple,
    slot: int,
    size: int,
    depth: int,
    aimed_depth: int,
    full: bool,
    state: Array,
    pending: Array,
    out: Trees,
    end: int,
) -> int:
    """Append a random tree for `slot` within `size` and `depth`; returns the new end.

    At levels less than `aimed_depth`, a node is a function always if `full`, and else half of the
    time. From that level on, each slot gets a subtree with the fewest nodes.

    `pending` is a stack of the `waiting` open slots: row 0 has the slots, and row 1 their levels.
    Each open slot has `reserved` the nodes of its smallest subtree, so the tree can always be
    finished. `spare` is the part of `size` that is neither written nor reserved. A symbol that
    needs more nodes than its slot reserved pays the difference from `spare`.
    """
    arity, first_slot, accepts, ranges, smallest, smallest_in_slot, _, _ = tables
    symbols, values, _ = out
    pending[0, 0], pending[1, 0] = slot, 0
    start, waiting, spare = end, 1, size - smallest_in_slot[depth, slot]
    while waiting:
        waiting -= 1
        slot, level = pending[0, waiting], pending[1, waiting]
        reserved = smallest_in_slot[depth - level, slot]
        allowed = reserved + spare if level < aimed_depth else reserved
        branch = full or _uniform(state) < 0.5
        # Each symbol that fits scores a random number below 1, plus 1 if it is of the wanted kind:
        # a function if `branch`, else a leaf. So the other kind wins only if none of these fits.
        chosen, best = 0, -1.0
        for symbol in range(len(arity)):
            if accepts[slot, symbol] and smallest[depth - level, symbol] <= allowed:
                score = _uniform(state) + ((arity[symbol] > 0) == branch)
                if score > best:
                    chosen, best = symbol, score
        spare -= smallest[depth - level, chosen] - reserved
        symbols[end], values[end] = chosen, _draw_value(ranges, chosen, state)
        end += 1
        for position in range(arity[chosen]):
            pending[0, waiting], pending[1, waiting] = first_slot[chosen] + position, level + 1
            waiting += 1
    # The nodes came parent first and last child first: postfix, backwards.
    for i in range((end - start) // 2):
        a, b = start + i, end - 1 - i
        symbols[a], symbols[b], values[a], values[b] = symbols[b], symbols[a], values[b], values[a]
    return end


@kernel
def create(
    tables: tuple, aims: Array, full: Array, state: Array, scratch: Array, out: Trees
) -> None:
    """Write one random tree to `out` for each aimed depth in `aims`, and its flag in `full`."""
    (_, _, _, _, _, _, max_size, max_depth), (_, _, out_offsets) = tables, out
    for tree in range(len(aims)):
        aimed_depth, end = aims[tree], out_offsets[tree]
        out_offsets[tree + 1] = _grow(
            tables, _ROOT, max_size, max_depth, aimed_depth, full[tree], state, scratch, out, end
        )


@kernel
def subtree_mutation(
    tables: tuple,
    trees: Trees,
    rate: float,
    aimed_depth: int,
    state: Array,
    scratch: Array,
    out: Trees,
) -> None:
    """With probability `rate`, regrow a tree below one of its nodes."""
    arity, first_slot, _, _, _, _, max_size, max_depth = tables
    (symbols, _, offsets), (_, _, out_offsets) = trees, out
    for tree in range(len(offsets) - 1):
        start, stop, end = offsets[tree], offsets[tree + 1], out_offsets[tree]
        if _uniform(state) < rate:
            cut = start + int(_uniform(state) * (stop - start))
            first = _subtree_start(arity, symbols, cut)
            slot, level = _slot_and_level(arity, first_slot, symbols, cut, stop)
            end = _copy(trees, start, first, out, end)
            # The new subtree may have the nodes and levels that the rest of the tree leaves over.
            room, depth = max_size - (stop - start) + (cut + 1 - first), max_depth - level
            end = _grow(tables, slot, room, depth, aimed_depth, np.False_, state, scratch, out, end)
            start = cut + 1
        out_offsets[tree + 1] = _copy(trees, start, stop, out, end)


@kernel
def insertion(tables: tuple, trees: Trees, state: Array, scratch: Array, out: Trees) -> None:
    """Put a new node above the cut of each tree. The cut is the root half of the time, and else any
    node. The new node's other children are as small as can be."""
    arity, first_slot, accepts, _, _, smallest_in_slot, max_size, max_depth = tables
    (symbols, _, offsets), (out_symbols, out_values, out_offsets) = trees, out
    for tree in range(len(offsets) - 1):
        start, stop, end = offsets[tree], offsets[tree + 1], out_offsets[tree]
        cut = stop - 1 if _uniform(state) < 0.5 else start + int(_uniform(state) * (stop - start))
        first = _subtree_start(arity, symbols, cut)
        slot, level = _slot_and_level(arity, first_slot, symbols, cut, stop)
        depth = max_depth - level - 1  # What is left for the new node's children.

        # Reservoir sampling picks the new symbol, and its slot (`place`) for the old subtree:
        # the n-th option replaces the choice with chance 1 / n, so all are equally likely. There
        # is none unless the old subtree may sink by a level. A `hole` is a slot of the new symbol.
        chosen, place, options = -1, 0, 0
        may_sink = _height(arity, symbols, first, cut, scratch[2]) <= depth
        for symbol in range(len(arity) if may_sink else 0):
            slots = range(first_slot[symbol], first_slot[symbol] + arity[symbol])
            total = stop - start + 1  # The old tree, the new node, and then all its holes filled.
            for hole in slots:
                total += smallest_in_slot[depth, hole]
            for hole in slots:
                fits = accepts[slot, symbol] and accepts[hole, symbols[cut]]
                if fits and total - smallest_in_slot[depth, hole] <= max_size:
                    options += 1
                    if _uniform(state) * options < 1.0:
                        chosen, place = symbol, hole
        if chosen >= 0:
            end = _copy(trees, start, first, out, end)
            for hole in range(first_slot[chosen], first_slot[chosen] + arity[chosen]):
                if hole == place:
                    end = _copy(trees, first, cut + 1, out, end)
                else:
                    size = smallest_in_slot[depth, hole]
                    end = _grow(
                        tables, hole, size, depth, _SMALLEST, np.False_, state, scratch, out, end
                    )
            out_symbols[end], out_values[end] = chosen, 0.0
            start, end = cut + 1, end + 1
        out_offsets[tree + 1] = _copy(trees, start, stop, out, end)


@kernel
def point_mutation(tables: tuple, trees: Trees, rate: float, per_tree: float, state: Array) -> None:
    """With probability rate + per_tree / size, overwrite each node by one that fits its place."""
    arity, first_slot, accepts, ranges, _, _, _, _ = tables
    symbols, values, offsets = trees
    for tree in range(len(offsets) - 1):
        start, stop = offsets[tree], offsets[tree + 1]
        chance, position = min(rate + per_tree / (stop - start), 1.0), stop + 0.0
        while chance > 0.0:
            # The gaps between changed nodes are geometric, so one draw skips to the next change.
            position -= 1.0 + np.floor(math.log1p(-_uniform(state)) / math.log1p(-chance))
            if position < start:
                break
            node = int(position)
            # Reservoir sampling picks among the symbols of equal arity that fit the slot and accept
            # the node's children. Only a constant may replace itself, since it gets a new value.
            old, options = symbols[node], 0
            slot = _slot_and_level(arity, first_slot, symbols, node, stop)[0]
            for symbol in range(len(arity)):
                fits = accepts[slot, symbol] and arity[symbol] == arity[old]
                fits = fits and (symbol != old or ranges[2, symbol] > 0.0)
                child = node - 1  # The last child. Each earlier one ends just before its sibling.
                for place in range(arity[old] - 1 if fits else -1, -1, -1):
                    fits = fits and accepts[first_slot[symbol] + place, symbols[child]]
                    child = _subtree_start(arity, symbols, child) - 1
                options += fits
                if fits and _uniform(state) * options < 1.0:
                    symbols[node] = symbol
            values[node] = _draw_value(ranges, np.int64(symbols[node]), state)


@kernel
def crossover(
    tables: tuple,
    mothers: Trees,
    fathers: Trees,
    aligned: bool,
    state: Array,
    scratch: Array,
    out: Trees,
) -> None:
    """Write each mother to `out`, with one subtree replaced by a subtree of the father.

    The *cut* is the root of the mother's subtree, and the *donor* is the root of the father's. The
    donor must fit the cut's slot and the grammar's limits. Without `aligned`, the cut is any node,
    and the donor any node that fits. With `aligned`, both are at the same place in the region where
    the parents have the same shape. If no donor fits, the child is a copy of the mother.
    """
    arity, first_slot, accepts, _, _, _, max_size, max_depth = tables
    (hers, _, her_offsets), (his, _, his_offsets) = mothers, fathers  # `hers`, `his` are symbols.
    _, _, out_offsets = out
    cuts, donors, stack = scratch[0], scratch[1], scratch[2]
    for tree in range(len(her_offsets) - 1):
        start, stop, donor = her_offsets[tree], her_offsets[tree + 1], his_offsets[tree + 1] - 1
        cut, count, end = stop - 1, 0, out_offsets[tree]

        # List `count` offers. An offer is a cut in `cuts` and a donor in `donors`. With `aligned`,
        # walk left from both roots in step, which visits a parent before its children. Where the
        # arities differ, the common region ends: that pair is offered, and its subtrees skipped.
        while aligned and donor >= his_offsets[tree]:
            cuts[count], donors[count] = cut, donor
            if arity[hers[cut]] != arity[his[donor]]:
                cut, donor = _subtree_start(arity, hers, cut), _subtree_start(arity, his, donor)
            cut, donor, count = cut - 1, donor - 1, count + 1
        if not aligned:  # One random cut is offered with every node of the father.
            cut = start + int(_uniform(state) * (stop - start))
            count = donor + 1 - his_offsets[tree]
            for offer in range(count):
                cuts[offer], donors[offer] = cut, donor - offer

        # Draw offers until one fits. The last offer takes the place of the drawn one, so none is
        # drawn twice, and each offer that fits is equally likely to be the first that fits.
        cut, slot, level, first = -1, 0, 0, 0
        while count:
            offer, count = int(_uniform(state) * count), count - 1
            if cuts[offer] != cut:
                cut = cuts[offer]
                slot, level = _slot_and_level(arity, first_slot, hers, cut, stop)
                first = _subtree_start(arity, hers, cut)
            donor, cuts[offer], donors[offer] = donors[offer], cuts[count], donors[count]
            if not accepts[slot, his[donor]]:
                continue
            # The donor's subtree is source:donor + 1. The child must keep to max_size, and the
            # subtree to `depth`. It is no deeper than donor - source, which often saves measuring.
            source, depth = _subtree_start(arity, his, donor), max_depth - level
            if (stop - start) - (cut - first) + (donor - source) <= max_size and (
                donor - source <= depth or _height(arity, his, source, donor, stack) <= depth
            ):
                end = _copy(mothers, start, first, out, end)
                end, start = _copy(fathers, source, donor + 1, out, end), cut + 1
                break
        out_offsets[tree + 1] = _copy(mothers, start, stop, out, end)
