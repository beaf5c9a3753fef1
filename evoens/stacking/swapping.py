"""What a fold's model answers when one column of each row is swapped for the row before's.

Each row is asked for one output only, so that one pass backwards serves all outputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evoens.data.containers import take_rows
from evoens.data.mixing import take_cells
from evoens.model.embedding import Embedding
from evoens.model.external import ExternalModel
from evoens.model.member import BaggedMember
from evoens.nn.activations import activate
from evoens.nn.network import forward
from evoens.preprocessing.encodings import Encoding
from evoens.stacking.cvdata import CVData

_CELLS = 2**20


class FoldModel(NamedTuple):
    """`encoding` gives a network inputs that hold nothing of a row's own target, where its encoder
    would not."""

    predict: Callable[[np.ndarray], np.ndarray]
    encoding: Encoding | None = None


class NetworkSwaps:
    """The first layer is a sum over columns, so a swap need only run the layers above it."""

    def __init__(self, data: CVData, model: FoldModel, rows: np.ndarray, asked: np.ndarray) -> None:
        member = model.predict
        assert isinstance(member, BaggedMember)
        sample, encoder, sources = data.sample, member.encoder, data.sample.schema.sources
        table, network = sample.table[:, rows], member.networks[0]
        inputs = encoder(table).astype(np.float32, order="C")
        if model.encoding:  # Positions count from the end, since the member may have more ramps.
            for position, values in model.encoding.held_out.items():
                inputs[position - len(model.encoding.encoder.columns)] = values[rows]
        width = encoder.vectors.shape[1] if isinstance(encoder, Embedding) else 1
        self._owners = np.repeat(sources[encoder.columns], width)
        self._n_columns, self._asked = sample.schema.n_columns, (asked, np.arange(len(rows)))
        self._hidden, self._link = network.hidden, member.link
        self._layers = [layer.astype(np.float32) for layer in network.layers]
        self._sums, self._moves = forward((), self._layers[:1], inputs), _swap(inputs)
        self._outputs = self._above(self._sums)
        self._lines, self._line = np.zeros((self._n_columns, len(rows)), np.float32), np.zeros(1)
        if (trend := member.trend) is not None:
            lines = trend(table).reshape(len(trend.columns), -1, len(rows))
            self._lines = self._by_column(sources[trend.columns], _swap(lines)[:, *self._asked])
            self._line = lines.sum(axis=0)[self._asked]
        self.unswapped = self._outputs[self._asked] + self._line

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        answers = self.unswapped + self._lines[columns]
        for answer, column in zip(answers, columns):
            if len(own := np.flatnonzero(self._owners == column)):
                sums = self._sums + self._layers[0][:, own] @ self._moves[own]
                answer += (self._above(sums) - self._outputs)[self._asked]
        return answers

    def estimated(self) -> np.ndarray:
        """The same for all columns, to first order in the inputs."""
        sums, gains = self._sums, []
        for names, layer in zip(self._hidden, self._layers[1:]):
            values = activate(sums, names)
            gains.append((activate(sums + 0.01, names) - values) / 0.01)
            sums = forward((), [layer], values)
        own, slopes = self._outputs[self._asked], np.zeros(sums.shape, np.float32)
        slopes[self._asked] = 1.0
        if self._link.name == "softmax":
            slopes = own * (slopes - self._outputs)
        elif self._link.name == "log":
            slopes *= self._outputs - self._link.zero[:, None]
        for layer, gain in zip(self._layers[:0:-1], gains[::-1]):
            slopes = layer[:, :-1].T @ slopes * gain
        changed = own + self._by_column(
            self._owners, self._layers[0][:, :-1].T @ slopes * self._moves
        )
        if self._link.name != "identity":  # A straight line would leave the link's range.
            changed = changed.clip(self._outputs.min(), self._outputs.max())
        return changed + self._line.astype(np.float32) + self._lines

    def _above(self, sums: np.ndarray) -> np.ndarray:
        if self._hidden:
            sums = forward(self._hidden[1:], self._layers[1:], activate(sums, self._hidden[0]))
        return self._link(sums)

    def _by_column(self, owners: np.ndarray, parts: np.ndarray) -> np.ndarray:
        ones, shape = np.ones(len(owners), np.float32), (self._n_columns, len(owners))
        return csr_array((ones, (owners, np.arange(len(owners)))), shape) @ parts


class OpaqueSwaps:
    """A model that is code predicts every swap."""

    def __init__(self, data: CVData, model: FoldModel, rows: np.ndarray, asked: np.ndarray) -> None:
        schema, n_rows = data.sample.schema, len(rows)
        columns, external = np.arange(schema.n_columns), isinstance(model.predict, ExternalModel)
        cells = _given_rows(data, rows) if external else data.sample.table[:, rows]
        swapped, answers = np.arange(-1, schema.n_columns), []  # The first swaps nothing.
        for some in np.array_split(
            swapped, min(1 + len(swapped) ** 2 * n_rows // _CELLS, len(swapped))
        ):
            origins = (np.arange(n_rows) - (columns[:, None] == some)[..., None]) % n_rows
            origins = origins.reshape(schema.n_columns, -1)
            outputs = model.predict(
                take_cells(cells, origins)
                if external
                else np.take_along_axis(cells, origins[schema.sources], axis=1)
            )
            answers.append(outputs[np.tile(asked, len(some)), np.arange(origins.shape[1])])
        both = np.concatenate(answers).reshape(-1, n_rows)
        self.unswapped, self._answers = both[0], both[1:]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        return self._answers[columns]

    def estimated(self) -> np.ndarray:
        """The same for all columns."""
        return self._answers.copy()


def _given_rows(data: CVData, rows: np.ndarray) -> np.ndarray:
    assert data.given is not None and data.positions is not None
    kept, origins = np.flatnonzero(data.positions >= 0), np.empty(len(data.sample), np.intp)
    origins[data.positions[kept]] = kept
    return take_rows(data.given.X, origins[rows])


def _swap(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1, axis=-1) - values
