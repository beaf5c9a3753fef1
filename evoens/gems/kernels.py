"""Numba kernels for the fitness of GEMS's trees: from trees to weights (for `language.py`), and
from weights to the error rate or ROC AUC (for `metrics.py`).

A *member* is one model's predictions, and a *mix* is a weighted mean of members. In a tree, AVG is
the mean of two children, FACT multiplies a child by a CONSTANT, and the leaves are members. Kernels
allocate nothing, so the caller passes arrays for results and for scratch space.
"""

import numpy as np

from evoens.runtime.compiling import kernel, subroutine

Array = np.ndarray

AVG, FACT, CONSTANT = range(3)
# A margin within this distance of 0 may have the wrong sign: the bound exceeds the rounding error
# of a float32 mean of 256 margins in [-1, 1].
DOUBT = np.float32(2e-5)


@kernel
def collapse(
    symbols: Array, values: Array, offsets: Array, first_member: int, stack: Array, factors: Array,
    sums: Array,
) -> None:  # fmt: skip
    """Add to `sums` (trees, symbols) the weight that each tree gives each member.

    Tree t has the nodes `offsets[t]` to `offsets[t + 1]` of `symbols` and `values`, in postfix
    order. Symbols from `first_member` on are members. A tree with any other kind of node than AVG,
    FACT, CONSTANT and members is skipped. `stack` and `factors` are scratch space.

    The processor cannot predict the symbols, so the loops multiply by comparisons instead of
    branching. `symbol <= FACT` is true for the nodes with two children.
    """
    for tree in range(len(offsets) - 1):
        start, stop = np.uint64(offsets[tree]), np.uint64(offsets[tree + 1])
        # From the leaves up, find each node's factor, and whether all nodes are linear. The factor
        # is 0.5 for AVG. For FACT it is the value of the first child, a CONSTANT, which is at
        # `stack[top]` once both children are popped. The casts to unsigned only speed up indexing.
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
        # From the root down, each node hands its children the product of the factors above. A node
        # pops its share, and pushes two if it has children. Only the members' sums are read later.
        tree_sums = sums[tree]
        top, stack[0] = 0, 1.0
        for back in range(stop - start):
            here, share = stop - back - np.uint64(1), stack[np.uint64(top)]
            tree_sums[np.uint32(symbols[here])] += share
            stack[np.uint64(top)] = stack[np.uint64(top + 1)] = share * factors[here]
            top += 2 * (symbols[here] <= FACT) - 1


@subroutine()
def _predicted_class(weights: Array, used: Array, outputs: Array, row: int) -> int:
    """The class that a mix predicts for a row, with the arithmetic and tie-break of `predict`."""
    best, highest = 0, -np.inf
    for k in range(outputs.shape[1]):
        total = 0.0
        for member in used:
            total += weights[member] * outputs[member, k, row]
        if total > highest:
            best, highest = k, total
    return best


@subroutine(reorder_sums=True)
def _count_sure_misses(
    weights: Array, used: Array, margins: Array, row_weights: Array, sums: Array, worst: Array
) -> tuple[float, int]:
    """The weight of the rows that a mix surely misclassifies, and the number of rows in doubt.

    `used` lists the members that have weight. `worst` is filled with each row's lowest margin.
    A *margin* is the true class's output minus that of a *rival*, which is any other class. So a
    row is misclassified if its lowest margin is negative. `margins` is (members, rivals, rows).
    """
    for rival in range(margins.shape[1]):
        # Mix the first rival's margins in `worst`. Mix later ones in `sums`, and keep the lower.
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
    """Fill `losses` with the total weight of the rows that each mix in `weights` misclassifies.

    `margins` (members, rivals, rows) is the true class's output minus each other class's, in
    float32. The few rows whose margin is too close to 0 are decided from the float64 `outputs`
    (members, classes, rows). `members` and `scratch` are scratch space.
    """
    sums, worst = scratch[0], scratch[1]
    for tree, mix in enumerate(weights):
        count = 0  # List the members with weight: one without is overwritten by the next.
        for member in range(len(mix)):
            members[count] = member
            count += mix[member] != 0.0
        used = members[:count]
        losses[tree], doubtful = _count_sure_misses(mix, used, margins, row_weights, sums, worst)
        if not doubtful:
            continue
        for row in range(len(labels)):
            if abs(worst[row]) <= DOUBT:
                wrong = _predicted_class(mix, used, outputs, row) != labels[row]
                losses[tree] += row_weights[row] * wrong


@kernel
def rank_keys(scores: Array, mask: int) -> None:
    """Overwrite the low bits (`mask`) of each score with its row number, which then survives a
    plain sort. `scores` (mixes, rows) is an integer view of floats.

    With the mask 0b111, a score of row 2 that ends in the bits 101101 then ends in 101010.
    """
    for mix in range(len(scores)):
        for row in range(scores.shape[1]):
            scores[mix, row] = scores[mix, row] & ~mask | row


@kernel
def areas(keys: Array, mask: int, shares: Array, out: Array) -> None:
    """Add each mix's ROC AUC to `out`. `keys` (mixes, rows) are the results of `rank_keys`, sorted.

    `shares` (rows, 2) has each row's share of the total weight of the positives, and of the
    negatives.
    """
    for mix in range(len(keys)):
        # The rows come by ascending score. `below` is the weight of the negatives so far.
        # `tied_below` and `tied_positive` are those of the negatives and positives so far that have
        # the current score, `last`.
        area = below = tied_below = tied_positive = 0.0
        last = keys[mix, 0] & ~mask
        for place in range(keys.shape[1]):
            key = keys[mix, place]
            row = np.uint64(key & mask)
            # A positive row outranks all negatives so far, but only half of those with its score.
            # A negative row adds that half for the tied positives that came before it.
            if key & ~mask != last:
                last, tied_below, tied_positive = key & ~mask, 0.0, 0.0
            positive, negative = shares[row, 0], shares[row, 1]
            area += positive * (below - 0.5 * tied_below) + 0.5 * negative * tied_positive
            below, tied_below = below + negative, tied_below + negative
            tied_positive += positive
        out[mix] += area
