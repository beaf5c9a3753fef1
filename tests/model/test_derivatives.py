import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.linear_model import LinearRegression

from evoens import (
    GEMSClassifier,
    GEMSRegressor,
    MLPRegressor,
    SelfAGPClassifier,
    SelfAGPRegressor,
    load,
)
from evoens.data.reading import read_sample
from evoens.model.mix import vote
from evoens.model.results import Result
from evoens.nn.activations import NAMES
from tests.model.io.exporting import COLUMNS, assert_exports_match, random_model, with_tree
from tests.model.io.test_files import FIXTURES
from tests.support import mixed, numbers, quick


def assert_matches_differences(model, X, steps):
    """`steps` has the step of each column that has a slope."""
    X = pd.DataFrame(X)
    slopes = model.jacobian(X)
    expected = np.zeros((len(X), model.model_(X).size // len(X), X.shape[1]))
    for name, step in steps.items():
        up, down = X.copy(), X.copy()
        up[name], down[name] = X[name] + step, X[name] - step
        run = 2 * (step.total_seconds() if isinstance(step, pd.Timedelta) else step)
        rise = (model.model_(up) - model.model_(down)).reshape(len(X), -1)
        expected[:, :, X.columns.get_loc(name)] = rise / run
    size = abs(expected).max(axis=(0, 1)) + 1e-9
    assert slopes.shape == expected.shape and expected.any()
    assert_allclose(slopes / size, expected / size, atol=1e-4)


def fresh(kind):
    """Rows off every corner, some of them beyond the training rows."""
    X = mixed(kind, 40, seed=1)[0]
    return X.assign(age=X["age"] + 0.37, size=X["size"] * np.repeat([1, 5], 20))


STEPS = {"size": 1e-6, "income": 1e-6, "age": 1e-5}
NUMBERS, NUMBER_STEPS = numbers(MLPRegressor, 40, seed=1)[0], dict.fromkeys(range(3), 1e-6)


def test_every_estimator_and_member_also_after_loading(kind, tmp_path):
    model, X = quick(kind).fit(*mixed(kind)), fresh(kind)
    for predictor in model, *getattr(model, "members_", [])[:1]:
        assert_matches_differences(predictor, X, STEPS)
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").jacobian(X), model.jacobian(X))


@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor((8, 2), [NAMES, "tanh"], encoding="bins", max_iter=5),
        GEMSClassifier.paper(4, generations=5),
        quick(SelfAGPRegressor, scheme="ED2", n_members=4),
        quick(SelfAGPClassifier, scheme="ED1", n_members=4),
    ],
    ids=["activations", "paper", "ED2", "ED1"],
)
def test_every_activation_encoding_and_scheme(model):
    model.set_params(random_state=0).fit(*mixed(type(model)))
    assert_matches_differences(model, fresh(type(model)), STEPS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("link", ["identity", "log", "softmax"])
def test_wide_members_links_trends_the_floor_and_times(link):
    rng = np.random.default_rng(0)
    names = ["name", "number", "word", "moment", "duration", "empty"]
    X = pd.DataFrame({name: COLUMNS[name](rng, 160) for name in names})
    X, classify = X.mask(rng.random(X.shape) < 0.1), link == "softmax"
    y = rng.integers(3, size=100) if classify else rng.normal(size=(100, 2)) ** [1, 2]
    model = random_model(read_sample(X[:100], y, classify=classify), rng, link=link)
    assert classify or 0 < (model.predict(X[100:])[:, 1] == 0).mean() < 1
    second = pd.Timedelta(seconds=0.25)
    steps = {"number": 1e-6, "moment": second, "duration": second}
    assert_matches_differences(model, X[100:], steps)


def test_outputs_that_are_raised_to_be_probabilities(tmp_path):
    rng = np.random.default_rng(0)
    X, y = numbers(MLPRegressor)[0], rng.integers(3, size=80)
    model = random_model(read_sample(X, np.eye(3)[y]), rng)
    target = read_sample(X, y, classify=True).target
    model.result_ = Result(model=replace(model.model_, target=target, intervals=None))
    assert (model.predict_proba(NUMBERS) < 1e-200).any()
    assert_matches_differences(model, NUMBERS, NUMBER_STEPS)
    assert_exports_match(model, NUMBERS, tmp_path)


def test_a_vote_is_flat():
    model = with_tree("(avg(*(0.3)(a))(vote(a)(b)(c)))", {"vote": vote})
    assert_matches_differences(model, NUMBERS, NUMBER_STEPS)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v1-[A-Z]*.npz")), ids=lambda p: p.stem)
def test_version_1_files(path):
    model, rng = load(path), np.random.default_rng(0)
    schema = model.model_.schema
    X = pd.DataFrame(
        {
            schema.column_name(column): rng.choice(levels, 9) if levels else rng.normal(size=9)
            for column, levels in enumerate(schema.levels)
        }
    )
    assert_matches_differences(model, X, dict.fromkeys(X.select_dtypes(float), 1e-4))
    with pytest.raises(AttributeError, match="version 1 file"):
        model.outside(X)


def test_code_of_the_users_is_refused_by_name():
    with pytest.raises(ValueError, match="node 'top' is your own function"):
        with_tree("(top(a)(b))", {"top": np.maximum}).jacobian(NUMBERS)
    model = quick(GEMSRegressor, estimators={"line": LinearRegression()}, keep_pool=True)
    [external] = [m for m in model.fit(*numbers(GEMSRegressor)).pool_ if m.name == "line"]
    with pytest.raises(ValueError, match="member 'line' is your own estimator"):
        external.jacobian(NUMBERS)


@pytest.mark.parametrize("side", [0, 1])
def test_an_optimiser_finds_its_way_back_from_either_bound(side, tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    model = MLPRegressor(4, encoding="bins", max_iter=30, random_state=0)
    model.fit(X, ((X - 0.2) ** 2).sum(axis=1) + 1)
    best = minimize(
        lambda x: model.predict([x])[0],
        model.bounds_[:, side],
        jac=lambda x: model.jacobian([x])[0, 0],
        bounds=model.bounds_,
    )
    assert_allclose(best.x, 0.2, atol=0.25)
    assert_exports_match(model, model.bounds_.T, tmp_path)


def test_memory_does_not_grow_beyond_the_result():
    X, y = numbers(MLPRegressor)
    model, peaks = random_model(read_sample(X, y), np.random.default_rng(0), hidden=(64,)), []
    for rows in X.repeat(60, axis=0), X.repeat(300, axis=0):
        tracemalloc.start()
        slopes = model.jacobian(rows)
        peaks.append(tracemalloc.get_traced_memory()[1] - slopes.nbytes)
        tracemalloc.stop()
        assert_allclose(slopes[:: len(rows) // len(X)], model.jacobian(X), atol=1e-12)
    assert peaks[1] < 1.1 * peaks[0]
