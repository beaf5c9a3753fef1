"""The default pool: its learners, its budget, and the race that spends the budget."""

from collections.abc import Callable, Sequence

import numpy as np

from evoens.runtime.run import Deadline, Run
from evoens.stacking.crossfit import Candidate, cross_fit, greedy_selection
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.small_networks import ConfigTemplate
from evoens.stacking.wide_networks import Wide, WideConfig

# As `python -m bench portfolio` derives it.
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

_RACE_ROWS = 200  # Enough held-out rows to recognise a loser.
_WINNERS = 0.375  # About this share of the entrants win, so the budget is kept for their folds.
_LEADING_SHARE = 0.4  # An entrant with this share of the blend is finished even over the budget.
_FAR_AHEAD = 1.05  # A ratio of errors for which it is worth giving up the later folds.
_BLEND_STEPS = 8  # Of greedy selection: enough to see which learners get a share.
_BLEND_CELLS = 40_000  # Rows times outputs that a blend is scored on, so that it stays cheap.
_MIN_BLEND_ROWS = 1000  # Added to those, so that many outputs still leave enough rows.


def budget(data: CVData, gain: float) -> float:
    """The seconds, as `Learner.seconds` estimates them, that a fit may spend on its pool.

    They grow with the rows, columns and outputs, and with `gain`, the pool's relative improvement
    over the linear model: a large gain means little noise, so further learners still help.
    """
    n_rows, n_columns = len(data.sample.used), len(data.sample.table)
    breadth = (np.clip(n_columns / 10, 1, 25) * max(len(data.sample.targets) / 2, 1)) ** 0.4
    # From 10,000 to 20,000 rows the learners' costs rise faster, and the best would be left out.
    length = (n_rows / 10_000) ** 0.75 * np.clip(n_rows / 10_000, 1, 2) ** 0.5
    return float(0.27 + 1.5 * gain**2 + 1.15 * breadth * length)


def race(
    run: Run,
    data: CVData,
    pool: Sequence[Candidate],
    entrants: Sequence[Candidate],
    budget: Callable[[float], float],
    deadline: Deadline,
) -> list[Candidate]:
    """The pool, and those entrants that win a place in it.

    `budget(gain)` returns the seconds that may be spent; `gain` is the relative fall of the pool's
    error. The first entrants that it pays for train side by side on a few folds, and those that get
    a share of the blend then on the others. If the budget pays for every fold, all get a place.
    """
    n_folds, allowed = len(data.splits), budget(0.0)
    fold_cost = {entrant: entrant.learner.seconds(data) for entrant in entrants}
    held_out = np.cumsum([len(split.held_out.rows) for split in data.splits])
    race_folds = min(int(held_out.searchsorted(_RACE_ROWS)) + 1, n_folds)
    if n_folds * sum(fold_cost.values()) <= allowed:
        race_folds = n_folds
    other_folds, race_rows = n_folds - race_folds, held_out[race_folds - 1]

    racers: list[Candidate] = []
    expected = 0.0
    for entrant, cost in fold_cost.items():
        further = (race_folds + _WINNERS * other_folds) * cost
        if max(expected + further, n_folds * cost) <= allowed or len(pool) + len(racers) < 2:
            racers.append(entrant)
            expected += further
    spent = race_folds * sum(fold_cost[entrant] for entrant in racers)
    racers = cross_fit(run, data, racers, deadline, race_folds, report=not other_folds)

    shares, race_error = greedy_blend(data, [*racers, *pool])
    allowed = budget(max(1 - race_error / (greedy_blend(data, pool, race_rows)[1] + 1e-300), 0))
    winners = []
    for share, entrant in sorted(zip(shares, racers), key=lambda pair: -pair[0]):
        rest = other_folds * fold_cost[entrant]
        if rest == 0 or (share > 0 and spent + rest <= allowed) or share > _LEADING_SHARE:
            winners.append(entrant)
            spent += rest
    pool = [*pool, *cross_fit(run, data, winners, deadline, report=True)]

    if deadline() and greedy_blend(data, pool, race_rows)[1] > _FAR_AHEAD * race_error:
        # The best racers did not finish. To keep them, cut everyone back to the race's folds.
        return [one.first(data, race_folds) for one in dict.fromkeys([*pool, *racers])]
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
