"""The best model that reads no column: a mean, a quantile, or the classes' base rates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evoens.model.interface import BaseMember
from evoens.operations import Table
from evoens.runtime.deadline import Deadline
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner


@dataclass(frozen=True, eq=False)
class Constant(BaseMember):
    """`values` is (outputs, 1)."""

    values: np.ndarray

    def operations(self, table: Table) -> Any:
        return self.values


class ConstantLearner(Learner[Constant]):
    """It minimises the task's loss."""

    def fit(
        self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline
    ) -> Constant:
        rows, row_weights = data.splits[fold].train
        scores = data.loss.best_constant(data.sample.targets[:, rows], row_weights)
        return Constant(data.loss.link(scores[:, None]))
