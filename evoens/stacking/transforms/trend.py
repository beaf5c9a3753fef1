"""Straight trends. A network goes flat beyond its training rows, so a column that acts linearly out
to the edge of its range gets a line of its own, and the networks learn what the line leaves.

A column's effect is read from its partial residuals in an additive model. At each edge, a slope is
fitted to the inner rows and to the outermost rows, and the trend goes on only if the two slopes
agree. If one slope holds at both edges, the line is also used among the training rows.

Positions along a column are measured in ranges: 0 is the lowest value and 1 is the highest.
"""

from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.times import DAY
from evoens.model.encoders import Embedding
from evoens.stacking.transforms.additive import Additive
from evoens.stacking.transforms.encodings import MARGIN

_OUTER = 0.2  # The share of the rows that are outermost at an edge; fewer hardly show a slope.
_INNER = 0.6  # The inner rows end at this share from the edge, so that the other end may bend.
_MIN_ROWS = 4  # A line through fewer rows has no usable standard error.
_SIGNIFICANT = 5.0  # In standard errors. It is high, since every column and edge is tested.
_CHANCE = 2.5  # In standard errors: a difference that chance explains 99 times in 100.
_TOLERANCE = 0.25  # Slopes within this share of each other agree, since no real effect is exact.

_HANDOVER = 0.05  # The line takes over from the networks this far beyond the range.
_REACH = 3.0  # A line that holds throughout levels off this far beyond the range.
_EDGE_REACH = 1.0  # A line that holds only towards an edge has bent before, and ends sooner.
_RECURRING = 1.5 * 365 * DAY  # Dates that span this long show half of the seasons twice.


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


class _Points(NamedTuple):
    """A column's positions `x`, with the rows' partial residuals `y` (outputs, rows)."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def slope(self, rows: np.ndarray) -> _Slope:
        """The slope through the marked rows.

        Its standard error is robust (HC3), so that neither noisy rows nor one far-out row can pass
        for a slope or for a bend.
        """
        weights = self.weights[rows] / self.weights[rows].sum()
        x, y = self.x[rows], self.y[:, rows]
        x, y = x - x @ weights, y - (y @ weights)[:, None]
        influence = weights * x / (weights @ x**2 + 1e-300)
        slope, leverage = y @ influence, weights + influence * x
        variance = (y - slope[:, None] * x) ** 2 @ (influence / np.maximum(1 - leverage, 1e-9)) ** 2
        return _Slope(slope, np.sqrt(variance) + 1e-12)


class _Line(NamedTuple):
    """One column of a trend, as the slots of an `Embedding`.

    Slot 0 is for a missing cell. Of the other slots, the middle two are the handovers, and the
    outer ones are where the line levels off: one on either side, or two in a version 2 file.
    """

    knots: np.ndarray
    vectors: np.ndarray

    @property
    def handover_slots(self) -> slice:
        return slice(len(self.knots) // 2, len(self.knots) // 2 + 2)


def fit_trend(
    sample: Sample, within: bool = True, earlier: Embedding | None = None
) -> Embedding | None:
    """Each column's line, as an embedding to be summed; None if no column has one, or for classes.

    Without `within`, the trend is 0 among the training rows and only goes on beyond them. A column
    that has a line in the `earlier` trend keeps that line among the rows, as a warm start needs.
    """
    if sample.classify:
        return None
    lines = {} if earlier is None else _lines(earlier)
    additive = Additive(sample)
    coefficients = additive.fit(additive.targets, additive.row_weights)
    residuals = additive.targets - additive.predict(coefficients)
    for column in filter(lambda column: may_trend(sample.schema, column), additive.terms):
        low, high = (ends[column, 0] for ends in sample.ranges)
        known = ~np.isnan(additive.table[column])
        # A season that has not recurred cannot be told from a trend, so its effect stays in.
        once = high - low < _RECURRING and sample.schema.part(column) == "date"
        parts = np.flatnonzero(sample.schema.sources == sample.schema.sources[column]).tolist()
        effects = (
            additive.effect(coefficients, f)
            for f in (parts if once else [column])
            if f in additive.terms
        )
        partial = residuals + sum(effects)
        x = (additive.table[column, known] - low) / (high - low)
        points = _Points(x, partial[:, known], additive.row_weights[known])
        # A constrained column keeps only slopes of its own sign, and none among the rows, since a
        # monotone network could not take back any part of such a line.
        slopes, sign = _slopes(points), sample.schema.signs[column]
        slopes *= slopes * sign >= 0
        if column in lines or slopes.any():
            line = _line(points, slopes, low, high, within and not sign, lines.get(column))
            if np.isfinite(line.knots).all():
                lines[column] = line
    return _embedding(lines) if lines else None


def may_trend(schema: Schema, feature: int) -> bool:
    """Whether the feature is a number, or a date's count of seconds. Seasons and hours recur."""
    if part := schema.part(feature):
        return part in ("date", "seconds")
    return schema.levels[feature] is None


def handovers(trend: Embedding) -> dict[int, np.ndarray]:
    """For each column of the trend, the two values beyond which the networks must stay level."""
    return {column: line.knots[line.handover_slots] for column, line in _lines(trend).items()}


def beyond_rows(trend: Embedding) -> Embedding:
    """The part of the trend that lies beyond the handovers; it is 0 between them."""
    lines = {}
    for column, line in _lines(trend).items():
        at_handovers = line.vectors[line.handover_slots].repeat(len(line.knots) // 2, axis=0)
        lines[column] = _Line(line.knots, line.vectors - np.vstack([line.vectors[0], at_handovers]))
    return _embedding(lines)


def _slopes(points: _Points) -> np.ndarray:
    """The slopes (3, outputs) among the rows, below the range and above it. 0 is no trend."""
    slopes, overall = np.zeros((3, len(points.y))), points.slope(points.weights > 0)
    straight = overall.exceeds(_SIGNIFICANT)
    for side, outwards in (1, -points.x), (2, points.x):
        inner, outer = _edge_rows(outwards)
        if min(inner.sum(), outer.sum()) < _MIN_ROWS or not np.ptp(outwards[inner]):
            straight[:] = False
            continue
        outermost, slope = points.slope(outer), points.slope(inner | outer)
        agree = outermost.agrees_with(points.slope(inner))
        straight &= agree & overall.agrees_with(slope)
        confirmed = agree & slope.exceeds(_SIGNIFICANT) & outermost.exceeds(_CHANCE)
        slopes[side] = confirmed * slope.value
    slopes[:, straight] = overall.value[straight]
    return slopes


def _edge_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Marks for the inner and for the outermost rows, at the edge of the highest `x`.

    Each stretch reaches back at least to the next lower value, so that a few years are enough.
    """
    start, boundary = np.quantile(x, [1 - _INNER, 1 - _OUTER], method="lower")
    boundary = min(boundary, x[x < x.max()].max(initial=x.min()))
    start = min(start, x[x < boundary].max(initial=x.min()))
    return (x >= start) & (x <= boundary), x >= boundary


def _line(
    points: _Points,
    slopes: np.ndarray,
    low: float,
    high: float,
    within: bool,
    earlier: _Line | None,
) -> _Line:
    """The line with these `slopes`, for a column whose values run from `low` to `high`."""
    span, (slope_within, slope_below, slope_above) = high - low, slopes
    if earlier is None:
        missing, rise = np.zeros(len(points.y)), slope_within * within
        at_low = -rise * np.average(points.x, weights=points.weights)
    else:
        left, right = earlier.knots[earlier.handover_slots]
        at_left, at_right = earlier.vectors[earlier.handover_slots]
        missing, rise = earlier.vectors[0], (at_right - at_left) * (span / (right - left))
        at_low = at_left + rise * ((low - left) / span)

    # The networks serve all outputs, so they hand over early only where every output has a trend.
    below = _HANDOVER if slope_below.all() else MARGIN
    above = _HANDOVER if slope_above.all() else MARGIN
    reach = _REACH if slope_within.any() else _EDGE_REACH
    start, end = at_low - rise * below, at_low + rise * (1 + above)
    first, last = start - slope_below * (reach - below), end + slope_above * (reach - above)
    knots = low + span * np.array([-reach, -below, 1 + above, 1 + reach])
    return _Line(np.append(0.0, knots), np.array([missing, first, start, end, last]))


def _embedding(lines: dict[int, _Line]) -> Embedding:
    knots, vectors = zip(*lines.values())
    starts = np.cumsum([0, *map(len, knots)])
    return Embedding(np.array(list(lines)), starts, np.concatenate(knots), np.concatenate(vectors))


def _lines(trend: Embedding) -> dict[int, _Line]:
    return {
        column: _Line(trend.knots[start:stop], trend.vectors[start:stop])
        for column, start, stop in zip(trend.columns.tolist(), trend.starts, trend.starts[1:])
    }
