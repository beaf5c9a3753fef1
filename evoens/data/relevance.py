"""Columns of numbers that are not worth reading: most of a large sparse table, and ids."""

import math
import re
from collections.abc import Collection

import numpy as np

from evoens.data.frames import Frame
from evoens.data.spellings import MIN_ROWS

_SMALL_TABLE = 2**22  # Cells of a dense table that is always affordable: 32 MB.
_CELLS_PER_ENTRY = 8  # A larger one may have this many cells for each stored entry of the input.
_FEWEST_COLUMNS = 32  # Kept however long and sparse the table is.
_FALSE_DISCOVERIES = 0.1  # The accepted rate of chance associations among the clear ones.
_MIN_IDS = 20  # Fewer distinct values are codes, whatever the column is called.
_MAX_ID_Z = 3.5  # A rank correlation with y of more standard errors than this is not chance.
# It must not match "Reynolds number" or "phone price".
_ID_NAME = re.compile(
    r"id .*|(.* )?(id|uid|uuid|guid|ssn|iban|mrn|tel|mobile|account|(tele)?phone"
    r"|(customer|client|user|member|patient|order|account)id|(account|card|case|client|customer|employee"
    r"|invoice|member|mobile|order|passport|patient|phone|policy|serial|ticket|user) "
    r"(no|nr|num|number|key))"
)
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0|")  # From Parquet, and from a CSV file.
_RUNNING = 20  # The largest median step of a serial number; the table may be a sample of rows.


def worth_reading(
    frame: Frame, targets: np.ndarray, weights: np.ndarray, declared: Collection[int]
) -> np.ndarray:
    """The columns of a sparse table that fit into a dense one of a few times its size.

    Columns with a significant rank correlation with y come first, and then those with the most
    entries. Ranking all by correlation would pick chance ones, and bias the held-out loss too.
    """
    from scipy.special import erfc

    n_rows, n_columns = frame.shape
    used = np.flatnonzero(weights)
    room = max(max(_SMALL_TABLE, _CELLS_PER_ENTRY * frame.data.nnz) // n_rows, _FEWEST_COLUMNS)
    if room >= n_columns or not frame.is_matrix:
        return np.arange(n_columns)
    x = frame.data[used].astype(np.float64)
    x.sum_duplicates()
    infinite = x.indices[np.isinf(x.data)]  # Reading these raises the error that names the cell.
    x.data[~np.isfinite(x.data)] = 0.0
    x.eliminate_zeros()
    counts, largest = np.bincount(x.indices, minlength=n_columns), np.zeros(n_columns)
    np.maximum.at(largest, x.indices, abs(x.data))
    x.data /= largest[x.indices]  # Keeps the squares finite.

    shares = weights[used] / weights.sum()
    spread = np.sqrt(x.power(2).T @ shares**2) + 1e-300
    z = np.max([abs(x.T @ (shares * _scores(y[used], shares))) for y in targets], axis=0) / spread
    z[counts < MIN_ROWS] = 0.0
    # Benjamini and Hochberg's rule.
    order = np.argsort(-z, kind="stable")
    p_values = len(targets) * erfc(z[order] / math.sqrt(2))
    passed = np.flatnonzero(
        p_values <= _FALSE_DISCOVERIES * np.arange(1, n_columns + 1) / n_columns
    )
    reserved = min(room // 4, (counts > 0).sum())  # For the columns with the most entries.
    clear = order[: min(passed.max(initial=-1) + 1, room - reserved)]
    priority = counts.astype(np.float64)
    priority[clear] = np.inf
    best = np.argsort(-priority, kind="stable")[: min(room, max((counts > 0).sum(), 1))]
    return np.unique([*best.tolist(), *declared, *infinite[:1].tolist()])


def is_numeric_id(name: str, values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether a column is a saved pandas index; or is named as an id, and is scattered whole
    numbers that say nothing of y.

    A serial number is kept: it orders the rows in time, and its range reveals nothing private.
    """
    if _INDEX_NAME.fullmatch(name):
        return len(np.unique(values)) == len(values) and bool((values == values.round()).all())
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    if not _ID_NAME.fullmatch(" ".join(words).lower()):
        return False
    filled = np.flatnonzero(np.isfinite(values))
    distinct, first = np.unique(values[filled], return_index=True)
    if len(distinct) < max(_MIN_IDS, len(filled) / MIN_ROWS) or (distinct % 1).any():
        return False
    if np.median(np.diff(distinct)) <= _RUNNING or (np.diff(first) > 0).all():
        return False
    shares = np.full(len(distinct), 1 / len(distinct))
    ranks = _scores(distinct, shares)
    strongest = max(abs(ranks @ _scores(y[filled[first]], shares)) for y in targets)
    return strongest < _MAX_ID_Z * math.sqrt(len(distinct))


def _scores(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Standardised ranks, which no outlier sways."""
    index = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(index, shares)
    ranks = (sizes.cumsum() - sizes / 2)[index] - 0.5
    return ranks / np.sqrt(shares @ ranks**2) if len(sizes) > 1 else np.zeros(len(values))
