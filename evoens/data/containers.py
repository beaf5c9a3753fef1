"""Cells out of NumPy, pandas, polars and Arrow, which are known by their attributes alone.

Types are asked for those: a pandas object also answers to the names of its columns or rows.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from evoens.data.cells import Column


def header(data: Any) -> list[object] | None:
    """The column labels of a data frame; None for anything else."""
    if hasattr(type(data), "column_names"):
        return list(data.column_names)
    if (labels := getattr(data, "columns", None)) is None or len(getattr(data, "shape", ())) != 2:
        return None
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def index_columns(data: Any) -> list[str]:
    """The columns of an Arrow table that hold the index of the pandas frame that it came from."""
    notes = data.schema.pandas_metadata if hasattr(type(data), "column_names") else None
    return [name for name in data.column_names if name in notes["index_columns"]] if notes else []


def without_index(data: Any) -> Any:
    """An Arrow table without those. An index is no feature, in any container."""
    names = index_columns(data)
    return data.drop_columns(names) if names else data


def is_sparse_frame(data: Any) -> bool:
    """Whether it is a pandas frame of sparse columns that leave out zeros, as SciPy's do."""
    return hasattr(type(data), "iloc") and all(
        getattr(dtype, "fill_value", None) == 0 and dtype.kind in "biuf" for dtype in data.dtypes
    )


def series_of(
    frame: Any, rows: slice = slice(0, None), wanted: Sequence[int] | None = None
) -> list[Any]:
    """The columns of a data frame, or those at the `wanted` positions, cut to `rows`."""
    if hasattr(frame, "iloc"):
        frame = frame if len(range(len(frame))[rows]) == len(frame) else frame.iloc[rows]
        if wanted is not None and 4 * len(wanted) < frame.shape[1]:
            return [frame.iloc[:, index] for index in wanted]
        every = [series for _, series in frame.items()]
    else:
        every = frame[rows].columns if hasattr(frame, "column_names") else frame[rows].get_columns()
    return every if wanted is None else [every[index] for index in wanted]


def as_array(data: Any, label: str) -> np.ndarray:
    """`data` as an array in which no cell has changed its meaning."""
    if hasattr(type(data), "toarray"):
        raise TypeError(f"{label} is sparse, which is not supported: pass {label}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "fmM":
            return data.filled(np.nan if data.dtype.kind == "f" else data.dtype.type("NaT"))
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    if header(data) and not hasattr(data, "iloc"):
        parts = [as_array(series, label) for series in series_of(data)]
        return np.array(parts, None if len({part.dtype for part in parts}) == 1 else object).T
    data = _decoded(_arrow(data))
    if type(getattr(data, "dtype", None)).__name__ in ("Int128", "UInt128"):
        return np.array(data.to_list(), object)  # NumPy has no such type.
    try:
        # One cell of text or duration would make NumPy convert all cells of a list to that type.
        if isinstance(data, list | tuple):
            cells = np.array(data, object)
            if any(issubclass(t, str | bytes | np.timedelta64) for t in set(map(type, cells.flat))):
                return cells
        return np.asarray(data)
    except ValueError:
        raise ValueError(f"The rows of {label} are not all of one length.") from None


def as_column(series: Any, label: str, declared: bool = False, first_row: int = 0) -> Column:
    """A series or a plain array as a column; `declared` makes it categorical."""
    dtype = getattr(series, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and series.ndim == 1 and not declared:
        return Column(label, np.asarray(series), first_row=first_row)
    series = _arrow(series)
    dtype = _dtype(series)
    typed = type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")
    scale, series = _scale(series), _decoded(series)
    zone = _zone(_dtype(series))
    if zone and hasattr(series, "iloc"):
        series = series.array.tz_convert(None)
    elif type(dtype).__name__ == "PeriodDtype" and not declared:
        series = series.array.to_timestamp()
    values = as_array(series, label)
    if values.ndim != 1:
        raise ValueError(f"{label} holds several values in each cell: give each a column.")
    is_rounded = (declared or typed) and values.dtype == np.float64 and (abs(values) >= 2**53).any()
    if is_rounded and not isinstance(series, np.ndarray):
        # A missing cell made floats of long integer codes, so read the original cells.
        cells = series.to_pylist() if hasattr(type(series), "to_pylist") else list(series)
        values = np.array(cells, object)
    return Column(label, values, declared, first_row, typed, zone, scale)


def _dtype(series: Any) -> Any:
    """The type of the cells, which Arrow calls `type` and the other libraries `dtype`."""
    return series.type if hasattr(type(series), "to_pylist") else series.dtype


def _scale(series: Any) -> Sequence[object]:
    """The levels of an ordered category, lowest first; none for any other series."""
    dtype = _dtype(series)
    if not (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
        return ()
    if hasattr(dtype, "categories"):
        return dtype.categories
    return (series.combine_chunks() if hasattr(series, "chunks") else series).dictionary.to_pylist()


def _arrow(series: Any) -> Any:
    """The Arrow array behind a pandas series that has an Arrow type."""
    backed = type(getattr(series, "dtype", None)).__name__ == "ArrowDtype"
    return getattr(series, "array", series).__arrow_array__() if backed else series


def _decoded(series: Any) -> Any:
    """An Arrow dictionary's values."""
    coded = hasattr(type(series), "to_pylist") and hasattr(series.type, "index_type")
    if coded and str(series.type.value_type).endswith("_view"):  # Arrow cannot cast those.
        return np.array(series.to_pylist(), object)
    return series.cast(series.type.value_type) if coded else series


def _zone(dtype: object) -> tzinfo | None:
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    if not isinstance(zone, str):
        return zone
    if zone[0] in "+-":
        return datetime.strptime(zone.ljust(5, "0"), "%z").tzinfo
    return UTC if zone == "UTC" else ZoneInfo(zone)  # Not every system has a database of zones.


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Those rows, in the same kind of container."""
    if hasattr(data, "iloc") or hasattr(data, "to_pylist"):
        return without_index(data).take(rows)
    if isinstance(data, Sequence):
        return [data[row] for row in rows.tolist()]
    return (data.tocsr() if hasattr(data, "tocsr") else data)[rows]
