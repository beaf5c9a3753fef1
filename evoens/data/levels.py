"""Which levels of a category a model stores, and how new cells are matched to them.

A level that only one or two rows have would point at those rows, and give their targets away. So a
level is stored only if enough different rows share it. Where the user has declared groups, such as
patients, enough different groups must share it too.

A `Column` gives its cells as text: `texts` has the distinct ones that are not missing, `distinct`
has them (with None for missing) and each row's index among them, and `counts` counts their rows.
"""

import math
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from unicodedata import normalize

import numpy as np

from evoens.data.cells import Column, as_number, excerpt_of, without_placeholders
from evoens.data.frames import LARGE_BATCH
from evoens.data.words import caseless
from evoens.parameters import warn

MIN_ROWS = 3
"""A value that this many rows hold *recurs*: it is no typing error, and points at no single row."""

_TINY_TABLE = 12  # In a table of up to this many rows, two rows are enough to store a level.
FEW_LEVELS = 24  # A column with at most this many distinct cells is a category, and no id or text.
MIN_PRIVATE_ROWS = 5
"""The rows that must share a word before a model stores it, or one of many levels if those rows
are all equal."""
MIN_DISTINCT = 8
"""Fewer distinct values neither identify rows nor show which values are ordinary."""
_MIN_COVERAGE = 0.25  # A column with a smaller share of its cells in common levels holds ids.
_EMAIL = re.compile(r"[^@\s]@[^@\s]+\.\w")

_CODE = re.compile(r"[A-Za-z]{1,2}|[A-Z]{3}|\S*\d\S*")  # Matches TX, USA and S104, but not Texas.


def tidy(text: str) -> str:
    """The text as a spreadsheet shows it: no stray spaces, and accents in one Unicode form."""
    return normalize("NFC", " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()))


def folded(text: str) -> str:
    """The tidy text without case, which is equal for all spellings of a level."""
    return caseless(tidy(text))


def usual_spellings(counts: Mapping[str, int], join_cases: bool = True) -> dict[str, str]:
    """Map each text to the spelling that stands for it. `counts` has each text's number of rows.

    Texts that look identical become the commonest among them. With `join_cases`, a rare text also
    joins a text that differs only by case, if exactly one such text recurs.
    """
    usual, totals = dict[str, str](), Counter[str]()
    for group in _group_by(counts, tidy):
        commonest = min(group, key=lambda text: (-counts[text], text != tidy(text), text))
        usual |= dict.fromkeys(group, commonest)
        totals[commonest] = sum(counts[text] for text in group)
    joined: dict[str, str] = {}
    for group in _group_by(totals, folded) if join_cases else ():
        recurring = [text for text in group if totals[text] >= MIN_ROWS]
        if len(recurring) == 1:
            joined |= dict.fromkeys(group, recurring[0])
    return {text: joined.get(usual[text], usual[text]) for text in counts}


def warn_of_spellings(label: str, usual: Mapping[str, str]) -> None:
    """Warn of texts that were joined to a spelling in another case, and of those that were not.

    `usual` is a result of `usual_spellings`, and `label` names the column.
    """
    joined = [f"{text!r} as {new!r}" for text, new in usual.items() if tidy(text) != tidy(new)]
    groups = _group_by(dict.fromkeys(usual.values()), folded)
    apart = [" and ".join(map(repr, sorted(group))) for group in groups if len(group) > 1]
    if joined:
        warn(
            f"{label} holds stray spellings of under {MIN_ROWS} rows each, and reads "
            f"{'; '.join(joined[:5])}."
        )
    if apart:
        warn(
            f"{label} holds values that differ only by case, and they are kept apart: "
            f"{'; '.join(apart[:5])}. If they mean the same, spell them alike."
        )


def _group_by(texts: Iterable[str], key: Callable[[str], str]) -> Iterable[list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return groups.values()


@dataclass(frozen=True)
class DistinctRows:
    """The rows of a table with and without their repeats.

    `used` has the positions of the rows with weight, and `distinct` one position for each set of
    equal rows. `copies` says that equal rows are duplicates of one observation, because some
    numeric column nearly identifies a row. Without such a column, equal rows may be separate
    observations. `groups` has the declared group of each `used` row, or is None.
    """

    used: np.ndarray
    distinct: np.ndarray
    copies: bool
    groups: np.ndarray | None

    @classmethod
    def of(
        cls,
        used: np.ndarray,
        numbers: Sequence[np.ndarray],
        others: Sequence[np.ndarray],
        groups: np.ndarray | None,
    ) -> "DistinctRows":
        """Compare the `used` rows on the numeric columns `numbers` and on the `others`.

        The `others` are codes or targets: they tell rows apart, but have no say in `copies`.
        `groups` has the group of every row of the table.
        """
        distinct = equal_rows([*numbers, *others], used)[0]
        used_groups = None if groups is None else groups[used]
        return cls(used, distinct, identifies_rows(numbers, distinct), used_groups)


def equal_rows(columns: Iterable[np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the `rows` into sets that are equal in all `columns`. NaN equals NaN.

    Returns the first row of each set, with the sets in lexicographic order, and for each of the
    `rows` the number of its set. This is `np.unique(axis=1)`, but each column only breaks the ties
    that earlier columns left, so most columns are never sorted.
    """
    below = np.zeros(len(rows), np.intp)  # For each row, how many rows sort strictly before it.
    tied = np.arange(len(rows))  # The rows that still share their set with another row.
    for column in columns:
        if not len(tied):
            break
        values, codes = np.unique(column[rows[tied]], return_inverse=True)
        # A key packs a row's former set, named by its `below`, with its code in this column.
        keys, sets, counts = np.unique(
            below[tied] * len(values) + codes, return_inverse=True, return_counts=True
        )
        # The column splits each former set into new sets. A new set's `below` grows by the sizes of
        # the earlier new sets that came from the same former set.
        before, former_sets = counts.cumsum() - counts, keys // len(values)
        first_of_former = former_sets.searchsorted(former_sets)
        below[tied] += (before - before[first_of_former])[sets]
        tied = tied[counts[sets] > 1]
    _, firsts, equals = np.unique(below, return_index=True, return_inverse=True)
    return rows[firsts], equals


def identifies_rows(columns: Iterable[np.ndarray], rows: np.ndarray, needed: int = 1) -> bool:
    """Whether at least `needed` of the columns each have a different value in most of the rows."""
    sizes = (len(np.unique(cells[rows])) for cells in columns)
    identifying = (size for size in sizes if size >= MIN_DISTINCT and 2 * size > len(rows))
    return len(list(islice(identifying, needed))) == needed


def groups_needed(groups: np.ndarray, rows_needed: int) -> int:
    """How many of the `groups` must share a value that needs `rows_needed` rows to be stored.

    It is as many groups as rows, but at most a quarter of all groups, and at least two.
    """
    n_groups = len(np.unique(groups))
    return int(np.clip(n_groups // 4, min(n_groups, 2), rows_needed))


def shared_values(cells: np.ndarray, groups: np.ndarray | None, rows_needed: int) -> np.ndarray:
    """The distinct `cells` that enough groups share, given each cell's group; all, without any."""
    if groups is None:
        return np.unique(cells)
    one_for_each_group = equal_rows([cells, groups], np.arange(len(cells)))[0]
    values, counts = np.unique(cells[one_for_each_group], return_counts=True)
    return values[counts >= groups_needed(groups, rows_needed)]


def common_levels(column: Column, rows: DistinctRows) -> tuple[str, ...]:
    """The levels of a category that a model stores, sorted.

    A declared category keeps all levels. Otherwise spellings are joined, and a level needs enough
    rows and groups. A column of ids, names, e-mail addresses or free text has no levels to store.
    """
    by_text = column.counts(rows.used)
    if column.declared_categorical:
        return tuple(sorted(set(usual_spellings(by_text, join_cases=False).values())))
    if has_addresses(column):
        return ()
    usual = usual_spellings(by_text)
    counts, without_copies = Counter[str](), Counter[str]()
    distinct = column.counts(rows.distinct)
    for text, level in usual.items():
        counts[level] += by_text[text]
        without_copies[level] += distinct[text]
    # A level is stored if enough rows that differ from each other hold it. Where equal rows may
    # be separate observations, those count too.
    least = 2 if len(rows.used) <= _TINY_TABLE else MIN_ROWS
    levels = {level for level in counts if without_copies[level] >= least}
    if not rows.copies:
        # A column of many levels may name people, whose equal rows are likelier to be copies.
        least = least if len(counts) <= FEW_LEVELS else MIN_PRIVATE_ROWS
        levels |= {level for level in counts if counts[level] >= least}
    if rows.groups is not None:
        texts, codes = column.distinct
        cells = np.array([usual.get(text or "", "") for text in texts], object)[codes[rows.used]]
        levels.intersection_update(shared_values(cells, rows.groups, MIN_ROWS))
    if sum(counts[level] for level in levels) < _MIN_COVERAGE * counts.total():
        return ()
    warn_of_spellings(column.label, {text: usual[text] for text in usual if usual[text] in levels})
    return tuple(sorted(levels))


def recurring_cells(column: Column) -> Counter[str]:
    """The texts that recur, with their numbers of rows."""
    return Counter({text: rows for text, rows in column.counts().items() if rows >= MIN_ROWS})


def has_recurring_cells(column: Column) -> bool:
    """Whether enough of the column's cells hold a recurring text for it to be a category."""
    return recurring_cells(column).total() >= _MIN_COVERAGE * column.counts().total()


def has_addresses(column: Column) -> bool:
    """Whether most of an even sample of the distinct texts hold an e-mail address."""
    examples = excerpt_of(column.texts)
    return 2 * sum(bool(_EMAIL.search(text)) for text in examples) > len(examples)


def describe_rare_cells(column: Column, rows: np.ndarray) -> str:
    """A phrase for a warning: how many `rows` hold a rare level, with the first and the last."""
    texts, codes = column.distinct
    ends = np.unique(rows[[0, -1]])
    shown = [f"{reprlib.repr(texts[codes[row]])} in row {row}" for row in ends]
    label = column.label.removeprefix("Column ")
    return f"{len(rows):,} in column {label}, such as {' and '.join(shown)}"


@dataclass(frozen=True)
class Unstored:
    """What a model does not store of the training table, kept for one warning.

    `left_out` has the columns that are ignored. `rare` has, for each category with rare levels, a
    phrase that describes their cells. `reads_text` says whether the estimator can read free text.
    """

    left_out: Sequence[int] = ()
    rare: Mapping[int, str] = field(default_factory=dict)
    reads_text: bool = True

    def warn(
        self, names: Sequence[str] | None, tried: Container[int] = (), kept: Container[int] = ()
    ) -> None:
        """Give the warning, if anything is not stored.

        `tried` has the columns that were tried as free text. Those of them that were `kept` are
        used after all, and are not mentioned.
        """

        def listed(columns: Sequence[int]) -> str:
            return ", ".join(repr(names[index]) if names else str(index) for index in columns)

        left_out = [index for index in self.left_out if index not in kept]
        rare = [index for index in self.rare if index not in kept]
        if not (left_out or rare):
            return
        sentences = []
        if left_out:
            sentences.append(f"Left out, as ids or free text: column {listed(left_out)}.")
        if rare:
            cells = "; ".join(self.rare[index] for index in rare)
            sentences.append(f"Cells read as missing, since their levels are too rare: {cells}.")
        if useless := [index for index in left_out if index in tried]:
            sentences.append(f"As text, did not lower the held-out loss: column {listed(useless)}.")
        sentences.append("None of these is stored. To keep every level, use `categorical`.")
        if self.reads_text and any(index not in tried for index in (*left_out, *rare)):
            sentences.append("To try the parts of codes, use `text`.")
        warn(" ".join(sentences))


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

    def refuse_unknown(self, column: Column) -> None:
        """For a category with a monotonic constraint: raise for a level that training lacked. As a
        missing cell, it would have no place in the order."""
        for text in column.texts:
            if math.isnan(self._code(text)):
                remedy = "List every level among the column's categories when you fit."
                column.refuse("is in monotonic_cst", text, f"has no place in its order. {remedy}")

    def refuse_foreign(self, column: Column) -> None:
        """For a column in which no cell is a known level: raise if the cells are of another kind.

        Numbers in place of names, for instance, suggest that the column was encoded differently in
        training.
        """
        # A placeholder is a text that people write for a missing cell, such as "n/a".
        texts, levels = without_placeholders(column.texts), list(self._exact)
        if not texts or len(levels) < 2:  # One level does not show what kind the column holds.
            return
        given, known = set(map(_kind_of, texts)), set(map(_kind_of, levels))
        numerals_for_names = given == {"numeral"} and "numeral" not in known
        if column.counts().total() < LARGE_BATCH:
            # A few cells prove little, so they are refused only if they are numbers and not text.
            # `example` is one cell as the user gave it.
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
        code = self._exact.get(text)
        return self._loose.get(_loose_key(text), math.nan) if code is None else code


def loose_keys(levels: tuple[str, ...]) -> list[str | float]:
    """For each level, the key by which cells match it loosely.

    If two levels such as "1.1" and "1.10" are the same number, the column holds versions. Its
    decimals then keep their text as the key, so that "1.20" does not match "1.2".
    """
    keys = [_loose_key(level) for level in levels]
    fractions = [key for key in keys if isinstance(key, float) and key % 1]
    keep_text = set(fractions) if len(set(fractions)) < len(fractions) else set()
    return [folded(level) if key in keep_text else key for level, key in zip(levels, keys)]


def _loose_key(level: str) -> str | float:
    """A numeral's value, or any other text without case. A fraction is rounded to float32, so that
    0.1 matches in either precision. From 2**53 on, a float cannot tell whole numbers apart."""
    value = as_number(level)
    if value is None or abs(value) >= 2**53:
        return folded(level)
    return value if value.is_integer() else float(np.float32(value))


def _kind_of(text: str) -> str:
    if as_number(text) is not None:
        return "numeral"
    return "code" if _CODE.fullmatch(text) else "name"
