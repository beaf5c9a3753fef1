"""What the core asks of a learner."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

import numpy as np

from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData

Fitted = TypeVar("Fitted")
Predictor = Callable[[np.ndarray], np.ndarray]
"""Gives outputs (outputs, rows) for a table (columns, rows). It must pickle."""


class Learner(Generic[Fitted]):
    """A way to fit one fold, with its hyperparameters. If `fit` returns a `Predictor`, no other
    method need be written.

    Methods may run on any thread or worker, in any order, so a learner keeps no state.
    """

    def fit(self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline) -> Fitted:
        """Train on the rows `data.splits[fold].train`, and end soon once `deadline()` is true."""
        raise NotImplementedError

    def for_table(self, data: CVData, max_weights: float) -> "Learner | None":
        """This learner sized to the table; None if it does not suit it."""
        return self

    def seconds(self, data: CVData) -> float:
        """About how long one fold takes, or 0 if that is not known. It goes by sizes alone, since a
        race must not depend on the clock."""
        return 0.0

    def lengthened(self, factor: float) -> "Learner":
        """This learner with its training `factor` times as long, if it can train for longer."""
        return self

    def anew(self) -> "Learner":
        """The same, without any weights that it would start from."""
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
        """The model as it predicted its held-out rows. It differs from `finished` if that has a
        transform which was fitted to the targets of all rows."""
        return self.finished(data, fold, model)

    def refit(
        self, data: CVData, fold: int, model: Fitted, error: float, deadline: Deadline
    ) -> Fitted:
        """The model after it has also seen the held-out rows, on which it had this `error`."""
        return model

    def bag_size(self, share: float, n_folds: int) -> int:
        """How many folds' models are worth keeping, for a member with this share of the answer."""
        return n_folds

    def finished(self, data: CVData, fold: int, model: Fitted) -> Predictor:
        """The model as it will predict. Only a `BaseMember` can be saved and exported."""
        return cast(Predictor, model)
