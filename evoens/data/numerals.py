"""Deciding whether a column of text holds numbers, categories, or numbers with damaged cells."""

import re
from collections import defaultdict

import numpy as np

from evoens.data.cells import (
    NUMERAL,
    Column,
    as_number,
    excerpt_of,
    is_placeholder,
    without_placeholders,
)
from evoens.data.levels import FEW_LEVELS, has_recurring_cells, recurring_cells
from evoens.data.spellings import MIN_ROWS
from evoens.data.warning import warn

_MONEY = r"[$€£¥₹₩₽₺₪₫฿₦]|r\$|us\$|(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|pln|rs|kr)\b\.?"
# Digits with a decimal mark or thousands separators. The separators must leave groups of three
# digits, unlike the marks in a telephone number or a version.
_DIGITS = (
    r"(\d*[.,]?\d+[.,]?"
    r"|\d{1,3}(?P<mark>[\s.,'’_])(\d{2,3}(?P=mark))*\d{3}((?!(?P=mark))[.,]\d+)?)(e[-+]?\d+)?"
)
# Matches 3,5   1 200   1'200.50   $5   USD 5   (12)   <0.1   12%   3 €   −5
_FORMATTED = re.compile(rf"([-+−–<>≤≥~≈(\s]|{_MONEY})*{_DIGITS}([-\s%‰)*]|{_MONEY})*", re.I)
# Matches 12kg   5 m2   20 °C   637.9 sq ft   5.1 mg / dL
_WITH_UNIT = re.compile(r"[-+−]?\d[\d\s.,]*(?P<unit>(?:[^\W\d_]|°)(\S{0,11}|\D{0,6}))")
_ANSWER = re.compile(r"[<>≤≥]=?\s*[\d.]+|[\d.]+\s*\+|\d+-")  # As in surveys: <5   90+   1990-
_CODE = re.compile(r"[A-Za-z]+\d+[A-Za-z]*|\d+[A-Za-z]+")  # C170   14B
_ZERO_PADDED = re.compile(r"0\d+")
_SECTION = re.compile(r"\d+(\.(0|[1-9]\d*))?")  # 1.10, but not 1.05 or 2.00.


def is_categorical(column: Column) -> bool:
    """Whether the column holds categories, and not numbers.

    Raises if most cells are quantities but some are not plain numerals, such as "3,5", "12 kg" or
    "?". Reading such a column as categories would silently throw away its order.
    """
    if column.declared_categorical or column.typed_categorical:
        return True
    if column.is_numeric:
        return False
    if _are_codes(column):
        return True
    odd = [text for text in column.texts if as_number(text) is None]
    if not odd:
        return False
    filled = without_placeholders(excerpt_of(column.texts))
    quantities = _quantities(filled)
    # One or two codes among numbers may be typing errors.
    codes = set(filter(_CODE.fullmatch, filled)).difference(quantities)
    if not quantities or 2 * len(quantities) < len(filled) or len(codes) >= MIN_ROWS:
        return True
    # Numerals beside answers such as "5+", "2B" or "more" are categories too, if they all repeat.
    recurring = recurring_cells(column)
    has_answers = any(text in recurring and not _is_damage(text) for text in odd)
    if has_answers and 2 * recurring.total() > column.counts().total():
        if len(column.texts) <= FEW_LEVELS:
            return True
        if 2 * sum(map(str.isalnum, quantities)) > len(quantities):
            warn(
                f"{column.label} is read as categories, since it holds {odd[0]!r} and its values "
                "repeat. If it is a quantity, replace such cells by numbers or by NaN."
            )
            return True
    column.refuse(
        "looks numeric",
        next(filter(_is_damage, odd), odd[0]),
        "is not a plain number. Clean it (pandas.read_csv has decimal, thousands and na_values) "
        "or, if its values are categories, list it in the `categorical` parameter.",
    )


def _are_codes(column: Column) -> bool:
    """Whether a column of numerals holds codes, which reading them as numbers would damage.

    Postal codes are whole numbers that repeat, some with leading zeros. Versions and sections have
    both 1.1 and 1.10, and the numbers after the point count up, unlike those of prices such as 9.5,
    9.50 and 4.99.
    """
    if all(text.isdigit() or is_placeholder(text) for text in column.texts):
        padded = any(map(_ZERO_PADDED.fullmatch, recurring_cells(column)))
        return padded and has_recurring_cells(column)
    if not all(_SECTION.fullmatch(text) or is_placeholder(text) for text in column.texts):
        return False
    minors = {text.partition(".")[2] for text in column.texts if not is_placeholder(text)}
    # Counting on from 9, no step between the minor numbers may be large.
    if (np.diff(np.unique([9.0, *(float(m) for m in minors if len(m) > 1)])) > 3).any():
        return False
    recurring = recurring_cells(column)
    return any("." in text and f"{text}0" in recurring for text in recurring)


def _quantities(texts: list[str]) -> list[str]:
    """The texts that are numbers in any notation, or numbers followed by the commonest unit.

    Only one unit counts, because the letters of codes such as 2B and 4D look like many units.
    """
    numbers, by_unit = [], defaultdict(list)
    for text in texts:
        if NUMERAL.fullmatch(text) or _FORMATTED.fullmatch(text):
            numbers.append(text)
        elif match := _WITH_UNIT.fullmatch(text):
            by_unit[match["unit"].lower()].append(text)
    return numbers + max(by_unit.values(), key=len, default=[])


def _is_damage(text: str) -> bool:
    """Whether the text can only be a missing cell, or a number in a notation like "3,5" or "$5"."""
    return is_placeholder(text) or bool(_FORMATTED.fullmatch(text) and not _ANSWER.fullmatch(text))
