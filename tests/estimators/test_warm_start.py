"""A warm start on rows that hold what the first fit never saw."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

from evoens import MLPClassifier, MLPRegressor, load
from evoens.data.schema import Schema


def table(seed, shops=range(4), n_rows=400):
    rng = np.random.default_rng(seed)
    (a, b), shop = rng.uniform(-2, 2, (2, n_rows)), rng.choice(shops, n_rows)
    days = rng.integers(200, size=n_rows)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    X = pd.DataFrame({"day": day, "a": a, "b": b, "shop": [f"s{k}" for k in shop]})
    return X, np.sin(2 * a) + b + np.sin(2.0 * shop) + days / 100


def warm(sizes=8, **options):
    return MLPRegressor(sizes, warm_start=True, max_iter=100, random_state=0, **options)


@pytest.mark.parametrize("sizes", ["auto", (8, 5)])
@pytest.mark.parametrize(
    ("first", "second", "shift"), [(1, 10, 0), (1, 1e4, 0), (1, 1e-3, 50), (1, -1, 0), (0, 1, 0)]
)
def test_y_may_change_its_scale(sizes, first, second, shift):
    X = np.random.default_rng(0).uniform(-2, 2, (600, 2))
    y = np.sin(X[:, 0]) * X[:, 1]
    model = warm(sizes).fit(X[:300], first * y[:300]).fit(X[:300], second * y[:300] + shift)
    assert model.score(X[300:], second * y[300:] + shift) > 1 - 1e-4


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(1, 4), range(6)),
        (range(3), range(3, 6)),
        (range(20), range(30)),
        (range(30), range(40)),
    ],
)
def test_new_levels_are_learned_and_saved(first, second, tmp_path):
    model = warm().fit(*table(0, first)).fit(*table(1, second, 1000))
    X, y = table(2, second)
    assert model.score(X, y) > 0.98
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("b", cell) for cell in (1.0, np.nan, "n/a")),
        ("shop", "s1"),
        ("shop", np.nan),
        ("day", pd.Timestamp(0)),
    ],
)
def test_a_column_that_was_constant_or_empty_is_learned(column, cell):
    X, y = table(0)
    model = warm().fit(X.assign(**{column: cell}), y).fit(*table(1))
    assert model.score(*table(2)) > 0.999


def test_a_classifier_learns_new_levels():
    model = MLPClassifier(6, warm_start=True, random_state=0)
    for seed, shops in enumerate([range(2), range(6)]):
        X, y = table(seed, shops)
        model.fit(X, y > 1)
    X, y = table(2, range(6))
    assert model.score(X, y > 1) > 0.92


@pytest.mark.parametrize("shops", [range(4), range(40)])
def test_inputs_do_not_pile_up_and_new_ones_leave_the_function_as_it_was(shops):
    (X, y), (X_new, y_new) = table(0, shops, 1000), table(1, [*shops, 77], 1000)
    model = warm().fit(X, y)
    before = model.predict(X)
    # Validation rows that the first fit gives exactly keep its weights.
    assert_allclose(model.fit(X, y, X_val=X, y_val=before).predict(X), before, atol=1e-6)
    sizes = [model.fit(X_new, y_new).model_.members[0].networks[0].sizes for _ in range(2)]
    assert sizes[0] == sizes[1]


def test_a_log_link_goes_on():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 3))
    y = np.exp(X[:, 0] + 0.3 * rng.normal(size=2400)) - 5
    model = warm("auto").fit(X[:400], y[:400])
    assert "log link" in model.summary()
    for new in y, 10 * y, y - 0.5:
        assert model.fit(X[:400], new[:400]).score(X[400:], new[400:]) > 0.75
    straight = X[:, 0] + np.sin(2 * X[:, 1])
    for new, least in (-y, 0.75), (straight, 0.99):
        assert model.fit(X[:400], new[:400]).score(X[400:], new[400:]) > least


def test_every_field_of_the_schema_is_that_of_a_fit_on_all_rows():
    X, y = table(0, n_rows=600)
    X["day"] += pd.to_timedelta(np.arange(600) % 24, "h")
    first = X.assign(b=1.0, day=X["day"][0]).loc[X["a"] < 1]
    later = X.assign(a=X["a"].mask(X.index % 9 == 0), shop=X["shop"].mask(X.index == 7, "S1"))
    with pytest.warns(UserWarning, match="stray spellings"):
        continued = warm(3).fit(first, y[first.index]).fit(later, y).model_.schema
        whole = warm(3).fit(pd.concat([first, later]), [*y[first.index], *y]).model_.schema
    assert continued.spellings == ((3, "S1"),) and continued.order == 0
    for name in {field.name for field in fields(Schema)} - {"times", "complete"}:
        assert_equal(getattr(continued, name), getattr(whole, name), name)
    assert continued.times[0].parts == whole.times[0].parts
    # A column that began constant is not counted as complete.
    assert continued.complete.tolist() == [3] and whole.complete.tolist() == [0, 2, 3]


def test_new_weekdays_and_the_season_are_learned():
    days = pd.date_range("2020-01-01", periods=800)
    X, y = pd.DataFrame({"day": days}), (days.weekday == 5) + np.sin(days.dayofyear / 58.1)
    workdays = (days.weekday < 5) & (days < "2020-04-01")
    assert warm().fit(X[workdays], y[workdays]).fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("change", [{"encoding": "bins"}, {"categorical": ["b"]}])
@pytest.mark.parametrize("sizes", ["auto", 3])
def test_another_way_to_read_the_columns_is_refused(change, sizes):
    model = warm(sizes).set_params(max_iter=5).fit(*table(0))
    with pytest.raises(ValueError, match=f"warm_start needs the {next(iter(change))}"):
        model.set_params(**change).fit(*table(0))
