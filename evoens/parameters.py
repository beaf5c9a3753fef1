"""Checks of users' parameters, and warnings. An error names the parameter and what it accepts."""

import math
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from inspect import signature
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

import numpy as np

Group = TypeVar("Group")


def refuse(name: str, value: object, accepted: str) -> NoReturn:
    """Raise the error for a bad parameter."""
    raise ValueError(f"{name} must be {accepted}; got {value!r}.")


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """`value`, which must be an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        refuse(name, value, f"a whole number {_bounds(low, high)}")
    return int(value)


def number(name: str, value: Any, low: float, high: float = math.inf, ends: bool = True) -> float:
    """`value`, which must be finite and in [low, high], or in (low, high) without `ends`."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or not (low <= value <= high if ends else low < value < high):
        strict = f"above {low}" + (f" and below {high}" if high < math.inf else "")
        refuse(name, value, f"a number {_bounds(low, high) if ends else strict}")
    return float(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """`value`, which must be one of `options`."""
    if not isinstance(value, str) or value not in options:
        refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def flag(name: str, value: object) -> bool:
    """`value`, which must be True or False; 0 and 1 will do."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        refuse(name, value, "True or False")
    return bool(value)


def callables(name: str, value: object) -> list[Callable]:
    """`value` as a list. It must be a callable other than a class, or a list or dict of such."""
    several = list(value.values()) if isinstance(value, Mapping) else value
    found: list = list(several) if isinstance(several, list | tuple) else [several]
    if not found or not all(callable(one) and not isinstance(one, type) for one in found):
        refuse(name, value, "an operator (a function or an instance), or a list or dict of them")
    return found


def gather(group: Callable[..., Group], parameters: Mapping[str, Any]) -> Group:
    """Call `group`, a class of settings, with those `parameters` that its signature names."""
    return group(**{n: parameters[n] for n in signature(group).parameters if n in parameters})


def listed(value: object) -> list[object]:
    """The items of a parameter that may be one value or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def generator(random_state: Any) -> np.random.Generator:
    """A generator of our own, so that NumPy's global state is never read or advanced."""
    if isinstance(random_state, np.random.RandomState):  # Four draws of 31 bits make the seed.
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        refuse("random_state", random_state, "None, a whole number from 0, or a NumPy generator")


def _bounds(low: float, high: float) -> str:
    return f"from {low}" + (f" to {high}" if high < math.inf else " up")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Like `warnings.warn`, with the `stacklevel` of the outermost call into evoens."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    outermost = max(at for at, name in enumerate(modules) if name.startswith("evoens."))
    # Frames count from 0 here and stack levels from 1, and the user's frame is one further out.
    warnings.warn(message, category, stacklevel=outermost + 2)
