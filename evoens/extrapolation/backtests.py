"""Backtests: learners are trained anew on the rows up to some time, and predict the later ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evoens.data.folds import WeightedRows, random_folds, thinned
from evoens.data.sample import Sample
from evoens.learners.constant import Constant, ConstantLearner
from evoens.learners.external import ExternalLearner
from evoens.model.interface import BaseMember
from evoens.preprocessing.trend import fit_trend
from evoens.runtime.deadline import Deadline
from evoens.runtime.run import Run
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.task import Given, Task

_ORIGINS = (0.5, 0.75)  # Shares of the rows. One alone would show a single path of the drift.
_FEWEST_PAST, _FEWEST_LATER = 12, 4  # Rows. Fewer could train, or judge, nothing.
_MOST_LATER = 2000  # Enough rows to judge on.
_STOPPING = 0.1  # Of the past rows. They stop the training, which the later ones must not.
_MAX_STRAYS = 3  # At each end of the times.
_STRAY_GAP = 0.25  # Of the other times' range, beyond the room that so many rows need anyway.
_JUDGED_EVERY = 3  # Of the groups that have rows on both sides of an origin, every third is judged.


class Entrant(NamedTuple):
    """A learner, and the name of its member. A `timeless` one does not see the time."""

    name: str
    learner: Learner
    timeless: bool = False


class Origin(NamedTuple):
    """The rows up to some time, and some of those after it."""

    past: np.ndarray
    later: WeightedRows


class Trial:
    """One backtest: `members` that were trained on the `past`, and the task's `later` rows."""

    def __init__(
        self,
        data: CVData,
        task: Task,
        past: Sample,
        later: WeightedRows,
        members: Sequence[BaseMember],
    ) -> None:
        self._data, (self._rows, self.row_weights) = data, later
        self.members, self.past = members, past
        self.table = task.sample.table[:, self._rows]
        self.targets = data.sample.targets[:, self._rows]
        time = data.sample.schema.time_feature
        assert time is not None
        self.time, self.end = time, float(self.past.table[time].max())
        self.horizons = self.table[time] - self.end

    @np.errstate(all="ignore")
    def outputs(self, member: BaseMember, table: np.ndarray) -> np.ndarray:
        """For a version of the later rows' `table`. An external estimator reads the user's own,
        and gives NaN if it refuses those, as it may for a level that the past lacks."""
        if not member.is_external:
            return member.outputs(table)
        try:
            return member.outputs(self._data.given_rows(self._rows))
        except ValueError:
            return np.full(self.targets.shape, np.nan)

    def error(self, outputs: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        """Of outputs for the later rows, on all of them or on some."""
        errors = self._data.loss.error(outputs[:, rows], self.targets[:, rows])
        return self._data.joint_error(np.average(errors, 1, self.row_weights[rows]))


def without_stray_times(task: Task) -> Task:
    """With a few times far from all others as missing. A mistyped year or an open end such as
    9999-12-31 must not pass for the end of the training period."""
    sample, time = task.sample, task.sample.schema.time_feature
    if time is None:
        return task
    times = sample.table[time]
    ascending = np.sort(times[~np.isnan(times) & (sample.row_weights > 0)])
    if len(ascending) < _FEWEST_PAST:
        return task
    first, last = ascending[[_MAX_STRAYS, -1 - _MAX_STRAYS]]
    gap = (last - first) * (_STRAY_GAP + 4 * _MAX_STRAYS / len(ascending))
    strays = (times < first - gap) | (times > last + gap)
    if first == last or not strays.any() or sample.schema.ranges is None:
        return task
    table, ranges = sample.table.copy(), sample.schema.ranges.copy()
    table[time, strays], ranges[time] = np.nan, (first, last)
    schema = replace(sample.schema, ranges=ranges)
    return replace(task, sample=replace(sample, schema=schema, table=table))


def origins(task: Task, rng: np.random.Generator) -> list[Origin]:
    """Those that have enough rows on both sides, for a time that varies. No group is on both."""
    sample, groups, time = task.sample, task.groups, task.sample.schema.time_feature
    times = sample.table[time]
    rows = sample.used[~np.isnan(times[sample.used])]
    last_but_one = np.unique(times[rows])[-2]
    found = []
    for end in np.unique(np.quantile(times[rows], _ORIGINS, method="lower").clip(max=last_but_one)):
        past, later = rows[times[rows] <= end], rows[times[rows] > end]
        if groups is not None:
            past = past[~np.isin(groups[past], _judged(groups[past], groups[later], rng))]
            later = later[~np.isin(groups[later], groups[past])]
        n_units = len(past if groups is None else np.unique(groups[past]))
        if len(past) >= _FEWEST_PAST and len(later) >= _FEWEST_LATER and n_units > 1:
            weighted = WeightedRows(later, sample.row_weights[later])
            found.append(Origin(past, thinned(sample, weighted, _MOST_LATER, rng)))
    return found


def _judged(past: np.ndarray, later: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of the groups that both `past` and `later` rows have, those that give up their past.

    They are dealt out by size, so that the seed does not decide whether enough rows are left.
    """
    both = rng.permutation(np.intersect1d(past, later))
    order = np.lexsort((np.bincount(past)[both], -np.bincount(later)[both]))
    return both[order[::_JUDGED_EVERY]]


def trained(
    run: Run, data: CVData, parts: Sequence[Task], entrants: Sequence[Entrant]
) -> list[list[BaseMember]]:
    """For each part of the rows, the entrants' members. They learn from no other rows, though
    all rows have chosen their learners and any evolved features. An external estimator that
    cannot be fitted becomes a member that predicts NaN."""
    if data.given is None:  # Only external estimators need the user's table, so it stays here.
        parts = [replace(task, given=Given(None, None)) for task in parts]
    # Entrants that read the same table share one job, and so its transforms.
    teams = [[one for one in entrants if one.timeless == kind] for kind in (False, True)]
    places = [(part, team) for team in teams if team for part in range(len(parts))]
    jobs = [(part, team, data.seed, run.deadline) for part, team in places]
    members: dict[tuple[int, str], BaseMember] = {}
    run.begin("backtests", len(jobs))
    for position, own in run.map(_trained, parts, jobs):
        members |= {(places[position][0], member.name): member for member in own}
        run.step()
    return [[members[part, one.name] for one in entrants] for part in range(len(parts))]


def _trained(
    parts: Sequence[Task], part: int, team: Sequence[Entrant], seed: int, deadline: Deadline
) -> list[BaseMember]:
    task, rng = parts[part], np.random.default_rng([seed, len(parts[part].sample)])
    if team[0].timeless:
        table = task.sample.table.copy()
        table[task.sample.schema.time_feature] = 0.0
        task = replace(task, sample=replace(task.sample, table=table))
    folds = random_folds(task.sample, task.sample.used, task.groups, _STOPPING, rng)
    trend = None if deadline() else fit_trend(task.sample)
    data = CVData.of(task, folds, rng, trend).for_externals(task)
    members = []
    for name, learner, _ in team:
        # Without a column or without time, a constant does what any learner could.
        learner = learner if not deadline() and data.transforms.n_varying() else ConstantLearner()
        try:
            model = learner.finished(data, 0, learner.fit(data, 0, rng, deadline))
        except ValueError:
            if not isinstance(learner, ExternalLearner):
                raise
            # It took the whole table, but may refuse a part, such as one with a single class.
            model = Constant(np.full((len(task.sample.targets), 1), np.nan))
        members.append(data.bagged([model], name).pruned())
    return members
