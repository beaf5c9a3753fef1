"""Further members of a pool: on evolved features, and with evolved recipes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evoens.features.algorithm import evolve_features
from evoens.gems.portfolio import PORTFOLIO, budget
from evoens.gems.recipes import mutated
from evoens.learners.featured import Featured
from evoens.learners.lm import LMConfig
from evoens.learners.wide import Wide
from evoens.options import GEMSOptions
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.racing import ROUND_SIZE, greedy_blend, race

_SEARCH = 0.06  # Of what the pool has cost, for a search that finds nothing.
_MEMBERS = 0.35  # Of the same, for the members with features.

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
    leaders = [candidate for _, candidate in ranked if _is_ours(candidate)]
    if not leaders or deadline():
        return pool
    # Where no network won its race, the races still took about as long as one network would.
    usual, leader = PORTFOLIO[0], leaders[0]
    cost = max(sum(_seconds(data, one.learner) for one in pool), _seconds(data, usual))
    outputs = np.tensordot(shares, [candidate.outputs for candidate in pool], 1)
    guide = data.bagged([leader.learner.finished(data, 0, leader.models[0])])
    seconds = _SEARCH * cost * max(options.effort, 1)
    run.begin("features", 1)
    evolved = evolve_features(data, groups, outputs, guide, seconds, deadline, rng)
    run.step()
    if evolved is None:
        return pool

    # The leader tries them, and so does a wide network, which alone can follow a feature's steps.
    own = [candidate.learner for candidate in leaders]
    first = [own[0], next((learner for learner in own if isinstance(learner, Wide)), usual)]
    first = list(dict.fromkeys(first))
    triers, others = (
        _entered(data, [Featured(learner, evolved) for learner in part], options, rng)
        for part in (first, [learner for learner in own if learner not in first])
    )
    run.begin("members with features", len(triers) + len(others))
    if not (winners := _helping(run, data, triers, pool, deadline)):
        return pool
    left, affordable = _MEMBERS * cost - sum(_seconds(data, one.learner) for one in triers), []
    for entrant in others:
        if _seconds(data, entrant.learner) <= left:
            affordable.append(entrant)
            left -= _seconds(data, entrant.learner)
    return [*pool, *winners, *cross_fit(run, data, affordable, deadline, report=True)]


def with_recipes(
    run: Run,
    data: CVData,
    pool: list[Candidate],
    options: GEMSOptions,
    deadline: Deadline,
    rng: Generator,
) -> list[Candidate]:
    """The pool after a second race, with the effort that is left. Its entrants are the portfolio's
    learners, with any features, and then mutations of those that lead."""
    featured = [one.learner for one in pool if isinstance(one.learner, Featured)]
    learners = [Featured(one, featured[0].evolved) if featured else one for one in PORTFOLIO]
    entrants = _entered(data, learners, options, rng)
    linear_error = max(candidate.error for candidate in pool)
    gain = 1 - greedy_blend(data, pool)[1] / (linear_error + 1e-300)
    seconds = (options.effort - 1) * budget(data, gain)

    def children(pool: Sequence[Candidate]) -> list[Candidate]:
        ours = list(filter(_is_ours, pool))
        parents = rng.choice(len(ours), ROUND_SIZE, p=greedy_blend(data, ours)[0])
        return _entered(data, [mutated(ours[k].learner, rng) for k in parents], options, rng)

    run.begin("recipes", round(options.effort * len(PORTFOLIO)))
    return race(run, data, pool, entrants, lambda _: seconds, deadline, children)


def _helping(
    run: Run, data: CVData, entrants: list[Candidate], pool: list[Candidate], deadline: Deadline
) -> list[Candidate]:
    """The entrants that a blend with the pool uses, if it gains enough by them. They train on all
    folds only if they have half of that gain on the first few."""
    trial = min(_TRIAL_FOLDS, len(data.splits)), _MIN_GAIN / 2
    for n_folds, gain in trial, (len(data.splits), _MIN_GAIN):
        if not (entrants := cross_fit(run, data, entrants, deadline, n_folds)):
            return []
        before = greedy_blend(data, pool, entrants[0].outputs.shape[1])[1]
        shares, after = greedy_blend(data, [*entrants, *pool])
        entrants = [
            one for one, share in zip(entrants, shares) if share and after < (1 - gain) * before
        ]
    return entrants


def _entered(
    data: CVData, learners: Sequence[Learner], options: GEMSOptions, rng: Generator
) -> list[Candidate]:
    sized = (learner.for_table(data, options.max_weights or math.inf) for learner in learners)
    return [Candidate(learner, int(rng.integers(2**32))) for learner in sized if learner]


def _is_ours(candidate: Candidate) -> bool:
    return isinstance(candidate.learner, LMConfig | Wide | Featured)


def _seconds(data: CVData, learner: Learner) -> float:
    return len(data.splits) * learner.seconds(data)
