"""A warm start: reading rows that the earlier fit never saw, and going on from its network."""

from dataclasses import replace
from typing import Any

import numpy as np

from evoens.data.cells import Column, as_number
from evoens.data.detection import is_categorical
from evoens.data.folds import WeightedRows
from evoens.data.frames import Frame
from evoens.data.levels import DistinctRows, Vocabulary, common_levels
from evoens.data.reading import Declared, declared_columns, named_time, read_like, read_signs
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import Quantities, read_quantities, read_weights
from evoens.data.text import Documents
from evoens.data.times import infer_time
from evoens.losses import Link, SquaredError
from evoens.mlp.sizing import Plan
from evoens.model.encoders import Encoder
from evoens.model.member import BaggedMember, as_networks
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.stacking.cvdata import CVData
from evoens.stacking.small_networks import Inputs, LMConfig
from evoens.stacking.task import Task
from evoens.stacking.transforms.encodings import (
    MAX_ONE_HOT,
    Encoding,
    Lookup,
    extend_ramps,
    slots_of,
)
from evoens.stacking.transforms.narrowing import Screening
from evoens.stacking.transforms.response import Origin, scale_scores


def read_further(
    model: Model, X: Any, y: Any, sample_weight: Any, given: Declared, owner: str
) -> tuple[Sample, bool]:
    """The rows, by a schema that has grown to hold them; and whether all of y has a new scaling."""
    frame = model.schema.frame(X, owner)
    used = np.flatnonzero(read_weights(sample_weight, frame.shape[0]))
    declared = declared_columns(frame, "categorical", given.categorical)
    if read_signs(frame, given.monotonic_cst) != dict(model.schema.monotone):
        raise ValueError("warm_start needs the monotonic_cst of the earlier fit.")
    for index, column in frame.columns(np.array(sorted(dict(model.schema.monotone)), int)):
        levels = model.schema.levels[model.schema.sources.searchsorted(index)]
        if levels and column.ordered_levels != levels:
            raise ValueError(f"warm_start needs the ordered levels {levels} in {column.label}.")
    schema = model.schema if frame.is_sparse else _grown(model.schema, frame, used, declared)
    if given.time is not None:
        schema = replace(schema, order=named_time(frame, given.time))
    sample = read_like(schema, model.target, X, y, sample_weight, owner)
    # The earlier scores of a text may have seen these rows' targets, so the fit makes new ones.
    worded = np.array([text.column for text in schema.texts], int)
    columns = frame.columns(worded, worded.tolist()) if len(worded) else ()
    documents = tuple(Documents.of(*entry) for entry in columns)
    sample = replace(sample, schema=_awake(sample), documents=documents)
    if not isinstance(old := model.target, Quantities):
        return sample, False

    # The network's outputs are standardised. They get the units in which they fit these rows best.
    values, rows = read_quantities(y, len(sample)), sample.some(5000)
    new = Quantities.infer(values, sample.row_weights)
    [member] = model.members
    table = sample.table[np.ix_(feature_positions(model.schema, schema), rows)]
    known = [[len(levels) if levels else np.inf] for levels in model.schema.levels]
    outputs = member(np.where(table < known, table, np.nan)).T
    truth = values.reshape(len(sample), -1)[rows]
    before, after = (
        sample.row_weights[rows] @ abs(outputs * own.scale + own.centre - truth)
        for own in (old, new)
    )
    moved = (after < 0.9 * before) & (new.scale > 0) | (old.scale == 0)
    target = replace(
        old,
        centre=np.where(moved, new.centre, old.centre),
        scale=np.where(moved, new.scale, old.scale),
    )
    if moved.all():
        target = replace(target, floor=new.floor)
    return replace(sample, target=target, targets=target.encode(values)), bool(moved.all())


def feature_positions(old: Schema, new: Schema) -> np.ndarray:
    """The position of each of a schema's features in one that has grown from it."""
    part = np.arange(len(old.levels)) - old.sources.searchsorted(old.sources)
    return new.sources.searchsorted(old.sources) + part


def _grown(schema: Schema, frame: Frame, used: np.ndarray, declared: frozenset[int]) -> Schema:
    """New levels follow the old ones. A column that never varied is free to be text or times."""
    inputs: dict[int, list[tuple[str, ...] | None]] = {}
    for index, levels in zip(schema.sources.tolist(), schema.levels):
        inputs.setdefault(index, []).append(levels)
    times = {time.column: time for time in schema.times}
    signed = {column for column, _ in schema.monotone}
    fixed = times.keys() | {text.column for text in schema.texts} | signed
    known = {index: own[0] for index, own in inputs.items() if own[0] and index not in fixed}
    if frame.is_matrix and not known:
        return schema
    columns = dict(frame.columns(np.arange(frame.shape[1]), known))
    for index in set(schema.idle.tolist()) & known.keys():
        now, [level, *_] = columns[index], known[index]
        if now.is_numeric and now.texts and as_number(level) is None:
            inputs[index] = [None]  # It held only a word such as "n/a".
            del known[index]
    for index in {*schema.idle.tolist(), *schema.left_out.tolist()} - known.keys() - signed:
        if (time := infer_time(index, columns[index], used)) and time.parts:
            times[index], inputs[index] = time, list(time.levels)
        elif index in inputs and is_categorical(columns[index]):
            known[index] = ()
    if known:
        numbers = [c.numbers() for i, c in columns.items() if i not in known and c.is_numeric]
        rows = DistinctRows.of(used, numbers, [columns[index].distinct[1] * 1.0 for index in known])
        for index, levels in known.items():
            column = replace(
                columns[index], declared_categorical=index in declared, typed_categorical=True
            )
            inputs[index] = [levels + _new_levels(levels, column, rows) or None]
    grown = replace(
        schema,
        levels=tuple(levels for index in sorted(inputs) for levels in inputs[index]),
        left_out=np.setdiff1d(schema.left_out, list(inputs)),
        times=tuple(times[index] for index in sorted(times)),
    )
    if schema.ranges is None:
        return grown
    ranges = np.full((len(grown.levels), 2), np.nan)
    ranges[feature_positions(schema, grown)] = schema.ranges
    return replace(grown, ranges=ranges)


def _new_levels(levels: tuple[str, ...], column: Column, rows: DistinctRows) -> tuple[str, ...]:
    if not column.texts or not (common := common_levels(column, rows)):
        return ()
    codes = Vocabulary(levels).read(Column(column.label, np.array(common, object)))
    return tuple(level for level, code in zip(common, codes) if np.isnan(code))


def _awake(sample: Sample) -> Schema:
    """Its schema, in which the columns that now vary are no longer idle."""
    schema = sample.schema
    idle = np.flatnonzero(np.isin(schema.sources, schema.idle))
    varying = [f for f in idle if len(np.unique(sample.table[f, sample.used])) > 1]
    return replace(schema, idle=np.setdiff1d(schema.idle, schema.sources[varying]))


def earlier_member(earlier: Result, sample: Sample) -> BaggedMember:
    """That fit's member, as a function of this sample's table."""
    member = as_networks(earlier.model.members[0])
    moved = feature_positions(earlier.model.schema, sample.schema)
    assert isinstance(member.encoder, Encoder)
    encoder = replace(member.encoder, columns=moved[member.encoder.columns])
    trend = member.trend and replace(member.trend, columns=moved[member.trend.columns])
    return replace(member, encoders=(encoder,), trend=trend)


def plan_warm_start(
    data: CVData, config: LMConfig, earlier: Result, sized: bool, subset: WeightedRows
) -> Plan:
    """The training that goes on from that fit. Without `sized`, the user has chosen the layers."""
    member = earlier_member(earlier, data.sample)
    if not sized and config.hidden != member.networks[0].hidden:
        raise ValueError("warm_start needs the hidden layers of the earlier fit.")
    config = replace(
        config, hidden=member.networks[0].hidden, log=_origin(data, member.link) or False
    )
    assert isinstance(member.encoder, Encoder)
    network = scale_scores(member.networks[0], 1 / data.transforms.response(config.log).scale)
    new, (first, *rest) = config.encoded(data), network.layers
    encoding, first = _extended(data.sample, extend_ramps(member.encoder, new.encoder), first, new)
    network, projection = replace(network, layers=(first, *rest)), None
    if (size := config.n_inputs(data)) < len(new.encoder.columns):
        screening = Screening.of(data.transforms.detrended(), encoding, subset, config.n_components)
        network, projection = screening.projection(size, config.n_components).holding(network)
    assert earlier.checkpoint is not None
    return Plan(config, Inputs(encoding, projection), subset, (network, earlier.checkpoint))


def outgrows_link(task: Task, earlier: Result) -> bool:
    """Whether the new targets lie so far past the origin of a log link that the earlier fit chose,
    as after a change of sign, that the choice says nothing about them."""
    link = as_networks(earlier.model.members[0]).link
    chosen = link.name == "log" and isinstance(task.loss, SquaredError)
    return chosen and bool(_furthest(task.sample, link).max() > 2)


def _furthest(sample: Sample, link: Link) -> np.ndarray:
    """How far each output goes from its mean towards the link's origin, which is at 1."""
    return (sample.targets[:, sample.used] / link.zero[:, None]).max(axis=1)


def _origin(data: CVData, link: Link) -> Origin:
    """A log link's origin stays, unless the new targets pass it."""
    if link.name != "log" or not isinstance(data.loss, SquaredError):
        return ()
    return tuple((link.zero * np.maximum(1, 2 * _furthest(data.sample, link) - 1)).tolist())


def _extended(
    sample: Sample, old: Encoder, first: np.ndarray, new: Encoding
) -> tuple[Encoding, np.ndarray]:
    """The old inputs and those of the new that they lack, and the first layer for them."""
    (n_old, n_new), fresh = (e.ramps.shape[1] for e in (old, new.encoder)), new.encoder
    # A column has up to two kinds of ramps: those that move with it, and a flag for missing cells.
    kinds = [2 * e.columns[: e.ramps.shape[1]] + (e.ramps[0] < e.ramps[1]) for e in (old, fresh)]
    added = np.flatnonzero(~np.isin(kinds[1], kinds[0]))
    bent = np.append(np.arange(n_old) < old.n_bent, added < fresh.n_bent)
    order = np.argsort(~bent, kind="stable")
    ramps = np.hstack([old.ramps, fresh.ramps[:, added]])[:, order]
    columns = np.append(old.columns[:n_old], fresh.columns[added])[order].tolist()
    slopes = [np.pad(first[:, :n_old], [(0, 0), (0, len(added))])[:, order]]

    lookups: list[Lookup] = []
    biases = first[:, -1]
    for column in np.union1d(old.columns[n_old:], fresh.columns[n_new:]).tolist():
        before, now = (_lookups(sample, e, column) for e in (Encoding(old, {}), new))
        own, weights = _levels(sample, column, before, now, first[:, :-1][:, old.columns == column])
        lookups, columns = lookups + own, columns + [column] * len(own)
        slopes.append(weights[:, :-1])
        biases = biases + weights[:, -1]
    tables = [lookup.values for lookup in lookups]
    offsets = np.cumsum([0, *map(len, tables)], dtype=np.int64)[:-1]
    values = np.concatenate([np.empty(0), *tables])
    encoder = Encoder(np.array(columns, np.int64), ramps, int(bent.sum()), offsets, values)
    held_out = {i: own for i, (_, own) in enumerate(lookups, len(order)) if own is not None}
    return Encoding(encoder, held_out), np.column_stack([*slopes, biases])


def _lookups(sample: Sample, encoding: Encoding, column: int) -> list[Lookup]:
    """That column's. A level that they are too old to know reads as a missing cell."""
    encoder, n_slots = encoding.encoder, len(sample.schema.levels[column] or ()) + 1
    tables, lookups = np.split(encoder.lookups, encoder.offsets[1:]), []
    for position, table in enumerate(tables[: len(encoder.offsets)], encoder.ramps.shape[1]):
        if encoder.columns[position] == column:
            values = np.append(table, np.full(n_slots - len(table), table[0]))
            lookups.append(Lookup(values, encoding.held_out.get(position)))
    return lookups


def _levels(
    sample: Sample, column: int, old: list[Lookup], new: list[Lookup], slopes: np.ndarray
) -> tuple[list[Lookup], np.ndarray]:
    """A category's inputs, with the first layer's slopes for them and then a change of its biases.

    Of few levels, each new one gets an input. Many are read by their effects in the new rows.
    """
    slots = np.arange(len(sample.schema.levels[column] or ()) + 1)
    values = np.reshape([lookup.values for lookup in old], (len(old), len(slots)))
    present = np.unique(slots_of(sample, column)[sample.used])
    unknown = present[~values[:, present].any(axis=0)]
    if len(unknown) and new and len(old) + len(unknown) > MAX_ONE_HOT:
        basis = np.array([*(lookup.values for lookup in new), np.ones(len(slots))])
        return new, slopes @ np.linalg.lstsq(basis[:, present].T, values[:, present].T)[0].T
    if len(old) == len(new) and np.allclose(values, [lookup.values for lookup in new]):
        old = new  # The same rows: each can be read without its own target.
    added = [Lookup(1.0 * (slots == slot)) for slot in unknown[:MAX_ONE_HOT]]
    return old + added, np.pad(slopes, [(0, 0), (0, len(added) + 1)])
