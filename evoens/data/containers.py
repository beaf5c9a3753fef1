"""Getting cells out of NumPy, pandas, polars and Arrow containers, without importing the last
three.

A container is recognised by an attribute: `iloc` for pandas, `get_columns` for a polars frame,
`column_names` for an Arrow table and `to_pylist` for any Arrow object. The attribute is usually
looked up on the type, because a pandas object also has an attribute for each of its labels.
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
    """The columns in which an Arrow table stores the index of the pandas frame it was made from."""
    stored = data.schema.pandas_metadata if hasattr(type(data), "column_names") else None
    return [n for n in data.column_names if n in stored["index_columns"]] if stored else []


def without_index(data: Any) -> Any:
    """`data` without its `index_columns`, so that an index is a feature in no container."""
    names = index_columns(data)
    return data.drop_columns(names) if names else data


def is_sparse_frame(data: Any) -> bool:
    """Whether `data` is a pandas frame of sparse numeric columns whose fill value is zero."""
    return hasattr(type(data), "iloc") and all(
        getattr(dtype, "fill_value", None) == 0 and dtype.kind in "biuf" for dtype in data.dtypes
    )


def series_of(
    frame: Any, rows: slice = slice(0, None), wanted: Sequence[int] | None = None
) -> list[Any]:
    """The columns of a data frame, or only those at the `wanted` positions, cut to `rows`."""
    if hasattr(frame, "iloc"):
        frame = frame if len(range(len(frame))[rows]) == len(frame) else frame.iloc[rows]
        # pandas is slow to make a series, so do not make all for the sake of a few.
        if wanted is not None and 4 * len(wanted) < frame.shape[1]:
            return [frame.iloc[:, index] for index in wanted]
        every = [series for _, series in frame.items()]
    else:
        every = frame[rows].columns if hasattr(frame, "column_names") else frame[rows].get_columns()
    return every if wanted is None else [every[index] for index in wanted]


def as_array(data: Any, label: str) -> np.ndarray:
    """Convert `data` to a NumPy array, without the conversions by which NumPy changes meanings.

    Masked cells become missing values, and numbers beside text stay numbers. Errors call the data
    `label`.
    """
    if hasattr(type(data), "toarray"):
        raise TypeError(f"{label} is sparse, which is not supported: pass {label}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "fmM":
            return data.filled(np.nan if data.dtype.kind == "f" else data.dtype.type("NaT"))
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    if header(data) and not hasattr(data, "iloc"):
        parts = [as_array(series, label) for series in series_of(data)]
        return np.array(parts, None if len({part.dtype for part in parts}) == 1 else object).T
    data = _decode_dictionary(_unwrap_arrow(data))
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
    """Convert a series of any library, or a NumPy vector, to a `Column`.

    `declared` says that the user listed the column in `categorical`.
    """
    dtype = getattr(series, "dtype", None)
    # Plain numbers are the common case, and need none of the slower checks below.
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and series.ndim == 1 and not declared:
        return Column(label, np.asarray(series), first_row=first_row)
    series = _unwrap_arrow(series)
    dtype = _dtype_of(series)
    typed = type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")
    level_order, series = _level_order(series), _decode_dictionary(series)
    zone = _zone_of(_dtype_of(series))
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
    return Column(label, values, declared, first_row, typed, zone, level_order)


def _dtype_of(series: Any) -> Any:
    """The type of the cells, which Arrow calls `type` and the other libraries `dtype`."""
    return series.type if hasattr(type(series), "to_pylist") else series.dtype


def _level_order(series: Any) -> Sequence[object]:
    """The levels of an ordered category, lowest first; none for any other series."""
    dtype = _dtype_of(series)
    if not (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
        return ()
    if hasattr(dtype, "categories"):
        return dtype.categories
    return (series.combine_chunks() if hasattr(series, "chunks") else series).dictionary.to_pylist()


def _unwrap_arrow(series: Any) -> Any:
    """The Arrow array behind a pandas series that has an Arrow dtype; any other series as it is."""
    backed = type(getattr(series, "dtype", None)).__name__ == "ArrowDtype"
    return getattr(series, "array", series).__arrow_array__() if backed else series


def _decode_dictionary(series: Any) -> Any:
    """The values of an Arrow dictionary array (a categorical); any other series as it is."""
    coded = hasattr(type(series), "to_pylist") and hasattr(series.type, "index_type")
    if coded and str(series.type.value_type).endswith("_view"):  # Arrow cannot cast views.
        return np.array(series.to_pylist(), object)
    return series.cast(series.type.value_type) if coded else series


def _zone_of(dtype: object) -> tzinfo | None:
    """The time zone of a datetime dtype, which pandas gives as an object and the others by name."""
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    if not isinstance(zone, str):
        return zone
    if zone[0] in "+-":
        return datetime.strptime(zone.ljust(5, "0"), "%z").tzinfo
    return UTC if zone == "UTC" else ZoneInfo(zone)  # Not every system has a database of zones.


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """The rows of `data` at the positions `rows`, in the same kind of container."""
    if hasattr(data, "iloc") or hasattr(data, "to_pylist"):
        return without_index(data).take(rows)
    if isinstance(data, Sequence):
        return [data[row] for row in rows.tolist()]
    return (data.tocsr() if hasattr(data, "tocsr") else data)[rows]
