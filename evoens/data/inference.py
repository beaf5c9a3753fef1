"""Deciding, once for each fit, what every column holds."""

from collections.abc import Set
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from evoens.data.calendars import FIRST_COMPACT, infer_time
from evoens.data.cells import Column
from evoens.data.frames import Frame
from evoens.data.levels import DistinctRows, Unstored, common_levels, describe_rare_cells
from evoens.data.numerals import is_categorical
from evoens.data.ordering import likeliest_date
from evoens.data.relevance import columns_to_read, is_numeric_id
from evoens.data.schema import Schema
from evoens.data.signs import read_signs
from evoens.data.text import Documents, is_prose, is_wordy
from evoens.data.vocabulary import Vocabulary
from evoens.data.warning import warn

_NO_LEVEL = ("",)  # Empty text is missing, so no cell has this level.


class Declared(NamedTuple):
    """What the user says of the columns: the parameters of these names, as they came.

    An estimator that has no parameter `text` says so by `reads_text`.
    """

    categorical: object = None
    time: object = None
    text: object = None
    monotonic_cst: object = None
    reads_text: bool = True


def infer_schema(
    frame: Frame, given: Declared, targets: np.ndarray, weights: np.ndarray
) -> tuple[Schema, np.ndarray, tuple[Documents, ...], Unstored]:
    """The schema, the table that it reads, the columns that may be text, and what is not stored.

    Rows without weight have no say.
    """
    categorical = declared_columns(frame, "categorical", given.categorical)
    text = declared_columns(frame, "text", given.text)
    named, used = named_time(frame, given.time), np.flatnonzero(weights)
    signs, declared = read_signs(frame, given.monotonic_cst), categorical | text
    kept = {*declared, *signs} if named is None else {*declared, *signs, named}
    wanted = columns_to_read(frame, targets, weights, kept)
    left_out = np.delete(np.arange(frame.shape[1]), wanted)
    levels, monotone = (None,) * len(wanted), tuple(signs.items())
    schema = Schema(frame.names, levels, left_out, order=named, monotone=monotone)
    if frame.index_columns:
        warn(f"Left out, as a pandas index: {frame.index_columns}.")
    table = schema.read(frame) if frame.is_matrix and not declared else None
    documents, unstored = tuple[Documents, ...](), Unstored()
    if table is None or (np.fmin.reduce(table, axis=1) >= FIRST_COMPACT).any():
        columns = dict(frame.columns(wanted, declared))
        for index in text - categorical:
            columns[index] = replace(
                columns[index], declared_categorical=False, typed_categorical=True
            )
        schema, documents, unstored = _infer_columns(schema, columns, text, targets, used)
        table = schema.read(frame)
    seen = table if len(used) == len(weights) else table[:, used]
    schema = _with_statistics(schema, seen)
    if given.time is None:
        schema = replace(schema, order=likeliest_date(schema, seen, targets[:, used]))
    if not given.reads_text:
        documents, unstored = (), replace(unstored, reads_text=False)
    return schema, table, documents, unstored


def named_time(frame: Frame, time: object) -> int | None:
    """The column that the parameter `time` names, if it names one."""
    if time is None or time is False or time is np.False_:
        return None
    return frame.position(time, "time", "None, False, or the name or position of a column")


def _infer_columns(
    plain: Schema, columns: dict[int, Column], text: Set[int], y: np.ndarray, used: np.ndarray
) -> tuple[Schema, tuple[Documents, ...], Unstored]:
    signed, order, names = set(dict(plain.monotone)), plain.order, plain.names
    times, numbers, categories = {}, {}, set()
    undeclared = {i: column for i, column in columns.items() if not column.declared_categorical}
    prose = {i for i, column in undeclared.items() if i in text or is_prose(column)}
    for index, column in columns.items():
        if index in prose or (index in signed and column.ordered_levels):
            categories.add(index)
        elif time := infer_time(index, column, used):
            times[index] = time.rising() if index in signed else time
        elif is_categorical(column) and column.texts:
            categories.add(index)
        else:
            numbers[index] = column.numbers()
    wordy = text | {i for i in categories if i in undeclared and is_wordy(columns[i])}
    for index in categories & signed:
        if index in text or not columns[index].ordered_levels:
            raise ValueError(
                f"{columns[index].label} holds categories or text, which have no order for "
                "monotonic_cst. Give it numbers, or make it an ordered pandas category."
            )
    if order in categories:
        raise ValueError(f"{columns[order].label} holds categories; time needs dates or numbers.")

    # A signed category keeps all levels: one that read as missing would break the order.
    levels = {index: columns[index].ordered_levels for index in categories & signed}
    if unsigned := sorted(categories - prose - signed):
        others = [_codes(columns[index]) for index in (*categories, *times)]
        rows = DistinctRows.of(used, list(numbers.values()), [*others, *y])
        levels |= {i: common for i in unsigned if (common := common_levels(columns[i], rows))}
    ids, seen = categories - levels.keys(), y[:, used]
    if names:
        suspects = numbers.keys() - {order, *signed}
        ids |= {i for i in suspects if is_numeric_id(names[i], numbers[i][used], seen)}

    rare, complete, spellings = {}, [], []
    for index, stored in sorted(levels.items()):
        column = columns[index]
        is_filled, is_known = _codes(column)[used] >= 0, Vocabulary(stored).read(column)[used] >= 0
        if is_filled.all():
            complete.append(index)
        if (is_filled & ~is_known).any():
            rare[index] = describe_rare_cells(column, used[is_filled & ~is_known])
        unusual = set(column.values[used[is_known]].tolist()).difference(stored)
        spellings += sorted((index, cell) for cell in unusual if isinstance(cell, str))

    features = {i: times[i].levels if i in times else [levels.get(i)] for i in columns}
    features = {i: entries for i, entries in features.items() if entries and i not in ids}
    features = features or {0: [_NO_LEVEL]}  # Learners need a table, if only an empty column.
    schema = replace(
        plain,
        levels=tuple(chain(*features.values())),
        left_out=np.delete(np.arange(plain.n_columns), list(features)),
        times=tuple(time for time in times.values() if time.parts),
        complete=np.array(complete, np.int64),
        spellings=tuple(spellings),
    )
    documents = tuple(Documents.of(i, columns[i]) for i in sorted(wordy - signed))
    return schema, documents, Unstored(sorted(ids), rare)


def _codes(column: Column) -> np.ndarray:
    """Numbers that are equal where the cells are, and NaN where they are missing."""
    if column.values.dtype.kind in "mM":
        return column.values.astype(np.int64).astype(np.float64)
    texts, rows = column.distinct
    return np.where([text is None for text in texts], np.nan, np.arange(len(texts)))[rows]


def _with_statistics(schema: Schema, table: np.ndarray) -> Schema:
    """With the features' ranges, and the columns that never varied or were never missing."""
    low, high = np.fmin.reduce(table, axis=1), np.fmax.reduce(table, axis=1)
    full = ~np.isnan(table.max(axis=1))
    idle = np.isnan(low) | (low == high) & full
    complete = np.union1d(schema.complete, schema.sources[full])
    idle = np.setdiff1d(schema.sources, schema.sources[~idle])
    schema = replace(schema, ranges=np.full((len(table), 2), np.nan)).widened(table)
    return replace(schema, idle=idle, complete=np.setdiff1d(complete, idle))


def declared_columns(frame: Frame, parameter: str, listed: Any) -> frozenset[int]:
    """The columns that a parameter lists."""
    if listed is None:
        return frozenset()
    entries = listed if np.iterable(listed) and not isinstance(listed, str) else [listed]
    accepted = "a list of the names or positions of columns"
    return frozenset(frame.position(entry, parameter, accepted) for entry in entries)
