"""From the user's X, y and weights to a `Sample`, and to the `Schema` that reads new rows."""

from collections.abc import Set
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from evoens.data.cells import Column
from evoens.data.detection import (
    N_BINS,
    SIGNIFICANCE,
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
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities, read_labels, read_quantities, read_weights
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
) -> Sample:
    """Check and convert the user's rows, and decide what the columns of X and y hold."""
    frame = Frame(X)
    n_rows = frame.shape[0]
    y = read_labels(y, n_rows) if classify else read_quantities(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    target = Classes.infer(y) if classify else Quantities.infer(*_sorted_targets(y, weights))
    if isinstance(target, Classes) and len(target.labels) < 2:
        raise ValueError("y has 1 class, which is too few: a classifier needs two or more.")
    targets = target.encode(y)
    schema, table, documents, unstored = infer_schema(frame, declared, targets, weights)
    if schema.monotone and classify and len(targets) > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression, but y has {len(targets)} classes."
        )
    if not documents:  # Otherwise the warning waits until the fit has decided which texts to keep.
        unstored.warn(frame.names)
    return Sample(schema, target, table, targets, weights, documents, unstored)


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
    return Sample(
        schema.extend_ranges(table[:, weights > 0]), target, table, target.encode(y), weights
    )


def _sorted_targets(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct targets, sorted, and the total weight of each.

    A mean over these has the same rounding error in any order of the rows, so shuffling the rows
    does not change the model.
    """
    distinct, index = np.unique(y, axis=0 if y.ndim == 2 else None, return_inverse=True)
    return distinct, np.bincount(index.ravel(), weights)


def infer_schema(
    frame: Frame, given: Declared, targets: np.ndarray, weights: np.ndarray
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
    # unless a column's lowest value is so large that it may hold dates like 20240131.
    table = schema.read(frame) if frame.is_matrix and not declared else None
    documents, unstored = tuple[Documents, ...](), Unstored()
    if table is None or (np.fmin.reduce(table, axis=1) >= FIRST_COMPACT).any():
        columns = dict(frame.columns(wanted, declared))
        # Columns in `text` were read like declared categories, which keep even their rare levels.
        # Mark them as merely having a categorical dtype, so that only common levels are kept.
        for index in text - categorical:
            columns[index] = replace(
                columns[index], declared_categorical=False, typed_categorical=True
            )
        schema, documents, unstored = _infer_columns(schema, columns, text, targets, used)
        table = schema.read(frame)
    weighted = table if len(used) == len(weights) else table[:, used]
    schema = _with_statistics(schema, weighted)
    if given.time is None:
        schema = replace(schema, order=likeliest_date(schema, weighted, targets[:, used]))
    if not given.reads_text:
        documents, unstored = (), replace(unstored, reads_text=False)
    return schema, table, documents, unstored


def named_time(frame: Frame, time: object) -> int | None:
    """The position of the column that the parameter `time` names; None if it names no column."""
    if time is None or time is False or time is np.False_:
        return None
    return frame.position(time, "time", "None, False, or the name or position of a column")


def _infer_columns(
    base: Schema, columns: dict[int, Column], text: Set[int], y: np.ndarray, used: np.ndarray
) -> tuple[Schema, tuple[Documents, ...], Unstored]:
    """Decide what each of the `columns` holds, and which levels of the categories to store.

    `base` is a schema that takes every column for a number, and has the user's `time` and
    `monotonic_cst`. `text` has the columns that the user listed as text, `y` the targets (outputs,
    rows), and `used` the rows with weight. The results are those of `infer_schema`, without the
    table. All sets and dicts here go by a column's position.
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
        elif time := infer_time(index, column, used):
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
        rows = DistinctRows.of(used, list(numbers.values()), [*others, *y])
        levels |= {i: common for i in unsigned if (common := common_levels(columns[i], rows))}
    ids, used_y = categories - levels.keys(), y[:, used]
    if names:
        suspects = numbers.keys() - {order, *signed}
        ids |= {i for i in suspects if is_numeric_id(names[i], numbers[i][used], used_y)}

    # `rare` describes the cells whose level is too rare to store, `complete` lists the categories
    # that are never missing, and `spellings` has the cells that are written unlike their level.
    rare, complete, spellings = {}, [], []
    for index, stored in sorted(levels.items()):
        column = columns[index]
        is_filled = _cell_codes(column)[used] >= 0
        is_known = Vocabulary(stored).read(column)[used] >= 0
        if is_filled.all():
            complete.append(index)
        if (is_filled & ~is_known).any():
            rare[index] = describe_rare_cells(column, used[is_filled & ~is_known])
        unusual = set(column.values[used[is_known]].tolist()).difference(stored)
        spellings += sorted((index, cell) for cell in unusual if isinstance(cell, str))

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
        complete=np.array(complete, np.int64),
        spellings=tuple(spellings),
    )
    documents = tuple(Documents.of(i, columns[i]) for i in sorted(wordy - signed))
    return schema, documents, Unstored(sorted(ids), rare)


def _cell_codes(column: Column) -> np.ndarray:
    """A number for each row, equal where the cells are equal; NaN for a missing text or number."""
    if column.values.dtype.kind in "mM":
        return column.values.astype(np.int64).astype(np.float64)
    texts, rows = column.distinct
    return np.where([text is None for text in texts], np.nan, np.arange(len(texts)))[rows]


def _with_statistics(schema: Schema, table: np.ndarray) -> Schema:
    """The schema with its `ranges`, `idle` and `complete` taken from the training table."""
    low, high = np.fmin.reduce(table, axis=1), np.fmax.reduce(table, axis=1)
    never_missing = ~np.isnan(table.max(axis=1))
    # A feature is idle if it is always missing, or constant and never missing. A column is idle if
    # all its features are.
    constant = np.isnan(low) | (low == high) & never_missing
    complete = np.union1d(schema.complete, schema.sources[never_missing])
    idle = np.setdiff1d(schema.sources, schema.sources[~constant])
    schema = replace(schema, ranges=np.full((len(table), 2), np.nan)).extend_ranges(table)
    return replace(schema, idle=idle, complete=np.setdiff1d(complete, idle))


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


def likeliest_date(schema: Schema, table: np.ndarray, targets: np.ndarray) -> int | None:
    """The position of the date column that says when each row came to be; None if there is no date.

    A table may have several dates, such as those of birth, purchase, refund and expiry. The choice
    prefers, in this order: a date known in over half as many rows as the most complete date, a date
    along which the targets change, and the date with the latest median.
    """
    columns = [time.column for time in schema.times if time.holds_dates]
    if len(columns) < 2:
        return columns[0] if columns else None
    # `sources` has each feature's column, so this finds each date's first feature, its seconds.
    dates = table[schema.sources.searchsorted(columns)]
    known = (~np.isnan(dates)).sum(axis=1)
    merits = [
        (2 * count > known.max(), _targets_change_along(date, targets), np.nanmedian(date))
        for date, count in zip(dates, known)
    ]
    return columns[merits.index(max(merits))]


def _targets_change_along(dates: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the mean of some target differs between `N_BINS` periods of equally many rows."""
    from scipy.special import chdtri  # A model that only predicts need not import SciPy.

    known = ~np.isnan(dates)
    dates, targets = dates[known], targets[:, known]
    periods = np.quantile(dates, np.arange(1, N_BINS) / N_BINS).searchsorted(dates)
    counts = np.bincount(periods).clip(1)
    # Without a change, the sum of squares between periods over the variance is about chi-squared.
    between = ((np.bincount(periods, y - y.mean()) ** 2 / counts).sum() for y in targets)
    by_chance = chdtri(N_BINS - 1, SIGNIFICANCE / len(targets))  # Bonferroni's correction.
    return any(squares > by_chance * y.var() for squares, y in zip(between, targets))
