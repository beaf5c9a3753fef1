"""Text through the estimators: what is read, what is stored, and whether the losses are honest."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, TimeSeriesSplit

from evoens import GEMSClassifier, GEMSRegressor, MLPRegressor, SymbolicRegressor, load, plot
from evoens.data.folds import random_folds
from evoens.data.reading import read_sample
from evoens.runtime.run import Run
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.transforms.text import add_text_features, nest_text_scores
from tests.stacking.text.corpus import BAD, FILLERS, GOOD, filler, reviews, rmse
from tests.support import ESTIMATORS, cv_data, mixed, outputs, quick, target


def stored(model, folder):
    """All that a file, a pickle and an export hold."""
    model.save(folder / "model.npz")
    parts = (
        (folder / "model.npz").read_bytes(),
        pickle.dumps(model),
        model.export("python").encode(),
    )
    return b"".join(parts)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_reads_text(kind, tmp_path):
    (X, signal), (later, truth) = reviews(), reviews(seed=1)
    model = quick(kind).fit(X, target(kind, signal))
    assert model.score(later, target(kind, truth)) > 0.85
    assert model.feature_importances_[1] > 0.6
    [line] = [
        line for line in model.summary().split("\n") if "for higher" in line or "for 1" in line
    ]
    assert set(line.split(": ")[1].split()[:3]) == set(GOOD)

    why, expected = model.explain(later[:5]), outputs(model, later)
    assert why.values.shape[:2] == (5, 2)
    assert_allclose(why.base_values + why.values.sum(axis=1), expected[:5], atol=1e-9)
    assert not model.jacobian(later[:5])[..., 1].any() and np.isinf(model.bounds_[1]).all()
    model.save(tmp_path / "model.npz")
    assert_array_equal(outputs(load(tmp_path / "model.npz"), later), expected)
    assert_allclose(outputs(model, later.iloc[3].to_dict()), expected[3:4], atol=1e-9)


def test_misspellings_count_and_any_cell_is_read():
    model = quick(MLPRegressor).fit(*reviews())
    start = filler(np.random.default_rng(0), 1)[0]
    cells = [f"{start} EXCELENT!", f"{start} dreadfull!", "", None, "😀", "\ud800", 3.5, "好 ok"]
    predicted = model.predict({"x": [0.0] * len(cells), "review": cells})
    assert predicted[0] > predicted[1] + 0.5 and predicted[2] == predicted[3]
    assert (abs(predicted) < 2).all()
    unusual = model.outside({"x": [0, 0, 0], "review": [cells[0], "too short", None]})
    assert unusual[:, 1].tolist() == [False, True, True]
    with pytest.raises(ValueError, match="'review' is free text"):
        plot.partial_dependence(model, reviews()[0], "review")


@pytest.mark.filterwarnings("ignore:Every cell is missing")
def test_a_text_without_a_known_word_is_a_blank():
    (X, signal), (later, truth) = reviews(), reviews(seed=1)
    model = quick(GEMSRegressor).fit(X, signal)
    foreign, blank = later.assign(review="очень хорошо, спасибо!…"), later.assign(review=None)
    assert_array_equal(model.predict(foreign), model.predict(blank))
    low, high = model.predict_interval(foreign)
    assert np.mean((low <= truth) & (truth <= high)) > 0.8


def test_a_language_without_spaces_is_recognised():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    characters = rng.integers(0x4E00, 0x4E40, (400, 12))
    X = [["".join(map(chr, own)) + ["不好", "很好"][label]] for own, label in zip(characters, y)]
    assert quick(GEMSClassifier).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


def test_codes_are_ids_unless_they_are_listed():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    X = pd.DataFrame({"sku": [f"{['XL', 'SM'][label]}{k:04}Q" for k, label in enumerate(y)]})
    assert not read_sample(X, y).documents
    model = quick(MLPRegressor, text=["sku"]).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.9 and "Words that count" not in model.summary()
    with pytest.raises(ValueError, match=r"text must be a list of the names.*'SKU'"):
        MLPRegressor(text=["SKU"]).fit(X, y)


def test_ordinary_categories_and_addresses_are_no_text():
    X, y = mixed(MLPRegressor)
    X["contact"] = [f"{name} {name}son <{name}@example.org>" for name in FILLERS[:150]]
    X["signed"] = [f"Dr. Ann Lee, Sales and Marketing <ann{k % 9}@example.org>" for k in range(150)]
    X["status"] = np.resize(["never married", "married with children"], 150)
    with pytest.warns(UserWarning, match="'contact', 'signed'"):
        assert not read_sample(X, y).documents


def test_titles_are_read_both_ways_and_new_ones_by_their_words(tmp_path):
    rng = np.random.default_rng(0)
    ranks, trades = rng.integers(2, size=600), rng.choice(FILLERS[:60], 600)
    titles = [f"{['junior', 'senior'][rank]} {trade}" for rank, trade in zip(ranks, trades)]
    titles[:4] = ["chief zookeeper"] * 4
    X = pd.DataFrame({"title": titles, "x": rng.normal(size=600)})
    model = quick(GEMSRegressor).fit(X, rng.normal(ranks, 0.5))
    assert model.model_.schema.texts[0].is_category and b"zook" not in stored(model, tmp_path)
    low, high = model.predict({"title": ["junior cook", "senior cook"], "x": [0, 0]})
    assert high > low + 0.4


@pytest.mark.parametrize("cv", [2, KFold(2)])
def test_nothing_that_few_rows_share_is_stored(cv, tmp_path):
    X, y = reviews()
    X.loc[:3, "review"] += " quixy quixy quixy"
    X.loc[4:9, "review"] += " zyzzyva wjw@example.org"
    X.loc[10:19, "review"] += " hgwgh"
    weights = np.where(X.index.isin(range(10, 16)), 0, 1)
    copied = [*range(len(y)), 0, 0, 1, 1]
    model = quick(GEMSRegressor, cv=cv).fit(X.iloc[copied], y[copied], weights[copied])
    terms = "".join(model.model_.schema.texts[0].terms)
    assert " zyzzyva " in terms and not any(part in terms for part in ("ixy", "wjw", "hgw"))
    assert b"quixy" not in stored(model, tmp_path)


def test_noise_is_left_out_and_changes_nothing(tmp_path):
    """Chance keeps one such column in a hundred, so one of these may stay."""
    unchanged = 0
    for seed in range(4):
        X, y = mixed(MLPRegressor, seed=seed)
        noted = X.assign(note=filler(np.random.default_rng(seed), len(y)))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = quick(GEMSRegressor).fit(noted, y)
        if not model.model_.schema.texts:
            assert sum("held-out loss: column 'note'" in str(w.message) for w in caught) == 1
            assert noted["note"][0][:5].encode() not in stored(model, tmp_path)
            assert_array_equal(model.predict(noted), quick(GEMSRegressor).fit(X, y).predict(X))
            unchanged += 1
    assert unchanged >= 3


def test_few_groups_do_not_hide_useful_text():
    for n_groups in 1, 2:
        assert (
            quick(MLPRegressor)
            .fit(*reviews(), groups=np.arange(400) % n_groups)
            .model_.schema.texts
        )


def test_text_that_only_repeats_another_column_is_left_out():
    X, y = reviews()
    X["verdict"] = X["review"].str.split().str[-1]
    assert not quick(MLPRegressor).fit(X, y).model_.schema.texts


@pytest.mark.parametrize("way", ["folds", "groups", "time"])
def test_no_feature_of_a_fold_sees_the_targets_that_it_holds_out(way):
    X, y = reviews(300)
    groups = np.arange(300) // 3 if way == "groups" else None
    model = GEMSClassifier(cv=TimeSeriesSplit(2) if way == "time" else 3)
    data = cv_data(model, X, y > 0, groups)
    model.cv = [(split.train.rows, split.held_out.rows) for split in data.splits]
    before, (train, test) = cv_data(model, X, y > 0, groups), model.cv[0]
    labels = y > 0
    labels[test[:20]] ^= True
    after = cv_data(model, X, labels, groups)
    rows = np.append(train, test)
    assert_array_equal(after.sample.table_of(0)[:, rows], before.sample.table_of(0)[:, rows])
    assert len(after.sample.table) == 3 and (after.sample.table != before.sample.table).any()


def test_the_reported_loss_is_honest_where_texts_repeat(monkeypatch):
    monkeypatch.setattr(
        "evoens.stacking.transforms.text._helps", lambda *_: True
    )  # It helps only a little.
    rng = np.random.default_rng(0)
    words = rng.integers(200, size=(500, 3))
    effects = 0.3 * rng.normal(size=200)[words].sum(axis=1) + 0.4 * rng.normal(size=500)
    texts = np.array([" ".join(own) for own in np.take(FILLERS, words)])
    rows, x = rng.integers(500, size=9000), rng.normal(size=9000)
    X, y = pd.DataFrame({"title": texts[rows], "x": x}), rng.normal(effects[rows] + x)
    model = GEMSRegressor(random_state=0).fit(X[:3000], y[:3000])
    assert model.model_.schema.texts
    assert model.losses_["ensemble"] > 0.93 * rmse(model.predict(X[3000:]), y[3000:])


def test_backtests_do_not_learn_the_words_of_later_rows():
    fashions = [
        reviews(120, k, FILLERS[2 * k : 2 * k + 1], FILLERS[2 * k + 1 : 2 * k + 2])
        for k in range(4)
    ]
    X, y = pd.concat([X for X, _ in fashions]), np.concatenate([y for _, y in fashions])
    backtest = quick(GEMSRegressor, time="day").fit(X.assign(day=range(480)), y).backtest_
    assert backtest.shuffled_loss < 0.75 and backtest.loss > 0.85


def test_a_warm_start_on_the_same_rows_stays_honest():
    (X, y), (later, truth) = reviews(), reviews(seed=1)
    noise = np.random.default_rng(0).normal(size=(2, 400))
    model = MLPRegressor((3,), warm_start=True, random_state=0).fit(X, y + noise[0])
    model.fit(X, y + noise[0])
    assert model.noise_level_ > 0.85 * rmse(model.predict(later), truth + noise[1])
    assert np.isfinite(model.fit(X[:1], y[:1]).predict(later)).all()


@pytest.mark.parametrize("piece", ["superb ", "a", "1", "a.", "a@", "好", "1 "])
def test_a_cell_of_a_megabyte_takes_memory_for_itself_alone(piece):
    X, y = reviews(200, good=GOOD[:1], bad=BAD[:1])
    rows = X.to_numpy().tolist()
    rows[0][1] = piece * (10**6 // len(piece.encode())) + "x"
    tracemalloc.start()
    read_sample(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    predicted = quick(MLPRegressor).fit(rows, y).predict(rows)
    assert peak < 5e7 and rmse(predicted[1:], y[1:]) < 0.5 and abs(predicted[0]) < 9


@pytest.mark.parametrize("n_others", [30, 180])
def test_long_labels_that_recur_are_a_category_beside_any_others(n_others):
    rng = np.random.default_rng(0)
    labels, x = sorted(filler(rng, 2)), rng.normal(size=300)
    cells = [*filler(rng, n_others), *np.resize(labels, 300 - n_others)]
    model = quick(MLPRegressor).fit({"route": cells, "x": x}, x * np.resize([1, -1], 300))
    assert model.model_.schema.levels[0] == tuple(labels)


def test_a_warm_start_on_a_small_batch_keeps_the_words(tmp_path):
    (X, y), (later, truth) = reviews(), reviews(seed=1)
    MLPRegressor(2, warm_start=True, random_state=0).fit(X, y).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    [before] = model.model_.schema.texts
    [after] = model.fit(*reviews(40, seed=2)).model_.schema.texts
    assert_array_equal(after.weights, before.weights)
    assert model.score(later, truth) > 0.8
    model.fit(*reviews(300, seed=3, good=["splendid"]))
    assert " splendid " in model.model_.schema.texts[0].terms


def test_scoring_that_runs_out_of_time_is_reported():
    X, y = reviews()
    task = Task.of(FitArguments(X, y), read_sample(X, y), MLPRegressor())
    folds = random_folds(task.sample, task.sample.used, None, 0.5, np.random.default_rng(0), 2)
    for step in add_text_features, nest_text_scores:
        for max_time in None, 1e-9:
            with Run(max_time=max_time) as run:
                scored = step(task, folds, run)
            assert run.cut_short == (max_time is not None)
        task = scored


def test_a_title_is_judged_and_explained_as_level_and_text_together(monkeypatch):
    monkeypatch.setattr(
        "evoens.stacking.transforms.text._helps", lambda *_: True
    )  # The levels say as much.
    rng = np.random.default_rng(0)
    ranks, trades = np.arange(600) % 2, np.repeat(FILLERS[:30], 20)
    titles = [f"{['junior', 'senior'][rank]} {trade}" for rank, trade in zip(ranks, trades)]
    X = pd.DataFrame({"title": titles, "x": rng.normal(size=600)})
    model = quick(MLPRegressor).fit(X, rng.normal(np.exp(ranks + X["x"] / 2), 1))
    assert model.model_.schema.texts[0].is_category
    cells = [titles[0], "quux zork", titles[0] + " " * 3, None]
    assert model.outside({"title": cells, "x": [0] * 4})[:, 0].tolist() == [0, 1, 0, 1]
    why = model.explain(X[:1])
    assert_allclose(why.base_values, model.predict(why.background).mean(), rtol=1e-6)


def test_the_warning_gives_only_reasons_and_remedies_that_apply(monkeypatch):
    monkeypatch.setattr("evoens.stacking.transforms.text._helps", lambda *_: False)
    X, y = reviews(100)
    coded = X.assign(review=[f"p{k}" for k in range(100)])
    for model, table, tried, advised in (
        (quick(MLPRegressor), coded, False, True),
        (quick(MLPRegressor, text=["review"]), coded, True, False),
        (SymbolicRegressor(effort=0.01), X, False, False),
    ):
        with pytest.warns(UserWarning, match="Left out.*'review'") as warned:
            model.fit(table, y)
        [message] = [str(one.message) for one in warned]
        assert ("held-out" in message, "`text`" in message) == (tried, advised)
