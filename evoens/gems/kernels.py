"""Compiled fitness: trees to weights, and weights to misses or ROC AUC."""

import numpy as np

from evoens.runtime.compiling import kernel, subroutine

Array = np.ndarray

AVG, FACT, CONSTANT = range(3)
DOUBT = np.float32(2e-5)  # Above the rounding of a float32 mean of 256 margins in [-1, 1].


@kernel
def collapse(
    symbols: Array, values: Array, offsets: Array, first_member: int, stack: Array, factors: Array,
    sums: Array,
) -> None:  # fmt: skip
    """Add each linear tree's weight of each symbol to its row of `sums`.

    Symbols are unpredictable, so the loops multiply by comparisons instead of branching. AVG and
    FACT have two children each; `factors` gets what each node multiplies its children by.
    """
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
        own = sums[tree]
        top, stack[0] = 0, 1.0
        for back in range(stop - start):
            here, share = stop - back - np.uint64(1), stack[np.uint64(top)]
            own[np.uint32(symbols[here])] += share
            stack[np.uint64(top)] = stack[np.uint64(top + 1)] = share * factors[here]
            top += 2 * (symbols[here] <= FACT) - 1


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
    weights: Array, margins: Array, outputs: Array, labels: Array, row_weights: Array,
    members: Array, scratch: Array, losses: Array,
) -> None:  # fmt: skip
    """Fill `losses` with the weight of the rows that each mix gets wrong.

    `margins` (members, rivals, rows) is the true class's output minus each rival's, in float32.
    The few rows that it leaves in doubt are decided from `outputs` (members, classes, rows).
    """
    sums, worst = scratch[0], scratch[1]
    for tree in range(len(weights)):
        count = 0
        for member in range(weights.shape[1]):
            members[count] = member
            count += weights[tree, member] != 0.0
        used = members[:count]
        losses[tree], doubtful = _clear_misses(
            weights[tree], used, margins, row_weights, sums, worst
        )
        if not doubtful:
            continue
        for row in range(len(labels)):
            if abs(worst[row]) <= DOUBT:
                wrong = _predicted_class(weights[tree], used, outputs, row) != labels[row]
                losses[tree] += row_weights[row] * wrong


@kernel
def rank_keys(scores: Array, mask: int) -> None:
    """Put each row's position into the bits `mask` of its score, so that a plain sort carries it.

    `scores` (..., rows) is the integer view of floats.
    """
    for own in range(len(scores)):
        for row in range(scores.shape[1]):
            scores[own, row] = scores[own, row] & ~mask | row


@kernel
def areas(keys: Array, mask: int, shares: Array, out: Array) -> None:
    """Add to `out` the ROC AUC of each row of sorted `keys`.

    `shares` (rows, 2) has a row's part in the weight of the positives, and of the negatives.
    """
    for own in range(len(keys)):
        area = below = tied_below = tied_hits = 0.0
        last = keys[own, 0] & ~mask
        for place in range(keys.shape[1]):
            key = keys[own, place]
            row = np.uint64(key & mask)
            # A positive beats the negatives so far. Among equal scores, it beats half of them.
            if key & ~mask != last:
                last, tied_below, tied_hits = key & ~mask, 0.0, 0.0
            hits, other = shares[row, 0], shares[row, 1]
            area += hits * (below - 0.5 * tied_below) + 0.5 * other * tied_hits
            below, tied_below, tied_hits = below + other, tied_below + other, tied_hits + hits
        out[own] += area
