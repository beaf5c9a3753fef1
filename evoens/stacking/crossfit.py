"""Training learners on the folds in parallel, and turning the chosen ones into ensemble members.

A *member* is the mean of a candidate's models, as the fitted ensemble stores it.

`run.map(function, data, jobs)` calls `function(data, *job)` on the workers, and yields each job's
position and result as it finishes. Calling a `Deadline` tells whether it has passed.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evoens.model.external import OpaqueMember
from evoens.model.interface import BaseMember
from evoens.model.member import EvolvedFeatures
from evoens.runtime.run import Deadline, Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner

_BRIEF = 0.0035  # Seconds. Shorter fits mostly run Python code, which more threads only slow down.


@dataclass(eq=False)
class Candidate:
    """A learner with its `models` for the folds trained so far, which are always the first folds.

    `outputs` are the models' predictions for `data.oof_rows`, and `error` is their loss. `evolved`
    are extra features, found by genetic programming, that the learner gets after the table's.
    `seed` gives the candidate random draws of its own in training.
    """

    learner: Learner
    seed: int = 0
    evolved: EvolvedFeatures | None = None
    models: tuple[Any, ...] = ()
    outputs: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    error: float = np.inf

    def first(self, data: CVData, n_folds: int) -> "Candidate":
        """This candidate with the models, outputs and error of only its first `n_folds` folds."""
        outputs = self.outputs[:, : sum(len(s.held_out.rows) for s in data.splits[:n_folds])]
        error = data.error(outputs)
        return replace(self, models=self.models[:n_folds], outputs=outputs, error=error)

    def untrained(self) -> "Candidate":
        """This candidate without its models and outputs, which is cheap to send to a worker."""
        return Candidate(self.learner, self.seed, self.evolved)

    def seconds(self, data: CVData) -> float:
        """An estimate of one fold's training time."""
        return self.learner.seconds(data.with_features(self.evolved))

    def member(self, data: CVData, fold: int, model: Any, out_of_fold: bool = False) -> Any:
        """One fold's model as a function from a table to outputs: the predictor for new rows, or
        with `out_of_fold` the predictor that gave the fold's held-out outputs."""
        finish = self.learner.out_of_fold if out_of_fold else self.learner.finished
        member: Any = finish(data.with_features(self.evolved), fold, model)
        return replace(member, evolved=self.evolved) if self.evolved else member

    def fold_members(self, data: CVData) -> list[BaseMember]:
        """For each fold, the predictor that gave its held-out outputs, before any refit."""
        models = (self.member(data, *entry, out_of_fold=True) for entry in enumerate(self.models))
        # `OpaqueMember` wraps a plain function, such as a user's estimator, as a member.
        return [one if isinstance(one, BaseMember) else OpaqueMember((one,)) for one in models]

    def size(self, data: CVData, count: int) -> int:
        """The number of weights in a member that averages the last `count` models."""
        models = [self.member(data, fold, model) for fold, model in enumerate(self.models)]
        return data.average_models(models[-count:]).pruned().n_weights


def cross_fit(
    run: Run,
    data: CVData,
    candidates: Sequence[Candidate],
    deadline: Deadline | None,
    n_folds: int | None = None,
    report: bool = False,
) -> list[Candidate]:
    """Train each candidate, in place, on the folds that it lacks, up to `n_folds` if given.

    Returns the candidates that neither diverged nor ran out of time. A `deadline` of None sets no
    limit. With `report`, each finished candidate advances the run's progress by a step.
    """
    n_folds, limit = n_folds or len(data.splits), deadline or Deadline()
    missing = [(c, fold) for c in candidates for fold in range(len(c.models), n_folds)]
    seconds = {candidate: candidate.seconds(data) for candidate in candidates}
    if limit.at == np.inf:
        # The slowest jobs go first, so that the workers finish at about the same time. Under a time
        # limit the order stays, because the caller lists the best learners first.
        missing.sort(key=lambda job: -seconds[job[0]])
    # Brief jobs run without threads. An estimate of 0 seconds means that the time is unknown.
    brief = all(seconds.values()) and sum(seconds[c] for c, _ in missing) < _BRIEF * len(missing)
    jobs = [(c.untrained(), fold, limit) for c, fold in missing]
    done: dict[Candidate, dict[int, tuple]] = {candidate: {} for candidate in candidates}
    for position, result in run.map(_fit_fold, data, jobs, brief):
        candidate, fold = missing[position]
        if result is not None:
            done[candidate][fold] = result
        # Once a candidate has all its folds, append the new models and outputs in the folds' order.
        if done[candidate] and len(candidate.models) + len(done[candidate]) == n_folds:
            models, outputs = zip(*(result for _, result in sorted(done[candidate].items())))
            earlier = [candidate.outputs] if candidate.models else []
            candidate.outputs = np.hstack([*earlier, *outputs])
            candidate.models += models
            candidate.error = data.error(candidate.outputs)
            if report:
                run.step(data.loss.reported(candidate.error))
    run.cut_short |= limit()
    return [candidate for candidate in candidates if len(candidate.models) == n_folds]


def finish_members(
    run: Run, data: CVData, chosen: Sequence[tuple[str, Candidate, Sequence[int]]], refit: bool
) -> list[BaseMember]:
    """For each (name, candidate, folds), make the member that averages the models of those folds.

    With `refit`, each model first trains further on all rows.
    """
    kept = [(candidate, fold) for _, candidate, folds in chosen for fold in folds]
    # The slowest jobs go first, so that the workers finish at about the same time.
    kept.sort(key=lambda job: -job[0].seconds(data))
    refitted = {}
    if refit:
        run.begin("refit", len(kept))
        jobs = [(c.untrained(), fold, c.models[fold], c.error, run.deadline) for c, fold in kept]
        for position, model in run.map(_refit_fold, data, jobs):
            if model is not None:
                refitted[kept[position]] = model
            run.step()
    run.cut_short |= run.deadline()
    members = []
    for name, candidate, folds in chosen:
        models = {fold: refitted.get((candidate, fold), candidate.models[fold]) for fold in folds}
        predictors = [candidate.member(data, fold, models[fold]) for fold in folds]
        members.append(data.average_models(predictors, name, data.loss.reported(candidate.error)))
    return members


def greedy_selection(
    losses: Callable[[np.ndarray], Iterable[float]],
    n_members: int,
    rounds: int = 25,
    repeats: bool = True,
    member_cost: float = 0.0,
) -> tuple[np.ndarray, float]:
    """The members' shares and the ensemble's loss, by forward selection (Caruana et al., 2004).

    Each round adds the member that lowers the loss most, and the best round wins. With `repeats`, a
    member may be added again, which raises its share. `losses` gives the loss for each row of a
    matrix of shares (mixes, members). Each distinct member adds a penalty of `member_cost`.
    """
    counts, choices = np.zeros(n_members), np.eye(n_members)
    best, lowest, loss = choices[0], np.inf, np.inf
    for taken in range(1, 1 + (rounds if repeats else min(rounds, n_members))):
        # `counts` has how often each member was taken. Each row of `mixes` takes one member more.
        mixes = counts + (choices if repeats else choices[counts == 0])
        errors = np.fromiter(losses(mixes / taken), float)
        costs = errors + member_cost * np.count_nonzero(mixes, axis=1)
        counts = mixes[costs.argmin()]
        if costs.min() < lowest:
            best, lowest, loss = counts / taken, costs.min(), errors[costs.argmin()]
    return best, float(loss)


def _fit_fold(
    data: CVData, candidate: Candidate, fold: int, deadline: Deadline
) -> tuple[object, np.ndarray] | None:
    """The fold's model and its held-out outputs. None if time is up, or if the model has diverged,
    which shows in outputs that are NaN or huge."""
    if deadline():
        return None
    data, learner = data.with_features(candidate.evolved), candidate.learner
    rng = np.random.default_rng([data.seed, candidate.seed, fold])
    model = learner.fit(data, fold, rng, deadline)
    with np.errstate(all="ignore"):
        outputs = learner.held_out(data, fold, model)
    return (model, outputs) if (abs(outputs) < 1e100).all() else None


def _refit_fold(
    data: CVData, candidate: Candidate, fold: int, model: object, error: float, deadline: Deadline
) -> object:
    """The refitted model; None if the model is unchanged, so that a worker need not send it."""
    if deadline():
        return None
    data = data.with_features(candidate.evolved)
    refitted = candidate.learner.refit(data, fold, model, error, deadline)
    return None if refitted is model else refitted
