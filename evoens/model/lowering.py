"""A whole model as operations: from the user's columns to predictions, slopes and quantiles."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from evoens.data.schema import Schema
from evoens.model.calendar import parts_of
from evoens.operations.derivatives import gradients
from evoens.operations.interpreter import Interpreter, split_missing
from evoens.operations.values import Table, Value, concatenate, in_order, labelled, variable

if TYPE_CHECKING:
    from evoens.model.model import Model

_CELLS = 2**18
_FEWEST_ROWS = 64  # With fewer, the time would go into NumPy's calls.


class Program:
    """Its input `table` has what the user's `columns` are read as: a number, a level's code, a
    time's seconds, or a text's scores and length. Those are the features at `inputs`, and from
    them come all `features` and the `prediction`."""

    def __init__(self, model: "Model") -> None:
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
