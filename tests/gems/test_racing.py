from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from evoens import GEMSClassifier, GEMSRegressor, load
from evoens.gems.algorithm import _bagged_folds
from evoens.gems.portfolio import PORTFOLIO, budget, race
from evoens.model.member import as_networks
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit, greedy_selection
from evoens.stacking.learner import Learner
from evoens.stacking.wide_networks import Wide
from tests.support import cv_data, mixed, numbers, outputs, quick

X = np.random.default_rng(0).normal(size=(3000, 8))


@dataclass(eq=False)
class Sum(Learner):
    """Knows the effect of some columns on y, which is the sum of the first four."""

    columns: list
    cost: float = 0.1
    folds: list = field(default_factory=list)

    def fit(self, data, fold, rng, deadline):
        self.folds.append(fold)
        return lambda table: table[self.columns].sum(axis=0, keepdims=True) / 2

    def seconds(self, data):
        return self.cost


def raced(learners, budget=0.9, earned=0, run=None):
    data, run = cv_data(GEMSRegressor(), X, X[:, :4].sum(axis=1)), run or Run()
    pool = cross_fit(run, data, [Candidate(Sum([0]), 0)], None)
    entrants = [Candidate(one, 0) for one in learners]
    return race(run, data, pool, entrants, lambda gain: budget + earned * gain, run.deadline)


def test_losers_get_one_fold_and_winners_all():
    good, bad = Sum([0, 1, 2]), Sum([5, 6, 7])
    assert [candidate.learner for candidate in raced([bad, good])[1:]] == [good]
    assert bad.folds == [0] and good.folds == [0, 1, 2, 3, 4]


def test_a_budget_that_pays_for_every_fold_needs_no_race():
    good, bad = Sum([0, 1, 2]), Sum([5, 6, 7])
    assert len(raced([bad, good], budget=1.1)) == 3 and bad.folds == [0, 1, 2, 3, 4]


def test_only_as_many_race_as_the_budget_pays_for():
    learners = [Sum([0, 1, 2, 3]), *(Sum([5]) for _ in range(11))]
    raced(learners, budget=1.6)  # Each is expected to take two and a half folds.
    assert [bool(one.folds) for one in learners] == [True] * 6 + [False] * 6


def test_the_budget_passes_by_what_it_cannot_pay_for():
    first, expensive, cheap = Sum([0, 1]), Sum([0, 1, 2, 3], cost=50), Sum([0, 1, 2])
    raced([first, expensive, cheap], budget=2)
    assert not expensive.folds and len(cheap.folds) == 5


@pytest.mark.parametrize(("earned", "n_folds"), [(0, 1), (100, 5)])
def test_a_race_that_lowers_the_error_earns_its_lesser_winners_their_folds(earned, n_folds):
    leader, lesser = Sum([0, 1, 2]), Sum([0, 3])
    raced([leader, lesser], budget=0.6, earned=earned)
    assert len(leader.folds) == 5 and len(lesser.folds) == n_folds


@pytest.mark.parametrize("n_rows", [10_000, 14_000, 20_000, 30_000, 100_000])
def test_the_first_five_learners_race_on_any_long_table(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 9))
    data = cv_data(GEMSRegressor(), X, np.exp(X[:, 0]))
    sized = filter(None, (learner.for_table(data, np.inf) for learner in PORTFOLIO[:5]))
    assert 2.5 * sum(learner.seconds(data) for learner in sized) < budget(data, 0)


def test_a_race_that_runs_out_of_time_keeps_its_leader(monkeypatch):
    leader = Sum([0, 1, 2, 3])
    monkeypatch.setattr("evoens.runtime.run.now", lambda: len(leader.folds))
    pool = raced([leader], budget=0.4, run=(run := Run(max_time=2)))
    assert pool[-1].learner is leader and [len(one.models) for one in pool] == [1, 1]
    assert run.cut_short


def test_a_fit_that_is_stopped_in_the_race_is_better_than_linear(monkeypatch):
    clock, y = count(), X[:, 0] * X[:, 1]
    monkeypatch.setattr("evoens.runtime.run.now", lambda: next(clock))
    model = GEMSRegressor(max_time=300, random_state=0).fit(X[:2500], y[:2500])
    assert model.score(X[2500:], y[2500:]) > 0.8 and "cut short" in model.summary()
    assert 0.5 < np.isnan(model.oof_prediction_).mean() < 1


def test_greedy_selection_with_and_without_repeats_and_costs():
    def losses(mixes):
        return ((mixes - [0.75, 0.25, 0]) ** 2).sum(axis=1)

    assert_allclose(greedy_selection(losses, 3)[0], [0.75, 0.25, 0])
    assert_allclose(greedy_selection(losses, 3, member_cost=0.2)[0], [1, 0, 0])
    assert set(greedy_selection(losses, 3, repeats=False)[0]) <= {0, 0.5, 1}


@pytest.mark.parametrize("kind", [GEMSRegressor, GEMSClassifier])
@pytest.mark.parametrize("bound", [20, 150, 30_000])
def test_max_weights_bounds_the_whole_ensemble(kind, bound, tmp_path):
    model = quick(kind, n_networks=8, max_weights=bound).fit(*mixed(kind, 300))
    model.save(tmp_path / "model")
    assert sum(member.n_weights for member in load(tmp_path / "model").members_) <= bound
    assert model.score(*mixed(kind, seed=1)) > 0.75


def test_wide_members_keep_networks_by_their_shares_with_or_without_the_pool():
    y = np.sign(X[:, 0] * X[:, 1]) + np.floor(X[:, 2]) + np.sin(5 * X[:, 3])
    settings = {"n_networks": 8, "member_penalty": 0, "evolve_features": False, "random_state": 0}
    model, keeping = (GEMSRegressor(keep_pool=keep, **settings).fit(X, y) for keep in (False, True))
    pairs = zip(model.model_.members, model.model_.combiner.shares)
    wide = [
        (len(as_networks(one).networks), share) for one, share in pairs if "wide" in one.description
    ]
    assert len(wide) > 1 and all(abs(n - min(8 * share, 5)) < 1 for n, share in wide)
    assert_allclose(keeping.predict(X), model.predict(X))


def test_in_time_order_wide_members_keep_their_latest_folds():
    pool = [Candidate(Wide(), seed) for seed in range(3)]
    counts, shares = dict.fromkeys(pool, 5), dict(zip(pool, [0.5, 0.25, 0.25]))
    in_turn, latest = (
        list(_bagged_folds(cv_data(GEMSRegressor(cv=cv), X, X[:, 0]), counts, shares, 1).values())
        for cv in (5, TimeSeriesSplit(5))
    )
    assert in_turn == [[1, 2, 3, 4], [0, 4], [2, 3]] and latest == [[1, 2, 3, 4], [3, 4], [3, 4]]


def test_a_bound_that_nothing_meets_names_the_least():
    with pytest.raises(ValueError, match=r"max_weights must be at least \d+"):
        quick(GEMSClassifier, max_weights=1).fit(*numbers(GEMSClassifier))


def test_the_whole_portfolio_trains_and_bags(tmp_path):
    X, y = mixed(GEMSRegressor)
    model = quick(GEMSRegressor, n_networks=13, keep_pool=True).fit(X, np.exp(y / 2))
    notes = " ".join(map(repr, model.pool_))
    assert all(word in notes for word in ("wide", "log link", "bins", "ard", "linear"))
    assert all(np.corrcoef(outputs(member, X), y)[0, 1] > 0.6 for member in model.pool_)


@pytest.mark.parametrize("bound", [40, 200])
def test_a_tight_bound_on_many_columns_still_leaves_room_for_a_network(bound):
    X = np.random.default_rng(0).normal(size=(900, 150))
    y = X[:, 3] + X[:, 90] ** 2
    model = quick(GEMSRegressor, max_weights=bound).fit(X[:600], y[:600])
    assert (
        sum(m.n_weights for m in model.members_) <= bound and model.score(X[600:], y[600:]) > 0.85
    )
