"""All exports give what `predict` gives."""

import ctypes
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evoens import (
    GEMSClassifier,
    GEMSRegressor,
    MLPClassifier,
    MLPRegressor,
    SelfAGPClassifier,
    SelfAGPRegressor,
    load,
)
from evoens.data.reading import read_sample
from evoens.model.mix import vote
from evoens.nn.activations import NAMES
from tests.model.io.exporting import (
    C99,
    COLUMNS,
    CPP,
    FAST,
    assert_exports_match,
    random_model,
    session,
    with_tree,
)
from tests.support import mixed, numbers, quick

AWKWARD = ['a"b', "*/ #error x", "line\nbreak\\", "$x$ ??/", "é'''\"\"\" model_ /* DATA */\n"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=settings().max_examples // 4)
@example(list(COLUMNS), np.float16, "log", FAST, 0)
@example(list(COLUMNS), np.float32, "softmax", CPP, 1)
@example(["name"], np.float64, "identity", C99, 2)
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=6, unique=True),
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.sampled_from(["identity", "log", "softmax"]),
    st.sampled_from([C99, CPP]),
    st.integers(0, 2**32),
)
def test_predict_and_all_exports_agree_on_any_frame(names, dtype, link, compiler, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({name: COLUMNS[name](rng, 120) for name in names})
    X = X.mask(rng.random(X.shape) < 0.1)
    classify = link == "softmax"
    y = rng.integers(3, size=100) if classify else rng.normal(size=(100, 2)) ** [1, 2]
    model = random_model(read_sample(X[:100], y, classify=classify), rng, dtype, link)
    with tempfile.TemporaryDirectory() as folder:
        assert_exports_match(model, X[95:], folder, compiler)


def new_rows(kind):
    X = mixed(kind, 60, seed=1)[0]
    X.loc[:3, "colour"] = [" RED", "mauve", np.nan, "Blue "]
    X.loc[4:6, "size"] = [np.nan, 1e30, -40]
    return X


def test_every_estimator_on_raw_mixed_columns(kind, tmp_path):
    assert_exports_match(quick(kind).fit(*mixed(kind)), new_rows(kind), tmp_path)


@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor((8, 2), [NAMES, "tanh"], encoding="bins", max_iter=5),
        MLPClassifier((), encoding="standard"),
        GEMSClassifier.paper(4, generations=5),
        quick(SelfAGPRegressor, scheme="ED2", n_members=4),
        quick(SelfAGPClassifier, scheme="ED1", n_members=4),
    ],
    ids=["activations", "linear", "paper", "ED2", "ED1"],
)
def test_every_activation_encoding_and_scheme(model, tmp_path):
    model.set_params(random_state=0).fit(*mixed(type(model)))
    assert_exports_match(model, new_rows(type(model)), tmp_path)


def test_equally_near_rows_and_several_outputs(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(120, 3)) * 1.0
    model = quick(SelfAGPRegressor, scheme="ED2", n_members=4).fit(
        X, X[:, :2] + rng.normal(size=(120, 2))
    )
    assert_exports_match(model, rng.integers(3, size=(40, 3)) / 2, tmp_path)


def test_nested_votes(tmp_path):
    model = with_tree("(avg(*(0.3)(a))(vote(b)(avg(a)(c))(vote(a)(b)(c))))", {"vote": vote})
    assert_exports_match(model, np.random.default_rng(1).normal(size=(60, 3)) / 9, tmp_path)


def test_what_cannot_be_exported_is_refused_by_name():
    with pytest.raises(ValueError, match="'top' is your own function"):
        with_tree("(top(a)(b))", {"top": np.maximum}).export("c")
    model = quick(GEMSRegressor).fit(*numbers(GEMSRegressor))
    with pytest.raises(ValueError, match="language must be one of 'python', 'c'"):
        model.export("rust")
    with pytest.raises(ValueError, match="C identifier"):
        model.export("c", name="a;b")


def test_users_text_stays_text(tmp_path):
    X, y = mixed(MLPClassifier)
    X = X.replace({"colour": dict(zip(["red", "green", "blue"], AWKWARD[2:]))}).set_axis(
        AWKWARD, axis=1
    )
    model = quick(MLPClassifier).fit(X, np.array(AWKWARD[:2])[y])
    namespace, library = assert_exports_match(model, X, tmp_path)
    assert_array_equal(namespace["predict"](X), model.predict(X))
    assert [
        name.decode() for name in (ctypes.c_char_p * 5).in_dll(library, "model_columns")
    ] == AWKWARD
    assert len(model.summary().splitlines()) == 4 + len(AWKWARD)
    with pytest.raises(ValueError, match="same order"):
        namespace["predict"](X.iloc[:, ::-1])


def test_intervals_as_labels_are_saved_and_exported_as_text(tmp_path):
    X, y = numbers(MLPRegressor)
    labels = pd.cut(pd.Series(y), 3)
    model = quick(MLPClassifier).fit(X, labels)
    model.save(tmp_path / "model")
    loaded, texts = load(tmp_path / "model"), [str(label) for label in model.predict(X)]
    namespace, _ = assert_exports_match(model, X, tmp_path)
    assert namespace["predict"](X).tolist() == loaded.predict(X).tolist() == texts
    assert loaded.score(X, labels) == model.score(X, labels) > 0.9


def test_exports_know_every_spelling_that_training_had(tmp_path):
    towns = ["Mu\u0308nster", "M\u00fcnster", " Bad\xa0Ems ", "Bad Ems", "Trier"] * 8 + ["TRIER"]
    X = pd.DataFrame({"town": towns, "release": 7.0})
    with pytest.warns(UserWarning, match="'TRIER' as 'Trier'"):
        model = MLPRegressor(()).fit(
            X, [len(town.strip()) // 7 + ("E" in town[:6]) for town in towns]
        )
    assert_exports_match(model, X, tmp_path)
    # Nor does the graph ask for the constant column.
    [predicted] = session(model).run(["prediction"], {"town": np.array(towns, object)})
    assert_allclose(predicted, model.predict(X), atol=1e-12)


def test_an_interval_stays_above_zero_unless_the_prediction_does_not(tmp_path):
    X = np.random.default_rng(0).uniform(0, 1, (200, 1))
    y = 1 + X[:, 0] + np.random.default_rng(1).uniform(-1, 1, 200) / 9
    model = MLPRegressor((), random_state=0).fit(X, y)
    rows = np.array([[-0.97], [-3.0]])
    lower, upper = model.predict_interval(rows)
    assert lower[0] == 0 and lower[1] < model.predict(rows)[1] < min(upper[1], 0)
    assert_exports_match(model, rows, tmp_path)


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_small_network_on_numbers_is_a_short_file(language):
    X, y = numbers(MLPRegressor, 500, 5)
    source = MLPRegressor((5,), random_state=0).fit(X, y).export(language)
    assert source.count("\n") < 400 and "january" not in source
