"""The member that evoens trains: the mean of some networks, which may read evolved features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from evoens.data import PlainData
from evoens.losses import Link
from evoens.model.encoders import Embedding, Encoder
from evoens.model.interface import BaseMember, LoweredMember, Operation, describe_copies
from evoens.nn.network import Network, count_weights, describe, forward, weights_and_biases
from evoens.operations import Table, Value, concatenate, labelled
from evoens.runtime.blocks import CACHE_CELLS, blocks


@dataclass(frozen=True, eq=False)
class EvolvedFeatures(PlainData):
    """Further features, made of the `columns` of a table of `n_features`. The last of the `steps`
    gives their cells, and then their flags for missing values.

    Each has one of the `texts` and of the `gains`, and `n_levels`, which is 0 for a number.
    """

    steps: tuple[Operation, ...]
    n_features: int
    columns: np.ndarray
    texts: tuple[str, ...]
    gains: tuple[float, ...]
    n_levels: tuple[int, ...]

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The table (features, rows), with these features after its own."""
        both, count = self._lowered.outputs(table), len(self.texts)
        return np.concatenate([table, np.where(both[count:] > 0, np.nan, both[:count])])

    def operations(self, table: Table) -> Table:
        """The same, as operations."""
        both, count = labelled(Operation.replayed(self.steps, table), "evolved"), len(self.texts)
        return Table(*map(concatenate, zip(table, (both[:count], both[count:]))))

    @cached_property
    def _lowered(self) -> LoweredMember:
        return LoweredMember(self.steps, self.n_features, "evolved features")


@dataclass(frozen=True, eq=False)
class BaggedMember(BaseMember):
    """The mean of link(network(encoder(table))) over its networks, plus the summed `trend`.

    The networks have one shape. They share one `Encoder`, or each has an `Embedding` of its own.
    With `evolved` features, the encoders read those after the table's own. `note` says how the
    member was trained.
    """

    encoders: tuple[Encoder | Embedding, ...]
    networks: tuple[Network, ...]
    link: Link
    trend: Embedding | None = None
    name: str = "network"
    note: str = ""
    loss: float = float("nan")
    evolved: EvolvedFeatures | None = None

    many_rows = 1024
    """From so many, wide networks run as compiled code. Fewer are not worth loading Numba for."""

    @property
    def encoder(self) -> Encoder | Embedding:
        """That of its first network."""
        return self.encoders[0]

    @property
    def n_weights(self) -> int:
        """Weights and biases of all its networks, with their embeddings."""
        tables = sum(own.vectors.size for own in self.encoders if isinstance(own, Embedding))
        return tables + len(self.networks) * count_weights(self.networks[0].sizes)

    @property
    def description(self) -> str:
        """Its shape in words."""
        network = self.networks[0]
        shape = f"[{network.sizes[0]} inputs > {describe(network.hidden)}] {self.note}"
        suffix = ", with features" if self.evolved else ""
        return describe_copies(len(self.networks), shape.strip()) + suffix

    @property
    def features(self) -> np.ndarray:
        transforms = (*self.encoders, self.trend) if self.trend else self.encoders
        read = np.unique(np.concatenate([transform.columns for transform in transforms]))
        if self.evolved:
            return np.union1d(read[read < self.evolved.n_features], self.evolved.columns)
        return read

    @classmethod
    def mean_of(
        cls, members: Sequence["BaggedMember"], n_features: int, name: str, loss: float
    ) -> "BaggedMember":
        first = members[0]
        shared = isinstance(first.encoder, Encoder)
        encoders = (first.encoder,) if shared else tuple(member.encoder for member in members)
        networks = tuple(member.networks[0] for member in members)
        return replace(first, encoders=encoders, networks=networks, name=name, loss=loss)

    def pruned(self) -> "BaggedMember":
        """The same function, without the inputs that none of its networks reads."""
        if not isinstance(self.encoder, Encoder):
            return self
        read = np.any([network.layers[0].any(axis=0) for network in self.networks], axis=0)
        read[-1] = True  # The biases.
        networks = (
            replace(network, layers=(network.layers[0].compress(read, axis=1), *network.layers[1:]))
            for network in self.networks
        )
        encoder = self.encoder.keeping(np.flatnonzero(read[:-1]))
        return replace(self, encoders=(encoder,), networks=tuple(networks))

    def operations(self, table: Table) -> Value:
        table = self.evolved.operations(table) if self.evolved else table
        inputs = [labelled(encoder.operations(table), "inputs") for encoder in self.encoders]
        scores = [labelled(net(own), "scores") for net, own in zip(self.networks, cycle(inputs))]
        each = list(map(self.link, scores))
        mean: Any = sum(each[1:], each[0]) / len(each)
        if self.trend is None:
            return mean
        return mean + labelled(self.trend.summed(table), "trend")

    def outputs(self, table: np.ndarray) -> np.ndarray:
        table = self.evolved(table) if self.evolved else table
        outputs = self.link(self.scores(table)).sum(axis=0) / len(self.networks)
        return outputs if self.trend is None else outputs + self.trend.summed(table)

    def scores(self, table: np.ndarray) -> np.ndarray:
        """As (networks, outputs, rows)."""
        n_rows, (first, *_) = table.shape[1], self.networks
        if n_rows >= self.many_rows and isinstance(self.encoder, Embedding) and self._packed:
            return np.stack([network(table) for network in self._packed])
        parts = blocks(n_rows, 2 * len(self.networks) * max(first.sizes), CACHE_CELLS)
        each = [forward(first.hidden, self._stacked, self.inputs(table[:, rows])) for rows in parts]
        return np.concatenate(each, axis=2)

    def inputs(self, table: np.ndarray) -> np.ndarray:
        """As (encoders, inputs, rows)."""
        if len(self.encoders) == 1:
            return self.encoder(table)[None]
        return self._embedding(table).reshape(len(self.encoders), self.networks[0].sizes[0], -1)

    @cached_property
    def _embedding(self) -> Embedding:
        return Embedding.joined([own for own in self.encoders if isinstance(own, Embedding)])

    @cached_property
    def _packed(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        """Empty for networks that the kernels do not know."""
        from evoens.nn.wide_layers import PackedNetwork, can_pack

        encoders: Any = self.encoders
        parts = [
            (e.columns, e.starts, e.knots, e.vectors, n) for e, n in zip(encoders, self.networks)
        ]
        known = len(parts) == len(self.networks) and all(can_pack(*own) for own in parts)
        return [PackedNetwork(*own) for own in parts] if known else []

    @cached_property
    def _stacked(self) -> list[list[np.ndarray]]:
        """Each layer's weights and biases, for all its networks. Each is one block of memory."""
        layers = map(np.array, zip(*(network.layers for network in self.networks)))
        return [[part.astype(float) for part in weights_and_biases(layer)] for layer in layers]


def as_networks(member: BaseMember) -> BaggedMember:
    """The member, for what only networks have, such as layers."""
    if not isinstance(member, BaggedMember):
        raise ValueError(f"The member {member.name!r} is {member.description}, and not a network.")
    return member
