"""Arrow, polars, dicts and sparse matrices."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from evoens import MLPRegressor, blend, load
from evoens.data.frames import Frame
from evoens.data.reading import Declared, read_sample
from tests.support import mixed, numbers, outputs, quick


def test_arrow_tables_and_dictionaries_are_read_as_pandas_categories_are():
    X, y = mixed(MLPRegressor)
    X["code"] = pd.Categorical([10, 30, None, 20, 20] * 30)
    X["numeral"] = pd.Categorical(["1", None, "2"] * 50)
    expected, arrow = read_sample(X, y), pa.Table.from_pandas(X)
    assert expected.schema.levels[-2:] == (("10", "20", "30"), ("1", "2"))
    chunked = pa.concat_tables([arrow[:70], arrow[70:]])
    for other in chunked, arrow.to_batches()[0], arrow.to_pandas(types_mapper=pd.ArrowDtype):
        sample = read_sample(other, pa.array(y))
        assert (sample.schema.names, sample.schema.levels) == (tuple(X), expected.schema.levels)
        assert_array_equal(sample.table, expected.table)
        assert_array_equal(sample.schema.read(Frame(other), slice(60, 80)), sample.table[:, 60:80])


def test_integers_of_128_bits():
    column = pl.Series("a", [1, 2**100, 3], pl.Int128)
    for y in column, column.to_frame():
        sample = read_sample(pl.DataFrame([column, column.shift().alias("b")]), y, column)
        assert_array_equal(sample.table, [[1, 2.0**100, 3], [np.nan, 1, 2.0**100]])


def test_a_number_in_categorical_is_a_label_where_columns_are_numbered():
    X = pd.DataFrame({1: [5, 6] * 9, 2: [7, 8] * 9})
    assert read_sample(X, range(18), declared=Declared(categorical=[1])).schema.levels == (
        ("5", "6"),
        None,
    )
    with pytest.raises(ValueError, match="categorical must be"):
        read_sample(X, range(18), declared=Declared(categorical=[0]))


def test_a_dict_of_dicts_is_refused_and_not_read_as_its_keys():
    with pytest.raises(ValueError, match="dict of dicts"):
        read_sample({"a": {0: 1.5, 1: 2.5, 2: 0.5}}, [1.0, 2.0, 3.0])


def test_dicts_are_matched_by_name():
    X, y = mixed(MLPRegressor)
    model, backwards = MLPRegressor(()).fit(X, y), X.iloc[:5, ::-1]
    expected, rows = model.predict(X[:5]), backwards.to_dict("records")
    for given in rows, backwards.to_dict("list"), dict(backwards):
        assert_array_equal(model.predict(given), expected)
    assert_allclose(model.predict(rows[0]), expected[:1])
    with pytest.raises(ValueError, match="lacks the key 'size', and has 'Size'"):
        model.predict(backwards.rename(columns={"size": "Size"}).to_dict("records"))
    with pytest.raises(ValueError, match="one length"):
        model.predict(rows[0] | {"size": [1, 2]})


@pytest.mark.parametrize("frame", [pa.table, pl.DataFrame])
def test_members_of_a_blend_in_other_frames(frame):
    y = np.random.default_rng(0).normal(size=50)
    members = {"low": y - 1, "high": y + 1}
    mix = blend(frame(members), pa.array(y), generations=5, random_state=0)
    assert_allclose(mix.predict(frame(dict(reversed(members.items())))), y, atol=0.05)
    chances = {"yes": 0.2 + 0.6 * (y > 0), "no": 0.8 - 0.6 * (y > 0)}
    mix = blend({"only": frame(chances)}, np.where(y > 0, "yes", "no"), generations=1)
    assert_allclose(mix.predict({"only": frame(chances)})[:, 1], chances["yes"])


def test_a_small_sparse_table_gives_the_dense_model(kind):
    X, y = numbers(kind)
    X[abs(X) < 0.5], X[0, 1] = 0, np.nan
    expected = outputs(quick(kind).fit(X, y), X)
    model = quick(kind).fit(sparse.coo_array(X), y)
    for name in "csr_matrix", "csc_array", "lil_matrix", "dok_array", "bsr_array":
        assert_allclose(outputs(model, getattr(sparse, name)(X)), expected, atol=1e-9)
    with pytest.raises(TypeError, match="y is sparse"):
        quick(kind).fit(X, sparse.csr_array(y[:, None]))


def test_a_large_sparse_table_is_read_by_its_telling_and_its_fullest_columns(tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 50_000), density=0.001, format="csr", random_state=rng)
    X.data[:] = 1.0
    counts = X.sum(axis=0)
    telling = np.flatnonzero(counts == 15)[:20]
    y = 5 * X[:, telling].sum(axis=1) + rng.normal(size=20_000)
    tracemalloc.start()
    with pytest.warns(UserWarning, match="50,000 columns.*reads the 401"):
        sample = read_sample(X, y, declared=Declared(categorical=[7]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sources = sample.schema.sources
    assert peak < 250e6 and {*telling, 7} <= {*sources}
    assert (counts[sources] < 30).sum() < 30  # Hardly any by chance.
    assert_array_equal(sample.table[1:], X[:, sources[1:]].toarray().T)


def test_a_model_of_some_sparse_columns_loads_and_names_infinity(monkeypatch, tmp_path):
    monkeypatch.setattr("evoens.data.detection._SMALL_TABLE", 0)
    X = sparse.random_array((500, 900), density=0.005, format="lil", random_state=0)
    X[::4, 600] = 1.0
    y = X[:, [600]].toarray().ravel()
    with pytest.warns(UserWarning, match="left out"):
        MLPRegressor(()).fit(X, y).save(tmp_path / "model")
    for given in X, X.toarray():
        assert_allclose(load(tmp_path / "model").predict(given), y, atol=0.01)
    X[3, 20] = np.inf
    with pytest.raises(ValueError, match="Column 20 holds infinity in row 3"), pytest.warns():
        read_sample(X, y)


def test_pandas_labels_are_not_taken_for_another_librarys_attributes():
    names = ["column_names", "tocsr", "toarray", "to_pylist", "columns"]
    X = pd.DataFrame(np.eye(5), names, names).astype("Float64")
    assert_array_equal(read_sample(X, X["tocsr"]).table, np.eye(5))


@pytest.mark.parametrize("name", [None, "patient"])
def test_an_index_that_arrow_carries_along_is_no_feature(name):
    frame = pd.DataFrame({"x": np.arange(40.0) % 7}, pd.Index(np.arange(40) ** 2, name=name))
    with pytest.warns(UserWarning, match=f"pandas index.*{name or 'index_level'}"):
        model = MLPRegressor(()).fit(pa.Table.from_pandas(frame), frame.index)
    assert model.feature_names_in_.tolist() == ["x"]
    assert_array_equal(model.predict(pa.Table.from_pandas(frame)), model.predict(frame))


@pytest.mark.parametrize("name", ["__index_level_0__", "Unnamed: 0"])
def test_an_index_that_a_file_carries_along_is_left_out(name):
    with pytest.warns(UserWarning, match=f"Left out.*{name}"):
        schema = read_sample(pd.DataFrame({name: range(40), "x": [1, 2] * 20}), range(40)).schema
    assert schema.sources.tolist() == [1]


def test_a_polars_category_that_went_through_arrow():
    X = pa.table(pl.DataFrame({"c": ["a", "b", None] * 9}, {"c": pl.Categorical}))
    assert read_sample(X, range(27)).schema.levels == (("a", "b"),)


def test_a_frame_of_sparse_columns_stays_sparse():
    dense = pd.DataFrame(np.eye(30)[:, :3], columns=list("abc"))
    X = dense.astype(pd.SparseDtype(float, 0))
    assert Frame(X).is_sparse and Frame(X).names == ("a", "b", "c")
    assert_array_equal(read_sample(X, range(30)).table, dense.T)
    assert not Frame(dense.astype(pd.SparseDtype(float, np.nan))).is_sparse
