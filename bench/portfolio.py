"""Derives GEMS's portfolio: greedy selection among many learners, over many tables.

Each learner is cross-fitted and refitted once on each tuning table, and its predictions are kept in
the user's cache folder. Delete them there after changing a learner.
"""

import pickle
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from bench.medium_tables import CACHE, EXTRA, MEDIUM
from bench.report import compile_kernels, show
from bench.tables import SUITE, load
from evoens import GEMSClassifier, GEMSRegressor
from evoens.data.frames import Frame
from evoens.data.reading import read_sample
from evoens.gems.algorithm import split
from evoens.gems.portfolio import budget
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit, finish_members
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.small_networks import ConfigTemplate, linear_learner
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.wide_networks import Wide, WideConfig

SIZE = 12
LOG_PLACE = 3  # Kept for a log link: few tuning tables need one, but prices and counts do.
_SHAPES = (
    WideConfig(),
    WideConfig(96, 3, 16, 0.02, 0.03, ripple=0.9, jumps=0.3, spikes=0.03, focus=0.3),
    WideConfig(96, 2, 18, 0.02, 0.15, 96, ripple=1.3, jumps=0.5, spikes=0.3, focus=0.2),
    WideConfig(64, 3, 8, 0.028, 0.0, 12, ripple=1.2, jumps=0.5, spikes=0.5, focus=1.0),
    WideConfig(64, 3, 20, 0.014, 0.05, 16, ripple=0.0, jumps=0.0, spikes=0.0, focus=0.0),
    WideConfig(64, 3, 16, 0.02, 0.08, 128, True, ripple=0.3, jumps=1.0, spikes=0.4, focus=0.95),
    WideConfig(96, 3, 24, 0.02, 0.2, 24, ripple=0.4, jumps=0.0, spikes=0.0, focus=0.0),
    WideConfig(32, 2, 4, 0.02, 0.0, ripple=0.2, jumps=0.4, focus=0.97),
    WideConfig(64, 2, 30, 0.02, 0.25, 64, True, ripple=1.5, jumps=0.7, spikes=0.3, focus=0.5),
)
CANDIDATES: list[Learner] = [
    *map(Wide, _SHAPES),
    *(Wide(_SHAPES[i], log=True) for i in (0, 2, 3)),
    ConfigTemplate("robust", "ard"),
    ConfigTemplate("robust", "ard", "auto"),
    ConfigTemplate("robust", "ard", "relu"),
    ConfigTemplate("robust", "ard", "tanh"),
    ConfigTemplate("robust", "ard", weights=80),
    ConfigTemplate("robust", "ard", weights=120, log=True),
    ConfigTemplate("robust", "bayesian", weights=120),
    ConfigTemplate("robust", 0.1, "tanh", depth=3),
    ConfigTemplate("robust", 0.3, "relu", depth=3, weights=400),
    ConfigTemplate("robust", 1.0, "relu", log=True),
    ConfigTemplate("bins", "bayesian", "tanh"),
    ConfigTemplate("bins", "ard", "relu"),
    ConfigTemplate("bins", 0.3, weights=500),
]


class Trial(NamedTuple):
    """One learner on one table: outputs for the out-of-fold rows and for the test rows."""

    oof: np.ndarray
    test: np.ndarray
    seconds: float
    refit_seconds: float
    n_weights: int


class Problem:
    """One split of one table, as GEMS would see it."""

    def __init__(self, name: str, fold: int) -> None:
        table, self.name, self._folder = load(name), name, CACHE / "portfolio" / f"{name}-{fold}"
        # The small suite is benchmarked on other folds than these.
        train, test = table.folds(seed=7)[fold] if name in SUITE else table.split()
        options, X = (GEMSClassifier if table.classify else GEMSRegressor)(), table.X.iloc[train]
        sample = read_sample(X, table.y[train], None, table.classify)
        task = Task.of(FitArguments(X, table.y[train]), sample, options)
        self.data: CVData = split(task, options, Run(), np.random.default_rng(fold))[1]
        self._table = self.data.sample.schema.read(Frame(table.X.iloc[test]))
        self.test_targets = task.sample.target.encode(table.y[test])

    def trial(self, learner: Learner | None) -> Trial | None:
        """None stands for the linear model, and is given for a learner that does not suit."""
        file = self._folder / f"{zlib.crc32(repr(learner).encode()):08x}"
        if not file.exists():
            sized = learner.for_table(self.data, np.inf) if learner else linear_learner(self.data)
            if sized and learner and 5 * sized.seconds(self.data) > 0.6 * budget(self.data, 1.0):
                sized = None  # A race could hardly pay for it.
            self._folder.mkdir(parents=True, exist_ok=True)
            file.write_bytes(pickle.dumps(sized and tuple(self._train(sized))))
        return (fields := pickle.loads(file.read_bytes())) and Trial(*fields)

    def _train(self, learner: Learner) -> Trial:
        with Run() as run:
            started = time.process_time()
            [candidate] = cross_fit(
                run, self.data, [Candidate(learner, zlib.crc32(repr(learner).encode()))], None
            )
            fitted = time.process_time()
            [member] = finish_members(
                run, self.data, [("", candidate, range(len(self.data.splits)))], True
            )
            seconds = fitted - started, time.process_time() - fitted
            test = np.hstack([member(part) for part in np.array_split(self._table, 10, axis=1)])
        return Trial(candidate.outputs, test, *seconds, member.n_weights)


class Scores:
    """How far each pool of `CANDIDATES` is from that of them all, on one problem's test rows."""

    def __init__(self, problem: Problem) -> None:
        data, self.name = problem.data, problem.name
        trials = dict(enumerate(map(problem.trial, [*CANDIDATES, None])))
        known = {i: trial for i, trial in trials.items() if trial}
        self._index, self._power = (
            {i: k for k, i in enumerate(known)},
            1 if data.sample.classify else 0.5,
        )
        self._oof = _gram([t.oof - data.targets for t in known.values()])
        self._test = _gram([t.test - problem.test_targets for t in known.values()])
        self.costs = np.zeros(len(trials))
        self.costs[list(known)] = [t.seconds + t.refit_seconds / 2 for t in known.values()]
        self.costs /= budget(data, 1.0)
        self._best = self._loss(list(known))

    def regret(self, portfolio: Sequence[int]) -> float:
        """The log of the loss ratio, for the linear model and those that the budget pays for."""
        pool, left = [len(CANDIDATES)], 1.0
        for candidate in portfolio:
            if candidate in self._index and (self.costs[candidate] <= left or len(pool) < 2):
                pool.append(candidate)
                left -= self.costs[candidate]
        return float(np.log(self._loss(pool) / self._best))

    def _loss(self, pool: Sequence[int]) -> float:
        block = np.ix_(*[[self._index[candidate] for candidate in pool]] * 2)
        root = np.linalg.cholesky(
            self._oof[block] / self._oof[block].diagonal().min() + 1e-9 * np.eye(len(pool))
        ).T
        # With a row of ones to be matched to 1, the solution is the simplex's, up to its scale.
        shares = nnls(np.vstack([root, np.ones(len(pool))]), np.eye(len(pool) + 1)[-1])[0]
        return float(shares @ self._test[block] @ shares / shares.sum() ** 2) ** self._power


def _gram(residuals: Sequence[np.ndarray]) -> np.ndarray:
    flat = np.reshape(residuals, (len(residuals), -1))
    return flat @ flat.T / flat.shape[1]


def derive(problems: Sequence[Scores]) -> list[int]:
    """Each time, the candidate that lowers the mean regret most for its cost."""
    counts = Counter(problem.name for problem in problems)
    weights = [1 / counts[problem.name] for problem in problems]

    def mean(portfolio: list[int]) -> float:
        # Or the few tables on which losses differ severalfold would decide alone.
        return float(
            np.average(np.arcsinh([p.regret(portfolio) / 0.03 for p in problems]), weights=weights)
        )

    costs, portfolio = 0.2 + np.average([p.costs for p in problems], 0, weights), list[int]()
    while len(portfolio) < SIZE:
        now, rest = mean(portfolio), [i for i in range(len(CANDIDATES)) if i not in portfolio]
        if len(portfolio) == LOG_PLACE:
            rest = [i for i in rest if getattr(CANDIDATES[i], "log", False)] or rest
        portfolio.append(max(rest, key=lambda i: (now - mean([*portfolio, i])) / costs[i] ** 0.5))
    return portfolio


def run(quick: bool) -> None:
    compile_kernels()
    splits = [(name, fold) for name in SUITE for fold in range(3)] + [
        (name, 0) for name in MEDIUM | EXTRA
    ]
    problems = [
        Scores(Problem(*entry)) for entry in ([("tae", 0), ("yacht", 0)] if quick else splits)
    ]
    portfolio, names = derive(problems), dict.fromkeys(problem.name for problem in problems)
    without = {name: derive([p for p in problems if p.name != name]) for name in names}

    def ratio(portfolios: dict[str, list[int]], size: int) -> float:
        regrets = (
            [p.regret(portfolios[name][:size]) for p in problems if p.name == name]
            for name in names
        )
        return float(np.exp(np.median([np.mean(own) for own in regrets])))

    rows = (
        [CANDIDATES[i], ratio(dict.fromkeys(names, portfolio), size), ratio(without, size)]
        for size, i in enumerate(portfolio, 1)
    )
    title = f"Median loss over that of all {len(CANDIDATES)} candidates, as the portfolio grows"
    show(title, ["learner", "on the tuning tables", "leaving each table out"], rows)
