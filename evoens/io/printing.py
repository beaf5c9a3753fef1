"""What the printers of Python and C share: which values get a statement, and their names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np

from evoens.operations.values import ELEMENTWISE, Value, in_order

LINE = 120
_LONGEST = 6  # Operations in one expression. More would not be readable.

INLINE = (*ELEMENTWISE, "take")
"""The operations that can be part of an expression."""

# Variables and constants are named by the operation that gives or uses them.
_RESULTS = {
    "product": "sums",
    "transposed_product": "slopes",
    "interpolate": "heights",
    "interpolate_slopes": "rises",
    "take": "taken",
    "concatenate": "joined",
    "largest": "chosen",
}
_OPERANDS = {
    "add": "offset",
    "subtract": "centre",
    "multiply": "scale",
    "minimum": "upper",
    "maximum": "lower",
    "if_less": "fill",
}


class Printer:
    """Prints operations as statements. An elementwise value that is used once is printed in place.

    `arrays` has the constants that the statements name.
    """

    def __init__(self, inputs: Mapping[Value, str], outputs: Sequence[Value]) -> None:
        self.names, self.arrays = dict(inputs), dict[str, np.ndarray]()
        self._counts, self._array_names = Counter[str](), dict[object, str]()
        steps = in_order(outputs, inputs)
        uses = Counter(operand for value in steps for operand in value.operands)
        uses.update(outputs)
        self._in_place, lengths = set[Value](), Counter[Value]()
        for value in (value for value in steps if value.operation in ELEMENTWISE):
            lengths[value] = 1
            for operand in value.operands:
                alike = operand.operation in INLINE and operand.width == value.width
                if alike and uses[operand] == 1 and lengths[value] + lengths[operand] <= _LONGEST:
                    self._in_place.add(operand)
                    lengths[value] += lengths[operand]

    def statements(self, output: Value, name: str = "values") -> list[str]:
        """Those that compute `output`, after all that were printed before. `name` is for the
        variables that have no better one."""
        lines = []
        for value in in_order([output], self.names):
            if value.operation != "constant" and value not in self._in_place:
                kind = value.label or _RESULTS.get(value.operation, name)
                if value.operation == "take" and value.operands[0].operation == "input":
                    kind = self.names[value.operands[0]]
                self.names[value] = self._fresh(kind)
                lines += self.statement(value)
        return lines

    def statement(self, value: Value) -> list[str]:
        """The lines that compute one value."""
        raise NotImplementedError

    def expression(self, value: Value) -> str:
        """For one of `INLINE`. It is safe inside any other expression."""
        if value.operation == "take":
            return self.taken(self.names[value.operands[0]], value.constants[0])
        terms = []
        for operand in value.operands:
            if operand in self._in_place:
                terms.append(self.expression(operand))
            elif operand.operation == "constant" and operand.width == 1:
                terms.append(self.number(float(operand.constants[0][0])))
            elif operand.operation == "constant":
                kind = _OPERANDS.get(value.operation, "constant")
                terms.append(self.entry(self.array(kind, operand.constants[0][:, None]), operand))
            else:
                terms.append(self.entry(self.names[operand], operand))
        form = self.form(value.operation)
        if not form.startswith("(") and "<" not in form:  # A call has parentheses of its own.
            terms = list(map(_bare, terms))
        return form.format(*terms)

    def whole_expression(self, value: Value) -> str:
        """The same, without parentheses around it all."""
        return _bare(self.expression(value))

    def form(self, operation: str) -> str:
        """How an elementwise operation is written, with {0}, {1}, ... for its operands."""
        raise NotImplementedError

    def taken(self, name: str, positions: np.ndarray) -> str:
        """How an expression reads some entries of a variable."""
        raise NotImplementedError

    def number(self, number: float) -> str:
        """A literal."""
        raise NotImplementedError

    def entry(self, name: str, value: Value) -> str:
        """How an elementwise expression reads a variable."""
        return name

    def array(self, kind: str, array: np.ndarray) -> str:
        """The name of a constant array. Equal ones share it."""
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._array_names:
            self._array_names[key] = name = self._fresh(kind).upper()
            self.arrays[name] = array
        return self._array_names[key]

    def _fresh(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}_{self._counts[kind]}"


ARITHMETIC = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "negative": "(-{0})",
    "straight_through": "({0})",
}
"""The forms that Python and C have in common."""


def _bare(expression: str) -> str:
    return expression[1:-1] if expression.startswith("(") else expression


def template(name: str) -> str:
    """A part of an export that is the same for every model."""
    return (files("evoens.io") / "templates" / f"{name}.txt").read_text("utf-8")


def wrapped(items: Sequence[str], indent: str) -> str:
    """The items with commas between them, on lines that are filled up to `LINE`."""
    lines, length = [list[str]()], len(indent)
    for item in items:
        length += len(item) + 2
        if length > LINE and lines[-1]:
            lines.append([])
            length = len(indent) + len(item) + 2
        lines[-1].append(item)
    return f",\n{indent}".join(map(", ".join, lines))
