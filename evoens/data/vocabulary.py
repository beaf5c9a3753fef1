"""Reading a column by its known levels."""

import math
import re
from collections import Counter

import numpy as np

from evoens.data.cells import Column, as_number, without_placeholders
from evoens.data.frames import LARGE_BATCH
from evoens.data.spellings import folded

_CODE = re.compile(r"[A-Za-z]{1,2}|[A-Z]{3}|\S*\d\S*")


class Vocabulary:
    """The code of each level: as written, and loosely where that leaves no doubt."""

    def __init__(self, levels: tuple[str, ...]) -> None:
        keys = loose_keys(levels)
        counts = Counter(keys)
        self._exact = {level: code for code, level in enumerate(levels)}
        self._loose = {key: code for code, key in enumerate(keys) if counts[key] == 1}

    def read(self, column: Column) -> np.ndarray:
        """Each cell's code, or NaN where it is missing or unknown."""
        texts, rows = column.distinct
        return np.array([self._code(text) for text in texts], np.float64)[rows]

    def exact(self, cell: object) -> float | None:
        """The code of a cell that is written as its level is, NaN for None, and otherwise None."""
        if cell is None:
            return math.nan
        return self._exact.get(cell) if type(cell) is str and cell else None

    def refuse_foreign(self, column: Column) -> None:
        """Raise if a column that holds no known level holds another kind of value altogether."""
        texts, levels = without_placeholders(column.texts), list(self._exact)
        if not texts or len(levels) < 2:
            return
        given, known = set(map(_form, texts)), set(map(_form, levels))
        numerals_for_names = given == {"numeral"} and "numeral" not in known
        if column.counts().total() < LARGE_BATCH:
            foreign = numerals_for_names and not isinstance(column.example, str | bytes)
        else:
            # The rows of one new shop, or of new shops with names like the old, are only unknown.
            foreign = numerals_for_names or (len(set(texts)) > 1 and given.isdisjoint(known))
        if foreign:
            raise ValueError(
                f"{column.label} holds none of the levels that it had in training: it holds values "
                f"such as {texts[:3]}, and had {levels[:3]}. Pass them as in training, or as "
                "missing cells if they are all new."
            )

    def _code(self, text: str | None) -> float:
        if text is None:
            return math.nan
        return self._exact[text] if text in self._exact else self._loose.get(_key(text), math.nan)


def loose_keys(levels: tuple[str, ...]) -> list[str | float]:
    """What each level is matched by. Where 1.1 and 1.10 differ, 1.20 is not 1.2 either."""
    keys = [_key(level) for level in levels]
    fractions = [key for key in keys if isinstance(key, float) and key % 1]
    spelled = set(fractions) if len(set(fractions)) < len(fractions) else set()
    return [folded(level) if key in spelled else key for level, key in zip(levels, keys)]


def _key(level: str) -> str | float:
    """What stays of a level without case, stray spaces, or a number's spelling and precision."""
    value = as_number(level)
    if value is None or abs(value) >= 2**53:
        return folded(level)
    return value if value.is_integer() else float(np.float32(value))


def _form(text: str) -> str:
    """Whether the text is a "numeral", a "code" such as TX or S104, or a "name"."""
    if as_number(text) is not None:
        return "numeral"
    return "code" if _CODE.fullmatch(text) else "name"
