"""Telling numbers from categories, ids and useless columns."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from evoens.data.cells import (
    NUMERAL,
    Column,
    as_number,
    excerpt_of,
    is_placeholder,
    without_placeholders,
)
from evoens.data.frames import Frame
from evoens.data.levels import (
    FEW_LEVELS,
    MIN_ROWS,
    equal_rows,
    has_recurring_cells,
    recurring_cells,
)
from evoens.parameters import warn

_MONEY = r"[$€£¥₹₩₽₺₪₫฿₦]|r\$|us\$|(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|pln|rs|kr)\b\.?"
# Digits with a decimal mark or thousands separators. The separators must leave groups of three
# digits, unlike the marks in a telephone number or a version. The first line matches 12, 3,5 and
# .5; the second 1,200.50 and the Indian 12,34,567, where `mark` is the thousands separator.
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

_SMALL_TABLE = 2**22  # Cells of a dense table that is always affordable: 32 MB.
_CELLS_PER_ENTRY = 8  # A larger dense table may have this many cells for each stored entry of X.
_FEWEST_COLUMNS = 32  # This many columns are read, however long and sparse the table is.
_FALSE_DISCOVERIES = 0.1  # The accepted share of chance among the columns chosen for their p-value.
_MIN_IDS = 20  # Fewer distinct values are codes, whatever the column is called.
SIGNIFICANCE = 0.0005
"""The p-value below which a column counts as associated with y."""
N_BINS = 10
"""Other modules' tests for an effect of any shape cut a column into so many bins of equal size."""
# An id's name in lower-case words, like "customer id", but not "reynolds number" or "phone price".
_ID_NAME = re.compile(
    r"id .*|(.* )?(id|uid|uuid|guid|ssn|iban|mrn|tel|mobile|account|(tele)?phone"
    r"|(customer|client|user|member|patient|order|account)id|(account|card|case|client|customer|employee"
    r"|invoice|member|mobile|order|passport|patient|phone|policy|serial|ticket|user) "
    r"(no|nr|num|number|key))"
)
# A saved pandas index has the first name in Parquet, and the second or an empty name in a CSV file.
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0|")
_SERIAL_STEP = 20  # The largest median step of a serial number, which has gaps in a sampled table.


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
    odd = [text for text in column.texts if as_number(text) is None]  # They are no numerals.
    if not odd:
        return False
    # The column is a category if under half of an excerpt are quantities, or it has `MIN_ROWS` (3)
    # different codes. One or two codes among numbers may be typing errors.
    filled = without_placeholders(excerpt_of(column.texts))
    quantities = _quantities(filled)
    codes = set(filter(_CODE.fullmatch, filled)).difference(quantities)
    if not quantities or 2 * len(quantities) < len(filled) or len(codes) >= MIN_ROWS:
        return True
    # Numerals beside answers such as "5+", "2B" or "more" are categories too, if they all repeat.
    recurring = recurring_cells(column)  # The row count of each text with `MIN_ROWS` or more.
    has_answers = any(text in recurring and not _is_damage(text) for text in odd)
    if has_answers and 2 * recurring.total() > column.counts().total():
        if len(column.texts) <= FEW_LEVELS:
            return True
        # With many levels, most quantities must also look like codes: 12 or 2B, and not 1.5.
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
    # The minor numbers after 9 must count up, in steps of at most 3: .10 and .12, but not .50.
    if (np.diff(np.unique([9.0, *(float(m) for m in minors if len(m) > 1)])) > 3).any():
        return False
    recurring = recurring_cells(column)
    # Some numeral must recur both with and without a last zero, as 1.1 and 1.10 do.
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


def columns_to_read(
    frame: Frame, targets: np.ndarray, weights: np.ndarray, declared: Collection[int]
) -> np.ndarray:
    """The positions of the columns that the model reads: all, unless X is large and sparse.

    The model makes X dense, so only as many columns are read as fit into a few times the memory of
    the sparse X. Columns that correlate significantly with y come first, and then the columns with
    the most entries. Ranking all columns by correlation would pick many by chance, and make the
    held-out loss too optimistic. The `declared` columns are always read.
    """
    n_rows, n_columns = frame.shape
    if not (frame.is_sparse and frame.is_matrix):
        return np.arange(n_columns)
    limit = max(max(_SMALL_TABLE, _CELLS_PER_ENTRY * frame.data.nnz) // n_rows, _FEWEST_COLUMNS)
    if limit >= n_columns:
        return np.arange(n_columns)
    # SciPy is slow to import, and a model that only predicts does not need it.
    from scipy.sparse import csr_array
    from scipy.stats import false_discovery_control

    # In a CSR matrix, `data` has the stored entries and `indices` the column of each.
    x = csr_array(frame.data[weights > 0], dtype=np.float64)
    x.sum_duplicates()
    infinite = x.indices[np.isinf(x.data)]  # The first is read, to raise an error with its cell.
    x.data[~np.isfinite(x.data)] = 0.0
    counts = np.bincount(x.indices, x.data != 0, n_columns)
    x.data /= abs(x).max(axis=0).toarray().ravel()[x.indices] + 1e-300  # Keeps the squares finite.
    p_values = _p_values(x, targets[:, weights > 0], weights[weights > 0])
    adjusted = false_discovery_control(np.where(counts < MIN_ROWS, 1.0, p_values))
    # The last key sorts first: significant columns by p-value, and then the rest by entries.
    best = np.lexsort((-counts, np.where(adjusted <= _FALSE_DISCOVERIES, p_values, np.inf)))
    wanted = {*best[: min(limit, np.count_nonzero(counts) or 1)], *declared, *infinite[:1]}
    warn(
        f"Of the {n_columns:,} columns of the sparse X, the model reads the {len(wanted):,} "
        "that are fullest or clearly tied to y. The rest are left out."
    )
    return np.array(sorted(wanted))


def is_numeric_id(name: str, values: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> bool:
    """Whether a numeric column is an id, which the model should leave out.

    That is a saved pandas index, or a column that is named like an id and holds scattered whole
    numbers that do not correlate with y. Storing an id's values could identify people. A serial
    number is no id: it orders the rows in time, and its range reveals nothing private. `groups`
    has each row's group, which is the row itself if the user declared none.
    """
    if _INDEX_NAME.fullmatch(name):
        return len(np.unique(values)) == len(values) and bool((values == values.round()).all())
    # "customerID" and "customer_id" both become the words "customer id".
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    if not _ID_NAME.fullmatch(" ".join(words).lower()):
        return False
    filled = np.flatnonzero(np.isfinite(values))
    distinct, first = np.unique(values[filled], return_index=True)
    # An id has many distinct values, all whole, with on average at most `MIN_ROWS` groups each.
    n_pairs = len(equal_rows([values, groups], filled)[0])
    if len(distinct) < max(_MIN_IDS, n_pairs / MIN_ROWS) or (distinct % 1).any():
        return False
    # A serial number has small steps, or rises with the row in which it first occurs.
    if np.median(np.diff(distinct)) <= _SERIAL_STEP or (np.diff(first) > 0).all():
        return False
    ranks, equal_weights = np.linspace(-1, 1, len(distinct)), np.ones(len(distinct))
    return _p_values(ranks[:, None], targets[:, filled[first]], equal_weights)[0] > SIGNIFICANCE


def _p_values(x: Any, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of x (rows, columns), the p-value of its correlation with the ranks of y.

    Ranks keep an outlier from deciding. Several outputs get Bonferroni's correction.
    """
    from scipy.special import ndtr

    # z is a weighted sum of x times the ranks, over its standard deviation if the two are
    # unrelated. It is then about normal, and `ndtr` is the normal distribution function.
    shares = weights / weights.sum()
    z = np.max([abs(x.T @ (shares * _standardised_ranks(y, shares))) for y in targets], axis=0)
    z /= np.sqrt((x * x).T @ shares**2) + 1e-300
    return np.minimum(2 * len(targets) * ndtr(-z), 1.0)


def _standardised_ranks(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values' ranks, with mean 0 and variance 1 under weights `shares` that sum to 1."""
    index = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(index, shares)
    ranks = (sizes.cumsum() - sizes / 2)[index] - 0.5  # Equal values share their middle rank.
    return ranks / np.sqrt(shares @ ranks**2) if len(sizes) > 1 else np.zeros(len(values))
