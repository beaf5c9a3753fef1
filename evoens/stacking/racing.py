"""Spending a budget on a portfolio: learners race on few folds, and only winners get the rest."""

from collections.abc import Callable, Sequence

import numpy as np

from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.selection import greedy_selection

ROUND_SIZE = 4  # Entrants that train side by side before the budget is looked at again.
_RACE_ROWS = 200  # Enough held-out rows to recognise a loser.
_RESERVE = 3  # The budget must cover this many times an entrant's race, so that winners can go on.
_LEADING_SHARE = 0.4  # An entrant with this share of the blend is finished even over the budget.
_FAR_AHEAD = 1.05  # A ratio of errors for which it is worth giving up the later folds.
_BLEND_STEPS = 8  # Of greedy selection: enough to see which learners get a share.
_BLEND_CELLS = 40_000  # Rows times outputs that a blend is scored on, so that it stays cheap.
_MIN_BLEND_ROWS = 1000  # Added to those, so that many outputs still leave enough rows.


def race(
    run: Run,
    data: CVData,
    pool: Sequence[Candidate],
    entrants: Sequence[Candidate],
    budget: Callable[[float], float],
    deadline: Deadline,
    breed: Callable[[Sequence[Candidate]], Sequence[Candidate]] | None = None,
) -> list[Candidate]:
    """The pool, and those entrants that a blend with it would use.

    Entrants train in their order, a round at a time, on the first few folds. Those that get a share
    of the blend then train on the other folds and join the pool. `budget(gain)` returns the seconds
    that may be spent in all; `gain` is the relative fall of the pool's error since the start.
    Once the entrants run out, `breed(pool)` may give more.
    """
    pool, waiting = list(pool), list(entrants)
    n_folds = len(data.splits)
    held_out = np.cumsum([len(split.held_out.rows) for split in data.splits])
    race_folds = min(int(held_out.searchsorted(_RACE_ROWS)) + 1, n_folds)
    fold_cost: dict[Candidate, float] = {}
    first_error = pool_error = greedy_blend(data, pool)[1]
    spent = 0.0
    while (waiting or breed) and not deadline():
        if breed and len(waiting) < ROUND_SIZE:
            waiting += breed(pool)
        allowed = budget(max(1 - pool_error / (first_error + 1e-300), 0))
        racers: list[Candidate] = []
        while waiting and len(racers) < ROUND_SIZE:
            entrant = waiting.pop(0)
            cost = fold_cost[entrant] = entrant.learner.seconds(data)
            can_race = spent + _RESERVE * race_folds * cost <= allowed
            can_finish = n_folds * cost <= allowed
            if (can_race and can_finish) or len(pool) + len(racers) < 2:
                racers.append(entrant)
                spent += race_folds * cost
        if not racers:
            break

        # Slow ones start first so that workers end together, or last if time may run out. The pool
        # keeps the entrants' order, or a time limit that is never reached would change the model.
        schedule = sorted(racers, key=fold_cost.__getitem__, reverse=deadline.at == np.inf)
        finished = cross_fit(run, data, schedule, deadline, race_folds, race_folds == n_folds)
        racers = [entrant for entrant in racers if entrant in finished]
        shares, race_error = greedy_blend(data, [*racers, *pool])
        winners = []
        for share, entrant in sorted(zip(shares, racers), key=lambda pair: -pair[0]):
            rest = (n_folds - race_folds) * fold_cost[entrant]
            if (
                (rest == 0 and not breed)
                or (share > 0 and spent + rest <= allowed)
                or share > _LEADING_SHARE
            ):
                winners.append(entrant)
                spent += rest
        pool += cross_fit(run, data, winners, deadline, report=True)

        race_rows = held_out[race_folds - 1]
        if deadline() and greedy_blend(data, pool, race_rows)[1] > _FAR_AHEAD * race_error:
            # The best racers did not finish. To keep them, cut everyone back to the race's folds.
            return [one.first(data, race_folds) for one in dict.fromkeys([*pool, *racers])]
        if waiting and winners:
            pool_error = greedy_blend(data, pool)[1]
    run.cut_short |= deadline()
    return pool


def greedy_blend(
    data: CVData, candidates: Sequence[Candidate], max_rows: float = np.inf
) -> tuple[np.ndarray, float]:
    """Their shares in a greedy blend, and its error, on the first rows that all of them cover."""
    covered = min(candidate.outputs.shape[1] for candidate in candidates)
    rows = int(min(max_rows, covered, _BLEND_CELLS // len(data.targets) + _MIN_BLEND_ROWS))
    stack = np.array([candidate.outputs[:, :rows] for candidate in candidates])
    return greedy_selection(
        lambda mixes: map(data.error, np.tensordot(mixes, stack, 1)), len(stack), _BLEND_STEPS
    )
