"""The user's own estimators, as learners. They see the user's table, not ours."""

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
    """Anything with `fit` and `predict`. The user's object is never fitted itself."""

    name: str
    estimator: Any

    def fit(
        self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline
    ) -> ExternalModel:
        train, validation, _ = data.splits[fold]
        return self._fitted(data, np.append(train.rows, validation.rows))

    def held_out(self, data: CVData, fold: int, model: ExternalModel) -> np.ndarray:
        return model(data.given_rows(data.splits[fold].held_out.rows))

    def refit(
        self, data: CVData, fold: int, model: ExternalModel, error: float, deadline: Deadline
    ) -> ExternalModel:
        if not data.leaves_rows_out:
            return model
        if self.name not in data.refitted:  # One fit serves every fold.
            data.refitted[self.name] = self._fitted(data, data.sample.used)
        return data.refitted[self.name]

    def _fitted(self, data: CVData, rows: np.ndarray) -> ExternalModel:
        assert data.given is not None and data.positions is not None
        (X, y, weights, _), rows = data.given, np.flatnonzero(np.isin(data.positions, rows))
        weighted = {} if weights is None else {self._weight_name: np.asarray(weights, float)[rows]}
        with blame_estimator(self.name):
            clone = getattr(self.estimator, "__sklearn_clone__", None)
            estimator = clone() if clone else copy.deepcopy(self.estimator)
            estimator.fit(take_rows(X, rows), take_rows(y, rows), **weighted)
        return ExternalModel(self.name, estimator, data.sample.target, take_rows(X, rows[:0]))

    @property
    def _weight_name(self) -> str:
        """A scikit-learn pipeline hands weights to its last step by that step's name."""
        steps = getattr(self.estimator, "steps", None)
        return f"{steps[-1][0]}__sample_weight" if isinstance(steps, list) else "sample_weight"


def read_estimators(estimators: object) -> dict[str, Learner]:
    """The `estimators` parameter, checked. A `Learner` among them stays as it is."""
    named = {} if estimators is None else estimators
    if not isinstance(named, Mapping) or not all(map(_is_valid, named, named.values())):
        refuse("estimators", estimators, "a dict, by name, of objects with fit and predict")
    return {
        name: one if isinstance(one, Learner) else ExternalLearner(name, one)
        for name, one in named.items()
    }


def _is_valid(name: object, estimator: object) -> bool:
    if not isinstance(name, str) or not name or isinstance(estimator, type):
        return False
    return isinstance(estimator, Learner) or all(hasattr(estimator, m) for m in ("fit", "predict"))
