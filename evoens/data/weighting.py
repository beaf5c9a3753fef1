"""How much each training row counts: merging duplicated rows, and capping and scaling weights."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from evoens.data.levels import FEW_LEVELS, MIN_DISTINCT, equal_rows, identifies_rows
from evoens.data.sample import Sample
from evoens.data.warning import warn

_FEWEST_ROWS = 15  # Weights that leave fewer effective rows are capped, or nothing is learned.
_MOST_ORIGINALS = 0.7  # Share of distinct rows. A bootstrap sample has 0.63, a doubled table 0.5.
_MOST_SPECIMENS = 0.8  # Share of distinct inputs. Rarer replicates hardly bias cross-validation.


def counted(sample: Sample, merge: bool = False) -> tuple[Sample, np.ndarray]:
    """Merge copies of rows, cap the heaviest weights, and scale the weights by `as_evidence`.

    Copies of a row count together as one heavier row. With `merge` they also become one row, which
    no split can divide, and the rows are sorted, so that their order cannot matter. Without
    `merge`, the rows stay as they are and only their weights change.

    Returns the new sample, and for each given row its position there, or -1 if the row was dropped
    for having no weight.
    """
    used, weights = sample.used, sample.row_weights[sample.used]
    firsts, set_of = equal_rows(chain(sample.targets, sample.inputs), used)
    if not _are_copies(sample, firsts, set_of):  # Then every set has a single row.
        order = np.lexsort((weights, set_of))
        firsts, set_of = used[order], np.argsort(order)
    totals = np.bincount(set_of, weights)
    capped = _capped(sample, firsts, totals)
    lowered = np.sort(firsts[~np.isclose(capped / totals, 1)])
    if len(lowered):
        warn(
            f"By their weights or their copies, {len(lowered):,} of the rows would hide all "
            f"others, so they count for less: row {reprlib.repr(lowered.tolist())[1:-1]}."
        )
    evidence = as_evidence(capped)
    if merge:
        positions = np.full(len(sample), -1)
        positions[used] = set_of
        return replace(sample.take(firsts), row_weights=evidence), positions
    row_weights = np.zeros(len(sample))
    row_weights[used] = weights * (evidence / totals)[set_of]
    return replace(sample, row_weights=row_weights), np.arange(len(sample))


def as_evidence(weights: np.ndarray) -> np.ndarray:
    """Scale the weights so that regularisation can read their total as a number of rows.

    The total becomes sum(sqrt(w))^2 / sum(w). That is n for n equal weights, so large weights add
    no evidence. For unequal weights it is smaller, but falls more slowly than Kish's effective
    number, so a few heavy rows do not make all other rows count for nothing.
    """
    return weights * (np.sqrt(weights).sum() / weights.sum()) ** 2


def _capped(sample: Sample, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The `weights` of the `rows`, with the heaviest lowered until enough rows count.

    The cap is the highest one at which Kish's effective number of rows is `_FEWEST_ROWS`, or half
    of the rows if that is fewer. A weight is compared with the typical weight of its class, and
    rows with equal inputs are lowered alike, so that the cap changes no class's probability.
    """
    labels, enough = sample.labels[rows], min(len(rows) / 2, _FEWEST_ROWS)
    typical = np.bincount(labels, np.log(weights)) / np.maximum(np.bincount(labels), 1)
    relative = weights / np.exp(typical)[labels]
    relative /= relative.max()
    if effective_rows(relative) >= enough:
        return weights
    from scipy.optimize import brentq  # Slow to import, and seldom needed.

    set_of = equal_rows(sample.inputs, rows)[1]
    relative = (np.bincount(set_of, relative) / np.bincount(set_of))[set_of]

    def surplus(log_cap: float) -> float:
        return effective_rows(np.minimum(relative / math.exp(log_cap), 1.0)) - enough

    if surplus(0.0) >= 0:
        return weights
    return weights * np.minimum(math.exp(brentq(surplus, np.log(relative.min()), 0)) / relative, 1)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return weights.sum() ** 2 / (weights @ weights)


def replicates(sample: Sample) -> np.ndarray | None:
    """A group number for each row, if many rows are repeated measurements; otherwise None.

    Repeated measurements of one specimen have equal inputs, of which at least two are numbers that
    nearly identify the specimen. If folds split such rows, a network would be rewarded for
    memorising each specimen's noise.
    """
    firsts, set_of = equal_rows(sample.inputs, np.arange(len(sample)))
    many_repeat = FEW_LEVELS < len(firsts) < _MOST_SPECIMENS * len(sample)
    return set_of if many_repeat and identifies_rows(_numeric_features(sample), firsts, 2) else None


def _are_copies(sample: Sample, firsts: np.ndarray, set_of: np.ndarray) -> bool:
    """Whether the equal rows are duplicates of one observation, and not equal by chance.

    `firsts` and `set_of` are the result of `equal_rows` for the inputs and targets. All of these
    must hold:

    - Some number, in X or y, nearly identifies a row; or else a large share of the rows are
      repeats. A few equal rows in a coarse table are real, and new data will have them too.
    - No single category identifies the rows.
    - The inputs' values can be combined in at least half as many ways as there are rows. With
      fewer, rows must repeat, as the sales of a few products do.
    - Rows with equal inputs have equal targets far more often than any two rows do.
    """
    if not MIN_DISTINCT <= len(firsts) < len(sample.used):
        return False
    measured = identifies_rows(chain(sample.targets, _numeric_features(sample)), firsts)
    if not measured and len(firsts) > _MOST_ORIGINALS * len(sample.used):
        return False
    # If one category identifies the rows, equal rows are the records of its levels.
    categories = (cells for cells, levels in zip(sample.table, sample.schema.levels) if levels)
    combinations = math.prod(len(np.unique(cells[firsts])) for cells in sample.inputs)
    if identifies_rows(categories, firsts) or 2 * combinations < len(sample.used):
        return False
    same_inputs = _n_pairs(equal_rows(sample.inputs, sample.used)[1])
    same_targets = _n_pairs(equal_rows(sample.targets, sample.used)[1])
    by_chance = same_targets / math.comb(len(set_of), 2)
    return _n_pairs(set_of) / same_inputs > (1 + by_chance) / 2


def _numeric_features(sample: Sample) -> Iterator[np.ndarray]:
    """The features that are numbers, and not the codes of categories."""
    return (cells for cells, levels in zip(sample.table, sample.schema.levels) if levels is None)


def _n_pairs(sets: np.ndarray) -> int:
    """The number of pairs of rows that are in one set, given each row's set."""
    sizes = np.bincount(sets)
    return int(sizes @ (sizes - 1)) // 2
