"""Evolved features and effort, as a user meets them."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import GEMSClassifier, GEMSRegressor, load, plot
from evoens.datasets import premiums, tic_tac_toe
from evoens.gems import feature_language
from evoens.gems.feature_language import FeatureLanguage, Found
from evoens.gems.portfolio import PORTFOLIO
from evoens.gp import ramped_half_and_half
from tests.gems.test_feature_language import frame
from tests.model.io.exporting import FAST, assert_exports_match, random_model
from tests.support import cv_data, outputs, quick


def shops(n_rows, seed):
    """Each day of the year has its own level, and the price counts by area."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "month": rng.integers(1, 13, n_rows),
            "day": rng.integers(1, 29, n_rows),
            "price": rng.uniform(1, 3, n_rows),
            "idle": rng.normal(size=n_rows),
        }
    )
    levels = np.random.default_rng(0).normal(size=(13, 29))[X["month"], X["day"]]
    return X, rng.normal(2 * levels + X["price"])


@pytest.fixture(scope="module", params=[GEMSRegressor, GEMSClassifier])
def model(request):
    X, y = shops(3000, 1)
    return request.param(random_state=0).fit(X, y > 2 if request.param is GEMSClassifier else y)


def test_a_cross_is_found_and_shown_with_its_gain(model):
    best = max(model.evolved_features_, key=lambda feature: feature.gain)
    assert {*best.split(" & ")} == {"month", "day"} and 0.01 < best.gain < 1
    assert best in model.summary() and pickle.loads(pickle.dumps(best)).gain == best.gain
    assert model.feature_importances_.shape == (4,) and model.feature_importances_[3] < 0.02
    [member, *_] = [one for one in model.members_ if "with features" in repr(one)]
    assert isinstance(member.hidden_layer_sizes, tuple)
    assert best in [text.get_text() for text in plot.network(member).texts]


def test_it_lowers_the_loss_on_new_rows_and_the_reported_one_stays_honest():
    (X, y), (new, truth) = shops(3000, 2), shops(6000, 3)
    model, plain = (
        GEMSRegressor(evolve_features=on, random_state=0).fit(X, y) for on in (True, False)
    )
    loss, plain_loss = (np.sqrt(np.mean((m.predict(new) - truth) ** 2)) for m in (model, plain))
    assert loss < 0.97 * plain_loss and not plain.evolved_features_
    low, high = model.predict_interval(new)
    assert (
        loss < 1.06 * model.losses_["ensemble"] and np.mean((low < truth) & (truth < high)) > 0.87
    )


def test_files_exports_and_explanations_agree(model, tmp_path):
    rows = shops(12, 5)[0].astype(float)
    rows.iloc[:3, 0] = np.nan, 14, 2.4
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    assert_array_equal(outputs(opened, rows), outputs(model, rows))
    assert opened.summary() == model.summary()
    assert_exports_match(model, rows, tmp_path)
    why = model.explain(rows)
    assert_allclose(why.base_values + why.values.sum(axis=1), outputs(model, rows), atol=1e-5)
    assert abs(why.values[:, 3]).mean() < 0.2 * abs(why.values[:, 1]).mean()


def test_any_feature_exports_with_missing_cells_zeros_and_far_values(tmp_path):
    data, rng = cv_data(GEMSRegressor(), frame(400, 0), np.arange(400)), np.random.default_rng(0)
    language = FeatureLanguage(data.sample, list(range(len(data.sample.table))))
    trees = ramped_half_and_half(language.grammar, 60, rng, depth=3)
    evolved = feature_language.build_features(language, [Found(tree, 0.1) for tree in trees])
    networks = random_model(data.with_features(evolved).sample, rng).model_.members[1]
    model = random_model(data.sample, rng)
    members = model.model_.members[0], replace(networks, evolved=evolved)
    object.__setattr__(model.model_, "members", members)
    rows = frame(40, 1)
    rows.loc[:2, "net gain"] = 0, 1e200, -1e-200
    assert np.isfinite(model.predict(rows)).all() and np.isfinite(model.jacobian(rows)).all()
    assert_exports_match(model, rows, tmp_path, FAST)


def test_the_body_mass_index_is_usually_found():
    found = 0
    for seed in range(4):
        X, y = premiums(3000, seed)
        texts = GEMSRegressor(random_state=seed).fit(X, y).evolved_features_
        found += any(text.count("height") == 2 and text.count("weight") == 1 for text in texts)
        if found == 2:
            break
    assert found == 2


@pytest.mark.parametrize("kind", [GEMSRegressor, GEMSClassifier])
def test_noise_yields_no_feature_and_the_model_of_a_fit_without(kind):
    without = []
    for seed in range(10):
        X, noise = (
            frame(500, seed).iloc[:, :5],
            np.random.default_rng([seed, 1]).lognormal(size=500),
        )
        y = noise > 2 if kind is GEMSClassifier else noise
        if not (model := quick(kind).fit(X, y)).evolved_features_:
            without.append((model, X, y))
    assert len(without) >= 9
    model, X, y = without[0]
    plain = quick(kind, evolve_features=False).fit(X, y)
    assert_array_equal(outputs(model, X), outputs(plain, X))


def test_a_difference_of_dates_still_acts_on_later_rows():
    rng = np.random.default_rng(0)
    ordered, lag = pd.Series(pd.date_range("2021-01-01", periods=1500)), rng.integers(12, size=1500)
    X = pd.DataFrame({"ordered": ordered, "sent": ordered + pd.to_timedelta(lag, unit="D")})
    y = 8 * (lag > 5) + rng.normal(size=1500) + 0.3 * rng.normal(size=1500).cumsum()
    model = GEMSRegressor(random_state=0).fit(X[:1200], y[:1200])
    predicted, late = model.predict(X[1300:]), lag[1300:] > 5
    assert model.evolved_features_ and predicted[late].mean() - predicted[~late].mean() > 5


def test_the_papers_settings_evolve_no_feature():
    model = GEMSClassifier.paper(2, generations=1, population_size=4).fit(*tic_tac_toe())
    assert not model.evolve_features and not model.evolved_features_


def test_effort_trains_more_and_repeats_on_any_workers():
    X, y = shops(300, 0)

    def fitted(effort, executor=None, **options):
        model = GEMSRegressor(effort=effort, random_state=0, **options)
        return model.fit(X, y, executor=executor)

    least, more = fitted(0.1), fitted(3)
    assert least.pool_size_ < more.pool_size_
    assert more.losses_["ensemble"] < least.losses_["ensemble"]
    assert_array_equal(fitted(3, n_jobs=2).predict(X), more.predict(X))
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        assert_array_equal(fitted(3, executor).predict(X), more.predict(X))
    with pytest.raises(ValueError, match="effort must be"):
        GEMSRegressor(effort=0).fit(X, y)


def test_time_that_runs_out_in_a_later_stage_is_reported(monkeypatch):
    seen, stage = set(), "features"
    monkeypatch.setattr("evoens.runtime.run.now", lambda: 90 * (stage in seen))
    model = GEMSRegressor(effort=4, max_time=100, callback=lambda step: seen.add(step.stage))
    assert "cut short" in model.fit(*shops(200, 0)).summary() and stage in seen


def test_effort_lengthens_the_training_of_wide_and_small_networks():
    data = cv_data(GEMSRegressor(), *shops(3000, 0))
    for learner in PORTFOLIO[0], PORTFOLIO[2].for_table(data, np.inf):
        assert learner.lengthened(3).seconds(data) == pytest.approx(3 * learner.seconds(data), 0.1)


def test_features_and_effort_keep_a_bound_on_the_weights():
    model = GEMSRegressor(effort=2, max_weights=1500, random_state=0).fit(*premiums(600, 0))
    assert sum(member.n_weights for member in model.members_) <= 1500
