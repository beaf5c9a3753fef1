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

# As shares of what the pool has cost.
_SEARCH = 0.06
_MEMBERS = 0.35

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

    # A linear model could use few of the features, and so must not be the one to try them.
    networks = [one.learner for one in leaders if getattr(one.learner, "hidden", True)] or [usual]
    lines = [one.learner for one in leaders if one.learner not in networks]
    learners = [Featured(learner, evolved) for learner in (*networks, *lines)]
    entrants = _entered(data, learners, options, rng)
    run.begin("members with features", len(entrants))
    if not entrants or not _helps(run, data, entrants[0], pool, deadline):
        return pool
    left, affordable = _MEMBERS * cost - _seconds(data, entrants[0].learner), []
    for entrant in entrants[1:]:
        if _seconds(data, entrant.learner) <= left:
            affordable.append(entrant)
            left -= _seconds(data, entrant.learner)
    return [*pool, entrants[0], *cross_fit(run, data, affordable, deadline, report=True)]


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


def _helps(
    run: Run, data: CVData, entrant: Candidate, pool: list[Candidate], deadline: Deadline
) -> bool:
    """Train the entrant on all folds, unless it has not even half the gain on the first few."""
    trial = min(_TRIAL_FOLDS, len(data.splits)), _MIN_GAIN / 2
    for n_folds, gain in trial, (len(data.splits), _MIN_GAIN):
        if not cross_fit(run, data, [entrant], deadline, n_folds):
            return False
        before = greedy_blend(data, pool, entrant.outputs.shape[1])[1]
        if greedy_blend(data, [*pool, entrant])[1] >= (1 - gain) * before:
            return False
    return True


def _entered(
    data: CVData, learners: Sequence[Learner], options: GEMSOptions, rng: Generator
) -> list[Candidate]:
    sized = (learner.for_table(data, options.max_weights or math.inf) for learner in learners)
    return [Candidate(learner, int(rng.integers(2**32))) for learner in sized if learner]


def _is_ours(candidate: Candidate) -> bool:
    return isinstance(candidate.learner, LMConfig | Wide | Featured)


def _seconds(data: CVData, learner: Learner) -> float:
    return len(data.splits) * learner.seconds(data)
