"""Which levels a model may store. A rare one would point at a row, and give its target away."""

import re
import reprlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from evoens.data.cells import Column, some
from evoens.data.spellings import MIN_ROWS, usual_spellings, warn_of_spellings
from evoens.data.warning import warn

_TINY_TABLE = 12  # With so few rows, any level that repeats is common.
FEW_LEVELS = 24  # A column with no more different cells is plainly a set of kinds.
MIN_PRIVATE_ROWS = 5
"""The rows that must share a word, or a level that may name a person, before a model stores it."""
MIN_DISTINCT = 8
"""Fewer distinct values neither identify rows nor show which values are ordinary."""
_MIN_COVERAGE = 0.25  # With fewer of its cells in common levels, a column names rows and not kinds.
_EMAIL = re.compile(r"[^@\s]@[^@\s]+\.\w")


@dataclass(frozen=True)
class DistinctRows:
    """The positions of the rows that have weight, and of one of each set of equal ones.

    Equal rows are `copies` if some number all but identifies them. In a table of categories
    alone, they may as well be separate observations.
    """

    used: np.ndarray
    distinct: np.ndarray
    copies: bool

    @classmethod
    def of(
        cls, used: np.ndarray, numbers: Sequence[np.ndarray], others: Sequence[np.ndarray]
    ) -> "DistinctRows":
        """From the table's number columns, and its other columns and targets as numbers."""
        distinct = equal_rows([*numbers, *others], used)[0]
        return cls(used, distinct, identifies_rows(numbers, distinct))


def equal_rows(columns: Iterable[np.ndarray], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each set of equal `rows`, in lexicographic order; and each row's set.

    Each column only breaks the ties that those before it left, so most columns are never read.
    """
    below = np.zeros(len(rows), np.intp)  # For each row, the number that sort before it.
    tied = np.arange(len(rows))
    for column in columns:
        if not len(tied):
            break
        values, codes = np.unique(column[rows[tied]], return_inverse=True)
        keys, sets, counts = np.unique(
            below[tied] * len(values) + codes, return_inverse=True, return_counts=True
        )
        # A new set moves up by the rows of its former set that now sort before it.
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
    """The levels to store, sorted. A column of ids, names or free text has none, and one that the
    user declared has all."""
    everywhere = column.counts(rows.used)
    if column.declared_categorical:
        return tuple(sorted(set(usual_spellings(everywhere, join_cases=False).values())))
    if has_addresses(column):
        return ()
    usual = usual_spellings(everywhere)
    counts, without_copies = Counter[str](), Counter[str]()
    distinct = column.counts(rows.distinct)
    for text, level in usual.items():
        counts[level] += everywhere[text]
        without_copies[level] += distinct[text]
    least = 2 if len(rows.used) <= _TINY_TABLE else MIN_ROWS
    levels = {level for level in counts if without_copies[level] >= least}
    if not rows.copies:
        # Many levels may be the names of people, whose equal rows are likelier to be copies.
        least = least if len(counts) <= FEW_LEVELS else MIN_PRIVATE_ROWS
        levels |= {level for level in counts if counts[level] >= least}
    if sum(counts[level] for level in levels) < _MIN_COVERAGE * counts.total():
        return ()
    warn_of_spellings(column.label, {text: own for text, own in usual.items() if own in levels})
    return tuple(sorted(levels))


def recurring_cells(column: Column) -> Counter[str]:
    """The texts that at least `MIN_ROWS` rows hold, with their numbers of rows."""
    return Counter({text: rows for text, rows in column.counts().items() if rows >= MIN_ROWS})


def has_recurring_cells(column: Column) -> bool:
    """Whether enough of the column's cells hold a recurring text for it to be a category."""
    return recurring_cells(column).total() >= _MIN_COVERAGE * column.counts().total()


def has_addresses(column: Column) -> bool:
    """Whether most cells hold an e-mail address."""
    examples = some(column.texts)
    return 2 * sum(bool(_EMAIL.search(text)) for text in examples) > len(examples)


def describe_rare_cells(column: Column, rows: np.ndarray) -> str:
    """How many these are, and the first few, for a warning."""
    texts, codes = column.distinct
    ends = np.unique(rows[[0, -1]])
    shown = [f"{reprlib.repr(texts[codes[row]])} in row {row}" for row in ends]
    label = column.label.removeprefix("Column ")
    return f"{len(rows):,} in column {label}, such as {' and '.join(shown)}"


@dataclass(frozen=True)
class Unstored:
    """The columns that are `left_out`, and the words for each column's cells in `rare` levels.

    `reads_text` is whether the estimator can.
    """

    left_out: Sequence[int] = ()
    rare: Mapping[int, str] = field(default_factory=dict)
    reads_text: bool = True

    def warn(
        self, names: Sequence[str] | None, tried: Container[int] = (), kept: Container[int] = ()
    ) -> None:
        """Once, for all columns but those that were `tried` as text and are `kept` as such."""

        def listed(columns: Sequence[int]) -> str:
            return ", ".join(repr(names[index]) if names else str(index) for index in columns)

        left_out, rare = ([i for i in own if i not in kept] for own in (self.left_out, self.rare))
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
