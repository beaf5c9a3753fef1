"""`CVData` is all that a learner sees: the training data, its folds, and shared preprocessing.

Each fold is a `Split` into training, validation (early stopping) and held-out rows. The *trend* is
a sum of straight lines that is fitted first, so networks learn only the rest. *Small* networks read
an encoding of the features, and *wide* ones read piecewise-linear functions that bend at *knots*.

`Transforms` fits each piece of preprocessing on first use and caches it. A transform that depends
on the targets is fitted within a fold, or has out-of-fold values, so that no target leaks.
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
from evoens.stacking.transforms.narrowing import Screening
from evoens.stacking.transforms.response import Origin, Response

MAX_WIDE_COLUMNS = 256  # A wide network's first layer would cost too much with more.

Method = TypeVar("Method", bound=Callable)

_HELD_OUT_CELLS = 200_000  # Rows times outputs in one fold. More would not rank learners better.
_RESOLUTION = 1e-3  # Errors below this share of the worst output's error count as about equal.


@dataclass(frozen=True, eq=False)
class CVData:
    """A sample, its loss and its folds.

    Three fields serve only external estimators. `given` has the user's X and y, `positions` maps
    each row of X to its row in the sample (-1 if dropped), and `refitted` caches those estimators'
    fits on all rows. `all_folds` is the data that `first` shortened. `background` is the task's.
    """

    sample: Sample
    loss: Loss
    splits: tuple[Split, ...]
    seed: int
    trend: Embedding | None = None
    given: FitArguments | None = None
    positions: np.ndarray | None = None
    all_folds: "CVData | None" = None
    background: np.ndarray | None = None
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
        """Build the splits, with `validation_fraction` of the training rows for early stopping.

        A fold's error is measured on its training and its test rows, weighted by the two
        `fitness_weights`. The default uses only the test rows; the papers' settings use both.
        """
        sample, splits = task.sample, []
        # `most` is 100,000 rows for one or two outputs. It falls with more, but not below 5000.
        most = max(_HELD_OUT_CELLS // max(len(sample.targets), 2), 5000)
        for fold in folds:
            # `inner` divides the fold's training rows into training and validation rows.
            inner = Fold(fold.train, fold.train[:0])
            if validation_fraction:
                [inner] = random_folds(
                    sample, fold.train, task.sample.groups, validation_fraction, rng
                )
            parts = [WeightedRows(rows, sample.row_weights[rows]) for rows in (*inner, fold.test)]
            train, validation, test = parts
            # These become the split's held-out rows, with at most about `most` from each part.
            judged_on = [
                subsample(sample, WeightedRows(rows, factor * row_weights), most, rng)
                for (rows, row_weights), factor in zip((train, test), fitness_weights)
                if factor
            ]
            splits.append(Split(train, validation, _concatenate_rows(judged_on)))
        seed = int(rng.integers(2**63))
        return cls(sample, task.loss, tuple(splits), seed, trend, background=task.background)

    def for_externals(self, task: Task) -> "CVData":
        """This data with the user's X and y, which external estimators need."""
        return replace(self, given=task.given, positions=task.positions)

    def first(self, n_folds: int) -> "CVData":
        """This data with only its first folds. The cached transforms are shared."""
        return replace(self, splits=self.splits[:n_folds], all_folds=self)

    def with_features(self, evolved: EvolvedFeatures | None) -> "CVData":
        """This data with the `evolved` features appended to the table. The result is only for
        learners, since its schema no longer describes the user's columns."""
        if evolved is None:
            return self
        # The result is cached by the features' formulas. A feature with 0 levels is a number, and
        # calling `evolved` returns the table with the new features appended.
        if evolved.texts not in self._featuring:
            new_levels = (tuple(map(str, range(count))) or None for count in evolved.n_levels)
            levels, signs = self.sample.schema.levels, self.sample.schema.signs
            signed = tuple((feature, sign) for feature, sign in enumerate(signs) if sign)
            schema = Schema(None, (*levels, *new_levels), monotone=signed)
            table = self.sample.table
            parts = [evolved(table[:, rows]) for rows in blocks(len(self.sample), len(table))]
            sample = replace(self.sample, schema=schema, table=np.hstack(parts))
            self._featuring[evolved.texts] = replace(self, sample=sample, all_folds=None)
        return self._featuring[evolved.texts]

    def average_models(
        self, models: Sequence[Callable[..., np.ndarray]], name: str = "", loss: float = np.nan
    ) -> BaseMember:
        """The mean of one learner's models, each from another fold, as one member."""
        if isinstance(models[0], BaseMember):
            return models[0].mean_of(models, len(self.sample.table), name, loss)
        return OpaqueMember(tuple(models), name, loss)

    def given_rows(self, rows: np.ndarray) -> Any:
        """The rows of the user's X that became these `rows` of the sample."""
        assert self.given is not None and self.positions is not None
        kept, row_in_x = np.flatnonzero(self.positions >= 0), np.empty(len(self.sample), np.intp)
        row_in_x[self.positions[kept]] = kept
        return take_rows(self.given.X, row_in_x[rows])

    @cached_property
    def transforms(self) -> "Transforms":
        if self.all_folds is not None:
            return self.all_folds.transforms
        return Transforms(self.sample, self.loss, self.splits, self.seed, self.trend)

    @property
    def has_validation(self) -> bool:
        return len(self.splits[0].validation.rows) > 0

    @property
    def all_rows(self) -> WeightedRows:
        """All rows that have weight."""
        return WeightedRows(self.sample.used, self.sample.row_weights[self.sample.used])

    @cached_property
    def leaves_rows_out(self) -> bool:
        """Whether some rows train on no fold, as with a single split or in time order."""
        trained = [part.rows for split in self.splits for part in (split.train, split.validation)]
        return not np.isin(self.sample.used, np.concatenate(trained)).all()

    @cached_property
    def oof_rows(self) -> WeightedRows:
        """The out-of-fold rows: every fold's held-out rows, concatenated in the folds' order."""
        return _concatenate_rows([split.held_out for split in self.splits])

    @cached_property
    def unseen(self) -> np.ndarray:
        """A mask of the `oof_rows` that their fold did not train on; see `fitness_weights`."""
        return np.concatenate([~np.isin(s.held_out.rows, s.train.rows) for s in self.splits])

    @cached_property
    def targets(self) -> np.ndarray:
        """The targets of `oof_rows`."""
        return self.sample.targets[:, self.oof_rows.rows]

    @property
    def loss_name(self) -> str:
        several = not self.sample.classify and len(self.sample.targets) > 1
        return f"standardised {self.loss.name}" if several else self.loss.name

    def final_target(self, outputs: np.ndarray) -> Classes | Quantities:
        """The scaling or the classes of y for the fitted model. Predictions are clipped at 0 if y
        is never negative and the out-of-fold `outputs` sometimes are."""
        target = self.sample.target
        if isinstance(target, Classes) or self.loss.link.name == "log":
            return target
        return target.floored_where_useful(outputs)

    def errors(self, outputs: np.ndarray) -> np.ndarray:
        """Each output's mean error on `oof_rows`. The `outputs` may cover only the first folds."""
        rows = slice(outputs.shape[-1])
        row_weights = self.oof_rows.row_weights[rows]
        return self.loss.error(outputs, self.targets[:, rows]) @ row_weights / row_weights.sum()

    def error(self, outputs: np.ndarray) -> float:
        """The `errors` of these outputs, as one number."""
        return self.joint_error(self.errors(outputs))

    def joint_error(self, errors: np.ndarray) -> float:
        """Combine the outputs' mean errors: a sum for classes, and otherwise a geometric mean, in
        which a noisy output does not drown the others."""
        if isinstance(self.loss, CrossEntropy) or len(errors) == 1:
            return float(errors.sum())
        return float(np.exp(np.log(floor_errors(errors)).mean()))

    def unexplained(self, error: float) -> float:
        """The `error` divided by the error of the best constant prediction."""
        constant = self.loss.best_constant(self.targets, self.oof_rows.row_weights)[:, None]
        outputs = np.broadcast_to(self.loss.link(constant), self.targets.shape)
        return error / (self.error(outputs) + 1e-300)


def floor_errors(errors: np.ndarray) -> np.ndarray:
    """Raise the outputs' errors slightly, so that one near 0 cannot dominate a product or ratio."""
    return errors + _RESOLUTION * errors.max() + 1e-300


def _concatenate_rows(parts: Sequence[WeightedRows]) -> WeightedRows:
    return WeightedRows(*map(np.concatenate, zip(*parts)))


def _cached(method: Method) -> Method:
    """Cache a method's result on the instance, by the positional arguments; keywords are ignored.
    Unlike `functools.cache`, the cache is pickled and freed with the instance."""

    @wraps(method)
    def cached_method(self: "Transforms", *key: Hashable, **others: Any) -> Any:
        if (method.__name__, key) not in self._fitted:
            self._fitted[method.__name__, key] = method(self, *key, **others)
        return self._fitted[method.__name__, key]

    return cast(Method, cached_method)


@dataclass(eq=False)
class Transforms:
    """The preprocessing that all learners of one `CVData` share."""

    _sample: Sample
    _loss: Loss
    _splits: Sequence[Split]
    _seed: int
    _trend: Embedding | None
    _fitted: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def allows_log(self) -> bool:
        """Whether networks may use a log link: the loss is squared error, and no y is negative."""
        target = self._sample.target
        # `floor` is 0 for an output that is never negative, and `centre` is the output's mean.
        positive = isinstance(target, Quantities) and not target.floor.any() and target.centre.all()
        return bool(positive) and isinstance(self._loss, SquaredError)

    @_cached
    def response(self, log: bool | Origin, /) -> Response:
        """The targets and the loss that a network trains on, with a `log` link or without."""
        return Response.of(self._sample, self._loss, self._trend, log)

    @_cached
    def detrended(self) -> Sample:
        return replace(self._sample, targets=self.response(False).targets)

    @_cached
    def encoding(self, name: str, columns: tuple[int, ...] | None, /) -> Encoding:
        """The encoding of this `name` for small networks, of these `columns` or of all (None)."""
        if columns is not None:
            return self.encoding(name, None).of_columns(columns)
        has_categories = any(self._sample.schema.unordered_levels)
        return encode(self._sample, name, self._lookups() if has_categories else [])

    @_cached
    def screening(
        self, name: str, columns: tuple[int, ...] | None, fold: int, n_components: int, /
    ) -> Screening:
        """A ranking and principal components of an `encoding`, from the fold's training rows."""
        encoding, train = self.encoding(name, columns), self._splits[fold].train
        return Screening.of(self.detrended(), encoding, train, n_components)

    def n_varying(self) -> int:
        """The number of features that are not constant."""
        return len(np.unique(self.encoding("robust", None).encoder.columns))

    @_cached
    def best_columns(self, fold: int, count: int, /) -> tuple[int, ...]:
        """The features that vary, or at most the `count` that best explain the fold's targets."""
        columns = self.encoding("robust", None).encoder.columns
        if self.n_varying() > count:
            columns = columns[self.screening("robust", None, fold, 0).ranking]  # No components.
        # `columns` has each input's feature, so a feature may recur. Its best input sets its rank.
        return tuple(sorted(list(dict.fromkeys(columns.tolist()))[:count]))

    def training_table(self, fold: int, log: bool, train: WeightedRows) -> TrainingTable:
        """The columns and targets with which a wide network of this fold trains on `train`.

        `table_of` has text scores that never saw the fold's held-out targets.
        """
        columns, schema = np.array(self.best_columns(fold, MAX_WIDE_COLUMNS)), self._sample.schema
        levels = [schema.unordered_levels[column] for column in columns]
        table, targets = self._sample.table_of(fold), self.response(log).targets
        signs = self.response(log).signs(schema.signs[columns])
        dates = [column for column in columns if schema.part(column) == "date"]
        largest_group = self._sample.largest_group
        return TrainingTable(table, columns, levels, targets, train, signs, dates, largest_group)

    @_cached
    def axes(
        self, fold: int, log: bool, count: int, /, *, expired: Callable[[], bool]
    ) -> list[Axis]:
        """A wide network's knots, about `count` for each number, from the fold's training rows.
        Once the time has `expired()`, each remaining number gets only one knot."""
        training = self.training_table(fold, log, self._splits[fold].train)
        return training.axes(self._cuts(fold, log), count, expired)

    @_cached
    def _cuts(self, fold: int, log: bool, /) -> Cuts:
        """Where a few shallow trees split the columns, and so where knots are wanted."""
        training = self.training_table(fold, log, self._splits[fold].train)
        return training.cuts(np.random.default_rng([self._seed, fold]))

    @_cached
    def _lookups(self) -> Lookups:
        """The categories' one-hot or out-of-fold target encodings, which all encodings share."""
        pairs = ((split.train.rows, split.held_out.rows) for split in self._splits)
        # With `fitness_weights`, a split's held-out rows may include training rows.
        folds = [Fold(train, np.setdiff1d(held_out, train)) for train, held_out in pairs]
        return fit_lookups(self.detrended(), folds)
