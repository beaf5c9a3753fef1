"""From the user's X, y and weights to a `Sample`, and to the `Schema` that reads new rows."""

from collections.abc import Set
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from evoens.data.cells import Column
from evoens.data.detection import (
    columns_to_read,
    is_categorical,
    is_numeric_id,
)
from evoens.data.frames import Frame
from evoens.data.levels import (
    DistinctRows,
    Unstored,
    Vocabulary,
    common_levels,
    describe_rare_cells,
)
from evoens.data.period import likeliest_date
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import (
    Classes,
    Quantities,
    read_groups,
    read_labels,
    read_quantities,
    read_weights,
)
from evoens.data.text import Documents, is_prose, is_wordy
from evoens.data.times import FIRST_COMPACT, infer_time
from evoens.parameters import refuse, warn

_NO_LEVEL = ("",)  # Empty text is missing, so no cell has this level.


class Declared(NamedTuple):
    """The estimator's parameters that describe columns, unchecked and as the user gave them.

    `reads_text` is False for an estimator that has no parameter `text`.
    """

    categorical: object = None
    time: object = None
    text: object = None
    monotonic_cst: object = None
    reads_text: bool = True


def read_sample(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    classify: bool = False,
    declared: Declared = Declared(),  # noqa: B008
    groups: Any = None,
) -> Sample:
    """Check and convert the user's rows, and decide what the columns of X and y hold."""
    frame = Frame(X)
    n_rows = frame.shape[0]
    y = read_labels(y, n_rows) if classify else read_quantities(y, n_rows)
    weights, groups = read_weights(sample_weight, n_rows), read_groups(groups, n_rows)
    target = Classes.infer(y) if classify else Quantities.infer(*_sorted_targets(y, weights))
    if isinstance(target, Classes) and len(target.labels) < 2:
        raise ValueError("y has 1 class, which is too few: a classifier needs two or more.")
    targets = target.encode(y)
    schema, table, documents, unstored = infer_schema(frame, declared, targets, weights, groups)
    if schema.monotone and classify and len(targets) > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression, but y has {len(targets)} classes."
        )
    if not documents:  # Otherwise the warning waits until the fit has decided which texts to keep.
        unstored.warn(frame.names)
    return Sample(schema, target, table, targets, weights, groups, documents, unstored)


def read_like(
    schema: Schema, target: Classes | Quantities, X: Any, y: Any, sample_weight: Any, owner: str
) -> Sample:
    """Check and convert further training rows, with the `schema` and `target` of an earlier fit.

    `owner` is the estimator's name, for errors.
    """
    frame = schema.frame(X, owner)
    n_rows = frame.shape[0]
    y = read_labels(y, n_rows) if isinstance(target, Classes) else read_quantities(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    table = schema.read(frame)
    return Sample(schema, target, table, target.encode(y), weights)


def _sorted_targets(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct targets, sorted, and the total weight of each.

    A mean over these has the same rounding error in any order of the rows, so shuffling the rows
    does not change the model.
    """
    distinct, index = np.unique(y, axis=0 if y.ndim == 2 else None, return_inverse=True)
    return distinct, np.bincount(index.ravel(), weights)


def infer_schema(
    frame: Frame,
    given: Declared,
    targets: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[Schema, np.ndarray, tuple[Documents, ...], Unstored]:
    """Decide how to read the training table. Rows whose weight is zero do not count.

    Returns the schema, the table that it reads from the frame, `Documents` and `Unstored`. The
    documents are the columns that may be free text, which a later step scores and keeps or drops.
    `Unstored` lists the columns and rare levels that the model will not store, for a warning.
    """
    categorical = declared_columns(frame, "categorical", given.categorical)
    text = declared_columns(frame, "text", given.text)
    time_column, used = named_time(frame, given.time), np.flatnonzero(weights)
    signs, declared = read_signs(frame, given.monotonic_cst), categorical | text
    # `wanted` is every column, unless X is large and sparse. It always includes the `kept` ones.
    kept = {*declared, *signs} if time_column is None else {*declared, *signs, time_column}
    wanted = columns_to_read(frame, targets, weights, kept)
    left_out = np.delete(np.arange(frame.shape[1]), wanted)
    levels, monotone = (None,) * len(wanted), tuple(signs.items())
    schema = Schema(frame.names, levels, left_out, order=time_column, monotone=monotone)
    if frame.index_columns:
        warn(f"Left out, as a pandas index: {frame.index_columns}.")
    # So far the schema takes every column for a number. For a matrix of numbers that is final,
    # unless a column is the `time`, or has so large a lowest value that it may hold dates like
    # 20240131.
    is_plain = frame.is_matrix and not declared and time_column is None
    table = schema.read(frame) if is_plain else None
    columns, documents, unstored = dict[int, Column](), tuple[Documents, ...](), Unstored()
    if table is None or (np.fmin.reduce(table, axis=1) >= FIRST_COMPACT).any():
        columns = dict(frame.columns(wanted, declared))
        # Columns in `text` were read like declared categories, which keep even their rare levels.
        # Mark them as merely having a categorical dtype, so that only common levels are kept.
        for index in text - categorical:
            columns[index] = replace(
                columns[index], declared_categorical=False, typed_categorical=True
            )
        schema, documents, unstored = _infer_columns(schema, columns, text, targets, used, groups)
        table = schema.read(frame)
    # Until rows show otherwise, a column has no range, never varies, and is never missing.
    read, no_ranges = np.unique(schema.sources), np.full((len(table), 2), np.nan)
    schema = replace(schema, ranges=no_ranges, idle=read, complete=read)
    schema = observe_rows(schema, columns, table, targets, used, given.time is None)
    if not given.reads_text:
        documents, unstored = (), replace(unstored, reads_text=False)
    return schema, table, documents, unstored


def named_time(frame: Frame, time: object) -> int | None:
    """The position of the column that the parameter `time` names; None if it names no column."""
    if time is None or time is False or time is np.False_:
        return None
    return frame.position(time, "time", "None, False, or the name or position of a column")


def _infer_columns(
    base: Schema,
    columns: dict[int, Column],
    text: Set[int],
    y: np.ndarray,
    used: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[Schema, tuple[Documents, ...], Unstored]:
    """Decide what each of the `columns` holds, and which levels of the categories to store.

    `base` is a schema that takes every column for a number, and has the user's `time` and
    `monotonic_cst`. `text` has the columns that the user listed as text, `y` the targets (outputs,
    rows), `used` the rows with weight, and `groups` each row's group. The results are those of
    `infer_schema`, without the table. All sets and dicts here go by a column's position.
    """
    # First sort the columns into times, numbers and categories, which for now include all text.
    # The `signed` columns have a monotonic constraint, and `order` is the column of `time`.
    signed, order, names = set(dict(base.monotone)), base.order, base.names
    times, numbers, categories = {}, {}, set()
    # A `prose` column has sentences that seldom repeat, and is read as text alone. A `wordy` column
    # has many distinct cells of several words. It is tried as text, and may be a category as well.
    undeclared = {i: column for i, column in columns.items() if not column.declared_categorical}
    prose = {i for i, column in undeclared.items() if i in text or is_prose(column)}
    for index, column in columns.items():
        if index in prose or (index in signed and column.ordered_levels):
            categories.add(index)
        elif time := infer_time(index, column, used, named=index == order):
            # `rising` drops the features that cycle, such as the season and the weekday.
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

    # A category with a monotonic constraint keeps every level: a missing value has no place in the
    # order. A category of which no level can be stored is taken for an id.
    levels = {index: columns[index].ordered_levels for index in categories & signed}
    if unsigned := sorted(categories - prose - signed):
        others = [_cell_codes(columns[index]) for index in (*categories, *times)]
        # `common_levels` gives the levels that enough rows hold, not counting copies of a row.
        rows = DistinctRows.of(used, list(numbers.values()), [*others, *y], groups)
        levels |= {i: common for i in unsigned if (common := common_levels(columns[i], rows))}
    ids = categories - levels.keys()
    if names:
        suspects, used_y = numbers.keys() - {order, *signed}, y[:, used]
        persons = used if groups is None else groups[used]
        ids |= {i for i in suspects if is_numeric_id(names[i], numbers[i][used], used_y, persons)}

    rare = {}  # For each category, a description of the cells whose level is too rare to store.
    for index, stored in sorted(levels.items()):
        column = columns[index]
        is_rare = (_cell_codes(column) >= 0) & np.isnan(Vocabulary(stored).read(column))
        if is_rare[used].any():
            rare[index] = describe_rare_cells(column, used[is_rare[used]])

    # Each column gets a list with an entry for each of its features: the levels, or None for a
    # number. Ids, and times that never vary, have no features and are left out.
    features = {i: times[i].levels if i in times else [levels.get(i)] for i in columns}
    features = {i: entries for i, entries in features.items() if entries and i not in ids}
    features = features or {0: [_NO_LEVEL]}  # Learners need a table, if only an empty column.
    schema = replace(
        base,
        levels=tuple(chain(*features.values())),
        left_out=np.delete(np.arange(base.n_columns), list(features)),
        times=tuple(time for time in times.values() if time.parts),
    )
    documents = tuple(Documents.of(i, columns[i]) for i in sorted(wordy - signed))
    return schema, documents, Unstored(sorted(ids), rare)


def _cell_codes(column: Column) -> np.ndarray:
    """A number for each row, equal where the cells are equal; NaN for a missing text or number."""
    if column.values.dtype.kind in "mM":
        return column.values.astype(np.int64).astype(np.float64)
    texts, rows = column.distinct
    return np.where([text is None for text in texts], np.nan, np.arange(len(texts)))[rows]


def observe_rows(
    schema: Schema,
    columns: dict[int, Column],
    table: np.ndarray,
    targets: np.ndarray,
    used: np.ndarray,
    choose_time: bool,
) -> Schema:
    """The schema, with all that it records of the training rows updated by the `used` rows.

    A first fit and a warm start both end here, so neither can miss a field. `columns` has the
    user's cells by position, at least for the categories, and `table` has their features. With
    `choose_time`, a date orders the rows if no column does yet.
    """
    table = table if len(used) == table.shape[1] else table[:, used]
    low, high = np.fmin.reduce(table, axis=1), np.fmax.reduce(table, axis=1)
    has_gaps = np.isnan(table.max(axis=1))
    # A feature is idle if it is always missing, or constant and never missing. A column is idle if
    # all its features are, and complete if any of them is never missing.
    constant = np.isnan(low) | (low == high) & ~has_gaps
    idle, spellings = np.setdiff1d(schema.idle, schema.sources[~constant]), set(schema.spellings)
    for feature, index in enumerate(schema.sources.tolist()):
        if any(levels := schema.levels[feature] or ()) and not schema.part(feature):
            column = columns[index]
            # A level that is too rare to store reads as missing, but its cell is not blank.
            has_gaps[feature] = np.isnan(_cell_codes(column)[used]).any()
            unusual = set(column.values[used[table[feature] >= 0]].tolist()).difference(levels)
            spellings |= {(index, cell) for cell in unusual if isinstance(cell, str)}
    complete = np.setdiff1d(np.intersect1d(schema.complete, schema.sources[~has_gaps]), idle)
    order = schema.order
    if (
        order is None
        and choose_time
        and (dates := [t.column for t in schema.times if t.holds_dates])
    ):
        # `sources` has each feature's column, so this finds each date's first feature, its seconds.
        order = dates[likeliest_date(table[schema.sources.searchsorted(dates)], targets[:, used])]
    return replace(
        schema.extend_ranges(table),
        idle=idle,
        complete=complete,
        spellings=tuple(sorted(spellings)),
        order=order,
    )


def declared_columns(frame: Frame, parameter: str, listed: Any) -> frozenset[int]:
    """The positions of the columns that the user `listed` in a parameter, such as `categorical`."""
    if listed is None:
        return frozenset()
    entries = listed if np.iterable(listed) and not isinstance(listed, str) else [listed]
    accepted = "a list of the names or positions of columns"
    return frozenset(frame.position(entry, parameter, accepted) for entry in entries)


def read_signs(frame: Frame, monotonic_cst: Any) -> dict[int, int]:
    """The sign, 1 or -1, of each constrained column, by the column's position."""
    if monotonic_cst is None:
        return {}
    accepted = f"a dict by name, or one sign for each of the {frame.shape[1]} columns"
    if hasattr(monotonic_cst, "items"):
        pairs = monotonic_cst.items()
        signs = {frame.position(name, "monotonic_cst", accepted): sign for name, sign in pairs}
    elif np.shape(monotonic_cst) == (frame.shape[1],):
        signs = dict(enumerate(monotonic_cst))
    else:
        refuse("monotonic_cst", monotonic_cst, accepted)
    for sign in signs.values():
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            refuse("monotonic_cst", sign, "1, -1 or 0 for each column")
    return {column: int(signs[column]) for column in sorted(signs) if signs[column]}
