"""Printing a model's operations as source code: the part that Python and C have in common.

A model is a graph of `Value`s, each the result of one operation. `Printer` decides which values get
a variable, names the variables and constants, and builds elementwise expressions. Each language's
subclass supplies the syntax.

A value stands for an array (`width`, rows), whose first axis holds its *entries*. It has the name
of its `operation`, the values that are its `operands`, and fixed arrays as its `constants`.

- "constant" has no operands, and `constants[0]` is the vector of its `width` numbers.
- "take" is `operand[positions]`, which selects entries, and `constants[0]` has the positions.
- An `ELEMENTWISE` operation, such as "add" or "tanh", broadcasts any operand of width 1.

`in_order(outputs, given)` lists the values that `outputs` need, operands first, without `given`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files

import numpy as np

from evoens.operations import ELEMENTWISE, Value, in_order

LINE = 120  # The most characters in a line of constants.
_LONGEST = 6  # Operations in one expression. More would not be readable.

INLINE = (*ELEMENTWISE, "take")
"""The operations that can be part of an expression."""


class Printer:
    """Prints the operations that lead from `inputs`, which have names, to `outputs`.

    An elementwise value that is used only once gets no statement, and is printed inside the
    expression that uses it. `names` has each variable's name, and `arrays` has the constants that
    the statements name.
    """

    def __init__(self, inputs: Mapping[Value, str], outputs: Sequence[Value]) -> None:
        self.names, self.arrays = dict(inputs), dict[str, np.ndarray]()
        self._counts, self._array_names = Counter[str](), dict[object, str]()
        steps = in_order(outputs, inputs)
        uses = Counter(operand for value in steps for operand in value.operands)
        uses.update(outputs)
        # `_in_place` has the values that get no statement, since they are printed inside the one
        # expression that uses them. `lengths` counts the operations of each expression.
        self._in_place, lengths = set[Value](), Counter[Value]()
        # An operand is printed in place if it has the value's width, has no other use, and leaves
        # the expression short enough. A broadcast operand keeps a statement, and is computed once.
        for value in (value for value in steps if value.operation in ELEMENTWISE):
            lengths[value] = 1
            for operand in value.operands:
                alike = operand.operation in INLINE and operand.width == value.width
                if alike and uses[operand] == 1 and lengths[value] + lengths[operand] <= _LONGEST:
                    self._in_place.add(operand)
                    lengths[value] += lengths[operand]

    def statements(self, output: Value, name: str = "values") -> list[str]:
        """The lines that compute `output`, without those that earlier calls gave.

        A variable is named after its value's `label` if it has one, and else after its operation,
        or after `name` if that is elementwise. Entries taken from an input are named after that
        input, as in `cells_1`.
        """
        lines = []
        for value in in_order([output], self.names):
            if value.operation != "constant" and value not in self._in_place:
                kind = value.label or (name if value.operation in ELEMENTWISE else value.operation)
                if value.operation == "take" and value.operands[0].operation == "input":
                    kind = self.names[value.operands[0]]
                self.names[value] = self._new_name(kind)
                lines += self.statement(value)
        return lines

    def statement(self, value: Value) -> list[str]:
        """The lines that compute one value."""
        raise NotImplementedError

    def expression(self, value: Value) -> str:
        """The expression for a value whose operation is in `INLINE`, with parentheses where another
        expression around it would need them."""
        if value.operation == "take":
            return self.taken(self.names[value.operands[0]], value.constants[0])
        terms = []
        for operand in value.operands:
            if operand in self._in_place:
                terms.append(self.expression(operand))
            elif operand.operation == "constant" and operand.width == 1:
                terms.append(self.number(float(operand.constants[0][0])))
            elif operand.operation == "constant":
                name = self.array("constant", operand.constants[0][:, None])
                terms.append(self.entry(name, operand))
            else:
                terms.append(self.entry(self.names[operand], operand))
        form = self.form(value.operation)
        # The arguments of a call need no parentheses: exp(a + b), not exp((a + b)). Terms beside an
        # operator keep theirs: in "({0} * {1})", and in the call "np.where({0} < {1}, {2}, {3})".
        if not form.startswith("(") and "<" not in form:
            terms = list(map(_without_parentheses, terms))
        return form.format(*terms)

    def whole_expression(self, value: Value) -> str:
        return _without_parentheses(self.expression(value))

    def form(self, operation: str) -> str:
        """How an elementwise operation is written, with {0}, {1}, ... for its operands."""
        raise NotImplementedError

    def taken(self, name: str, positions: np.ndarray) -> str:
        """How an expression reads some entries of a variable."""
        raise NotImplementedError

    def number(self, number: float) -> str:
        """How a number is written."""
        raise NotImplementedError

    def entry(self, name: str, value: Value) -> str:
        """How an elementwise expression reads the variable `name`. C adds an index, which depends
        on the width of the variable's `value`."""
        return name

    def array(self, kind: str, array: np.ndarray) -> str:
        """The name of a constant array, which starts with `kind`. Equal arrays share one name."""
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._array_names:
            self._array_names[key] = name = self._new_name(kind).upper()
            self.arrays[name] = array
        return self._array_names[key]

    def _new_name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}_{self._counts[kind]}"


ARITHMETIC = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "negative": "(-{0})",
    "straight_through": "({0})",  # It equals its first operand. The second only gives its slope.
}
"""The forms that Python and C have in common."""


def _without_parentheses(expression: str) -> str:
    """Turn "(a + b)" into "a + b". A form that starts with "(" is always enclosed as a whole."""
    return expression[1:-1] if expression.startswith("(") else expression


def template(name: str) -> str:
    """The text of a file in `templates/`: a part of an export that is the same for every model."""
    return (files("evoens.model.io") / "templates" / f"{name}.txt").read_text("utf-8")


def wrapped(items: Sequence[str], indent: str) -> str:
    """The items with commas between them, on lines that are filled up to `LINE`."""
    lines, length = [list[str]()], len(indent)
    for item in items:
        length += len(item) + 2  # A comma and a space follow the item.
        if length > LINE and lines[-1]:
            lines.append([])
            length = len(indent) + len(item) + 2
        lines[-1].append(item)
    return f",\n{indent}".join(map(", ".join, lines))
