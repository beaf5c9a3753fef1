"""`monotonic_cst` is a guarantee: these tests train on data that breaks it, and then look hard."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evoens import GEMSClassifier, GEMSRegressor, MLPRegressor, SelfAGPRegressor, load
from evoens.model.member import BaggedMember
from evoens.options import LOSSES
from tests.model.io.exporting import assert_exports_match, compiled, exported, session
from tests.stacking.text.corpus import reviews, rmse
from tests.support import ESTIMATORS, classifies, outputs, quick, target

GRADES = ["poor", "fair", "good", "unseen", "best"]
SIGNS = {"up": 1, "down": -1, "grade": 1}


def contrary(n_rows, seed):
    """Rows whose y mostly turns, or goes against the signs, with strong interactions."""
    rng = np.random.default_rng(seed)
    up, down, free = rng.lognormal(0, 1, n_rows), *rng.uniform(-2, 2, (2, n_rows))
    grade, shop = rng.choice([0, 1, 2, 4], n_rows), rng.integers(30, size=n_rows)
    terms = [np.sin(2 * up), np.log(up) * free, down, down**2, down / up.clip(0.5), grade % 2, up]
    signal = (
        rng.normal(size=len(terms)) @ terms + (shop % 3 - 1) * down + rng.normal(0, 0.1, n_rows)
    )
    X = pd.DataFrame(
        {"up": up, "down": down, "free": free, "shop": shop.astype(str).astype(object)}
    )
    X["shop"] += "th"
    X["grade"] = pd.Categorical.from_codes(grade, GRADES, ordered=True)
    return X.mask(rng.random(X.shape) < 0.05), signal


def assert_monotone(model, X, signs=SIGNS, seed=0):
    """Along each column, for rows with shuffled, missing and far-out cells in the others."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({c: X[c].sample(24, random_state=rng).reset_index(drop=True) for c in X})
    for name in X.select_dtypes(float):
        rows[name] *= rng.choice([1, 1, 1, -3, 50], len(rows))
    for name, sign in signs.items():
        cells = X[name].dropna()
        if cells.dtype == "category":
            grid = cells.cat.categories
        else:
            reach = np.array([-50, -5, -2, -0.6, -0.2, -0.03, 1.03, 1.2, 1.6, 3, 5, 50])
            steps = np.append(reach, np.linspace(0, 1, 50))
            grid = np.sort([*(cells.min() + (cells.max() - cells.min()) * steps), *cells[:40]])
        swept = rows.loc[rows.index.repeat(len(grid))].assign(**{name: np.tile(grid, len(rows))})
        curves = outputs(model, swept).reshape(len(rows), len(grid), -1)
        curves = curves[..., 1:] if hasattr(model, "classes_") else curves
        assert (sign * np.diff(curves, axis=1) >= -1e-10 * abs(curves).max()).all(), name


@settings(max_examples=30)
@given(st.sampled_from(ESTIMATORS), st.sampled_from(LOSSES), st.booleans(), st.integers(0, 999))
def test_no_step_goes_the_wrong_way(kind, loss, skewed, seed):
    X, signal = contrary(250, seed)
    y, options = target(kind, signal), {} if classifies(kind) else {"loss": loss}
    if loss in ("poisson", "gamma", "tweedie"):
        y = y if classifies(kind) else np.exp(y / y.std())
    elif skewed and not classifies(kind):  # A long tail on either side invites a log link.
        y = (-1) ** seed * np.exp(y / y.std())
    assert_monotone(quick(kind, monotonic_cst=SIGNS, random_state=seed, **options).fit(X, y), X)


@pytest.mark.parametrize(
    "model",
    [
        GEMSRegressor(n_networks=13, cv=2, keep_pool=True),
        GEMSRegressor(effort=1.5, cv=2),
        quick(GEMSRegressor, max_weights=150),
        quick(GEMSRegressor, time="free"),
        quick(GEMSRegressor, time="down"),
        quick(GEMSClassifier, nodes=["vote"]),
        GEMSClassifier.paper(4, generations=3, population_size=20),
        MLPRegressor((), time="down"),
        MLPRegressor((4, 3), encoding="standard", regularization=0, max_iter=30),
        MLPRegressor((4,), encoding="bins", regularization="ard", max_iter=30),
        MLPRegressor((4,), [["sine", "relu", "softsign", "gaussian"]], max_iter=30),
        MLPRegressor((4,), max_time=1e-9),
    ],
    ids=repr,
)
def test_nor_with_other_options(model):
    X, signal = contrary(300, 1)
    model.set_params(monotonic_cst=SIGNS, random_state=0).fit(X, target(type(model), signal))
    for own in model, *getattr(model, "pool_", ()):
        assert_monotone(own, X)


def test_nor_on_a_narrowed_table_with_many_outputs_or_after_a_warm_start():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 1)) + rng.normal(size=(200, 110))).add_prefix("x")
    y, signs = X.to_numpy() @ rng.normal(size=(110, 16)), {"x0": 1, "x1": -1, "x2": 1}
    assert_monotone(quick(GEMSRegressor, monotonic_cst=signs, n_networks=2).fit(X, y), X, signs)
    model = quick(MLPRegressor, monotonic_cst=signs, warm_start=True).fit(X, y[:, 0])
    assert_monotone(model.fit(X, -y[:, 0]), X, signs)
    with pytest.raises(ValueError, match="monotonic_cst of the earlier fit"):
        model.set_params(monotonic_cst=None).fit(X, y[:, 0])


def test_nor_in_a_date_or_beside_text():
    X, y = reviews(400)
    X.insert(2, "day", pd.date_range("2020-01-01", periods=400, freq="3D"))
    y += np.sin(np.arange(400) * 2 * np.pi / 122) + np.arange(400) / 200
    model = quick(GEMSRegressor, monotonic_cst={"day": 1, "x": -1}).fit(X, y)
    days = pd.date_range("2018-01-01", "2026-01-01", freq="5D")
    along = model.predict(X.iloc[[0] * len(days)].assign(day=days))
    assert model.model_.schema.texts and np.diff(along).min() > -1e-10 and np.ptp(along) > 1
    assert_monotone(model, X, {"x": -1})


def test_evolved_features_leave_constrained_columns_alone():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 3, (2500, 4)), columns=["a", "b", "up", "down"])
    y = np.sin(9 * X["a"] / X["b"]) + np.sin(9 * X["up"] / X["down"]) + rng.normal(0, 0.1, 2500)
    model = GEMSRegressor(n_networks=2, monotonic_cst={"up": 1, "down": -1}, random_state=0)
    assert not any("up" in f or "down" in f for f in model.fit(X, y).evolved_features_)
    assert_monotone(model, X, {"up": 1, "down": -1})


@pytest.mark.parametrize("kind", [GEMSRegressor, MLPRegressor])
def test_constrained_columns_bend_both_ways_and_interact(kind):
    a, b, c = X = np.random.default_rng(0).uniform(-2, 2, (3, 3000))
    truth = np.tanh(2 * a) * c**2 + np.maximum(a - b, 0) + np.sin(2 * c)
    y = truth + np.random.default_rng(1).normal(0, 0.1, 3000)
    model = kind(monotonic_cst=[1, -1, 0], random_state=0).fit(X.T[:1500], y[:1500])
    assert rmse(model.predict(X.T[1500:]), truth[1500:]) < 0.1 * truth.std()


def test_files_exports_and_both_ways_to_predict_agree(tmp_path, monkeypatch):
    X, y = contrary(300, 2)
    model = quick(GEMSRegressor, monotonic_cst=SIGNS, keep_pool=True).fit(X, y)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert "never falls with up, grade; never rises with down" in loaded.summary()
    wide = next(one for one in model.pool_ if "wide" in repr(one))
    assert_exports_match(wide, X[:20], tmp_path)
    expected = wide.predict(X)
    monkeypatch.setattr(BaggedMember, "many_rows", 1)
    assert_allclose(wide.predict(X), expected, atol=1e-9)


def test_nor_when_the_clocks_go_back():
    X = pd.DataFrame(
        {"t": pd.date_range("2023-10-28", periods=300, freq="10min", tz="Europe/Berlin")}
    )
    assert (np.diff(MLPRegressor((), monotonic_cst=[1]).fit(X, range(300)).predict(X)) > 0).all()


def test_a_warm_start_refuses_another_order_of_levels():
    X, y = contrary(90, 0)
    model = quick(MLPRegressor, monotonic_cst=SIGNS, warm_start=True).fit(X, y).fit(X, y)
    with pytest.raises(ValueError, match="ordered levels"):
        model.fit(X.assign(grade=X["grade"].cat.add_categories("top")), y)


@pytest.mark.parametrize(
    "X",
    [
        pl.DataFrame({"grade": pl.Series(GRADES * 9, dtype=pl.Enum(GRADES))}),
        pa.table(pd.DataFrame({"grade": pd.Categorical(GRADES * 9, GRADES, ordered=True)})),
    ],
)
def test_other_containers_have_ordered_categories_too(X):
    model = MLPRegressor(monotonic_cst=[1], random_state=0).fit(X, [0, 2, 1, 3, 4] * 9)
    assert (np.diff(model.predict(X[:5])) >= 0).all() and np.ptp(model.predict(X[:5])) > 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MLPRegressor(monotonic_cst={"shop": 1}), "'shop' holds categories or text"),
        (MLPRegressor(monotonic_cst={"review": 1}), "'review' holds categories or text"),
        (MLPRegressor(monotonic_cst={"Up": 1}), "names 'Up', which is not a column"),
        (MLPRegressor(monotonic_cst=[1, 0]), "one sign for each of the 6 columns"),
        (MLPRegressor(monotonic_cst={"up": 2}), "1, -1 or 0"),
        (MLPRegressor(monotonic_cst=SIGNS, activation="sine"), "never falls"),
        (GEMSClassifier(monotonic_cst=SIGNS), "two classes.* 3 classes"),
        (GEMSRegressor(monotonic_cst=SIGNS, nodes=[np.subtract]), "node 'subtract'"),
        (GEMSRegressor(monotonic_cst=SIGNS, estimators={"own": MLPRegressor()}), "node 'own'"),
        (SelfAGPRegressor(monotonic_cst=SIGNS, scheme="ED2"), "scheme must be 'mean'"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(model, message):
    X = contrary(90, 0)[0].assign(review=reviews(90)[0]["review"])
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.arange(90) % 3)


def test_a_level_without_a_place_in_the_order_is_refused_everywhere(tmp_path):
    X = pd.DataFrame({"grade": pd.Categorical(list("acd") * 9, ordered=True)})
    model = MLPRegressor((), monotonic_cst={"grade": 1}).fit(X, [1, 3, 4] * 9)
    for predict in model.predict, exported(model)["predict"]:
        assert np.isfinite(predict({"grade": ["A", None]})).all()
        with pytest.raises(ValueError, match=r"'grade'.*'b'.* no place in"):
            predict({"grade": ["a", "b"]})
    library = compiled(model.export("c"), tmp_path)
    assert np.isinf(library.model_level(0, b"b")) and np.isnan(library.model_level(0, b""))
    with pytest.raises(Exception, match="out of data bounds"):
        session(model).run(None, {"grade": np.array(["b"], object)})
