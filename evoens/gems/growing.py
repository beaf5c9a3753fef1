"""Further members of a pool, which also read evolved features."""

import math

import numpy as np
from numpy.random import Generator

from evoens.features.algorithm import evolve_features
from evoens.gems.portfolio import PORTFOLIO
from evoens.learners.lm import LMConfig
from evoens.learners.wide import Wide
from evoens.options import GEMSOptions
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.racing import greedy_blend

# As shares of what the pool has cost: a search that finds nothing, and the members with features.
_SEARCH_SHARE, _MEMBERS_SHARE = 0.08, 0.35


_TRIAL_FOLDS = 2
_MIN_GAIN = 0.01  # Of the blend's error. One more member without features gains up to about this.


def with_features(
    run: Run,
    data: CVData,
    groups: np.ndarray | None,
    pool: list[Candidate],
    options: GEMSOptions,
    deadline: Deadline,
    rng: Generator,
) -> list[Candidate]:
    """The pool, and its leading learners once more with evolved features, if those help."""
    shares = greedy_blend(data, pool)[0]
    ranked = sorted(zip(shares, pool), key=lambda pair: (-pair[0], pair[1].error))
    leaders = [
        candidate for _, candidate in ranked if isinstance(candidate.learner, LMConfig | Wide)
    ]
    if not leaders or deadline():
        return pool
    # Where no network won its race, the race still took about as long as one network would.
    usual, leader = PORTFOLIO[0], leaders[0]
    cost = max(sum(one.seconds(data) for one in pool), usual.seconds(data))  # Of one fold.
    outputs = np.tensordot(shares, [candidate.outputs for candidate in pool], 1)
    guide = data.bagged([leader.learner.finished(data, 0, leader.models[0])])
    run.begin("features", 1)
    seconds = _SEARCH_SHARE * cost * len(data.splits)
    evolved = evolve_features(data, groups, outputs, guide, seconds, deadline, rng)
    run.step()
    if evolved is None:
        return pool

    # The leader tries them, and so does a wide network, which alone can follow a feature's steps.
    own = [candidate.learner for candidate in leaders]
    first = dict.fromkeys([own[0], next((one for one in own if isinstance(one, Wide)), usual)])
    triers: list[Candidate] = []
    affordable: list[Candidate] = []
    left = _MEMBERS_SHARE * cost
    for learner in first | dict.fromkeys(own):
        if sized := learner.for_table(data.featuring(evolved), options.max_weights or math.inf):
            entrant = Candidate(sized, int(rng.integers(2**32)), evolved)
            if learner in first or entrant.seconds(data) <= left:
                (triers if learner in first else affordable).append(entrant)
                left -= entrant.seconds(data)

    # The triers must show half of the needed gain on a few folds before anything more is trained.
    run.begin("members with features", len(triers) + len(affordable))
    tried = cross_fit(run, data, triers, deadline, min(_TRIAL_FOLDS, len(data.splits)))
    if not (promising := _helping(data, tried, pool, _MIN_GAIN / 2)):
        return pool
    trained = cross_fit(run, data, [*promising, *affordable], deadline, report=True)
    return pool + _helping(data, trained, pool, _MIN_GAIN)


def _helping(
    data: CVData, entrants: list[Candidate], pool: list[Candidate], gain: float
) -> list[Candidate]:
    """The entrants that a blend with the pool uses, if they lower its error by that share."""
    if not entrants:
        return []
    before = greedy_blend(data, pool, entrants[0].outputs.shape[1])[1]
    shares, after = greedy_blend(data, [*entrants, *pool])
    return [one for one, share in zip(entrants, shares) if share and after < (1 - gain) * before]
