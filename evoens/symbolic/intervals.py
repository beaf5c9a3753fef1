"""Whether a formula is finite everywhere in a box, by interval arithmetic."""

import numpy as np

from evoens.model.formula import ARRAYS, Node

_MAX_BOXES, _MAX_CUTS = 4096, 40  # A formula that needs more is too close to a pole.


@np.errstate(all="ignore")
def is_finite(formula: Node, box: np.ndarray) -> bool:
    """Whether `formula` is proven finite for all variables within `box`, which is (variables, 2).

    Interval arithmetic overestimates a range where a variable occurs twice. So each box without a
    proof is halved, along one variable after the other, and its halves are tried again.
    """
    used, boxes = formula.positions, box[:, :, None]
    for cut in range(_MAX_CUTS):
        boxes = boxes[..., ~np.isfinite(_bounds(formula, boxes)).all(axis=0)]
        if not used or not 0 < boxes.shape[2] <= _MAX_BOXES:
            break
        variable, lower, upper = used[cut % len(used)], boxes.copy(), boxes.copy()
        lower[variable, 1] = upper[variable, 0] = boxes[variable].mean(axis=0)
        boxes = np.concatenate([lower, upper], axis=2)
    return not boxes.shape[2]


def _bounds(node: Node, boxes: np.ndarray) -> np.ndarray:
    """Bounds (2, boxes) on the node's value within each of `boxes` (variables, 2, boxes). They are
    NaN where the node, or a part of it, may not be finite."""
    parts, zeros = [_bounds(child, boxes) for child in node.children], np.zeros(boxes.shape[1:])
    match node.name:
        case "variable":
            result = boxes[int(node.value)]
        case "sum":
            result = sum(parts, zeros)
        case "term":
            result = zeros + node.value
            for part in parts:
                result = _extremes(np.concatenate([result * part, result * part[::-1]]))
        case "power" | "abs":
            # A power and abs are monotone on either side of 0.
            ends = np.vstack([parts[0], np.clip(0.0, *parts[0])])
            result = _extremes(abs(ends) if node.name == "abs" else ends**node.value)
        case "sin" | "cos":  # The slope of a sine or cosine is at most 1.
            middle = parts[0].mean(axis=0)
            result = (ARRAYS[node.name](middle) + parts[0] - middle).clip(-1, 1)
        case "below":
            result = zeros + np.array([[0], [1]])
        case "if":
            result = _extremes(np.concatenate(parts[1:]))
        case _:  # exp, log, tanh, min and max rise with each argument.
            result = ARRAYS[node.name](*parts)
    return np.where(np.isfinite([result, *parts]).all(axis=(0, 1)), result, np.nan)


def _extremes(values: np.ndarray) -> np.ndarray:
    return np.array([values.min(axis=0), values.max(axis=0)])
