"""Reading `monotonic_cst`: the columns with which the prediction may only rise, or only fall."""

from numbers import Real
from typing import Any

import numpy as np

from evoens.data.frames import Frame
from evoens.parameters import refuse


def read_signs(frame: Frame, monotonic_cst: Any) -> dict[int, int]:
    """The sign of each column that has one."""
    if monotonic_cst is None:
        return {}
    if hasattr(monotonic_cst, "items"):
        by_name = dict(monotonic_cst.items())
        signs = {}
        for name, position in zip(by_name, frame.positions(list(by_name))):
            if position is None:
                raise ValueError(f"monotonic_cst names {name!r}, which is not a column of X.")
            signs[position] = by_name[name]
    elif np.shape(monotonic_cst) == (frame.shape[1],):
        signs = dict(enumerate(monotonic_cst))
    else:
        wanted = f"a dict by name, or one sign for each of the {frame.shape[1]} columns"
        refuse("monotonic_cst", monotonic_cst, wanted)
    for sign in signs.values():
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            refuse("monotonic_cst", sign, "1, -1 or 0 for each column")
    return {column: int(signs[column]) for column in sorted(signs) if signs[column]}
