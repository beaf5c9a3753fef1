"""What a fold's model answers when one column of each row is swapped for the row before's.

Each row is asked for one output only, so that one pass backwards serves all outputs.
"""

import numpy as np

from evoens.data.mixing import take_cells
from evoens.model.interface import BaseMember
from evoens.operations.functions import scatter
from evoens.runtime.blocks import CACHE_CELLS, blocks
from evoens.stacking.cvdata import CVData


class LayerSwaps:
    """For a plain member: a swap changes one term of its first layer."""

    def __init__(
        self, data: CVData, member: BaseMember, rows: np.ndarray, asked: np.ndarray
    ) -> None:
        self._data, self._asked = data, asked
        self._table = data.sample.table[:, rows]
        self._layer = layer = member.first_layer(len(self._table))
        inputs = layer.inputs(self._table)
        self._sums, self._moves = layer.sums(inputs), [_previous(own) - own for own in inputs]
        self._outputs = layer.outputs(self._sums)
        self.unswapped = self._outputs[asked, np.arange(len(rows))]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        layer, sources, n_rows = self._layer, self._data.sample.schema.sources, len(self._asked)
        answers = np.tile(self.unswapped, (len(columns), 1))
        read = np.flatnonzero(np.isin(columns, sources[layer.features]))
        for block in blocks(len(read), layer.width * n_rows, CACHE_CELLS) if len(read) else ():
            batch = read[block]
            swapped = []
            for matrix, owners, sums, moves in zip(
                layer.matrices, layer.owners, self._sums, self._moves
            ):
                inputs = (np.flatnonzero(sources[owners] == column) for column in columns[batch])
                swapped.append(
                    np.hstack([sums + np.dot(matrix[:, own], moves[own]) for own in inputs])
                )
            outputs = layer.outputs(swapped).reshape(-1, len(batch), n_rows)
            answers[batch] = outputs[self._asked, :, np.arange(n_rows)].T
        return answers

    def estimated(self) -> np.ndarray:
        """The same for all columns, to first order."""
        schema = self._data.sample.schema
        seed = np.arange(len(self._outputs))[:, None] == self._asked
        slopes = self._layer.slopes(self._table, _previous(self._table), seed)
        answers = self.unswapped + scatter(slopes, schema.sources, schema.n_columns)
        if self._data.loss.link.name == "identity":
            return answers
        return answers.clip(
            self._outputs.min(), self._outputs.max()
        )  # A line leaves a link's range.


class OpaqueSwaps:
    """A member that is code predicts every swap."""

    def __init__(
        self, data: CVData, member: BaseMember, rows: np.ndarray, asked: np.ndarray
    ) -> None:
        schema, n_rows = data.sample.schema, len(rows)
        cells = data.given_rows(rows) if member.is_external else data.sample.table[:, rows]
        columns = np.arange(schema.n_columns)
        swapped, answers = np.append(-1, columns), []  # The first swaps nothing.
        for block in blocks(len(swapped), len(swapped) * n_rows):
            batch = swapped[block]
            origins = (np.arange(n_rows) - (columns[:, None] == batch)[..., None]) % n_rows
            origins = origins.reshape(schema.n_columns, -1)
            if member.is_external:
                outputs = member.outputs(take_cells(cells, origins))
            else:
                outputs = member.outputs(np.take_along_axis(cells, origins[schema.sources], axis=1))
            answers.append(outputs[np.tile(asked, len(batch)), np.arange(origins.shape[1])])
        both = np.concatenate(answers).reshape(-1, n_rows)
        self.unswapped, self._answers = both[0], both[1:]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        return self._answers[columns]

    def estimated(self) -> np.ndarray:
        """The same for all columns."""
        return self._answers.copy()


def _previous(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1, axis=-1)
