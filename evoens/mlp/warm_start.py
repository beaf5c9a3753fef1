"""Warm starts: read new rows by an earlier fit's schema, and continue from that fit's network.

The new rows may have levels, missing cells or varying columns that the earlier fit never saw. So
the schema and the network's inputs are extended, and new inputs start with zero weights.

An *idle* column never varied, and the *used* rows are those with weight. An *encoder* turns
features into a network's inputs: numbers by *ramps*, which are clipped linear functions, and
categories by *lookups*, which are tables with a value for each level. With a *log link*, a network
predicts the logarithm of y's distance from an *origin*, the link's `zero`, in standardised units.

`schema.sources` has each feature's column, in ascending order, and `schema.levels` each feature's
levels, or None for a number. An encoder's inputs are its ramps and then its lookups, and `columns`
has the feature that each input reads. `ramps` is (7, ramps), with the lower and upper clipping
limits in rows 0 and 1; the first `n_bent` ramps also pass through asinh. `lookups` joins the
tables, which start at `offsets`. A table has *slots*: 0 for a missing cell, then one for each
level. A layer's weights are (neurons, inputs + 1), with the bias last.
"""

from dataclasses import replace

import numpy as np

from evoens.data.cells import Column, as_number
from evoens.data.detection import is_categorical
from evoens.data.folds import WeightedRows
from evoens.data.frames import Frame
from evoens.data.levels import DistinctRows, Vocabulary, common_levels
from evoens.data.reading import (
    Declared,
    declared_columns,
    named_time,
    observe_rows,
    read_like,
    read_signs,
)
from evoens.data.sample import Sample
from evoens.data.schema import Schema
from evoens.data.targets import Quantities, read_groups, read_quantities, read_weights
from evoens.data.text import Documents
from evoens.data.times import infer_time, with_cycles
from evoens.losses import Link, SquaredError
from evoens.mlp.sizing import Plan
from evoens.model.encoders import Encoder
from evoens.model.imputer import Imputer
from evoens.model.member import BaggedMember, as_networks
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.stacking.cvdata import CVData
from evoens.stacking.small_networks import Inputs, LMConfig
from evoens.stacking.task import FitArguments, Task
from evoens.stacking.transforms.encodings import (
    MAX_ONE_HOT,
    Encoding,
    Lookup,
    extend_ramps,
    slots_of,
)
from evoens.stacking.transforms.narrowing import Screening
from evoens.stacking.transforms.response import Origin, scale_scores


def read_new_rows(
    model: Model, arguments: FitArguments, given: Declared, owner: str
) -> tuple[Sample, bool]:
    """Read new rows by the model's schema, extended as they need. Returns the sample, and whether
    every output got a new centre and scale. `owner` names the estimator in error messages."""
    X, y, sample_weight, groups = arguments
    schema, frame = model.schema, model.schema.frame(X, owner)
    used = np.flatnonzero(read_weights(sample_weight, frame.shape[0]))
    groups = read_groups(groups, frame.shape[0])
    declared = declared_columns(frame, "categorical", given.categorical)
    # Monotonic constraints, and the order of any levels that they rely on, must not change.
    if read_signs(frame, given.monotonic_cst) != dict(schema.monotone):
        raise ValueError("warm_start needs the monotonic_cst of the earlier fit.")
    for index, column in frame.columns(np.array(sorted(dict(schema.monotone)), int)):
        levels = schema.levels[schema.sources.searchsorted(index)]
        if levels and column.ordered_levels != levels:
            raise ValueError(f"warm_start needs the ordered levels {levels} in {column.label}.")
    if not frame.is_sparse:
        schema = _extend_schema(schema, frame, used, groups, declared)
    if declared - schema.read_as_text - {*schema.idle.tolist(), *schema.left_out.tolist()}:
        raise ValueError("warm_start needs the categorical of the earlier fit.")
    if given.time is not None:
        schema = replace(schema, order=named_time(frame, given.time))
    sample = read_like(schema, model.target, X, y, sample_weight, owner)
    columns = dict(frame.columns(sorted(schema.read_as_text), schema.read_as_text))
    schema = observe_rows(schema, columns, sample.table, sample.targets, used, given.time is None)
    # The earlier scores of a text may have seen these rows' targets, so the fit makes new ones.
    documents = tuple(Documents.of(text.column, columns[text.column]) for text in schema.texts)
    sample = replace(sample, schema=schema, groups=groups, documents=documents)
    if not isinstance(old := model.target, Quantities):
        return sample, False

    # The network predicts standardised targets. Give each output the new rows' centre and scale if
    # the network then fits up to 5000 of these rows clearly better, and else keep the earlier ones.
    values, rows = read_quantities(y, len(sample)), sample.some(5000)
    new = Quantities.infer(values, sample.row_weights)
    [member] = model.members
    # The earlier network reads only its own features, and any new level as missing.
    table = sample.table[np.ix_(feature_positions(model.schema, schema), rows)]
    n_levels = [[len(levels) if levels else np.inf] for levels in model.schema.levels]
    outputs = member(np.where(table < n_levels, table, np.nan)).T
    truth = values.reshape(len(sample), -1)[rows]
    old_error, new_error = (
        sample.row_weights[rows] @ abs(outputs * scaling.scale + scaling.centre - truth)
        for scaling in (old, new)
    )
    # Clearly better means by a tenth. An output that was constant is always rescaled.
    rescaled = (new_error < 0.9 * old_error) & (new.scale > 0) | (old.scale == 0)
    centre, scale = np.where(rescaled, (new.centre, new.scale), (old.centre, old.scale))
    floor = new.floor if rescaled.all() else old.floor  # The lowest prediction: 0 or -inf.
    target = replace(old, centre=centre, scale=scale, floor=floor)
    return replace(sample, target=target, targets=target.encode(values)), bool(rescaled.all())


def plan_warm_start(
    data: CVData, config: LMConfig, earlier: Result, auto_size: bool, subset: WeightedRows
) -> Plan:
    """Plan a training that continues the earlier network on the rows `subset`. Unless `auto_size`,
    the user has chosen the layers in `config`, which must then be the earlier ones."""
    member = earlier_member(earlier, data.sample)
    assert isinstance(member.encoder, Encoder) and earlier.checkpoint is not None
    network = member.networks[0]
    if not auto_size and config.hidden != network.hidden:
        raise ValueError("warm_start needs the hidden layers of the earlier fit.")
    config = replace(config, hidden=network.hidden, log=_move_origin(data, member.link) or False)
    # A stored network has its scores' scale built in. Take that out again for training.
    network = scale_scores(network, 1 / data.transforms.response(config.log).scale)
    new, (first, *rest) = config.encoded(data), network.layers
    old = extend_ramps(member.encoder, new.encoder)  # Widens the clipping limits to the new rows.
    encoding, first = _extend_inputs(data.sample, old, first, new)
    network, projection = replace(network, layers=(first, *rest)), None
    # If the inputs are too many, narrow them in a way that keeps what the network has learned.
    if (size := config.n_inputs(data)) < len(new.encoder.columns):
        screening = Screening.of(data.transforms.detrended(), encoding, subset, config.n_components)
        network, projection = screening.projection(size, config.n_components).extract_from(network)
    return Plan(config, Inputs(encoding, projection), subset, (network, earlier.checkpoint))


def outgrows_link(task: Task, earlier: Result) -> bool:
    """Whether the earlier fit chose a log link whose origin the new targets pass by more than its
    distance from the mean, as after a change of sign. The earlier network is then a poor start."""
    link = as_networks(earlier.model.members[0]).link
    chosen = link.name == "log" and isinstance(task.loss, SquaredError)
    return chosen and bool(_reach_to_origin(task.sample, link).max() > 2)


def earlier_member(earlier: Result, sample: Sample) -> BaggedMember:
    """The earlier fit's network and encoder, renumbered to read this sample's table."""
    member = as_networks(earlier.model.members[0])
    moved = feature_positions(earlier.model.schema, sample.schema)
    assert isinstance(member.encoder, Encoder)
    encoder = replace(member.encoder, columns=moved[member.encoder.columns])
    trend = member.trend and replace(member.trend, columns=moved[member.trend.columns])
    return replace(member, encoders=(encoder,), trend=trend)


def kept_imputer(model: Model, task: Task) -> Imputer | None:
    """The earlier `model`'s imputer, for the task's features, if the task has under half of the
    rows that taught it."""
    if not (imputer := model.imputer) or 2 * len(task.sample.used) >= imputer.n_rows:
        return None
    positions = feature_positions(model.schema, task.sample.schema)
    basis = replace(imputer.basis, columns=positions[imputer.basis.columns])
    return replace(imputer, basis=basis, features=positions[imputer.features])


def feature_positions(old: Schema, new: Schema) -> np.ndarray:
    """The position of each feature of the `old` schema in the `new` schema that extends it."""
    # A column may give several features. `part` is each feature's place among those of its column.
    part = np.arange(len(old.levels)) - old.sources.searchsorted(old.sources)
    return new.sources.searchsorted(old.sources) + part


def _extend_schema(
    schema: Schema,
    frame: Frame,
    used: np.ndarray,
    groups: np.ndarray | None,
    declared: frozenset[int],
) -> Schema:
    """The schema, with new levels after the old ones, and with new types for columns that were idle
    or left out. Only the `used` rows count. The user has `declared` some columns categorical."""
    # For each column, the levels of each of its features; None for a numeric feature.
    levels_of: dict[int, list[tuple[str, ...] | None]] = {}
    for index, levels in zip(schema.sources.tolist(), schema.levels):
        levels_of.setdefault(index, []).append(levels)
    times = {time.column: time for time in schema.times}
    monotone = {column for column, _ in schema.monotone}
    fixed = times.keys() | {text.column for text in schema.texts} | monotone
    # `categories` has the levels so far of each column that may get more.
    categories = {i: parts[0] for i, parts in levels_of.items() if parts[0] and i not in fixed}
    if frame.is_matrix and not categories and not times:  # A plain array of numbers.
        return schema
    columns = dict(frame.columns(np.arange(frame.shape[1]), categories))
    # A date gets the cycles and weekdays that only the new rows show, after its earlier ones.
    for index in (i for i in times.keys() - monotone if times[i].holds_dates):
        times[index] = with_cycles(times[index], times[index].seconds(columns[index])[used])
        levels_of[index] = list(times[index].levels)
    # A column that was constant, or left out, may now turn out to hold numbers, times or levels.
    for index in set(schema.idle.tolist()) & categories.keys():
        column, [level, *_] = columns[index], categories[index]
        if column.is_numeric and column.texts and as_number(level) is None:
            levels_of[index] = [None]  # The column held only a word such as "n/a".
            del categories[index]
    for index in {*schema.idle.tolist(), *schema.left_out.tolist()} - categories.keys() - monotone:
        if (time := infer_time(index, columns[index], used)) and time.parts:
            times[index], levels_of[index] = time, list(time.levels)
        elif index in declared or (index in levels_of and is_categorical(columns[index])):
            categories[index] = ()
    # Append the levels that are common in the new rows, where duplicate rows count once.
    if categories:
        numbers = [c.numbers() for i, c in columns.items() if i not in categories and c.is_numeric]
        codes = [columns[index].distinct[1].astype(float) for index in categories]
        rows = DistinctRows.of(used, numbers, codes, groups)
        for index, levels in categories.items():
            column = replace(
                columns[index], declared_categorical=index in declared, typed_categorical=True
            )
            levels_of[index] = [levels + _new_levels(levels, column, rows) or None]
    # Rebuild the schema in the order of the columns. A new feature has no known range.
    grown = replace(
        schema,
        levels=tuple(levels for index in sorted(levels_of) for levels in levels_of[index]),
        left_out=np.setdiff1d(schema.left_out, list(levels_of)),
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
    # The vocabulary gives NaN for a level that it does not know.
    codes = Vocabulary(levels).read(Column(column.label, np.array(common, object)))
    return tuple(level for level, code in zip(common, codes) if np.isnan(code))


def _reach_to_origin(sample: Sample, link: Link) -> np.ndarray:
    """How far each output's targets reach, where their mean is 0 and the link's origin is 1."""
    return (sample.targets[:, sample.used] / link.zero[:, None]).max(axis=1)


def _move_origin(data: CVData, link: Link) -> Origin:
    """The earlier log link's origin, or () if the fit chose no log link. If a new target passes the
    origin by some distance, the origin moves outwards by twice that distance."""
    if link.name != "log" or not isinstance(data.loss, SquaredError):
        return ()
    return tuple((link.zero * np.maximum(1, 2 * _reach_to_origin(data.sample, link) - 1)).tolist())


def _extend_inputs(
    sample: Sample, old: Encoder, first: np.ndarray, new: Encoding
) -> tuple[Encoding, np.ndarray]:
    """Add to the `old` encoder the inputs that only the `new` encoding has. Returns the joint
    encoding, and the `first` layer's weights (neurons, inputs + bias) rearranged to match."""
    fresh, n_old, n_new = new.encoder, old.ramps.shape[1], new.encoder.ramps.shape[1]
    # Add the ramps of any kind that the old encoder lacks. Kind 2 c + 1 follows the value of column
    # c, and kind 2 c flags that column's missing cells, by a ramp whose two limits are equal.
    kinds = [2 * e.columns[: e.ramps.shape[1]] + (e.ramps[0] < e.ramps[1]) for e in (old, fresh)]
    added = np.flatnonzero(~np.isin(kinds[1], kinds[0]))
    bent = np.append(np.arange(n_old) < old.n_bent, added < fresh.n_bent)
    order = np.argsort(~bent, kind="stable")  # An encoder lists its bent ramps first.
    ramps = np.hstack([old.ramps, fresh.ramps[:, added]])[:, order]
    columns = np.append(old.columns[:n_old], fresh.columns[added])[order].tolist()
    slopes = [np.pad(first[:, :n_old], [(0, 0), (0, len(added))])[:, order]]

    # Extend the lookups of each categorical feature, and collect their weights.
    lookups: list[Lookup] = []
    biases = first[:, -1]
    for column in np.union1d(old.columns[n_old:], fresh.columns[n_new:]).tolist():
        old_slopes = first[:, :-1][:, old.columns == column]
        kept, weights = _extend_levels(sample, column, old, new, old_slopes)
        lookups, columns = lookups + kept, columns + [column] * len(kept)
        slopes.append(weights[:, :-1])
        biases = biases + weights[:, -1]
    # Assemble the encoder. `held_out` has the out-of-fold values of target encodings, by input.
    tables = [lookup.values for lookup in lookups]
    offsets = np.cumsum([0, *map(len, tables)], dtype=np.int64)[:-1]
    values = np.concatenate([np.empty(0), *tables])
    encoder = Encoder(np.array(columns, np.int64), ramps, int(bent.sum()), offsets, values)
    held_out = {i: part for i, (_, part) in enumerate(lookups, len(order)) if part is not None}
    return Encoding(encoder, held_out), np.column_stack([*slopes, biases])


def _column_lookups(sample: Sample, encoding: Encoding, column: int) -> list[Lookup]:
    """The encoding's lookups for this column, padded so that a new level reads as missing."""
    encoder, n_slots = encoding.encoder, len(sample.schema.levels[column] or ()) + 1
    tables, lookups = np.split(encoder.lookups, encoder.offsets[1:]), []
    for position, table in enumerate(tables[: len(encoder.offsets)], encoder.ramps.shape[1]):
        if encoder.columns[position] == column:
            values = np.append(table, np.full(n_slots - len(table), table[0]))
            lookups.append(Lookup(values, encoding.held_out.get(position)))
    return lookups


def _extend_levels(
    sample: Sample, column: int, encoder: Encoder, encoding: Encoding, slopes: np.ndarray
) -> tuple[list[Lookup], np.ndarray]:
    """The lookups for a categorical column, given the old `encoder` and the new rows' `encoding`.

    With few levels, each new level gets a one-hot input. With many, the new encoding's lookups
    replace the old. `slopes` are the first layer's weights for the old lookups. Also returns the
    weights for the resulting lookups, with one more column that is to be added to the biases.
    """
    old, new = (_column_lookups(sample, e, column) for e in (Encoding(encoder, {}), encoding))
    slots = np.arange(len(sample.schema.levels[column] or ()) + 1)
    values = np.reshape([lookup.values for lookup in old], (len(old), len(slots)))
    # `values` is (old lookups, slots). A slot that had no training rows is 0 in every lookup, and
    # such a slot is unknown if it occurs now.
    present = np.unique(slots_of(sample, column)[sample.used])
    unknown = present[~values[:, present].any(axis=0)]
    if len(unknown) and new and len(old) + len(unknown) > MAX_ONE_HOT:
        # Express the old inputs, by least squares, in terms of the new inputs and a constant.
        basis = np.array([*(lookup.values for lookup in new), np.ones(len(slots))])
        return new, slopes @ np.linalg.lstsq(basis[:, present].T, values[:, present].T)[0].T
    if len(old) == len(new) and np.allclose(values, [lookup.values for lookup in new]):
        old = new  # These are the earlier rows, so use the new lookups' out-of-fold values.
    added = [Lookup(1.0 * (slots == slot)) for slot in unknown[:MAX_ONE_HOT]]
    return old + added, np.pad(slopes, [(0, 0), (0, len(added) + 1)])
