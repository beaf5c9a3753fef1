"""Writing NumPy arrays and strings as literals of C."""

import re
from collections.abc import Iterable

import numpy as np

from evoens.io.printing import wrapped


def c_array(name: str, array: np.ndarray, indent: str = "") -> str:
    """The C definition of a flat constant array. Floats are made finite, because under -Ofast a
    compiler assumes that no NaN or infinity exists."""
    values = array.ravel()
    if values.dtype == np.uint64:
        kind, items = "uint64_t", [f"{one:#x}u" for one in values.tolist()]
    elif values.dtype.kind != "f":
        kind, items = "int", list(map(str, values.astype(int).tolist()))
    elif values.itemsize == 8:
        kind, items = "double", list(map(repr, np.nan_to_num(values).tolist()))
    else:
        distinct, codes = np.unique(np.nan_to_num(values.astype(np.float32)), return_inverse=True)
        kind, items = "float", np.array([f"{one!s}f" for one in distinct], object)[codes].tolist()
    return f"static const {kind} {name}[] = {braced(items, indent)};"


def braced(items: Iterable[str], indent: str = "") -> str:
    """A C initialiser: the items in braces, on one line if they are short."""
    text = wrapped(list(items), f"{indent}    ")
    return f"{{\n{indent}    {text}}}" if len(text) > 70 else f"{{{text}}}"


def c_string(text: str) -> str:
    """A string literal in which everything but letters, digits and spaces is an octal escape."""
    encoded = text.encode(errors="surrogatepass")
    safe = re.sub(rb"[^A-Za-z\d .-]", lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{safe.decode()}"'
