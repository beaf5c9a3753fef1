"""Each column's contribution to each row's prediction: Shapley values, by sampled permutations.

A *path* leads from a *background* row to the explained row. Each *step* switches one column to the
explained row's cell, in the order of a permutation, and credits that column with the change in the
prediction. A permutation and its reverse give exact values if at most two columns interact. Each
background row gets different permutations, so the remaining errors average out.

A column of X may give several features of a table, and `schema.sources` has each feature's column.
`model.externals` are the user's own estimators, which read X itself. `blocks(n, cells_each)` cuts
n items into slices that fit in memory. The 64s below only set the size of such slices.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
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

_CLASS_PAIRS = 4  # Classes get this many times the permutations: softmax makes columns interact.


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """`base_values` plus the sum of `values` over the columns is each row's prediction.

    `values` is (rows, columns) and `base_values` (rows,); with classes or a 2-D y, both have one
    more axis, for the `output_names`. `data` holds the explained cells, under their
    `feature_names`. `numbers` holds the cells as floats for plotting: a level's position, a time's
    seconds or hour, and NaN for a missing cell. The base value is the mean prediction for the rows
    of `background`.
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
    model: Model, X: Any, background: Any, default: np.ndarray | None, owner: str
) -> Explanation:
    """Explain X against the user's `background` rows, or else against the `default` table
    (features, rows) that the fit stored. `owner` is the estimator's name, for errors."""
    schema, externals = model.schema, bool(model.externals)
    frame = schema.frame(X, owner, externals)
    # `baseline` is the background as a table, and `cells` is the background as the user sees it.
    if background is not None:
        background_frame = schema.frame(background, owner, externals)
        baseline, cells = schema.read(background_frame), _user_cells(schema, background_frame)
        X = model.for_externals(X, frame)
        background = model.for_externals(background, background_frame)
    elif externals:
        raise ValueError(
            "Your own estimators read your own cells, of which the model keeps none: pass some "
            "rows, such as 50 of the training rows, as explain(X, background=...)."
        )
    else:
        # An old file has no background. A blank row serves, since blanks are filled with means.
        baseline = np.full((len(schema.levels), 1), np.nan) if default is None else default
        cells = as_cells(schema, baseline)

    predicted = model(X, owner)
    at_background = model(background, owner) if externals else _predict_table(model, baseline)
    # Paths run from `starts` to `ends`, which are both (rows, outputs).
    ends, starts = (array.reshape(len(array), -1) for array in (predicted, at_background))
    values = _shapley_values(model, frame, baseline, (X, background), starts, ends)
    n_rows, n_columns = frame.shape[0], schema.n_columns
    columns, first_features = np.unique(schema.sources, return_index=True)
    numbers = np.full(frame.shape, np.nan)
    numbers[:, columns] = schema.read(frame)[first_features].T
    return Explanation(
        values.reshape(n_rows, n_columns, *predicted.shape[1:]),
        np.tile(starts.mean(axis=0), (n_rows, 1)).reshape(predicted.shape),
        _user_cells(schema, frame),
        list(map(schema.column_name, range(n_columns))),
        output_names(model),
        cells,
        numbers,
    )


def _shapley_values(
    model: Model,
    frame: Frame,
    baseline: np.ndarray,
    user_tables: tuple[Any, Any],
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """Estimate the Shapley values (rows, columns, outputs) of the `frame`.

    `baseline` is the background's table (features, rows). `starts` and `ends` are the predictions
    for the background and for the frame. `user_tables` has X and the background as the user's
    estimators read them.
    """
    schema, n_rows, n_columns = model.schema, len(ends), model.schema.n_columns
    # Blanks are filled once, at both ends of the paths, and then count as those values.
    baseline = model.fill(baseline)
    # `_paths_by_terms` is quick. It needs members without the user's code, and a `Mix`, which
    # combines them without looking at the table.
    is_quick = isinstance(model.combiner, Mix) and all(
        member.has_operations for member in model.members
    )
    if is_quick and model.forecast:  # The quick paths cannot adjust rows later than training.
        tables = chain([baseline], (model.fill(table) for _, table in model.blocks(frame)))
        is_quick = not any(map(model.forecast.changes, tables))
    columns, cells_per_row = np.arange(n_columns), 64 * n_columns
    if is_quick:
        # Only the columns that some member reads are permuted. The others keep the value 0.
        features = np.concatenate([layer.features for layer in model.first_layers])
        columns = np.unique(schema.sources[features])
        cells_per_row = len(baseline) * max(layer.width for layer in model.first_layers)
    values = np.zeros((n_rows, n_columns, ends.shape[1]))
    if len(columns) < 2:  # A single column gets the whole change.
        values[:, columns] = (ends - starts.mean(axis=0))[:, None]
        return values

    # A pair is a permutation and its reverse. The pairs, of which a wide table gets fewer, are
    # shared out among the background rows. The result is the mean over all paths.
    n_pairs = background_size(n_columns)
    if isinstance(model.target, Classes):
        n_pairs *= _CLASS_PAIRS
    permutations = Permutations.draw(columns, len(starts), math.ceil(n_pairs / len(starts)))
    for block in blocks(n_rows, cells_per_row):
        rows, table = np.arange(n_rows)[block], model.fill(schema.read(frame, block))
        if is_quick:
            paths = _paths_by_terms(model, table, baseline, permutations)
        elif model.externals:
            cells = concat_rows(take_rows(user_tables[0], rows), user_tables[1])
            paths = _paths_by_predicting(model, cells, len(rows), permutations)
        else:
            cells = np.hstack([table, baseline])
            paths = _paths_by_predicting(model, cells, len(rows), permutations)
        for path in paths:
            values[rows[path.row]] += _sum_changes(path, starts, ends[rows[path.row]], n_columns)
    return values / len(permutations.origins)


class Permutations(NamedTuple):
    """Orders of the `columns`, as (permutations, steps), and in `origins` the background row at
    which each order's path starts."""

    columns: np.ndarray
    origins: np.ndarray

    @classmethod
    def draw(cls, columns: np.ndarray, n_background: int, n_pairs: int) -> "Permutations":
        """Draw `n_pairs` permutations and their reverses for each background row.

        The permutations are evenly spaced rotations of one random order. Three interacting columns
        get exact values if each is the middle one equally often, and rotations come close to that.
        """
        rng, length = np.random.default_rng(0), len(columns)
        orders = [rng.permutation(columns) for _ in range(n_background)]
        shifts = np.arange(n_pairs) * length // n_pairs
        forward = np.array([np.roll(order, shift) for order in orders for shift in shifts])
        both = np.stack([forward, forward[:, ::-1]], axis=1).reshape(-1, length)
        return cls(both, np.arange(len(both)) // (2 * n_pairs))

    def batches(self, cells_each: int) -> list["Permutations"]:
        """Split the permutations into batches that fit in memory, at `cells_each` apiece."""
        parts = blocks(len(self.origins), cells_each)
        return [Permutations(self.columns[part], self.origins[part]) for part in parts]


class Path(NamedTuple):
    """The `predictions` along the paths of a batch of permutations to one explained `row`, without
    the two ends, as (steps - 1, permutations, outputs)."""

    row: int
    permutations: Permutations
    predictions: np.ndarray


def _paths_by_predicting(
    model: Model, cells: Any, n_rows: int, permutations: Permutations
) -> Iterator[Path]:
    """Yield the paths of any model, by building and predicting the row at each step.

    `cells` has the `n_rows` explained rows and then the background rows: in the user's container
    if the model has external estimators, and otherwise as a table (features, rows).
    """
    sources, n_columns = model.schema.sources, model.schema.n_columns

    def predict(source_rows: np.ndarray) -> np.ndarray:  # Takes each cell's row in `cells`.
        if model.externals:
            return model(take_cells(cells, source_rows))
        return _predict_table(model, np.take_along_axis(cells, source_rows[sources], axis=1))

    steps = np.arange(n_columns - 1)[:, None]
    pieces = [steps[part] for part in blocks(len(steps), n_columns)]
    for batch in permutations.batches(n_columns**2):
        # The step that switches each column, as (columns, 1, permutations). For a piece of the
        # steps, `mixed` has each cell's source row, as (columns, steps, permutations): the
        # explained row once the column is switched, and the background row before.
        switch_steps = batch.columns.argsort(axis=1).T[:, None]
        for row in range(n_rows):
            mixed = (np.where(switch_steps <= p, row, n_rows + batch.origins) for p in pieces)
            points = np.concatenate([predict(rows.reshape(n_columns, -1)) for rows in mixed])
            yield Path(row, batch, points.reshape(len(steps), len(batch.origins), -1))


def _paths_by_terms(
    model: Model, table: np.ndarray, background: np.ndarray, permutations: Permutations
) -> Iterator[Path]:
    """Yield the paths of a `Mix` of members that have operations. This is the quick way: a step
    replaces one term of each sum in a member's `FirstLayer`, so only the later layers run.

    A `FirstLayer` computes `sums = matrix @ inputs` for each of its `matrices`, `width` sums in
    all. Each input depends on a single feature, its *owner*, so each column adds a term of its own.
    """
    layers, widest = model.first_layers, max(layer.width for layer in model.first_layers)
    explained = [_column_terms(layer, model, table) for layer in layers]
    for batch in permutations.batches(permutations.columns.shape[1] * widest):
        origins, origin_of_path = np.unique(batch.origins, return_inverse=True)
        order = batch.columns.T  # (steps, permutations)
        # After each step, the columns that are not yet switched add the background row's terms.
        # Summing from the last step backwards gives them as (steps - 1, permutations, sums).
        at_start = (_column_terms(layer, model, background[:, origins]) for layer in layers)
        to_come = [_running_sum(terms[origin_of_path, order[:0:-1]])[::-1] for terms in at_start]
        for row in range(table.shape[1]):
            # The columns that are switched add the explained row's terms.
            outputs = [
                _outputs_from_sums(layer, _running_sum(terms[row].take(order[:-1], axis=0)) + rest)
                for layer, terms, rest in zip(layers, explained, to_come)
            ]
            points = model.target.decode(model.combiner(outputs, table))
            yield Path(row, batch, points.reshape(len(order) - 1, len(origin_of_path), -1))


def _column_terms(layer: FirstLayer, model: Model, table: np.ndarray) -> np.ndarray:
    """Compute what each column of X adds to each of the layer's sums, as (rows, columns, sums)."""
    parts = []
    for matrix, owners, inputs in zip(layer.matrices, layer.owners, layer.inputs(table)):
        # Sort the inputs by their column, so that `reduceat` can sum each column's run of inputs.
        order = np.argsort(model.schema.sources[owners], kind="stable")
        columns, starts = np.unique(model.schema.sources[owners[order]], return_index=True)
        terms = np.zeros((table.shape[1], model.schema.n_columns, len(matrix)), matrix.dtype)
        terms[:, columns] = np.add.reduceat(inputs[order].T[..., None] * matrix.T[order], starts, 1)
        parts.append(terms)
    return np.concatenate(parts, axis=2)


def _outputs_from_sums(layer: FirstLayer, sums: np.ndarray) -> np.ndarray:
    """Compute a member's outputs (outputs, points) from its first layer's sums (..., sums)."""
    sums, widths = sums.reshape(-1, layer.width), list(map(len, layer.matrices))
    # `layer.outputs` takes one array (sums, points) for each matrix, so the sums are split there.
    ends = np.cumsum(widths[:-1], dtype=int)
    pieces = (sums[part].T for part in blocks(len(sums), max(widths), CACHE_CELLS))
    return np.hstack([layer.outputs(np.split(piece, ends)) for piece in pieces])


def _running_sum(terms: np.ndarray) -> np.ndarray:
    """Accumulate along the first axis, in place. `np.cumsum` is several times slower there."""
    for before, after in pairwise(terms):
        after += before
    return terms


def _sum_changes(path: Path, starts: np.ndarray, end: np.ndarray, n_columns: int) -> np.ndarray:
    """Credit each step's change in the prediction to the column that the step switched, and
    return the sums as (columns, outputs). `starts` and `end` are the predictions at both ends."""
    (columns, origins), between = path.permutations, path.predictions
    first, last = starts[origins][None], np.broadcast_to(end, (1, *between.shape[1:]))
    changes = np.diff(between, axis=0, prepend=first, append=last).reshape(columns.size, -1)
    return np.transpose([np.bincount(columns.T.ravel(), change, n_columns) for change in changes.T])


def _predict_table(model: Model, table: np.ndarray) -> np.ndarray:
    """Predict a table (features, rows) in blocks of about 1,000 rows. Returns (rows, outputs)."""
    parts = [model.outputs(table[:, rows]) for rows in blocks(table.shape[1], 64, CACHE_CELLS)]
    return model.target.decode(np.hstack(parts)).reshape(table.shape[1], -1)


def output_names(model: Model) -> list[str] | None:
    """Return the class labels, or y0, y1, ... for a 2-D y; None for a 1-D y."""
    if isinstance(target := model.target, Classes):
        return list(map(str, target.labels.tolist()))
    return None if target.flat else [f"y{output}" for output in range(len(target.scale))]


def _user_cells(schema: Schema, frame: Frame) -> np.ndarray:
    """Return the cells as (rows, columns): floats if all are numbers, and otherwise objects."""
    every = np.arange(schema.n_columns)
    if frame.is_matrix:
        return frame.block(slice(None), every).T.astype(float)
    # A keyed frame came from dicts, whose keys must be put into the order of the columns.
    frame = frame.arranged(schema.names or list(map(str, every))) if frame.keyed else frame
    columns = [_display_cells(column) for _, column in frame.columns(every)]
    kind = float if all(column.dtype.kind in "biuf" for column in columns) else object
    return np.column_stack([column.astype(kind) for column in columns])


def _display_cells(column: Column) -> np.ndarray:
    """Return the column's cells, with dates and durations as Python objects."""
    if (kind := column.values.dtype.kind) not in "mM":
        return column.values
    # NumPy would turn nanoseconds into whole numbers, not into dates.
    cells, zone = column.values.astype(f"{kind}8[us]").astype(object), column.zone
    if zone:
        for row in np.flatnonzero(~np.isnat(column.values)):
            with suppress(OverflowError):  # An open end such as 9999-12-31 stays as it is.
                cells[row] = cells[row].replace(tzinfo=UTC).astimezone(zone)
    return cells
