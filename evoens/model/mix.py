"""A GEMS tree, collapsed: weights, and a step for each non-linear node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from evoens.operations import Value, largest
from evoens.parameters import refuse

Node = Callable[..., np.ndarray]
"""A function of its children's predictions, each (rows, outputs), that gives one more such."""


def vote(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The share of three children that vote for each class."""
    return np.mean([largest(child.T) for child in (a, b, c)], axis=0).T


BUILT_IN_NODES: dict[str, Node] = {"vote": vote}


def named_nodes(nodes: Any) -> dict[str, Node]:
    """The user's `nodes` by name."""
    pairs: list[Any] = [(None, None)]
    if isinstance(nodes, Mapping):
        pairs = list(nodes.items())
    elif isinstance(nodes, list | tuple):
        pairs = [
            (n, BUILT_IN_NODES.get(n)) if isinstance(n, str) else (getattr(n, "__name__", None), n)
            for n in nodes
        ]
    named = all(isinstance(name, str) and callable(node) for name, node in pairs)
    if not named or len(dict(pairs)) < len(pairs):
        refuse("nodes", nodes, "a list of 'vote' and distinctly named functions, or a dict by name")
    return dict(pairs)


@dataclass(frozen=True, eq=False)
class Step:
    """A non-linear node. Each row of `weights` makes a child from members and earlier steps."""

    node: str
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Mix:
    """`weights` sum to one over the members and then the steps. `functions` are users' nodes."""

    weights: np.ndarray
    expression: str = ""
    steps: tuple[Step, ...] = ()
    functions: Mapping[str, Node] = field(default_factory=dict, metadata={"saved": False})

    @property
    def shares(self) -> np.ndarray:
        """Each member's weight, with a node's own divided evenly among its children."""
        shares = self.weights.copy()
        for step in reversed(self.steps):
            shares = shares[:-1] + shares[-1] * step.weights.mean(axis=0)
        return shares

    def pruned(self) -> tuple[np.ndarray, "Mix"]:
        """The positions of the members that count, and the same mix over only those."""
        kept = np.concatenate([self.shares > 0, np.ones(len(self.steps), bool)])
        for step in self.steps:
            kept[: step.weights.shape[1]] |= step.weights.any(axis=0)
        steps = [Step(s.node, s.weights[:, kept[: s.weights.shape[1]]]) for s in self.steps]
        used = np.flatnonzero(kept[: len(kept) - len(steps)])
        return used, replace(self, weights=self.weights[kept], steps=tuple(steps))

    def __call__(self, outputs: Sequence[Any], table: object = None) -> Any:
        """Combine the members' outputs, which are arrays (outputs, rows) or operations."""
        values = list(outputs)
        for step in self.steps:
            children = [weighted_sum(row, values) for row in step.weights]
            if step.node == "vote":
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


def weighted_sum(weights: np.ndarray, values: Sequence[Any]) -> Any:
    """Summed one member at a time: the accuracy kernel settles ties by the same rounding."""
    terms = [value * weight for weight, value in zip(weights.tolist(), values) if weight]
    return reduce(np.add, terms) if terms else 0.0 * values[0]
