"""The parameters of the GEMS search, which the estimators and `blend` share."""

from dataclasses import dataclass
from typing import Any


@dataclass(eq=False, repr=False, kw_only=True)
class SearchOptions:
    """`docs/reference.md` describes each."""

    metric: Any = "squared_error"
    nodes: Any = ()
    population_size: int = 200
    generations: int = 200
    patience: int | None = 40
    size_penalty: float = 0.01
    member_penalty: float = 0.002
    initial_depth: int = 4
    crossover_rate: float = 0.8
    mutation_rate: float = 0.05
    subtree_mutation_rate: float = 0.2
