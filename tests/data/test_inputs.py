"""What users bring, for every estimator."""

import copy
import io
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import GEMSRegressor, MLPClassifier, MLPRegressor
from evoens.data.reading import read_sample
from evoens.stacking.transforms.encodings import encode
from tests.support import CLASSIFIERS, classifies, mixed, numbers, outputs, quick, target


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def test_every_container_and_type_gives_the_same_model(kind):
    X = np.random.default_rng(0).integers(0, [2, 9, 50], (40, 3)).astype(float)
    y, frame = target(kind, X @ [3, 1, 0.1]), pd.DataFrame(X, columns=list("abc"))
    expected = outputs(quick(kind).fit(X, y), X)
    for variant in (
        X.tolist(),
        X.astype(np.int16),
        X.astype(np.float32),
        np.asfortranarray(X),
        read_only(X),
        X.astype(str),
        frame.astype({"a": bool}),
        frame.astype({"a": "boolean", "b": "Int64", "c": "Float32"}),
        frame.set_axis(range(40, 0, -1)),
        pl.DataFrame(frame.to_dict("list")),
    ):
        before = copy.deepcopy(variant)
        assert_allclose(
            outputs(quick(kind).fit(variant, pd.Series(y)), variant), expected, atol=1e-9
        )
        assert_array_equal(np.asarray(variant), np.asarray(before))


def test_categories_are_encoded_by_value_and_gaps_are_handled(kind):
    X, y = mixed(kind)
    model = quick(kind).fit(X, y)
    assert model.score(*mixed(kind, seed=1)) > 0.75
    reversed_levels = X.assign(
        colour=pd.Categorical(X["colour"], ["red", "unused", "green", "blue"])
    )
    nullable = X.astype({"age": "Int64", "colour": "string"})
    for variant in reversed_levels, nullable, pl.DataFrame(X.to_dict("list")), X.to_numpy():
        assert_allclose(outputs(quick(kind).fit(variant, y), X), outputs(model, X), atol=1e-9)

    def with_colour(colour):
        return outputs(model, X.assign(colour=colour))

    assert_array_equal(with_colour(" RED "), with_colour("red"))
    assert_array_equal(with_colour("mauve"), with_colour(None))
    assert not np.allclose(with_colour("mauve"), with_colour("red"))
    assert np.isfinite(outputs(model, X.assign(size=pd.NA, income=None))).all()


def test_a_thousand_levels_make_few_inputs_and_leak_no_target(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"shop": [f"k{k}" for k in rng.permutation(4000) % 1000], "x": rng.normal(size=4000)}
    )
    y = target(kind, X["x"] + 0.5 * rng.normal(size=4000))
    model = quick(kind).fit(X[:3600], y[:3600])
    assert len(model.model_.schema.levels[0]) > 900
    assert all(member.networks[0].sizes[0] < 20 for member in model.model_.members)
    assert model.score(X[3600:], y[3600:]) > 0.72


def test_constant_and_empty_columns_are_inert_and_a_tiny_one_is_used(kind):
    X, y = numbers(kind, 100, 1)
    X = np.column_stack([X * 1e-15, np.full(100, 0.1), np.full(100, np.nan)])
    model = quick(kind).fit(X, y)
    assert model.score(X, y) > 0.9
    assert_array_equal(outputs(model, np.nan_to_num(X) + np.array([0, 1e6, 5])), outputs(model, X))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales_and_outliers(kind, scale):
    X, y = numbers(kind)
    wild = X.copy()
    wild[0, 0] = 1e7
    model = quick(kind).fit(wild * scale, y if classifies(kind) else y * scale)
    assert model.score(X[1:] * scale, y[1:] if classifies(kind) else y[1:] * scale) > 0.8
    assert np.isfinite(outputs(model, [[1e308, -1e308, 0]])).all()


@pytest.mark.parametrize(
    "cell",
    ["3,5", "1 200", "?", "kg", "12 kg", "$5", "1,200.50", "<0.1", "-", "7%", "USD 12.50", "≤3.2"],
)
def test_a_damaged_number_column_is_refused_by_name(kind, cell):
    X, y = numbers(kind)
    frame = pd.DataFrame({"a": X[:, 0], "mass": [cell, *map(str, X[1:, 1])]})
    with pytest.raises(ValueError, match=r"'mass'.*categorical") as error:
        quick(kind).fit(frame, y)
    assert repr(cell) in str(error.value)


def test_declared_categories_and_decimal_commas():
    X = pd.read_csv(
        io.StringIO("code;dose\n" + "".join(f"{k % 3};{k},5\n" for k in range(60))), sep=";"
    )
    y = (X["code"] == 1) * 1.0
    with pytest.raises(ValueError, match="'dose'"):
        MLPRegressor(()).fit(X, y)
    assert MLPRegressor((), categorical=["code", "dose"]).fit(X, y).score(X, y) > 0.99


def test_other_columns_at_predict_time_are_refused_with_their_names(kind):
    X, y = mixed(kind, 40)
    model = quick(kind).fit(X, y)
    for wrong, name in (
        (X.iloc[:, ::-1], "town"),
        (X.drop(columns="age"), "age"),
        (X.assign(z=1), "z"),
    ):
        with pytest.raises(ValueError, match=f"- {name}"):
            model.predict(wrong)
    with pytest.raises(ValueError, match="has 4 features"):
        model.predict(X.to_numpy()[:, :4])


def test_bad_values_and_shapes_name_their_cause(kind):
    X, y = numbers(kind)
    infinite = pd.DataFrame(X, columns=list("abc"), copy=True)
    infinite.loc[5, "b"] = np.inf
    for arguments, cause in [
        ((infinite, y), "'b' holds infinity in row 5"),
        ((X, np.where(np.arange(80) == 7, np.nan, y)), "row 7"),
        ((X, np.where(np.arange(80) == 9, np.inf, y)), "row 9"),
        ((X.T, y), "transpose"),
        ((X[:0], y[:0]), "empty"),
        ((X[:, 0], y), "Reshape"),
        (([[1, 2], [3]], [0, 1]), "one length"),
        ((X, y, -np.ones(80)), "sample_weight is negative"),
        ((X, y, None, [1, 2]), "groups"),
    ]:
        with pytest.raises(ValueError, match=cause):
            quick(kind).fit(*arguments)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("labels", [["no", "yes", "maybe"], [-7, 40, 3]])
def test_labels_come_back_as_given_even_from_a_class_of_one(kind, labels):
    y = np.repeat(labels, [50, 49, 1])
    X = np.random.default_rng(0).normal(size=(100, 2)) + 4 * (y == labels[0])[:, None]
    model = quick(kind).fit(X, y)
    probabilities = model.predict_proba(X)
    assert model.classes_.tolist() == sorted(labels) and model.score(X, y) > 0.95
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(axis=1)])


def test_two_rows_constant_targets_and_constant_columns(kind):
    X, y = numbers(kind, 20)
    assert np.isfinite(outputs(quick(kind).fit([[0.0], [1.0]], [0, 1]), [[0.5]])).all()
    flat = outputs(quick(kind).fit(np.ones((20, 2)), y), X[:, :2])
    assert_allclose(flat, 0.5 if classifies(kind) else y.mean(), atol=0.15)
    if classifies(kind):
        with pytest.raises(ValueError, match="1 class"):
            quick(kind).fit(X, np.ones(20))
    else:
        assert_array_equal(quick(kind).fit(X, np.full(20, 0.1)).predict(X), np.full(20, 0.1))


@pytest.mark.parametrize("regularization", [0.0, "bayesian", "ard"])
def test_eight_rows_identical_columns_and_twenty_units(regularization):
    x = np.linspace(0, 1, 8)
    X = np.column_stack([x, x])
    assert_allclose(
        MLPRegressor(20, regularization=regularization, random_state=0).fit(X, x**2).predict(X),
        x**2,
        atol=0.02,
    )


def test_rows_of_zero_weight_have_no_say(kind):
    X, y = numbers(kind)
    weights = np.arange(80) % 4 * 1.0
    spoilt_X, spoilt_y = X.copy(), y.copy()
    spoilt_X[::4], spoilt_y[::4] = 1e9, 1 - y[::4]
    fits = [
        quick(kind).fit(*table, sample_weight=w)
        for table, w in (((X, y), weights), ((spoilt_X, spoilt_y), 5 * weights))
    ]
    assert_allclose(outputs(fits[0], X), outputs(fits[1], X), atol=1e-9)


def test_heavy_rows_win(kind):
    x = np.random.default_rng(0).normal(size=(100, 1))
    X, y = np.vstack([x, x]), target(kind, np.vstack([x, -x]).ravel())
    model = quick(kind).fit(X, y, sample_weight=np.repeat([1.0, 0.03], 100))
    assert model.score(x, y[:100]) > 0.9


def test_a_very_wide_table_fits_by_default_and_a_huge_network_is_refused(kind):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=76)
    X = rng.normal(size=(76, 45_000))
    X[:, :300] += signal[:, None]
    y = target(kind, signal)
    assert quick(kind).fit(X[:38], y[:38]).score(X[38:], y[38:]) > 0.7
    if kind in (MLPRegressor, MLPClassifier):
        tracemalloc.start()
        with pytest.raises(ValueError, match=r"13,500,\d+ weights.*limit is 25,000,000.*smaller"):
            kind(300).fit(X[:38], y[:38])
        assert tracemalloc.get_traced_memory()[1] < 13_500_000 * 8
        tracemalloc.stop()


def test_every_parameter_refuses_nonsense_by_name(kind):
    X, y = numbers(kind, 20)
    for name in kind().get_params():
        for value in "nonsense", -3.5:
            with pytest.raises(ValueError, match=f"{name} must be"):
                quick(kind, **{name: value}).fit(X, y)
    with pytest.raises(ValueError, match=r"'max_itr'.*accepts"):
        kind().set_params(max_itr=3)


def test_a_classification_metric_is_refused_for_numbers():
    with pytest.raises(ValueError, match=r"metric must be.*'absolute_error'"):
        quick(GEMSRegressor, metric="accuracy").fit(*numbers(GEMSRegressor))


@pytest.mark.parametrize(
    "form",
    [
        "USD {}.50",
        "R$ {},5",
        "₹{}",
        "{}.9 sq ft",
        "5.{} mg / dL",
        "{} kilometres",
    ],
)
def test_whole_columns_of_dressed_numbers_are_refused(form):
    with pytest.raises(ValueError, match="looks numeric"):
        MLPRegressor().fit([[form.format(k)] for k in range(10, 60)], range(50))


@pytest.mark.parametrize(
    "form", ["A{}", "town {}", "E{}.9", "user_{}", "KR{}", "mark {}", "1.{}.3", "#{}", "{}B", "0{}"]
)
def test_codes_are_categories(form):
    model = MLPRegressor(()).fit([[form.format(k)] for k in range(110, 160)] * 3, range(150))
    assert len(model.model_.schema.levels[0]) == 50


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["<1", "1", "2", "more"],
        ["1. Poor", "2. Fair", "3. Good"],
        ["5 mg", "10 mg", "20 mg"],
        [f"{floor}{door}" for floor in range(1, 20) for door in "ab"],
        ["01067", "10115", "80331"],
    ],
)
def test_text_that_repeats_is_categories(levels):
    X = np.array(levels * 4, object)[:, None]
    assert read_sample(X, range(len(X))).schema.levels == (tuple(sorted(levels)),)


def test_many_whole_numbers_beside_an_answer_are_categories_with_a_warning():
    ages = [[str(age)] for age in [*range(20, 90), "90+"] * 4]
    with pytest.warns(UserWarning, match=r"read as categories.*'90\+'"):
        assert len(read_sample(ages, range(284)).schema.levels[0]) == 71


@pytest.mark.parametrize("odd", ["?", "<0.1", "trace", "1,5"])
def test_a_measurement_that_repeats_is_still_refused_for_its_damaged_cells(odd):
    cells = [[cell] for cell in [*(f"{k / 10 + 0.05:.2f}" for k in range(60)), odd] * 5]
    with pytest.raises(ValueError, match="looks numeric"):
        read_sample(cells, range(305))


def test_amounts_with_leading_zeros_that_do_not_repeat_are_numbers():
    assert read_sample([[f"{7 * k:04}"] for k in range(200)], range(200)).schema.levels == (None,)


def test_one_weight_for_all_rows_is_no_weight():
    X, y = numbers(MLPRegressor)
    assert_array_equal(read_sample(X, y, 2.5).row_weights, np.ones(80))


def test_numbered_columns_in_another_order_are_refused():
    X, y = numbers(MLPRegressor)
    plain, swapped = pd.DataFrame(X), pd.DataFrame(X)[[2, 1, 0]]
    for fitted, given in (plain, swapped), (swapped, plain), (X, swapped):
        with pytest.raises(ValueError, match="same order"):
            MLPRegressor(()).fit(fitted, y).predict(given)


def test_numeric_codes_survive_gaps_and_another_precision():
    y, hashes = np.arange(20) % 2, [2**60 + k % 2 for k in range(20)]
    model = MLPRegressor((), categorical=[0]).fit(pl.DataFrame({"id": hashes}), y)
    assert_allclose(
        model.predict(pl.DataFrame({"id": [*hashes[:2], None]})), [0, 1, 0.5], atol=1e-3
    )
    doses = (y[:, None] + 1) / 10
    assert model.fit(doses.astype(np.float32), y).score(doses, y) > 0.99


def test_a_few_categories_repeated_many_times_are_all_evidence(kind):
    X = np.random.default_rng(0).integers(2, size=(400, 2))
    assert quick(kind).fit(X, X[:, 0] ^ X[:, 1]).score(X, X[:, 0] ^ X[:, 1]) > 0.95


def test_intervals_as_labels_and_tables_that_are_not_in_memory():
    X, y = numbers(MLPRegressor)
    labels = pd.qcut(pd.Series(y), 3)
    assert quick(MLPClassifier).fit(X, labels).score(X, labels) > 0.9
    with pytest.raises(ValueError, match="in memory"):
        MLPRegressor().fit(pl.DataFrame(X).lazy(), y)


def test_dicts_give_the_model_of_their_frame_unless_an_estimator_needs_one():
    X, y = mixed(GEMSRegressor)
    expected = quick(MLPRegressor).fit(X, y).predict(X)
    for dicts in X.to_dict("list"), X.to_dict("records"):
        assert_array_equal(quick(MLPRegressor).fit(dicts, y).predict(X), expected)
        with pytest.raises(ValueError, match="need a table, not dicts"):
            GEMSRegressor(estimators={"own": MLPRegressor()}).fit(dicts, y)


@pytest.mark.parametrize("name", ["standard", "robust", "bins"])
def test_values_that_have_underflowed_give_finite_inputs(name):
    rng = np.random.default_rng(0)
    plain, rare = rng.uniform(size=200), np.arange(200) < 5
    columns = [
        np.exp(-800 * plain),
        1e-307 * plain,
        1e-310 * plain,
        np.where(rare, 1e-305, 1e-315 * plain),
        np.where(rare, 1e140, 1e-300 * plain),
    ]
    sample = read_sample(np.column_stack(columns), plain)
    inputs = encode(sample, name, []).inputs(sample, np.arange(200))
    assert (abs(inputs) < 100).all()


def test_a_series_is_told_how_to_become_a_row():
    X, y = mixed(MLPRegressor)
    with pytest.raises(ValueError, match=r"X\.iloc\[\[0\]\]"):
        MLPRegressor(()).fit(X, y).predict(X.iloc[0])
