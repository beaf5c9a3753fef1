"""Warnings that point at the line in the user's code that called evoens."""

import sys
import traceback
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Like `warnings.warn`, with the `stacklevel` of the outermost call into evoens."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    outermost = max(at for at, name in enumerate(modules) if name.startswith("evoens."))
    warnings.warn(message, category, stacklevel=outermost + 2)
