"""Converting rows to the container and column types that an external estimator was fitted on.

`empty_table` is that estimator's training table without its rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evoens.data.containers import as_array, series_of, without_index
from evoens.data.frames import Frame
from evoens.data.spellings import folded


def native(empty_table: Any, X: Any, frame: Frame) -> Any:
    """X, which was read as `frame`, as the kind of table that `empty_table` is."""
    if frame.keyed:
        return like(empty_table, frame.data)
    X = without_index(X)
    is_alike = type(X) is type(empty_table) and _categories(X) == _categories(empty_table)
    if is_alike or (frame.is_sparse and hasattr(empty_table, "tocsr")):
        return X
    if frame.header is None:
        return like(empty_table, list(frame.block(slice(None), np.arange(frame.shape[1]))))
    return like(empty_table, [as_array(series, "X") for series in series_of(X)])


def _categories(table: Any) -> list[bool]:
    return [hasattr(dtype, "categories") for dtype in getattr(table, "dtypes", ())]


def like(empty_table: Any, columns: Sequence[np.ndarray]) -> Any:
    """The `columns` in the container of `empty_table`, with its labels and types.

    A column of whole numbers becomes one of floats where that keeps a fraction or a NaN.
    """
    kind = type(empty_table)
    cells = [[_cell(cell) for cell in column] for column in columns]
    if hasattr(kind, "iloc"):
        typed = (_as_pandas(kind, own, dtype) for own, dtype in zip(cells, empty_table.dtypes))
        return kind(dict(enumerate(typed))).set_axis(empty_table.columns, axis=1)
    if hasattr(kind, "column_names"):
        typed = (_as_arrow(kind, own, dtype) for own, dtype in zip(cells, empty_table.schema.types))
        return kind.from_arrays(list(typed), empty_table.column_names)
    if hasattr(kind, "get_columns"):
        typed = (_as_polars(kind, own, dtype) for own, dtype in zip(cells, empty_table.dtypes))
        return kind(dict(zip(empty_table.columns, typed)))
    rows = [[np.nan if cell is None else cell for cell in row] for row in zip(*cells)]
    if isinstance(empty_table, list):
        return rows
    array = np.array(rows, float if empty_table.dtype.kind in "biuf" else object)
    return kind(array) if hasattr(kind, "tocsr") else array


def _cell(cell: object) -> object:
    """Every kind of missing value as None."""
    return None if type(cell).__name__ == "NAType" or cell != cell else cell


def _has_fractions(cells: list[Any]) -> bool:
    return any(float(cell) % 1 for cell in cells if cell is not None)


def _as_pandas(kind: type, cells: list[Any], dtype: Any) -> Any:
    series = kind({0: [np.nan if cell is None else cell for cell in cells]}, dtype=object)[0]
    if hasattr(dtype, "categories"):
        known = {folded(str(level)): level for level in dtype.categories}
        stray = series.map(lambda cell: known.get(folded(str(cell)), np.nan))
        return series.where(series.isin(dtype.categories), stray).astype(dtype)
    needs_nan = isinstance(dtype, np.dtype) and None in cells  # Pandas' own integers have NA.
    if dtype.kind in "biu" and (needs_nan or _has_fractions(cells)):
        return series.astype(float)
    return series.astype(dtype)


def _as_arrow(kind: Any, cells: list[Any], dtype: Any) -> Any:
    array = kind.from_pydict({"cells": cells})["cells"]
    cut = str(dtype).startswith(("int", "uint")) and _has_fractions(cells)
    return array.cast("double" if cut else dtype)


def _as_polars(kind: type, cells: list[Any], dtype: Any) -> Any:
    series = kind({"cells": cells}, strict=False)["cells"]
    if dtype.is_temporal() and any(isinstance(cell, str) for cell in cells):
        series = series.str.to_datetime()
    return series.cast(float if dtype.is_integer() and _has_fractions(cells) else dtype)
