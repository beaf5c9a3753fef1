"""What only the Python export has."""

import ast
import sys

import numpy as np
from numpy.testing import assert_allclose

from evoens import (
    MLPRegressor,
)
from evoens.data.reading import read_sample
from tests.io.exporting import (
    exported,
    random_model,
)
from tests.support import mixed


def test_python_reads_masks_and_single_precision():
    X = np.tile(np.float32([[0.1], [0.7]]), (20, 1))
    predict = exported(MLPRegressor((), categorical=[0]).fit(X, [0, 1] * 20))["predict"]
    assert_allclose(predict(np.ma.array(X[:3], mask=[0, 0, 1])), [0, 1, 0.5], atol=1e-3)
    assert_allclose(predict(X[:2].tolist()), [0, 1], atol=1e-3)


def test_wide_members_are_short_and_python_imports_only_numpy():
    sample = read_sample(*mixed(MLPRegressor))
    model = random_model(sample, np.random.default_rng(0), hidden=(128,) * 3, n_networks=5)
    n_weights, source = sum(m.n_weights for m in model.model_.members), model.export("python")
    assert len(source) < 4.5 * n_weights and len(model.export("c")) < 16 * n_weights
    nodes = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    imported = {getattr(node, "module", node.names[0].name).split(".")[0] for node in nodes}
    assert imported - sys.stdlib_module_names == {"numpy"} and source.isascii()
