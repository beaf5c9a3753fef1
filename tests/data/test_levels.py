"""Which levels and labels a model keeps, and what it makes of others."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import MLPClassifier, MLPRegressor, blend
from evoens.data.frames import Frame
from evoens.data.reading import Declared, read_sample
from evoens.runtime.blocks import blocks
from tests.support import numbers, outputs, quick

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def levels(cells, **options):
    X = pd.DataFrame({"c": cells, "x": np.arange(len(cells))})
    return read_sample(X, X["x"], declared=Declared(**options)).schema.levels[0]


def test_ids_are_left_out_with_one_warning_and_nothing_of_them_is_stored(kind, tmp_path):
    X, y = numbers(kind, 90, 1)
    plain = pd.DataFrame({"x": X[:, 0]})
    ids = pd.DataFrame(
        {
            "email": [f"secret{k % 9}@example.org" for k in range(90)],
            "name": pd.Categorical([f"Ann secret{k}" for k in range(87)] + ["Bo secret"] * 3),
            "phone": [f"+44 20 7946 {k:04}" for k in range(90)],
            "address": [f"{k} secret Rd" for k in range(90)],
            "key": [uuid.UUID(int=k * 7**40) for k in range(90)],
            "customerID": np.random.default_rng(0).integers(10**8, 10**9, 90),
        }
    )
    with pytest.warns(UserWarning, match=", ".join(map(repr, ids))) as warned:
        model = quick(kind).fit(ids.join(plain), y)
    model.save(tmp_path / "model")
    stored = [(tmp_path / "model").read_bytes(), pickle.dumps(model)]
    stored += [model.export(language).encode() for language in ("python", "c")]
    assert warned[0].filename == __file__
    assert len(warned) == 1 and not any(b"secret" in text for text in stored)
    later = ids.assign(name=np.inf, customerID="new").join(plain)
    assert_array_equal(outputs(model, later), outputs(quick(kind).fit(plain, y), plain))


def test_a_table_of_nothing_but_ids_gives_a_constant(kind):
    X, y = [[f"p{k}"] for k in range(40)], numbers(kind, 40)[1]
    with pytest.warns(UserWarning, match="Left out"):
        assert np.ptp(outputs(quick(kind).fit(X, y), X), axis=0).max() < 1e-12


def test_running_numbers_and_numbers_that_tell_stay():
    rng = np.random.default_rng(0)
    y, scattered = rng.normal(size=99), rng.integers(10**6, size=99)
    X = pd.DataFrame(
        {"id": rng.permutation(99), "order_no": (1e6 * y).round(), "Reynolds number": scattered}
    )
    assert read_sample(X, y).schema.sources.tolist() == [0, 1, 2]


def test_a_level_needs_three_distinct_rows_with_weight_unless_it_is_declared():
    cells = ["a"] * 20 + ["three"] * 3 + ["two"] * 2 + ["light"] * 3 + ["copied"] * 9 + ["A"]
    x = np.minimum(np.arange(len(cells)), 28)
    X = pd.DataFrame({"c": cells, "x": x})
    with pytest.warns(UserWarning, match="too rare: 13 in column 'c', such as 'two' in row 23 and"):
        sample = read_sample(X[:-1], x[:-1], x[:-1] != 25)
    assert sample.schema.levels[0] == ("a", "three") and np.isnan(sample.table[0, 23:]).all()
    assert read_sample(X, x, declared=Declared(categorical=["c"])).schema.levels[0] == tuple(
        sorted(set(cells))
    )


def test_a_warm_start_stores_no_rare_level():
    X = pd.DataFrame({"c": ["a", "b"] * 20, "x": np.arange(40.0)})
    model = MLPRegressor((), warm_start=True).fit(X, X["x"])
    model.fit(X.assign(c=["a", "c"] * 19 + ["a", "secret"]), X["x"])
    assert model.model_.schema.levels[0] == ("a", "b", "c")


def test_copies_make_no_category_of_ids_but_equal_rows_of_categories_count():
    X = pd.DataFrame({"name": [f"p{k}" for k in range(40)] * 4, "sex": ["f", "m"] * 80})
    with pytest.warns(UserWarning, match="'name'"):
        assert read_sample(X, [*range(40)] * 4).schema.levels == (("f", "m"),)
    for n_levels, repeats in (2, 2), (9, 3), (40, 5):
        X = [[f"shop {k}"] for k in range(n_levels)] * repeats
        assert len(read_sample(X, [*range(n_levels)] * repeats).schema.levels[0]) == n_levels


def test_stray_spellings_join_their_level_and_others_are_named():
    cells = ["North"] * 20 + ["north"] * 2 + ["NORTH ", "caf\u00e9", "cafe\u0301 ", " caf\u00e9"]
    with pytest.warns(UserWarning, match="'north' as 'North'; 'NORTH' as 'North'"):
        assert levels(cells) == ("North", "caf\u00e9")
    with pytest.warns(UserWarning, match="kept apart: 'North' and 'north'"):
        assert levels(["North"] * 900 + ["north"] * 3) == ("North", "north")
    with pytest.warns(UserWarning, match="'c'.*'AA' and 'Aa' and 'aa'"):
        assert levels(["AA"] * 64 + ["Aa"] * 32 + ["aa"] * 4) == ("AA", "Aa", "aa")
    with pytest.warns(UserWarning, match="'MB' and 'Mb'"):
        assert levels(["MB", "Mb"] * 9) == ("MB", "Mb")


def test_stray_spellings_of_labels():
    y = np.array(["Yes"] * 20 + ["yes", "Yes ", " YES"] + ["No"] * 17)
    X = (y != "No")[:, None] + np.linspace(0, 0.1, 40)[:, None]
    with pytest.warns(UserWarning, match="'yes' as 'Yes'"):
        model = MLPClassifier(()).fit(X, y)
        mix = blend({"a": model.predict_proba(X)}, y)
    assert model.classes_.tolist() == ["No", "Yes"] and model.score(X, y) == 1
    assert mix.layout.classes == ("No", "Yes")
    with pytest.warns(UserWarning, match="y holds.*'Aa' and 'aa'"):
        assert len(MLPClassifier(()).fit(X, np.where(y == "Yes", "Aa", "aa")).classes_) == 2


@pytest.fixture
def shops():
    k = np.arange(120)
    X = pd.DataFrame({"side": np.array(["east", "west"])[k % 2], "x": k / 9})
    X["shop"] = [f"S{number % 30:03}" for number in k]
    return MLPRegressor(()).fit(X, k % 2), X


def test_a_batch_that_matches_no_level_is_refused(shops):
    model, X = shops
    for rows in 120, 1:
        with pytest.raises(ValueError, match=r"'side'.*\['0'.*\['east', 'west'\]"):
            model.predict(X.assign(side=X.index % 2)[:rows])
    with pytest.raises(ValueError, match=r"'side'.*\['E', 'W'\].*\['east', 'west'\]"):
        model.predict(X.assign(side=["E", "W"] * 60))
    assert_allclose(model.predict(X.assign(side=["E", "W"] * 60, shop=None)[:2]), 0.5, atol=0.01)


@pytest.mark.parametrize("names", [["Ohio", "New York", "Utah"], ["s1", "s2", "s3"]])
def test_new_units_of_a_panel_are_unknown_and_not_refused(names):
    X = pd.DataFrame({"unit": names * 20, "x": np.arange(60.0)})
    model = MLPRegressor(()).fit(X, X["x"])
    new = ["Iowa", "North Dakota"] if "Ohio" in names else ["s10", "s211"]
    with pytest.warns(UserWarning, match="'unit', which had no missing"):
        assert model.score(X.assign(unit=new * 30), X["x"]) > 0.99


def test_a_large_batch_without_a_complete_column_warns_once(shops, monkeypatch):
    model, X = shops
    monkeypatch.setattr("evoens.model.model.blocks", lambda n, each, *_: blocks(n, each, 30))
    with pytest.warns(UserWarning, match="'side', 'x', 'shop', which had no missing") as warned:
        model.predict(X.assign(side="north", x=np.nan, shop=X["shop"].str.replace("S0", "S1")))
    assert len(warned) == 1 and warned[0].filename == __file__
    assert "rest on the other columns" in str(warned[0].message)
    late = X.assign(x=X["x"].where(X.index > 100), side=X["side"].where(X.index > 100, "?"))
    assert np.isfinite(model.predict(late)).all()


@pytest.mark.parametrize("idle", [np.nan, None, pd.NaT, 7, "same", pd.Timestamp("2020-01-01")])
def test_a_column_that_never_varied_may_hold_anything_later(idle):
    X = pd.DataFrame({"x": np.arange(50.0), "note": idle})
    model = MLPRegressor(()).fit(X, 2 * X["x"])
    for later in ["call back", "paid"] * 25, range(50), None, pd.Timestamp("2021-01-01"):
        assert_array_equal(model.predict(X.assign(note=later)), model.predict(X))
    assert model.model_.schema.read(Frame(X))[0].tolist() == X["x"].tolist()


def test_every_type_of_text_column_gives_the_same_sample():
    cells = ["b", "a ", None, "None", "b ", "", "b", "b", "b", "é"] * 9
    text = pd.DataFrame({"c": pd.Series(cells, dtype=object)})
    types = "string[python]", "string[pyarrow]", "category", pd.ArrowDtype(pa.string())
    backwards = pd.CategoricalDtype(["unused", *sorted(set(cells) - {None}, reverse=True)], True)
    forms = [text.astype(dtype) for dtype in (*types, backwards)]
    forms += [pa.table({"c": c}) for c in (pa.array(cells), pa.array(cells).dictionary_encode())]
    forms += [pl.DataFrame({"c": cells}, {"c": dtype}) for dtype in (pl.String, pl.Categorical)]
    first = read_sample(text, range(90))
    for X in forms:
        sample = read_sample(X, range(90))
        assert sample.schema.levels == first.schema.levels == (("None", "a", "b", "é"),)
        assert_array_equal([sample.table, first.schema.read(Frame(X))], [first.table] * 2)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_versions_that_are_equal_as_numbers_stay_apart(dtype):
    X = pd.DataFrame({"c": pd.Series(["1", "1.1", "1.10", "1.2"] * 5, dtype=dtype)})
    schema = read_sample(X, range(20)).schema
    cells, codes = ["1.1", "1.10", "1.20", 1.1, 1.0, "1.0", "1"], [1, 2, np.nan, 1, 0, 0, 0]
    for copies in 1, 9:
        assert_array_equal(schema.read(Frame({"c": cells * copies}))[0], codes * copies)


def test_numbers_written_with_and_without_trailing_zeros_stay_numbers():
    assert levels(["1.1", "1.10", "2.00", "2"] * 5) is None
    assert levels(["1.1", "1.2"] * 9 + ["1.10"]) is None
    assert levels(["9.5", "9.50", "4.99"] * 5) is None
    assert levels(["2.1", "2.10", "2.2", "2.20"] * 5) is None


def test_spaces_and_marks_that_a_sheet_does_not_show_make_no_level():
    cells = ["New York", "New\xa0York", "New  York", "\ufeffNew York", "Oslo\u200b", "Oslo"] * 5
    sample = read_sample(pd.DataFrame({"c": cells}), range(30))
    assert sample.schema.levels == (("New York", "Oslo"),)
    assert sample.table[0].tolist() == [0, 0, 0, 0, 1, 1] * 5


def test_a_column_with_a_sign_is_no_id():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"account": rng.integers(10**6, size=99), "x": rng.normal(size=99)})
    sample = read_sample(X, X["x"], declared=Declared(monotonic_cst={"account": 1}))
    assert sample.schema.signs.tolist() == [1, 0]
