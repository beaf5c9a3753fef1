"""The cells of one column, as text or as numbers."""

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

NUMERAL = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_PLACEHOLDERS = {"na", "n/a", "n.a.", "nd", "n.d.", "null", "none", "missing", "unknown", "<na>"}
_NUMBERS = {float, int, bool, np.float64, np.int64, type(None)}
_WRONG_TYPE = "each argument must be a string or a number."  # scikit-learn's checks expect this.
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Column:
    """One column's cells. Errors name it by `label`, and count rows from `first_row`.

    It is categorical if the user has declared that, or its type says so. Where there is a
    `zone`, the values are dates in UTC that the user sees in that zone. An ordered category has
    a `scale` of its levels, lowest first.
    """

    label: str
    values: np.ndarray
    declared_categorical: bool = False
    first_row: int = 0
    typed_categorical: bool = False
    zone: tzinfo | None = None
    scale: Sequence[object] = ()

    def __post_init__(self) -> None:
        if self.values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, but {self.label} is complex.")

    @property
    def is_numeric(self) -> bool:
        """Whether its type is one of numbers."""
        return self.values.dtype.kind in "biuf"

    @cached_property
    def distinct(self) -> tuple[list[str | None], np.ndarray]:
        """The distinct cells as text, None for a missing one, and each row's index among them."""
        kind = self.values.dtype.kind
        if kind in "biufmM":
            values, codes = np.unique(self.values, return_inverse=True)
            cells = values.astype(f"{kind}8[us]") if kind in "mM" else values
            # `tolist` would widen a float32 0.1 to 0.10000000149, which is another level.
            return list(map(self._text, cells if kind == "f" else cells.tolist())), codes
        index: dict[object, int] = {}
        try:
            found = [index.setdefault(cell, len(index)) for cell in self.values.tolist()]
        except TypeError:
            raise TypeError(f"{self.label} holds a list or the like: {_WRONG_TYPE}") from None
        return [self._text(cell) for cell in index], np.array(found, np.intp)

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells that are not missing."""
        return [text for text in self.distinct[0] if text is not None]

    @property
    def ordered_levels(self) -> tuple[str, ...]:
        """Its `scale`, as text."""
        return tuple(dict.fromkeys(filter(None, map(self._text, self.scale))))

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
        """A cell that is not missing, as it was given. There must be one."""
        return self.values[self._row(self.texts[0])]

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
        texts, codes = self.distinct
        numbers = [math.nan if text is None else as_number(text) for text in texts]
        if None in numbers:
            self.refuse("must be numeric", str(texts[numbers.index(None)]), "is no plain number.")
        return np.array(numbers, np.float64)[codes]

    def refuse(self, nature: str, text: str, fault: str) -> NoReturn:
        """Raise an error that names the column, and the first row that holds `text`."""
        row = self.first_row + self._row(text)
        raise ValueError(f"{self.label} {nature}, but row {row} holds {text!r}, which {fault}")

    def _row(self, text: str) -> int:
        texts, codes = self.distinct
        return int(np.argmax(codes == texts.index(text)))

    def _text(self, cell: object) -> str | None:
        if isinstance(cell, bytes):
            cell = cell.decode(errors="backslashreplace")
        if isinstance(cell, str):
            text = cell.strip()
            return None if text in ("", "nan", "NaN", "NaT") else normalize("NFC", text)
        kind = type(cell).__name__
        if cell is None or kind in ("NAType", "NaTType", "MaskedConstant"):
            return None
        if isinstance(cell, np.datetime64 | np.timedelta64):
            return self._text(cell.astype(f"{cell.dtype.kind}8[us]").item())
        if isinstance(cell, bool | np.bool_):
            return str(bool(cell))
        if isinstance(cell, Integral):
            return str(int(cell))
        if isinstance(cell, Real | Decimal):
            # 0.1 is one level in any precision.
            number = float(str(cell) if isinstance(cell, np.floating) else cell)
            return None if math.isnan(number) else repr(number).removesuffix(".0")
        if hasattr(cell, "start_time") and not self.declared_categorical:  # A period.
            return str(cell.start_time)
        has_text = kind in ("Interval", "UUID") or isinstance(cell, date | time | timedelta)
        if has_text or self.declared_categorical or self.typed_categorical:
            return str(cell)
        raise TypeError(f"{self.label} holds a {kind}: {_WRONG_TYPE}")


def as_numbers(array: np.ndarray, label: str) -> np.ndarray:
    """A vector or a matrix (rows, columns) of any cells as float64. Errors call it `label`."""
    columns = [Column(label, cells).numbers() for cells in array.reshape(len(array), -1).T]
    return np.column_stack(columns).reshape(array.shape)


def plain_number(cell: Any) -> float | None:
    """The cell if it is already a number, NaN for None, and None if it needs parsing."""
    if cell is None:
        return math.nan
    return cell if type(cell) in _NUMBERS and not abs(cell) > 1e300 else None


def as_number(text: str) -> float | None:
    """The value of a plain numeral or truth value; None for any other text."""
    return float(text) if NUMERAL.fullmatch(text) else _TRUTH.get(text.lower())


def is_placeholder(text: str) -> bool:
    """Whether people write this for a missing cell: '?', '-', 'n/a', '#DIV/0!'."""
    if text[0] == "#":
        return not text[1:2].isdigit()  # '#1042' is a code.
    return text.lower() in _PLACEHOLDERS or not any(map(str.isalnum, text))


def without_placeholders(texts: list[str]) -> list[str]:
    """The texts that do not stand for a missing cell."""
    return [text for text in texts if not is_placeholder(text)]


def some(texts: list[str]) -> list[str]:
    """An even sample of up to 500 texts, cut short: enough to tell what most of them are."""
    return [text[:200] for text in texts[:: 1 + len(texts) // 500]]
