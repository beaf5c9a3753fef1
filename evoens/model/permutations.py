"""A model's predictions along permutations of the columns. Each turns a background row into an
explained row, one column at a time."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evoens.model.first_layer import FirstLayer
from evoens.model.model import Model
from evoens.runtime.blocks import CACHE_CELLS, blocks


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
