"""A learner of networks that also reads evolved features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evoens.model.featured import EvolvedFeatures, FeaturedMember
from evoens.runtime.deadline import Deadline
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner


@dataclass(frozen=True, eq=False)
class Featured(Learner[Any]):
    """Each method is the `learner`'s, on the table with the `evolved` features."""

    learner: Learner
    evolved: EvolvedFeatures

    def for_table(self, data: CVData, max_weights: float) -> "Featured | None":
        sized = self.learner.for_table(data.featuring(self.evolved), max_weights)
        return None if sized is None else replace(self, learner=sized)

    def fit(self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline) -> Any:
        return self.learner.fit(data.featuring(self.evolved), fold, rng, deadline)

    def seconds(self, data: CVData) -> float:
        return self.learner.seconds(data.featuring(self.evolved))

    def held_out(self, data: CVData, fold: int, model: Any) -> np.ndarray:
        return self.learner.held_out(data.featuring(self.evolved), fold, model)

    def out_of_fold(self, data: CVData, fold: int, model: Any) -> FeaturedMember:
        networks: Any = self.learner.out_of_fold(data.featuring(self.evolved), fold, model)
        return FeaturedMember(self.evolved, networks)

    def refit(self, data: CVData, fold: int, model: Any, error: float, deadline: Deadline) -> Any:
        return self.learner.refit(data.featuring(self.evolved), fold, model, error, deadline)

    def bag_size(self, share: float, n_folds: int) -> int:
        return self.learner.bag_size(share, n_folds)

    def finished(self, data: CVData, fold: int, model: Any) -> FeaturedMember:
        networks: Any = self.learner.finished(data.featuring(self.evolved), fold, model)
        return FeaturedMember(self.evolved, networks)
