"""Compiled tree surgery on whole populations.

A forest is (symbols, values, offsets): tree t is the postfix run offsets[t]:offsets[t + 1], so a
node's subtree is the `size` entries that end at it. `tables` is `Grammar.tables`. Only
`find_fault` may be given trees that have not passed `find_fault`.
"""

import numpy as np

from evoens.compiling import kernel, subroutine

Array = np.ndarray
Trees = tuple[Array, Array, Array]

SIZE, HEIGHT, SLOT, LEVEL = range(4)
SOUND, TOO_LARGE, TOO_DEEP, MISPLACED, OUT_OF_RANGE = range(5)


@subroutine()
def _uniform(state: Array) -> float:
    """A number in [0, 1) from the SplitMix64 generator."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@subroutine()
def _value(ranges: Array, symbol: int, state: Array) -> float:
    low, high, precision = ranges[0, symbol], ranges[1, symbol], ranges[2, symbol]
    if precision == 0.0:
        return 0.0
    drawn = np.floor((low + (high - low) * _uniform(state)) * precision + 0.5) / precision
    return min(max(drawn, low), high)


@subroutine()
def _survey(arity: Array, first_slot: Array, symbols: Array) -> Array:
    """For every node: its subtree's size and height, the slot it fills, and its level."""
    facts = np.empty((len(symbols), 4), np.int32)
    for node in range(len(symbols)):
        child, height = node - 1, 0
        for position in range(arity[symbols[node]] - 1, -1, -1):
            facts[child, SLOT] = first_slot[symbols[node]] + position
            facts[child, LEVEL] = node  # The parent, until the pass below.
            height = max(height, facts[child, HEIGHT] + 1)
            child -= facts[child, SIZE]
        facts[node, SIZE], facts[node, HEIGHT], facts[node, SLOT] = node - child, height, 0
    for node in range(len(symbols) - 1, -1, -1):
        facts[node, LEVEL] = facts[facts[node, LEVEL], LEVEL] + 1 if facts[node, SLOT] else 0
    return facts


@subroutine()
def _copy(source: Trees, start: int, stop: int, target: Trees, end: int) -> int:
    """Append a run of nodes to `target`, which ends at `end`; returns its new end."""
    for node in range(start, stop):
        target[0][end], target[1][end] = source[0][node], source[1][node]
        end += 1
    return end


@subroutine()
def _empty(nodes: int, trees: int) -> Trees:
    return np.empty(nodes, np.int32), np.empty(nodes), np.zeros(trees + 1, np.int64)


@kernel
def find_fault(tables: tuple, trees: Trees) -> tuple[int, int, int]:
    """The first fault, the node where it is, and that node's slot. Arities must be right."""
    arity, first_slot, accepts, ranges, _, _, max_size, max_depth = tables
    symbols, values, _ = trees
    facts = _survey(arity, first_slot, symbols)
    for node in range(len(symbols)):
        symbol, slot = symbols[node], np.int64(facts[node, SLOT])
        if not accepts[slot, symbol]:
            return MISPLACED, node, slot
        if not ranges[0, symbol] <= values[node] <= ranges[1, symbol]:
            return OUT_OF_RANGE, node, slot
        if facts[node, SIZE] > max_size:
            return TOO_LARGE, node, slot
        if facts[node, HEIGHT] > max_depth:
            return TOO_DEEP, node, slot
    return SOUND, 0, 0


@kernel
def take(trees: Trees, chosen: Array) -> Trees:
    """The chosen trees, in that order."""
    offsets, nodes = trees[2], 0
    for tree in chosen:
        nodes += offsets[tree + 1] - offsets[tree]
    out = _empty(nodes, len(chosen))
    for i in range(len(chosen)):
        out[2][i + 1] = _copy(trees, offsets[chosen[i]], offsets[chosen[i] + 1], out, out[2][i])
    return out


@subroutine()
def _grow(
    tables: tuple,
    slot: int,
    size: int,
    depth: int,
    aim: int,
    full: bool,
    state: Array,
    out: Trees,
    end: int,
) -> int:
    """Append a random tree for `slot` within `size` and `depth`; returns the new end.

    Above the level `aim` it branches, always if `full` and otherwise half of the time; from there
    on it closes with the fewest nodes. Room for every open slot is reserved, so it cannot fail.
    """
    arity, first_slot, accepts, ranges, smallest, smallest_in_slot, _, _ = tables
    pending = np.empty((size, 2), np.int64)
    pending[0, 0], pending[0, 1] = slot, 0
    start, waiting, spare = end, 1, size - smallest_in_slot[depth, slot]
    while waiting:
        waiting -= 1
        slot, level = pending[waiting, 0], pending[waiting, 1]
        reserved = smallest_in_slot[depth - level, slot]
        allowed = reserved + spare if level < aim else reserved
        branch = full or _uniform(state) < 0.5
        chosen, best = 0, -1.0
        for symbol in range(len(arity)):
            if accepts[slot, symbol] and smallest[depth - level, symbol] <= allowed:
                score = _uniform(state) + ((arity[symbol] > 0) == branch)
                if score > best:
                    chosen, best = symbol, score
        spare -= smallest[depth - level, chosen] - reserved
        out[0][end], out[1][end] = chosen, _value(ranges, chosen, state)
        end += 1
        for position in range(arity[chosen]):
            pending[waiting, 0], pending[waiting, 1] = first_slot[chosen] + position, level + 1
            waiting += 1
    # The nodes came parent first and last child first: postfix, backwards.
    for i in range((end - start) // 2):
        a, b = start + i, end - 1 - i
        out[0][a], out[0][b], out[1][a], out[1][b] = out[0][b], out[0][a], out[1][b], out[1][a]
    return end


@kernel
def create(tables: tuple, aims: Array, full: Array, state: Array) -> Trees:
    """Random trees, one for each aimed depth."""
    max_size, max_depth = tables[6], tables[7]
    out, end = _empty(len(aims) * max_size, len(aims)), np.int64(0)
    for tree in range(len(aims)):
        root = np.int64(0)
        end = _grow(tables, root, max_size, max_depth, aims[tree], full[tree], state, out, end)
        out[2][tree + 1] = end
    return out[0][:end], out[1][:end], out[2]


@kernel
def subtree_mutation(tables: tuple, trees: Trees, rate: float, aim: int, state: Array) -> Trees:
    """With probability `rate`, regrow a tree below one of its nodes."""
    arity, first_slot, _, _, _, _, max_size, max_depth = tables
    symbols, _, offsets = trees
    facts = _survey(arity, first_slot, symbols)
    out, end = _empty((len(offsets) - 1) * max_size, len(offsets) - 1), np.int64(0)
    for tree in range(len(offsets) - 1):
        start, stop = offsets[tree], offsets[tree + 1]
        if _uniform(state) < rate:
            cut = start + int(_uniform(state) * (stop - start))
            end = _copy(trees, start, cut + 1 - facts[cut, SIZE], out, end)
            room, depth = (
                max_size - (stop - start) + facts[cut, SIZE],
                max_depth - facts[cut, LEVEL],
            )
            slot = np.int64(facts[cut, SLOT])
            end = _grow(tables, slot, room, depth, aim, np.bool_(False), state, out, end)
            start = cut + 1
        end = out[2][tree + 1] = _copy(trees, start, stop, out, end)
    return out[0][:end], out[1][:end], out[2]


@kernel
def point_mutation(
    tables: tuple, trees: Trees, rate: float, per_tree: float, state: Array
) -> Trees:
    """Change each node, with probability rate + per_tree / size, to another that fits its place."""
    arity, first_slot, accepts, ranges, _, _, _, _ = tables
    symbols, values, offsets = trees[0].copy(), trees[1].copy(), trees[2]
    facts = _survey(arity, first_slot, symbols)
    for tree in range(len(offsets) - 1):
        chance = rate + per_tree / (offsets[tree + 1] - offsets[tree])
        for node in range(offsets[tree + 1] - 1, offsets[tree] - 1, -1):
            if _uniform(state) >= chance:
                continue
            old, options = symbols[node], 0
            for symbol in range(len(arity)):
                fits = accepts[facts[node, SLOT], symbol] and arity[symbol] == arity[old]
                fits = fits and (symbol != old or ranges[2, symbol] > 0.0)
                child = node - 1
                for position in range(arity[old] - 1, -1, -1):
                    fits = fits and accepts[first_slot[symbol] + position, symbols[child]]
                    child -= facts[child, SIZE]
                options += fits
                if fits and _uniform(state) * options < 1.0:
                    symbols[node] = symbol
            values[node] = _value(ranges, np.int64(symbols[node]), state)
            child = node - 1
            for position in range(arity[old] - 1, -1, -1):
                facts[child, SLOT] = first_slot[symbols[node]] + position
                child -= facts[child, SIZE]
    return symbols, values, offsets


@kernel
def crossover(tables: tuple, mothers: Trees, fathers: Trees, aligned: bool, state: Array) -> Trees:
    """Each mother with one subtree replaced by one of the father's that fits there.

    Unaligned, the cut is any node and the donor any that fits. Aligned, both are at the same
    place in the region where the parents have the same shape. With no donor, the mother stays.
    """
    arity, first_slot, accepts, _, _, _, max_size, max_depth = tables
    hers = _survey(arity, first_slot, mothers[0])
    his = _survey(arity, first_slot, fathers[0])
    out, end = _empty(len(mothers[0]) + len(fathers[0]), len(mothers[2]) - 1), np.int64(0)
    offers = np.empty((max_size + 1, 2), np.int64)
    for tree in range(len(mothers[2]) - 1):
        start, stop = mothers[2][tree], mothers[2][tree + 1]
        cut = stop - 1 if aligned else start + int(_uniform(state) * (stop - start))
        donor, count = fathers[2][tree + 1] - 1, 0
        while donor >= fathers[2][tree]:
            offers[count, 0], offers[count, 1] = cut, donor
            count += (
                accepts[hers[cut, SLOT], fathers[0][donor]]
                & (stop - start - hers[cut, SIZE] + his[donor, SIZE] <= max_size)
                & (hers[cut, LEVEL] + his[donor, HEIGHT] <= max_depth)
            )
            if not aligned:
                donor -= 1
            elif arity[mothers[0][cut]] == arity[fathers[0][donor]]:
                cut, donor = cut - 1, donor - 1
            else:
                cut, donor = cut - hers[cut, SIZE], donor - his[donor, SIZE]
        if count:
            offer = int(_uniform(state) * count)
            cut, donor = offers[offer, 0], offers[offer, 1]
            end = _copy(mothers, start, cut + 1 - hers[cut, SIZE], out, end)
            end = _copy(fathers, donor + 1 - his[donor, SIZE], donor + 1, out, end)
            start = cut + 1
        end = out[2][tree + 1] = _copy(mothers, start, stop, out, end)
    return out[0][:end], out[1][:end], out[2]
