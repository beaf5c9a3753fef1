"""Predicting from dicts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from evoens import GEMSRegressor, MLPRegressor
from tests.support import mixed, numbers, quick

X, y = mixed(MLPRegressor)
ROW = X.dropna().iloc[0].to_dict()


@pytest.fixture(scope="module")
def model():
    return MLPRegressor((), random_state=0).fit(X, y)


def without(name):
    return {key: cell for key, cell in ROW.items() if key != name}


def test_other_keys_may_hold_anything(model):
    request = {"tags": ["a", "b"], "user": {"id": 1}, 7: None, "sizes": []} | ROW
    for method in model.predict, model.predict_interval, model.jacobian, model.outside:
        assert_array_equal(method(request), method(pd.DataFrame([ROW])))
        assert_array_equal(method([request, ROW]), method(pd.DataFrame([ROW, ROW])))


def test_a_key_may_be_left_out_for_a_gap(model):
    assert model.predict(without("age")) == model.predict(ROW | {"age": None}) != model.predict(ROW)
    rows = [without("size") | {"note": 1}, {}, ROW]
    assert_array_equal(model.predict(rows), model.predict(pd.DataFrame(rows, columns=X.columns)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (without("size"), "lacks the key 'size'. For a missing cell, pass None"),
        ([without("age") | {"years": 30}] * 2, "lacks the key 'age', and has 'years'"),
        ([ROW, without("age") | {"Age": 30}], "lacks the key 'age', and has 'Age'"),
        ([ROW, without("colour") | {"color": "red"}], "lacks the key 'colour', and has 'color'"),
        ({}, "lacks the key 'size'"),
    ],
)
def test_what_may_be_a_mistake_is_refused(model, given, message):
    with pytest.raises(ValueError, match=message):
        model.predict(given)


def test_columns_without_names_go_by_position():
    X, y = numbers(MLPRegressor)
    model = MLPRegressor(()).fit(X, y)
    for keys in (0, 1, 2), "012", ("x0", "x1", "x2"):
        assert_array_equal(model.predict(dict(zip(keys, X.T))), model.predict(X))
    with pytest.raises(ValueError, match="lacks the key 'x0', 'x1', 'x2', and has 'a', 'b', 'c'"):
        model.predict(dict(zip("abc", X[0])))


class Witness:
    """Keeps the last table that it was asked about."""

    seen = None

    def fit(self, X, y):
        return self

    def predict(self, X):
        Witness.seen = X
        return np.zeros(X.shape[0] if hasattr(X, "shape") else len(X))


def external(table):
    model = quick(GEMSRegressor, estimators={"own": Witness()}, keep_pool=True).fit(table, y)
    return next(member for member in model.pool_ if member.name == "own")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_an_external_estimator_gets_the_kind_of_frame_that_it_was_fitted_on(frame):
    days = pd.date_range("2020-01-01", periods=150)
    table = X.astype({"colour": "category"}).assign(rooms=np.arange(150) % 4, day=days)
    table = table.assign(lift=table["size"] > 0)
    member, rows = external(frame(table)), table.iloc[:9, ::-1].assign(note="x").to_dict("records")
    member.predict(rows)
    assert type(Witness.seen) is type(frame(table))
    if frame is pd.DataFrame:
        pd.testing.assert_frame_equal(Witness.seen, table[:9])
    else:
        assert Witness.seen.schema == frame(table).schema
        assert pl.DataFrame(Witness.seen).rows() == pl.from_pandas(table[:9]).rows()
    odd = {"rooms": 2.5, "colour": "mauve", "day": "2021-02-03", "lift": None}
    member.predict([rows[0] | odd, rows[1] | {"rooms": None, "day": None}])
    seen = Witness.seen if frame is pd.DataFrame else Witness.seen.to_pandas()
    assert_array_equal(seen["rooms"], [2.5, np.nan])
    assert seen["day"][0] == pd.Timestamp("2021-02-03") and pd.isna(seen["lift"][0])


def test_an_external_estimator_does_not_get_a_missing_cell_as_a_level_named_nan():
    table = pd.DataFrame({"province": pd.Categorical(["Nan", "Tak"] * 75), "size": X["size"]})
    external(table).predict([{"province": None, "size": 1.0}, {"province": "nan ", "size": 1.0}])
    assert Witness.seen["province"].isna().tolist() == [True, False]


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array])
def test_an_external_estimator_gets_the_kind_of_array_that_it_was_fitted_on(container):
    table = container(numbers(GEMSRegressor, 150)[0])
    external(table).predict({2: 3, 1: None, 0: 1.5})
    assert type(Witness.seen) is type(table)
    assert_allclose(sparse.csr_array(Witness.seen).toarray(), [[1.5, np.nan, 3]])


def test_an_external_estimator_may_read_a_column_that_the_networks_leave_out():
    with pytest.warns(UserWarning, match="Left out"):
        member = external(X.assign(review=[f"text {k}" for k in range(150)]))
    member.predict(ROW | {"review": "fine"})
    assert Witness.seen["review"].tolist() == ["fine"]
    with pytest.raises(ValueError, match="lacks the key 'review', and has 'comment'"):
        member.predict(ROW | {"comment": "fine"})
