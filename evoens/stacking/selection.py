"""Greedy forward selection of an ensemble (Caruana and others, 2004)."""

from collections.abc import Callable, Iterable

import numpy as np


def greedy_selection(
    losses: Callable[[np.ndarray], Iterable[float]],
    n_members: int,
    rounds: int = 25,
    repeats: bool = True,
    member_cost: float = 0.0,
) -> tuple[np.ndarray, float]:
    """Each member's share, and the loss, after the best round of adding the one that helps most.

    `losses` scores each row of shares (mixes, members). Each distinct member costs `member_cost`.
    """
    counts, choices = np.zeros(n_members), np.eye(n_members)
    best, lowest, loss = choices[0], np.inf, np.inf
    for taken in range(1, 1 + (rounds if repeats else min(rounds, n_members))):
        mixes = counts + choices
        if not repeats:
            mixes = mixes[counts == 0]
        errors = np.fromiter(losses(mixes / taken), float)
        costs = errors + member_cost * np.count_nonzero(mixes, axis=1)
        counts = mixes[costs.argmin()]
        if costs.min() < lowest:
            best, lowest, loss = counts / taken, costs.min(), errors[costs.argmin()]
    return best, float(loss)
