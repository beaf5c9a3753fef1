"""A categorical column as network inputs: its common levels, and what each level does to y."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from evoens.data.folds import Fold
from evoens.data.sample import Sample
from evoens.data.spellings import MIN_ROWS

MAX_ONE_HOT = 24  # More levels are read by their effects on y, or the inputs would be too many.
_HOT = 1.5  # The step of a one-hot input: about that between typical values of a scaled number.
_COMMON = 0.02  # Among many levels, one with this share of the rows still gets its own input.
_MAX_TARGETS = 10  # Outputs or classes that get an effect; each is one more input.
_MAX_SLOPES = 3  # Outputs that also get slopes, and slopes for each.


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


def effects(
    sample: Sample, column: int, context: np.ndarray, folds: Sequence[Fold]
) -> Iterator[Lookup]:
    """Each level's offset in y, and its slopes along the `context` (inputs, rows) where levels
    differ in those: a mixed model's random effects. They let a level interact with other columns.
    """
    slots, n_slots = slots_of(sample, column), len(sample.schema.levels[column] or ()) + 1
    everything, weights = np.arange(len(sample)), sample.row_weights
    # Rows that no fold holds out need values without their own targets too: they get five folds.
    always_in = np.setdiff1d(everything, np.concatenate([everything[:0], *(f.test for f in folds)]))
    always_in = np.random.default_rng(0).permutation(always_in)
    folds = [*folds, *(Fold(np.delete(always_in, np.s_[k::5]), always_in[k::5]) for k in range(5))]
    commonest = np.argsort(-(sample.targets @ weights), kind="stable")
    binary = sample.classify and len(sample.targets) == 2
    for rank, target in enumerate(sample.targets[commonest[: 1 if binary else _MAX_TARGETS]]):
        target = target - np.average(target, weights=weights)
        basis = np.ones((1, len(sample)))
        if rank < _MAX_SLOPES and len(context):
            directions = _interactions(sample, slots, n_slots, context, target)
            basis = np.vstack([basis, directions.astype(context.dtype) @ context])
        model = _RandomEffects(slots, n_slots, basis, target, weights)
        scale = 2.0 / max(target.std(), 1e-9)
        tables = scale * np.array([model.of(train) for train, _ in folds])
        by_row = np.empty((len(sample), len(basis)))
        for table, (_, test) in zip(tables, folds):
            by_row[test] = table[slots[test]]
        for effect, values in enumerate(scale * model.of(everything).T):
            yield Lookup(values, OutOfFold(tables[..., effect], by_row[:, effect]))


def _interactions(
    sample: Sample, slots: np.ndarray, n_slots: int, context: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The directions in the context along which the levels' slopes differ."""
    rows = sample.some(20_000)
    z, weights = context[:, rows].astype(float), sample.row_weights[rows]
    spreads, axes = np.linalg.eigh((z * weights) @ z.T / weights.sum())
    whiten = (axes / np.sqrt(spreads.clip(0) + 0.01)).T
    z = whiten @ z
    membership = csr_array((weights, (slots[rows], np.arange(len(rows)))), (n_slots, len(rows)))
    residuals = target[rows] - (z @ (weights * target[rows]) / weights.sum()) @ z
    residuals -= (membership @ residuals / (membership.sum(axis=1) + 1.0))[slots[rows]]
    # A level's sums would be standard normal if it had no slopes of its own.
    moments = (z * residuals).T
    sums = membership @ moments / np.sqrt(membership**2 @ moments**2 + 1e-300)
    strengths, directions = np.linalg.eigh(sums.T @ sums)
    # Noise alone gives eigenvalues up to this edge of the Marchenko-Pastur distribution.
    noise = (np.count_nonzero(membership.sum(axis=1)) ** 0.5 + len(z) ** 0.5) ** 2
    strong = np.flatnonzero(strengths > 1.2 * noise)[::-1][:_MAX_SLOPES]
    return directions[:, strong].T @ whiten


class _RandomEffects:
    """A ridge regression of the target on the basis for each level. The penalties are the noise
    over each effect's variance among the levels, both estimated by a few steps of EM."""

    def __init__(
        self,
        slots: np.ndarray,
        n_slots: int,
        basis: np.ndarray,
        target: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        rows = np.arange(len(slots))
        self._membership = csr_array((weights, (rows, slots)), (len(slots), n_slots))
        self._slots, self._basis, self._target = slots, basis.T, target
        self._penalties = np.full(len(basis), 10.0)
        gram, moments, _ = self._sums(rows)
        seen = gram[:, 0, 0] > 0
        for _ in range(8):
            inverse = np.linalg.inv(gram + np.diag(self._penalties))
            effects = (inverse @ moments[:, :, None])[:, :, 0]
            # The effective number of parameters: 1 where the rows decide, 0 where the prior does.
            effective = 1 - self._penalties * inverse.diagonal(axis1=1, axis2=2)
            errors = target - np.vecdot(self._basis, effects[slots])
            noise = weights @ errors**2 / max(weights.sum() - effective[seen].sum(), 1.0)
            estimate = noise * effective[seen].sum(axis=0) / ((effects**2).sum(axis=0) + 1e-300)
            self._penalties = estimate.clip(0.1, 1000.0)

    def of(self, rows: np.ndarray) -> np.ndarray:
        """The effects (slots, basis) that these rows show."""
        gram, moments, counts = self._sums(rows)
        effects = np.linalg.solve(gram + np.diag(self._penalties), moments[:, :, None])[:, :, 0]
        effects[0] *= counts[0] >= MIN_ROWS  # Fewer missing cells would give their targets away.
        return effects

    def _sums(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        membership, basis = self._membership[rows].T, self._basis[rows]
        gram = np.stack([membership @ (basis * part[:, None]) for part in basis.T], axis=1)
        return gram, membership @ (basis * self._target[rows, None]), (membership > 0).sum(axis=1)
