"""The usual member of an ensemble: the mean of several networks, typically one for each fold.

An *encoder* turns the table into a network's inputs: an `Encoder` gives scaled numbers, and an
`Embedding` a learned vector for each feature. `columns` lists the features that either reads. A
network's layer is (units, inputs + 1), with the bias last, and its `sizes` are the widths from the
inputs to the outputs. `outputs` computes on arrays, and `operations` records the same on a symbolic
`Table`, where `labelled` names a variable for exports.
"""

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
class BaggedMember(BaseMember):
    """The mean of link(network(encoder(table))) over the `networks`, plus an additive `trend`.

    All networks have one shape. They share one `Encoder`, or each network has an `Embedding`. The
    `evolved` features are appended to the table before encoding. `note` says how the member was
    trained, for summaries, and `loss` is the out-of-fold loss, or NaN.
    """

    encoders: tuple[Encoder | Embedding, ...]
    networks: tuple[Network, ...]
    link: Link
    trend: Embedding | None = None
    name: str = "network"
    note: str = ""
    loss: float = float("nan")
    evolved: "EvolvedFeatures | None" = None

    many_rows = 1024
    """From this many rows on, networks with embeddings run compiled. Fewer do not repay Numba."""

    @property
    def encoder(self) -> Encoder | Embedding:
        """The first network's encoder."""
        return self.encoders[0]

    @property
    def n_weights(self) -> int:
        """The number of weights, biases and embedding entries of all networks."""
        tables = sum(e.vectors.size for e in self.encoders if isinstance(e, Embedding))
        return tables + len(self.networks) * count_weights(self.networks[0].sizes)

    @property
    def description(self) -> str:
        """The number and the shape of the networks, for summaries."""
        network = self.networks[0]
        shape = f"[{network.sizes[0]} inputs > {describe(network.hidden)}] {self.note}"
        suffix = ", with features" if self.evolved else ""
        return describe_copies(len(self.networks), shape.strip()) + suffix

    @property
    def features(self) -> np.ndarray:
        """The features that the member reads, with the sources of evolved ones in their place."""
        transforms = (*self.encoders, self.trend) if self.trend else self.encoders
        read = np.unique(np.concatenate([transform.columns for transform in transforms]))
        if self.evolved:
            return np.union1d(read[read < self.evolved.n_features], self.evolved.columns)
        return read

    @classmethod
    def mean_of(
        cls, members: Sequence["BaggedMember"], n_features: int, name: str, loss: float
    ) -> "BaggedMember":
        """Join one-network `members`, one from each fold. Only other classes need `n_features`."""
        first = members[0]
        shared = isinstance(first.encoder, Encoder)
        encoders = (first.encoder,) if shared else tuple(member.encoder for member in members)
        networks = tuple(member.networks[0] for member in members)
        return replace(first, encoders=encoders, networks=networks, name=name, loss=loss)

    def pruned(self) -> "BaggedMember":
        """Return an equivalent member without the inputs whose weights are 0 in every network."""
        if not isinstance(self.encoder, Encoder):
            return self
        is_used = np.any([network.layers[0].any(axis=0) for network in self.networks], axis=0)
        is_used[-1] = True  # The last column holds the biases.
        networks = []
        for network in self.networks:
            first, *later = network.layers
            networks.append(replace(network, layers=(first.compress(is_used, axis=1), *later)))
        encoder = self.encoder.select_inputs(np.flatnonzero(is_used[:-1]))
        return replace(self, encoders=(encoder,), networks=tuple(networks))

    def operations(self, table: Table) -> Value:
        return self._run_networks(table)[0]

    def outputs(self, table: np.ndarray) -> np.ndarray:
        return self._run_networks(table)[0]

    def with_variance(self, table: Any) -> tuple[Any, Any]:
        outputs, mean, each = self._run_networks(table)
        if self.link.name == "log":
            each = map(self.link, each)
        # Other scores count without their limits, at which all networks would seem to agree.
        return outputs, sum((one - mean) ** 2 for one in each) / len(self.networks)

    def _run_networks(self, table: Any) -> tuple[Any, Any, Any]:
        """The member's outputs, the same without the trend, and each network's scores."""
        table = self.evolved(table) if self.evolved else table
        scores: Any
        if isinstance(table, Table):
            inputs = [labelled(encoder.operations(table), "inputs") for encoder in self.encoders]
            scores = [labelled(net(x), "scores") for net, x in zip(self.networks, cycle(inputs))]
            first, *others = map(self.link, scores)
            mean = sum(others, first) / len(scores)
        else:
            scores = self.scores(table)
            mean = self.link(scores).sum(axis=0) / len(scores)
        if self.trend is None:
            return mean, mean, scores
        return mean + labelled(self.trend.summed(table), "trend"), mean, scores

    def scores(self, table: np.ndarray) -> np.ndarray:
        """Run all networks on the table, and return the scores as (networks, outputs, rows)."""
        n_rows, first, n_encoders = table.shape[1], self.networks[0], len(self.encoders)
        if n_rows >= self.many_rows and isinstance(self.encoder, Embedding) and self._packed:
            return np.stack([network(table) for network in self._packed])
        # Otherwise run all networks at once in NumPy, on blocks of rows that fit in the cache. The
        # inputs are (encoders, inputs, rows), and those of a shared encoder are broadcast.
        encode, scores = self.encoder if n_encoders == 1 else self._all_embeddings, []
        for rows in blocks(n_rows, 2 * len(self.networks) * max(first.sizes), CACHE_CELLS):
            inputs = encode(table[:, rows])
            inputs = inputs.reshape(n_encoders, len(inputs) // n_encoders, inputs.shape[1])
            scores.append(forward(first.hidden, self._stacked, inputs))
        return np.concatenate(scores, axis=2)

    @cached_property
    def _all_embeddings(self) -> Embedding:
        """One embedding that gives the inputs of all networks, one network after another."""
        return Embedding.join([e for e in self.encoders if isinstance(e, Embedding)])

    @cached_property
    def _packed(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        """The networks as compiled functions of a table; empty if the kernels cannot run them."""
        from evoens.nn.wide_layers import PackedNetwork, can_pack

        pairs: Any = zip(self.encoders, self.networks)
        parts = [(e.columns, e.starts, e.knots, e.vectors, network) for e, network in pairs]
        supported = len(parts) == len(self.networks) and all(can_pack(*part) for part in parts)
        return [PackedNetwork(*part) for part in parts] if supported else []

    @cached_property
    def _stacked(self) -> list[list[np.ndarray]]:
        """Each layer's weights and biases, stacked over the networks to run them in one product."""
        layers = map(np.array, zip(*(network.layers for network in self.networks)))
        return [[part.astype(float) for part in weights_and_biases(layer)] for layer in layers]


@dataclass(frozen=True, eq=False)
class EvolvedFeatures(PlainData):
    """Extra features that genetic programming built from the `columns` of a table of `n_features`.

    `steps` are the operations that compute the features. The last step gives all their values,
    followed by all their flags for missing values. For each feature, `texts` has the formula,
    `gains` the R² on held-out residuals, and `n_levels` the number of levels (0 for a number).
    """

    steps: tuple[Operation, ...]
    n_features: int
    columns: np.ndarray
    texts: tuple[str, ...]
    gains: tuple[float, ...]
    n_levels: tuple[int, ...]

    def __call__(self, table: Any) -> Any:
        """Append the evolved features to an array (features, rows), or to a symbolic `Table`."""
        result, count = labelled(self._lowered(table), "evolved"), len(self.texts)
        values, missing = result[:count], result[count:]
        if isinstance(table, Table):
            return Table(concatenate([table.cells, values]), concatenate([table.missing, missing]))
        return np.concatenate([table, np.where(missing > 0, np.nan, values)])

    @cached_property
    def _lowered(self) -> LoweredMember:
        return LoweredMember(self.steps, self.n_features, "evolved features")


def as_networks(member: BaseMember) -> BaggedMember:
    """Return `member` as a `BaggedMember`, or raise a ValueError if it has no networks."""
    if not isinstance(member, BaggedMember):
        raise ValueError(f"The member {member.name!r} is {member.description}, and not a network.")
    return member
