"""Compiled creation, mutation and crossover of whole populations of trees.

The kernels share these arguments:

- `trees` is (symbols, values, offsets). Tree t is the nodes offsets[t]:offsets[t + 1], in postfix
  order, so a node's subtree is a run of nodes that ends at that node.
- `out` has the same form, and receives the new trees. Its first offset is 0.
- `tables` is `Grammar.tables`. A *slot* is a place for a node; slot 0 is the root.
- `state` holds the one integer of the random generator.
- `scratch` is working memory of shape (3, max_size).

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
_NO_LEVELS = np.int64(0)  # As an aimed depth, it grows the smallest subtree.


@subroutine()
def _uniform(state: Array) -> float:
    """A number in [0, 1) from the SplitMix64 generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@subroutine()
def _draw_value(ranges: Array, symbol: int, state: Array) -> float:
    """A random number for a node of `symbol`, rounded to its decimals; 0 unless it is a
    constant."""
    low, high, precision = ranges[0, symbol], ranges[1, symbol], ranges[2, symbol]
    if precision == 0.0:
        return 0.0
    drawn = np.floor((low + (high - low) * _uniform(state)) * precision + 0.5) / precision
    return min(max(drawn, low), high)


@subroutine()
def _subtree_start(arity: Array, symbols: Array, node: int) -> int:
    """Where the subtree that ends at `node` begins."""
    missing = arity[symbols[node]]
    while missing:
        node -= 1
        missing += arity[symbols[node]] - 1
    return node


@subroutine()
def _height(arity: Array, symbols: Array, first: int, node: int, stack: Array) -> int:
    """The depth of the subtree that runs from `first` to `node`."""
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
    """The slot that a node fills and its level, in the tree that ends before `stop`."""
    slot, level, later = 0, 0, 0  # `later` counts the finished subtrees to the right of the node.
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
    for offset in range(np.uint64(stop - start)):
        target[0][new + offset] = source[0][old + offset]
        target[1][new + offset] = source[1][old + offset]
    return end + stop - start


@kernel
def find_fault(tables: tuple, trees: Trees, stack: Array) -> tuple[int, int, int]:
    """The first fault, the node where it is, and that node's slot. Arities must be right."""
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
            if not ranges[3, symbol] <= values[node] <= ranges[4, symbol]:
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
    for i in range(len(chosen)):
        out[2][i + 1] = _copy(trees, trees[2][chosen[i]], trees[2][chosen[i] + 1], out, out[2][i])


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

    Above the `aimed_depth` it branches, always if `full` and otherwise half of the time; from there
    on it closes with the fewest nodes. Room for every open slot is reserved, so it cannot fail.
    """
    arity, first_slot, accepts, ranges, smallest, smallest_in_slot, _, _ = tables
    pending[0, 0], pending[1, 0] = slot, 0
    start, waiting, spare = end, 1, size - smallest_in_slot[depth, slot]
    while waiting:
        waiting -= 1
        slot, level = pending[0, waiting], pending[1, waiting]
        reserved = smallest_in_slot[depth - level, slot]
        allowed = reserved + spare if level < aimed_depth else reserved
        branch = full or _uniform(state) < 0.5
        chosen, best = 0, -1.0
        for symbol in range(len(arity)):
            if accepts[slot, symbol] and smallest[depth - level, symbol] <= allowed:
                score = _uniform(state) + ((arity[symbol] > 0) == branch)
                if score > best:
                    chosen, best = symbol, score
        spare -= smallest[depth - level, chosen] - reserved
        out[0][end], out[1][end] = chosen, _draw_value(ranges, chosen, state)
        end += 1
        for position in range(arity[chosen]):
            pending[0, waiting], pending[1, waiting] = first_slot[chosen] + position, level + 1
            waiting += 1
    # The nodes came parent first and last child first: postfix, backwards.
    for i in range((end - start) // 2):
        a, b = start + i, end - 1 - i
        out[0][a], out[0][b], out[1][a], out[1][b] = out[0][b], out[0][a], out[1][b], out[1][a]
    return end


@kernel
def create(
    tables: tuple, aims: Array, full: Array, state: Array, scratch: Array, out: Trees
) -> None:
    """Write one random tree to `out` for each aimed depth in `aims`."""
    for tree in range(len(aims)):
        aimed_depth, end = aims[tree], out[2][tree]
        out[2][tree + 1] = _grow(
            tables, _ROOT, tables[6], tables[7], aimed_depth, full[tree], state, scratch, out, end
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
    symbols, _, offsets = trees
    for tree in range(len(offsets) - 1):
        start, stop, end = offsets[tree], offsets[tree + 1], out[2][tree]
        if _uniform(state) < rate:
            cut = start + int(_uniform(state) * (stop - start))
            first = _subtree_start(arity, symbols, cut)
            slot, level = _slot_and_level(arity, first_slot, symbols, cut, stop)
            end = _copy(trees, start, first, out, end)
            room, depth = max_size - (stop - start) + (cut + 1 - first), max_depth - level
            end = _grow(tables, slot, room, depth, aimed_depth, np.False_, state, scratch, out, end)
            start = cut + 1
        out[2][tree + 1] = _copy(trees, start, stop, out, end)


@kernel
def insertion(tables: tuple, trees: Trees, state: Array, scratch: Array, out: Trees) -> None:
    """Put a new node above one node of each tree. Its other children are as small as can be."""
    arity, first_slot, accepts, _, _, smallest_in_slot, max_size, max_depth = tables
    symbols, _, offsets = trees
    for tree in range(len(offsets) - 1):
        start, stop, end = offsets[tree], offsets[tree + 1], out[2][tree]
        cut = stop - 1 if _uniform(state) < 0.5 else start + int(_uniform(state) * (stop - start))
        first = _subtree_start(arity, symbols, cut)
        slot, level = _slot_and_level(arity, first_slot, symbols, cut, stop)
        depth = max_depth - level - 1  # What is left for the new node's children.

        # Reservoir sampling picks the new symbol, and its slot (`place`) for the old subtree.
        chosen, place, options = -1, 0, 0
        may_sink = _height(arity, symbols, first, cut, scratch[2]) <= depth
        for symbol in range(len(arity) if may_sink else 0):
            slots = range(first_slot[symbol], first_slot[symbol] + arity[symbol])
            size = stop - start + 1
            for hole in slots:
                size += smallest_in_slot[depth, hole]
            for hole in slots:
                fits = accepts[slot, symbol] and accepts[hole, symbols[cut]]
                if fits and size - smallest_in_slot[depth, hole] <= max_size:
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
                        tables,
                        hole,
                        size,
                        depth,
                        _NO_LEVELS,
                        np.False_,
                        state,
                        scratch,
                        out,
                        end,
                    )
            out[0][end], out[1][end] = chosen, 0.0
            start, end = cut + 1, end + 1
        out[2][tree + 1] = _copy(trees, start, stop, out, end)


@kernel
def point_mutation(tables: tuple, trees: Trees, rate: float, per_tree: float, state: Array) -> None:
    """With probability rate + per_tree / size, overwrite each node by one that fits its place."""
    arity, first_slot, accepts, ranges, _, _, _, _ = tables
    symbols, values, offsets = trees
    for tree in range(len(offsets) - 1):
        start, stop = offsets[tree], offsets[tree + 1]
        chance, position = min(rate + per_tree / (stop - start), 1.0), stop + 0.0
        while chance > 0.0:
            # The gaps between changed nodes are geometric, so the others cost nothing.
            position -= 1.0 + np.floor(math.log1p(-_uniform(state)) / math.log1p(-chance))
            if position < start:
                break
            node = int(position)
            old, options = symbols[node], 0
            slot = _slot_and_level(arity, first_slot, symbols, node, stop)[0]
            for symbol in range(len(arity)):
                fits = accepts[slot, symbol] and arity[symbol] == arity[old]
                fits = fits and (symbol != old or ranges[2, symbol] > 0.0)
                child = node - 1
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
    hers, his = mothers[0], fathers[0]  # The symbols of the mothers, and of the fathers.
    cuts, donors, stack = scratch[0], scratch[1], scratch[2]
    for tree in range(len(mothers[2]) - 1):
        start, stop, donor = mothers[2][tree], mothers[2][tree + 1], fathers[2][tree + 1] - 1
        cut, count, end = stop - 1, 0, out[2][tree]
        while aligned and donor >= fathers[2][tree]:
            cuts[count], donors[count] = cut, donor
            if arity[hers[cut]] != arity[his[donor]]:
                cut, donor = _subtree_start(arity, hers, cut), _subtree_start(arity, his, donor)
            cut, donor, count = cut - 1, donor - 1, count + 1
        if not aligned:
            cut, count = start + int(_uniform(state) * (stop - start)), donor + 1 - fathers[2][tree]
            for offer in range(count):
                cuts[offer], donors[offer] = cut, donor - offer

        # An offer is a cut in the mother and a donor node in the father. Offers are drawn without
        # replacement, so each offer that fits is equally likely to be the first that fits.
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
            source, spare = _subtree_start(arity, his, donor), max_depth - level
            if (stop - start) - (cut - first) + (donor - source) <= max_size and (
                donor - source <= spare or _height(arity, his, source, donor, stack) <= spare
            ):
                end = _copy(mothers, start, first, out, end)
                end, start = _copy(fathers, source, donor + 1, out, end), cut + 1
                break
        out[2][tree + 1] = _copy(mothers, start, stop, out, end)
