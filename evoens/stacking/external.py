"""Wraps the estimators of the `estimators` parameter as learners, so that they join an ensemble.

These *external* estimators get X and y as the user passed them, without our preprocessing.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.data.frames import take_rows
from evoens.model.external import ExternalModel, blame_estimator
from evoens.parameters import refuse
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner


@dataclass(frozen=True, eq=False)
class ExternalLearner(Learner[ExternalModel]):
    """Trains clones of an `estimator`, which may be any object with `fit` and `predict`."""

    name: str
    estimator: Any

    def fit(
        self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline
    ) -> ExternalModel:
        train, validation, _ = data.splits[fold]
        return self._fit_clone(data, np.append(train.rows, validation.rows))

    def held_out(self, data: CVData, fold: int, model: ExternalModel) -> np.ndarray:
        return model(data.given_rows(data.splits[fold].held_out.rows))

    def refit(
        self, data: CVData, fold: int, model: ExternalModel, error: float, deadline: Deadline
    ) -> ExternalModel:
        if not data.leaves_rows_out:
            return model
        if self.name not in data.refitted:  # One fit serves every fold.
            data.refitted[self.name] = self._fit_clone(data, data.sample.used)
        return data.refitted[self.name]

    def _fit_clone(self, data: CVData, rows: np.ndarray) -> ExternalModel:
        """Fit a clone of the estimator to the user's rows that became these rows of the sample."""
        assert data.given is not None and data.positions is not None
        (X, y, weights, _), rows = data.given, np.flatnonzero(np.isin(data.positions, rows))
        # A scikit-learn pipeline hands weights to its last step by that step's name.
        steps = getattr(self.estimator, "steps", None)
        keyword = f"{steps[-1][0]}__sample_weight" if isinstance(steps, list) else "sample_weight"
        weighted = {} if weights is None else {keyword: np.asarray(weights, float)[rows]}
        with blame_estimator(self.name):
            clone = getattr(self.estimator, "__sklearn_clone__", None)
            estimator = clone() if clone else copy.deepcopy(self.estimator)
            estimator.fit(take_rows(X, rows), take_rows(y, rows), **weighted)
        return ExternalModel(self.name, estimator, data.sample.target, take_rows(X, rows[:0]))


def read_estimators(estimators: object) -> dict[str, Learner]:
    """Check the `estimators` parameter, and wrap each entry that is not yet a `Learner`."""
    named = {} if estimators is None else estimators
    if not isinstance(named, Mapping) or not all(map(_is_valid, named, named.values())):
        refuse("estimators", estimators, "a dict, by name, of objects with fit and predict")
    return {
        name: estimator if isinstance(estimator, Learner) else ExternalLearner(name, estimator)
        for name, estimator in named.items()
    }


def _is_valid(name: object, estimator: object) -> bool:
    if not isinstance(name, str) or not name or isinstance(estimator, type):
        return False
    return isinstance(estimator, Learner) or all(hasattr(estimator, m) for m in ("fit", "predict"))
