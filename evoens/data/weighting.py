"""How much each row counts: duplicated rows, and weights as effective numbers of rows."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from evoens.data.levels import FEW_LEVELS, MIN_DISTINCT, equal_rows, identifies_rows
from evoens.data.sample import Sample
from evoens.data.warning import warn

_FEWEST_ROWS = 15  # Effective rows. Weights that leave fewer are capped: nothing could be learned.
_Z_SCORES = (1.0, 2.0)  # From a shift in the classes' shares that is chance to one that is real.
_MOST_ORIGINALS = 0.7  # Share of distinct rows. A bootstrap sample has 0.63, a doubled table 0.5.
_MOST_SPECIMENS = 0.8  # Share of distinct inputs. Rarer replicates hardly bias cross-validation.


def counted(sample: Sample, merge: bool = False) -> tuple[Sample, np.ndarray]:
    """The sample with weights that count rows, and the position in it of each given row.

    Copies of a row count as one heavier row; with `merge` they become one, which no split can
    divide, and the rows are sorted, so that their order cannot matter. A row that is gone has -1.
    """
    used, weights = sample.used, sample.row_weights[sample.used]
    firsts, equals = equal_rows(chain(sample.targets, sample.inputs), used)
    if not _are_copies(sample, firsts, equals):  # Each row is then a set of its own.
        order = np.lexsort((weights, equals))
        firsts, equals = used[order], np.argsort(order)
    totals = np.bincount(equals, weights)
    capped = _capped(sample, firsts, totals, _FEWEST_ROWS)
    lowered = np.sort(firsts[~np.isclose(capped / totals, 1)])
    if len(lowered):
        warn(
            f"By their weights or their copies, {len(lowered):,} of the rows would hide all "
            f"others, so they count for less: row {reprlib.repr(lowered.tolist())[1:-1]}."
        )
    evidence = as_evidence(capped)
    if merge:
        positions = np.full(len(sample), -1)
        positions[used] = equals
        return replace(sample.take(firsts), row_weights=evidence), positions
    row_weights = np.zeros(len(sample))
    row_weights[used] = weights * (evidence / totals)[equals]
    return replace(sample, row_weights=row_weights), np.arange(len(sample))


def as_evidence(weights: np.ndarray) -> np.ndarray:
    """Regularisation reads weights as numbers of rows. They must neither add evidence nor let a few
    rows hide the rest, so their total is sum(sqrt w)^2 / sum(w), which is n for equal weights."""
    return weights * (np.sqrt(weights).sum() / weights.sum()) ** 2


def evened(sample: Sample) -> np.ndarray | None:
    """Row weights, capped so that half of the rows count; None if they already do.

    Each class gets its total back, as far as the cap took more from it than chance explains.
    """
    rows, given = sample.used, sample.row_weights[sample.used]
    capped, labels = _capped(sample, rows, given, np.inf), sample.labels[rows]
    if np.allclose(capped, given, 1e-6, 0):
        return None
    lost = given / given.sum() - capped / capped.sum()
    one_hot = sample.targets[:, rows]
    class_shares = one_hot @ capped / capped.sum()
    shifts = (one_hot - class_shares[:, None]) * lost
    z_scores = abs(shifts.sum(axis=1)) / (np.linalg.norm(shifts, axis=1) + 1e-300)
    restored = np.interp(z_scores.max(), _Z_SCORES, [0, 1])
    factors = np.bincount(labels, given)[labels] / np.bincount(labels, capped)[labels]
    weights = np.zeros(len(sample))
    weights[rows] = as_evidence(capped * factors**restored)
    return weights


def _capped(sample: Sample, rows: np.ndarray, weights: np.ndarray, enough: float) -> np.ndarray:
    """The weights of these rows, with the heaviest lowered until Kish's effective number of rows
    is `enough`, or half of them.

    Weights are compared within a class, and rows with equal inputs are lowered alike, so that the
    cap changes no class's probability.
    """
    labels, enough = sample.labels[rows], min(len(rows) / 2, enough)
    typical = np.bincount(labels, np.log(weights)) / np.maximum(np.bincount(labels), 1)
    relative = weights / np.exp(typical)[labels]
    relative /= relative.max()
    if effective_rows(relative) >= enough:
        return weights
    from scipy.optimize import brentq  # Slow to import, and seldom needed.

    equals = equal_rows(sample.inputs, rows)[1]
    relative = (np.bincount(equals, relative) / np.bincount(equals))[equals]

    def surplus(log_cap: float) -> float:
        return effective_rows(np.minimum(relative / math.exp(log_cap), 1.0)) - enough

    if surplus(0.0) >= 0:
        return weights
    return weights * np.minimum(math.exp(brentq(surplus, np.log(relative.min()), 0)) / relative, 1)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return weights.sum() ** 2 / (weights @ weights)


def replicates(sample: Sample) -> np.ndarray | None:
    """A group for each row, if many rows are repeated measurements of the same specimens.

    Such rows have equal inputs, of which at least two are numbers that nearly identify them. Split
    across folds, they would reward a network for memorising each specimen's noise.
    """
    firsts, equals = equal_rows(sample.inputs, np.arange(len(sample)))
    many_repeat = FEW_LEVELS < len(firsts) < _MOST_SPECIMENS * len(sample)
    return equals if many_repeat and identifies_rows(_numbers(sample), firsts, 2) else None


def _are_copies(sample: Sample, firsts: np.ndarray, equals: np.ndarray) -> bool:
    """Whether chance cannot explain the equal rows, of which `equals` gives the sets.

    That needs inputs fine enough to identify a row, and equal inputs that bring equal targets more
    often than any two rows do. Rows that recur many times need inputs that identify them twice
    over: a single column may be the price of a product that was sold many times.

    Without a measurement, in the inputs or in y, a few equal rows are believed, as new rows will
    have them too.
    """
    if not MIN_DISTINCT <= len(firsts) < len(sample.used):
        return False
    measured = identifies_rows(chain(sample.targets, _numbers(sample)), firsts)
    if not measured and len(firsts) > _MOST_ORIGINALS * len(sample.used):
        return False
    # If one category identifies the rows, equal rows are the records of its levels.
    categories = (cells for cells, levels in zip(sample.table, sample.schema.levels) if levels)
    combinations = math.prod(len(np.unique(cells[firsts])) for cells in sample.inputs)
    if identifies_rows(categories, firsts) or 2 * combinations < len(sample.used):
        return False
    same_inputs = _n_pairs(equal_rows(sample.inputs, sample.used)[1])
    same_targets = _n_pairs(equal_rows(sample.targets, sample.used)[1])
    by_chance = same_targets / math.comb(len(equals), 2)
    return _n_pairs(equals) / same_inputs > (1 + by_chance) / 2


def _numbers(sample: Sample) -> Iterator[np.ndarray]:
    return (cells for cells, levels in zip(sample.table, sample.schema.levels) if levels is None)


def _n_pairs(sets: np.ndarray) -> int:
    """The pairs of rows that are in the same set."""
    sizes = np.bincount(sets)
    return int(sizes @ (sizes - 1)) // 2
