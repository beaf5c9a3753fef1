"""The user's own estimators as members, and tables in the containers that they expect.

An external estimator is a user's model in the pool, such as a scikit-learn pipeline. evoens accepts
any container in `predict`, but that estimator may not. Throughout, `empty_table` is its training
table with no rows, which still shows the container, labels and dtypes.

Explanations, importances and partial dependence predict rows whose cells come from different rows.
An external estimator must get such rows in the container that it was fitted on. pandas, Arrow and
SciPy are taken from `sys.modules`: a user who passes their tables has imported them.

A container is recognised by an attribute: `iloc` for pandas, `column_names` for Arrow,
`get_columns` or `vstack` for polars, and `tocsr` or `toarray` for a sparse matrix. `header` gives a
data frame's column labels, or None for any other container, and `series_of` gives its columns.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from evoens.data.frames import Frame, as_array, header, series_of, take_rows, without_index
from evoens.data.levels import folded
from evoens.data.targets import Classes, Quantities
from evoens.model.interface import BaseMember, describe_copies
from evoens.operations import Table, Value


@contextmanager
def blame_estimator(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"The estimator {name!r} failed with {cause}") from error


@dataclass(frozen=True, eq=False)
class ExternalModel:
    """A user's fitted estimator, wrapped to give outputs: standardised y, or probabilities."""

    name: str
    estimator: Any
    target: Classes | Quantities
    empty_table: Any

    def __call__(self, X: Any) -> np.ndarray:
        """Predict outputs (outputs, rows) for an X in the container of `empty_table`."""
        with blame_estimator(self.name):
            # `encode` standardises numbers, or makes labels one-hot, as (outputs, rows).
            if isinstance(self.target, Quantities):
                outputs = self.target.encode(np.asarray(self.estimator.predict(X), float))
            elif hasattr(self.estimator, "predict_proba"):
                # A fold may lack a rare class, so its classes are mapped to ours, one-hot.
                classes = np.asarray(getattr(self.estimator, "classes_", self.target.labels))
                chances = np.asarray(self.estimator.predict_proba(X), float)
                outputs = self.target.encode(classes) @ chances.T
            else:
                outputs = self.target.encode(np.ravel(self.estimator.predict(X)))
            if outputs.shape[1] != (X.shape[0] if hasattr(X, "shape") else len(X)):
                raise ValueError(f"it made {outputs.shape[1]} predictions, not one for each row.")
            if not np.isfinite(outputs).all():
                raise ValueError("it predicted NaN or infinity.")
        return outputs


@dataclass(frozen=True, eq=False)
class OpaqueMember(BaseMember):
    """An ensemble member that averages Python callables, such as `ExternalModel`s. Callables have
    no symbolic operations, so the member pickles, but cannot be saved or exported. `models` has
    one callable for each fold, and `loss` is the out-of-fold loss."""

    models: tuple[Callable[[Any], np.ndarray], ...]
    name: str = "member"
    loss: float = float("nan")

    has_operations = False

    @property
    def is_external(self) -> bool:
        return isinstance(self.models[0], ExternalModel)

    @property
    def description(self) -> str:
        kind = type(getattr(self.models[0], "estimator", self.models[0])).__name__
        return describe_copies(len(self.models), kind)

    def operations(self, table: Table) -> Value:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise ValueError(
            f"The member {self.name!r} is your own estimator, which is code: it cannot be saved, "
            "exported or differentiated. Pickle the model, or fit without it."
        )

    def outputs(self, table: Any) -> np.ndarray:
        return np.mean([model(table) for model in self.models], axis=0)


def convert_like(empty_table: Any, X: Any, frame: Frame) -> Any:
    """Convert X, which was read as `frame`, to the container and dtypes of `empty_table`. If X has
    that container and the same categorical columns, estimators accept it as it is."""
    if frame.keyed:  # X was a dict or a list of dicts, and `frame.data` lists its columns.
        return _build_table(empty_table, frame.data)
    X = without_index(X)  # Drops the columns in which an Arrow table stores a pandas index.
    is_alike = type(X) is type(empty_table) and _categorical(X) == _categorical(empty_table)
    if is_alike or (frame.is_sparse and hasattr(empty_table, "tocsr")):
        return X
    if frame.header is None:  # X has no column labels. `block` gives it as (columns, rows).
        return _build_table(empty_table, list(frame.block(slice(None), np.arange(frame.shape[1]))))
    return _build_table(empty_table, [as_array(series, "X") for series in series_of(X)])


def _categorical(table: Any) -> list[bool]:
    """For each column, whether it has a categorical dtype of pandas."""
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
    """None for pandas' NA, and for NaN and NaT, which differ from themselves; else the cell."""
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
        respelled = series.map(
            lambda cell: known.get(folded(str(cell)), np.nan), na_action="ignore"
        )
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


def take_cells(data: Any, rows: np.ndarray) -> Any:
    """A table whose column j holds the cells of column j of `data` at the positions `rows[j]`."""
    data = without_index(data)
    if (labels := header(data)) is not None:
        columns = list(map(take_rows, series_of(data), rows))
        if hasattr(data, "iloc"):
            return sys.modules["pandas"].concat([c.reset_index(drop=True) for c in columns], axis=1)
        # Arrow builds a table from a dict by `from_pydict`, and polars by its constructor.
        return getattr(type(data), "from_pydict", type(data))(dict(zip(labels, columns)))
    if (frame := Frame(data)).keyed:  # Dicts, for which `frame.data` is a list of columns.
        return dict(zip(frame.header or (), map(take_rows, frame.data, rows)))
    if frame.is_sparse:
        return type(data)(np.take_along_axis(data.toarray(), rows.T, axis=0))
    return np.take_along_axis(frame.data, rows.T, axis=0)


def concat_rows(first: Any, second: Any) -> Any:
    """The rows of `first` followed by the rows of `second`, two tables of one kind of container."""
    if hasattr(first, "iloc"):
        both = sys.modules["pandas"].concat([first, second])
        # pandas drops the categorical dtype where the two tables' levels differ, so restore it.
        return both.astype(dict.fromkeys(first.select_dtypes("category"), "category"))
    if hasattr(first, "column_names"):
        return sys.modules["pyarrow"].concat_tables([first, second])
    if hasattr(first, "vstack"):
        return first.vstack(second)
    if hasattr(first, "toarray"):
        return sys.modules["scipy.sparse"].vstack([first, second], "csr")
    return [*first, *second] if isinstance(first, Sequence) else np.vstack([first, second])
