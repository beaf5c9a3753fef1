"""Recombining the cells of the user's table, in the user's container.

Explanations, importances and partial dependence predict rows whose cells come from different rows.
An external estimator must get such rows in the container that it was fitted on. pandas, Arrow and
SciPy are taken from `sys.modules`: a user who passes their tables has imported them.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from evoens.data.containers import header, series_of, take_rows, without_index
from evoens.data.frames import Frame


def take_cells(data: Any, rows: np.ndarray) -> Any:
    """A table whose column j holds the cells of column j of `data` at the positions `rows[j]`."""
    data = without_index(data)
    if (labels := header(data)) is not None:
        columns = list(map(take_rows, series_of(data), rows))
        if hasattr(data, "iloc"):
            return sys.modules["pandas"].concat([c.reset_index(drop=True) for c in columns], axis=1)
        return getattr(type(data), "from_pydict", type(data))(dict(zip(labels, columns)))
    if (frame := Frame(data)).keyed:
        return dict(zip(frame.header or (), map(take_rows, frame.data, rows)))
    if frame.is_sparse:
        return type(data)(np.take_along_axis(data.toarray(), rows.T, axis=0))
    return np.take_along_axis(frame.data, rows.T, axis=0)


def joined(first: Any, second: Any) -> Any:
    """The rows of `first` followed by the rows of `second`, two tables of one kind of container."""
    if hasattr(first, "iloc"):
        both = sys.modules["pandas"].concat([first, second])
        return both.astype(dict.fromkeys(first.select_dtypes("category"), "category"))
    if hasattr(first, "column_names"):
        return sys.modules["pyarrow"].concat_tables([first, second])
    if hasattr(first, "vstack"):
        return first.vstack(second)
    if hasattr(first, "toarray"):
        return sys.modules["scipy.sparse"].vstack([first, second], "csr")
    return [*first, *second] if isinstance(first, Sequence) else np.vstack([first, second])
