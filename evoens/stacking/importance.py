"""Permutation importance: how much the held-out error rises when a column is shuffled.

The rows are put in random order, and a *swap* gives each row the previous row's cell in one column.
Each row is scored on one output only, its *answer*, so one backward pass serves all outputs.

For a *plain* member, whose weights we can read, gradients estimate the swaps of all columns at
once, and only the leading columns are swapped exactly. An *opaque* member, such as a user's
estimator, must predict once for each column.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from evoens.array_operations import scatter
from evoens.data.folds import WeightedRows, subsample
from evoens.data.sample import ENOUGH_ROWS
from evoens.model.external import take_cells
from evoens.model.interface import BaseMember
from evoens.model.results import ColumnReport
from evoens.runtime.blocks import CACHE_CELLS, blocks
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData

MAX_OPAQUE_COLUMNS = 500  # With more columns, opaque members get no importances.
_EXACT = 16  # How many columns are swapped exactly. Few tables have more that matter much.
# The held-out rows also chose the model, which adds up to this much to a squared z-score of noise.
_SELECTION = 6.0
_FEWEST_DONORS = 4  # Cells are swapped among at least this many rows.
_FEWEST_ROWS = 12  # Each fold scores at least this many rows, however little time there is.


def column_report(
    data: CVData,
    bags: Mapping[str, Sequence[BaseMember]],
    shares: Mapping[str, float],
    deadline: Deadline,
    memorised: float = 0.0,
) -> ColumnReport:
    """The columns' importances for each member, and for the ensemble that averages by `shares`.

    `bags` maps each member's name to its models, one for each fold. A model that
    `has_operations` is plain. The report also holds the *background*, the baseline rows of
    explanations, and holds only that if a member of the ensemble is too costly to measure. If the
    rows that are scored also trained the models, `memorised` counts the effective parameters.
    """
    background, n_columns = data.background, data.sample.schema.n_columns
    names = [
        name for name in bags if bags[name][0].has_operations or n_columns <= MAX_OPAQUE_COLUMNS
    ]
    if not shares.keys() <= set(names):
        return ColumnReport(background)
    rng, moments = np.random.default_rng(0), np.zeros((3, 1 + len(names), n_columns))
    quota = _affordable_rows(data, [bags[name][0] for name in shares]) // len(data.splits)
    portions = np.array([shares.get(name, 0.0) for name in names], np.float32)
    for fold in range(len(data.splits)):
        if fold and deadline():
            break
        models = [bags[name][fold] for name in names]
        count = max(quota // 8 if deadline() else quota, _FEWEST_ROWS)  # Hurry once time is up.
        moments += _swap_moments(data, models, portions, _out_of_fold_rows(data, fold, count, rng))
    *of_members, importances = map(partial(_normalise_rises, memorised=memorised), *moments)
    by_member = dict(zip(names, of_members))
    return ColumnReport(background, importances, by_member=by_member)


def _affordable_rows(data: CVData, models: Sequence[BaseMember]) -> int:
    """How many rows can be scored in `seconds`, which is a few per cent of a fit's time.

    Seconds are estimated from sizes, by factors that were timed on one core, so that no result
    depends on the clock. `ENOUGH_ROWS` rows give a mean error to within 3 %.
    """
    n_columns, per_row = data.sample.schema.n_columns, 0.0
    for model in models:
        if model.has_operations:
            # A row costs one pass for each exact swap, and about four more for the other work.
            per_swap = 1e-7 + 5e-11 * model.n_weights
            per_row += 2e-7 * n_columns + (min(n_columns, _EXACT) + 4) * per_swap
        else:
            per_row += n_columns * (3e-6 + 2e-8 * n_columns)
    seconds = min(0.01 + 6e-6 * len(data.sample) + 3e-8 * data.sample.table.size, 1.0)
    return min(int(seconds / per_row), 2 * ENOUGH_ROWS)


def _out_of_fold_rows(
    data: CVData, fold: int, count: int, rng: np.random.Generator
) -> WeightedRows:
    """About `count` of the fold's held-out rows, shuffled. Rows that the fold also trained on are
    used only if there are no others."""
    train, _, (rows, row_weights) = data.splits[fold]
    if (unseen := ~np.isin(rows, train.rows)).any():
        rows, row_weights = rows[unseen], row_weights[unseen]
    rows, row_weights = subsample(data.sample, WeightedRows(rows, row_weights), count, rng)
    if len(rows) < _FEWEST_DONORS:  # Add rows of weight 0, which only lend their cells.
        donors = rng.choice(data.sample.used, _FEWEST_DONORS)
        rows, row_weights = np.append(rows, donors), np.append(row_weights, np.zeros(len(donors)))
    order = rng.permutation(len(rows))
    return WeightedRows(rows[order], row_weights[order])


@np.errstate(all="ignore")  # A swap that overflows tells nothing.
def _swap_moments(
    data: CVData, models: Sequence[BaseMember], shares: np.ndarray, subset: WeightedRows
) -> np.ndarray:
    """The effects of each column's swap, as (3, models + 1, columns); the ensemble comes last.

    The three sums over the rows are: the weighted rise of the error, the square of that, and the
    weighted error without a swap.
    """
    sample, n_columns = data.sample, data.sample.schema.n_columns
    rows, row_weights = subset
    every, n_outputs = np.arange(len(rows)), len(sample.targets)
    # A row's answer is the probability of its true class, or one regression output, in rotation.
    asked = sample.labels[rows] if sample.classify else every % n_outputs
    targets = sample.targets[asked, rows].astype(np.float32)

    def ensemble(by_model: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(sum(share * part for share, part in zip(shares, by_model) if share))

    swaps = [
        (LayerSwaps if m.has_operations else OpaqueSwaps)(data, m, rows, asked) for m in models
    ]
    unswapped = [swap.unswapped for swap in swaps]
    if n_columns <= _EXACT:
        swapped = [swap.exact(np.arange(n_columns)) for swap in swaps]
    else:
        swapped = [swap.estimated() for swap in swaps]
        moved = ensemble(swapped) - ensemble(unswapped)
        leading = np.argsort(-(moved**2 @ row_weights), kind="stable")[:_EXACT]
        for answers, swap in zip(swapped, swaps):
            answers[leading] = swap.exact(leading)
    moments = []
    for after, before in zip([*swapped, ensemble(swapped)], [*unswapped, ensemble(unswapped)]):
        # Row 0 has the errors without a swap, and each further row those after one column's swap.
        errors = data.loss.error(np.vstack([before, after])[:, None], targets)
        # A loss with a parameter for each output, such as Huber's, gives an error for each output.
        errors = errors[:, 0] if errors.shape[1] == 1 else errors[:, asked, every]
        rises, error = errors[1:] - errors[0], np.full(n_columns, errors[0] @ row_weights)
        moments.append([rises @ row_weights, rises**2 @ row_weights**2, error])
    return np.nan_to_num(np.swapaxes(moments, 0, 1), posinf=0.0, neginf=0.0)


def _normalise_rises(
    rises: np.ndarray, variances: np.ndarray, errors: np.ndarray, memorised: float
) -> np.ndarray:
    """Turn rises of the `errors`, whose noise has these `variances`, into importances that sum to
    1.

    Among d columns of noise, the luckiest has a squared z-score of about 2 log d. Rises that are
    not clearly larger are shrunk towards 0. If even the best column may be luck, all get equal
    shares.
    """
    rises, luck = rises.clip(0), 2 * np.log(len(rises))
    kept = rises * (rises**2 / (rises**2 + luck * variances + 1e-300)) ** 2
    # The variance of a large rise comes mostly from the column's effect, and would hide a strong
    # column among few rows. So the z-score also grows with the ratio of the errors.
    evidence = rises**2 / (variances + 1e-300) * (1 + rises / (errors + 1e-9 * rises + 1e-300))
    trust = expit(evidence.max() - luck - _SELECTION - memorised) if kept.any() else 0.0
    return trust * kept / (kept.sum() + 1e-300) + (1 - trust) / len(kept)


class LayerSwaps:
    """The swaps of a plain model. A swap changes only one column's terms in the first layer.

    `asked` is the output that is each row's answer, and `unswapped` has the answers without a swap.

    The first layer has several parts, such as one for each network. Each has a matrix (sums,
    inputs), the `owners` (the feature behind each input), its `sums` without a swap, and its
    `moves`: how each input changes if it is taken from the previous row. `layer.outputs` runs the
    rest of the model on the sums. `schema.sources` maps each feature to the user's column.
    """

    def __init__(self, data: CVData, model: BaseMember, rows: np.ndarray, asked: np.ndarray):
        self._data, self._asked = data, asked
        self._table = data.sample.table[:, rows]
        self._layer = layer = model.first_layer(len(self._table))
        inputs = layer.inputs(self._table)
        self._sums, self._moves = layer.sums(inputs), [np.roll(x, 1, axis=-1) - x for x in inputs]
        self._outputs = layer.outputs(self._sums)
        self.unswapped = self._outputs[asked, np.arange(len(rows))]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        layer, sources, n_rows = self._layer, self._data.sample.schema.sources, len(self._asked)
        answers = np.tile(self.unswapped, (len(columns), 1))
        # A column that the model does not read keeps the unswapped answers.
        read = np.flatnonzero(np.isin(columns, sources[layer.features]))
        if not len(read):
            return answers
        parts = list(zip(layer.matrices, layer.owners, self._sums, self._moves))
        for block in blocks(len(read), layer.width * n_rows, CACHE_CELLS):
            batch, swapped = read[block], []
            for matrix, owners, sums, moves in parts:
                inputs = (np.flatnonzero(sources[owners] == column) for column in columns[batch])
                swapped.append(np.hstack([sums + np.dot(matrix[:, i], moves[i]) for i in inputs]))
            outputs = layer.outputs(swapped).reshape(-1, len(batch), n_rows)
            answers[batch] = outputs[self._asked, :, np.arange(n_rows)].T
        return answers

    def estimated(self) -> np.ndarray:
        """The answers (columns, rows) after a swap of each column, estimated from the gradients."""
        schema = self._data.sample.schema
        # `seed` (outputs, rows) marks the answers. `slopes` has their estimated change for each
        # feature's swap, and `scatter` sums those by column.
        seed = np.arange(len(self._outputs))[:, None] == self._asked
        slopes = self._layer.slopes(self._table, np.roll(self._table, 1, axis=1), seed)
        answers = self.unswapped + scatter(slopes, schema.sources, schema.n_columns)
        if self._data.loss.link.name == "identity":
            return answers
        # A linear estimate could leave the link's range, as a negative probability does.
        return answers.clip(self._outputs.min(), self._outputs.max())


class OpaqueSwaps:
    """The interface of `LayerSwaps` for an opaque model, which predicts every swap up front."""

    def __init__(self, data: CVData, model: BaseMember, rows: np.ndarray, asked: np.ndarray):
        schema, n_rows = data.sample.schema, len(rows)
        cells = data.given_rows(rows) if model.is_external else data.sample.table[:, rows]
        columns = np.arange(schema.n_columns)
        swapped, answers = np.append(-1, columns), []  # Column -1 stands for no swap at all.
        for block in blocks(len(swapped), len(swapped) * n_rows):
            batch = swapped[block]
            # For each cell, the row that it is taken from: the previous row in a swapped column.
            donors = (np.arange(n_rows) - (columns[:, None] == batch)[..., None]) % n_rows
            donors = donors.reshape(schema.n_columns, -1)
            if model.is_external:
                outputs = model.outputs(take_cells(cells, donors))
            else:
                outputs = model.outputs(np.take_along_axis(cells, donors[schema.sources], axis=1))
            answers.append(outputs[np.tile(asked, len(batch)), np.arange(donors.shape[1])])
        stacked = np.concatenate(answers).reshape(-1, n_rows)
        self.unswapped, self._answers = stacked[0], stacked[1:]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        return self._answers[columns]

    def estimated(self) -> np.ndarray:
        return self._answers.copy()  # These estimates are exact.
