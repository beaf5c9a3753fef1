"""The interface of a learner: anything that an ensemble can train on the folds of a table.

A learner is like an unfitted scikit-learn estimator, but `fit` returns a separate model for each
fold. A model maps a table (features, rows) to *outputs* (outputs, rows), which are standardised
predictions or class probabilities.
"""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

import numpy as np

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
        """This learner with a size that suits the table; None if the learner should be skipped."""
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
        """The model's outputs for the fold's held-out rows."""
        predict, rows = self.finished(data, fold, model), data.splits[fold].held_out.rows
        blocks = np.array_split(rows, 1 + len(rows) // 1024)
        outputs = np.hstack([predict(data.sample.table[:, block]) for block in blocks])
        if outputs.shape != (expected := (len(data.sample.targets), len(rows))):
            raise ValueError(f"{self} gave {outputs.shape}, not (outputs, rows) = {expected}.")
        return outputs

    def out_of_fold(self, data: CVData, fold: int, model: Fitted) -> Predictor:
        """The predictor that gave the fold's held-out outputs. It differs from `finished` only if
        that has a transform, such as target encoding, that was fitted on all rows."""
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
