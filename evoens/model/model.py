"""A whole fitted model: from the user's X to predictions, quantiles and derivatives.

The *schema* reads X into a *table* (features, rows). Each *member* maps the table to *outputs*
(standardised y, or probabilities), the *combiner* merges those, and the *target* decodes the
result. `owner` is always the estimator's name, for error messages.

A column of X gives one feature, but a time or a text gives several. For each feature, the schema
has its column in `sources`, its category's `levels` or None, and its training (low, high) in
`ranges`, which is NaN for a category. `schema.frame` checks X, and wraps it as a `Frame`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data import PlainData
from evoens.data.frames import Frame
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.model.calendar import expand_time
from evoens.model.external import ExternalModel, OpaqueMember, blame_estimator, convert_like
from evoens.model.first_layer import FirstLayer
from evoens.model.forecast import DampedForecast
from evoens.model.imputer import Imputer
from evoens.model.interface import BaseMember
from evoens.model.interpreter import Interpreter, gradients, split_missing
from evoens.model.intervals import ResidualQuantiles
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix, weighted_sum
from evoens.model.nearest import Nearest
from evoens.operations import Table, Value, concatenate, in_order, labelled, variable
from evoens.runtime.blocks import blocks

_JACOBIAN_CELLS = 2**18  # This many intermediate results fit in the processor's cache.
_FEWEST_ROWS = 64  # With smaller blocks, the overhead of NumPy's calls would dominate.


@dataclass(frozen=True, eq=False)
class Model(PlainData):
    """An ensemble with everything that predicting needs.

    `loss_name` names the unit of each member's `loss`. A regression that held rows out has
    `intervals`. A model whose rows had an order in time has a `forecast`; in a version 3 file that
    is a `RampedForecast`, with the methods of a `DampedForecast`. The `imputer` fills blanks
    before anything else reads the table.
    """

    schema: Schema
    target: Classes | Quantities
    members: tuple[BaseMember, ...]
    combiner: Mix | Nearest = field(default_factory=lambda: Mix(np.ones(1)))
    loss_name: str = "loss"
    intervals: ResidualQuantiles | None = None
    forecast: DampedForecast | None = None
    imputer: Imputer | None = None

    def __call__(self, X: Any, owner: str = "the model") -> np.ndarray:
        """Predict probabilities (rows, classes), or y in its original units and shape."""
        return self.with_quantiles(X, None, owner)[0]

    def with_quantiles(
        self, X: Any, levels: np.ndarray | None, owner: str = "the model"
    ) -> list[np.ndarray]:
        """Predict X in blocks of rows. Returns the predictions and, if there are `levels`, those
        quantiles of y as (rows, levels), or as (rows, levels, outputs) for a 2-D y."""
        frame, results = self.schema.frame(X, owner, every_column=bool(self.externals)), []
        X = self.for_externals(X, frame)
        externals = {member: member.outputs(X) for member in self.externals}
        for rows, table in self.blocks(frame):
            known = {member: outputs[:, rows] for member, outputs in externals.items()}
            if levels is None or self.intervals is None:
                parts = [self.target.decode(self.outputs(table, known))]
            else:
                prediction, *spread = self.with_spread(table, known)
                assert isinstance(self.target, Quantities)
                predictions = prediction[0] if self.target.flat else prediction.T
                parts = [predictions, self.intervals(predictions, levels, spread)]
            if rows.start == 0:
                results = [np.empty((frame.shape[0], *part.shape[1:])) for part in parts]
            for result, part in zip(results, parts):
                result[rows] = part
        return results

    def jacobian(self, X: Any, owner: str = "the model") -> np.ndarray:
        """Differentiate the predictions with respect to X, as (rows, outputs, columns)."""
        program, frame = self.program, self.schema.frame(X, owner)
        slopes = np.zeros((frame.shape[0], program.prediction.width, self.schema.n_columns))
        for rows, table in self.blocks(frame, program.block_size):
            quickest = program if np.isnan(table).any() else self.without_imputer.program
            slopes[rows, :, program.columns] = quickest.jacobian(table).T
        return slopes

    def fill(self, table: Any) -> Any:
        """The table with those blanks filled that the other columns can estimate."""
        return self.imputer(table) if self.imputer else table

    def outputs(self, table: Any, externals: Mapping[BaseMember, np.ndarray] | None = None) -> Any:
        """Run the members and the combiner on an array (features, rows) or a symbolic `Table`.

        `externals` has the outputs of the user's estimators, which cannot read the table.
        """
        return self.run(self.fill(table), externals or {}, disagreement=False)[0]

    def with_spread(
        self, table: Any, externals: Mapping[BaseMember, np.ndarray] | None = None
    ) -> tuple[Any, Any, Any]:
        """The prediction in the units of y, the scale of its residuals, and its added half-width:
        all that `intervals` need to know of the table. Each is (outputs, rows), or a number."""
        assert self.intervals is not None
        filled = self.fill(table)
        outputs, disagreement = self.run(filled, externals or {}, disagreement=True)
        blank_costs = self.intervals.widening and self.intervals.widening.blank_costs
        blanks = blank_costs(table, self.imputer) if blank_costs else 0.0
        prediction = labelled(self.target.restore(outputs), "prediction")
        return prediction, *self.intervals.spread(prediction, filled, disagreement, blanks)

    def run(
        self, table: Any, externals: Mapping[BaseMember, np.ndarray], disagreement: bool
    ) -> tuple[Any, Any]:
        """The outputs for a filled table. If asked for, also the `disagreement`: the variance among
        all the networks of all members, weighted by their shares."""
        # A forecast moves later rows back towards the end of training, and may blend in a fallback.
        damped = self.forecast.damp(table) if self.forecast else table
        # All members with evolved features have the same ones, so the first member computes them.
        extended = next(iter(self._featured)).evolved(damped) if self._featured else None
        pairs = []  # Each member's outputs, and the variance among its networks.
        for member in self.members:
            reader = self._featured.get(member, member)
            cells = extended if member in self._featured else damped
            if member in externals:
                pairs.append((externals[member], 0.0))
            else:
                pairs.append(reader.with_variance(cells) if disagreement else (reader(cells), 0.0))
        outputs = [own for own, _ in pairs]
        combined, variance = self.combiner(outputs, damped), 0.0
        if disagreement:
            variance = weighted_sum(self.shares, [(own - combined) ** 2 + v for own, v in pairs])
        return self.forecast.mix(combined, table, outputs) if self.forecast else combined, variance

    @cached_property
    def without_imputer(self) -> "Model":
        """The model for rows without blanks, whose program is much shorter."""
        return replace(self, imputer=None) if self.imputer else self

    @cached_property
    def _featured(self) -> dict[Any, BaggedMember]:
        """For each member that reads the model's evolved features, a copy that expects them in
        its table."""
        bagged = (member for member in self.members if isinstance(member, BaggedMember))
        return {member: replace(member, evolved=None) for member in bagged if member.evolved}

    @property
    def shares(self) -> np.ndarray:
        """Each member's weight in the prediction; equal weights if the combiner has none."""
        if isinstance(self.combiner, Mix):
            return self.combiner.shares
        return np.full(len(self.members), 1 / len(self.members))

    @cached_property
    def program(self) -> "Program":
        """The model as symbolic operations. A user's estimator or node raises a ValueError."""
        return Program(self)

    @cached_property
    def first_layers(self) -> list[FirstLayer]:
        """Each member's operations, split at their first linear layer, for quick Shapley values."""
        return [member.first_layer(len(self.schema.levels)) for member in self.members]

    @cached_property
    def externals(self) -> list[BaseMember]:
        """The members that wrap a user's estimator, and so read X instead of the table."""
        return [member for member in self.members if member.is_external]

    def for_externals(self, X: Any, frame: Frame) -> Any:
        """Convert X, read as `frame`, to the container that the user's estimators know."""
        if not self.externals:
            return X
        member = self.externals[0]
        assert isinstance(member, OpaqueMember) and isinstance(member.models[0], ExternalModel)
        with blame_estimator(member.name):
            return convert_like(member.models[0].empty_table, X, frame)

    def blocks(self, frame: Frame, most_rows: int = 4096) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of the rows, each with its table, so that memory does not grow with X."""
        # X is read in blocks of a limited number of cells, which are cut into parts of `most_rows`.
        for rows in blocks(frame.shape[0], len(self.schema.levels)):
            table = self.schema.read(frame, rows)
            for part in blocks(table.shape[1], 1, most_rows):
                yield slice(rows.start + part.start, rows.start + part.stop), table[:, part]


class Program:
    """A model's prediction and gradient, recorded as symbolic operations (`evoens.operations`).

    The C, Python and ONNX exporters print these operations, and `jacobian` runs them in NumPy.

    The program starts from *inputs*: the user's cells after parsing, but before a time is expanded
    into its calendar features. A number, a category's code and a time's seconds are one input
    each. A text has several, because operations cannot compute its scores and its length.

        table (inputs, rows) -> features (features, rows) -> prediction (outputs, rows)

    For a model with intervals, `spread` lists the prediction, the scale of its residuals, and its
    added half-width.

    For each input, `inputs` has its position among the features, and `columns` its column of X.
    The schema's `from_words` flags a text's features. A `Table` is a pair of symbolic arrays: the
    `cells`, and flags for those that are `missing`.
    """

    def __init__(self, model: Model) -> None:
        self._schema = schema = model.schema
        first_feature_of_columns = np.unique(schema.sources, return_index=True)[1]
        self.inputs = np.union1d(first_feature_of_columns, np.flatnonzero(schema.from_words))
        self.columns = schema.sources[self.inputs]
        self.table = Table.inputs(len(self.inputs))
        self.features = self._expand_inputs()
        self._model = model
        if model.intervals:  # The prediction shares its steps with the rest of the `spread`.
            prediction, *rest = model.with_spread(self.features)
        else:
            prediction, rest = model.target.restore(model.outputs(self.features)), []
        self.prediction: Value = labelled(prediction, "prediction")
        # Adding zeros gives a plain number the prediction's width.
        rest = [0.0 * self.prediction + part if np.isscalar(part) else part for part in rest]
        self.spread = [self.prediction, *rest]
        self.seed = variable(self.prediction.width)  # A weight for each output, for `gradient`.
        # A member "levels off" if its outputs may be flat beyond a column's training range.
        self._levels_off = any(member.levels_off for member in model.members)

    @cached_property
    def shortcut(self) -> tuple[np.ndarray, Value] | None:
        """The inputs whose blanks are filled, and the `prediction` in far fewer steps for a row in
        which none of those is blank. None if the model fills no cell."""
        if (imputer := self._model.imputer) is None:
            return None
        outputs = self._model.without_imputer.outputs(self.features)
        inputs = np.unique(self.inputs.searchsorted(imputer.features, "right") - 1)
        return inputs, labelled(self._model.target.restore(outputs), "prediction")

    @cached_property
    def quantile(self) -> tuple[dict[Value, str], Value]:
        """The named inputs "spread" (the parts of `spread`, end to end) and "level", and the
        quantile of y that follows from them. So a further level does not run the networks again."""
        assert self._model.intervals is not None
        spread, level = variable(3 * self.prediction.width), variable(1)
        prediction, *rest = (spread[part] for part in np.arange(spread.width).reshape(3, -1))
        [quantile] = self._model.intervals.at_levels(prediction, [level], rest)
        return {spread: "spread", level: "level"}, quantile

    @cached_property
    def gradient(self) -> Value:
        """The gradient of sum(`seed` * `prediction`) with respect to the inputs."""
        [gradient] = gradients(self.prediction, self.seed, [self.table.cells])
        has_slope = ~self._schema.from_words[self.inputs]  # A text has no derivative.
        if has_slope.all():  # A product with ones would only lengthen the exports.
            return gradient
        return gradient * has_slope[:, None].astype(float)

    def jacobian(self, features: np.ndarray) -> np.ndarray:
        """Compute the derivatives (inputs, outputs, rows) for a table from `Schema.read`."""
        cells = features[self.inputs]
        for time in self._schema.times:
            if time.parts[0] == "hour":  # The feature is in hours, but the input is in seconds.
                cells[self.columns == time.column] *= 3600
        # A cell on its upper bound moves just below it, to get the slope from the left.
        cells = np.where(cells == self.upper_bounds[:, None], np.nextafter(cells, -np.inf), cells)
        table, ones = split_missing(cells), np.ones(cells.shape[1])
        # A one-hot seed gives the gradient of a single output.
        seeds = (np.outer(one_hot, ones) for one_hot in np.eye(self.seed.width))
        return np.stack([self._run_gradient(*table, seed)[0] for seed in seeds], axis=1)

    @cached_property
    def upper_bounds(self) -> np.ndarray:
        """For each input, the value at which derivatives are taken from the left, not the right.

        A network is flat above a column's highest training value, so an optimiser on that bound
        would see a slope of 0 and stay there. Where no such bound applies (times, categories, and
        models that never go flat), the value is the largest float.
        """
        schema, unbounded = self._schema, np.finfo(float).max
        if schema.ranges is None or not self._levels_off:
            return np.full(len(self.columns), unbounded)
        highest = schema.ranges[self.inputs, 1]
        is_time = np.isin(self.columns, [time.column for time in schema.times])
        return np.where(is_time, unbounded, np.nan_to_num(highest, nan=unbounded))

    @cached_property
    def block_size(self) -> int:
        """How many rows to differentiate at once, so that intermediate results stay in cache."""
        cells_per_row = sum(step.width for step in in_order([self.prediction]) if step.operands)
        return _FEWEST_ROWS + _JACOBIAN_CELLS // cells_per_row

    @cached_property
    def _run_gradient(self) -> Interpreter:
        return Interpreter([*self.table, self.seed], [self.gradient])

    def _expand_inputs(self) -> Table:
        """Record the operations that turn the inputs into the features that `Schema.read` gives."""
        schema, (cells, missing) = self._schema, self.table
        # Numbers and categories are copied from their inputs, and each time is expanded.
        is_category = np.array([levels is not None for levels in schema.levels])
        is_time = np.isin(schema.sources, [time.column for time in schema.times])
        groups = [np.flatnonzero(~is_time & ~is_category), np.flatnonzero(~is_time & is_category)]
        # Turn positions among the features into positions among the inputs.
        numbers, codes = (self.inputs.searchsorted(group, "right") - 1 for group in groups)
        parts = [Table(cells[numbers], missing[numbers])]
        parts.append(Table(np.floor(cells[codes]), missing[codes]))  # The floor makes the slope 0.
        for time in schema.times:
            position = self.columns.searchsorted(time.column)
            parts += expand_time(time, Table(cells[position], missing[position]))
        # The parts hold the numbers, then the categories, then the times.
        schema_order = np.argsort(np.concatenate([*groups, np.flatnonzero(is_time)]))
        return Table(*(concatenate(values)[schema_order] for values in zip(*parts)))


def bounds(schema: Schema) -> np.ndarray:
    """Return each column's training range as (columns, 2); infinite unless it holds numbers."""
    ranges, result = _ranges(schema), np.tile([-np.inf, np.inf], (schema.n_columns, 1))
    times_and_texts = [t.column for t in schema.times] + [t.column for t in schema.texts]
    is_number = ~np.isnan(ranges[:, 0]) & ~np.isin(schema.sources, times_and_texts)
    result[schema.sources[is_number]] = ranges[is_number]
    return result


def outside(model: Model, X: Any, owner: str) -> np.ndarray:
    """Flag the cells of X that are unlike the training cells, as (rows, columns): beyond the
    training range, an unknown level, or missing in a column that was complete."""
    schema = model.schema
    features = np.unique(schema.sources, return_index=True)[1]  # The first of each column.
    # A text is judged by its length, which is its last feature, and not by its scores.
    lengths = np.array([schema.features_of(text).stop - 1 for text in schema.texts], int)
    features = np.union1d(features[~schema.from_words[features]], lengths)
    columns = schema.sources[features]
    low, high = _ranges(schema)[features].T[:, :, None]  # Each is (features, 1).
    complete = np.isin(columns, schema.complete)[:, None]
    categories = [i for i, feature in enumerate(features) if any(schema.levels[feature] or ())]
    frame = schema.frame(X, owner)
    result = np.zeros((frame.shape[0], schema.n_columns), bool)
    for rows, table in model.blocks(frame):
        cells = table[features]
        # An unknown level is read as NaN, so a category cell that is not blank must have a code.
        needs_value = complete.repeat(cells.shape[1], axis=1)
        for i, (_, column) in zip(categories, frame.columns(columns[categories], columns, rows)):
            texts, codes = column.distinct  # Row r holds texts[codes[r]], which is None if blank.
            needs_value[i] |= np.array([text is not None for text in texts])[codes]
        is_outside = (cells < low) | (cells > high) | (needs_value & np.isnan(cells))
        for column, flags in zip(columns, is_outside):
            result[rows, column] |= flags
    return result


def _ranges(schema: Schema) -> np.ndarray:
    if schema.ranges is None:
        raise AttributeError(
            "This model comes from a version 1 file, which does not hold the ranges of its "
            "columns. Fit it anew."
        )
    return schema.ranges
