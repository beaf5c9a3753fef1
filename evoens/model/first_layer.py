"""A member's computation, split at the first linear layer that mixes features.

`table -> inputs -> sums = matrix @ inputs -> outputs`

Each input depends on one feature only, its *owner*. So changing a feature changes one term of each
sum, and only the operations above the sums must run again. That keeps permutation importances and
Shapley values quick on wide tables.

The computation is a graph of `Value`s, each an array (width, rows) whose first axis holds its
*entries*. `constants[0]` is the matrix of a "product", or the positions of a "take" (x[positions])
or of a "scatter" (which adds x[i] to result[positions[i]]). An `Interpreter(inputs, outputs)` runs
the part of the graph between those values on arrays.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from evoens.array_operations import scatter
from evoens.model.interpreter import Interpreter, gradients, split_missing
from evoens.operations import ELEMENTWISE, Table, Value, in_order, variable


class FirstLayer:
    """The split of a member's `operations`, for a table of `n_features`.

    The layer has several *blocks*, such as one for each of the member's networks. For each block,
    `matrices` has the matrix (sums, inputs), and `owners` the owner of each input. `features` lists
    the features that the member reads, and `width` counts the sums of all blocks.
    """

    def __init__(self, operations: Callable[[Table], Value], n_features: int) -> None:
        table = Table.inputs(n_features)
        self._output = operations(table)
        # Walk the graph from the table upwards. `owners` has the values that are still unmixed,
        # with the owner of each entry. A block arises where an operation mixes such a value.
        owners = dict.fromkeys(table, np.arange(n_features))
        blocks: dict[Value, tuple[Value, np.ndarray]] = {}  # sums -> (inputs, matrix)
        for value in in_order([self._output], table):
            unmixed = [operand for operand in value.operands if operand in owners]
            if (features := _find_owners(value, owners)) is not None:
                owners[value] = features
            elif unmixed and value.operation == "product":
                blocks[value] = unmixed[0], value.constants[0]
            elif unmixed and value.operation == "scatter":
                blocks[value] = unmixed[0], np.arange(value.width)[:, None] == value.constants[0]
            else:  # Any other operation mixes non-linearly, so each operand is its own sums.
                blocks |= {operand: (operand, np.eye(operand.width)) for operand in unmixed}
        if self._output in owners:  # The member never mixes features.
            blocks[self._output] = self._output, np.eye(self._output.width)
        # float32 is twice as quick and enough for sums, but not for a raw cell such as a date.
        all_are_sums = all(sums is not source for sums, (source, _) in blocks.items())
        self._precision = np.float32 if all_are_sums else np.float64
        self._sums, inputs = list(blocks), [source for source, _ in blocks.values()]
        self.matrices = [matrix.astype(self._precision) for _, matrix in blocks.values()]
        self.owners = [owners[source] for source in inputs]
        self.features = np.unique(np.concatenate(self.owners))
        self.width = sum(map(len, self.matrices))
        self._run_below = Interpreter(table, inputs)
        self._run_above = Interpreter(self._sums, [self._output], self._precision)

    def inputs(self, table: np.ndarray) -> list[np.ndarray]:
        """Compute each block's inputs (inputs, rows) from a table (features, rows)."""
        return [inputs.astype(self._precision) for inputs in self._run_below(*split_missing(table))]

    def sums(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [matrix @ block for matrix, block in zip(self.matrices, inputs)]

    def outputs(self, sums: Sequence[np.ndarray]) -> np.ndarray:
        """Compute the member's outputs from the sums of all blocks."""
        return self._run_above(*sums)[0]

    def slopes(self, table: np.ndarray, towards: np.ndarray, seed: np.ndarray) -> np.ndarray:
        """Estimate, as (features, rows), how sum(`seed` * outputs) changes when one feature alone
        takes its value from the table `towards`. `seed` (outputs, rows) weighs the outputs."""
        before, after = self.inputs(table), self.inputs(towards)
        # The estimate is linear: each input's change times its gradient is added to its owner.
        by_sums = self._run_gradient(seed.astype(self._precision), *self.sums(before))
        slopes = np.zeros(table.shape, self._precision)
        for block, (matrix, owners) in enumerate(zip(self.matrices, self.owners)):
            by_input = matrix.T @ by_sums[block] * (after[block] - before[block])
            slopes += scatter(by_input, owners, len(table))
        return slopes

    @cached_property
    def _run_gradient(self) -> Interpreter:
        """The function from a seed and the blocks' sums to the gradient for those sums."""
        seed = variable(self._output.width)
        by_sums = gradients(self._output, seed, self._sums)
        return Interpreter([seed, *self._sums], by_sums, self._precision)


def _find_owners(value: Value, owners: dict[Value, np.ndarray]) -> np.ndarray | None:
    """Return the owner of each entry of `value`; None unless every entry has exactly one."""
    operands = [operand for operand in value.operands if operand.operation != "constant"]
    if not operands or not all(operand in owners for operand in operands):
        return None
    first, *rest = (owners[operand] for operand in operands)
    if value.operation in (*ELEMENTWISE, "interpolate"):
        # A curve with several outputs, or broadcasting, repeats each entry's owner.
        owners_agree = all((first == other).all() for other in rest)
        return first.repeat(value.width // len(first)) if owners_agree else None
    match value.operation:
        case "take":
            return first[value.constants[0]]
        case "concatenate":
            return np.concatenate([first, *rest])
    return None
