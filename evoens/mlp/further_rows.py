"""Reading the rows of a warm start, which may hold what the earlier fit never saw."""

from dataclasses import replace
from typing import Any

import numpy as np

from evoens.data.calendars import infer_time
from evoens.data.cells import Column, as_number
from evoens.data.frames import Frame
from evoens.data.inference import Declared, declared_columns, named_time
from evoens.data.levels import DistinctRows, common_levels
from evoens.data.numerals import is_categorical
from evoens.data.reading import read_like
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.signs import read_signs
from evoens.data.targets import Quantities, read_quantities, read_weights
from evoens.data.text import Documents
from evoens.data.vocabulary import Vocabulary
from evoens.model.model import Model


def read_further(
    model: Model, X: Any, y: Any, sample_weight: Any, given: Declared, owner: str
) -> tuple[Sample, bool]:
    """The rows, by a schema that has grown to hold them; and whether all of y has a new scaling."""
    frame = model.schema.frame(X, owner)
    used = np.flatnonzero(read_weights(sample_weight, frame.shape[0]))
    declared = declared_columns(frame, "categorical", given.categorical)
    if read_signs(frame, given.monotonic_cst) != dict(model.schema.monotone):
        raise ValueError("warm_start needs the monotonic_cst of the earlier fit.")
    for index, column in frame.columns(np.array(sorted(dict(model.schema.monotone)), int)):
        levels = model.schema.levels[model.schema.sources.searchsorted(index)]
        if levels and column.ordered_levels != levels:
            raise ValueError(f"warm_start needs the ordered levels {levels} in {column.label}.")
    schema = model.schema if frame.is_sparse else _grown(model.schema, frame, used, declared)
    if given.time is not None:
        schema = replace(schema, order=named_time(frame, given.time))
    sample = read_like(schema, model.target, X, y, sample_weight, owner)
    # The earlier scores of a text may have seen these rows' targets, so the fit makes new ones.
    worded = np.array([text.column for text in schema.texts], int)
    columns = frame.columns(worded, worded.tolist()) if len(worded) else ()
    documents = tuple(Documents.of(*entry) for entry in columns)
    sample = replace(sample, schema=_awake(sample), documents=documents)
    if not isinstance(old := model.target, Quantities):
        return sample, False

    # The network's outputs are standardised. They get the units in which they fit these rows best.
    values, rows = read_quantities(y, len(sample)), sample.some(5000)
    new = Quantities.infer(values, sample.row_weights)
    [member] = model.members
    table = sample.table[np.ix_(features(model.schema, schema), rows)]
    known = [[len(levels) if levels else np.inf] for levels in model.schema.levels]
    outputs = member(np.where(table < known, table, np.nan)).T
    truth = values.reshape(len(sample), -1)[rows]
    before, after = (
        sample.row_weights[rows] @ abs(outputs * own.scale + own.centre - truth)
        for own in (old, new)
    )
    moved = (after < 0.9 * before) & (new.scale > 0) | (old.scale == 0)
    target = replace(
        old,
        centre=np.where(moved, new.centre, old.centre),
        scale=np.where(moved, new.scale, old.scale),
    )
    if moved.all():
        target = replace(target, floor=new.floor)
    return replace(sample, target=target, targets=target.encode(values)), bool(moved.all())


def features(old: Schema, new: Schema) -> np.ndarray:
    """The position of each of a schema's features in one that has grown from it."""
    part = np.arange(len(old.levels)) - old.sources.searchsorted(old.sources)
    return new.sources.searchsorted(old.sources) + part


def _grown(schema: Schema, frame: Frame, used: np.ndarray, declared: frozenset[int]) -> Schema:
    """New levels follow the old ones. A column that never varied is free to be text or times."""
    inputs: dict[int, list[tuple[str, ...] | None]] = {}
    for index, levels in zip(schema.sources.tolist(), schema.levels):
        inputs.setdefault(index, []).append(levels)
    times = {time.column: time for time in schema.times}
    signed = {column for column, _ in schema.monotone}
    fixed = times.keys() | {text.column for text in schema.texts} | signed
    known = {index: own[0] for index, own in inputs.items() if own[0] and index not in fixed}
    if frame.is_matrix and not known:
        return schema
    columns = dict(frame.columns(np.arange(frame.shape[1]), known))
    for index in set(schema.idle.tolist()) & known.keys():
        now, [level, *_] = columns[index], known[index]
        if now.is_numeric and now.texts and as_number(level) is None:
            inputs[index] = [None]  # It held only a word such as "n/a".
            del known[index]
    for index in {*schema.idle.tolist(), *schema.left_out.tolist()} - known.keys() - signed:
        if (time := infer_time(index, columns[index], used)) and time.parts:
            times[index], inputs[index] = time, list(time.levels)
        elif index in inputs and is_categorical(columns[index]):
            known[index] = ()
    if known:
        numbers = [c.numbers() for i, c in columns.items() if i not in known and c.is_numeric]
        rows = DistinctRows.of(used, numbers, [columns[index].distinct[1] * 1.0 for index in known])
        for index, levels in known.items():
            column = replace(
                columns[index], declared_categorical=index in declared, typed_categorical=True
            )
            inputs[index] = [levels + _new_levels(levels, column, rows) or None]
    grown = replace(
        schema,
        levels=tuple(levels for index in sorted(inputs) for levels in inputs[index]),
        left_out=np.setdiff1d(schema.left_out, list(inputs)),
        times=tuple(times[index] for index in sorted(times)),
    )
    if schema.ranges is None:
        return grown
    ranges = np.full((len(grown.levels), 2), np.nan)
    ranges[features(schema, grown)] = schema.ranges
    return replace(grown, ranges=ranges)


def _new_levels(levels: tuple[str, ...], column: Column, rows: DistinctRows) -> tuple[str, ...]:
    if not column.texts or not (common := common_levels(column, rows)):
        return ()
    codes = Vocabulary(levels).read(Column(column.label, np.array(common, object)))
    return tuple(level for level, code in zip(common, codes) if np.isnan(code))


def _awake(sample: Sample) -> Schema:
    """Its schema, in which the columns that now vary are no longer idle."""
    schema = sample.schema
    idle = np.flatnonzero(np.isin(schema.sources, schema.idle))
    varying = [f for f in idle if len(np.unique(sample.table[f, sample.used])) > 1]
    return replace(schema, idle=np.setdiff1d(schema.idle, schema.sources[varying]))
