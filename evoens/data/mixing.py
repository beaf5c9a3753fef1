"""Tables made of other tables' cells, in the user's own container, for external estimators."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evoens.data.containers import as_array, header, series_of, take_rows, without_index
from evoens.data.frames import Frame


def take_cells(data: Any, rows: np.ndarray) -> Any:
    """The table whose j-th column is that of `data` at `rows[j]`."""
    data = without_index(data)
    if (labels := header(data)) is not None:
        columns = list(map(take_rows, series_of(data), rows))
        if hasattr(data, "iloc"):
            return sys.modules["pandas"].concat([c.reset_index(drop=True) for c in columns], axis=1)
        return getattr(type(data), "from_pydict", type(data))(dict(zip(labels, columns)))
    if isinstance(data, Mapping):
        return dict(zip(data, map(take_rows, Frame(data).data, rows)))
    if isinstance(data, Sequence) and isinstance(data[0], Mapping):
        keys = Frame(data).header or ()
        return [{key: data[row].get(key) for key, row in zip(keys, own)} for own in rows.T]
    sparse = hasattr(data, "toarray")
    cells = np.take_along_axis(data.toarray() if sparse else as_array(data, "X"), rows.T, axis=0)
    return type(data)(cells) if sparse else cells


def joined(first: Any, second: Any) -> Any:
    """The rows of one table, and then those of another of its kind."""
    if type(first) is not type(second) or isinstance(first, Mapping):
        raise ValueError("Pass X and background as the same kind of table that fit was given.")
    if hasattr(first, "iloc"):
        both = sys.modules["pandas"].concat([first, second])
        return both.astype(dict.fromkeys(first.select_dtypes("category"), "category"))
    if header(first) is not None:
        arrow = hasattr(first, "column_names")
        return (
            sys.modules["pyarrow"].concat_tables([first, second]) if arrow else first.vstack(second)
        )
    if hasattr(first, "toarray"):
        return sys.modules["scipy.sparse"].vstack([first, second], "csr")
    return [*first, *second] if isinstance(first, Sequence) else np.vstack([first, second])
