"""Converting new rows to the container and dtypes that an external estimator was fitted on.

An external estimator is a user's model in the pool, such as a scikit-learn pipeline. evoens accepts
any container in `predict`, but that estimator may not. Throughout, `empty_table` is its training
table with no rows, which still shows the container, labels and dtypes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evoens.data.containers import as_array, series_of, without_index
from evoens.data.frames import Frame
from evoens.data.spellings import folded


def native(empty_table: Any, X: Any, frame: Frame) -> Any:
    """X in the container and dtypes of `empty_table`. `frame` is the `Frame` that was made of X."""
    if frame.keyed:
        return _build_table(empty_table, frame.data)
    X = without_index(X)
    is_alike = type(X) is type(empty_table) and _is_category(X) == _is_category(empty_table)
    if is_alike or (frame.is_sparse and hasattr(empty_table, "tocsr")):
        return X
    if frame.header is None:
        return _build_table(empty_table, list(frame.block(slice(None), np.arange(frame.shape[1]))))
    return _build_table(empty_table, [as_array(series, "X") for series in series_of(X)])


def _is_category(table: Any) -> list[bool]:
    """For each column of a data frame, whether its dtype is categorical."""
    return [hasattr(dtype, "categories") for dtype in getattr(table, "dtypes", ())]


def _build_table(empty_table: Any, columns: Sequence[np.ndarray]) -> Any:
    """Put the `columns` into the container of `empty_table`, with that table's labels and dtypes.

    An integer column becomes a float column where it would otherwise lose a fraction or a NaN.
    """
    kind = type(empty_table)
    cells = [[_none_if_missing(cell) for cell in column] for column in columns]
    if hasattr(kind, "iloc"):
        typed = (_as_pandas(kind, *pair) for pair in zip(cells, empty_table.dtypes))
        return kind(dict(enumerate(typed))).set_axis(empty_table.columns, axis=1)
    if hasattr(kind, "column_names"):
        typed = (_as_arrow(kind, *pair) for pair in zip(cells, empty_table.schema.types))
        return kind.from_arrays(list(typed), empty_table.column_names)
    if hasattr(kind, "get_columns"):
        typed = (_as_polars(kind, *pair) for pair in zip(cells, empty_table.dtypes))
        return kind(dict(zip(empty_table.columns, typed)))
    rows = [[np.nan if cell is None else cell for cell in row] for row in zip(*cells)]
    if isinstance(empty_table, list):
        return rows
    array = np.array(rows, float if empty_table.dtype.kind in "biuf" else object)
    return kind(array) if hasattr(kind, "tocsr") else array


def _none_if_missing(cell: object) -> object:
    """None for every kind of missing value, and any other cell as it is."""
    return None if type(cell).__name__ == "NAType" or cell != cell else cell


def _has_fractions(cells: list[Any]) -> bool:
    return any(float(cell) % 1 for cell in cells if cell is not None)


def _as_pandas(kind: type, cells: list[Any], dtype: Any) -> Any:
    """The cells as a pandas series of `dtype`. `kind` is the DataFrame class.

    A category's cell may differ from its level by case or spaces; an unknown cell becomes NaN.
    """
    series = kind({0: [np.nan if cell is None else cell for cell in cells]}, dtype=object)[0]
    if hasattr(dtype, "categories"):
        known = {folded(str(level)): level for level in dtype.categories}
        respelled = series.map(lambda cell: known.get(folded(str(cell)), np.nan))
        return series.where(series.isin(dtype.categories), respelled).astype(dtype)
    needs_nan = isinstance(dtype, np.dtype) and None in cells  # Nullable dtypes can hold NA.
    if dtype.kind in "biu" and (needs_nan or _has_fractions(cells)):
        return series.astype(float)
    return series.astype(dtype)


def _as_arrow(kind: Any, cells: list[Any], dtype: Any) -> Any:
    """The cells as an Arrow array of `dtype`. `kind` is the table's class."""
    array = kind.from_pydict({"cells": cells})["cells"]
    would_truncate = str(dtype).startswith(("int", "uint")) and _has_fractions(cells)
    return array.cast("double" if would_truncate else dtype)


def _as_polars(kind: type, cells: list[Any], dtype: Any) -> Any:
    """The cells as a polars series of `dtype`. `kind` is the DataFrame class."""
    series = kind({"cells": cells}, strict=False)["cells"]
    if dtype.is_temporal() and any(isinstance(cell, str) for cell in cells):
        series = series.str.to_datetime()
    return series.cast(float if dtype.is_integer() and _has_fractions(cells) else dtype)
