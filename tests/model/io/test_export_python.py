"""What only the Python export has."""

import ast
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evoens import (
    MLPRegressor,
)
from evoens.data.reading import read_sample
from tests.model.io.exporting import (
    exported,
    random_model,
)
from tests.support import mixed


def test_python_reads_masks_and_single_precision():
    X = np.tile(np.float32([[0.1], [0.7]]), (20, 1))
    predict = exported(MLPRegressor((), categorical=[0]).fit(X, [0, 1] * 20))["predict"]
    assert_allclose(predict(np.ma.array(X[:3], mask=[0, 0, 1])), [0, 1, 0.5], atol=1e-3)
    assert_allclose(predict(X[:2].tolist()), [0, 1], atol=1e-3)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_python_reads_a_matrix_and_refuses_what_the_model_refuses():
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = MLPRegressor(()).fit(X, X[:, 0])
    predict = exported(model)["predict"]
    assert_allclose(predict(np.matrix(X)), model.predict(X), atol=1e-12)
    for bad in [["1_2", 0]], {"x0": {0: 1.0}, "x1": {0: 2.0}}, X[:0]:
        for function in predict, model.predict:
            with pytest.raises(ValueError, match=r"1_2|dict of dicts|empty"):
                function(bad)


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        (["inf", "nan2", "b"], ["INF", "B"]),
        (["12", "1_2", "b"], ["1_2 ", "1_2", "12.0"]),
        ([2**60, 2**60 + 1, 2**60 + 2], [2**60 + 5, 2**60 + 7]),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_python_matches_levels_that_only_look_like_numbers(levels, cells):
    model = MLPRegressor((), categorical=[0]).fit([[level] for level in levels] * 9, [0, 1, 5] * 9)
    rows = [[cell] for cell in cells]
    assert_allclose(exported(model)["predict"](rows), model.predict(rows), atol=1e-12)


def test_wide_members_are_short_and_python_imports_only_numpy():
    sample = read_sample(*mixed(MLPRegressor))
    model = random_model(sample, np.random.default_rng(0), hidden=(128,) * 3, n_networks=5)
    n_weights, source = sum(m.n_weights for m in model.model_.members), model.export("python")
    assert len(source) < 4.5 * n_weights and len(model.export("c")) < 16 * n_weights
    nodes = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    imported = {getattr(node, "module", node.names[0].name).split(".")[0] for node in nodes}
    assert imported - sys.stdlib_module_names == {"numpy"} and source.isascii()
