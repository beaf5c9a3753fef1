"""Reading `monotonic_cst`: the columns with which the prediction may only rise, or only fall."""

from numbers import Real
from typing import Any

import numpy as np

from evoens.data.frames import Frame
from evoens.parameters import refuse


def read_signs(frame: Frame, monotonic_cst: Any) -> dict[int, int]:
    """The sign, 1 or -1, of each constrained column, by the column's position."""
    if monotonic_cst is None:
        return {}
    accepted = f"a dict by name, or one sign for each of the {frame.shape[1]} columns"
    if hasattr(monotonic_cst, "items"):
        pairs = monotonic_cst.items()
        signs = {frame.position(name, "monotonic_cst", accepted): sign for name, sign in pairs}
    elif np.shape(monotonic_cst) == (frame.shape[1],):
        signs = dict(enumerate(monotonic_cst))
    else:
        refuse("monotonic_cst", monotonic_cst, accepted)
    for sign in signs.values():
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            refuse("monotonic_cst", sign, "1, -1 or 0 for each column")
    return {column: int(signs[column]) for column in sorted(signs) if signs[column]}
