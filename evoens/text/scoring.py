"""What a text is scored for, and beside which other columns."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import aslinearoperator

from evoens.data.folds import Fold, random_folds
from evoens.data.relevance import N_BINS
from evoens.data.sample import Sample
from evoens.data.text import TextColumn
from evoens.preprocessing.additive import screened
from evoens.preprocessing.bag_of_words import BagOfWords
from evoens.runtime.deadline import Deadline
from evoens.stacking.task import Task
from evoens.text.ridge import cross_fit

_FOLDS = 5
_FURTHEST = 5.0  # In spreads. A target further out would decide the weights of its rare words.
_REPETITIVE = 6.0  # Times the usual repetition. A text with more counts for less.


class Scoring:
    """Scores that learn from the task's `rows`, none of them from its own target.

    A row that a fold holds out is scored by that fold's training rows alone, and the rows that none
    holds out score each other.
    """

    def __init__(self, task: Task, rows: np.ndarray, folds: Sequence[Fold], stop: Deadline) -> None:
        self._sample = sample = task.sample
        self._rows, self._stop = rows, stop
        self._folds = [Fold(rows, np.arange(len(sample))), *folds, *_inner_folds(task, rows, folds)]
        # Of two classes, the first adds nothing to the second.
        is_binary = sample.classify and len(sample.targets) == 2
        self.outputs = sample.targets[1:] if is_binary else sample.targets
        self.targets = _targets(sample, self.outputs, rows)

    def baseline(self) -> np.ndarray:
        """The out-of-fold predictions (outputs, rows) of the other columns alone."""
        X, y = aslinearoperator(_other_columns(self._sample)), self.targets[: len(self.outputs)]
        return cross_fit(X, y, self._sample.row_weights, self._folds, self._stop)[1]

    def __call__(self, bag: BagOfWords) -> tuple[TextColumn, np.ndarray]:
        """What a model keeps of the text, and the rows' out-of-fold features."""
        X = aslinearoperator(bag.counts) @ aslinearoperator(bag.spelling)
        # The penalties suit rows of unit norm, and a text that repeats itself must not dominate.
        usual = np.median(bag.repetition[self._rows])
        excess = np.maximum(bag.repetition / (_REPETITIVE * usual), 1)
        weights = self._sample.row_weights / (usual * excess)
        coefficients, scores = cross_fit(X, self.targets, weights, self._folds, self._stop)
        text = bag.fitted(coefficients, scores[:, self._rows[excess[self._rows] == 1]])
        return text, bag.features(scores.clip(*text.limits[:, :, None]))


def _inner_folds(task: Task, rows: np.ndarray, folds: Sequence[Fold]) -> list[Fold]:
    """Of those rows that no fold holds out."""
    for fold in folds:
        rows = np.setdiff1d(rows, fold.test)
    if len(rows) < 2:
        return [Fold(fold.test, rows) for fold in folds[: len(rows)]]
    groups = task.groups
    if groups is not None and len(np.unique(groups[rows])) < 2:
        groups = None  # Nothing is judged on these rows, so one group may be divided.
    return random_folds(task.sample, rows, groups, 1 / _FOLDS, np.random.default_rng(0), _FOLDS)


def _targets(sample: Sample, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The outputs; and for a single quantity also how far its rank is from the middle, since the
    words of a middling review are no mix of those of good and bad ones."""
    if sample.classify:
        return outputs
    if len(outputs) == 1:
        ordered = np.sort(outputs[0, rows])
        ranks = sum(ordered.searchsorted(outputs, side) for side in ("left", "right"))
        outputs = np.vstack([outputs, 3 * (ranks / len(rows) - 1) ** 2])
    return outputs.clip(-_FURTHEST, _FURTHEST)


def _other_columns(sample: Sample) -> csr_array:
    """An indicator for each level, and a hat function for each knot of a number."""
    every = np.arange(len(sample))
    blocks = [csr_array((len(sample), 0))]
    for feature in screened(*sample.excerpt()):
        if sample.schema.from_words[feature]:
            continue
        cells = sample.table[feature]
        if sample.schema.levels[feature] is None and sample.varies[feature]:
            known = cells[sample.used][~np.isnan(cells[sample.used])]
            knots = np.unique(np.quantile(known, np.linspace(0, 1, N_BINS + 1), method="lower"))
            cells = np.interp(cells, knots, np.arange(len(knots)))
        elif sample.schema.levels[feature] is None:
            cells = 0 * cells
        slots, fractions = np.divmod(np.nan_to_num(cells, nan=-1) + 1, 1)
        places = np.tile(every, 2), np.append(slots, slots + 1).astype(int)
        blocks.append(csr_array((np.append(1 - fractions, fractions), places)))
    return hstack(blocks, "csr", np.float32)
