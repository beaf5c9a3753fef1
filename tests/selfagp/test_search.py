import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import GEMSRegressor, SelfAGPClassifier, SelfAGPRegressor
from evoens.datasets import mexican_hat
from evoens.options import SelfAGPOptions
from evoens.runtime.run import Run
from evoens.selfagp.architecture import Architecture
from evoens.selfagp.decision import Decision
from evoens.selfagp.evaluator import ArchitectureEvaluator
from evoens.stacking.small_networks import linear_learner
from tests import naive
from tests.support import cv_data, numbers, quick

ARCHITECTURES = [
    Architecture.of([0, 1], [[name] * 8]) for name in ("tanh", "sine", "relu", "gaussian")
]


def trained(X, y, architectures=ARCHITECTURES, cv=3):
    data = replace(cv_data(GEMSRegressor(cv=cv), X, y), trend=None)
    with Run() as run:
        evaluator = ArchitectureEvaluator(
            run, data, SelfAGPOptions(regularization=0.01, race=False), run.deadline
        )
        return data, evaluator.train(architectures)


@pytest.mark.parametrize("scheme", ["ED1", "ED2"])
def test_decision_schemes_match_brute_force(scheme):
    rng = np.random.default_rng(0)
    data, members = trained(rng.normal(size=(60, 2)), rng.normal(size=(60, 2)))
    decision, known = (
        Decision(scheme, data, linear_learner(data).encoded(data)),
        np.array([m.outputs for m in members]),
    )
    combiner = decision.combiner(members)
    points = combiner.encoder(data.sample.table[:, data.oof_rows.rows]).T

    table, new = rng.normal(size=(2, 30)), rng.normal(size=(4, 2, 30))
    expected = [
        naive.nearest_decision(scheme, points, known, data.targets, point, new[:, :, row])
        for row, point in enumerate(combiner.encoder(table).T)
    ]
    assert_array_equal(combiner(new, table).T, expected)

    folds = np.arange(60) // 20
    for row, answer in enumerate(decision.outputs(members).T):
        others = folds != folds[row]
        judged = points[others], known[:, :, others], data.targets[:, others]
        assert_array_equal(
            answer, naive.nearest_decision(scheme, *judged, points[row], known[:, :, row])
        )


@pytest.mark.parametrize("cv", [3, 0.5])
def test_on_pure_noise_ed2_is_no_better_than_chance(cv):
    rng = np.random.default_rng(0)
    data, members = trained(rng.normal(size=(400, 2)), rng.normal(size=400), cv=cv)
    oracle = np.min([(m.outputs - data.targets) ** 2 for m in members], axis=0).mean()
    assert oracle < 0.9 * data.targets.var()
    assert (
        Decision("ED2", data, linear_learner(data).encoded(data)).loss(members)
        > 0.97 * data.targets.var()
    )


def test_an_architecture_is_trained_once_and_alike_in_any_order():
    X, y = numbers(SelfAGPRegressor, n_columns=2)
    forwards, backwards = (
        trained(X, y, order)[1] for order in (ARCHITECTURES * 2, ARCHITECTURES[::-1])
    )
    assert forwards[0] is forwards[4]
    for a, b in zip(forwards, backwards[::-1]):
        assert_array_equal(a.outputs, b.outputs)


def test_the_front_trades_size_for_loss_and_each_network_works_alone():
    X, y = numbers(SelfAGPRegressor, 200)
    model = quick(SelfAGPRegressor, population_size=10, generations=3).fit(X[:150], y[:150])
    front = model.pareto_front_
    assert len(front) > 2 and all(np.diff([member.loss for member in front]) < 0)
    assert all(np.diff([member.n_weights for member in front]) > 0)
    assert front[0].score(X[150:], y[150:]) < 0.98 < front[-1].score(X[150:], y[150:])
    assert_allclose(
        np.mean([member.predict(X) for member in model.members_], axis=0), model.predict(X)
    )
    assert "holds no training rows" in model.summary()


@pytest.mark.parametrize("kind", [SelfAGPRegressor, SelfAGPClassifier])
def test_the_papers_settings_have_eight_recipes_two_stages_and_ed2(kind):
    X, y = numbers(kind, 150)
    model = kind.paper(4, population_size=10, generations=3, random_state=0).fit(X[:100], y[:100])
    assert len(model.members_) == 4 and model.score(X[100:], y[100:]) > 0.85
    assert model.history_["stage"].tolist() == [1] * 6 + [2] * 3
    assert model.history_["probabilities"].shape == (9, 8)
    assert set(model.history_["probabilities"].ravel() * 8) <= set(range(9))
    assert not model.inherit and not model.race
    assert "ED2. The model holds the inputs of 100 training rows" in model.summary()


def test_sixty_columns_of_which_two_matter():
    X, y = numbers(SelfAGPRegressor, 400, 60)
    model = quick(SelfAGPRegressor, population_size=8, generations=2).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.85


class Copying(ThreadPoolExecutor):
    """Runs copies of the jobs, as other processes would."""

    def submit(self, function, *arguments):
        return super().submit(function, *pickle.loads(pickle.dumps(arguments)))


def test_heirs_and_races_give_the_same_model_on_any_workers():
    X, y = numbers(SelfAGPRegressor)
    model = quick(SelfAGPRegressor, generations=4, cv=3)
    expected = model.fit(X, y).summary(), model.predict(X).tolist()
    assert (model.set_params(n_jobs=3).fit(X, y).summary(), model.predict(X).tolist()) == expected
    with Copying(2) as executor:
        assert (model.fit(X, y, executor=executor).summary(), model.predict(X).tolist()) == expected


def test_finalists_train_on_where_there_is_no_noise():
    X, y = mexican_hat(400, random_state=0)
    assert quick(SelfAGPRegressor).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 1 - 1e-8
