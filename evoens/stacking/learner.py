"""What the stacking core asks of a learner, and the learner that wraps a user's own estimator.

A learner is like an unfitted scikit-learn estimator, but `fit` returns a separate model for each
fold. A model's outputs are standardised predictions or class probabilities.

A user's own, *external* estimator gets X and y as they were passed, without our preprocessing.
`data.given` is (X, y, sample_weight, groups), and `data.positions` maps each of the user's rows to
its row in the sample. `data.splits[fold]` has a fold's training, validation and held-out rows.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from evoens.data.frames import take_rows
from evoens.model.external import ExternalModel, blame_estimator
from evoens.parameters import refuse
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData

Fitted = TypeVar("Fitted")
Predictor = Callable[[np.ndarray], np.ndarray]
"""A picklable function from a table (features, rows) to outputs (outputs, rows)."""


class Learner(Generic[Fitted]):
    """A way to fit one fold, with its hyperparameters. If `fit` returns a `Predictor`, no other
    method need be written.

    Methods may run on any thread or worker, in any order, so a learner keeps no state.
    """

    def fit(self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline) -> Fitted:
        """Train on the rows `data.splits[fold].train`, and end soon once `deadline()` is true."""
        raise NotImplementedError

    def for_table(self, data: CVData, max_weights: float) -> "Learner | None":
        """This learner, sized for the table and to `max_weights` parameters; None to skip it."""
        return self

    def seconds(self, data: CVData) -> float:
        """An estimate of one fold's training time, or 0 if unknown. The estimate must come from
        sizes and not from a clock, so that seeded fits are reproducible."""
        return 0.0

    def lengthened(self, factor: float) -> "Learner":
        """This learner with its training `factor` times as long, if it can train for longer."""
        return self

    def anew(self) -> "Learner":
        """This learner without any warm start, so that it trains from random weights."""
        return self

    def held_out(self, data: CVData, fold: int, model: Fitted) -> np.ndarray:
        """The model's outputs for the fold's held-out rows, predicted up to 1,024 at a time."""
        predict, rows = self.finished(data, fold, model), data.splits[fold].held_out.rows
        blocks = np.array_split(rows, 1 + len(rows) // 1024)
        outputs = np.hstack([predict(data.sample.table[:, block]) for block in blocks])
        if outputs.shape != (expected := (len(data.sample.targets), len(rows))):
            raise ValueError(f"{self} gave {outputs.shape}, not (outputs, rows) = {expected}.")
        return outputs

    def out_of_fold(self, data: CVData, fold: int, model: Fitted) -> Predictor:
        """The predictor that gave the fold's held-out outputs. It differs from `finished` only if
        the finished model has a transform, such as target encoding, that was fitted on all rows."""
        return self.finished(data, fold, model)

    def refit(
        self, data: CVData, fold: int, model: Fitted, error: float, deadline: Deadline
    ) -> Fitted:
        """Train the model further on all rows. `error` is the learner's out-of-fold error."""
        return model

    def bag_size(self, share: float, n_folds: int) -> int:
        """How many folds' models to keep, if the learner has this `share` of the ensemble."""
        return n_folds

    def finished(self, data: CVData, fold: int, model: Fitted) -> Predictor:
        """The predictor for new rows. Only a `BaseMember` can be saved and exported."""
        return cast(Predictor, model)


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
        if not data.leaves_rows_out:  # Every row already trains some fold's model.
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
        # The last argument is X without any rows, which records its container and its columns.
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
