"""A model as an ONNX graph, traced from the library's own predicting code.

Members, networks, links, weighted sums and targets run as they are. What searches or writes in
place cannot be traced, and has a stand-in here.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from evoens.data.schema import Schema
from evoens.data.targets import Classes
from evoens.data.times import DAY, TimeColumn, waves, weekday
from evoens.io.tracing import Graph, lookup, positions
from evoens.model.embedding import Embedding
from evoens.model.encoder import Encoder
from evoens.model.intervals import ResidualQuantiles
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix, weighted_sum
from evoens.model.model import Model
from evoens.model.nearest import Nearest, closest
from evoens.parameters import refuse

_COVERAGE = 0.9


def onnx_model(model: Model, name: str, coverage: float | None) -> bytes:
    """The graph `name`, with the ends of the interval of that `coverage`."""
    schema, target, intervals = model.schema, model.target, model.intervals
    if intervals is None and coverage is not None:
        refuse("coverage", coverage, "None for a model that has no intervals")
    names = [schema.column_name(index) or f"x{index}" for index in range(schema.n_columns)]
    graph = Graph(names)
    table = _table(graph, schema, names)
    values = [_traceable(member)(table) for member in model.plain_members()]
    if isinstance(model.combiner, Mix):
        decoded = target.decode(_mixed(model.combiner, values))
    else:
        decoded = target.decode(_chosen(model.combiner, np.stack(values), table))
    outputs, notes = {"prediction": decoded}, {}
    if isinstance(target, Classes):
        labels = _labels(target)
        outputs = {
            "label": lookup(labels, decoded.argmax(1)),
            "probabilities": decoded,
        }
        notes["classes"] = json.dumps(labels.tolist())
    elif intervals and (coverage is not None or intervals.widest >= _COVERAGE):
        levels = intervals.ends(coverage := _COVERAGE if coverage is None else coverage)
        outputs["lower"], outputs["upper"] = _ends(intervals, levels, decoded, table)
        notes["coverage"] = str(coverage)
    return graph.finished(name, {_free(key, names): t for key, t in outputs.items()}, notes)


def _free(name: str, taken: Sequence[str]) -> str:
    """Inputs and outputs share one set of names."""
    return _free(name + "_", taken) if name in taken else name


def _labels(target: Classes) -> np.ndarray:
    labels = target.labels.tolist()
    if target.labels.dtype.kind in "biuf":
        return np.array(labels)
    texts = [x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in labels]
    return np.array(list(map(str, texts)), object)


def _table(graph: Graph, schema: Schema, names: Sequence[str]) -> np.ndarray:
    """As `Schema.read`. A column that was left out or never varied has no input, unless the graph
    needs one to count the rows."""
    times, features = {time.column: time for time in schema.times}, dict[int, np.ndarray]()
    varying = np.setdiff1d(schema.sources, schema.idle)
    for column in varying.tolist() or schema.sources[:1].tolist():
        first = int(schema.sources.searchsorted(column))
        cells = graph.input(names[column], np.float64 if schema.levels[first] is None else object)
        if column in times:
            features |= dict(enumerate(_parts(times[column], cells), first))
        elif schema.levels[first] is None:
            features[first] = cells
        else:
            codes = positions(schema.codes_by_spelling(column), cells)
            features[first] = np.where(codes < 0, np.nan, codes)
    missing = next(iter(features.values())) * np.nan
    table = [features.get(feature, missing) for feature in range(len(schema.levels))]
    return np.stack(table)


def _parts(time: TimeColumn, cells: np.ndarray) -> list[np.ndarray]:
    """As `TimeColumn.expand`."""
    seconds = np.where(np.isnan(cells), 0.0, cells)
    if time.compact:
        seconds = _compact(seconds)
    days = np.floor(seconds).astype(np.int64) // DAY
    hour = (seconds - days * DAY) / 3600
    angle = np.pi / 12 * hour
    parts = {"seconds": seconds, "hour": hour}
    parts |= waves("hour", angle)
    if "season sine" in time.parts:
        # The calendar repeats after 400 years, in which a search finds the first of the month.
        starts = np.arange(4800).astype("M8[M]").astype("M8[D]").astype(float)
        day = (days % 146_097).astype(float)
        month = _search(starts, np.zeros(1, int), np.full(1, len(starts) - 1), day)
        angle = 2 * np.pi * (month % 12 + (day - lookup(starts, month)) / 31) / 12
        parts |= waves("season", angle)
    if "weekday" in time.parts:
        codes = [time.weekdays.index(day) if day in time.weekdays else np.nan for day in range(7)]
        parts["weekday"] = lookup(np.array(codes, float), weekday(days))
    return [np.where(np.isnan(cells), np.nan, parts[part]) for part in time.parts]


def _compact(numbers: np.ndarray) -> np.ndarray:
    """The seconds of numbers such as 20240131 or 20240131120000. Others are seconds already."""
    digits = np.minimum(np.maximum(numbers, 0.0), 1e15)
    digits = digits * np.where(digits < 1e8, 1e6, np.where(digits < 1e12, 100.0, 1.0))
    year = np.floor(digits / 1e10) - 1900
    month, day, hour, minute, second = (
        (digits.astype(np.int64) // 100**k % 100).astype(float) for k in range(4, -1, -1)
    )
    starts = (np.datetime64("1900-01") + np.arange(2401)).astype("M8[D]").astype(float)
    slot = np.minimum(np.maximum(12 * year + month - 1, 0), 2399).astype(np.int64)
    days = lookup(starts, slot) + day - 1
    valid = (year > -1) & (year < 200) & (month > 0) & (month < 13)
    valid = valid & (day > 0) & (days < lookup(starts, slot + 1))
    return np.where(valid, days * DAY + 3600 * hour + 60 * minute + second, numbers)


def _search(knots: np.ndarray, first: np.ndarray, last: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The last of the knots from `first` to `last` that is not above x, or else the first."""
    slots = first
    for power in reversed(range(max(int((last - first).max()).bit_length(), 1))):
        further = np.minimum(slots + 2**power, last)
        slots = np.where(lookup(knots, further) <= x, further, slots)
    return slots


@dataclass(frozen=True)
class _Vectors:
    """Stands in for an `Embedding`."""

    embedding: Embedding

    @classmethod
    def joined(cls, parts: Sequence["_Vectors"]) -> "_Vectors":
        """As one."""
        return cls(Embedding.joined([part.embedding for part in parts]))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        size = len(self.embedding.columns) * self.embedding.vectors.shape[1]
        return self._vectors(table).transpose(0, 2, 1).reshape(size, -1)

    def summed(self, table: np.ndarray) -> np.ndarray:
        """As (width, rows)."""
        return self._vectors(table).sum(axis=0).T

    def _vectors(self, table: np.ndarray) -> np.ndarray:
        """As (columns, rows, width)."""
        starts, knots = self.embedding.starts[:, None], self.embedding.knots.astype(float)
        cells, last = table[self.embedding.columns], starts[1:] - 1
        missing = np.isnan(cells)
        x = np.where(missing, -np.inf, cells)
        slots = np.where(missing, starts[:-1], _search(knots, starts[:-1] + 1, last, x))
        following = np.minimum(slots + 1, last)
        left, right = lookup(knots, slots), lookup(knots, following)
        fractions = np.where((left < x) & (left < right), (x - left) / (right - left), 0.0)
        vectors = self.embedding.vectors.astype(float)
        here = lookup(vectors, slots)
        return here + fractions[..., None] * (lookup(vectors, following) - here)


@dataclass(frozen=True)
class _Inputs:
    """Stands in for an `Encoder`."""

    encoder: Encoder

    def __call__(self, table: np.ndarray) -> np.ndarray:
        encoder, n_ramps = self.encoder, self.encoder.ramps.shape[1]
        parts = []
        for bent, own in (True, slice(encoder.n_bent)), (False, slice(encoder.n_bent, n_ramps)):
            if len(columns := encoder.columns[own]):
                low, high, pivot, gain, centre, scale, fill = encoder.ramps[:, own, None]
                cells = table[columns]
                x = (np.minimum(np.maximum(cells, low), high) - pivot) * gain
                x = ((np.arcsinh(x) if bent else x) - centre) * scale
                parts.append(np.where(np.isnan(cells), fill, x))
        if len(encoder.offsets):
            codes = table[encoder.columns[n_ramps:]]
            slots = np.where(np.isnan(codes), -1.0, codes) + (encoder.offsets[:, None] + 1)
            parts.append(lookup(encoder.lookups, slots.astype(np.int64)))
        return np.concatenate(parts) if parts else _zeros(table)


def _zeros(table: np.ndarray) -> np.ndarray:
    """One input of zeros, in the place of none: runtimes disagree about empty tensors."""
    return np.isnan(table[:1]) * 0.0


def _traceable(member: BaggedMember) -> BaggedMember:
    encoders: Any = [_Inputs(e) if isinstance(e, Encoder) else _Vectors(e) for e in member.encoders]
    trend: Any = member.trend and _Vectors(member.trend)
    networks = member.networks
    if not networks[0].sizes[0]:
        networks = tuple(replace(n, layers=(_padded(n.layers[0]), *n.layers[1:])) for n in networks)
    return replace(member, encoders=encoders, networks=networks, trend=trend)


def _padded(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, [(0, 0), (1, 0)])


def _mixed(mix: Mix, values: list[np.ndarray]) -> np.ndarray:
    """As `Mix`, whose only exported node is the vote."""
    classes = np.arange(values[0].shape[0])[:, None]
    for step in mix.steps:
        votes = [weighted_sum(row, values).argmax(axis=0) == classes for row in step.weights]
        values = [*values, np.stack(votes).astype(float).sum(axis=0) / len(votes)]
    return weighted_sum(mix.weights, values)


def _chosen(nearest: Nearest, outputs: np.ndarray, table: np.ndarray) -> np.ndarray:
    """As `Nearest`, by looking at every point."""
    points = nearest.points if nearest.points.shape[1] else _padded(nearest.points)
    inputs = _Inputs(nearest.encoder)(table)
    # Input by input, so that memory holds (points, rows) and no more.
    squares = ((points[:, [at]] - inputs[at]) ** 2 for at in range(points.shape[1]))
    rows = reduce(np.add, squares).argmin(axis=0)
    if nearest.winners is None:
        assert nearest.targets is not None
        members = closest(outputs, lookup(nearest.targets, rows, axis=1))
    else:
        members = lookup(nearest.winners.astype(np.int64), rows)
    return np.where(np.arange(outputs.shape[0])[:, None, None] == members, outputs, 0.0).sum(axis=0)


def _ends(
    intervals: ResidualQuantiles, levels: np.ndarray, predictions: np.ndarray, table: np.ndarray
) -> list[np.ndarray]:
    """As `ResidualQuantiles`. Its residuals at fixed levels are an embedding of the predictions."""
    n_outputs, n_knots = intervals.knots.shape
    at_knots = np.apply_along_axis(
        lambda row: np.interp(levels, intervals.levels, row), 2, intervals.residuals
    )
    residuals = Embedding(
        np.arange(n_outputs),
        np.arange(n_outputs + 1) * (n_knots + 1),
        _padded(intervals.knots).ravel(),
        np.pad(at_knots, [(0, 0), (1, 0), (0, 0)]).reshape(-1, 2),
    )
    centres = predictions.reshape(-1, n_outputs).T
    scale = np.exp(_Vectors(intervals.log_scale).summed(table)) if intervals.log_scale else 1.0
    both = _Vectors(residuals)(centres)
    floors = np.where(centres < intervals.floor[:, None], -np.inf, intervals.floor[:, None])
    lower = np.maximum(centres + scale * both[0::2], floors)
    upper = np.maximum(centres + scale * both[1::2], lower)
    return [end.T.reshape(-1, *predictions.shape[1:]) for end in (lower, upper)]
