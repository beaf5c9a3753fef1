"""Spending a budget on a portfolio: learners race on few folds, and only winners get the rest."""

from collections.abc import Callable, Sequence

import numpy as np

from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.selection import greedy_selection

HEAT = 4  # Learners that race at once.
RACE_ROWS = 200  # Held-out rows that tell a loser.
RESERVE, LEAD = 3, 0.4  # An entrant needs this many times its race in hand; a leading share.


def race(
    run: Run,
    data: CVData,
    pool: Sequence[Candidate],
    entrants: Sequence[Candidate],
    budget: Callable[[float], float],
    deadline: Deadline,
) -> list[Candidate]:
    """The pool, and those entrants that a blend with it would use.

    Entrants come in heats, in their order, while the budget pays for them. It gives seconds for
    the share of the first error that the pool has shed. If the deadline stops a heat that was far
    ahead, all keep only the folds of the race.
    """
    pool, waiting, n_folds = list(pool), list(entrants), len(data.splits)
    held_out = np.cumsum([len(split.held_out.rows) for split in data.splits])
    first = min(int(held_out.searchsorted(RACE_ROWS)) + 1, n_folds)
    cost = {entrant: entrant.learner.seconds(data) for entrant in entrants}
    spent, at_first = 0.0, blend_of(data, pool)[1] + 1e-300
    while waiting and not deadline():
        heat, allowed = list[Candidate](), budget(max(1 - blend_of(data, pool)[1] / at_first, 0))
        while waiting and len(heat) < HEAT:
            each = cost[entrant := waiting.pop(0)]
            affordable = spent + RESERVE * first * each <= allowed and n_folds * each <= allowed
            if affordable or len(pool) + len(heat) < 2:
                heat.append(entrant)
                spent += first * each
        if not heat:
            break
        # Slow ones start first, so that workers end together; unless time may run out. That
        # order must not reach the pool, or a limit that is never reached would change the model.
        schedule = sorted(heat, key=cost.__getitem__, reverse=deadline.at == np.inf)
        finished = cross_fit(run, data, schedule, deadline, first, report=first == n_folds)
        heat = [entrant for entrant in heat if entrant in finished]
        (shares, raced), winners = blend_of(data, [*heat, *pool]), list[Candidate]()
        for share, entrant in sorted(zip(shares, heat), key=lambda pair: -pair[0]):
            rest = (n_folds - first) * cost[entrant]
            # One that would lead the blend is worth more than the budget.
            if not rest or (share and spent + rest <= allowed) or share > LEAD:
                winners.append(entrant)
                spent += rest
        pool += cross_fit(run, data, winners, deadline, report=True)
        if deadline() and blend_of(data, pool, held_out[first - 1])[1] > 1.05 * raced:
            return [one.first(data, first) for one in dict.fromkeys([*pool, *heat])]
    run.cut_short |= deadline()
    return pool


def blend_of(
    data: CVData, candidates: Sequence[Candidate], most: float = np.inf
) -> tuple[np.ndarray, float]:
    """Their shares in a greedy blend, and its error, on the first rows that all of them cover."""
    rows = int(
        min(most, *(c.outputs.shape[1] for c in candidates), 40_000 // len(data.targets) + 1000)
    )
    stack = np.array([candidate.outputs[:, :rows] for candidate in candidates])
    return greedy_selection(
        lambda mixes: map(data.error, np.tensordot(mixes, stack, 1)), len(stack), rounds=8
    )
