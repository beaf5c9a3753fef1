"""GEMS: evolving a tree that combines members. It needs only their predictions."""

from evoens.gems.language import Language, read_nodes
from evoens.gems.metrics import Metric, check_metric, make_metric
from evoens.gems.rivals import compare, greedy_selection
from evoens.gems.search import Search, evolve

__all__ = [
    "Language",
    "Metric",
    "Search",
    "check_metric",
    "compare",
    "evolve",
    "greedy_selection",
    "make_metric",
    "read_nodes",
]
