"""A member's operations, cut where they first mix features.

Below the cut, each input depends on one feature. The first layer's sums are linear in the inputs,
so a change of one feature changes one term of them, and only the operations above must run again.
That keeps importances and explanations quick on wide tables.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from evoens.array_operations import scatter
from evoens.model.interpreter import Interpreter, gradients, split_missing
from evoens.operations import ELEMENTWISE, Table, Value, in_order, variable


class FirstLayer:
    """Of the operations that `lowered` gives. The layer has several blocks: the sums of each are
    its one of `matrices` times its inputs, and `owners` has the feature behind each input."""

    def __init__(self, lowered: Callable[[Table], Value], n_features: int) -> None:
        table = Table.inputs(n_features)
        self._output = lowered(table)
        owners = dict.fromkeys(table, np.arange(n_features))
        blocks: dict[Value, tuple[Value, np.ndarray]] = {}  # By their sums.
        for value in in_order([self._output], table):
            owned = [operand for operand in value.operands if operand in owners]
            if (features := _features(value, owners)) is not None:
                owners[value] = features
            elif owned and value.operation == "product":
                blocks[value] = owned[0], value.constants[0]
            elif owned and value.operation == "scatter":
                blocks[value] = owned[0], np.arange(value.width)[:, None] == value.constants[0]
            else:
                blocks |= {operand: (operand, np.eye(operand.width)) for operand in owned}
        if self._output in owners:
            blocks[self._output] = self._output, np.eye(self._output.width)
        # Single precision is twice as quick and enough for sums, but not for a cell such as a date.
        summed = all(sums is not source for sums, (source, _) in blocks.items())
        self._precision = np.float32 if summed else np.float64
        self._sums, inputs = list(blocks), [source for source, _ in blocks.values()]
        self.matrices = [matrix.astype(self._precision) for _, matrix in blocks.values()]
        self.owners = [owners[source] for source in inputs]
        self._below = Interpreter(table, inputs)
        self._above = Interpreter(self._sums, [self._output], self._precision)

    @property
    def features(self) -> np.ndarray:
        """Those that the member reads."""
        return np.unique(np.concatenate(self.owners))

    @property
    def width(self) -> int:
        """The number of sums."""
        return sum(map(len, self.matrices))

    def inputs(self, table: np.ndarray) -> list[np.ndarray]:
        """Each block's, as (inputs, rows)."""
        return [inputs.astype(self._precision) for inputs in self._below(*split_missing(table))]

    def sums(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each block's, as (sums, rows)."""
        return [matrix @ own for matrix, own in zip(self.matrices, inputs)]

    def outputs(self, sums: Sequence[np.ndarray]) -> np.ndarray:
        """The member's, from each block's sums."""
        return self._above(*sums)[0]

    def slopes(self, table: np.ndarray, towards: np.ndarray, seed: np.ndarray) -> np.ndarray:
        """For each feature and row, how far the sum of `seed` * outputs moves when that feature
        alone takes its value in the table `towards`, to first order in the member's inputs."""
        before, after = self.inputs(table), self.inputs(towards)
        by_sums = self._backwards(seed.astype(self._precision), *self.sums(before))
        slopes = np.zeros(table.shape, self._precision)
        for block, (matrix, owners) in enumerate(zip(self.matrices, self.owners)):
            by_input = matrix.T @ by_sums[block] * (after[block] - before[block])
            slopes += scatter(by_input, owners, len(table))
        return slopes

    @cached_property
    def _backwards(self) -> Interpreter:
        seed = variable(self._output.width)
        by_sums = gradients(self._output, seed, self._sums)
        return Interpreter([seed, *self._sums], by_sums, self._precision)


def _features(value: Value, owners: dict[Value, np.ndarray]) -> np.ndarray | None:
    """The one feature behind each of its entries; None if some entry has several, or none."""
    operands = [operand for operand in value.operands if operand.operation != "constant"]
    if not operands or not all(operand in owners for operand in operands):
        return None
    first, *rest = (owners[operand] for operand in operands)
    if value.operation in ELEMENTWISE:
        alike = all((first == other).all() for other in rest)
        return first.repeat(value.width // len(first)) if alike else None
    match value.operation:
        case "take":
            return first[value.constants[0]]
        case "concatenate":
            return np.concatenate([first, *rest])
        case "interpolate":
            return first.repeat(value.width // len(first))
    return None
