"""Trees as text, in the GEMS paper's form: `(avg(ann2)(*(0.898)(ann7)))`.

A name that holds brackets, spaces, quotes or a colon, or that reads as a number, is written as a
JSON string. Where a grammar has several constants, a number carries its name: `(rate:0.5)`.
"""

import json
import re

from evoens.gp.forest import Forest, Tree
from evoens.gp.grammar import MAX_DEPTH, Grammar

_PLAIN = r'[^\s()":]+'  # A name that needs no quotes, such as avg or *.
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"  # Such as 2, -.5 or 1.5e-3.
# A bracket, a quoted or plain head (group 1), and perhaps a colon and a number (group 2). It
# matches `(avg`, `(0.898`, `("my name"` and `(rate:0.5`.
_OPENING = re.compile(rf'\s*\(\s*("(?:[^"\\]|\\.)*"|{_PLAIN})(?::({_NUMBER}))?')
_CLOSING = re.compile(r"\s*\)")


def to_text(grammar: Grammar, tree: Tree) -> str:
    """The text that `parse` turns back into `tree`, given the same `grammar`."""

    def write(node: Tree, children: list[str]) -> str:
        plain = re.fullmatch(_PLAIN, node.name) and not re.fullmatch(_NUMBER, node.name)
        head = node.name if plain and node.name.isprintable() else json.dumps(node.name)
        if node.value is not None:
            head = ("" if len(grammar.constants) == 1 else f"{head}:") + repr(float(node.value))
        return f"({head}{''.join(children)})"

    return tree.fold(write)


def parse(grammar: Grammar, text: str) -> Tree:
    """The tree that `text` describes, checked against `grammar`."""
    constant = next(iter(grammar.constants)) if len(grammar.constants) == 1 else "number"
    return Forest(grammar, [read(text, constant)])[0]  # Making a forest checks the tree.


def read(text: str, constant: str = "number") -> Tree:
    """The tree that `text` describes, unchecked. A bare number is the symbol `constant`."""
    # Each open bracket is a node and its children so far; the first entry collects the root.
    open_nodes: list[tuple[Tree, list[Tree]]] = [(Tree(""), [])]
    position = 0
    while not open_nodes[0][1]:  # Until the root has closed, and so has been collected.
        if opening := _OPENING.match(text, position):
            if len(open_nodes) > MAX_DEPTH + 1:
                raise ValueError(f"The expression is more than {MAX_DEPTH} levels deep.")
            open_nodes.append((_node(constant, *opening.groups()), []))
            position = opening.end()
        elif len(open_nodes) > 1 and (closing := _CLOSING.match(text, position)):
            node, children = open_nodes.pop()
            open_nodes[-1][1].append(node._replace(children=tuple(children)))
            position = closing.end()
        else:
            raise _malformed(text, position, "'(name' or ')'" if len(open_nodes) > 1 else "'(name'")
    if text[position:].strip():
        raise _malformed(text, position, "the end")
    return open_nodes[0][1][0]


def _node(constant: str, head: str, value: str | None) -> Tree:
    """The childless node for the text after an opening bracket: a name, a number, or both."""
    if value is None and re.fullmatch(_NUMBER, head):
        return Tree(constant, value=float(head))
    name = json.loads(head) if head.startswith('"') else head
    return Tree(name, value=None if value is None else float(value))


def _malformed(text: str, position: int, expected: str) -> ValueError:
    found = repr(text[position : position + 20]) if text[position:].strip() else "the end"
    return ValueError(
        f"Malformed expression: expected {expected} at character {position}, found {found}."
    )
