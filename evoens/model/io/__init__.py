"""A model as source text or an ONNX graph that predicts without evoens."""

import re
from dataclasses import replace

from evoens.data.targets import Classes
from evoens.model.io.c_source import c_source
from evoens.model.io.python_source import python_source
from evoens.model.model import Model
from evoens.parameters import choice, refuse


def export(model: Model, language: str, name: str, coverage: float | None) -> str | bytes:
    """Check the user's arguments, and export `model`: as source text for "python" and "c", and as
    bytes for "onnx". `name` prefixes C's functions, and `coverage` adds intervals to ONNX."""
    if choice("language", language, ("python", "c", "onnx")) != "onnx" and coverage is not None:
        refuse("coverage", coverage, "None for source text, whose predict_interval takes it")
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        refuse("name", name, "a C identifier")
    if isinstance(model.target, Classes):  # Labels that are not plain data become text.
        model = replace(model, target=model.target.plain())
    if language == "onnx":
        return _onnx(model, name, coverage)
    return python_source(model) if language == "python" else c_source(model, name)


def _onnx(model: Model, name: str, coverage: float | None) -> bytes:
    """Export to ONNX. The import is late, because the onnx package is optional."""
    try:
        from evoens.model.io.onnx_model import onnx_model
    except ModuleNotFoundError as error:
        message = 'Exporting to ONNX needs the onnx package: pip install "evoens[onnx]".'
        raise ModuleNotFoundError(message, name=error.name) from error
    return onnx_model(model, name, coverage)
