"""One view of every kind of table: arrays, lists, dicts, data frames and sparse matrices.

A container is recognised by an attribute: `iloc` for pandas, `get_columns` for a polars frame,
`column_names` for an Arrow table and `to_pylist` for any Arrow object. The attribute is usually
looked up on the type, because a pandas object also has an attribute for each of its labels.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from numbers import Integral
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from evoens.data.cells import Column

LARGE_BATCH = 30
"""`Schema` reads a batch of fewer rows cell by cell, which is faster there than column by column.
It also does not warn of an empty column in such a batch, since that may be a coincidence."""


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
    """`data` without its `index_columns`, so that a pandas index never becomes a feature."""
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
        # pandas is slow to make a series, so pick the columns singly if under a quarter is wanted.
        if wanted is not None and 4 * len(wanted) < frame.shape[1]:
            return [frame.iloc[:, index] for index in wanted]
        every = [series for _, series in frame.items()]
    else:
        every = frame[rows].columns if hasattr(frame, "column_names") else frame[rows].get_columns()
    return every if wanted is None else [every[index] for index in wanted]


def as_array(data: Any, label: str) -> np.ndarray:
    """Convert `data` to a NumPy array. `label` is the data's name in errors.

    Unlike with `np.asarray`, masked cells become missing, and numbers beside text stay numbers.
    """
    if hasattr(type(data), "toarray"):
        raise TypeError(f"{label} is sparse, which is not supported: pass {label}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "fmM":
            return data.filled(np.nan if data.dtype.kind == "f" else data.dtype.type("NaT"))
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    # A polars or Arrow table is converted by column, to objects if the columns' types differ.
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

    `declared` says that the user listed the column in `categorical`. Errors call the column `label`
    and count its rows from `first_row`.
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
    # A `Column` holds dates in UTC, with their zone beside them. A period becomes its start.
    if zone and hasattr(series, "iloc"):
        series = series.array.tz_convert(None)
    elif type(dtype).__name__ == "PeriodDtype" and not declared:
        series = series.array.to_timestamp()
    values = as_array(series, label)
    if values.ndim != 1:
        raise ValueError(f"{label} holds several values in each cell: give each a column.")
    is_rounded = (declared or typed) and values.dtype == np.float64 and (abs(values) >= 2**53).any()
    if is_rounded and not isinstance(series, np.ndarray):
        # A missing cell turned integer codes into floats, inexact beyond 2**53. Read the originals.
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
    """The Arrow array behind a pandas series that has an Arrow dtype, or behind Arrow's run-end
    encoding; any other series as it is."""
    if type(getattr(series, "dtype", None)).__name__ == "ArrowDtype":
        series = getattr(series, "array", series).__arrow_array__()
    if hasattr(type(series), "to_pylist") and hasattr(series.type, "run_end_type"):
        from pyarrow.compute import run_end_decode

        return run_end_decode(series)
    return series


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
    # A fixed offset, such as "+01:00" or "+01", which is padded to "+0100".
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


class Frame:
    """The user's table, checked for its shape, from which columns can be taken.

    - `data`: a NumPy array, a CSR matrix if `is_sparse`, a data frame, or a list of columns if
      `keyed`.
    - `keyed`: the input was a dict or a list of dicts, so its columns are matched by name.
    - `header`: the column labels as given, or None for an array.
    - `names`: the labels as text; None if there are none, or only pandas' default 0, 1, 2, ...
    - `index_columns`: the columns of an Arrow table that held a pandas index, and were dropped.
    """

    def __init__(self, data: Any, label: str = "X") -> None:
        if hasattr(type(data), "collect") or hasattr(type(data), "compute"):
            raise ValueError(
                f"{label} is a {type(data).__name__}. Pass a table that is in memory: use "
                ".collect() or .compute()."
            )
        self.index_columns = index_columns(data)
        data = data.drop_columns(self.index_columns) if self.index_columns else data
        self.is_sparse = hasattr(type(data), "tocsr")
        by_key = None if self.is_sparse else _columns_by_key(data, label)
        self.keyed = by_key is not None
        self.header = header(data) if by_key is None else list(by_key)
        if by_key is not None:
            data = list(by_key.values())
        elif self.header is None and not self.is_sparse:
            data = as_array(data, label)
        self.shape = (len(data[0]) if data else 0, len(data)) if self.keyed else tuple(data.shape)
        if len(self.shape) != 2:
            raise ValueError(
                f"{label} must be a table of (rows, columns), but its shape is {self.shape}. "
                "Reshape your data: X[[name]] or reshape(-1, 1) for one column, X.iloc[[0]] or "
                "reshape(1, -1) for one row."
            )
        if 0 in self.shape:
            raise ValueError(
                f"{label} is empty: it has 0 {'feature' if self.shape[0] else 'sample'}(s) "
                f"(shape={self.shape}) while a minimum of 1 is required."
            )
        if self.header and self.shape[0] >= LARGE_BATCH and is_sparse_frame(data):
            self.is_sparse, data = True, data.sparse.to_coo()
        self.data = data.tocsr() if self.is_sparse else data
        self.names: tuple[str, ...] | None = None
        if self.header and (self.keyed or self.header != list(range(self.shape[1]))):
            self.names = tuple(map(str, self.header))
            if len(set(self.names)) < len(self.names):
                repeated = Counter(self.names).most_common(1)[0][0]
                raise ValueError(f"{label} has more than one column named {repeated!r}.")

    @property
    def is_matrix(self) -> bool:
        """Whether `data` is a dense or sparse array of numbers."""
        return (self.header is None or self.is_sparse) and self.data.dtype.kind in "biuf"

    def label(self, index: int) -> str:
        """A column's name in errors."""
        return f"Column {self.names[index]!r}" if self.names else f"Column {index}"

    def position(self, entry: object, parameter: str, accepted: str) -> int:
        """The position of the column that `entry` of a `parameter` names.

        An integer is looked up among the labels first. Failing that it is a position, unless all
        labels are integers. For an unknown column, the error says what is `accepted`.
        """
        labels = [label if isinstance(label, Integral) else None for label in self.header or []]
        if isinstance(entry, str) and self.names and entry in self.names:
            return self.names.index(entry)
        if isinstance(entry, Integral) and not isinstance(entry, bool):
            if entry in labels:
                return labels.index(entry)
            numbered = labels and None not in labels
            if not numbered and 0 <= int(entry) < self.shape[1]:
                return int(entry)
        raise ValueError(
            f"{parameter} must be {accepted}, but it names {entry!r}, which is not a column of X."
        )

    def arranged(self, names: Sequence[str]) -> "Frame":
        """For a keyed input: a frame with the columns `names`, in order. Absent ones are empty."""
        if self.names == tuple(names):
            return self
        given, empty = dict(zip(self.names or (), self.data)), np.full(self.shape[0], np.nan)
        return Frame({name: given.get(name, empty) for name in names})

    def block(self, rows: slice, wanted: np.ndarray) -> np.ndarray:
        """For an array: the columns at the ascending positions `wanted`, as (columns, rows).

        The result is dense, and a view of the user's array where possible.
        """
        block = self.data[rows] if len(wanted) == self.shape[1] else self.data[rows][:, wanted]
        return (block.toarray() if self.is_sparse else block).T

    def cells(self) -> list[Sequence[object]] | None:
        """Each column as a list of Python objects; None if the container has no fast way to that.

        For a few rows, this is much faster than `columns`.
        """
        if self.keyed:
            # `tolist` would turn dates into integers, so a date column gets its whole array as its
            # only cell. The caller cannot read an array as a cell, and falls back on `columns`.
            return [part.tolist() if part.dtype.kind not in "mM" else [part] for part in self.data]
        if hasattr(type(self.data), "iloc"):
            return self.data.to_numpy(object).T.tolist()
        if hasattr(type(self.data), "get_columns"):
            return list(zip(*self.data.rows()))
        return self.data.T.tolist() if getattr(self.data, "dtype", None) == "O" else None

    def columns(
        self, wanted: Iterable[int], categorical: Container[int] = (), rows: slice = slice(0, None)
    ) -> Iterator[tuple[int, Column]]:
        """The columns at the ascending positions `wanted`, cut to `rows`, with their positions.

        Columns whose positions are in `categorical` are marked as declared categories.
        """
        if not (wanted := list(map(int, wanted))):
            return
        if self.header is None or self.is_sparse:
            parts = list(self.block(rows, np.array(wanted)))
        elif self.keyed:
            parts = [self.data[index][rows] for index in wanted]
        else:
            parts = series_of(self.data, rows, wanted)
        for index, part in zip(wanted, parts):
            yield index, as_column(part, self.label(index), index in categorical, rows.start)


def _columns_by_key(data: Any, label: str) -> dict[object, np.ndarray] | None:
    """The columns of a dict of cells, a dict of columns, or a list of dicts; otherwise None."""
    kinds = set(map(type, data)) if isinstance(data, list | tuple) else set()
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        # Collect the keys of all rows in order of appearance. A layout is the keys of one row.
        keys = dict.fromkeys(key for layout in dict.fromkeys(map(tuple, data)) for key in layout)
        data = {key: [row.get(key) for row in data] for key in keys}
    if not isinstance(data, Mapping):
        return None
    if any(isinstance(part, Mapping) for part in data.values()):
        raise ValueError(
            f"{label} is a dict of dicts, whose keys may be rows or columns. Pass a data frame, or "
            'use to_dict("list") or to_dict("records").'
        )
    columns = {key: _as_vector(part) for key, part in data.items()}
    if len({len(column) for column in columns.values()}) > 1:
        raise ValueError(f"The columns of {label} are not all of one length.")
    return columns


def _as_vector(part: Any) -> np.ndarray:
    """A dict's value, which is one cell or a column of cells, as a vector."""
    if isinstance(part, float | int | str | bytes) or not np.iterable(part):
        return np.fromiter([part], object)
    if isinstance(part, np.ndarray):
        return as_array(part, "X")
    # As objects, dates keep their time zone.
    return np.fromiter(part.to_pylist() if hasattr(part, "to_pylist") else part, object)
