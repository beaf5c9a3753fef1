"""Formulas as trees: a compiled evaluator for whole populations, and tuning of their constants.

The evaluator takes any `gp.Grammar` whose functions are named as in `FUNCTIONS`. The grammar's
leaves that are not constants stand for the columns of X, in order.
"""

from evoens.symbolic.formulas import FUNCTIONS, Regression, evaluate, grammar, to_infix

__all__ = ["FUNCTIONS", "Regression", "evaluate", "grammar", "to_infix"]
