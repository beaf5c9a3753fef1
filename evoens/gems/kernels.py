"""Compiled fitness: trees to weights, and weights to squared error or misses."""

import numpy as np

from evoens.compiling import kernel, subroutine

Array = np.ndarray

AVG, FACT, CONSTANT = range(3)
DOUBT = np.float32(2e-5)  # Above the rounding of a float32 mean of 256 margins in [-1, 1].


@kernel
def collapse(symbols: Array, values: Array, offsets: Array, first_member: int, width: int) -> Array:
    """Each linear tree as weights that sum to 1. A tree that has none gets a row of zeros."""
    weights = np.zeros((len(offsets) - 1, width))
    stack, factors = np.zeros(len(symbols) + 2), np.empty(len(symbols))
    sums = np.empty(first_member + width)
    # Symbols follow no pattern, so the loops over nodes are written without branches.
    for tree in range(len(offsets) - 1):
        start, stop = np.uint64(offsets[tree]), np.uint64(offsets[tree + 1])
        top, linear = 0, True
        for node in range(start, stop):
            symbol = symbols[node]
            top -= 2 * (symbol <= FACT)
            factors[node] = (symbol == AVG) * 0.5 + (symbol == FACT) * stack[np.uint64(top)]
            linear &= (symbol <= CONSTANT) | (symbol >= first_member)
            stack[np.uint64(top)] = values[node]
            top += 1
        if not linear:
            continue
        # From the root down, each node hands its children the product of the factors above.
        top, stack[0], total = 0, 1.0, 0.0
        for symbol in range(len(sums)):
            sums[symbol] = 0.0
        for back in range(stop - start):
            here, share = stop - back - np.uint64(1), stack[np.uint64(top)]
            sums[np.uint32(symbols[here])] += share
            stack[np.uint64(top)] = stack[np.uint64(top + 1)] = share * factors[here]
            top += 2 * (symbols[here] <= FACT) - 1
        for member in range(width):
            total += sums[first_member + member]
        for member in range(width if total > 0.0 else 0):
            weights[tree, member] = sums[first_member + member] / total
    return weights


@subroutine()
def _used(weights: Array, members: Array) -> int:
    count = 0
    for member in range(len(weights)):
        members[count] = member
        count += weights[member] != 0.0
    return count


@kernel
def quadratic_forms(weights: Array, gram: Array) -> Array:
    """w'Gw for each row w, at a cost that depends only on the members it uses."""
    losses, members = np.zeros(len(weights)), np.empty(weights.shape[1] + 1, np.int64)
    for tree in range(len(weights)):
        w = weights[tree]
        used = members[: _used(w, members)]
        for i in used:
            for j in used:
                losses[tree] += w[i] * w[j] * gram[i, j]
    return losses


@kernel
def first_equals(weights: Array) -> Array:
    """For each row, the first that equals it. Late in a search, most trees repeat another."""
    slots = 4 * len(weights) + 1
    table, firsts = np.full(slots, -1), np.empty(len(weights), np.int64)
    bits = weights.view(np.uint64)
    for tree in range(len(weights)):
        key = np.uint64(0)
        for member in range(weights.shape[1]):
            key += (bits[tree, member] >> np.uint64(20)) * np.uint64(2 * member * member + 1)
        slot = np.int64(key % np.uint64(slots))
        while table[slot] >= 0:
            differences = 0
            for member in range(weights.shape[1]):
                differences += bits[tree, member] != bits[table[slot], member]
            if differences == 0:
                break
            slot = (slot + 1) % slots
        if table[slot] < 0:
            table[slot] = tree
        firsts[tree] = table[slot]
    return firsts


@subroutine()
def _predicted_class(weights: Array, used: Array, outputs: Array, row: int) -> int:
    """The arg-max, with exactly the arithmetic and the tie-break of `predict`."""
    best, highest = 0, -np.inf
    for k in range(outputs.shape[1]):
        total = 0.0
        for member in used:
            total += weights[member] * outputs[member, k, row]
        if total > highest:
            best, highest = k, total
    return best


@subroutine(reorder_sums=True)
def _clear_misses(
    weights: Array, used: Array, margins: Array, row_weights: Array, sums: Array, worst: Array
) -> tuple[float, int]:
    """The weight of the rows surely missed, and the number in doubt; `worst` gets the margins."""
    for rival in range(margins.shape[1]):
        target = sums if rival else worst
        for r in range(len(target)):
            target[r] = 0.0
        for member in used:
            weight, margin = np.float32(weights[member]), margins[member, rival]
            for r in range(len(target)):
                target[r] += weight * margin[r]
        if rival:
            for r in range(len(sums)):
                worst[r] = sums[r] if sums[r] < worst[r] else worst[r]
    missed, doubtful = 0.0, 0
    for r in range(len(worst)):
        missed += row_weights[r] * (worst[r] < -DOUBT)
        doubtful += abs(worst[r]) <= DOUBT
    return missed, doubtful


@kernel
def misses(
    weights: Array, margins: Array, outputs: Array, labels: Array, row_weights: Array
) -> Array:
    """The weight of the rows that each mix gets wrong.

    `margins` (members, rivals, rows) is the true class's output minus each rival's, in float32.
    The few rows that it leaves in doubt are decided from `outputs` (members, classes, rows).
    """
    losses, members = np.empty(len(weights)), np.empty(weights.shape[1] + 1, np.int64)
    sums, worst = np.empty(len(labels), np.float32), np.empty(len(labels), np.float32)
    for tree in range(len(weights)):
        used = members[: _used(weights[tree], members)]
        losses[tree], doubtful = _clear_misses(
            weights[tree], used, margins, row_weights, sums, worst
        )
        for row in range(len(labels) if doubtful else 0):
            if abs(worst[row]) <= DOUBT:
                wrong = _predicted_class(weights[tree], used, outputs, row) != labels[row]
                losses[tree] += row_weights[row] * wrong
    return losses
