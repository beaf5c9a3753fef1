"""Fitting the `Encoder` that turns a table's columns into a small network's inputs.

A number column becomes *ramps*: inputs that are clipped, shifted and scaled. The "standard"
encoding standardises; "robust" also clips near the training range and compresses heavy tails;
"bins" has one ramp for each quantile bin. A *flag* is a ramp that shows only if a cell is missing.

A categorical column becomes *lookups*: tables with one *slot* for a missing cell and one for each
level. Few levels are one-hot encoded, and many are target-encoded.

An `Encoder`'s inputs are its ramps and then its lookups, and `columns` has the column of each.
`ramps` is (7, ramps), with the fields of `_Ramps` from `low` on: rows 0 and 1 are the clipping
limits. `lookups` has all tables end to end, and `offsets` where each begins.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evoens.data.folds import Fold
from evoens.data.levels import MIN_ROWS
from evoens.data.sample import Sample
from evoens.model.encoders import Encoder
from evoens.runtime.blocks import blocks

MAX_ONE_HOT = 24  # A column with more levels is target-encoded, or the inputs would be too many.
# The height of a one-hot input, about the gap between typical values of a scaled number.
_HOT = 1.5
_COMMON = 0.02  # In a target-encoded column, a level with this share of the rows is also one-hot.
PRIOR_ROWS = 5  # A level's mean is shrunk as if the level had this many more rows at the mean.
_MAX_TARGETS = 10  # The most outputs or classes that are target-encoded; each adds an input.

_BINS = 8  # In the "bins" encoding. Each bin adds an input for every column.
HEAVY_TAILS = 5.0  # A higher kurtosis marks heavy tails; a normal distribution has 3.
_SUMMARY_ROWS = 20_000  # Enough for a column's quartiles and spread.
_BINNED_ROWS = 4000  # Enough for a column's bins, which cost more to find.
_FAR = 1e6  # "standard" inputs are clipped this many standard deviations out, against overflow.
_NARROWEST = np.finfo(float).tiny  # The reciprocal of a narrower range can overflow.
MARGIN = 0.5  # "robust" inputs are clipped this many ranges beyond the training values.


class OutOfFold(NamedTuple):
    """The out-of-fold values of a target encoding. `tables` (folds, slots) has each fold's lookup,
    from its training rows. `rows` has each row's value from the fold that holds the row out."""

    tables: np.ndarray
    rows: np.ndarray


class Lookup(NamedTuple):
    """One input from a categorical column, with its `values` for each slot.

    A target encoding would leak y, so its `values` are for new rows. Training reads `held_out`.
    """

    values: np.ndarray
    held_out: OutOfFold | None = None


Lookups = list[tuple[int, Lookup]]
"""The inputs from categorical columns, as pairs of a column and a lookup."""


class Encoding(NamedTuple):
    """An encoder for new rows, with the out-of-fold values that replace it on the training sample.

    `held_out` has an entry for each target-encoded input, by the input's position.
    """

    encoder: Encoder
    held_out: dict[int, OutOfFold]

    def of_fold(self, fold: int) -> "Encoding":
        """This encoding with target encodings from the fold's training rows alone."""
        lookups = self.encoder.lookups.copy()
        for position, (tables, _) in self.held_out.items():
            start = self.encoder.offsets[position - self.encoder.ramps.shape[1]]
            lookups[start : start + tables.shape[1]] = tables[fold]
        return self._replace(encoder=replace(self.encoder, lookups=lookups))

    def of_columns(self, columns: Sequence[int]) -> "Encoding":
        """This encoding with only the inputs that come from these columns."""
        kept = np.flatnonzero(np.isin(self.encoder.columns, columns))
        positions = enumerate(kept.tolist())
        held_out = {new: self.held_out[old] for new, old in positions if old in self.held_out}
        return Encoding(self.encoder.select_inputs(kept), held_out)

    def signs(self, sample: Sample) -> np.ndarray:
        """Each input's monotonicity sign: its column's for a ramp, and 0 for a flag or a lookup."""
        low, high = self.encoder.ramps[:2]
        moves = np.pad(low < high, (0, len(self.encoder.offsets)))
        return sample.schema.signs[self.encoder.columns] * moves

    def inputs(self, sample: Sample, rows: np.ndarray, projection: Any = None) -> np.ndarray:
        """The inputs (inputs, rows) of these rows of the sample, after a `Projection`, if any."""
        width, project = len(self.encoder.columns), projection or np.asarray
        # Projecting no rows at all gives the number of projected inputs.
        inputs = np.empty((len(project(np.empty((width, 0)))), len(rows)))
        for part in blocks(len(rows), max(len(sample.table), width)):
            some = rows[part]
            block = self.encoder(sample.table[:, some])
            for position, values in self.held_out.items():
                block[position] = values.rows[some]
            inputs[:, part] = project(block)
        return inputs


def encode(sample: Sample, encoding: str, lookups: Lookups) -> Encoding:
    """Fit the "standard", "robust" or "bins" ramps to the sample, and append the `lookups`."""
    numeric = np.flatnonzero([entry is None for entry in sample.schema.unordered_levels])
    chunks = (numeric[block] for block in blocks(len(numeric), len(sample)))
    table = np.hstack([_fit_ramps(sample, chunk, encoding) for chunk in chunks])
    # An `Encoder` needs the bent ramps, those that apply asinh, first.
    column, bent, *ramps = table[:, np.argsort(-_Ramps(*table).bent, kind="stable")]
    columns = np.array([*column, *(source for source, _ in lookups)], np.int64)
    tables = [lookup.values for _, lookup in lookups]
    offsets = np.cumsum([0, *map(len, tables)], dtype=np.int64)[:-1]
    values = np.concatenate([np.empty(0), *tables])
    encoder = Encoder(columns, np.array(ramps), int(bent.sum()), offsets, values)
    held_out = enumerate((lookup.held_out for _, lookup in lookups), len(column))
    return Encoding(encoder, {position: part for position, part in held_out if part is not None})


def fit_lookups(sample: Sample, folds: Sequence[Fold] = ()) -> Lookups:
    """Fit the lookups of all categorical columns: first one-hot, then target encodings."""
    categorical = [column for column, names in enumerate(sample.schema.unordered_levels) if names]
    hot = {column: one_hot(sample, column) for column in categorical}
    lookups = [(column, lookup) for column in categorical for lookup in hot[column][0]]
    many = (column for column in categorical if not hot[column][1])
    return lookups + [(c, lookup) for c in many for lookup in target_encode(sample, c, folds)]


def slots_of(sample: Sample, column: int) -> np.ndarray:
    """Each row's slot in a categorical column: 0 for a missing cell, else 1 + the level's code."""
    return np.fmax(sample.table[column], -1).astype(np.intp) + 1


def one_hot(sample: Sample, column: int) -> tuple[list[Lookup], bool]:
    """A one-hot lookup for each common level, and whether the lookups tell all levels apart."""
    n_slots = len(sample.schema.levels[column] or ()) + 1
    counts = np.bincount(slots_of(sample, column), sample.row_weights, n_slots)
    seen, fractions = np.flatnonzero(counts), counts / counts.sum()
    seen, complete = seen[np.argsort(-counts[seen], kind="stable")], len(seen) <= MAX_ONE_HOT
    if complete:  # Two levels need only one input.
        hot = seen if len(seen) > 2 else seen[1:]
    else:
        hot = seen[:MAX_ONE_HOT][fractions[seen[:MAX_ONE_HOT]] > _COMMON]
    # A slot without training rows reads as 0, which is the mean of every input.
    steps = ((np.arange(n_slots) == slot) - fractions[slot] for slot in hot)
    return [Lookup(np.where(counts > 0, _HOT * step, 0.0)) for step in steps], complete


def target_encode(sample: Sample, column: int, folds: Sequence[Fold]) -> Iterator[Lookup]:
    """Target encoding: for each output, a lookup of each level's mean target, shrunk towards the
    mean of all rows. The `folds` give the rows their out-of-fold values."""
    slots, n_slots = slots_of(sample, column), len(sample.schema.levels[column] or ()) + 1
    everything, weights = np.arange(len(sample)), sample.row_weights
    # Rows that no fold holds out need out-of-fold values too, so they get five further folds.
    always_in = np.setdiff1d(everything, np.concatenate([everything[:0], *(f.test for f in folds)]))
    always_in = np.random.default_rng(0).permutation(always_in)
    folds = [*folds, *(Fold(np.delete(always_in, np.s_[k::5]), always_in[k::5]) for k in range(5))]
    commonest = np.argsort(-(sample.targets @ weights), kind="stable")
    binary = sample.classify and len(sample.targets) == 2
    for target in sample.targets[commonest[: 1 if binary else _MAX_TARGETS]]:
        # The target gets a mean of 0, towards which the levels shrink, and a spread of 2.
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


def extend_ramps(encoder: Encoder, new: Encoder) -> Encoder:
    """For a warm start: move the outermost clipping limits of `encoder` out to those of `new`."""
    ramps, columns = encoder.ramps.copy(), encoder.columns[: encoder.ramps.shape[1]]
    moving = ramps[0] < ramps[1]
    for column in np.unique(columns[moving]):
        inputs = np.flatnonzero(moving & (columns == column))
        # Gather the column's old and new limits, without flags. Only its outermost ramps move.
        ends = new.ramps[:2, new.columns[: new.ramps.shape[1]] == column]
        ends = np.append(ends[:, ends[0] < ends[1]], ramps[:2, inputs])
        ramps[0, inputs[ramps[0, inputs].argmin()]] = ends.min()
        ramps[1, inputs[ramps[1, inputs].argmax()]] = ends.max()
    return replace(encoder, ramps=ramps)


class _Ramps(NamedTuple):
    """One ramp for each of some columns. Each field has a value for each ramp, or one for all.

    A ramp reads x as (g((clip(x, low, high) - pivot) * gain) - centre) * scale, or as `fill` if x
    is missing. g is asinh if the ramp is `bent`, and else the identity. A flag has low == high.
    """

    column: Any
    bent: Any = False
    low: Any = 0.0
    high: Any = 0.0
    pivot: Any = 0.0
    gain: Any = 1.0
    centre: Any = 0.0
    scale: Any = 1.0
    fill: Any = 0.0


def _fit_ramps(sample: Sample, columns: np.ndarray, encoding: str) -> np.ndarray:
    """The ramps of these number columns, as (fields of `_Ramps`, ramps)."""
    # A column with some missing cells gets a flag: a flat ramp whose `fill` is higher by 1.
    missing = np.isnan(sample.table[columns][:, sample.used]).mean(axis=1)
    flags = _Ramps(columns, centre=missing, fill=1 - missing), (missing > 0) & (missing < 1)

    # The main ramp standardises a column. Missing cells get next to no weight in its statistics.
    columns, robust = columns[sample.varies[columns]], encoding != "standard"
    low, high = (ends[columns, 0] for ends in sample.ranges)
    rows = sample.some(_BINNED_ROWS if encoding == "bins" else _SUMMARY_ROWS)
    x, span = sample.table[np.ix_(columns, rows)], high - low
    weights = np.where(np.isnan(x), 1e-300, sample.row_weights[rows])
    weights /= weights.sum(axis=1, keepdims=True)
    x = np.where(np.isnan(x), low[:, None], x)

    lower, median, upper = _quantiles(x, weights, np.array([0.25, 0.5, 0.75]))
    unit = (x - median[:, None]) / span[:, None]
    centre, spread = _moments(unit, weights)
    # A subsample may miss the few rows in which a column differs. Among n rows, one row that is
    # half the range away gives a spread of about 0.5 / sqrt(n), which is therefore the floor.
    spread = spread.clip(len(sample.used) ** -0.5 / 2 if len(rows) < len(sample.used) else 1e-9)
    reach = MARGIN * span if robust else _FAR * spread * span
    main = _Ramps(columns, False, low - reach, high + reach, median, 1 / span, centre, 1 / spread)
    if robust:
        # Heavy tails get asinh, which is linear within a column's bulk and logarithmic beyond.
        # `bulk` is the interquartile range, or if that is 0 the mean distance from the median.
        bulk = np.where(upper > lower, upper - lower, np.vecdot(weights, abs(unit)) * span)
        bulk = np.maximum(bulk, 1e-100 * span + _NARROWEST)  # Dividing by it must not overflow.
        bent_x = np.arcsinh((x - median[:, None]) / bulk[:, None])
        bent_centre, bent_spread = _moments(bent_x, weights)
        kurtosis = np.vecdot(weights, ((unit - centre[:, None]) / spread[:, None]) ** 4)
        not_binary = ((x > low[:, None]) & (x < high[:, None])).any(axis=1)
        heavy = (kurtosis > HEAVY_TAILS) & not_binary & (bent_spread > 0)
        main = main._replace(bent=heavy)
        main.gain[heavy], main.centre[heavy] = 1 / bulk[heavy], bent_centre[heavy]
        main.scale[heavy] = 1 / bent_spread[heavy]

    bins, binned = [], np.zeros(len(columns), bool)
    if encoding == "bins":  # One input for each quantile bin, which rises by 1 across the bin.
        edges = np.vstack([low, _quantiles(x, weights, np.arange(1, _BINS) / _BINS), high])
        has_width = np.diff(edges, axis=0) > _NARROWEST
        binned = has_width.sum(axis=0) > 1
        for left, right, kept in zip(edges, edges[1:], has_width):
            width = np.where(kept, right - left, 1.0)
            mean = np.vecdot(weights, (x - left[:, None]).clip(0, width[:, None]) / width[:, None])
            bins.append((_Ramps(columns, False, left, right, left, 1 / width, mean), kept & binned))
    parts = (main, ~binned), *bins, flags  # Each part has ramps, and a mask of the ones to keep.
    return np.hstack([np.array(np.broadcast_arrays(*ramps))[:, kept] for ramps, kept in parts])


def _moments(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = np.vecdot(weights, x)
    return mean, np.sqrt(np.vecdot(weights, (x - mean[:, None]) ** 2))


def _quantiles(x: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Weighted quantiles of each row of `x`, as (shares, rows of x)."""
    order = np.argsort(x, axis=1)
    below = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    positions = (below < shares[:, None, None] - 1e-9).sum(axis=2)
    return np.take_along_axis(x, order, axis=1)[np.arange(len(x)), positions]
