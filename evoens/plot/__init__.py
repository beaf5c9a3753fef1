"""Pictures of fitted models. Each function draws on matplotlib axes, and returns them."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("evoens.plot needs matplotlib, from the extra named plot.")

from evoens.plot.columns import explanation, importances, partial_dependence
from evoens.plot.progress import history, operator_probabilities, pareto_front
from evoens.plot.quality import backtest, calibration, predicted_vs_actual
from evoens.plot.structure import network, tree

__all__ = [
    "backtest",
    "calibration",
    "explanation",
    "history",
    "importances",
    "network",
    "operator_probabilities",
    "pareto_front",
    "partial_dependence",
    "predicted_vs_actual",
    "tree",
]
