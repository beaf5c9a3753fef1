"""What only the ONNX export has."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evoens import (
    GEMSRegressor,
    MLPClassifier,
    MLPRegressor,
    SymbolicRegressor,
)
from evoens.estimators.symbolic import Formula
from evoens.symbolic.algebra import Algebra, variable
from tests.model.io.exporting import served, session
from tests.support import mixed, numbers, quick


def test_onnx_takes_one_named_input_for_each_column_that_is_read():
    X, y = mixed(MLPRegressor)
    X = X.assign(id=[f"p{k}" for k in range(150)]).rename(columns={"size": "lower", "age": "_1"})
    with pytest.warns(UserWarning, match="Left out"):
        model = quick(GEMSRegressor).fit(X, y)
    runner = session(model, coverage=0.5)
    assert [(i.name, i.type[7:-1], i.shape) for i in runner.get_inputs()] == [
        (name, kind, ["rows"]) for name, kind in zip(X, ["double"] * 3 + ["string"] * 2)
    ]
    assert [output.name for output in runner.get_outputs()] == ["prediction", "lower_", "upper"]
    assert runner.get_modelmeta().custom_metadata_map == {"coverage": "0.5"}
    outputs = runner.run(None, {name: X[name].to_numpy() for name in X.columns[:5]})
    assert_allclose(outputs, [model.predict(X), *model.predict_interval(X, 0.5)])


def test_onnx_leaves_out_a_default_interval_that_too_few_rows_calibrated():
    X, y = numbers(GEMSRegressor)
    model = quick(GEMSRegressor).fit(X[:6], y[:6])
    assert list(served(model, X)) == ["prediction"]
    assert list(served(model, X, coverage=0.5)) == ["prediction", "lower", "upper"]


@pytest.mark.parametrize("labels", [[False, True], [3, 7], [1.0, 2.0], ["no", "sí"]])
def test_onnx_labels_keep_their_kind(labels):
    X, y = numbers(MLPClassifier)
    model = MLPClassifier((), max_iter=3).fit(X, np.array(labels)[y])
    assert repr(served(model, X)["label"].tolist()) == repr(model.predict(X).tolist())
    with pytest.raises(ValueError, match="None for a model that has no intervals"):
        model.export("onnx", coverage=0.9)


def test_without_the_onnx_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "evoens.model.io.onnx_model", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"evoens\[onnx\]"):
        MLPRegressor(()).fit(*numbers(MLPRegressor)).export("onnx")


def test_onnx_runtime_opens_a_formula_that_divides_two_brackets():
    X = np.random.default_rng(0).uniform(1, 2, (20, 2))
    model = SymbolicRegressor(effort=0.005, random_state=0).fit(X, X[:, 0])
    apply, a, b = Algebra().apply, variable(0), variable(1)
    root = apply("div", [apply("add", [a, b]), apply("add", [a, apply("square", [b])])])
    formula = Formula.of(model.result_, replace(model.model_.members[0], root=root))
    assert_allclose(served(formula, X)["prediction"], formula.predict(X))
