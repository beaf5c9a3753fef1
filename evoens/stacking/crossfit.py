"""Candidates: learners that are trained on every fold, selected out of fold, and made members."""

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

_BRIEF = 0.0035  # Seconds. Shorter fits are mostly Python, and two threads take longer than one.


@dataclass(eq=False)
class Candidate:
    """A learner and the models of its first folds. `outputs` are those models' for `oof_rows`.

    With `evolved` features, the learner trains on a table that has those features too.
    """

    learner: Learner
    seed: int = 0
    evolved: EvolvedFeatures | None = None
    models: tuple[Any, ...] = ()
    outputs: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    error: float = np.inf

    def first(self, data: CVData, n_folds: int) -> "Candidate":
        """The same, as if there were only that many folds."""
        outputs = self.outputs[:, : sum(len(s.held_out.rows) for s in data.splits[:n_folds])]
        return replace(
            self, models=self.models[:n_folds], outputs=outputs, error=data.error(outputs)
        )

    def seconds(self, data: CVData) -> float:
        """About how long one fold takes to train."""
        return self.learner.seconds(data.featuring(self.evolved))

    def member(self, data: CVData, fold: int, model: Any, out_of_fold: bool = False) -> Any:
        """One fold's model as a function of the table: as it will predict, or as it predicted
        the fold's held-out rows."""
        finish = self.learner.out_of_fold if out_of_fold else self.learner.finished
        member: Any = finish(data.featuring(self.evolved), fold, model)
        return replace(member, evolved=self.evolved) if self.evolved else member

    def fold_members(self, data: CVData) -> list[BaseMember]:
        """Each fold's model as it was judged, before any refit."""
        models = (self.member(data, *entry, out_of_fold=True) for entry in enumerate(self.models))
        return [one if isinstance(one, BaseMember) else OpaqueMember((one,)) for one in models]

    def size(self, data: CVData, count: int) -> int:
        """The weights of its last `count` models, as one member."""
        models = [self.member(data, fold, model) for fold, model in enumerate(self.models)]
        return data.bagged(models[-count:]).pruned().n_weights


def cross_fit(
    run: Run,
    data: CVData,
    candidates: Sequence[Candidate],
    deadline: Deadline | None,
    n_folds: int | None = None,
    report: bool = False,
) -> list[Candidate]:
    """Train the candidates on the folds that they lack, of all or of the first `n_folds`.

    Returns those that neither diverged nor ran out of time; without a deadline, nothing stops them.
    With `report`, each is a step of the run's progress.
    """
    n_folds, limit = n_folds or len(data.splits), deadline or Deadline()
    lacking = [(c, fold) for c in candidates for fold in range(len(c.models), n_folds)]
    seconds = {candidate: candidate.seconds(data) for candidate in candidates}
    if limit.at == np.inf:
        # The slowest go first, so that workers end together. Under a time limit the given order
        # stays, because it has the best learners first.
        lacking.sort(key=lambda job: -seconds[job[0]])
    brief = all(seconds.values()) and sum(seconds[c] for c, _ in lacking) < _BRIEF * len(lacking)
    jobs = [(c.learner, c.evolved, fold, c.seed, limit) for c, fold in lacking]
    done: dict[Candidate, dict[int, tuple]] = {candidate: {} for candidate in candidates}
    for position, result in run.map(_fit, data, jobs, brief):
        candidate, fold = lacking[position]
        if result is not None:
            done[candidate][fold] = result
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
    """For each (name, candidate, folds), the models of those folds as one member."""
    kept = [(candidate, fold) for _, candidate, folds in chosen for fold in folds]
    # The slowest go first, so that no worker is left alone with one at the end.
    kept.sort(key=lambda job: -job[0].seconds(data))
    models = {(candidate, fold): candidate.models[fold] for candidate, fold in kept}
    if refit:
        run.begin("refit", len(kept))
        jobs = [
            (c.learner, c.evolved, fold, c.models[fold], c.error, run.deadline) for c, fold in kept
        ]
        for position, model in run.map(_refit, data, jobs):
            if model is not None:
                models[kept[position]] = model
            run.step()
    run.cut_short |= run.deadline()
    return [
        data.bagged(
            [candidate.member(data, fold, models[candidate, fold]) for fold in folds],
            name,
            data.loss.reported(candidate.error),
        )
        for name, candidate, folds in chosen
    ]


def _fit(
    data: CVData, learner: Learner, evolved: Any, fold: int, seed: int, deadline: Deadline
) -> tuple[object, np.ndarray] | None:
    """The fold's model and its held-out outputs; None if time is up or the model has diverged."""
    if deadline():
        return None
    data = data.featuring(evolved)
    model = learner.fit(data, fold, np.random.default_rng([data.seed, seed, fold]), deadline)
    with np.errstate(all="ignore"):
        outputs = learner.held_out(data, fold, model)
    return (model, outputs) if (abs(outputs) < 1e100).all() else None


def _refit(
    data: CVData,
    learner: Learner,
    evolved: Any,
    fold: int,
    model: object,
    error: float,
    deadline: Deadline,
) -> object:
    """The refitted model; None if it is unchanged, so that a worker need not send it back."""
    if deadline():
        return None
    refitted = learner.refit(data.featuring(evolved), fold, model, error, deadline)
    return None if refitted is model else refitted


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
