"""The base class of an ensemble's members, and the form in which any member can be saved.

A *member* is one fitted predictor of an ensemble. To *lower* a member is to record its computation
as a list of elementary operations (see `evoens.operations`), which is plain data.

A `Value` is a symbolic array (width, rows): NumPy code that is applied to it is recorded as a
graph, and an `Interpreter` runs that graph on arrays. A `Table` is a pair of values, the `cells`
and the flags for `missing` cells. `in_order` lists the values that a result needs, operands first.
"""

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
    files and exports all follow from that method. `loss` is the out-of-fold loss, or NaN.
    """

    name: str = "member"
    loss: float = float("nan")
    levels_off: ClassVar[bool] = True
    """Whether the outputs may be flat beyond a column's training range, as a network's are. If so,
    the derivative at the top of that range is taken from the left."""
    has_operations: ClassVar[bool] = True
    """Whether the member has `operations`. Without operations, it can only predict and pickle."""

    @property
    def is_external(self) -> bool:
        """Whether the member wraps a user's estimator, which reads X instead of the table."""
        return False

    @property
    def description(self) -> str:
        """A few words on the member, for summaries."""
        return type(self).__name__

    @property
    def n_weights(self) -> int:
        """The number of fitted parameters."""
        return 0

    @property
    def features(self) -> np.ndarray | None:
        """The positions of the features that the member reads; None if they are unknown."""
        return None

    def operations(self, table: Table) -> Value:
        """Compute the outputs from a symbolic table, in NumPy's notation."""
        raise NotImplementedError

    def outputs(self, table: np.ndarray) -> np.ndarray:
        """Compute the outputs for an array (features, rows) that has NaN for a missing cell."""
        if len(table) not in self._lowered_by_width:
            self._lowered_by_width[len(table)] = LoweredMember.of([self], len(table))
        return self._lowered_by_width[len(table)].outputs(table)

    def with_variance(self, table: Any) -> tuple[Any, Any]:
        """Compute the outputs, and their variance among any networks that the member averages."""
        return self(table), 0.0

    def first_layer(self, n_features: int) -> FirstLayer:
        """Split the member's operations at the point where features are first mixed."""
        return FirstLayer(self.record, n_features)

    def __call__(self, table: Any) -> Any:
        """Compute the outputs for an array, or record the operations for a symbolic `Table`."""
        return self.record(table) if isinstance(table, Table) else self.outputs(table)

    def record(self, table: Table) -> Value:
        """Call `operations`, and broadcast a constant result to the table's rows."""
        # `constant` wraps a plain number as a value, and leaves a value as it is.
        outputs = constant(self.operations(table))
        is_constant = set(table).isdisjoint(in_order([outputs]))
        return outputs + 0.0 * table.missing[0] if is_constant else outputs

    def pruned(self) -> Self:
        """Return an equivalent member without unused inputs."""
        return self

    @classmethod
    def mean_of(
        cls, members: Sequence[Any], n_features: int, name: str, loss: float
    ) -> "BaseMember":
        """Average the `members`, one from each fold, into a single member that can be saved."""
        return replace(LoweredMember.of(members, n_features), name=name, loss=loss)

    @cached_property
    def _lowered_by_width(self) -> dict[int, "LoweredMember"]:
        """The cache of `outputs`: this member, lowered for each number of features."""
        return {}


@dataclass(frozen=True, eq=False)
class LoweredMember(BaseMember):
    """Any member as its list of operations, of which the last gives the outputs.

    Model files hold this form, so they open without the member's class. `note` is the description.
    """

    steps: tuple["Operation", ...]
    n_features: int
    note: str
    name: str = "member"
    loss: float = float("nan")

    @classmethod
    def of(cls, members: Sequence[BaseMember], n_features: int) -> "LoweredMember":
        """Lower the mean of the `members`."""
        table = Table.inputs(n_features)
        first, *rest = (member.record(table) for member in members)
        steps = Operation.listed(sum(rest, first) / len(members), table)
        return cls(steps, n_features, describe_copies(len(members), members[0].description))

    @property
    def description(self) -> str:
        return self.note

    @property
    def n_weights(self) -> int:
        constants = (array for step in self.steps for array in step.constants)
        return sum(array.size for array in constants if array.dtype.kind == "f")

    @cached_property
    def features(self) -> np.ndarray:
        return self.first_layer(self.n_features).features

    def operations(self, table: Table) -> Value:
        return Operation.replay(self.steps, table)

    def outputs(self, table: np.ndarray) -> np.ndarray:
        return self._interpreter(*split_missing(table))[0]

    @cached_property
    def _interpreter(self) -> Interpreter:
        table = Table.inputs(self.n_features)
        return Interpreter(table, [self.operations(table)])


@dataclass(frozen=True, eq=False)
class Operation:
    """A `Value` in the form that model files hold. Each operand is a position: 0 is the table's
    cells, 1 its flags for missing cells, and 2 onwards are the earlier operations."""

    operation: str
    width: int
    operands: tuple[int, ...]
    constants: tuple[np.ndarray, ...]

    @classmethod
    def listed(cls, output: Value, table: Table) -> tuple["Operation", ...]:
        """List the operations that lead from `table` to `output`, which comes last."""
        # The concatenation makes `output` the last step, even if `output` is one of the inputs.
        values = in_order([Value("concatenate", output.width, (output,))], table)
        positions = {value: position for position, value in enumerate([*table, *values])}
        return tuple(
            cls(v.operation, v.width, tuple(positions[o] for o in v.operands), v.constants)
            for v in values
        )

    @staticmethod
    def replay(steps: Sequence["Operation"], table: Table) -> Value:
        """Apply the `steps` from `listed` to another table, and return the last result."""
        values = list(table)
        for step in steps:
            operands = tuple(values[position] for position in step.operands)
            values.append(Value(step.operation, int(step.width), operands, step.constants))
        return values[-1]


def describe_copies(count: int, description: str) -> str:
    """Describe the mean of `count` models that share one `description`."""
    return f"{count} x {description}" if count > 1 else description
