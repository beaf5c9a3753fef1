"""Fitting the `Encoder` that turns numbers and categories into a small network's inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evoens.data.folds import Fold
from evoens.data.levels import MIN_ROWS
from evoens.data.sample import Sample
from evoens.model.encoders import Encoder
from evoens.runtime.blocks import blocks

MAX_ONE_HOT = 24  # More levels are read by their effects on y, or the inputs would be too many.
_HOT = 1.5  # The step of a one-hot input: about that between typical values of a scaled number.
_COMMON = 0.02  # Among many levels, one with this share of the rows still gets its own input.
PRIOR_ROWS = 5  # A level's mean is shrunk as if the level had this many more rows at the mean.
_MAX_TARGETS = 10  # Outputs or classes that get an effect; each is one more input.

_BINS = 8  # Of the piecewise-linear encoding. Each is one more input for every column.
_HEAVY_TAILS = 5.0  # Kurtosis; a normal distribution has 3.
_SUMMARY_ROWS = 20_000  # Enough for a column's quartiles and spread.
_BINNED_ROWS = 4000  # Enough for its bins, which cost more.
_FAR = 1e6  # In spreads. No input goes further, so that no prediction overflows.
_NARROWEST = np.finfo(float).tiny  # The reciprocal of a narrower range can overflow.
MARGIN = 0.5  # In ranges: how far past the training values a robust input still moves.


class OutOfFold(NamedTuple):
    """An input that comes from the targets, as each fold's training rows give it: `tables` is
    (folds, slots), and `rows` has each row's value from the fold that holds it out."""

    tables: np.ndarray
    rows: np.ndarray


class Lookup(NamedTuple):
    """One input: its value for a missing cell and then for each level.

    One that comes from the targets would leak them, so training and validation read its
    `held_out` values, and only new rows read `values`.
    """

    values: np.ndarray
    held_out: OutOfFold | None = None


Lookups = list[tuple[int, Lookup]]
"""Inputs from categories, each with its column."""


def slots_of(sample: Sample, column: int) -> np.ndarray:
    """Each row's position in that column's lookups."""
    return np.fmax(sample.table[column], -1).astype(np.intp) + 1


def one_hot(sample: Sample, column: int) -> tuple[list[Lookup], bool]:
    """An input for each common level, and whether they tell all levels apart."""
    n_slots = len(sample.schema.levels[column] or ()) + 1
    counts = np.bincount(slots_of(sample, column), sample.row_weights, n_slots)
    seen, fractions = np.flatnonzero(counts), counts / counts.sum()
    seen, complete = seen[np.argsort(-counts[seen], kind="stable")], len(seen) <= MAX_ONE_HOT
    if complete:
        hot = seen if len(seen) > 2 else seen[1:]
    else:
        hot = seen[:MAX_ONE_HOT][fractions[seen[:MAX_ONE_HOT]] > _COMMON]
    # A level without training rows, like a missing cell that never occurred, is the average.
    steps = ((np.arange(n_slots) == slot) - fractions[slot] for slot in hot)
    return [Lookup(np.where(counts > 0, _HOT * step, 0.0)) for step in steps], complete


def effects(sample: Sample, column: int, folds: Sequence[Fold]) -> Iterator[Lookup]:
    """For each output, a lookup of each level's mean target, shrunk towards the mean of all rows.

    This is target encoding, and `folds` gives the rows their out-of-fold values.
    """
    slots, n_slots = slots_of(sample, column), len(sample.schema.levels[column] or ()) + 1
    everything, weights = np.arange(len(sample)), sample.row_weights
    # Rows that no fold holds out need values without their own targets too: they get five folds.
    always_in = np.setdiff1d(everything, np.concatenate([everything[:0], *(f.test for f in folds)]))
    always_in = np.random.default_rng(0).permutation(always_in)
    folds = [*folds, *(Fold(np.delete(always_in, np.s_[k::5]), always_in[k::5]) for k in range(5))]
    commonest = np.argsort(-(sample.targets @ weights), kind="stable")
    binary = sample.classify and len(sample.targets) == 2
    for target in sample.targets[commonest[: 1 if binary else _MAX_TARGETS]]:
        target = 2.0 * (target - np.average(target, weights=weights)) / max(target.std(), 1e-9)
        *tables, of_all_rows = (
            _shrunk_means(slots[rows], target[rows], weights[rows], n_slots)
            for rows in (*(fold.train for fold in folds), everything)
        )
        by_row = np.empty(len(sample))
        for table, (_, test) in zip(tables, folds):
            by_row[test] = table[slots[test]]
        yield Lookup(of_all_rows, OutOfFold(np.array(tables), by_row))


def _shrunk_means(
    slots: np.ndarray, target: np.ndarray, weights: np.ndarray, n_slots: int
) -> np.ndarray:
    sums, counts = (np.bincount(slots, part, n_slots) for part in (weights * target, weights))
    means = sums / (counts + PRIOR_ROWS)
    if np.count_nonzero(weights[slots == 0]) < MIN_ROWS:
        means[0] = 0.0  # The mean of so few missing cells would give their targets away.
    return means


class Encoding(NamedTuple):
    """An encoder, and how the sample that it was fitted on is encoded for training.

    The two differ only where an input is a level's effect on y. There `held_out` gives each row
    the effect in the training rows of the fold that holds it out: it never sees its own target.
    """

    encoder: Encoder
    held_out: dict[int, OutOfFold]

    def of_fold(self, fold: int) -> "Encoding":
        """With the levels' effects in that fold's training rows."""
        lookups = self.encoder.lookups.copy()
        for position, (tables, _) in self.held_out.items():
            start = self.encoder.offsets[position - self.encoder.ramps.shape[1]]
            lookups[start : start + tables.shape[1]] = tables[fold]
        return self._replace(encoder=replace(self.encoder, lookups=lookups))

    def of_columns(self, columns: Sequence[int] | None) -> "Encoding":
        """The part that reads these columns; None means all."""
        if columns is None:
            return self
        kept = np.flatnonzero(np.isin(self.encoder.columns, columns))
        held_out = {
            new: self.held_out[old] for new, old in enumerate(kept.tolist()) if old in self.held_out
        }
        return Encoding(self.encoder.keeping(kept), held_out)

    def signs(self, sample: Sample) -> np.ndarray:
        """Of its inputs. A ramp has its feature's, and a flag for missing cells has none."""
        low, high = self.encoder.ramps[:2]
        moves = np.pad(low < high, (0, len(self.encoder.offsets)))
        return sample.schema.signs[self.encoder.columns] * moves

    def inputs(
        self,
        sample: Sample,
        rows: np.ndarray,
        projection: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Inputs (inputs, rows) for these rows of that sample, or their projection."""
        width, project = len(self.encoder.columns), projection or np.asarray
        inputs = np.empty((len(project(np.empty((width, 0)))), len(rows)))
        for part in blocks(len(rows), max(len(sample.table), width)):
            some = rows[part]
            block = self.encoder(sample.table[:, some])
            for position, values in self.held_out.items():
                block[position] = values.rows[some]
            inputs[:, part] = project(block)
        return inputs


def encode(sample: Sample, encoding: str, lookups: Lookups) -> Encoding:
    """Fit "standard", "robust" or "bins" inputs to the sample."""
    numeric = np.flatnonzero([entry is None for entry in sample.schema.unordered_levels])
    chunks = (numeric[block] for block in blocks(len(numeric), len(sample)))
    parts = [_ramps(sample, chunk, encoding) for chunk in chunks if len(chunk)]
    ramps = np.concatenate([np.empty((9, 0)), *parts], axis=1)
    ramps = ramps[:, np.argsort(-ramps[1], kind="stable")]
    tables = [lookup.values for _, lookup in lookups]
    encoder = Encoder(
        np.array([*ramps[0], *(column for column, _ in lookups)], np.int64),
        np.ascontiguousarray(ramps[2:]),
        int(ramps[1].sum()),
        np.cumsum([0, *map(len, tables)], dtype=np.int64)[:-1],
        np.concatenate([np.empty(0), *tables]),
    )
    own = enumerate((lookup.held_out for _, lookup in lookups), ramps.shape[1])
    return Encoding(encoder, {position: values for position, values in own if values is not None})


def fit_lookups(sample: Sample, folds: Sequence[Fold] = ()) -> Lookups:
    """The inputs of the categorical columns, which every encoding shares."""
    categorical = [column for column, names in enumerate(sample.schema.unordered_levels) if names]
    hot = {column: one_hot(sample, column) for column in categorical}
    lookups = [(column, lookup) for column in categorical for lookup in hot[column][0]]
    many = (column for column in categorical if not hot[column][1])
    return lookups + [(c, lookup) for c in many for lookup in effects(sample, c, folds)]


def extend_ramps(encoder: Encoder, new: Encoder) -> Encoder:
    """The encoder with each column's outermost ramps going on as far as `new` reads it."""
    ramps, columns = encoder.ramps.copy(), encoder.columns[: encoder.ramps.shape[1]]
    moving = ramps[0] < ramps[1]
    for column in np.unique(columns[moving]):
        own = np.flatnonzero(moving & (columns == column))
        ends = new.ramps[:2, new.columns[: new.ramps.shape[1]] == column]
        ends = np.append(ends[:, ends[0] < ends[1]], ramps[:2, own])
        ramps[0, own[ramps[0, own].argmin()]] = ends.min()
        ramps[1, own[ramps[1, own].argmax()]] = ends.max()
    return replace(encoder, ramps=ramps)


def _ramps(sample: Sample, columns: np.ndarray, encoding: str) -> np.ndarray:
    """Rows of: column, whether bent, and the seven values of `Encoder.ramps`."""
    x, robust = sample.table[columns][:, sample.used], encoding != "standard"
    low, high = np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)
    missing = np.isnan(x).mean(axis=1)
    one, zero = np.ones(len(x)), np.zeros(len(x))
    flags = np.array([columns, zero, zero, zero, zero, one, missing, one, 1 - missing])
    flags = flags[:, (missing > 0) & (missing < 1)]

    varies = sample.varies[columns]
    some = sample.some(_BINNED_ROWS if encoding == "bins" else _SUMMARY_ROWS)
    columns, low, high = columns[varies], low[varies], high[varies]
    x = sample.table[np.ix_(columns, some)]
    weights = np.where(np.isnan(x), 1e-300, sample.row_weights[some])
    weights /= weights.sum(axis=1, keepdims=True)
    x = np.where(np.isnan(x), low[:, None], x)
    span, zero = high - low, np.zeros(len(x))

    lower, median, upper = _quantiles(x, weights, np.array([0.25, 0.5, 0.75]))
    unit = (x - median[:, None]) / span[:, None]
    centre, spread = _moments(unit, weights)
    spread = np.maximum(
        spread, len(sample.used) ** -0.5 / 2 if len(some) < len(sample.used) else 1e-9
    )
    reach = MARGIN * span if robust else _FAR * spread * span
    main = np.array(
        [columns, zero, low - reach, high + reach, median, 1 / span, centre, 1 / spread, zero]
    )
    if robust:
        # asinh is linear within the bulk of a column, and logarithmic in its tails.
        bulk = np.where(upper > lower, upper - lower, np.vecdot(weights, abs(unit)) * span)
        bulk = np.maximum(bulk, 1e-100 * span + _NARROWEST)
        bent = np.arcsinh((x - median[:, None]) / bulk[:, None])
        bent_centre, bent_spread = _moments(bent, weights)
        tails = np.vecdot(weights, ((unit - centre[:, None]) / spread[:, None]) ** 4)
        inner = ((x > low[:, None]) & (x < high[:, None])).any(axis=1)
        heavy = (tails > _HEAVY_TAILS) & inner & (bent_spread > 0)
        main[1, heavy], main[5, heavy] = 1, 1 / bulk[heavy]
        main[6, heavy], main[7, heavy] = bent_centre[heavy], 1 / bent_spread[heavy]
    if encoding != "bins":
        return np.concatenate([main, flags], axis=1)

    # Piecewise-linear encoding: one input per quantile bin, rising from 0 to 1 across it.
    edges = np.vstack([low, _quantiles(x, weights, np.arange(1, _BINS) / _BINS), high])
    real, parts = np.diff(edges, axis=0) > _NARROWEST, []
    many = real.sum(axis=0) > 1
    for left, right, kept in zip(edges, edges[1:], real):
        width = np.where(kept, right - left, 1.0)
        rise = np.vecdot(weights, (x - left[:, None]).clip(0, width[:, None]) / width[:, None])
        ramp = np.array([columns, zero, left, right, left, 1 / width, rise, zero + 1, zero])
        parts.append(ramp[:, kept & many])
    return np.concatenate([main[:, ~many], *parts, flags], axis=1)


def _moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.vecdot(weights, x)
    return mean, np.sqrt(np.vecdot(weights, (x - mean[:, None]) ** 2))


def _quantiles(x: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Weighted quantiles of each row of `x`, as (shares, rows of x)."""
    order = np.argsort(x, axis=1)
    below = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    positions = (below < shares[:, None, None] - 1e-9).sum(axis=2)
    return np.take_along_axis(x, order, axis=1)[np.arange(len(x)), positions]
