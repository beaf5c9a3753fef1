"""Finding targets that are mistakes: slipped decimals, and codes such as 9999."""

import numpy as np

from evoens.data.sample import Sample
from evoens.preprocessing.additive import Additive
from evoens.preprocessing.tails import plausible_limit

_HARMLESS = 0.1  # In spreads of y: a smaller error is no danger, however exact the other rows are.


def robust_residuals(sample: Sample, y: np.ndarray) -> np.ndarray:
    """Of y (outputs, rows) from an additive fit that gross errors cannot pull far."""
    additive = Additive(sample)
    own = y[:, additive.rows]
    middle = np.median(own, axis=1, keepdims=True)
    spread = np.quantile(abs(own - middle), 0.85, axis=1, keepdims=True)
    spread = np.where(spread > 0, spread, abs(own - middle).max(axis=1, keepdims=True) + 1e-300)
    own, fitted = ((own - middle) / spread).clip(-1e12, 1e12), np.zeros(own.shape)
    for _ in range(4):
        sizes = abs(own - fitted).max(axis=0)
        cauchy = 1 / (1 + (sizes / (2 * np.quantile(sizes, 0.85) + 1e-6)) ** 2)
        constant, terms = additive.fit(own, cauchy)
        fitted = constant + sum(term(additive.table) for term in terms)
    return y - middle - spread * (constant + sum(term(sample.table) for term in terms))


def trust(sample: Sample, y: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """A factor for each row's weight: 1, or for a gross error less, and soon 0.

    An error is gross if it lies far beyond the tail that the other residuals form, and the inputs
    do not single out the rows that have such errors, or these all hold one value.
    Both arrays are (outputs, rows).
    """
    factors, used = np.ones(len(sample)), sample.used
    for values, sizes in zip(y[:, used], abs(residuals[:, used])):
        # A value that fills much of y, as 0 does among claims, says nothing about the tail.
        distinct, counts = np.unique(values, return_counts=True)
        varied = (values != distinct[counts.argmax()]) | (counts.max() <= len(used) / 4)
        spread = np.quantile(abs(values - np.median(values)), 0.85)
        sizes = np.maximum(sizes, _HARMLESS * spread) * varied
        limit = plausible_limit(sizes)
        wild = np.flatnonzero(sizes > limit)
        if len(wild) and not (np.ptp(values[wild]) and _singled_out(sample, used[wild])):
            factors[used[wild]] *= np.interp(np.log(sizes[wild] / limit), [0, 0.3], [1, 0])
        factors[used[_codes(values)]] = 0.0
    return factors


def _codes(values: np.ndarray) -> np.ndarray:
    """Where a few values are 999, -9999 or the like, three times as far out as any other."""
    nines = np.isin(abs(values), 10.0 ** np.arange(2, 10) - 1) & (
        abs(values) >= abs(values).max() / 11
    )
    others = values[~nines]
    alone = 0 < nines.mean() < 0.1 and len(np.unique(others)) >= 20
    return nines & (abs(values) > 3 * abs(others).max()) if alone else np.zeros(len(values), bool)


def _is_running(x: np.ndarray) -> bool:
    """Whether it has many values, whose commonest step is the smallest."""
    steps = np.diff(np.unique(x[abs(x) < 1e300]))
    return len(steps) >= 20 and bool((steps < 1.01 * steps.min()).mean() > 0.5)


def _singled_out(sample: Sample, rows: np.ndarray) -> bool:
    """Whether these rows lie closer together in one or two columns than chance would put them.

    k random rows span a fraction q of a column, or less, with a chance of about k q^(k - 1). Times
    and running numbers do not count: a faulty sensor errs on neighbouring rows. Nor does a lack of
    every number, which marks subtotals whose groups are no longer whole.
    """
    if len(rows) < 2 or not len(sample.table):
        return False
    own, others = sample.table[:, rows], sample.table[:, sample.some(5000)]
    numbers = own[[j for j, levels in enumerate(sample.schema.levels) if levels is None]]
    if len(numbers) > 1 and np.isnan(numbers).all():
        return False
    telling = (
        ~np.isin(sample.schema.sources, [time.column for time in sample.schema.times])
        if sample.schema.levels
        else True
    )
    telling = telling & ~np.array([_is_running(column) for column in others])
    own, others = (np.where(np.isnan(part), np.inf, part) for part in (own, others))
    low, high = own.min(axis=1, keepdims=True), own.max(axis=1, keepdims=True)
    spanned = ((low <= others) & (others <= high)).mean(axis=1) + 1 / others.shape[1]
    chances = np.log(len(rows) * len(own)) + (len(rows) - 1) * np.log(spanned)
    return bool(np.sort(chances[telling])[:2].clip(max=0).sum() < np.log(0.001))
