"""Formulas as people write them."""

from typing import NamedTuple

# Operators from the loosest to the tightest.
_LEVELS = (("by",), ("or",), ("and",), ("&",), ("<", ">", "==", "is"), ("+", "-"), ("*", "/"))
_PRECEDENCE = {operator: level for level, own in enumerate(_LEVELS) for operator in own}
_ASSOCIATIVE = ("or", "and", "&", "+", "*")


class Infix(NamedTuple):
    """Some `text`, and the `precedence` of its outermost operator."""

    text: str
    precedence: int = len(_LEVELS)

    @classmethod
    def name(cls, name: str) -> "Infix":
        """A user's name. Unless it is one word, it stands in backticks, so that it stays a name."""
        if name.isidentifier() and name not in _PRECEDENCE:
            return cls(name)
        shown = name if name.isprintable() else repr(name)[1:-1]
        return cls("`" + shown.replace("`", "``") + "`")

    @classmethod
    def call(cls, function: str, argument: "Infix") -> "Infix":
        """A function of one argument."""
        return cls(f"{function}({argument.text})")

    def joined(self, operator: str, right: "Infix") -> "Infix":
        """This on the left of the operator, with no more brackets than are needed."""
        level = _PRECEDENCE[operator]
        left = self._within(level)
        other = right._within(level + (operator not in _ASSOCIATIVE))
        return Infix(f"{left} {operator} {other}", level)

    def _within(self, level: int) -> str:
        return f"({self.text})" if self.precedence < level else self.text
