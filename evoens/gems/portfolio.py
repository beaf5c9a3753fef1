"""GEMS's default learners, their time budget, and the race that decides which get trained.

A *learner* is a kind of network with its hyperparameters, and a *candidate* is a learner with its
models for some folds. The *pool* is the list of fully trained candidates. A *blend* is a weighted
mean of candidates, and a candidate's weight is its *share*.
"""

from collections.abc import Callable, Sequence

import numpy as np

from evoens.runtime.run import Deadline, Run
from evoens.stacking.crossfit import Candidate, cross_fit, greedy_selection
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.small_networks import ConfigTemplate
from evoens.stacking.wide_networks import Wide, WideConfig

# The learners in the order in which they enter the race. `python -m bench portfolio` derives them.
PORTFOLIO: tuple[Learner, ...] = (
    Wide(WideConfig()),
    Wide(WideConfig(width=96, depth=2, epochs=18, rate=0.02, dropout=0.15, knots=96, ripple=1.3,
                    jumps=0.5, spikes=0.3, focus=0.2)),
    ConfigTemplate("robust", "ard", activation="auto"),
    Wide(WideConfig(width=96, depth=2, epochs=18, rate=0.02, dropout=0.15, knots=96, ripple=1.3,
                    jumps=0.5, spikes=0.3, focus=0.2), log=True),
    Wide(WideConfig(width=96, epochs=16, rate=0.02, dropout=0.03, ripple=0.9, jumps=0.3,
                    spikes=0.03, focus=0.3)),
    Wide(WideConfig(epochs=20, dropout=0.05, knots=16, ripple=0.0, jumps=0.0, spikes=0.0,
                    focus=0.0)),
    Wide(WideConfig(epochs=16, rate=0.02, knots=128, ranks=True, ripple=0.3, jumps=1.0, spikes=0.4,
                    focus=0.95)),
    ConfigTemplate("robust", "bayesian", weights=120),
    ConfigTemplate("bins", 0.3, weights=500),
    Wide(WideConfig(width=32, depth=2, epochs=4, rate=0.02, dropout=0.0, ripple=0.2, jumps=0.4,
                    focus=0.97)),
    ConfigTemplate("robust", "ard"),
    ConfigTemplate("robust", "ard", activation="tanh"),
)  # fmt: skip

_RACE_ROWS = 200  # This many held-out rows are enough to recognise a loser.
_WINNERS = 0.375  # About this share of racers win, so time is reserved for their other folds.
_LEADING_SHARE = 0.4  # A racer with this share of the blend gets all folds, even over the budget.
# Later folds are given up if keeping them makes the error this many times larger.
_FAR_AHEAD = 1.05
_BLEND_STEPS = 8  # This many steps of greedy selection show which learners get a share.
_BLEND_CELLS = 40_000  # To stay cheap, a blend is scored on about this many rows times outputs,
_MIN_BLEND_ROWS = 1000  # plus this many rows, so that many outputs still leave enough rows.


def race(
    run: Run,
    data: CVData,
    pool: Sequence[Candidate],
    entrants: Sequence[Candidate],
    budget_for: Callable[[float], float],
    deadline: Deadline,
) -> list[Candidate]:
    """Return the pool, plus the untrained `entrants` that win a place in it.

    The first entrants that the budget pays for are the *racers*, and train on a few folds. The
    racers that get a share of a blend then train on the other folds. If the budget pays for every
    fold of every entrant, all win. `budget_for(gain)` gives the seconds that may be spent, where
    `gain` is the fraction by which the racers lower the pool's error.
    """
    n_folds, allowed = len(data.splits), budget_for(0.0)
    fold_cost = {entrant: entrant.learner.seconds(data) for entrant in entrants}
    held_out = np.cumsum([len(split.held_out.rows) for split in data.splits])
    race_folds = min(int(held_out.searchsorted(_RACE_ROWS)) + 1, n_folds)
    if n_folds * sum(fold_cost.values()) <= allowed:
        race_folds = n_folds
    other_folds, race_rows = n_folds - race_folds, held_out[race_folds - 1]

    # Admit entrants in order while the budget lasts, and until there are at least two candidates.
    racers: list[Candidate] = []
    committed = 0.0
    for entrant, cost in fold_cost.items():
        expected_cost = (race_folds + _WINNERS * other_folds) * cost
        if max(committed + expected_cost, n_folds * cost) <= allowed or len(pool) + len(racers) < 2:
            racers.append(entrant)
            committed += expected_cost
    spent = race_folds * sum(fold_cost[entrant] for entrant in racers)
    racers = cross_fit(run, data, racers, deadline, race_folds, report=not other_folds)

    # Raise the budget by what the racers gain, and train the winners on the other folds.
    shares, race_error = greedy_blend(data, [*racers, *pool])
    allowed = budget_for(max(1 - race_error / (greedy_blend(data, pool, race_rows)[1] + 1e-300), 0))
    winners = []
    for share, entrant in sorted(zip(shares, racers), key=lambda pair: -pair[0]):
        cost = other_folds * fold_cost[entrant]
        affordable = share > 0 and spent + cost <= allowed
        if cost == 0 or affordable or share > _LEADING_SHARE:
            winners.append(entrant)
            spent += cost
    pool = [*pool, *cross_fit(run, data, winners, deadline, report=True)]

    if deadline() and greedy_blend(data, pool, race_rows)[1] > _FAR_AHEAD * race_error:
        # The best racers ran out of time. To keep them, drop every candidate's later folds.
        return [one.first(data, race_folds) for one in dict.fromkeys([*pool, *racers])]
    return pool


def budget(data: CVData, gain: float) -> float:
    """The seconds, as `Learner.seconds` estimates them, that a fit may spend on its pool.

    The budget grows with the rows, columns and outputs, and with `gain`, the pool's relative
    improvement over the linear model: a large gain means little noise, so further learners help.
    """
    n_rows, n_columns = len(data.sample.used), len(data.sample.table)
    breadth = (np.clip(n_columns / 10, 1, 25) * max(len(data.sample.targets) / 2, 1)) ** 0.4
    # From 10,000 to 20,000 rows the learners' costs rise faster, and the best would be left out.
    length = (n_rows / 10_000) ** 0.75 * np.clip(n_rows / 10_000, 1, 2) ** 0.5
    return float(0.27 + 1.5 * gain**2 + 1.15 * breadth * length)


def greedy_blend(
    data: CVData, candidates: Sequence[Candidate], max_rows: float = np.inf
) -> tuple[np.ndarray, float]:
    """The candidates' shares in a blend by greedy selection, and the blend's error. Both come from
    the first out-of-fold rows that every candidate has predicted."""
    covered = min(candidate.outputs.shape[1] for candidate in candidates)
    rows = int(min(max_rows, covered, _BLEND_CELLS // len(data.targets) + _MIN_BLEND_ROWS))
    stack = np.array([candidate.outputs[:, :rows] for candidate in candidates])
    return greedy_selection(
        lambda mixes: map(data.error, np.tensordot(mixes, stack, 1)), len(stack), _BLEND_STEPS
    )
