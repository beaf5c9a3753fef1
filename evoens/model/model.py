"""A whole fitted model: from the user's table to predictions, slopes and quantiles."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data import PlainData
from evoens.data.frames import Frame
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.model.calendar import parts_of
from evoens.model.external import ExternalModel, OpaqueMember, blame_estimator, convert_like
from evoens.model.first_layer import FirstLayer
from evoens.model.forecast import DampedForecast
from evoens.model.interface import BaseMember
from evoens.model.interpreter import Interpreter, gradients, split_missing
from evoens.model.intervals import ResidualQuantiles
from evoens.model.mix import Mix
from evoens.model.nearest import Nearest
from evoens.operations import Table, Value, concatenate, in_order, labelled, variable
from evoens.runtime.blocks import blocks

_CELLS = 2**18
_FEWEST_ROWS = 64  # With fewer, the time would go into NumPy's calls.


@dataclass(frozen=True, eq=False)
class Model(PlainData):
    """Members, and the combiner that makes one answer of theirs.

    `loss_name` says what the members' losses are. A regression that held rows out has `intervals`,
    and a model whose rows had an order in time has a `forecast`. From a version 3 file, that is
    a `RampedForecast`, which has the same methods.
    """

    schema: Schema
    target: Classes | Quantities
    members: tuple[BaseMember, ...]
    combiner: Mix | Nearest = field(default_factory=lambda: Mix(np.ones(1)))
    loss_name: str = "loss"
    intervals: ResidualQuantiles | None = None
    forecast: DampedForecast | None = None

    def __call__(self, X: Any, owner: str = "the model") -> np.ndarray:
        """Probabilities (rows, classes), or predictions in the units and shape of y."""
        return self._collected(X, owner, lambda decoded, _: decoded)

    def quantiles(self, X: Any, levels: np.ndarray, owner: str = "the model") -> np.ndarray:
        """Quantiles of y as (rows, levels), or (rows, levels, outputs) if y was a table."""
        intervals = self.intervals
        assert intervals is not None
        return self._collected(X, owner, lambda decoded, block: intervals(decoded, levels, block))

    def jacobian(self, X: Any, owner: str = "the model") -> np.ndarray:
        """The derivatives of the predictions by the columns, as (rows, outputs, columns)."""
        program, frame = self.program, self.schema.frame(X, owner)
        slopes = np.zeros((frame.shape[0], program.prediction.width, self.schema.n_columns))
        for rows, table in self.blocks(frame, program.block_size):
            slopes[rows, :, program.columns] = program.jacobian(table).T
        return slopes

    def outputs(self, table: Any, externals: Mapping[BaseMember, np.ndarray] | None = None) -> Any:
        """The combined outputs for an array (features, rows), or their operations for a `Table`.

        `externals` has the outputs of any external members, which cannot read that table.
        """
        read, known = self.forecast.damp(table) if self.forecast else table, externals or {}
        outputs = [known[member] if member in known else member(read) for member in self.members]
        combined = self.combiner(outputs, read)
        return self.forecast.mix(combined, outputs, table) if self.forecast else combined

    @property
    def shares(self) -> np.ndarray:
        """Each member's usual part in the answer."""
        if isinstance(self.combiner, Mix):
            return self.combiner.shares
        return np.full(len(self.members), 1 / len(self.members))

    @cached_property
    def program(self) -> "Program":
        """The model as operations. It refuses a member or a node that is code."""
        return Program(self)

    @property
    def first_layers(self) -> list[FirstLayer]:
        """Of the members, which must be plain."""
        return [member.first_layer(len(self.schema.levels)) for member in self.members]

    @cached_property
    def externals(self) -> list[BaseMember]:
        """The members that read the user's own table."""
        return [member for member in self.members if member.is_external]

    def for_externals(self, X: Any, frame: Frame) -> Any:
        """X, which was read as `frame`, in the kind of table that external estimators know."""
        if not self.externals:
            return X
        member = self.externals[0]
        assert isinstance(member, OpaqueMember) and isinstance(member.models[0], ExternalModel)
        with blame_estimator(member.name):
            return convert_like(member.models[0].empty_table, X, frame)

    def _collected(
        self, X: Any, owner: str, finish: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        frame, result = self.schema.frame(X, owner, bool(self.externals)), None
        X = self.for_externals(X, frame)
        externals = {member: member.outputs(X) for member in self.externals}
        for rows, block in self.blocks(frame):
            known = {member: outputs[:, rows] for member, outputs in externals.items()}
            finished = finish(self.target.decode(self.outputs(block, known)), block)
            if result is None:
                result = np.empty((frame.shape[0], *finished.shape[1:]))
            result[rows] = finished
        assert result is not None
        return result

    def blocks(self, frame: Frame, most_rows: int = 4096) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of the frame's rows, each with its table, so that memory does not grow with X."""
        for rows in blocks(frame.shape[0], len(self.schema.levels)):
            table = self.schema.read(frame, rows)
            for part in blocks(table.shape[1], 1, most_rows):
                yield slice(rows.start + part.start, rows.start + part.stop), table[:, part]


class Program:
    """Its input `table` has what the user's `columns` are read as: a number, a level's code, a
    time's seconds, or a text's scores and length. Those are the features at `inputs`, and from
    them come all `features` and the `prediction`."""

    def __init__(self, model: Model) -> None:
        self._schema = schema = model.schema
        firsts = np.unique(schema.sources, return_index=True)[1]
        self.inputs = np.union1d(firsts, np.flatnonzero(schema.from_words))
        self.columns = schema.sources[self.inputs]
        self.table = Table.inputs(len(self.inputs))
        self.features = _features(schema, self.inputs, self.table)
        combined = model.outputs(self.features)
        self.prediction: Value = labelled(model.target.restore(combined), "prediction")
        self.seed = variable(self.prediction.width)
        self._levels_off = any(member.levels_off for member in model.members)

    @cached_property
    def gradient(self) -> Value:
        """Of the sum of `seed` * `prediction`, by the table's cells."""
        [gradient] = gradients(self.prediction, self.seed, [self.table.cells])
        has_slope = ~self._schema.from_words[self.inputs]  # A text cannot change by a little.
        if has_slope.all():  # A product with ones would only lengthen the exports.
            return gradient
        return gradient * has_slope[:, None].astype(float)

    @cached_property
    def block_size(self) -> int:
        """So many rows' values, which the gradient needs again, stay in the processor's cache."""
        steps = in_order([self.prediction])
        return _FEWEST_ROWS + _CELLS // sum(step.width for step in steps if step.operands)

    @cached_property
    def tops(self) -> np.ndarray:
        """Each column's highest training value if it holds numbers, or else the highest float.

        A slope there is taken just below, so that an optimiser on that bound sees a way back. Only
        a model that levels off needs that: in another, the step could only turn a comparison.
        """
        schema = self._schema
        if schema.ranges is None or not self._levels_off:
            return np.full(len(self.columns), np.finfo(float).max)
        tops = schema.ranges[self.inputs, 1]
        tops[np.isin(self.columns, [time.column for time in schema.times])] = np.nan
        return np.nan_to_num(tops, nan=np.finfo(float).max)

    def jacobian(self, features: np.ndarray) -> np.ndarray:
        """As (inputs, outputs, rows), for a table of features as the schema reads it."""
        cells = features[self.inputs]
        for time in self._schema.times:
            if time.parts[0] == "hour":
                cells[self.columns == time.column] *= 3600
        cells = np.where(cells == self.tops[:, None], np.nextafter(cells, -np.inf), cells)
        table, ones = split_missing(cells), np.ones(cells.shape[1])
        seeds = (np.outer(seed, ones) for seed in np.eye(self.seed.width))
        return np.stack([self._backwards(*table, seed)[0] for seed in seeds], axis=1)

    @cached_property
    def _backwards(self) -> Interpreter:
        return Interpreter([*self.table, self.seed], [self.gradient])


def _features(schema: Schema, inputs: np.ndarray, table: Table) -> Table:
    """As `Schema.read`."""
    sources = inputs.searchsorted(np.arange(len(schema.levels)), "right") - 1
    coded = np.array([levels is not None for levels in schema.levels])
    timed = np.isin(schema.sources, [time.column for time in schema.times])
    numbers, codes = sources[~timed & ~coded], sources[~timed & coded]
    parts = [
        Table(table.cells[numbers], table.missing[numbers]),
        Table(np.floor(table.cells[codes]), table.missing[codes]),  # A category has no slope.
    ]
    for time in schema.times:
        position = schema.sources[inputs].searchsorted(time.column)
        parts += parts_of(time, Table(table.cells[position], table.missing[position]))
    # The parts hold the numbers, then the categories, then the times.
    places = np.argsort(np.argsort(np.where(timed, 2, coded), kind="stable"))
    return Table(*(concatenate(values)[places] for values in zip(*parts)))


def bounds(schema: Schema) -> np.ndarray:
    """The lowest and highest value of each column of numbers, as (columns, 2); else infinite."""
    ranges, result = _ranges(schema), np.tile([-np.inf, np.inf], (schema.n_columns, 1))
    others = [time.column for time in schema.times] + [text.column for text in schema.texts]
    numbers = ~np.isnan(ranges[:, 0]) & ~np.isin(schema.sources, others)
    result[schema.sources[numbers]] = ranges[numbers]
    return result


def outside(model: Model, X: Any, owner: str) -> np.ndarray:
    """(rows, columns): beyond the range, an unknown level, or missing where none ever was."""
    schema = model.schema
    features = np.unique(schema.sources, return_index=True)[1]  # A time's first is itself.
    # A text is judged by its length, and by its level if it is a category too.
    lengths = np.array([schema.features_of(text).stop - 1 for text in schema.texts], int)
    features = np.union1d(features[~schema.from_words[features]], lengths)
    columns = schema.sources[features]
    low, high = _ranges(schema)[features].T[:, :, None]
    complete = np.isin(columns, schema.complete)[:, None]
    coded = [at for at, feature in enumerate(features) if any(schema.levels[feature] or ())]
    frame = schema.frame(X, owner)
    result = np.zeros((frame.shape[0], schema.n_columns), bool)
    for rows, table in model.blocks(frame):
        cells = table[features]
        expected = complete.repeat(cells.shape[1], axis=1)
        for at, (_, column) in zip(coded, frame.columns(columns[coded], columns, rows)):
            texts, codes = column.distinct
            expected[at] |= np.array([text is not None for text in texts])[codes]
        for column, flags in zip(
            columns, (cells < low) | (cells > high) | expected & np.isnan(cells)
        ):
            result[rows, column] |= flags
    return result


def _ranges(schema: Schema) -> np.ndarray:
    if schema.ranges is None:
        raise AttributeError(
            "This model comes from a version 1 file, which does not hold the ranges of its "
            "columns. Fit it anew."
        )
    return schema.ranges
