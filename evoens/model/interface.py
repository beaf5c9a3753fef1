"""The one interface of an ensemble's members, and the form in which any member can be saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from evoens.data import PlainData
from evoens.model.first_layer import FirstLayer
from evoens.model.interpreter import Interpreter, split_missing
from evoens.operations import Table, Value, constant, in_order


class BaseMember(PlainData):
    """A function from a table (features, rows) to outputs (outputs, rows).

    A subclass need only write `operations`. Predictions, slopes, importances, explanations, model
    files and exports all follow from it. `loss` is its out-of-fold loss, where one was measured.
    """

    name: str = "member"
    loss: float = float("nan")
    levels_off: ClassVar[bool] = True
    """Whether it may be flat beyond a column's training values, as networks are."""

    @property
    def is_plain(self) -> bool:
        """Whether it has operations. Any other member is code, and can only predict and pickle."""
        return True

    @property
    def is_external(self) -> bool:
        """Whether it reads the user's own table in place of ours."""
        return False

    @property
    def description(self) -> str:
        """What it is, in words."""
        return type(self).__name__

    @property
    def n_weights(self) -> int:
        """The numbers that it has learned."""
        return 0

    @property
    def features(self) -> np.ndarray | None:
        """Those that it reads; None if that is not known."""
        return None

    def operations(self, table: Table) -> Value:
        """Its outputs, as operations on the table."""
        raise NotImplementedError

    def outputs(self, table: np.ndarray) -> np.ndarray:
        """For a table that has NaN for a missing cell."""
        if len(table) not in self._as_lowered:
            self._as_lowered[len(table)] = LoweredMember.of([self], len(table))
        return self._as_lowered[len(table)].outputs(table)

    def first_layer(self, n_features: int) -> FirstLayer:
        """Its operations on a table of that many features, cut where they first mix them."""
        if n_features not in self._first_layers:
            self._first_layers[n_features] = FirstLayer(self.lowered, n_features)
        return self._first_layers[n_features]

    def __call__(self, table: Any) -> Any:
        """The member's outputs for an array, or its operations for a `Table`."""
        return self.lowered(table) if isinstance(table, Table) else self.outputs(table)

    def lowered(self, table: Table) -> Value:
        """Its `operations`, which have the table's rows even if they give a constant."""
        outputs = constant(self.operations(table))
        if set(table).isdisjoint(in_order([outputs])):
            return outputs + 0.0 * table.missing[0]
        return outputs

    def pruned(self) -> Self:
        """The same function, without what it does not use."""
        return self

    @classmethod
    def mean_of(
        cls, members: Sequence[Any], n_features: int, name: str, loss: float
    ) -> "BaseMember":
        """Members of this class, each from another fold, as one that can be saved."""
        return replace(LoweredMember.of(members, n_features), name=name, loss=loss)

    @cached_property
    def _as_lowered(self) -> dict[int, "LoweredMember"]:
        return {}

    @cached_property
    def _first_layers(self) -> dict[int, FirstLayer]:
        return {}


@dataclass(frozen=True, eq=False)
class Operation:
    """A `Value` whose operands are positions: the table's two inputs, then earlier operations."""

    operation: str
    width: int
    operands: tuple[int, ...]
    constants: tuple[np.ndarray, ...]

    @classmethod
    def listed(cls, output: Value, table: Table) -> tuple["Operation", ...]:
        """The steps from the table to the output, which is the last."""
        # The concatenation makes the output a step of its own, even where it is an input.
        values = in_order([Value("concatenate", output.width, (output,))], table)
        positions = {value: position for position, value in enumerate([*table, *values])}
        return tuple(
            cls(v.operation, v.width, tuple(positions[o] for o in v.operands), v.constants)
            for v in values
        )

    @staticmethod
    def replayed(steps: Sequence["Operation"], table: Table) -> Value:
        """The output of such steps, on another table."""
        values = list(table)
        for step in steps:
            operands = tuple(values[position] for position in step.operands)
            values.append(Value(step.operation, int(step.width), operands, step.constants))
        return values[-1]


@dataclass(frozen=True, eq=False)
class LoweredMember(BaseMember):
    """Any member as its list of operations, of which the last gives the outputs.

    A model file holds this, so it opens without the member's own class.
    """

    steps: tuple[Operation, ...]
    n_features: int
    note: str
    name: str = "member"
    loss: float = float("nan")

    @classmethod
    def of(cls, members: Sequence[BaseMember], n_features: int) -> "LoweredMember":
        """The mean of the members."""
        table = Table.inputs(n_features)
        first, *rest = (member.lowered(table) for member in members)
        steps = Operation.listed(sum(rest, first) / len(members), table)
        return cls(steps, n_features, describe_copies(len(members), members[0].description))

    @property
    def description(self) -> str:
        return self.note

    @property
    def n_weights(self) -> int:
        constants = (array for step in self.steps for array in step.constants)
        return sum(array.size for array in constants if array.dtype.kind == "f")

    @property
    def features(self) -> np.ndarray:
        return self.first_layer(self.n_features).features

    def operations(self, table: Table) -> Value:
        return Operation.replayed(self.steps, table)

    def outputs(self, table: np.ndarray) -> np.ndarray:
        return self._interpreter(*split_missing(table))[0]

    @cached_property
    def _interpreter(self) -> Interpreter:
        table = Table.inputs(self.n_features)
        return Interpreter(table, [self.operations(table)])


def describe_copies(count: int, description: str) -> str:
    """The description of the mean of that many models."""
    return f"{count} x {description}" if count > 1 else description
