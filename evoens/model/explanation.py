"""Each column's contribution to each row's prediction: Shapley values, by sampled walks.

A walk and its reverse are exact where no more than two columns interact. Every background row has
walks of its own, so the errors of higher interactions cancel in the mean.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Any

import numpy as np

from evoens.data.background import as_cells, background_size
from evoens.data.cells import Column
from evoens.data.containers import take_rows
from evoens.data.frames import Frame
from evoens.data.mixing import joined, take_cells
from evoens.data.schema import Schema
from evoens.data.targets import Classes
from evoens.model.external import OpaqueMember
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.walks import Legs, Walks, breadth, by_cells, by_sums

_CLASS_PAIRS = 4  # Probabilities saturate, and so make any columns interact.
_CELLS_READ = 2**21  # Rows are explained in blocks: memory does not grow with them.
_CELLS_RUN = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """`base_values` plus the sum of `values` over the columns is each row's prediction.

    `values` is (rows, columns) and `base_values` (rows,); with classes or a table of y, both have
    one more axis, for the `output_names`. `data` holds the explained cells, under their
    `feature_names`, and `numbers` the same for plotting: a level's position, a time's seconds or
    hour, and NaN for a missing cell. The base value is the mean prediction for the rows of
    `background`.
    """

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: list[str]
    output_names: list[str] | None
    background: np.ndarray
    numbers: np.ndarray

    def __repr__(self) -> str:
        return f"<Explanation with values of shape {self.values.shape}>"


def explain(
    model: Model, X: Any, background: Any, own: np.ndarray | None, owner: str
) -> Explanation:
    """Against the user's `background` rows, or else the model's `own` (features, rows)."""
    schema, externals = model.schema, has_externals(model)
    frame = schema.frame(X, owner, externals)
    if background is not None:
        given = schema.frame(background, owner, externals)
        baseline, shown = schema.read(given), user_cells(schema, given)
        X, background = model.for_externals(X, frame), model.for_externals(background, given)
    elif externals:
        raise ValueError(
            "Your own estimators read your own cells, of which the model keeps none: pass some "
            "rows, such as 50 of the training rows, as explain(X, background=...)."
        )
    else:
        # An older file has no background, but its encoders read a gap as the column's mean.
        baseline = np.full((len(schema.levels), 1), np.nan) if own is None else own
        shown = as_cells(schema, baseline)

    n_rows, n_columns, n_background = frame.shape[0], schema.n_columns, baseline.shape[1]
    predicted = model(X, owner)
    starts = model(background, owner) if externals else predict_table(model, baseline)
    ends, starts = predicted.reshape(n_rows, -1), starts.reshape(n_background, -1)
    plain = isinstance(model.combiner, Mix) and all(
        isinstance(m, BaggedMember) for m in model.members
    )
    columns = _read_columns(model) if plain else np.arange(n_columns)
    values = np.zeros((n_rows, n_columns, ends.shape[1]))
    if len(columns) < 2:
        values[:, columns] = (ends - starts.mean(axis=0))[:, None]
    else:
        wanted = background_size(n_columns) * (
            _CLASS_PAIRS if isinstance(model.target, Classes) else 1
        )
        walks = Walks.drawn(columns, n_background, -(-wanted // n_background))
        step = 1 + _CELLS_READ // (len(baseline) * breadth(model) if plain else 64 * n_columns)
        for start in range(0, n_rows, step):
            rows = np.arange(start, min(start + step, n_rows))
            table = schema.read(frame, slice(start, start + step))
            if plain:
                legs = by_sums(model, table, baseline, walks)
            elif externals:
                predict = partial(_of_cells, model, joined(take_rows(X, rows), background))
                legs = by_cells(predict, len(rows), n_columns, walks)
            else:
                predict = partial(_of_features, model, np.hstack([table, baseline]))
                legs = by_cells(predict, len(rows), n_columns, walks)
            _credit(values[start:], legs, starts, ends[start:], 1 / len(walks.origins))
    return Explanation(
        values.reshape(n_rows, n_columns, *predicted.shape[1:]),
        np.tile(starts.mean(axis=0), (n_rows, 1)).reshape(predicted.shape),
        user_cells(schema, frame),
        list(map(schema.column_name, range(n_columns))),
        output_names(model),
        shown,
        _numbers(schema, frame),
    )


def has_externals(model: Model) -> bool:
    """Whether some member reads the user's own table."""
    return any(isinstance(member, OpaqueMember) and member.is_external for member in model.members)


def output_names(model: Model) -> list[str] | None:
    """The classes, or y0, y1, ... for a table of y; None for a vector."""
    if isinstance(target := model.target, Classes):
        return list(map(str, target.labels.tolist()))
    return None if target.flat else [f"y{output}" for output in range(len(target.scale))]


def predict_table(model: Model, table: np.ndarray) -> np.ndarray:
    """Predictions (rows, outputs) for a table (features, rows)."""
    widths = (max(m.networks[0].sizes) for m in model.members if isinstance(m, BaggedMember))
    step = 16 + _CELLS_RUN // max(64, *widths, 0)
    blocks = (table[:, start : start + step] for start in range(0, table.shape[1], step))
    outputs = [model.combiner([member(b) for member in model.members], b) for b in blocks]
    return model.target.decode(np.hstack(outputs)).reshape(table.shape[1], -1)


def user_cells(schema: Schema, frame: Frame) -> np.ndarray:
    """The user's cells as (rows, columns): floats if all are numbers, and otherwise objects."""
    every = np.arange(schema.n_columns)
    if frame.is_matrix:
        return frame.block(slice(None), every).T.astype(float)
    frame = frame.arranged(schema.names or list(map(str, every))) if frame.keyed else frame
    columns = [_shown(column) for _, column in frame.columns(every)]
    kind = float if all(column.dtype.kind in "biuf" for column in columns) else object
    return np.column_stack([column.astype(kind) for column in columns])


def _numbers(schema: Schema, frame: Frame) -> np.ndarray:
    """Each column's first feature, as (rows, columns)."""
    columns, features = np.unique(schema.sources, return_index=True)
    numbers = np.full(frame.shape, np.nan)
    numbers[:, columns] = schema.read(frame)[features].T
    return numbers


def _shown(column: Column) -> np.ndarray:
    if (kind := column.values.dtype.kind) not in "mM":
        return column.values
    # NumPy would turn nanoseconds into whole numbers, not into dates.
    cells, zone = column.values.astype(f"{kind}8[us]").astype(object), column.zone
    if zone:
        for row in np.flatnonzero(~np.isnat(column.values)):
            with suppress(OverflowError):  # An open end such as 9999-12-31 stays as it is.
                cells[row] = cells[row].replace(tzinfo=UTC).astimezone(zone)
    return cells


def _credit(
    values: np.ndarray, legs: Legs, starts: np.ndarray, ends: np.ndarray, weight: float
) -> None:
    """Each column earns the change at its step."""
    for row, (columns, origins), between in legs:
        first, last = starts[origins][None], np.broadcast_to(ends[row], (1, *between.shape[1:]))
        changes = np.diff(between, axis=0, prepend=first, append=last).reshape(columns.size, -1)
        for own, change in zip(values[row].T, changes.T):
            own += weight * np.bincount(columns.T.ravel(), change, len(own))


def _of_features(model: Model, table: np.ndarray, origins: np.ndarray) -> np.ndarray:
    return predict_table(model, np.take_along_axis(table, origins[model.schema.sources], axis=1))


def _of_cells(model: Model, cells: Any, origins: np.ndarray) -> np.ndarray:
    return model(take_cells(cells, origins))


def _read_columns(model: Model) -> np.ndarray:
    readers = [one for m in model.plain_members() for one in (*m.encoders, m.trend) if one]
    return np.unique(model.schema.sources[np.concatenate([one.columns for one in readers])])
