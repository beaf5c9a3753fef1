"""Which levels of a category a model may store, and which rows are copies of each other.

A level that only one or two rows have would point at those rows, and give their targets away. So a
level is stored only if enough different rows share it.
"""

import re
import reprlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from evoens.data.cells import Column, excerpt_of
from evoens.data.spellings import MIN_ROWS, usual_spellings, warn_of_spellings
from evoens.data.warning import warn

_TINY_TABLE = 12  # In a table of up to this many rows, two rows are enough to store a level.
FEW_LEVELS = 24  # A column with at most this many distinct cells is a category, and no id or text.
MIN_PRIVATE_ROWS = 5
"""The rows that must share a word, or a level that may name a person, before a model stores it."""
MIN_DISTINCT = 8
"""Fewer distinct values neither identify rows nor show which values are ordinary."""
_MIN_COVERAGE = 0.25  # A column with a smaller share of its cells in common levels holds ids.
_EMAIL = re.compile(r"[^@\s]@[^@\s]+\.\w")


@dataclass(frozen=True)
class DistinctRows:
    """The rows of a table with and without their repeats.

    `used` has the positions of the rows with weight, and `distinct` one position for each set of
    equal rows. `copies` says that equal rows are duplicates of one observation, because some
    numeric column nearly identifies a row. Without such a column, equal rows may be separate
    observations.
    """

    used: np.ndarray
    distinct: np.ndarray
    copies: bool

    @classmethod
    def of(
        cls, used: np.ndarray, numbers: Sequence[np.ndarray], others: Sequence[np.ndarray]
    ) -> "DistinctRows":
        """Compare the `used` rows on the numeric columns `numbers` and on the `others`.

        The `others` are codes or targets: they tell rows apart, but have no say in `copies`.
        """
        distinct = equal_rows([*numbers, *others], used)[0]
        return cls(used, distinct, identifies_rows(numbers, distinct))


def equal_rows(columns: Iterable[np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the `rows` into sets that are equal in all `columns`. NaN equals NaN.

    Returns the first row of each set, with the sets in lexicographic order, and for each of the
    `rows` the number of its set. This is `np.unique(axis=1)`, but each column only breaks the ties
    that earlier columns left, so most columns are never sorted.
    """
    below = np.zeros(len(rows), np.intp)  # For each row, how many rows sort strictly before it.
    tied = np.arange(len(rows))
    for column in columns:
        if not len(tied):
            break
        values, codes = np.unique(column[rows[tied]], return_inverse=True)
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


def common_levels(column: Column, rows: DistinctRows) -> tuple[str, ...]:
    """The levels of a category that a model stores, sorted.

    A declared category keeps all levels. Otherwise spellings are joined, and a level needs enough
    rows. A column of ids, names, e-mail addresses or free text has no levels to store.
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
    least = 2 if len(rows.used) <= _TINY_TABLE else MIN_ROWS
    levels = {level for level in counts if without_copies[level] >= least}
    if not rows.copies:
        # Many levels may be the names of people, whose equal rows are likelier to be copies.
        least = least if len(counts) <= FEW_LEVELS else MIN_PRIVATE_ROWS
        levels |= {level for level in counts if counts[level] >= least}
    if sum(counts[level] for level in levels) < _MIN_COVERAGE * counts.total():
        return ()
    warn_of_spellings(column.label, {text: usual[text] for text in usual if usual[text] in levels})
    return tuple(sorted(levels))


def recurring_cells(column: Column) -> Counter[str]:
    """The texts that at least `MIN_ROWS` rows hold, with their numbers of rows."""
    return Counter({text: rows for text, rows in column.counts().items() if rows >= MIN_ROWS})


def has_recurring_cells(column: Column) -> bool:
    """Whether enough of the column's cells hold a recurring text for it to be a category."""
    return recurring_cells(column).total() >= _MIN_COVERAGE * column.counts().total()


def has_addresses(column: Column) -> bool:
    """Whether most cells hold an e-mail address."""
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
