"""Telling a column of numbers written as text from one of categories."""

import re

import numpy as np

from evoens.data.cells import NUMERAL, Column, as_number, is_placeholder, some
from evoens.data.levels import MIN_ROWS

_MONEY = r"[$€£¥₹₩₽₺₪₫฿₦]|r\$|us\$|(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|pln|rs|kr)\b\.?"
# Thousands come in threes, unlike the parts of a telephone number or a version.
_DIGITS = (
    r"(\d*[.,]?\d+[.,]?"
    r"|\d{1,3}(?P<mark>[\s.,'’_])(\d{2,3}(?P=mark))*\d{3}((?!(?P=mark))[.,]\d+)?)(e[-+]?\d+)?"
)
# 3,5   1 200   1'200.50   $5   USD 5   (12)   <0.1   12%   3 €, and a typographic minus sign.
_FORMATTED = re.compile(rf"([-+−–<>≤≥~≈(\s]|{_MONEY})*{_DIGITS}([-\s%‰)*]|{_MONEY})*", re.I)
# 12kg   5 m2   20 °C   637.9 sq ft   5.1 mg / dL
_WITH_UNIT = re.compile(
    r"[-+−]?\d[\d\s.,]*(?P<unit>([^\W\d_]|°)[^\s\d]{0,7}\d?|\s[^\W\d_]\D{0,11})"
)
_STREET = re.compile(r"\D (st|street|rd|road|ave|avenue|lane|ln|way|dr|drive|blvd)\.?$", re.I)
_SECTION = re.compile(r"\d+(\.(0|[1-9]\d*))?")  # 1.10, but not 1.05 or 2.00.
FEW_LEVELS = 10


def is_categorical(column: Column) -> bool:
    """Whether the column holds categories. Raises where it looks like damaged numbers."""
    if column.declared_categorical or column.typed_categorical:
        return True
    if column.is_numeric:
        return False
    if _are_sections(column):
        return True
    if all(as_number(text) is not None for text in column.texts):
        return False
    if not _mostly_numeric([text for text in some(column.texts) if not is_placeholder(text)]):
        return True
    odd = [text for text in column.texts if as_number(text) is None]
    if len(set(column.texts)) <= FEW_LEVELS:
        # Few levels with common words among them, as in 2, 3, 4, "more", are categories.
        texts, codes = column.distinct
        cells, common = np.array(texts, object)[codes], max(2, 0.05 * len(codes))
        if all(_is_word(text) and (cells == text).sum() >= common for text in odd):
            return True
    column.refuse_number(
        odd[0],
        "Clean it (pandas.read_csv has decimal, thousands and na_values) or, if its values are "
        "categories, list it in the `categorical` parameter.",
    )


def _are_sections(column: Column) -> bool:
    """Whether these are versions or sections: 1.1 and 1.10 are both in use, and the numbers after
    the point count up, as those of prices such as 9.5, 9.50 and 4.99 do not."""
    if not all(_SECTION.fullmatch(text) or is_placeholder(text) for text in column.texts):
        return False
    minors = {text.partition(".")[2] for text in column.texts if not is_placeholder(text)}
    if (np.diff(np.unique([9.0, *(float(m) for m in minors if len(m) > 1)])) > 3).any():
        return False
    texts, codes = column.distinct
    common = {text for text, count in zip(texts, np.bincount(codes)) if count >= MIN_ROWS}
    return any(text and "." in text and f"{text}0" in common for text in common)


def _mostly_numeric(texts: list[str]) -> bool:
    others = [text for text in texts if not (NUMERAL.fullmatch(text) or _FORMATTED.fullmatch(text))]
    matches = (_WITH_UNIT.fullmatch(text) for text in others if not _STREET.search(text))
    units = [match["unit"].strip().lower() for match in matches if match]
    # A quantity has few units. Addresses and codes have many endings.
    numeric = len(texts) - len(others) + len(units) * (len(set(units)) <= FEW_LEVELS)
    return numeric > 0 and 2 * numeric >= len(texts)


def _is_word(text: str) -> bool:
    return not is_placeholder(text) and not _FORMATTED.fullmatch(text)
