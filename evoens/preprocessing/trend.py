"""Straight trends. Networks go flat beyond their training rows, so a column that acts linearly out
to its edge gets a line of its own, and the networks learn what is left.

A column's effect is read from its partial residuals in an additive model. At each edge, a line is
fitted to the inner rows, and the outermost rows are held out: the trend goes on only if they show
the same slope. If one line holds at both edges, it is also used among the rows.

Positions and distances along a column are in ranges: 0 is its lowest value and 1 its highest.
"""

from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.times import DAY, time_of_year
from evoens.model.embedding import Embedding
from evoens.preprocessing.additive import Additive
from evoens.preprocessing.encodings import MARGIN
from evoens.preprocessing.gross_errors import tail_index

# Which slopes count.
_OUTER = 0.2  # The share of the rows that is held out at an edge; fewer hardly show a slope.
_INNER = 0.6  # The inner rows end this far from the edge, so the other end may bend.
_MIN_ROWS = 4  # A line through fewer rows has no usable standard error.
_SIGNIFICANT = 5.0  # In standard errors. High, since every column and edge is tested.
_CHANCE = 2.5  # In standard errors: a difference that chance explains 99 times in 100.
_TOLERANCE = 0.25  # Slopes within this share of each other are equal: no real effect is exact.

# The few rows in a tail cannot vouch for a weak line, as the many at the end of a time axis can.
_MIN_EFFECT = 0.75  # In a column with tails: the line's standard deviation, over the noise's.
_TAILS = 2.5  # Kurtosis; between a uniform distribution's 1.8 and a normal one's 3.

_MAX_STRAYS = 3  # At each edge. More far cells are a group of their own.
_STRAY_GAP = 3.0  # A stray lies this many ranges of the other cells away from them.

# Where the noise grows with y.
_MAX_BENDS = 2.5  # An F statistic. Chance seldom gives more, even for a single column.
_MIN_SPREAD = 0.3  # Of the mean noise: no row may count for more than about ten.

# How far a trend goes on.
_HANDOVER = 0.05  # Where it takes over from the networks: new rows often lie just outside.
_REACH = 3.0  # Where a line that holds throughout levels off.
_EDGE_REACH = 1.0  # The same for one that holds only towards an edge, and so has bent before.
_RARITY = 150.0  # In a heavy tail, it reaches the largest value of this many times the rows.

_YEAR = 365.25 * DAY
_SEASONS = 24  # Half months, which resolve a peak such as Christmas.
_REPEATED = 0.5  # The share of the dates' variance within seasons, from which years are compared.


class _Points(NamedTuple):
    """A column's ascending positions, with their partial residuals (outputs, rows) and weights."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def part(self, rows: slice) -> "_Points":
        return _Points(self.x[rows], self.y[:, rows], self.weights[rows])

    def mirrored(self) -> "_Points":
        return _Points(-self.x[::-1], self.y[:, ::-1].copy(), self.weights[::-1].copy())


class _Slope(NamedTuple):
    """A least-squares slope for each output, and its standard error."""

    value: np.ndarray
    error: np.ndarray

    def exceeds(self, standard_errors: float) -> np.ndarray:
        return abs(self.value) > standard_errors * self.error

    def agrees_with(self, other: "_Slope") -> np.ndarray:
        allowed = _TOLERANCE * np.maximum(abs(self.value), abs(other.value))
        allowed += _CHANCE * np.hypot(self.error, other.error)
        return abs(self.value - other.value) <= allowed


class _Edge(NamedTuple):
    """The slope towards an edge. For each output, whether the held-out rows are `consistent` with
    it, and whether they have `confirmed` it by a clear slope of their own."""

    slope: _Slope
    consistent: np.ndarray
    confirmed: np.ndarray


class _Slopes(NamedTuple):
    """For each output: among the rows, and beyond the lower and the upper edge. 0 is no trend."""

    within: np.ndarray
    below: np.ndarray
    above: np.ndarray

    def any(self) -> bool:
        return bool(self.within.any() or self.below.any() or self.above.any())


class _Line(NamedTuple):
    """One column of a trend. Slot 0 is for a missing value, and the two middle ones of the others
    are the handovers. There is one more slot on either side; version 2 files have two."""

    knots: np.ndarray
    vectors: np.ndarray

    @property
    def handover_slots(self) -> slice:
        return slice(len(self.knots) // 2, len(self.knots) // 2 + 2)


def fit_trend(
    sample: Sample, within: bool = True, earlier: Embedding | None = None
) -> Embedding | None:
    """Each column's line, as an embedding to be summed; None if no column has one, or for classes.

    Without `within`, it is 0 among the rows and only goes on beyond them. A column that has a line
    in `earlier` keeps it among the rows, for a network that was trained beside it.
    """
    if sample.classify:
        return None
    lines = {} if earlier is None else _lines(earlier)
    additive = Additive(sample)
    weights, coefficients = _reweighted_fit(additive)
    residuals = additive.targets - additive.predict(coefficients)
    all_targets = sample.targets[:, sample.used]
    for column in additive.terms:
        if not may_trend(sample.schema, column):
            continue
        cells, season = additive.table[column], _season_features(sample.schema, column)
        partial = residuals + sum(
            additive.effect(coefficients, own) for own in (column, *season) if own in additive.terms
        )
        rows = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
        raw = _Points(cells[rows], partial.take(rows, axis=1), weights[rows])
        all_cells = sample.table[column][sample.used]
        low, high = np.fmin.reduce(all_cells), np.fmax.reduce(all_cells)
        points = _adjusted(raw, bool(season), low, high)
        slopes = _slopes(points)

        # Stray cells off the line end the trend on their own side, and count for nothing else.
        first, last = _without_strays(all_cells, all_targets)
        bulk = raw.part(slice(raw.x.searchsorted(first), raw.x.searchsorted(last, "right")))
        on_the_line = slopes.within.any() and len(bulk.x) < len(raw.x)
        if (first, last) != (low, high) and not on_the_line:
            points = _adjusted(bulk, bool(season), first, last)
            inside, below, above = _slopes(points)
            slopes = _Slopes(inside, below * (first == low), above * (last == high))
            low, high = first, last
        # A constrained network could never take back any of a line among the rows.
        sign = sample.schema.signs[column]
        slopes = _Slopes(*(own * (own * sign >= 0) for own in slopes))
        if column in lines or slopes.any():
            line = _line(points, slopes, low, high, within and not sign, lines.get(column))
            if np.isfinite(line.knots).all():
                lines[column] = line
    return _embedding(lines) if lines else None


def handovers(trend: Embedding) -> dict[int, np.ndarray]:
    """For each of its columns, the two values beyond which the networks must stop moving."""
    return {column: line.knots[line.handover_slots] for column, line in _lines(trend).items()}


def beyond_rows(trend: Embedding) -> Embedding:
    """Only what the trend adds beyond the handovers."""
    lines = {}
    for column, line in _lines(trend).items():
        at_handovers = line.vectors[line.handover_slots].repeat(len(line.knots) // 2, axis=0)
        lines[column] = _Line(line.knots, line.vectors - np.vstack([line.vectors[0], at_handovers]))
    return _embedding(lines)


def _reweighted_fit(additive: Additive) -> tuple[np.ndarray, np.ndarray]:
    """Row weights and coefficients, by feasible weighted least squares.

    Where the noise grows with y, the scatter of the few largest rows would hide the weaker lines.
    But if any number bends, that scatter may be misfit, and only those rows can refute a line.
    """
    targets, given = additive.targets, additive.row_weights
    plain = additive.fit(targets, given)
    variances = _noise_variances(additive.predict(plain), targets)
    if variances is None or additive.bend_statistic(targets, given / variances) > _MAX_BENDS:
        return given, plain
    return given / variances, additive.fit(targets, given / variances)


def _noise_variances(fitted: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Each row's relative variance, from a line through the sizes of the residuals against the
    fitted values (Glejser's test); None if the noise does not grow with them."""
    heights = fitted - fitted.mean(axis=1, keepdims=True)
    sizes = abs(targets - fitted)
    excess = sizes / (sizes.mean(axis=1, keepdims=True) + 1e-300) - 1
    products, squares = np.vecdot(heights, excess), np.vecdot(heights, heights) + 1e-300
    correlations = products / np.sqrt(squares * np.vecdot(excess, excess) + 1e-300)
    grows = correlations * np.sqrt(fitted.shape[1]) > _SIGNIFICANT
    if not grows.any():
        return None
    spreads = 1 + (grows * products / squares)[:, None] * heights
    return (np.maximum(spreads, _MIN_SPREAD) ** 2).mean(axis=0)


def _without_strays(cells: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest cell, apart from a few far ones in rows with ordinary targets,
    such as -9999 or the year 1970."""
    ascending = np.sort(cells[~np.isnan(cells)])
    n_outer = min(_MAX_STRAYS, (len(ascending) - 1) // 4)
    low, high = ascending[n_outer] / 2, ascending[-1 - n_outer] / 2  # Halves cannot overflow.
    far = np.maximum(low - cells / 2, cells / 2 - high) / _STRAY_GAP > high - low
    if low == high or not far.any():
        return ascending[0], ascending[-1]
    others = targets[:, ~far]
    ordinary = (targets >= others.min(axis=1)[:, None]) & (targets <= others.max(axis=1)[:, None])
    kept = cells[~(far & ordinary.all(axis=0))]
    return np.nanmin(kept), np.nanmax(kept)


def _adjusted(points: _Points, seasonal: bool, low: float, high: float) -> _Points:
    """Without any season, and with x in ranges."""
    points = _without_season(points) if seasonal else points
    return points._replace(x=(points.x - low) / (high - low))


def _slopes(points: _Points) -> _Slopes:
    """The slopes that the held-out rows allow."""
    none = np.zeros(len(points.y))
    lower, upper = _edge(points.mirrored()), _edge(points)
    if not (lower.consistent | upper.consistent).any():
        return _Slopes(none, none, none)
    lower_slope = _Slope(-lower.slope.value, lower.slope.error)
    overall = _fit_slope(points)
    straight = lower.consistent & upper.consistent & overall.exceeds(_SIGNIFICANT)
    straight &= overall.agrees_with(lower_slope) & overall.agrees_with(upper.slope)
    slopes = np.array(
        [none, lower.confirmed * lower_slope.value, upper.confirmed * upper.slope.value]
    )
    slopes[:, straight] = overall.value[straight]
    if slopes.any() and _has_tails(points.x):
        slopes[abs(slopes) < _least_slope(points, overall)] = 0.0
    return _Slopes(*slopes)


def _edge(points: _Points) -> _Edge:
    """Judge the line towards the highest values.

    Each stretch reaches back to at least the next lower value, so that a few years are enough.
    """
    x, n_rows = points.x, len(points.x)
    boundary = min(x[int((1 - _OUTER) * (n_rows - 1))], _next_lower(x, x[-1]))
    start = x.searchsorted(min(x[int((1 - _INNER) * (n_rows - 1))], _next_lower(x, boundary)))
    inner = points.part(slice(start, x.searchsorted(boundary, "right")))
    outer = points.part(slice(x.searchsorted(boundary), None))
    if inner.x[0] == boundary or min(len(inner.x), len(outer.x)) < _MIN_ROWS:
        none = np.zeros(len(points.y))
        return _Edge(_Slope(none, none), none > 0, none > 0)
    held_out = _fit_slope(outer)
    consistent = held_out.agrees_with(_fit_slope(inner))
    if not consistent.any():
        return _Edge(held_out, consistent, consistent)
    slope = _fit_slope(points.part(slice(start, None)))
    confirmed = consistent & slope.exceeds(_SIGNIFICANT) & held_out.exceeds(_CHANCE)
    return _Edge(slope, consistent, confirmed)


def _next_lower(ascending: np.ndarray, value: float) -> float:
    """Or the value itself, if it is the lowest."""
    return ascending[max(int(ascending.searchsorted(value)) - 1, 0)]


def _fit_slope(points: _Points) -> _Slope:
    """With heteroscedasticity-consistent standard errors (HC3), so that noisy rows or one far-out
    row cannot pass for a slope or a bend."""
    weights = points.weights / points.weights.sum()
    x = points.x - points.x @ weights
    y = points.y - (points.y @ weights)[:, None]
    weighted = weights * x
    influence = weighted / (weighted @ x + 1e-300)
    slope = y @ influence
    leverage = weights + influence * x
    variance = (y - slope[:, None] * x) ** 2 @ (influence / np.maximum(1 - leverage, 1e-9)) ** 2
    return _Slope(slope, np.sqrt(variance) + 1e-12)


def _least_slope(points: _Points, overall: _Slope) -> np.ndarray:
    """For each output, the slope below which a trend is too faint to be worth its risk."""
    weights = points.weights / points.weights.sum()
    residuals = points.y - overall.value[:, None] * points.x
    noise = np.sqrt((residuals - (residuals @ weights)[:, None]) ** 2 @ weights)
    return _MIN_EFFECT * noise / points.x.std()


def _has_tails(x: np.ndarray) -> bool:
    squares = (x - x.mean()) ** 2
    return bool(len(x) * (squares @ squares) > _TAILS * squares.sum() ** 2)


def _line(
    points: _Points, slopes: _Slopes, low: float, high: float, within: bool, earlier: _Line | None
) -> _Line:
    """The line of a column whose values run from `low` to `high`."""
    span = high - low
    if earlier is None:
        missing, rise = np.zeros(len(points.y)), slopes.within * within
        at_low = -rise * (points.x @ points.weights / points.weights.sum())
    else:
        left, right = earlier.knots[earlier.handover_slots]
        at_left, at_right = earlier.vectors[earlier.handover_slots]
        missing, rise = earlier.vectors[0], (at_right - at_left) * (span / (right - left))
        at_low = at_left + rise * ((low - left) / span)

    # The networks serve all outputs, so they stop early only where each has a trend.
    below = _HANDOVER if slopes.below.all() else MARGIN
    above = _HANDOVER if slopes.above.all() else MARGIN
    reach = max(_REACH, _tail_reach(points.x)) if slopes.within.any() else _EDGE_REACH
    start, end = at_low - rise * below, at_low + rise * (1 + above)
    first, last = start - slopes.below * (reach - below), end + slopes.above * (reach - above)
    knots = low + span * np.array([-reach, -below, 1 + above, 1 + reach])
    return _Line(np.append(0.0, knots), np.array([missing, first, start, end, last]))


def _tail_reach(x: np.ndarray) -> float:
    """How far out new values may lie. In a tail of index g, k times the rows bring values k^g
    times as large."""
    distances = np.sort(abs(x - x[len(x) // 2]))[::-1]
    return distances[0] * _RARITY ** min(tail_index(distances[distances > 0]), 1.0)


def may_trend(schema: Schema, feature: int) -> bool:
    """A number may, and a date's count of seconds. The season and the hour are periodic."""
    if part := schema.part(feature):
        return part in ("date", "seconds")
    return schema.levels[feature] is None


def _season_features(schema: Schema, feature: int) -> tuple[int, ...]:
    """The sine and cosine of the season, which follow the seconds of a date that has them."""
    for time in schema.times:
        if time.column == schema.sources[feature] and "season sine" in time.parts:
            return feature + 1, feature + 2
    return ()


def _without_season(points: _Points) -> _Points:
    """Seasonal adjustment of dates in seconds, so that a peak in the last December tilts no line.

    Each half month has its own level, and so the slope compares one year with another. If the
    seasons do not repeat, only a sine wave counts as season.
    """
    years = (points.x - points.x.mean()) / _YEAR
    halves = (_SEASONS * time_of_year((points.x // DAY).astype(np.int64))).astype(np.intp)
    season = (halves == np.unique(halves)[:, None]).astype(float)
    within_seasons = years - (season @ years / season.sum(axis=1)) @ season
    if within_seasons.var() < _REPEATED * years.var():
        angles = 2 * np.pi * years
        season = np.array([np.ones(len(years)), np.sin(angles), np.cos(angles)])

    inputs = np.vstack([years, season])
    weighted = inputs * points.weights
    coefficients = np.linalg.lstsq(weighted @ inputs.T, weighted @ points.y.T)[0]
    residuals = points.y - coefficients.T @ inputs
    # The season's coefficients have absorbed some noise, which the standard errors must still see.
    residuals *= np.sqrt(len(years) / max(len(years) - len(season), 1))
    return points._replace(y=coefficients[0][:, None] * years + residuals)


def _embedding(lines: dict[int, _Line]) -> Embedding:
    knots, vectors = zip(*lines.values())
    starts = np.cumsum([0, *map(len, knots)])
    return Embedding(np.array(list(lines)), starts, np.concatenate(knots), np.concatenate(vectors))


def _lines(trend: Embedding) -> dict[int, _Line]:
    return {
        column: _Line(trend.knots[start:stop], trend.vectors[start:stop])
        for column, start, stop in zip(trend.columns.tolist(), trend.starts, trend.starts[1:])
    }
