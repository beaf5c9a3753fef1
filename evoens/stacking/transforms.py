"""The one stage between the table and the learners: all that is fitted before any network is.

Each transform is fitted on first use, once, and is the same on any worker. One that follows the
targets is fitted within a fold, or has out-of-fold values for training and evaluation.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from evoens.data.folds import Fold, Split, WeightedRows
from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.losses import Loss, SquaredError
from evoens.model.embedding import Embedding
from evoens.preprocessing.encodings import Encoding, Lookups, encode, fit_lookups
from evoens.preprocessing.knots import Axis, Cuts
from evoens.preprocessing.narrowing import Screening, best_columns
from evoens.preprocessing.training_table import TrainingTable
from evoens.stacking.response import Origin, Response

MAX_WIDE_COLUMNS = 256  # A wide network's first layer would cost too much with more.

Method = TypeVar("Method", bound=Callable)


def _once(method: Method) -> Method:
    """Keep the method's result for each set of positional arguments. Keywords do not tell results
    apart. Unlike `functools.cache`, this pickles with the object and ends with it."""

    @wraps(method)
    def kept(self: "Transforms", *key: Hashable, **others: Any) -> Any:
        if (method.__name__, key) not in self._fitted:
            self._fitted[method.__name__, key] = method(self, *key, **others)
        return self._fitted[method.__name__, key]

    return cast(Method, kept)


@dataclass(eq=False)
class Transforms:
    """Those of one sample and its `splits`. The `trend` is what networks need not learn."""

    _sample: Sample
    _loss: Loss
    _splits: Sequence[Split]
    _seed: int
    _trend: Embedding | None
    _fitted: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def allows_log(self) -> bool:
        """Whether members with a log link can join a pool that estimates the mean."""
        target = self._sample.target
        positive = isinstance(target, Quantities) and not target.floor.any() and target.centre.all()
        return bool(positive) and isinstance(self._loss, SquaredError)

    @_once
    def response(self, log: bool | Origin, /) -> Response:
        """What a network is trained to give, with a log link or without."""
        return Response.of(self._sample, self._loss, self._trend, log)

    @_once
    def detrended(self) -> Sample:
        """The sample, with the targets that the trend leaves."""
        return replace(self._sample, targets=self.response(False).targets)

    @_once
    def encoding(self, name: str, columns: tuple[int, ...] | None, /) -> Encoding:
        """A small network's inputs from these columns, or from all."""
        if columns is not None:
            return self.encoding(name, None).of_columns(columns)
        return encode(self.detrended(), name, self._lookups())

    @_once
    def screening(
        self, name: str, columns: tuple[int, ...] | None, fold: int, n_components: int, /
    ) -> Screening:
        """What narrows those inputs, from the fold's training rows."""
        encoding, train = self.encoding(name, columns), self._splits[fold].train
        return Screening.of(self.detrended(), encoding, train, n_components)

    def n_varying(self) -> int:
        """The number of features that are not constant."""
        return len(np.unique(self.encoding("robust", None).encoder.columns))

    @_once
    def best_columns(self, fold: int, count: int, /) -> tuple[int, ...]:
        """The features that vary; of too many, the `count` that best explain the fold's targets."""
        encoding = self.encoding("robust", None)
        return best_columns(self.detrended(), encoding, self._splits[fold].train, count)

    def training_table(self, fold: int, log: bool, train: WeightedRows) -> TrainingTable:
        """What a wide network of that fold reads, for these rows."""
        columns = np.array(self.best_columns(fold, MAX_WIDE_COLUMNS))
        levels = [self._sample.schema.unordered_levels[column] for column in columns]
        table, targets = self._sample.table_of(fold), self.response(log).targets
        signs = self.response(log).signs(self._sample.schema.signs[columns])
        dates = [column for column in columns if self._sample.schema.part(column) == "date"]
        return TrainingTable(table, columns, levels, targets, train, signs, dates)

    @_once
    def axes(
        self, fold: int, log: bool, count: int, /, *, expired: Callable[[], bool]
    ) -> list[Axis]:
        """A wide network's knots, about `count` for each number, from the fold's training rows."""
        training = self.training_table(fold, log, self._splits[fold].train)
        return training.axes(self._cuts(fold, log), count, expired)

    @_once
    def _cuts(self, fold: int, log: bool, /) -> Cuts:
        training = self.training_table(fold, log, self._splits[fold].train)
        return training.cuts(np.random.default_rng([self._seed, fold]))

    @_once
    def _lookups(self) -> Lookups:
        folds = [
            Fold(split.train.rows, np.setdiff1d(split.held_out.rows, split.train.rows))
            for split in self._splits
        ]
        return fit_lookups(self.detrended(), folds)
