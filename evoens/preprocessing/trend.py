"""Straight trends. Networks go flat beyond their rows, so a column that acts linearly out to its
edge gets a line of its own, and they learn what is left."""

from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.times import DAY, time_of_year
from evoens.model.embedding import Embedding
from evoens.preprocessing.additive import Additive, Term
from evoens.preprocessing.encodings import MARGIN
from evoens.preprocessing.gross_errors import tail_index

_REACH = 3.0  # In ranges: how far a trend goes on before it levels off.
_HANDOVER = 0.05  # In ranges beyond the rows: where a sure trend takes over from the networks.
_OUTER, _INNER = 0.1, 0.6  # Of a column's rows, from an edge: held out, and up to where fitted.


class _Slopes(NamedTuple):
    """For each output and per range of the column: among the rows, and beyond each edge.

    From 0 to 1, `sure` says how far each edge is shown to be straight, and `straight` how far one
    line holds throughout.
    """

    within: np.ndarray
    beyond: np.ndarray
    sure: np.ndarray
    straight: float


class _Line(NamedTuple):
    """A column's five slots: a missing cell; then its reach and handover below, and those above."""

    knots: np.ndarray
    vectors: np.ndarray


def fit_trend(
    sample: Sample, within: bool = True, earlier: Embedding | None = None
) -> Embedding | None:
    """Each column's line, as an embedding to be summed; None if no column has one, or for classes.

    Without `within`, it is 0 among the rows and only goes on beyond them; or there it stays as
    `earlier`, for a network that was trained beside that.
    """
    if sample.classify:
        return None
    additive, lines = Additive(sample), {} if earlier is None else _lines(earlier)
    targets = sample.targets[:, additive.rows]
    row_weights = _evenly_noisy(additive, targets, sample)
    terms, residuals = _fitted(additive, targets, row_weights)
    seasons = _seasons(sample)
    for term in (term for term in terms if _may_trend(sample.schema, term.column)):
        x, (low, high) = additive.table[term.column], _range(sample, term.column)
        rows = np.flatnonzero(~np.isnan(x))
        unit, effect = (x[rows] - low) / (high - low), (residuals + term(additive.table))[:, rows]
        if term.column in seasons:
            cycle = (other for other in terms if other.column in seasons[term.column])
            effect += sum((other(additive.table[:, rows]) for other in cycle), 0.0)
            effect = _year_on_year(x[rows], effect, row_weights[rows])
        slopes = _slopes(unit, effect, row_weights[rows])
        gap, rise = np.zeros(len(targets)), slopes.within * within
        base = -rise * np.average(unit, weights=row_weights[rows])
        if term.column in lines:
            gap, (below, above), (start, end) = _among_rows(lines[term.column])
            rise = (end - start) * ((high - low) / (above - below))
            base = start + rise * ((low - below) / (high - low))
        elif not rise.any() and not slopes.beyond.any():
            continue
        steps, vectors = _continued(unit, base, rise, slopes)
        if np.isfinite(knots := low + steps * (high - low)).all():
            lines[term.column] = _Line(np.append(0.0, knots), np.vstack([gap, vectors]))
    if not lines:
        return None
    return _embedding(lines)


def handovers(trend: Embedding) -> dict[int, np.ndarray]:
    """For each of its columns, the two values beyond which networks must not move as well."""
    return {column: _among_rows(line)[1] for column, line in _lines(trend).items()}


def beyond_rows(trend: Embedding) -> Embedding:
    """Only what the trend adds beyond the handovers."""
    lines = _lines(trend)
    for column, line in lines.items():
        gap, _, ends = _among_rows(line)
        at_handovers = np.vstack([gap, ends.repeat(len(line.knots) // 2, axis=0)])
        lines[column] = line._replace(vectors=line.vectors - at_handovers)
    return _embedding(lines)


def _may_trend(schema: Schema, feature: int) -> bool:
    """A number may. The season and the hour come round again, and so lead nowhere."""
    column = schema.sources[feature]
    for time in schema.times:
        if time.column == column:
            return time.parts[feature - schema.sources.searchsorted(column)] == "seconds"
    return schema.levels[feature] is None


def _range(sample: Sample, feature: int) -> tuple[float, float]:
    cells = sample.table[feature, sample.used]
    return np.nanmin(cells), np.nanmax(cells)


def _among_rows(line: _Line) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its value for a missing cell; its middle knots, which are the handovers; its values there."""
    middle = slice(len(line.knots) // 2, len(line.knots) // 2 + 2)
    return line.vectors[0], line.knots[middle], line.vectors[middle]


def _embedding(lines: dict[int, _Line]) -> Embedding:
    knots, vectors = zip(*lines.values())
    starts = np.cumsum([0, *map(len, knots)])
    return Embedding(np.array(list(lines)), starts, np.concatenate(knots), np.concatenate(vectors))


def _lines(trend: Embedding) -> dict[int, _Line]:
    parts = (np.split(part, trend.starts[1:-1]) for part in (trend.knots, trend.vectors))
    return dict(zip(trend.columns.tolist(), map(_Line, *parts)))


def _fitted(
    additive: Additive, targets: np.ndarray, row_weights: np.ndarray
) -> tuple[list[Term], np.ndarray]:
    """The terms, and the residuals."""
    constant, terms = additive.fit(targets, row_weights)
    return terms, targets - constant - sum(term(additive.table) for term in terms)


def _evenly_noisy(additive: Additive, targets: np.ndarray, sample: Sample) -> np.ndarray:
    """Row weights that undo a noise that grows with y, as far as no number then has a bend.

    With equal weights, the scatter of the few largest rows would pass for one. But where there are
    true bends, that scatter may be misfit, and those rows are the ones that can refute a line.
    """
    given = weights = additive.row_weights
    terms, residuals = _fitted(additive, targets, given)
    for _ in range(2):
        weights = given * _precisions(targets - residuals, residuals)
        terms, residuals = _fitted(additive, targets, weights)
    bends, freedom = np.zeros(len(targets)), 0
    for term in (term for term in terms if sample.schema.levels[term.column] is None):
        x, (low, high) = additive.table[term.column], term.knots[[0, -1]]
        rows = np.flatnonzero((low <= x) & (x <= high))
        unit, effect = (x[rows] - low) / (high - low), term(additive.table[:, rows])
        bends += len(rows) * _line(unit, effect, weights[rows])[2] ** 2
        freedom += len(term.knots) - 2
    if not freedom:  # Among very many columns none is given bends, so none is shown to lack them.
        return given
    chance = freedom * residuals**2 @ weights / len(weights) + 1e-300  # An F test.
    return given * (weights / given) ** np.interp((bends / chance).max(), [1.5, 3], [1, 0])


def _precisions(fitted: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """One over each row's variance, with a mean of 1, if the noise grows in step with the fit."""
    variances = np.zeros(fitted.shape[1])
    for fit, sizes in zip(fitted, abs(residuals)):
        heights = fit - fit.min()
        [slope], [error], _ = _line(heights, sizes[None], np.ones(len(fit)))
        slope *= np.interp(slope / error, [4, 8], [0, 1])
        spread = np.maximum(1 + slope * (heights - heights.mean()) / (sizes.mean() + 1e-300), 0.3)
        variances += spread**2
    return 1 / variances / np.mean(1 / variances)


def _seasons(sample: Sample) -> dict[int, tuple[int, int]]:
    """For the trend of each date that has a season, the features of that season."""
    schema = sample.schema
    columns = [time.column for time in schema.times if "season sine" in time.parts]
    return {
        first: (first + 1, first + 2) for first in schema.sources.searchsorted(columns).tolist()
    }


def _year_on_year(seconds: np.ndarray, effect: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A date's effect without its season, so that a peak in the last December tilts no line.

    Each half of a month is compared only with itself. Within a single year that cannot be done,
    and only a plain wave counts as season: all else must be straight for a trend to go on.
    """
    halves = (24 * time_of_year((seconds // DAY).astype(np.int64))).astype(np.intp)
    halves, years = np.unique(halves, return_inverse=True)[1], seconds / (365.25 * DAY)
    both = np.vstack([years, effect])
    means = [np.bincount(halves, weights * row) / np.bincount(halves, weights) for row in both]
    apart = both - np.array(means)[:, halves]
    slope = _line(apart[0], apart[1:], weights)[0][:, None]
    # The scatter is widened until a line through it has the standard error of this slope.
    share = apart[0].var() / years.var()
    left = share * (1 - len(means[0]) / len(years))
    compared = (
        slope * (years - years.mean()) + (apart[1:] - slope * apart[0]) / (left + 1e-9) ** 0.5
    )
    waves = np.array([np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)])
    basis, roots = np.vstack([waves, years - years.mean(), np.ones(len(years))]), weights**0.5
    single = effect - np.linalg.lstsq((basis * roots).T, (effect * roots).T)[0][:2].T @ waves
    return single + np.interp(share, [0.1, 0.25], [0, 1]) * (compared - single)


def _continued(
    x: np.ndarray, base: np.ndarray, rise: np.ndarray, slopes: _Slopes
) -> tuple[np.ndarray, np.ndarray]:
    """Four knots, and the values there: base + rise x among the rows, and each edge's slope as far
    as the trend reaches."""
    sizes = -np.sort(-abs(x - np.median(x)))
    # A heavy tail will bring values many times the largest so far.
    reach = max(_REACH, sizes[0] * np.exp(5 * min(tail_index(sizes[sizes > 0]), 1.0)))
    reach = 1 + slopes.straight * (reach - 1)
    below, above = MARGIN + slopes.sure * (_HANDOVER - MARGIN)
    start, end = base - rise * below, base + rise * (1 + above)
    first, last = (
        start - (reach - below) * slopes.beyond[0],
        end + (reach - above) * slopes.beyond[1],
    )
    return np.array([-reach, -below, 1 + above, 1 + reach]), np.array([first, start, end, last])


def _slopes(x: np.ndarray, effect: np.ndarray, weights: np.ndarray) -> _Slopes:
    """Where both edges are straight and agree with the line through all rows, it is the trend."""
    slope, error, scatter = _line(x, effect, weights)
    local, local_error, holds, shown = np.swapaxes(
        [_edge(sign * x, effect, weights) for sign in (-1, 1)], 0, 1
    )
    local = local * [[-1], [1]]
    straight = (holds * _agreement(local, slope, local_error)).min(axis=0)
    straight *= np.interp(abs(slope) / error, [4, 8], [0, 1])
    holds = holds * shown * np.interp(abs(local) / local_error, [3, 6], [0, 1])
    # Few rows vouch for the edge of a column with tails, so its line must also stand out from the
    # noise. A time axis, whose rows are as dense at the edge as anywhere, needs less.
    kurtosis = np.mean((x - x.mean()) ** 4) / x.var() ** 2
    needed = np.interp(kurtosis, [2, 3], [0.05, 0.5]) * scatter / x.std()
    within, beyond = straight * slope, straight * slope + (1 - straight) * holds * local
    inner, outer = (np.interp(abs(s) / needed, [1, 2], [0, 1]) for s in (within, beyond))
    sure = ((straight + (1 - straight) * holds) * outer).min(axis=1)
    return _Slopes(within * inner, beyond * outer, sure, float(straight.max()))


def _edge(x: np.ndarray, effect: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The slope towards the highest x and its error; and from 0 to 1, how well a line through the
    inner rows foretells the outer ones, which it has not seen, and how clearly those rise too."""
    start, edge = np.quantile(x, [1 - _INNER, 1 - _OUTER], method="lower")
    edge = min(edge, np.nextafter(x.max(), -np.inf))
    start = min(start, x[x < x[x <= edge].max()].max(initial=x.min()))  # A few years, say.
    inner, outer = (start <= x) & (x <= edge), x > edge
    if len(np.unique(x[inner])) < 2 or inner.sum() < 5:
        return np.outer([0.0, 1.0, 0.0, 0.0], np.ones(len(effect)))
    near, error, noise = _line(x[inner], effect[:, inner], weights[inner])
    # The outer rows' slope is measured from the last inner rows' own level.
    last = inner & (x >= np.quantile(x[inner], 0.75, method="lower"))
    run = x[outer] - np.average(x[last], weights=weights[last])
    level = np.average(effect[:, last], 1, weights[last], keepdims=True)
    leverage = weights[outer] @ run**2 + 1e-300
    far = (effect[:, outer] - level) @ (weights[outer] * run) / leverage
    drift = (weights[outer] @ run / leverage) ** 2 / weights[last].sum()
    far_error = noise * np.sqrt(1 / leverage + drift)
    holds = _agreement(far, near, np.hypot(error, far_error))
    slope, error, _ = _line(*(part[..., inner | outer] for part in (x, effect, weights)))
    return np.array(
        [slope, error, holds, np.interp(far * np.sign(near) / far_error, [2, 4], [0, 1])]
    )


def _line(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least-squares slope of each row of y, its standard error, and the noise about it."""
    x, y = x - np.average(x, weights=weights), y - np.average(y, 1, weights, keepdims=True)
    leverage = weights @ x**2 + 1e-300
    slope = y @ (weights * x) / leverage
    noise = np.sqrt((y - slope[:, None] * x) ** 2 @ weights / max(len(x) - 2, 1)) + 1e-12
    return slope, noise / leverage**0.5, noise


def _agreement(a: np.ndarray, b: np.ndarray, error: np.ndarray) -> np.ndarray:
    """1 for slopes within 15 % of each other, beyond what their error explains; 0 from 35 %."""
    excess = (abs(a - b) - 2.5 * error) / (np.maximum(abs(a), abs(b)) + 1e-300)
    return np.interp(excess, [0.15, 0.35], [1, 0])
