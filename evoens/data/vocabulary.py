"""Looking up the cells of a category among the levels that a model has stored."""

import math
import re
from collections import Counter

import numpy as np

from evoens.data.cells import Column, as_number, without_placeholders
from evoens.data.frames import LARGE_BATCH
from evoens.data.spellings import folded

_CODE = re.compile(r"[A-Za-z]{1,2}|[A-Z]{3}|\S*\d\S*")


class Vocabulary:
    """Maps a cell to the code of its level, which is the level's position in `levels`.

    A cell that equals no level may still match one *loosely*: up to case, stray spaces, or the way
    a number is written. A loose match counts only if it fits a single level.
    """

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
        """A fast look-up: the code of a cell that equals a level, or NaN for the cell None.

        For any other cell the result is None, and `read` must decide.
        """
        if cell is None:
            return math.nan
        return self._exact.get(cell) if type(cell) is str and cell else None

    def refuse_foreign(self, column: Column) -> None:
        """For a column in which no cell is a known level: raise if the cells are of another kind.

        Numbers in place of names, for instance, suggest that the column was encoded differently in
        training.
        """
        texts, levels = without_placeholders(column.texts), list(self._exact)
        if not texts or len(levels) < 2:
            return
        given, known = set(map(_kind_of, texts)), set(map(_kind_of, levels))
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
        """The code of the level that a text matches exactly or loosely, or NaN."""
        if text is None:
            return math.nan
        code = self._exact.get(text)
        return self._loose.get(_loose_key(text), math.nan) if code is None else code


def loose_keys(levels: tuple[str, ...]) -> list[str | float]:
    """For each level, the key by which cells match it loosely.

    If two levels such as "1.1" and "1.10" are the same number, the column holds versions. Its
    decimals then keep their text as the key, so that "1.20" does not match "1.2".
    """
    keys = [_loose_key(level) for level in levels]
    fractions = [key for key in keys if isinstance(key, float) and key % 1]
    spelled = set(fractions) if len(set(fractions)) < len(fractions) else set()
    return [folded(level) if key in spelled else key for level, key in zip(levels, keys)]


def _loose_key(level: str) -> str | float:
    """A numeral's value, in single precision if it has a fraction; any other text without case."""
    value = as_number(level)
    if value is None or abs(value) >= 2**53:
        return folded(level)
    return value if value.is_integer() else float(np.float32(value))


def _kind_of(text: str) -> str:
    """Whether the text is a "numeral", a "code" such as TX or S104, or a "name"."""
    if as_number(text) is not None:
        return "numeral"
    return "code" if _CODE.fullmatch(text) else "name"
