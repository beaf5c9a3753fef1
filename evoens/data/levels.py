"""Which levels a model may store. A rare one would point at a row, and give its target away."""

import re
import warnings
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from evoens.data.cells import Column, some
from evoens.data.spellings import MIN_ROWS, usual_spellings, warn_of_spellings

_TINY_TABLE = 12  # With so few rows, any level that repeats is common.
FEW_LEVELS = 24  # A column with no more different cells is plainly a set of kinds.
_MANY_EQUALS = 5  # Equal rows that then keep a level all the same.
COVERED = 0.25  # With fewer of its cells in common levels, a column names rows and not kinds.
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


@dataclass(frozen=True)
class Unstored:
    """The columns that are `left_out`, and each column's count of cells in `rare` levels."""

    left_out: Sequence[int] = ()
    rare: Mapping[int, int] = field(default_factory=dict)

    def warn(self, names: Sequence[str] | None, text: Container[int] = ()) -> None:
        """Once, for all columns but those that are read as `text`."""

        def name(index: int) -> str:
            return repr(names[index]) if names else str(index)

        left_out = [name(index) for index in self.left_out if index not in text]
        counts = [f"{n:,} in column {name(i)}" for i, n in self.rare.items() if n and i not in text]
        sentences = []
        if left_out:
            sentences.append(
                "Left out, as ids, or as text that does not lower the held-out loss: column "
                f"{', '.join(left_out)}."
            )
        if counts:
            sentences.append(
                f"Cells read as missing, since their levels are too rare: {', '.join(counts)}."
            )
        if sentences:
            remedy = (
                "The model stores nothing of them. To keep every level, use `categorical`; to try "
                "the parts of codes, use `text`."
            )
            warnings.warn(" ".join([*sentences, remedy]), stacklevel=4)
