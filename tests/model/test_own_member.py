"""A member that is no network needs nothing but its operations."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import GEMSRegressor, load
from evoens.model.interface import BaseMember
from evoens.stacking.learner import Learner
from tests.model.io.exporting import assert_exports_match
from tests.model.test_derivatives import assert_matches_differences
from tests.support import quick


@dataclass(frozen=True, eq=False)
class Ratio(BaseMember):
    line: np.ndarray

    def operations(self, table):
        ratio = table.read([0], 1.0) / table.read([2], 1.0)
        return self.line[0] * ratio + self.line[1]


@dataclass(frozen=True, eq=False)
class Constant(BaseMember):
    line: np.ndarray

    def operations(self, table):
        return self.line[1]


@dataclass(frozen=True)
class Fitter(Learner):
    kind: type

    def fit(self, data, fold, rng, deadline):
        table, rows = data.sample.table, data.splits[fold].train.rows
        return self.kind(
            np.polyfit(table[0, rows] / table[2, rows], data.sample.targets[0, rows], 1)
        )


@pytest.fixture(scope="module")
def fitted():
    X = np.random.default_rng(0).uniform(0.2, 2, (200, 3))
    own = {"ratio": Fitter(Ratio), "constant": Fitter(Constant)}
    return quick(GEMSRegressor, estimators=own, keep_pool=True).fit(X, X[:, 0] / X[:, 2]), X


def test_it_joins_the_ensemble_and_is_explained(fitted):
    model, X = fitted
    assert model.weights_["ratio"] > 0.99 and "2 x Ratio" in model.summary()
    assert model.feature_importances_[1] < 0.01
    why = model.explain(X[:3])
    assert_allclose(why.base_values + why.values.sum(axis=1), X[:3, 0] / X[:3, 2], rtol=1e-2)
    assert abs(why.values[:, 1]).max() < 1e-2
    assert_matches_differences(model, X, dict.fromkeys(range(3), 1e-6))


def test_it_is_saved_without_its_class_and_exported(fitted, tmp_path):
    model, X = fitted
    X = np.vstack([X[:9], [np.nan, 1, 2]])
    [constant] = (member for member in model.pool_ if member.name == "constant")
    for one in model, constant:
        one.save(tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").predict(X), one.predict(X))
        assert_array_equal(pickle.loads(pickle.dumps(one)).predict(X), one.predict(X))
        assert_exports_match(load(tmp_path / "model"), X, tmp_path)


@dataclass(frozen=True)
class Returning(Learner):
    outputs: tuple

    def fit(self, data, fold, rng, deadline):
        return lambda table: np.outer(self.outputs, table[0])


@pytest.mark.parametrize(
    ("outputs", "cause"), [((np.nan,), "'own' predicted NaN"), ((1.0, 1.0), r"\(outputs, rows\)")]
)
def test_outputs_that_cannot_be_used_are_refused(outputs, cause):
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.raises(ValueError, match=cause):
        quick(GEMSRegressor, estimators={"own": Returning(outputs)}).fit(X, X[:, 0])
