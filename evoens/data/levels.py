"""Which levels a model may store. A rare one would point at a row, and give its target away."""

import re
import reprlib
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from evoens.data.cells import Column, some
from evoens.data.spellings import MIN_ROWS, usual_spellings, warn_of_spellings
from evoens.data.warning import warn

_TINY_TABLE = 12  # With so few rows, any level that repeats is common.
FEW_LEVELS = 24  # A column with no more different cells is plainly a set of kinds.
_MANY_EQUALS = 5  # Equal rows that then keep a level all the same.
COVERED = 0.25  # With fewer of its cells in common levels, a column names rows and not kinds.
_SHOWN = 2  # Rare levels that a warning names.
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
        key = np.zeros(len(used), np.uint64)  # A hash of each row, by Fibonacci hashing.
        for column in (*numbers, *others):
            key ^= np.where(np.isnan(column), np.inf, column + 0.0)[used].view(np.uint64)
            key ^= key >> np.uint64(32)
            key *= np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        distinct = used[np.unique(key, return_index=True)[1]]
        sizes = (len(np.unique(column[distinct])) for column in numbers)
        copies = len(distinct) == len(used) or any(n > max(len(distinct) / 2, 7) for n in sizes)
        return cls(used, distinct, copies)


def common_levels(column: Column, rows: DistinctRows) -> tuple[str, ...]:
    """The levels to store, sorted. A column of ids, names or free text has none, and one that the
    user declared has all."""
    everywhere = column.counts(rows.used)
    if column.declared_categorical:
        return tuple(sorted(set(usual_spellings(everywhere, join_cases=False).values())))
    if has_addresses(column):
        return ()
    usual = usual_spellings(everywhere)
    counts, apart = Counter[str](), Counter[str]()
    for text, count in everywhere.items():
        counts[usual[text]] += count
    for text, count in column.counts(rows.distinct).items():
        apart[usual[text]] += count
    least = 2 if len(rows.used) <= _TINY_TABLE else MIN_ROWS
    # Many levels may be names of people, whose equal rows are likelier to be copies.
    equals: float = least if len(counts) <= FEW_LEVELS else _MANY_EQUALS
    if rows.copies:
        equals = np.inf
    levels = {text for text in counts if apart[text] >= least or counts[text] >= equals}
    if sum(counts[level] for level in levels) < COVERED * counts.total():
        return ()
    warn_of_spellings(column.label, {text: own for text, own in usual.items() if own in levels})
    return tuple(sorted(levels))


def has_addresses(column: Column) -> bool:
    """Whether most cells hold an e-mail address."""
    examples = some(column.texts)
    return 2 * sum(bool(_EMAIL.search(text)) for text in examples) > len(examples)


def rare_cells(column: Column, rows: np.ndarray) -> str:
    """How many these are, and the first few, for a warning."""
    texts, codes = column.distinct
    firsts = rows[np.sort(np.unique(codes[rows], return_index=True)[1])]
    shown = [f"{reprlib.repr(texts[codes[row]])} in row {row}" for row in firsts[:_SHOWN]]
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
            sentences.append(
                f"Tried as text, without lowering the held-out loss: column {listed(useless)}."
            )
        sentences.append(
            "The model stores nothing of them. To keep every level, use `categorical`."
        )
        if not self.reads_text:
            sentences.append("This estimator reads no text.")
        elif any(index not in tried for index in (*left_out, *rare)):
            sentences.append("To try the parts of codes, use `text`.")
        warn(" ".join(sentences))
