"""GEMS's default learners, their time budget, and the race that decides which get trained.

The *pool* is the list of candidates that are trained on all folds. A *blend* is a weighted mean of
candidates, and a candidate's weight is its *share*.

`cross_fit` trains candidates in place on the folds that they lack, up to a given number. It returns
those that neither diverge nor run out of time, and with `report` advances the progress bar. The
budget is in seconds that are estimated from sizes. Only `deadline()` reads the clock.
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
# `Wide` is a wide network: `depth` layers of `width` units, with the learning rate `rate`. It reads
# a number through a learned curve with about `knots` knots. The curve starts as a line in the
# values or their `ranks`, plus random waves (`ripple`) and steps (`jumps`). `spikes` is the rate at
# which single knots learn, `focus` shrinks the initial curves of columns that seem irrelevant, and
# `log` predicts y through a log link.
# `ConfigTemplate` is a small network with about `weights` weights on a small table. Its first
# argument encodes numbers: "robust" scales them and compresses heavy tails, and "bins" cuts them at
# quantiles. Its second is the weight decay: fixed, learned ("bayesian"), or learned for each column
# ("ard"). The activation "auto" is a smooth rectifier under a last layer of tanh.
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
_CLEARLY_WORSE = 1.05  # A pool is clearly worse if its error is this many times the race's.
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
    fold of every entrant, all win.

    The given `pool` has the linear model and any of the user's estimators. `budget_for(gain)` is
    `budget(data, gain)`, below, times the user's effort. The gain is 0 until the racers train.
    """
    n_folds, allowed = len(data.splits), budget_for(0.0)
    fold_cost = {entrant: entrant.learner.seconds(data) for entrant in entrants}
    # The race takes the first folds that together hold out `_RACE_ROWS` rows.
    held_out = np.cumsum([len(split.held_out.rows) for split in data.splits])
    race_folds = min(int(held_out.searchsorted(_RACE_ROWS)) + 1, n_folds)
    if n_folds * sum(fold_cost.values()) <= allowed:
        race_folds = n_folds
    other_folds, race_rows = n_folds - race_folds, held_out[race_folds - 1]

    # Admit each entrant, in order, that passes two tests: its expected cost fits into what is left
    # of the budget, and all its folds would fit into the whole budget. Skip both tests while there
    # are fewer than two candidates.
    racers: list[Candidate] = []
    committed = 0.0
    for entrant, cost in fold_cost.items():
        expected_cost = (race_folds + _WINNERS * other_folds) * cost
        if max(committed + expected_cost, n_folds * cost) <= allowed or len(pool) + len(racers) < 2:
            racers.append(entrant)
            committed += expected_cost
    spent = race_folds * sum(fold_cost[entrant] for entrant in racers)
    racers = cross_fit(run, data, racers, deadline, n_folds=race_folds, report=not other_folds)

    # Raise the budget by the gain: the fraction by which the racers lower the pool's error.
    shares, race_error = greedy_blend(data, [*racers, *pool])
    allowed = budget_for(max(1 - race_error / (greedy_blend(data, pool, race_rows)[1] + 1e-300), 0))
    # Largest share first, a racer wins if it has no folds left to train, if it has a share and the
    # rest of the budget pays for its other folds, or if it leads the blend.
    winners = []
    for share, entrant in sorted(zip(shares, racers), key=lambda pair: -pair[0]):
        cost = other_folds * fold_cost[entrant]
        affordable = share > 0 and spent + cost <= allowed
        if cost == 0 or affordable or share > _LEADING_SHARE:
            winners.append(entrant)
            spent += cost
    pool = [*pool, *cross_fit(run, data, winners, deadline, report=True)]

    # If time ran out, the best racers may have been dropped, which leaves the pool clearly worse
    # than the race's blend. Then keep all racers instead. Candidates must have the same folds, so
    # `first` cuts each one back to its models and outputs for the race's folds.
    if deadline() and greedy_blend(data, pool, race_rows)[1] > _CLEARLY_WORSE * race_error:
        return [one.first(data, race_folds) for one in dict.fromkeys([*pool, *racers])]
    return pool


def budget(data: CVData, gain: float) -> float:
    """The seconds, as `Learner.seconds` estimates them, that a fit may spend on its pool.

    `gain`, from 0 to 1, is the fraction by which the racers lower the error in `race`. A large gain
    means little noise, so further learners help.

    The constants are empirical settings, not derived ones. Any table gets 0.27 seconds, and up to
    1.5 more for its gain. A table of 10,000 rows, 10 columns and one output has a `breadth` and a
    `length` of 1, and gets another 1.15 seconds. Other tables get that part scaled by both.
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
    the first out-of-fold rows that every candidate has predicted.

    Each step of `greedy_selection` adds the candidate that helps most, perhaps again. It asks for
    the errors of `mixes` (mixes, candidates) of the `stack` (candidates, outputs, rows).
    """
    covered = min(candidate.outputs.shape[1] for candidate in candidates)
    rows = int(min(max_rows, covered, _BLEND_CELLS // len(data.targets) + _MIN_BLEND_ROWS))
    stack = np.array([candidate.outputs[:, :rows] for candidate in candidates])
    return greedy_selection(
        lambda mixes: map(data.error, np.tensordot(mixes, stack, 1)), len(stack), _BLEND_STEPS
    )
