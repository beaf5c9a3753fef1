"""A task cut into folds, and the transforms that are fitted to it: all that a learner sees.

Each transform is fitted on first use, once, and is the same on any worker. One that follows the
targets is fitted within a fold, or has out-of-fold values for training and evaluation.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from evoens.data.folds import Fold, Split, WeightedRows, random_folds, subsample
from evoens.data.frames import take_rows
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.losses import CrossEntropy, Loss, SquaredError
from evoens.model.encoders import Embedding
from evoens.model.external import ExternalModel, OpaqueMember
from evoens.model.interface import BaseMember
from evoens.model.member import EvolvedFeatures
from evoens.runtime.blocks import blocks
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.transforms.encodings import Encoding, Lookups, encode, fit_lookups
from evoens.stacking.transforms.knots import Axis, Cuts, TrainingTable
from evoens.stacking.transforms.narrowing import Screening, best_columns
from evoens.stacking.transforms.response import Origin, Response

MAX_WIDE_COLUMNS = 256  # A wide network's first layer would cost too much with more.

Method = TypeVar("Method", bound=Callable)

_HELD_OUT_CELLS = 200_000  # For each fold: more rows would not judge the learners any better.
_RESOLUTION = 1e-3  # Of the worst output's error; a lower one earns another output nothing more.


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


@dataclass(frozen=True, eq=False)
class CVData:
    """`trend` is what networks need not learn. Only external estimators need `given` and
    `positions`, and keep their models of all rows in `refitted`."""

    sample: Sample
    loss: Loss
    splits: tuple[Split, ...]
    seed: int
    trend: Embedding | None = None
    given: FitArguments | None = None
    positions: np.ndarray | None = None
    all_folds: "CVData | None" = None
    refitted: dict[str, ExternalModel] = field(default_factory=dict, init=False)
    _featuring: dict[tuple[str, ...], "CVData"] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        task: Task,
        folds: Iterable[Fold],
        rng: np.random.Generator,
        trend: Embedding | None = None,
        validation_fraction: float = 0.0,
        fitness_weights: tuple[float, float] = (0, 1),
    ) -> "CVData":
        """`fitness_weights` says how much a fold's training rows, and its held-out rows, judge."""
        sample, splits = task.sample, []
        most = max(_HELD_OUT_CELLS // max(len(sample.targets), 2), 5000)
        for fold in folds:
            inner = Fold(fold.train, fold.train[:0])
            if validation_fraction:
                [inner] = random_folds(sample, fold.train, task.groups, validation_fraction, rng)
            own, stopping, test = (
                WeightedRows(r, sample.row_weights[r]) for r in (*inner, fold.test)
            )
            judged_on = [
                subsample(sample, WeightedRows(rows, factor * row_weights), most, rng)
                for (rows, row_weights), factor in zip((own, test), fitness_weights)
                if factor
            ]
            splits.append(Split(own, stopping, _joined(judged_on)))
        return cls(sample, task.loss, tuple(splits), int(rng.integers(2**63)), trend)

    def for_externals(self, task: Task) -> "CVData":
        """The same, with the user's own table."""
        return replace(self, given=task.given, positions=task.positions)

    def first(self, n_folds: int) -> "CVData":
        """Only the first folds, with the transforms that their models were trained on."""
        return replace(self, splits=self.splits[:n_folds], all_folds=self)

    def featuring(self, evolved: EvolvedFeatures | None) -> "CVData":
        """The same, with these features after the table's own. Only learners may read it, since its
        schema knows nothing of the user's columns."""
        if evolved is None:
            return self
        if evolved.texts not in self._featuring:
            own = (tuple(map(str, range(count))) or None for count in evolved.n_levels)
            levels, signs = self.sample.schema.levels, self.sample.schema.signs
            signed = tuple((feature, sign) for feature, sign in enumerate(signs) if sign)
            schema = Schema(None, (*levels, *own), monotone=signed)
            table = self.sample.table
            parts = [evolved(table[:, rows]) for rows in blocks(len(self.sample), len(table))]
            sample = replace(self.sample, schema=schema, table=np.hstack(parts))
            self._featuring[evolved.texts] = replace(self, sample=sample, all_folds=None)
        return self._featuring[evolved.texts]

    def bagged(
        self, models: Sequence[Callable[..., np.ndarray]], name: str = "", loss: float = np.nan
    ) -> BaseMember:
        """The mean of one learner's models, each from another fold, as one member."""
        if isinstance(models[0], BaseMember):
            return models[0].mean_of(models, len(self.sample.table), name, loss)
        return OpaqueMember(tuple(models), name, loss)

    def given_rows(self, rows: np.ndarray) -> Any:
        """Those rows of the sample, from the user's own table."""
        assert self.given is not None and self.positions is not None
        kept, origins = np.flatnonzero(self.positions >= 0), np.empty(len(self.sample), np.intp)
        origins[self.positions[kept]] = kept
        return take_rows(self.given.X, origins[rows])

    @cached_property
    def transforms(self) -> Transforms:
        """What learners share. The data of only the `first` folds keeps that of `all_folds`."""
        if self.all_folds:
            return self.all_folds.transforms
        return Transforms(self.sample, self.loss, self.splits, self.seed, self.trend)

    @property
    def has_validation(self) -> bool:
        """Whether some rows are set aside to stop the training early."""
        return len(self.splits[0].validation.rows) > 0

    @property
    def everything(self) -> WeightedRows:
        """All rows that have weight."""
        return WeightedRows(self.sample.used, self.sample.row_weights[self.sample.used])

    @cached_property
    def leaves_rows_out(self) -> bool:
        """Whether some rows train on no fold, as with a single split or in time order."""
        trained = np.zeros(len(self.sample), bool)
        for split in self.splits:
            trained[split.train.rows] = trained[split.validation.rows] = True
        return not trained[self.sample.used].all()

    @cached_property
    def oof_rows(self) -> WeightedRows:
        """The held-out rows of all folds, in the order in which their outputs are joined."""
        return _joined([split.held_out for split in self.splits])

    @cached_property
    def unseen(self) -> np.ndarray:
        """Which of `oof_rows` their fold did not train on: all, except in the papers' settings."""
        return np.concatenate([~np.isin(s.held_out.rows, s.train.rows) for s in self.splits])

    @cached_property
    def targets(self) -> np.ndarray:
        """The targets of `oof_rows`."""
        return self.sample.targets[:, self.oof_rows.rows]

    @property
    def loss_name(self) -> str:
        """What the loss reports for `error`."""
        several = not self.sample.classify and len(self.sample.targets) > 1
        return f"standardised {self.loss.name}" if several else self.loss.name

    def final_target(self, outputs: np.ndarray) -> Classes | Quantities:
        """The target of a model that gave these `outputs` for `oof_rows`."""
        target = self.sample.target
        if isinstance(target, Classes) or self.loss.link.name == "log":
            return target
        return target.floored_where_useful(outputs)

    def errors(self, outputs: np.ndarray) -> np.ndarray:
        """Each output's mean error on `oof_rows`, or on as many of the first as `outputs` has."""
        rows = slice(outputs.shape[-1])
        row_weights = self.oof_rows.row_weights[rows]
        return self.loss.error(outputs, self.targets[:, rows]) @ row_weights / row_weights.sum()

    def error(self, outputs: np.ndarray) -> float:
        """The `errors` of these outputs, as one number."""
        return self.joint_error(self.errors(outputs))

    def joint_error(self, errors: np.ndarray) -> float:
        """The outputs' mean errors as one number: for classes their sum, and otherwise their
        geometric mean, in which a noisy output does not drown the others."""
        if isinstance(self.loss, CrossEntropy) or len(errors) == 1:
            return float(errors.sum())
        return float(np.exp(np.log(floored(errors)).mean()))

    def unexplained(self, error: float) -> float:
        """An error as a fraction of the best constant's."""
        constant = self.loss.best_constant(self.targets, self.oof_rows.row_weights)[:, None]
        outputs = np.broadcast_to(self.loss.link(constant), self.targets.shape)
        return error / (self.error(outputs) + 1e-300)


def floored(errors: np.ndarray) -> np.ndarray:
    """The outputs' errors, none so small that it alone would decide."""
    return errors + _RESOLUTION * errors.max() + 1e-300


def _joined(portions: Sequence[WeightedRows]) -> WeightedRows:
    return WeightedRows(*map(np.concatenate, zip(*portions)))
