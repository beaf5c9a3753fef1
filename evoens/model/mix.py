"""The usual way to combine an ensemble's members: a weighted mean, perhaps with non-linear nodes.

GEMS evolves an expression tree whose leaves are members. A `Mix` is that tree after all its linear
parts are multiplied out: only weights remain, and one `Step` for each non-linear node.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from evoens.operations import Value, largest
from evoens.parameters import refuse

NodeFunction = Callable[..., np.ndarray]
"""A non-linear node: a function from its children's predictions to one, all (rows, outputs)."""


@dataclass(frozen=True, eq=False)
class Mix:
    """A weighted mean of the members' outputs followed by the results of the `steps`.

    `weights` sum to one. `expression` is the tree as text. `functions` has the user's nodes by
    name. With m members, `weights` has m + len(steps) entries, and the weights of step k (from 0)
    have the shape (children, m + k).
    """

    weights: np.ndarray
    expression: str = ""
    steps: tuple["Step", ...] = ()
    functions: Mapping[str, NodeFunction] = field(default_factory=dict, metadata={"saved": False})

    @property
    def shares(self) -> np.ndarray:
        """Each member's total weight, if each node's weight is split evenly among its children."""
        shares = self.weights.copy()
        for step in reversed(self.steps):  # The last share is this step's, and goes to its inputs.
            shares = shares[:-1] + shares[-1] * step.weights.mean(axis=0)
        return shares

    def pruned(self) -> tuple[np.ndarray, "Mix"]:
        """Return the positions of the members that are used, and a mix over only those members."""
        # `kept` flags the members and then the steps. All steps stay, with the members they read.
        kept = np.concatenate([self.shares > 0, np.ones(len(self.steps), bool)])
        for step in self.steps:
            kept[: step.weights.shape[1]] |= step.weights.any(axis=0)
        steps = [Step(s.node, s.weights[:, kept[: s.weights.shape[1]]]) for s in self.steps]
        used = np.flatnonzero(kept[: len(kept) - len(steps)])
        return used, replace(self, weights=self.weights[kept], steps=tuple(steps))

    def __call__(self, outputs: Sequence[Any], table: object = None) -> Any:
        """Combine the members' outputs (outputs, rows), which are arrays or symbolic values.

        `table` is unused here. A model passes it to any combiner, since `Nearest` needs it.
        """
        values = list(outputs)
        for step in self.steps:
            children = [weighted_sum(row, values) for row in step.weights]
            if step.node == "vote":  # `largest` is the argmax over the classes, one-hot.
                values.append(reduce(np.add, map(largest, children)) / len(children))
            elif isinstance(values[0], Value):
                raise ValueError(
                    f"The node {step.node!r} is your own function, which is code: it cannot be "
                    "exported or differentiated. Fit without it."
                )
            else:
                result = self.functions[step.node](*(child.T for child in children))
                values.append(np.asarray(result, np.float64).T)
        return weighted_sum(self.weights, values)


@dataclass(frozen=True, eq=False)
class Step:
    """A call of the named `node`. Child i is the weighted sum, by `weights[i]`, of the members'
    outputs and the results of earlier steps."""

    node: str
    weights: np.ndarray


def weighted_sum(weights: np.ndarray, values: Sequence[Any]) -> Any:
    """Sum the terms in order, as the search does, so that rounding breaks a tie the same way."""
    terms = [value * weight for weight, value in zip(weights.tolist(), values) if weight]
    return reduce(np.add, terms) if terms else 0.0 * values[0]


def vote(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Return, for each class, the share of the three children that rank it first."""
    return np.mean([largest(child.T) for child in (a, b, c)], axis=0).T


BUILT_IN_NODES: dict[str, NodeFunction] = {"vote": vote}


def named_nodes(nodes: Any) -> dict[str, NodeFunction]:
    """Check the user's parameter `nodes`, and return its functions by name."""
    pairs: list[Any] = [(None, None)]  # Any other type of `nodes` fails the check below.
    if isinstance(nodes, Mapping):
        pairs = list(nodes.items())
    elif isinstance(nodes, list | tuple):
        functions = [BUILT_IN_NODES.get(n) if isinstance(n, str) else n for n in nodes]
        pairs = [(getattr(function, "__name__", None), function) for function in functions]
    named = all(isinstance(name, str) and callable(node) for name, node in pairs)
    if not named or len(dict(pairs)) < len(pairs):
        refuse("nodes", nodes, "a list of 'vote' and distinctly named functions, or a dict by name")
    return dict(pairs)
