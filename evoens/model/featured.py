"""Evolved features as plain data, and the member that reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evoens.data.plain import PlainData
from evoens.model.interface import BaseMember, Operation
from evoens.model.member import BaggedMember
from evoens.operations.interpreter import Interpreter, split_missing
from evoens.operations.values import Table, Value, concatenate, labelled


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
        [both], count = self._interpreter(*split_missing(table)), len(self.texts)
        return np.concatenate([table, np.where(both[count:] > 0, np.nan, both[:count])])

    def operations(self, table: Table) -> Table:
        """The same, as operations."""
        both, count = labelled(Operation.replayed(self.steps, table), "evolved"), len(self.texts)
        return Table(*map(concatenate, zip(table, (both[:count], both[count:]))))

    @cached_property
    def _interpreter(self) -> Interpreter:
        table = Table.inputs(self.n_features)
        return Interpreter(table, [Operation.replayed(self.steps, table)])


@dataclass(frozen=True, eq=False)
class FeaturedMember(BaseMember):
    """`networks` that read the table with the `evolved` features after its own."""

    evolved: EvolvedFeatures
    networks: BaggedMember
    name: str = "network"
    loss: float = float("nan")

    @property
    def n_weights(self) -> int:
        return self.networks.n_weights

    @property
    def description(self) -> str:
        return f"{self.networks.description}, with features"

    @property
    def features(self) -> np.ndarray:
        own = self.networks.features
        return np.union1d(own[own < self.evolved.n_features], self.evolved.columns)

    @classmethod
    def mean_of(
        cls, members: Sequence["FeaturedMember"], n_features: int, name: str, loss: float
    ) -> "FeaturedMember":
        networks = BaggedMember.mean_of([one.networks for one in members], n_features, name, loss)
        return cls(members[0].evolved, networks, name, loss)

    @classmethod
    def together(
        cls, members: Sequence["FeaturedMember"]
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        """The members of one model have the same features."""
        stack, evolved = (
            BaggedMember.together([one.networks for one in members]),
            members[0].evolved,
        )
        return lambda table: stack(evolved(table))

    def pruned(self) -> "FeaturedMember":
        return replace(self, networks=self.networks.pruned())

    def operations(self, table: Table) -> Value:
        return self.networks.operations(self.evolved.operations(table))

    def outputs(self, table: np.ndarray) -> np.ndarray:
        return self.networks.outputs(self.evolved(table))


def as_networks(member: BaseMember) -> BaggedMember:
    """The member, for what only networks have, such as layers."""
    if isinstance(member, FeaturedMember):
        return member.networks
    if not isinstance(member, BaggedMember):
        raise ValueError(f"The member {member.name!r} is {member.description}, and not a network.")
    return member
