"""The columns that a model was fitted on, and the conversion of any such table to numbers.

A *column* is one of the user's. A *feature* is a row of the numeric table (features, rows) that
learners see. A number or a category gives one feature, and a time or a text gives several.

A text column whose cells recur can be a category as well. Its features are then the category's
code, followed by the text's scores and length.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evoens.data import PlainData
from evoens.data.cells import Column, plain_number
from evoens.data.frames import LARGE_BATCH, Frame
from evoens.data.keys import matched
from evoens.data.levels import Vocabulary
from evoens.data.text import TextColumn
from evoens.data.times import TimeColumn
from evoens.parameters import warn

_no_columns = partial(np.empty, 0, np.int64)


@dataclass(frozen=True, eq=False)
class Schema(PlainData):
    """How the user's columns become features. Features are in the order of their columns.

    - `names`: the columns' names, or None if they had none.
    - `levels`: for each feature, its category's levels, or None for a number. A category's feature
      holds the position of the cell's level, its *code*.
    - `left_out`: the columns that give no feature.
    - `times`, `texts`: the readers of the columns that hold times or free text. A reader has
      its `column`'s position, and `parts`, the names of the features that its `read` returns.
    - `idle`: the columns that never varied in training.
    - `complete`: the columns that were never missing in training.
    - `ranges` (features, 2): each number's lowest and highest training value; NaN for a category.
    - `spellings`: pairs of a column and a variant of a level in training, such as "Red" for "red".
    - `order`: the column that orders the rows in time, if any.
    - `monotone`: pairs of a column and its sign in `monotonic_cst`.
    """

    names: tuple[str, ...] | None
    levels: tuple[tuple[str, ...] | None, ...]
    left_out: np.ndarray = field(default_factory=_no_columns)
    times: tuple[TimeColumn, ...] = ()
    idle: np.ndarray = field(default_factory=_no_columns)
    complete: np.ndarray = field(default_factory=_no_columns)
    ranges: np.ndarray | None = None
    spellings: tuple[tuple[int, str], ...] = ()
    order: int | None = None
    texts: tuple[TextColumn, ...] = ()
    monotone: tuple[tuple[int, int], ...] = ()

    @property
    def n_columns(self) -> int:
        """The number of columns in the user's table."""
        return len(self.levels) + len(self.left_out) - sum(n - 1 for n in self._widths.values())

    @cached_property
    def sources(self) -> np.ndarray:
        """For each feature, the user's column that it comes from."""
        counts = np.ones(self.n_columns, np.intp)
        counts[self.left_out] = 0
        counts[list(self._widths)] = list(self._widths.values())
        return np.repeat(np.arange(self.n_columns), counts)

    @cached_property
    def signs(self) -> np.ndarray:
        """For each feature, 1 or -1 if predictions may only rise or fall with it, and else 0."""
        signs = dict(self.monotone)
        return np.array([signs.get(column, 0) for column in self.sources.tolist()], np.intp)

    @cached_property
    def from_words(self) -> np.ndarray:
        """For each feature, whether it is a text's score or length. A text's category is not."""
        return np.isin(self.sources, [text.column for text in self.texts]) & self._is_number

    @cached_property
    def unordered_levels(self) -> list[tuple[str, ...] | None]:
        """`levels` as learners see it: None also for a category with a monotonic constraint.

        Such a category is ordered, so learners treat its code as a number.
        """
        return [None if sign else levels for levels, sign in zip(self.levels, self.signs)]

    @property
    def time_feature(self) -> int | None:
        """The feature that orders the rows in time."""
        return None if self.order is None else self._starts.get(self.order)

    def column_name(self, index: int) -> str:
        """A column's name, or x0, x1, ... where it had none."""
        return self.names[index] if self.names else f"x{index}"

    def features_of(self, reader: TextColumn | TimeColumn) -> slice:
        """The features that a text or a time gives, without the code of a text's category."""
        end = self._starts[reader.column] + self._widths[reader.column]
        return slice(end - len(reader.parts), end)

    def feature_name(self, feature: int) -> str:
        """The name of a feature's column, with the part if there are several: "when (weekday)"."""
        column = int(self.sources[feature])
        if feature in self._parts and self._widths[column] > 1:
            return f"{self.column_name(column)} ({self._parts[feature]})"
        return self.column_name(column)

    def part(self, feature: int) -> str:
        """Which part of a time or a text a feature is, such as "weekday" or "length"; else "".

        The seconds of a date are called "date".
        """
        part, reader = self._parts.get(feature, ""), self._readers.get(self.sources[feature])
        is_date = isinstance(reader, TimeColumn) and reader.holds_dates
        return "date" if is_date and part == "seconds" else part

    def codes_by_spelling(self, column: int) -> dict[str, int]:
        """A category's code for each level, and for each other spelling that training had.

        Exports need this, because they match text literally.
        """
        levels = self.levels[self._starts[column]] or ()
        others = [text for index, text in self.spellings if index == column]
        codes = self._vocabularies[column].read(Column("", np.array(others, object)))
        return dict(zip([*levels, *others], [*range(len(levels)), *map(int, codes)]))

    def extend_ranges(self, table: np.ndarray) -> "Schema":
        """The schema with `ranges` extended to cover the training rows in `table`."""
        if self.ranges is None:
            return self
        low = np.fmin(self.ranges[:, 0], np.fmin.reduce(table, axis=1))
        high = np.fmax(self.ranges[:, 1], np.fmax.reduce(table, axis=1))
        return replace(self, ranges=np.where(self._is_number, [low, high], np.nan).T.copy())

    def frame(self, X: Any, owner: str, every_column: bool = False) -> Frame:
        """X as a `Frame`. Raises unless X has the columns of training.

        `owner` is the estimator's name, for errors. The keys of dicts are put into the order of the
        columns. A dict needs no key for a column that is left out, unless `every_column` is set
        because an external estimator reads all columns.
        """
        # `matched` changes only a dict or a list of dicts, which makes a `keyed` frame. It drops
        # unknown keys, and raises if an absent key looks like a mistake and not a missing cell.
        keys, read, complete = self._key_rules
        frame = Frame(matched(X, keys, self._names if every_column else read, complete))
        if frame.keyed:
            return frame.arranged(self._names)
        # Every data frame has a `header`, but its `names` are None if the labels are just 0, 1, ...
        if frame.header is not None and self.names != frame.names:
            default = tuple(map(str, range(frame.shape[1])))  # What pandas calls unnamed columns.
            fitted, given = self.names or default, frame.names or default
            # Raise if both tables have names and those differ, or if one has no names and the
            # other has 0, 1, ... in another order. In all other cases columns match by position.
            if fitted != given and ((self.names and frame.names) or {*fitted} == {*given}):
                raise ValueError(_name_mismatch(fitted, given))
        if frame.shape[1] != self.n_columns:
            hint = " Is it transposed?" if frame.shape[0] == self.n_columns else ""
            raise ValueError(
                f"X has {frame.shape[1]} features, but {owner} is expecting {self.n_columns} "
                f"features as input.{hint}"
            )
        return frame

    def read(self, frame: Frame, rows: slice = slice(0, None)) -> np.ndarray:
        """The frame's `rows` as a float64 table (features, rows), with NaN for a missing cell.

        The result may be a view of the user's array: never write to it.
        """
        # An array of numbers is the table already, unless it holds categories, texts or times.
        if frame.is_matrix and not self.read_as_text and not self.times:
            table = frame.block(rows, self.sources).astype(np.float64, copy=False)
        else:
            table = np.empty((len(self.levels), len(range(frame.shape[0])[rows])))
            # The fast path applies only if `rows` is the whole frame, and the frame is small.
            cells = frame.cells() if table.shape[1] == frame.shape[0] < LARGE_BATCH else None
            wanted = self._read_plain_cells(cells, table) if cells else list(self._starts)
            for index, column in frame.columns(wanted, self.read_as_text, rows):
                features = self._read_column(index, column)
                table[self._starts[index] : self._starts[index] + len(features)] = features
        if not np.isfinite(table).all():
            if np.isinf(table).any():
                feature, row = np.argwhere(np.isinf(table))[0]
                raise ValueError(
                    f"{frame.label(self.sources[feature])} holds infinity in row "
                    f"{rows.start + row}. Replace it by a number, or by NaN for a missing cell."
                )
            if rows.start == 0:  # Once for the whole batch.
                self._check_empty_columns(frame, table)
        return table

    def _read_plain_cells(self, cells: list[Sequence[object]], table: np.ndarray) -> list[int]:
        """The fast path for a few rows: fill `table` for columns of plain numbers or exact levels.

        `cells` has a list for each column. `exact` and `plain_number` give NaN for the cell None,
        and None for a cell that needs the slow path, `_read_column`. Returns the positions of the
        columns that need it: those with such a cell, and all times and texts.
        """
        others = []
        for index, feature in self._starts.items():
            vocabulary = self._vocabularies.get(index)
            values = list(map(vocabulary.exact if vocabulary else plain_number, cells[index]))
            if index in self._widths or None in values:
                others.append(index)
            else:
                table[feature] = values
        return others

    def _read_column(self, index: int, column: Column) -> list[np.ndarray]:
        """The features of the column at position `index`, each as a vector."""
        if index in self._readers or index in self._vocabularies:
            codes = [self._vocabularies[index].read(column)] if index in self._vocabularies else []
            if codes and self.signs[self._starts[index]]:
                self._vocabularies[index].refuse_unknown(column)
            return codes + (self._readers[index].read(column) if index in self._readers else [])
        if column.is_numeric or index not in self.idle:
            return [column.numbers()]
        # The model learned nothing from an idle column, so the column may now hold anything.
        with suppress(TypeError, ValueError):
            return [column.numbers()]
        return [np.full(len(column.values), np.nan)]

    def _check_empty_columns(self, frame: Frame, table: np.ndarray) -> None:
        """Raise or warn about columns in which no cell of the frame has a known value.

        `table` is the first block of rows. Only columns that are empty there are read in full.

        A category raises if its cells are of another kind than its levels, such as numbers for
        names. That is a mistake in a batch of any size. An empty `complete` column gets a warning,
        but only in a large batch, since a few rows may all lack a value by chance. So a small batch
        checks only the categories.
        """
        large = frame.shape[0] >= LARGE_BATCH
        suspects = set(self._starts if large else self._vocabularies).difference(self.idle.tolist())
        suspects -= set(self.sources[~np.isnan(table).all(axis=1)].tolist())
        lacking = []
        for index, column in frame.columns(sorted(suspects), self.read_as_text):
            if np.isnan(self._read_column(index, column)).all():
                if index in self._vocabularies:
                    self._vocabularies[index].refuse_foreign(column)
                if large and index in self.complete:
                    lacking.append(repr(self.column_name(index)))
        if lacking:
            warn(
                f"Every cell is missing or unknown in column {', '.join(lacking)}, which had no "
                "missing cells in training. The predictions rest on the other columns, and may be "
                "far less accurate."
            )

    @cached_property
    def _is_number(self) -> np.ndarray:
        return np.array([levels is None for levels in self.levels], bool)

    @cached_property
    def _names(self) -> list[str]:
        return [self.column_name(index) for index in range(self.n_columns)]

    @cached_property
    def _key_rules(self) -> tuple[dict[str, str], list[str], set[str]]:
        """For `matched`: each accepted key's column, the columns read, and the complete columns.

        A column without a name has two keys, such as "0" and "x0".
        """
        names = self._names
        keys = {} if self.names else {str(index): name for index, name in enumerate(names)}
        read, complete = [names[i] for i in self._starts], {names[i] for i in self.complete}
        return keys | dict(zip(names, names)), read, complete

    @cached_property
    def _starts(self) -> dict[int, int]:
        """Maps the position of each column that is read to the position of its first feature."""
        columns, firsts = np.unique(self.sources, return_index=True)
        return dict(zip(columns.tolist(), firsts.tolist()))

    @cached_property
    def _readers(self) -> dict[int, TimeColumn | TextColumn]:
        return {reader.column: reader for reader in self.times + self.texts}

    @cached_property
    def _widths(self) -> dict[int, int]:
        """For each time or text column, its number of features."""
        widths = {time.column: len(time.parts) for time in self.times}
        return widths | {text.column: text.is_category + len(text.parts) for text in self.texts}

    @cached_property
    def _parts(self) -> dict[int, str]:
        """For each feature of a time or a text, the name of the part."""
        parts: dict[int, str] = {}
        for reader in self.times + self.texts:
            parts.update(enumerate(reader.parts, self.features_of(reader).start))
        return parts

    @cached_property
    def read_as_text(self) -> set[int]:
        """The category and text columns, whose cells are read as text even if they are numbers."""
        return self._vocabularies.keys() | {text.column for text in self.texts}

    @cached_property
    def _vocabularies(self) -> dict[int, Vocabulary]:
        """For each category column, the look-up from cells to codes."""
        categories = {i: self.levels[first] for i, first in self._starts.items()}
        return {i: Vocabulary(levels) for i, levels in categories.items() if levels is not None}


def _name_mismatch(fitted: tuple[str, ...], given: tuple[str, ...]) -> str:
    """The error message for wrong column names, in the words that scikit-learn's checks expect."""

    def listed(title: str, names: list[str]) -> str:
        shown = names if len(names) <= 5 else [*names[:5], "..."]
        return "\n- ".join([f"Feature names {title}", *shown]) + "\n" if names else ""

    moved = [f"{new} stands in the place of {old}" for old, new in zip(fitted, given) if old != new]
    details = listed("unseen at fit time:", sorted({*given} - {*fitted}))
    details += listed("seen at fit time, yet now missing:", sorted({*fitted} - {*given}))
    details = details or listed("must be in the same order as they were in fit.", moved)
    return "The feature names should match those that were passed during fit.\n" + details
