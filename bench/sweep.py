"""What evoens refuses or alters in R's data sets, which are real and nearly all clean.

Each table's last column is its target. Three quarters of its rows are read as for a fit, and the
others as for a prediction.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bench.medium_tables import r_tables
from bench.report import show
from evoens.data.frames import Frame
from evoens.data.levels import tidy
from evoens.data.reading import read_sample
from evoens.options import ClassificationOptions, RegressionOptions
from evoens.stacking.task import FitArguments, Task

_FEWEST_ROWS, _MOST_ROWS, _MOST_CLASSES = 20, 20_000, 20


def run(quick: bool) -> None:
    n_tables, most_discounted, refused, silent = 0, 0, [], []
    warned = defaultdict(list)
    for name, frame in r_tables(step=10 if quick else 1):
        if (job := _job(frame)) is None:
            continue
        n_tables += 1
        X, y, X_new = job
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                task = _task(X, y)
                task.sample.schema.read(Frame(X_new))
            except (TypeError, ValueError) as error:
                refused.append((name, str(error)[:110]))
                continue
        messages = [str(warning.message) for warning in caught]
        for kind in set(map(_kind, messages)):
            warned[kind].append(name)
        most_discounted = max(most_discounted, len(task.discounted))
        told = " ".join(messages)
        silent += [(name, change) for change, word in _changes(X, y, task) if word not in told]
    show("Refused", ["table", "message"], refused)
    show("Altered without a warning", ["table", "change"], silent)
    rows = [(kind, len(names), ", ".join(names[:3])) for kind, names in sorted(warned.items())]
    show("Warnings", ["kind", "tables", "such as"], rows)
    figures = [
        ("refused, %", 100 * len(refused) / n_tables, 1),
        ("most rows discounted in a table", most_discounted, 3),
        ("changes without a warning", len(silent), 0),
    ]
    show(f"Of {n_tables:,} tables", ["", "measured", "target"], figures)


def _job(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame] | None:
    """The training rows, their target, and new rows; None if the last column is no target."""
    frame = frame.dropna(subset=frame.columns[-1:])
    if len(frame) < _FEWEST_ROWS or frame.shape[1] < 2:
        return None
    rows = np.random.default_rng(0).permutation(len(frame))[:_MOST_ROWS]
    train, new = (frame.iloc[np.sort(part)] for part in np.split(rows, [3 * len(rows) // 4]))
    y = train.iloc[:, -1]
    if y.nunique() < 2 or (y.dtype.kind not in "iuf" and y.nunique() > _MOST_CLASSES):
        return None
    return train.iloc[:, :-1], y, new.iloc[:, :-1]


def _task(X: pd.DataFrame, y: pd.Series) -> Task:
    classify = y.dtype.kind not in "iuf"
    options = ClassificationOptions() if classify else RegressionOptions()
    sample = read_sample(X, y, None, classify)
    if sample.documents:  # A fit gives this warning once it has tried the texts.
        sample.unstored.warn(sample.schema.names)
    return Task.of(FitArguments(X, y), sample, options)


def _changes(X: pd.DataFrame, y: pd.Series, task: Task) -> Iterator[tuple[str, str]]:
    """What differs between the table and what is learned, each with what a warning must name."""
    for row in task.discounted:
        yield f"row {row} is discounted", f"row {row} "
    if task.sample.classify and len(task.sample.targets) < len(set(map(tidy, y.astype(str)))):
        yield "classes are merged", "y holds"
    schema = task.sample.schema
    table, times = schema.read(Frame(X)), [time.column for time in schema.times]
    for column, (name, cells) in enumerate(X.items()):
        filled = cells.notna() & (cells.astype(str).str.strip() != "")
        if cells[filled].nunique() < 2:
            continue
        if column in schema.left_out:
            yield f"{name!r} is left out", repr(name)
            continue
        feature = schema.sources.searchsorted(column)
        if np.isnan(table[feature, filled.to_numpy()]).any():
            yield f"cells of {name!r} are read as missing", repr(name)
        levels = None if column in times else schema.levels[feature]
        if levels and len(levels) < len(set(map(tidy, cells[table[feature] >= 0].astype(str)))):
            yield f"levels of {name!r} are merged", repr(name)


def _kind(message: str) -> str:
    """Its first words, without names and numbers."""
    return " ".join(re.sub(r"'.*?'|-?\d[\d,.]*", "_", message).split()[:7])
