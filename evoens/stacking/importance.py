"""Permutation importance: how much the held-out error rises when a column comes from another row.

Plain members estimate that for all columns at once, from their slopes; the columns that lead are
then really swapped. So the work hardly grows with the columns.

Each row is asked for one output only, so that one pass backwards serves all outputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evoens.array_operations import scatter
from evoens.data.background import make_background
from evoens.data.folds import WeightedRows, subsample
from evoens.data.sample import ENOUGH_ROWS
from evoens.model.external import take_cells
from evoens.model.interface import BaseMember
from evoens.model.results import ColumnReport
from evoens.runtime.blocks import CACHE_CELLS, blocks
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import CVData

MAX_OPAQUE_COLUMNS = 500  # A member that is code predicts once for each column.
_EXACT = 16  # Columns that are really swapped. Few tables have more that matter much.
_FEWEST_DONORS = 4  # Rows among which cells are swapped.
_FEWEST_ROWS = 12  # Of a fold, however little time there is.


def column_report(
    data: CVData,
    bags: Mapping[str, Sequence[BaseMember]],
    shares: Mapping[str, float],
    deadline: Deadline,
) -> ColumnReport:
    """For each of the named members, and for their mean by `shares`.

    `bags` has each member's model of every fold.
    """
    report, n_columns = ColumnReport(make_background(data.sample)), data.sample.schema.n_columns
    models = {name: bag[0] for name, bag in bags.items()}
    if n_columns > MAX_OPAQUE_COLUMNS:
        models = {name: model for name, model in models.items() if model.is_plain}
        if not shares.keys() <= models.keys():
            return report
    rng, moments = np.random.default_rng(0), np.zeros((4, 1 + len(models), n_columns))
    quota = _affordable_rows(data, [models[name] for name in shares]) // len(data.splits)
    factors = np.array([shares.get(name, 0.0) for name in models], np.float32)
    for fold in range(len(data.splits)):
        if fold and deadline():
            break
        own = [bags[name][fold] for name in models]
        count = max(quota // 8 if deadline() else quota, _FEWEST_ROWS)  # Few, once time is up.
        moments += _rises(data, own, factors, _out_of_fold_rows(data, fold, count, rng))
    rises, doubts, moves, weights = moments
    *own_shares, importances = map(_shares, rises, doubts)
    variances = moves[-1] / (2 * weights[-1] + 1e-300)  # A swap is the difference of two draws.
    by_member = dict(zip(models, own_shares))
    return replace(report, importances=importances, by_member=by_member, variances=variances)


def _affordable_rows(data: CVData, models: Sequence[BaseMember]) -> int:
    """The rows that take a few per cent of a fit's time.

    Seconds are reckoned from sizes, by factors that were timed on one core, so that no result
    depends on the clock.
    """
    n_columns, per_row = data.sample.schema.n_columns, 0.0
    for model in models:
        if model.is_plain:
            per_swap = 1e-7 + 5e-11 * model.n_weights
            per_row += 2e-7 * n_columns + (min(n_columns, _EXACT) + 4) * per_swap
        else:
            per_row += n_columns * (3e-6 + 2e-8 * n_columns)
    seconds = min(0.01 + 6e-6 * len(data.sample) + 3e-8 * data.sample.table.size, 1.0)
    return min(int(seconds / per_row), 2 * ENOUGH_ROWS)


def _out_of_fold_rows(
    data: CVData, fold: int, count: int, rng: np.random.Generator
) -> WeightedRows:
    """Rows in random order: those that the fold did not train on, if it has any."""
    train, _, (rows, row_weights) = data.splits[fold]
    if (unseen := ~np.isin(rows, train.rows)).any():
        rows, row_weights = rows[unseen], row_weights[unseen]
    rows, row_weights = subsample(data.sample, WeightedRows(rows, row_weights), count, rng)
    if len(rows) < _FEWEST_DONORS:  # Other rows lend their cells, and are not judged.
        donors = rng.choice(data.sample.used, _FEWEST_DONORS)
        rows, row_weights = np.append(rows, donors), np.append(row_weights, np.zeros(len(donors)))
    order = rng.permutation(len(rows))
    return WeightedRows(rows[order], row_weights[order])


@np.errstate(all="ignore")  # A swap that overflows tells nothing.
def _rises(
    data: CVData, models: Sequence[BaseMember], shares: np.ndarray, subset: WeightedRows
) -> np.ndarray:
    """Sums over the rows of the error's rise, of its square, of the answer's squared move and of
    the weights, as (4, models + 1, columns)."""
    sample, n_columns = data.sample, data.sample.schema.n_columns
    rows, row_weights = subset
    every, n_outputs = np.arange(len(rows)), len(sample.targets)
    # Each row is judged by one output: its class's probability, or each quantity in turn.
    asked = sample.labels[rows] if sample.classify else every % n_outputs
    targets = sample.targets[asked, rows].astype(np.float32)

    def error(answers: np.ndarray) -> np.ndarray:
        errors = data.loss.error(answers[..., None, :], targets)  # Its constants may be by output.
        return errors[..., 0, :] if errors.shape[-2] == 1 else errors[..., asked, every]

    def mean(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(sum(share * part for share, part in zip(shares, parts) if share))

    swaps = [
        (LayerSwaps if model.is_plain else OpaqueSwaps)(data, model, rows, asked)
        for model in models
    ]
    if n_columns <= _EXACT:
        answers = [one.exact(np.arange(n_columns)) for one in swaps]
    else:
        answers = [one.estimated() for one in swaps]
        moved = mean(answers) - mean([one.unswapped for one in swaps])
        leading = np.argsort(-(moved**2 @ row_weights), kind="stable")[:_EXACT]
        for own, one in zip(answers, swaps):
            own[leading] = one.exact(leading)
    unswapped = [one.unswapped for one in swaps]
    moments, weights = [], np.full(n_columns, row_weights.sum())
    for after, before in zip([*answers, mean(answers)], [*unswapped, mean(unswapped)]):
        rises = error(after) - error(before)
        moves = (after - before) ** 2 @ row_weights
        moments.append([rises @ row_weights, rises**2 @ row_weights**2, moves, weights])
    return np.nan_to_num(np.swapaxes(moments, 0, 1), posinf=0.0, neginf=0.0)


def _shares(rises: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Among d columns of noise, the luckiest has a rise of sqrt(2 log d) standard errors. Rises
    that do not stand out from that fade."""
    rises = rises.clip(0)
    doubt = 2 * np.log(len(rises)) * variances
    kept = rises * (rises**2 / (rises**2 + doubt + 1e-300)) ** 2
    return kept / kept.sum() if kept.any() else np.full(len(kept), 1 / len(kept))


class LayerSwaps:
    """For a plain member: a swap changes one term of its first layer."""

    def __init__(
        self, data: CVData, member: BaseMember, rows: np.ndarray, asked: np.ndarray
    ) -> None:
        self._data, self._asked = data, asked
        self._table = data.sample.table[:, rows]
        self._layer = layer = member.first_layer(len(self._table))
        inputs = layer.inputs(self._table)
        self._sums, self._moves = layer.sums(inputs), [_previous(own) - own for own in inputs]
        self._outputs = layer.outputs(self._sums)
        self.unswapped = self._outputs[asked, np.arange(len(rows))]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        layer, sources, n_rows = self._layer, self._data.sample.schema.sources, len(self._asked)
        answers = np.tile(self.unswapped, (len(columns), 1))
        read = np.flatnonzero(np.isin(columns, sources[layer.features]))
        for block in blocks(len(read), layer.width * n_rows, CACHE_CELLS) if len(read) else ():
            batch = read[block]
            swapped = []
            for matrix, owners, sums, moves in zip(
                layer.matrices, layer.owners, self._sums, self._moves
            ):
                inputs = (np.flatnonzero(sources[owners] == column) for column in columns[batch])
                swapped.append(
                    np.hstack([sums + np.dot(matrix[:, own], moves[own]) for own in inputs])
                )
            outputs = layer.outputs(swapped).reshape(-1, len(batch), n_rows)
            answers[batch] = outputs[self._asked, :, np.arange(n_rows)].T
        return answers

    def estimated(self) -> np.ndarray:
        """The same for all columns, to first order."""
        schema = self._data.sample.schema
        seed = np.arange(len(self._outputs))[:, None] == self._asked
        slopes = self._layer.slopes(self._table, _previous(self._table), seed)
        answers = self.unswapped + scatter(slopes, schema.sources, schema.n_columns)
        if self._data.loss.link.name == "identity":
            return answers
        return answers.clip(
            self._outputs.min(), self._outputs.max()
        )  # A line leaves a link's range.


class OpaqueSwaps:
    """A member that is code predicts every swap."""

    def __init__(
        self, data: CVData, member: BaseMember, rows: np.ndarray, asked: np.ndarray
    ) -> None:
        schema, n_rows = data.sample.schema, len(rows)
        cells = data.given_rows(rows) if member.is_external else data.sample.table[:, rows]
        columns = np.arange(schema.n_columns)
        swapped, answers = np.append(-1, columns), []  # The first swaps nothing.
        for block in blocks(len(swapped), len(swapped) * n_rows):
            batch = swapped[block]
            origins = (np.arange(n_rows) - (columns[:, None] == batch)[..., None]) % n_rows
            origins = origins.reshape(schema.n_columns, -1)
            if member.is_external:
                outputs = member.outputs(take_cells(cells, origins))
            else:
                outputs = member.outputs(np.take_along_axis(cells, origins[schema.sources], axis=1))
            answers.append(outputs[np.tile(asked, len(batch)), np.arange(origins.shape[1])])
        both = np.concatenate(answers).reshape(-1, n_rows)
        self.unswapped, self._answers = both[0], both[1:]

    def exact(self, columns: np.ndarray) -> np.ndarray:
        """The answers (columns, rows) after a swap of each of these columns."""
        return self._answers[columns]

    def estimated(self) -> np.ndarray:
        """The same for all columns."""
        return self._answers.copy()


def _previous(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1, axis=-1)
