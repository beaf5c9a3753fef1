"""Wide networks, which learn a table of vectors for each column."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.learners.wide_setup import WideConfig, train_wide, vector_width
from evoens.model.member import BaggedMember
from evoens.nn.network import count_weights
from evoens.nn.products import padded
from evoens.preprocessing.knots import Axis
from evoens.preprocessing.training_table import TrainingTable
from evoens.runtime.deadline import Deadline
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner
from evoens.stacking.transforms import MAX_WIDE_COLUMNS

_NETWORKS = 8  # In a whole ensemble. All folds' would be twice as slow, for 0.1 % of the loss.


@dataclass(frozen=True)
class Wide(Learner[BaggedMember]):
    """`log` gives it a log link. Of too many columns, it reads those that best explain y alone.

    One that is `bounded` has been measured against `max_weights`, and must not grow.
    """

    config: WideConfig = field(default_factory=WideConfig)
    log: bool = False
    bounded: bool = field(default=False, repr=False)

    def for_table(self, data: CVData, max_weights: float) -> "Wide | None":
        suits = _n_columns(data) and (data.transforms.allows_log or not self.log)
        fits = suits and count_weights(self._sizes(data)) <= max_weights
        return replace(self, bounded=max_weights < np.inf) if fits else None

    def fit(
        self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline
    ) -> BaggedMember:
        train, validation, held_out = data.splits[fold]
        training = data.transforms.training_table(fold, self.log, train)
        axes = data.transforms.axes(fold, self.log, self.config.knots, expired=deadline)
        stopping = validation if len(validation.rows) else held_out
        return self._train(data, training, axes, stopping, rng, deadline)

    def refit(
        self, data: CVData, fold: int, model: BaggedMember, error: float, deadline: Deadline
    ) -> BaggedMember:
        if not data.leaves_rows_out:
            return model
        rng = np.random.default_rng([data.seed, fold])
        (rows, weights), stops = data.everything, rng.random(len(data.sample.used)) < 0.1
        stops[0] = False
        train, stopping = (WeightedRows(rows[part], weights[part]) for part in (~stops, stops))
        training = data.transforms.training_table(fold, self.log, train)
        axes = training.axes(training.cuts(rng), self.config.knots, deadline)
        refitted = self._train(data, training, axes, stopping, rng, deadline)
        grown = self.bounded and refitted.n_weights > model.n_weights  # It has other knots.
        return model if deadline() or grown else refitted

    def seconds(self, data: CVData) -> float:
        n_rows, sizes = len(data.splits[0].train.rows), map(padded, self._sizes(data))
        batch, steps = self.config.schedule(n_rows)
        work = sum(n * m * (6 * batch + 2 * n) for n, m in pairwise(sizes))
        return steps * (3.3e-5 + 2.5e-12 * work) + 3e-7 * n_rows * _n_columns(data)

    def lengthened(self, factor: float) -> "Wide":
        return replace(self, config=replace(self.config, epochs=round(factor * self.config.epochs)))

    def bag_size(self, share: float, n_folds: int) -> int:
        # A mean's variance, the sum of share^2 / count, is least for counts that follow the shares.
        return min(max(round(_NETWORKS * share + 0.25), 1), n_folds)

    def _train(
        self,
        data: CVData,
        training: TrainingTable,
        axes: list[Axis],
        stopping: WeightedRows,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> BaggedMember:
        response = data.transforms.response(self.log)
        embedding, network = train_wide(
            self.config, training, axes, stopping, response.loss, rng, deadline
        )
        return response.member(embedding, network, "wide")

    def _sizes(self, data: CVData) -> tuple[int, ...]:
        inputs = _n_columns(data) * vector_width(_n_columns(data))
        return inputs, *[self.config.width] * self.config.depth, len(data.targets)


def _n_columns(data: CVData) -> int:
    return min(data.transforms.n_varying(), MAX_WIDE_COLUMNS)
