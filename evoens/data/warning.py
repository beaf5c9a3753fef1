"""Warnings that point at the user's own line."""

import sys
import traceback
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """From the line that called evoens, however deep within it the cause was found."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    modules = (str(frame.f_globals.get("__name__")) for frame in frames)
    outermost = max(at for at, name in enumerate(modules) if name.startswith("evoens."))
    warnings.warn(message, category, stacklevel=outermost + 2)
