"""Out-of-fold scores from a ridge regression on a text's terms.

Each pair of a fold and an output is one regression. A batch of regressions is solved together, as
the columns of dense arrays, so that one pass over the sparse matrix serves the whole batch.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from evoens.data.detection import N_BINS
from evoens.data.folds import Fold, random_folds
from evoens.data.sample import Sample
from evoens.data.text import TextColumn
from evoens.runtime.blocks import blocks
from evoens.runtime.run import Deadline
from evoens.stacking.task import Task
from evoens.stacking.transforms.additive import screen_columns
from evoens.stacking.transforms.bag_of_words import BagOfWords

_FOLDS = 5  # The rows that none of the fit's folds holds out are cut into this many folds.
# Targets are clipped at this many standard deviations, or outliers sway rare words.
_FURTHEST = 5.0
_REPETITIVE = 6.0  # A text that repeats its terms this many times more than usual loses weight.

_PENALTIES = (27.0, 9.0, 3.0, 1.0, 1 / 3)  # Tried in turn. They suit rows of about unit norm.
_STEPS = 5  # Conjugate gradient steps for each penalty. More hardly change the held-out error.


class Scoring:
    """Scores text columns by learning from the task's `rows`, so that no row sees its own target.

    A row that one of the `folds` holds out is scored from that fold's training rows. The remaining
    rows are divided into further folds. `stop` is the deadline.

    `outputs` are the sample's targets. `targets` has one regression target for each score.
    """

    def __init__(self, task: Task, rows: np.ndarray, folds: Sequence[Fold], stop: Deadline) -> None:
        self._sample = sample = task.sample
        self._rows, self._stop = rows, stop
        # The first fold trains on all `rows`, and gives the model's coefficients.
        self._folds = [Fold(rows, np.arange(len(sample))), *folds, *_inner_folds(task, rows, folds)]
        # Of two classes, the first adds nothing to the second.
        is_binary = sample.classify and len(sample.targets) == 2
        self.outputs = sample.targets[1:] if is_binary else sample.targets
        self.targets = _regression_targets(sample, self.outputs, rows)

    def baseline(self) -> np.ndarray:
        """The out-of-fold predictions (outputs, rows) of an additive model of the other columns."""
        X, y = aslinearoperator(_additive_design(self._sample)), self.targets[: len(self.outputs)]
        return cross_fit_ridge(X, y, self._sample.row_weights, self._folds, self._stop)[1]

    def __call__(self, bag: BagOfWords) -> tuple[TextColumn, np.ndarray]:
        """Score one text column: the `TextColumn` for the model, and the out-of-fold features."""
        # X is the TF-IDF matrix (rows, terms), and `bag.repetition` about each row's squared norm.
        X = aslinearoperator(bag.counts) @ aslinearoperator(bag.spelling)
        # The penalties suit rows of unit norm, and a text that repeats itself must not dominate.
        usual = np.median(bag.repetition[self._rows])
        excess = np.maximum(bag.repetition / (_REPETITIVE * usual), 1)
        weights = self._sample.row_weights / (usual * excess)
        coefficients, scores = cross_fit_ridge(X, self.targets, weights, self._folds, self._stop)
        # The rows without `excess` set the `limits` (2, scores), to which all scores are clipped.
        text = bag.fitted(coefficients, scores[:, self._rows[excess[self._rows] == 1]])
        return text, bag.features(scores.clip(*text.limits[:, :, None]))


def _inner_folds(task: Task, rows: np.ndarray, folds: Sequence[Fold]) -> list[Fold]:
    """Further folds that cover the `rows` that none of the `folds` holds out."""
    for fold in folds:
        rows = np.setdiff1d(rows, fold.test)
    if len(rows) < 2:  # A lone row is scored by training on the first fold's held-out rows.
        return [Fold(fold.test, rows) for fold in folds[: len(rows)]]
    groups = task.sample.groups
    if groups is not None and len(np.unique(groups[rows])) < 2:
        groups = None  # No loss is measured on these rows, so their only group may be split.
    return random_folds(task.sample, rows, groups, 1 / _FOLDS, np.random.default_rng(0), _FOLDS)


def _regression_targets(sample: Sample, outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What the scores predict, as (scores, rows): the `outputs`, clipped for a regression.

    A single numeric output gets a second target: the squared distance of its rank from the middle.
    The words of a middling review are no mix of the words of good and bad reviews, so one linear
    score cannot find them.
    """
    if sample.classify:
        return outputs
    if len(outputs) == 1:
        ordered = np.sort(outputs[0, rows])
        # `ranks` are twice the mid-ranks, so ranks / len(rows) - 1 runs from -1 to 1. The mean of
        # its square is 1 / 3.
        ranks = sum(ordered.searchsorted(outputs, side) for side in ("left", "right"))
        outputs = np.vstack([outputs, 3 * (ranks / len(rows) - 1) ** 2])
    return outputs.clip(-_FURTHEST, _FURTHEST)


def _additive_design(sample: Sample) -> csr_array:
    """The design matrix (rows, inputs) of an additive model of the features that are not text.

    A category has an indicator for each level. A number has a hat function at each of its deciles,
    which makes its effect piecewise linear. Missing cells have an indicator of their own.
    """
    every = np.arange(len(sample))
    matrices = [csr_array((len(sample), 0))]
    # `screen_columns` keeps only the 64 features that best explain the targets, if there are more.
    for feature in screen_columns(*sample.excerpt()):
        if sample.schema.from_words[feature]:
            continue
        cells = sample.table[feature]
        if sample.schema.levels[feature] is None and sample.varies[feature]:
            known = cells[sample.used][~np.isnan(cells[sample.used])]
            knots = np.unique(np.quantile(known, np.linspace(0, 1, N_BINS + 1), method="lower"))
            cells = np.interp(cells, knots, np.arange(len(knots)))
        elif sample.schema.levels[feature] is None:
            cells = 0 * cells  # A constant number has one input, and NaN stays NaN.
        # A cell at 2.3 is 0.7 of input 2 and 0.3 of input 3, shifted by one for the missing cells.
        slots, fractions = np.divmod(np.nan_to_num(cells, nan=-1) + 1, 1)
        places = np.tile(every, 2), np.append(slots, slots + 1).astype(int)
        matrices.append(csr_array((np.append(1 - fractions, fractions), places)))
    return hstack(matrices, "csr", np.float32)


def cross_fit_ridge(
    X: LinearOperator, y: np.ndarray, weights: np.ndarray, folds: Sequence[Fold], stop: Callable
) -> tuple[np.ndarray, np.ndarray]:
    """Regress y (outputs, rows) on X (rows, inputs) with row `weights`, once for each fold.

    The first fold must train on all usable rows, and list every row as held out. Returns that
    fold's coefficients (outputs, inputs), and for each row the predictions (outputs, rows) of the
    last fold that holds the row out. The predictions have no intercept.

    The penalty falls for as long as the held-out predictions improve, and `stop()` is false.
    """
    regressions = [(fold, output) for fold in folds for output in range(len(y))]
    batches = [regressions[block] for block in blocks(len(regressions), len(weights))]
    best, rows = -np.inf, folds[0].train
    # Each pass is one penalty, with an array (inputs, regressions) of solutions for each batch.
    for solutions in zip(*(_solution_path(X, y, weights, batch) for batch in batches)):
        predicted, full_means = np.empty(y.shape), dict[int, float]()
        fitted = (column for solution in solutions for column in (X @ solution).T)
        for ((train, test), output), values in zip(regressions, fitted):
            # A fold's mean prediction depends on its training targets, and so would reveal the
            # held-out ones. Therefore every fold is shifted to the mean of the first.
            mean = float(np.average(values[train], weights=weights[train]))
            predicted[output, test] = values[test] - mean + full_means.setdefault(output, mean)
        explained = _explained_variance(predicted[:, rows], y[:, rows], weights[rows])
        if explained <= best:
            break
        # The first len(y) regressions are those of the first fold.
        best, result = explained, (np.hstack(solutions)[:, : len(y)].T, predicted)
        if stop():
            break
    return result


def _solution_path(
    X: LinearOperator, y: np.ndarray, row_weights: np.ndarray, batch: Sequence[tuple[Fold, int]]
) -> Iterator[np.ndarray]:
    """For each penalty p, the solutions b (inputs, regressions) of (X'WX + p) b = X'Wy.

    W holds the weights of a fold's training rows, and X and y count as centred on those rows. Each
    penalty starts from the previous penalty's solution.
    """

    def moments(values: np.ndarray) -> np.ndarray:
        """X'W times the centred `values` (rows, regressions)."""
        return X.H @ (weights * (values - _dots(weights, values) / totals))

    weights, targets = np.zeros((2, len(row_weights), len(batch)), np.float32)
    for column, ((train, _), output) in enumerate(batch):
        weights[train, column], targets[:, column] = row_weights[train], y[output]
    totals = weights.sum(axis=0) + 1e-30
    residual = moments(targets)
    solution, last_penalty = np.zeros_like(residual), 0.0
    for penalty in _PENALTIES:
        # Correct the residual X'Wy - (X'WX + p) b for the new p, and take conjugate gradient steps.
        residual = residual + (last_penalty - penalty) * solution
        direction, norm, last_penalty = residual, _dots(residual, residual), penalty
        for _ in range(_STEPS):
            change = moments(X @ direction) + penalty * direction
            step = norm / (_dots(direction, change) + 1e-30)
            solution, residual = solution + step * direction, residual - step * change
            norm, last_norm = _dots(residual, residual), norm
            direction = residual + norm / (last_norm + 1e-30) * direction
        yield solution


def _explained_variance(predicted: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The targets' variance that the best positive multiple of the predictions explains.

    A network rescales its inputs anyway, so a strong penalty's shrinkage must not count as error.
    """
    x, y = (array - np.average(array, 1, weights, keepdims=True) for array in (predicted, targets))
    covariances = ((x * y) @ weights).clip(0)
    return float((covariances**2 / (x**2 @ weights + 1e-300)).sum())


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot product of each column of one matrix with the same column of another."""
    return np.einsum("ik,ik->k", first, second)
