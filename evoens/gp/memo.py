"""Evaluating each distinct tree once."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np

from evoens.gp.forest import Forest
from evoens.gp.grammar import Grammar

Result = TypeVar("Result")


class Memo(Generic[Result]):
    """A cache around `evaluate`, which gives one result for each tree of a forest.

    `evaluate` never sees a tree twice. `asked` counts all trees, and `evaluated` counts the trees
    that reached `evaluate`. Results are kept for ever, so a tree's result must not depend on chance
    or on the other trees.
    """

    def __init__(self, evaluate: Callable[[Forest], Iterable[Result]]) -> None:
        self.evaluated = self.asked = 0
        self._evaluate = evaluate
        self._known: dict[Grammar, dict[bytes, Result]] = {}

    def __call__(self, trees: Forest) -> list[Result]:
        """The result for each of `trees`."""
        known, keys = self._known.setdefault(trees.grammar, {}), _keys(trees)
        new = {key: position for position, key in enumerate(keys) if key not in known}
        if new:
            results = list(self._evaluate(trees.take(list(new.values()))))
            if len(results) != len(new):
                raise ValueError(f"Expected results for {len(new)} trees, got {len(results)}.")
            known.update(zip(new, results))
        self.evaluated += len(new)
        self.asked += len(keys)
        return [known[key] for key in keys]


def _keys(trees: Forest) -> list[bytes]:
    """Bytes for each tree, which are equal only for equal trees."""
    symbols, values, offsets = trees.arrays
    nodes = np.column_stack([symbols, values])
    return [nodes[start:stop].tobytes() for start, stop in pairwise(offsets.tolist())]
