"""The short list of operations that every model lowers to.

Derivatives, model files and the three exports are all made from it.
"""

from evoens.operations.values import Table, Value, interpolate

__all__ = ["Table", "Value", "interpolate"]
