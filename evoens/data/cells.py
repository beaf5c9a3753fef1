"""One column of the user's table, whose cells can be read as text or as numbers."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NoReturn
from unicodedata import normalize

import numpy as np

# Matches 12   -3.   .5   1e-3   inf   but not 1,200 or nan.
NUMERAL = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_PLACEHOLDERS = {"na", "n/a", "n.a.", "nd", "n.d.", "null", "none", "missing", "unknown", "<na>"}
# The types of cell that NumPy converts to float without parsing. None becomes NaN.
_NUMBERS = {float, int, bool, np.float64, np.int64, type(None)}
_WRONG_TYPE = "each argument must be a string or a number."  # scikit-learn's checks expect this.
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Column:
    """The cells `values` of one column, as a NumPy vector of any dtype.

    - `label` names the column in errors, and `first_row` is the row number of `values[0]` there.
    - `declared_categorical`: the user listed the column in `categorical`.
    - `typed_categorical`: the column came with a categorical dtype.
    - `zone`: the time zone in which the user sees the dates. `values` then holds them in UTC.
    - `level_order`: the levels of an ordered category, lowest first.
    """

    label: str
    values: np.ndarray
    declared_categorical: bool = False
    first_row: int = 0
    typed_categorical: bool = False
    zone: tzinfo | None = None
    level_order: Sequence[object] = ()

    def __post_init__(self) -> None:
        if self.values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, but {self.label} is complex.")

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"  # Boolean, integer, unsigned or float.

    @cached_property
    def distinct(self) -> tuple[list[str | None], np.ndarray]:
        """The distinct cells as text (None if missing), and each row's index into that list.

        A text may occur twice in the list, since cells such as "a" and "a " give the same text.
        """
        kind = self.values.dtype.kind
        # NumPy can sort numbers, durations (m) and dates (M). Other cells are numbered by a dict.
        if kind in "biufmM":
            values, codes = np.unique(self.values, return_inverse=True)
            cells = values.astype(f"{kind}8[us]") if kind in "mM" else values
            # `tolist` would widen a float32 0.1 to 0.10000000149, which is another level.
            return list(map(self._as_text, cells if kind == "f" else cells.tolist())), codes
        index: dict[object, int] = {}
        try:
            found = [index.setdefault(cell, len(index)) for cell in self.values.tolist()]
        except TypeError:
            raise TypeError(f"{self.label} holds a list or the like: {_WRONG_TYPE}") from None
        return [self._as_text(cell) for cell in index], np.array(found, np.intp)

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells that are not missing."""
        return [text for text in self.distinct[0] if text is not None]

    @property
    def ordered_levels(self) -> tuple[str, ...]:
        """The levels of an ordered category as text, lowest first; empty for any other column."""
        return tuple(dict.fromkeys(filter(None, map(self._as_text, self.level_order))))

    def counts(self, rows: np.ndarray | slice = slice(None)) -> Counter[str]:
        """How often each text occurs in these rows."""
        texts, codes = self.distinct
        counts = Counter[str]()
        for text, count in zip(texts, np.bincount(codes[rows]).tolist()):
            if text is not None and count:
                counts[text] += count
        return counts

    @property
    def example(self) -> object:
        """A cell that is not missing, as the user gave it. The column must have such a cell."""
        return self.values[self._first_row_with(self.texts[0])]

    def numbers(self) -> np.ndarray:
        """The cells as float64, with NaN for the missing ones."""
        if self.is_numeric:
            return self.values.astype(np.float64, copy=False)
        if self.values.dtype.kind in "mM" and self.texts:
            raise ValueError(
                f"{self.label} holds dates or durations, such as {self.texts[0]}, where numbers "
                "are expected. Convert it, for instance with .dt.total_seconds()."
            )
        if self.values.dtype == object and set(map(type, self.values)) <= _NUMBERS:
            with suppress(OverflowError):
                return self.values.astype(np.float64)
        # Otherwise parse each distinct text once. `as_number` gives None for one that is no number.
        texts, codes = self.distinct
        numbers = [math.nan if text is None else as_number(text) for text in texts]
        if None in numbers:
            self.refuse("must be numeric", str(texts[numbers.index(None)]), "is no plain number.")
        return np.array(numbers, np.float64)[codes]

    def refuse(self, nature: str, text: str, fault: str) -> NoReturn:
        """Raise an error that names the column, what it holds (`nature`), the first row with the
        cell `text`, and the `fault` of that cell.
        """
        row = self.first_row + self._first_row_with(text)
        raise ValueError(f"{self.label} {nature}, but row {row} holds {text!r}, which {fault}")

    def _first_row_with(self, text: str) -> int:
        texts, codes = self.distinct
        return int(np.argmax(codes == texts.index(text)))

    def _as_text(self, cell: object) -> str | None:
        """A cell as text, so that equal values of different types are equal; None if missing."""
        if isinstance(cell, bytes):
            cell = cell.decode(errors="backslashreplace")
        if isinstance(cell, str):
            text = cell.strip()
            return None if text in ("", "nan", "NaN", "NaT") else normalize("NFC", text)
        # Types are recognised by name, so that pandas need not be imported.
        type_name = type(cell).__name__
        if cell is None or type_name in ("NAType", "NaTType", "MaskedConstant"):
            return None
        if isinstance(cell, np.datetime64 | np.timedelta64):
            return self._as_text(cell.astype(f"{cell.dtype.kind}8[us]").item())
        if isinstance(cell, bool | np.bool_):
            return str(bool(cell))
        if isinstance(cell, Integral):
            return str(int(cell))
        if isinstance(cell, Real | Decimal):
            # Going through `str` makes 0.1 the same level in float32 as in float64.
            number = float(str(cell) if isinstance(cell, np.floating) else cell)
            return None if math.isnan(number) else repr(number).removesuffix(".0")
        if hasattr(cell, "start_time") and not self.declared_categorical:  # A pandas Period.
            return str(cell.start_time)
        has_text = type_name in ("Interval", "UUID") or isinstance(cell, date | time | timedelta)
        if has_text or self.declared_categorical or self.typed_categorical:
            return str(cell)
        raise TypeError(f"{self.label} holds a {type_name}: {_WRONG_TYPE}")


def as_numbers(array: np.ndarray, label: str) -> np.ndarray:
    """A vector or a matrix (rows, columns) of any cells as float64. Errors call it `label`."""
    columns = [Column(label, cells).numbers() for cells in array.reshape(len(array), -1).T]
    return np.column_stack(columns).reshape(array.shape)


def plain_number(cell: Any) -> float | None:
    """The cell itself if it is a number, NaN if it is None, and None if it needs parsing."""
    if cell is None:
        return math.nan
    # A Python int may be too large for a float, so any number near that limit is left to parsing.
    return cell if type(cell) in _NUMBERS and not abs(cell) > 1e300 else None


def as_number(text: str) -> float | None:
    """The value of a plain numeral or truth value; None for any other text."""
    return float(text) if NUMERAL.fullmatch(text) else _TRUTH.get(text.lower())


def is_placeholder(text: str) -> bool:
    """Whether people write this text for a missing cell: '?', '-', 'n/a', '#DIV/0!'."""
    if text[0] == "#":
        return not text[1:2].isdigit()  # '#1042' is a code.
    return text.lower() in _PLACEHOLDERS or not any(map(str.isalnum, text))


def without_placeholders(texts: list[str]) -> list[str]:
    return [text for text in texts if not is_placeholder(text)]


def excerpt_of(texts: list[str]) -> list[str]:
    """Up to 500 evenly spaced texts, cut to 200 characters: enough to tell their usual kind."""
    return [text[:200] for text in texts[:: 1 + len(texts) // 500]]
