from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from evoens import GEMSRegressor, MLPRegressor, SelfAGPRegressor, load
from evoens.data.frames import Frame
from evoens.data.reading import read_sample
from evoens.model import explanation
from evoens.model.external import concat_rows, take_cells
from evoens.runtime.blocks import blocks
from tests.model.io.exporting import random_model
from tests.model.io.test_files import FIXTURES, RECORDED
from tests.support import mixed, numbers, outputs, printed, python, quick

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


class Product:
    """An external estimator that knows the answer, and needs the user's own frame."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X["size"].to_numpy() * X["colour"].cat.codes.to_numpy()


def with_times(X):
    rng = np.random.default_rng(1)
    days = pd.to_timedelta(rng.integers(800, size=len(X)), "D") + pd.Timestamp("2020-01-01")
    return X.assign(
        day=days.where(rng.random(len(X)) > 0.1),
        moment=(days + pd.to_timedelta(rng.integers(9, 17, len(X)), "h")).tz_localize("Asia/Tokyo"),
        clock=[f"{hour}:30" for hour in rng.integers(10, 20, len(X))],
        wait=pd.to_timedelta(rng.integers(10**6, size=len(X)), "s"),
        key=[f"id{row}" for row in range(len(X))],
    )


def exact(model, row, background):
    """The mean, over all orders of the columns, of what each adds."""
    orders = np.array(list(permutations(range(len(row)))))
    places = orders.argsort(axis=1)
    taken = places[:, None, None] < np.arange(len(row) + 1)[:, None, None]
    points = np.where(taken, row, background)
    worth = model.predict(points.reshape(-1, len(row))).reshape(points.shape[:3]).mean(axis=2)
    return np.take_along_axis(np.diff(worth), places, axis=1).mean(axis=0)


def test_the_parts_add_up_also_after_loading(kind, tmp_path):
    X, y = mixed(kind)
    X = with_times(X)
    quick(kind).fit(X, y).save(tmp_path / "model")
    model, rows = load(tmp_path / "model"), X[:4].assign(colour=["red", None, "new", "blue"])
    for one in model, *getattr(model, "members_", [])[:1]:
        why = one.explain(rows)
        assert_allclose(why.base_values + why.values.sum(axis=1), outputs(one, rows), atol=1e-12)
        assert_allclose(why.base_values[0], outputs(one, why.background).mean(axis=0), rtol=1e-9)
        assert why.feature_names == list(X) and not why.values[:, -1].any()
        assert why.data[2, 3] == "new" and why.data[0, 6] == X["moment"][0]


def test_it_recovers_the_parts_of_an_additive_function():
    X = np.random.default_rng(0).uniform(-2, 2, (400, 4))
    parts = np.c_[np.sin(X[:, 0]), X[:, 1] ** 2, 3 * X[:, 2], 0 * X[:, 3]]
    model = MLPRegressor(8, max_iter=60, random_state=0).fit(X, parts.sum(axis=1))
    assert_allclose(model.explain(X[:20]).values, (parts - parts.mean(axis=0))[:20], atol=0.05)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_wide_members_get_their_shapley_values(link):
    X, y = numbers(MLPRegressor, n_columns=4)
    model = random_model(read_sample(X, y), np.random.default_rng(0), link=link)
    for row, values in zip(X, model.explain(X[:3], X[10:]).values):
        wanted = exact(model, row, X[10:])
        assert np.linalg.norm(values - wanted) < 0.02 * np.linalg.norm(wanted)


@pytest.mark.parametrize("scheme", ["mean", "ED2"])
def test_three_columns_that_interact_and_any_batch(scheme, monkeypatch):
    X = np.random.default_rng(0).uniform(0, 2, (150, 4))
    model = quick(SelfAGPRegressor, scheme=scheme).fit(X, X[:, :3].prod(axis=1))
    why = model.explain(X[:5])
    wanted = np.array([exact(model, row, why.background) for row in X[:5]])
    assert np.linalg.norm(why.values - wanted) < 0.05 * np.linalg.norm(wanted)
    assert_allclose(model.explain(X[3:4]).values[0], why.values[3], atol=1e-12)

    monkeypatch.setattr(explanation, "blocks", lambda n, each, *_: blocks(n, each, 15))
    assert_allclose(model.explain(X[:2]).values, why.values[:2], atol=1e-5)


def test_the_background_holds_no_rows_value_and_no_rare_level():
    X, y = mixed(MLPRegressor, 300)
    X.loc[0, ["income", "colour"]] = 1e9, "rare"
    X = with_times(X)
    cells = MLPRegressor(()).fit(X, y).explain(X[:1]).background
    made = pd.DataFrame(cells, columns=X.columns).infer_objects()
    for name in "size", "income":
        assert not np.isin(made[name], X[name]).any()
        assert made[name].median() == pytest.approx(X[name].median(), abs=0.1)
    assert set(made["colour"].dropna()) == {"red", "green", "blue"}
    assert made["age"].isna().mean() == pytest.approx(X["age"].isna().mean(), abs=0.03)
    assert not (made["age"].dropna() % 1).any() and not made["day"].dropna().dt.hour.any()
    assert made["moment"].dt.hour.between(9, 16).all() and made["key"].isna().all()


@pytest.mark.parametrize("n_columns", [1, 2])
def test_several_outputs_and_few_columns(n_columns):
    X = np.random.default_rng(0).normal(size=(40, n_columns))
    slopes = np.array([[1.0, -20.0], [3.0, 0.0]])[:n_columns]
    why = MLPRegressor(()).fit(X, X @ slopes).explain(X[:3], X[:1])
    assert_allclose(why.values, (X[:3] - X[0])[..., None] * slopes, atol=1e-3)
    assert why.output_names == ["y0", "y1"] and why.base_values.shape == (3, 2)


def test_an_external_estimator_is_explained_against_the_users_own_rows():
    X = mixed(GEMSRegressor)[0].astype({"colour": "category"})
    model = quick(GEMSRegressor, n_networks=1, estimators={"own": Product()})
    model.fit(X, Product().predict(X))
    [external] = (member for member in model.members_ if member.name == "own")
    with pytest.raises(ValueError, match="background="):
        external.explain(X[:2])
    size, code = X["size"].to_numpy(), X["colour"].cat.codes.to_numpy()
    wanted = np.mean((size[:2, None] - size[5:9]) * (code[:2, None] + code[5:9]) / 2, axis=1)
    assert_allclose(external.explain(X[:2], X[5:9]).values[:, 0], wanted)
    assert model.feature_importances_[[0, 3]].sum() > 0.99 and model.feature_importances_[3] > 0.1


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame,
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.to_dict("records"),
        lambda frame: csr_array(frame.to_numpy()),
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: pa.table(frame.to_dict("list")),
    ],
)
def test_cells_are_mixed_in_any_container(form):
    both = concat_rows(
        *(form(pd.DataFrame({"a": [k, k + 1], "b": [k + 2, k + 3]})) for k in (0, 10))
    )
    frame = Frame(take_cells(both, np.array([[3, 0], [1, 2]])))
    assert [list(column.values) for _, column in frame.columns(np.arange(2))] == [[11, 0], [3, 12]]


@pytest.mark.parametrize(
    "name", [name for name in RECORDED if name.startswith("v1") and "blend" not in name]
)
def test_version_1_files_explain_but_have_no_importances(name):
    model, X = load(FIXTURES / name), RECORDED[name]["X"][:2]
    why = model.explain(X)
    assert_allclose(why.base_values + why.values.sum(axis=1), outputs(model, X), atol=1e-9)
    with pytest.raises(AttributeError, match="version 1"):
        _ = model.feature_importances_


def test_explaining_never_imports_numba(tmp_path):
    MLPRegressor(()).fit(*numbers(MLPRegressor)).save(tmp_path / "model")
    code = "import sys, evoens; evoens.load('model').explain([[0, 0, 0]])"
    code += "; print('numba' in sys.modules)"
    assert printed(python(code, cwd=tmp_path)) == "False"
