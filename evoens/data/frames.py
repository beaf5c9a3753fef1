"""One view of every table that users pass: arrays, lists, sparse matrices, dicts and frames."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from evoens.data.cells import Column
from evoens.data.containers import (
    as_array,
    as_column,
    header,
    index_columns,
    is_sparse_frame,
    series_of,
    without_index,
)

LARGE_BATCH = 30
"""A batch of fewer rows is read faster cell by cell than column by column. It is also so small that
a column may be empty in it by coincidence."""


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
        self.index_columns, data = index_columns(data), without_index(data)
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

        A number is looked up among the labels first, and is a position only if some label is not a
        number. For an unknown column, the error says what is `accepted`.
        """
        labels = self.header or []
        if isinstance(entry, str) and self.names and entry in self.names:
            return self.names.index(entry)
        if isinstance(entry, Integral) and not isinstance(entry, bool):
            if entry in labels:
                return labels.index(entry)
            numbered = labels and all(isinstance(label, Integral) for label in labels)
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
            # `tolist` would turn dates into integers. An array as the only cell sends the caller to
            # `columns` instead.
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
