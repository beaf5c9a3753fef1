"""Each column's contribution to each row's prediction: Shapley values, by sampled permutations.

A permutation and its reverse are exact where no more than two columns interact. Every background
row has its own, so the errors of higher interactions cancel in the mean.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from evoens.data.background import as_cells, background_size
from evoens.data.cells import Column
from evoens.data.frames import Frame, take_rows
from evoens.data.schema import Schema
from evoens.data.targets import Classes
from evoens.model.external import concat_rows, take_cells
from evoens.model.first_layer import FirstLayer
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.runtime.blocks import CACHE_CELLS, blocks

_CLASS_PAIRS = 4  # Probabilities saturate, and so make any columns interact.


class Permutations(NamedTuple):
    """Each one's order of the `columns`, as (permutations, steps), and its background row."""

    columns: np.ndarray
    origins: np.ndarray

    @classmethod
    def drawn(cls, columns: np.ndarray, n_background: int, n_pairs: int) -> "Permutations":
        """For each background row, `n_pairs` permutations and their reverses.

        They are evenly spaced rotations of one order. Three columns that interact get their due
        if each is the middle one equally often, and rotations come close to that.
        """
        rng, length = np.random.default_rng(0), len(columns)
        orders = [rng.permutation(columns) for _ in range(n_background)]
        onward = np.array(
            [np.roll(order, k * length // n_pairs) for order in orders for k in range(n_pairs)]
        )
        both = np.stack([onward, onward[:, ::-1]], axis=1).reshape(-1, length)
        return cls(both, np.arange(len(both)) // (2 * n_pairs))

    def batches(self, cells_each: int) -> list["Permutations"]:
        """The permutations in batches that fit into memory, if each takes that many cells."""
        parts = blocks(len(self.origins), cells_each)
        return [Permutations(self.columns[part], self.origins[part]) for part in parts]


class Path(NamedTuple):
    """For one explained `row` and a batch of permutations, the `predictions` between the background
    and that row, as (steps - 1, permutations, outputs)."""

    row: int
    permutations: Permutations
    predictions: np.ndarray


def by_cells(
    predict: Callable[[np.ndarray], np.ndarray],
    n_rows: int,
    n_columns: int,
    permutations: Permutations,
) -> Iterator[Path]:
    """For any model. `predict` is told which row each cell comes from, as (columns, points): one
    of the explained rows or, numbered after them, of the background."""
    steps = np.arange(n_columns - 1)[:, None]
    pieces = [steps[part] for part in blocks(len(steps), n_columns)]
    for batch in permutations.batches(n_columns**2):
        places = batch.columns.argsort(axis=1).T[:, None]
        for row in range(n_rows):
            origins = (np.where(places <= piece, row, n_rows + batch.origins) for piece in pieces)
            points = np.concatenate([predict(own.reshape(n_columns, -1)) for own in origins])
            yield Path(row, batch, points.reshape(len(steps), len(batch.origins), -1))


def by_terms(
    model: Model, table: np.ndarray, background: np.ndarray, permutations: Permutations
) -> Iterator[Path]:
    """For a mix of members that have operations: a step changes one term of their first layers."""
    layers, widest = model.first_layers, max(layer.width for layer in model.first_layers)
    explained = [_terms(layer, model, table) for layer in layers]
    for batch in permutations.batches(permutations.columns.shape[1] * widest):
        origins, which = np.unique(batch.origins, return_inverse=True)
        order = batch.columns.T
        # After each step, the columns that are still to come have their background's terms.
        to_come = [
            _running_sum(_terms(layer, model, background[:, origins])[which, order[:0:-1]])[::-1]
            for layer in layers
        ]
        for row in range(table.shape[1]):
            outputs = [
                _outputs(layer, _running_sum(terms[row].take(order[:-1], axis=0)) + rest)
                for layer, terms, rest in zip(layers, explained, to_come)
            ]
            points = model.target.decode(model.combiner(outputs, table))
            yield Path(row, batch, points.reshape(len(order) - 1, len(which), -1))


def _terms(layer: FirstLayer, model: Model, table: np.ndarray) -> np.ndarray:
    """What each of the user's columns adds to each of the sums, as (rows, columns, sums)."""
    blocks = []
    for matrix, owners, inputs in zip(layer.matrices, layer.owners, layer.inputs(table)):
        order = np.argsort(model.schema.sources[owners], kind="stable")
        columns, starts = np.unique(model.schema.sources[owners[order]], return_index=True)
        terms = np.zeros((table.shape[1], model.schema.n_columns, len(matrix)), matrix.dtype)
        terms[:, columns] = np.add.reduceat(inputs[order].T[..., None] * matrix.T[order], starts, 1)
        blocks.append(terms)
    return np.concatenate(blocks, axis=2)


def _outputs(layer: FirstLayer, sums: np.ndarray) -> np.ndarray:
    """A member's outputs (outputs, points) for sums (..., sums)."""
    sums, widths = sums.reshape(-1, layer.width), list(map(len, layer.matrices))
    ends = np.cumsum(widths[:-1], dtype=int)
    pieces = (sums[part].T for part in blocks(len(sums), max(widths), CACHE_CELLS))
    return np.hstack([layer.outputs(np.split(piece, ends)) for piece in pieces])


def _running_sum(terms: np.ndarray) -> np.ndarray:
    """The cumulative sum, in place. Along a first axis, NumPy's own is several times slower."""
    for before, after in pairwise(terms):
        after += before
    return terms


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
    schema, externals = model.schema, bool(model.externals)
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
        # An older file has no background, but its encoders read a missing cell as the mean.
        baseline = np.full((len(schema.levels), 1), np.nan) if own is None else own
        shown = as_cells(schema, baseline)

    predicted = model(X, owner)
    at_background = model(background, owner) if externals else _predicted(model, baseline)
    ends, starts = (own.reshape(len(own), -1) for own in (predicted, at_background))
    values = _contributions(model, frame, baseline, (X, background), starts, ends)
    n_rows, n_columns = frame.shape[0], schema.n_columns
    return Explanation(
        values.reshape(n_rows, n_columns, *predicted.shape[1:]),
        np.tile(starts.mean(axis=0), (n_rows, 1)).reshape(predicted.shape),
        user_cells(schema, frame),
        list(map(schema.column_name, range(n_columns))),
        output_names(model),
        shown,
        _numbers(schema, frame),
    )


def _contributions(
    model: Model,
    frame: Frame,
    baseline: np.ndarray,
    given: tuple[Any, Any],
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """As (rows, columns, outputs), from the predictions for the `baseline` to those for the frame.

    External estimators read both as they were `given`.
    """
    schema, n_rows, n_columns = model.schema, len(ends), model.schema.n_columns
    plain = isinstance(model.combiner, Mix) and all(member.is_plain for member in model.members)
    if plain and model.forecast:  # Later rows are no mix of the members alone.
        tables = chain([baseline], (table for _, table in model.blocks(frame)))
        plain = not any(map(model.forecast.changes, tables))
    columns, cells_of_a_row = np.arange(n_columns), 64 * n_columns
    if plain:
        features = np.concatenate([layer.features for layer in model.first_layers])
        columns = np.unique(schema.sources[features])
        cells_of_a_row = len(baseline) * max(layer.width for layer in model.first_layers)
    values = np.zeros((n_rows, n_columns, ends.shape[1]))
    if len(columns) < 2:
        values[:, columns] = (ends - starts.mean(axis=0))[:, None]
        return values

    n_pairs = background_size(n_columns) * (
        _CLASS_PAIRS if isinstance(model.target, Classes) else 1
    )
    permutations = Permutations.drawn(columns, len(starts), math.ceil(n_pairs / len(starts)))
    for block in blocks(n_rows, cells_of_a_row):
        rows, table = np.arange(n_rows)[block], schema.read(frame, block)
        if plain:
            paths = by_terms(model, table, baseline, permutations)
        elif model.externals:
            predict = partial(_of_cells, model, concat_rows(take_rows(given[0], rows), given[1]))
            paths = by_cells(predict, len(rows), n_columns, permutations)
        else:
            predict = partial(_of_features, model, np.hstack([table, baseline]))
            paths = by_cells(predict, len(rows), n_columns, permutations)
        _credit(values[block], paths, starts, ends[block])
    return values / len(permutations.origins)


def output_names(model: Model) -> list[str] | None:
    """The classes, or y0, y1, ... for a table of y; None for a vector."""
    if isinstance(target := model.target, Classes):
        return list(map(str, target.labels.tolist()))
    return None if target.flat else [f"y{output}" for output in range(len(target.scale))]


def _predicted(model: Model, table: np.ndarray) -> np.ndarray:
    """Predictions (rows, outputs) for a table (features, rows)."""
    parts = [model.outputs(table[:, rows]) for rows in blocks(table.shape[1], 64, CACHE_CELLS)]
    return model.target.decode(np.hstack(parts)).reshape(table.shape[1], -1)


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
    values: np.ndarray, paths: Iterable[Path], starts: np.ndarray, ends: np.ndarray
) -> None:
    """Each column earns the change at its step."""
    for row, (columns, origins), between in paths:
        first, last = starts[origins][None], np.broadcast_to(ends[row], (1, *between.shape[1:]))
        changes = np.diff(between, axis=0, prepend=first, append=last).reshape(columns.size, -1)
        for own, change in zip(values[row].T, changes.T):
            own += np.bincount(columns.T.ravel(), change, len(own))


def _of_features(model: Model, table: np.ndarray, origins: np.ndarray) -> np.ndarray:
    return _predicted(model, np.take_along_axis(table, origins[model.schema.sources], axis=1))


def _of_cells(model: Model, cells: Any, origins: np.ndarray) -> np.ndarray:
    return model(take_cells(cells, origins))
