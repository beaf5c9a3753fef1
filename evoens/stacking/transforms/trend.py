"""The *trend*: straight lines that let a model extrapolate. A network goes flat beyond its training
rows, so a column that acts linearly up to the edge of its range gets a line, and the networks learn
the targets minus the lines.

A column's effect is read from its partial residuals in an additive model. At each edge, one slope
is fitted to the inner rows and one to the outermost rows, and the trend goes on only if the two
agree. If one slope holds at both edges, the line is also used within the range. A *handover* is a
value just beyond the range, past which the networks stay level and only the line moves.

Positions along a column are measured in ranges: 0 is the lowest value and 1 is the highest. A
*height* is the line's value at a position. A column here is a *feature*, which is one row of the
sample's table. A date gives several features: its seconds (the part "date"), its season and so on.
"""

from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.times import DAY
from evoens.model.encoders import Embedding
from evoens.stacking.transforms.additive import Additive
from evoens.stacking.transforms.encodings import MARGIN

_OUTER = 0.2  # The share of the rows that count as outermost at an edge; fewer hardly show a slope.
_INNER = 0.6  # The inner rows end at this share from the edge, so that the other end may bend.
_FOLDS = 5
_USUAL_RISE = 3.0  # A line seldom rises by more standard deviations of y over its column's range.
_MIN_ROWS = 4  # A line through fewer rows has no usable standard error.
_SIGNIFICANT = 5.0  # In standard errors. The bar is high, since every column and edge is tested.
_CHANCE = 2.5  # In standard errors: a difference that chance explains 99 times in 100.
_TOLERANCE = 0.25  # Slopes within this share of each other agree, since no real effect is exact.
_TAILS = 2.5  # A column has tails above this kurtosis. A uniform one has 1.8, and a normal one 3.
_MIN_EFFECT = 0.75  # In a column with tails, a line needs this spread, relative to the noise.

_HANDOVER = 0.05  # The line takes over from the networks this far beyond the range.
_REACH = 3.0  # A line that holds throughout levels off this far beyond the range.
_EDGE_REACH = 1.0  # A line that holds only towards an edge has bent before, and ends sooner.
_RECURRING = 1.5 * 365 * DAY  # Dates that span this long show half of the seasons twice.


class _Slope(NamedTuple):
    """A least-squares slope for each output, its standard error, and the ratio of their sizes."""

    value: np.ndarray
    error: np.ndarray
    t_value: np.ndarray

    def agrees_with(self, other: "_Slope") -> np.ndarray:
        allowed = _TOLERANCE * np.maximum(abs(self.value), abs(other.value))
        allowed += _CHANCE * np.hypot(self.error, other.error)
        return abs(self.value - other.value) <= allowed


class _Points(NamedTuple):
    """A column's positions `x`, with the rows' partial residuals `y` (outputs, rows)."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def slope(self, rows: np.ndarray) -> _Slope:
        """The slope through the marked rows.

        Its standard error is robust (HC3), so that neither noisy rows nor one far-out row can pass
        for a slope or for a bend. The rows of one of the `groups` count as one piece of evidence.
        """
        weights = self.weights[rows] / self.weights[rows].sum()
        x, y = self.x[rows], self.y[:, rows]
        x, y = x - x @ weights, y - (y @ weights)[:, None]
        influence = weights * x / (weights @ x**2 + 1e-300)
        slope, groups = y @ influence, self.groups[rows]
        leverages = np.bincount(groups, weights + influence * x)
        shifts = np.array([np.bincount(groups, r * influence) for r in y - slope[:, None] * x])
        error = np.linalg.norm(shifts / np.maximum(1 - leverages, 1e-9), axis=1) + 1e-12
        return _Slope(slope, error, abs(slope) / error)


class _Line(NamedTuple):
    """One column's line, as the knots and vectors (knots, outputs) of an `Embedding`.

    `knots` are values of the column, and `vectors` the heights there, between which the line is
    interpolated. Both have five *slots*: 0 for a missing cell, 1 where the line levels off below
    the range, 2 and 3 for the lower and upper handovers, and 4 where it levels off above. A line
    from a version 2 model file has one more slot at each end, and so its handovers in 3 and 4.
    """

    knots: np.ndarray
    vectors: np.ndarray

    @property
    def handover_slots(self) -> slice:
        return slice(len(self.knots) // 2, len(self.knots) // 2 + 2)


def fit_trend(
    sample: Sample, within: bool = True, earlier: Embedding | None = None
) -> Embedding | None:
    """Fit the columns' lines, as an `Embedding` whose `summed` gives the trend.

    Returns None for a classifier, or if no column has a line. Without `within`, the trend is 0
    within the training range. A user's own folds need that: they may hold out whole periods, of
    which a line through all rows would know. A column that has a line in the `earlier` trend keeps
    that line within the range, as a warm start needs.
    """
    if sample.classify:
        return None
    lines = {} if earlier is None else _split_lines(earlier)
    additive, sources = Additive(sample), sample.schema.sources
    # Columns that nearly repeat each other, such as a date and its year, month and day, would get
    # huge slopes that cancel only in the training rows. A normal prior on the slopes prevents that.
    fitted = additive.fit(additive.targets, additive.row_weights).T @ additive.design
    additive.shrink_lines((additive.targets - fitted).var(axis=1).mean() / _USUAL_RISE**2)
    coefficients = additive.fit(additive.targets, additive.row_weights)
    # `additive.terms` lists the features that the additive model uses. Its `table`, `targets` and
    # `row_weights` are those of a random subset of the rows.
    residuals = additive.targets - coefficients.T @ additive.design
    if sample.groups is not None:
        # Columns that describe whole groups can fit each group's own level exactly. Only residuals
        # on groups that the model has not seen show that such slopes are chance.
        residuals = additive.targets - additive.cross_fit(additive.targets, _FOLDS)[1]
    groups = np.unique(additive.groups, return_inverse=True)[1]
    for feature in filter(lambda feature: may_trend(sample.schema, feature), additive.terms):
        low, high = (ends[feature, 0] for ends in sample.ranges)
        known = ~np.isnan(additive.table[feature])
        # Partial residuals are the residuals with the feature's own effect added back. A season
        # that has not recurred cannot be told from a trend. So in a short span of dates, the
        # effects of all features with the same source, the user's date column, are added back.
        added_back = [feature]
        if high - low < _RECURRING and sample.schema.part(feature) == "date":
            added_back = [f for f in sorted(additive.terms) if sources[f] == sources[feature]]
        partial = residuals + sum(additive.effect(coefficients, f) for f in added_back)
        x = (additive.table[feature, known] - low) / (high - low)
        points = _Points(x, partial[:, known], additive.row_weights[known], groups[known])
        # `sign` is 1 or -1 for a monotone column, and else 0. A monotone column gets no slope
        # within the range, since a monotone network could not correct a line that is too steep.
        slopes, sign = _fit_slopes(points), sample.schema.signs[feature]
        slopes *= slopes * sign >= 0  # Slopes of the forbidden sign become 0.
        if feature in lines or slopes.any():
            line = _make_line(points, slopes, (low, high), within and not sign, lines.get(feature))
            if np.isfinite(line.knots).all():  # Knots beyond a huge range can overflow.
                lines[feature] = line
    return _join_lines(lines) if lines else None


def may_trend(schema: Schema, feature: int) -> bool:
    """Whether the feature is a number, or a date's count of seconds. Seasons and hours recur."""
    if part := schema.part(feature):
        return part in ("date", "seconds")
    return schema.levels[feature] is None


def handovers(trend: Embedding) -> dict[int, np.ndarray]:
    """For each column of the trend, the two values beyond which the networks must stay level."""
    return {column: line.knots[line.handover_slots] for column, line in _split_lines(trend).items()}


def beyond_rows(trend: Embedding) -> Embedding:
    """The part of the trend that lies beyond the handovers; it is 0 between them."""
    lines = {}
    for column, line in _split_lines(trend).items():
        # Each side is measured from its handover's height, and a missing cell becomes 0: the
        # heights [m, a, b, c, d] have [m, b, b, c, c] subtracted.
        at_handovers = line.vectors[line.handover_slots].repeat(len(line.knots) // 2, axis=0)
        lines[column] = _Line(line.knots, line.vectors - np.vstack([line.vectors[0], at_handovers]))
    return _join_lines(lines)


def _fit_slopes(points: _Points) -> np.ndarray:
    """The slopes (3, outputs) within, below and above the column's range. 0 means no trend.

    Row 1 (below) and row 2 (above) get a slope if it is significant, and that edge's inner and
    outermost rows agree. If both edges also agree with the overall slope, the effect is `straight`,
    and all three rows get the overall slope. Otherwise row 0 (within) stays 0.
    """
    slopes, overall = np.zeros((3, len(points.y))), points.slope(points.weights > 0)
    straight = overall.t_value > _SIGNIFICANT
    for side, outwards in (1, -points.x), (2, points.x):  # Negating x makes the low edge high.
        inner, outer = _edge_rows(outwards)
        if min(inner.sum(), outer.sum()) < _MIN_ROWS or not np.ptp(outwards[inner]):
            straight[:] = False
            continue
        outermost, slope = points.slope(outer), points.slope(inner | outer)
        agree = outermost.agrees_with(points.slope(inner))
        straight &= agree & overall.agrees_with(slope)
        confirmed = agree & (slope.t_value > _SIGNIFICANT) & (outermost.t_value > _CHANCE)
        slopes[side] = confirmed * slope.value
    slopes[:, straight] = overall.value[straight]

    # The few rows in a column's tail cannot vouch for a weak line, as the many rows at the end of
    # a time axis can.
    x = points.x - points.x.mean()
    if np.mean(x**4) > _TAILS * x.var() ** 2:
        noise = (points.y - overall.value[:, None] * x).std(axis=1)
        slopes[abs(slopes) * x.std() < _MIN_EFFECT * noise] = 0.0
    return slopes


def _edge_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the inner rows and of the outermost rows, at the edge of the highest `x`.

    Each mask covers at least two distinct values if it can, so that a column of a few years works.
    """
    start, boundary = np.quantile(x, [1 - _INNER, 1 - _OUTER], method="lower")
    boundary = min(boundary, x[x < x.max()].max(initial=x.min()))
    start = min(start, x[x < boundary].max(initial=x.min()))
    return (x >= start) & (x <= boundary), x >= boundary


def _make_line(
    points: _Points, slopes: np.ndarray, ends: tuple, within: bool, earlier: _Line | None
) -> _Line:
    """The line with these `slopes`, for a column whose lowest and highest values are `ends`.

    `y0` to `y4` are the heights, one for each output, in the five slots of a `_Line`. `at_low` is
    the height at the lowest value, and `rise` the change across the range. `below` and `above` are
    how far beyond the range the handovers lie, and `reach` how far the line goes on.
    """
    (low, high), (slope_within, slope_below, slope_above) = ends, slopes
    span = high - low
    if earlier is None:  # A new line is 0 at the rows' mean position.
        y0, rise = np.zeros(len(points.y)), slope_within * within
        at_low = -rise * np.average(points.x, weights=points.weights)
    else:  # Within the range, go on with the straight line through the earlier handovers.
        left, right = earlier.knots[earlier.handover_slots]
        at_left, at_right = earlier.vectors[earlier.handover_slots]
        y0, rise = earlier.vectors[0], (at_right - at_left) * (span / (right - left))
        at_low = at_left + rise * ((low - left) / span)

    # The networks serve all outputs, so they hand over early only where every output has a trend.
    # Otherwise they do so at `MARGIN`, half a range out, where "robust" inputs are clipped anyway.
    below = _HANDOVER if slope_below.all() else MARGIN
    above = _HANDOVER if slope_above.all() else MARGIN
    reach = _REACH if slope_within.any() else _EDGE_REACH
    y2, y3 = at_low - rise * below, at_low + rise * (1 + above)
    y1, y4 = y2 - slope_below * (reach - below), y3 + slope_above * (reach - above)
    knots = low + span * np.array([-reach, -below, 1 + above, 1 + reach])
    return _Line(np.append(0.0, knots), np.array([y0, y1, y2, y3, y4]))


def _join_lines(lines: dict[int, _Line]) -> Embedding:
    """Concatenate the lines, given by feature. `starts` has where each line's slots begin."""
    knots, vectors = zip(*lines.values())
    starts = np.cumsum([0, *map(len, knots)])
    return Embedding(np.array(list(lines)), starts, np.concatenate(knots), np.concatenate(vectors))


def _split_lines(trend: Embedding) -> dict[int, _Line]:
    knots, vectors = (np.split(part, trend.starts[1:-1]) for part in (trend.knots, trend.vectors))
    return dict(zip(trend.columns.tolist(), map(_Line, knots, vectors)))
