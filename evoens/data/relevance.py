"""Finding numeric columns that are not worth reading: ids, and most of a large sparse table."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from evoens.data.frames import Frame
from evoens.data.levels import FEW_LEVELS
from evoens.data.spellings import MIN_ROWS
from evoens.data.warning import warn

_SMALL_TABLE = 2**22  # Cells of a dense table that is always affordable: 32 MB.
_CELLS_PER_ENTRY = 8  # A larger dense table may have this many cells for each stored entry of X.
_FEWEST_COLUMNS = 32  # This many columns are read, however long and sparse the table is.
_FALSE_DISCOVERIES = 0.1  # The accepted share of chance among the columns chosen for their p-value.
SIGNIFICANCE = 0.001
"""The p-value below which a column counts as associated with y."""
N_BINS = 10
"""A test for an effect of any shape cuts a column into this many bins with equally many rows."""
# An id's name in lower-case words, like "customer id", but not "reynolds number" or "phone price".
_ID_NAME = re.compile(
    r"id .*|(.* )?(id|uid|uuid|guid|ssn|iban|mrn|tel|mobile|account|(tele)?phone"
    r"|(customer|client|user|member|patient|order|account)id|(account|card|case|client|customer|employee"
    r"|invoice|member|mobile|order|passport|patient|phone|policy|serial|ticket|user) "
    r"(no|nr|num|number|key))"
)
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0|")  # From Parquet, and from a CSV file.
_RUNNING = 20  # The largest median step of a serial number, which has gaps in a sampled table.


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
    room = max(max(_SMALL_TABLE, _CELLS_PER_ENTRY * frame.data.nnz) // n_rows, _FEWEST_COLUMNS)
    if room >= n_columns:
        return np.arange(n_columns)
    # SciPy is slow to import, and a model that only predicts does not need it.
    from scipy.sparse import csr_array
    from scipy.stats import false_discovery_control

    x = csr_array(frame.data[weights > 0], dtype=np.float64)
    x.sum_duplicates()
    infinite = x.indices[np.isinf(x.data)]  # Reading such a column raises an error with the cell.
    x.data[~np.isfinite(x.data)] = 0.0
    counts = np.bincount(x.indices, x.data != 0, n_columns)
    x.data /= abs(x).max(axis=0).toarray().ravel()[x.indices] + 1e-300  # Keeps the squares finite.
    p_values = _p_values(x, targets[:, weights > 0], weights[weights > 0])
    adjusted = false_discovery_control(np.where(counts < MIN_ROWS, 1.0, p_values))
    best = np.lexsort((-counts, np.where(adjusted <= _FALSE_DISCOVERIES, p_values, np.inf)))
    wanted = {*best[: min(room, np.count_nonzero(counts) or 1)], *declared, *infinite[:1]}
    warn(
        f"Of the {n_columns:,} columns of the sparse X, the model reads the {len(wanted):,} "
        "that are fullest or clearly tied to y. The rest are left out."
    )
    return np.array(sorted(wanted))


def is_numeric_id(name: str, values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether a numeric column is an id, which the model should leave out.

    That is a saved pandas index, or a column that is named like an id and holds scattered whole
    numbers that do not correlate with y. A serial number is no id: it orders the rows in time, and
    its range reveals nothing private.
    """
    if _INDEX_NAME.fullmatch(name):
        return len(np.unique(values)) == len(values) and bool((values == values.round()).all())
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    if not _ID_NAME.fullmatch(" ".join(words).lower()):
        return False
    filled = np.flatnonzero(np.isfinite(values))
    distinct, first = np.unique(values[filled], return_index=True)
    if len(distinct) < max(FEW_LEVELS, len(filled) / MIN_ROWS) or (distinct % 1).any():
        return False
    if np.median(np.diff(distinct)) <= _RUNNING or (np.diff(first) > 0).all():
        return False
    ranks, equal_weights = np.linspace(-1, 1, len(distinct)), np.ones(len(distinct))
    return _p_values(ranks[:, None], targets[:, filled[first]], equal_weights)[0] > SIGNIFICANCE


def _p_values(x: Any, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of x (rows, columns), the p-value of its correlation with the ranks of y.

    Ranks keep an outlier from deciding. Several outputs get Bonferroni's correction.
    """
    from scipy.special import ndtr

    shares = weights / weights.sum()
    z = np.max([abs(x.T @ (shares * _standardised_ranks(y, shares))) for y in targets], axis=0)
    z /= np.sqrt((x * x).T @ shares**2) + 1e-300
    return np.minimum(2 * len(targets) * ndtr(-z), 1.0)


def _standardised_ranks(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The values' ranks, with mean 0 and variance 1 under weights `shares` that sum to 1."""
    index = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(index, shares)
    ranks = (sizes.cumsum() - sizes / 2)[index] - 0.5
    return ranks / np.sqrt(shares @ ranks**2) if len(sizes) > 1 else np.zeros(len(values))
