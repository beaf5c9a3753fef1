"""A warm start: the earlier network as the same function, with inputs for all that is new."""

from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.data.sample import Sample
from evoens.learners.lm import Inputs, LMConfig
from evoens.losses import Link, SquaredError
from evoens.mlp.further_rows import features
from evoens.mlp.sizing import Plan
from evoens.model.encoder import Encoder
from evoens.model.member import BaggedMember, as_networks
from evoens.model.results import Result
from evoens.preprocessing.encodings import Encoding, widened
from evoens.preprocessing.levels import MAX_ONE_HOT, Lookup, slots_of
from evoens.preprocessing.narrowing import Screening
from evoens.stacking.cvdata import CVData
from evoens.stacking.response import Origin, scaled
from evoens.stacking.task import Task


def earlier_member(earlier: Result, sample: Sample) -> BaggedMember:
    """That fit's member, as a function of this sample's table."""
    member = as_networks(earlier.model.members[0])
    moved = features(earlier.model.schema, sample.schema)
    assert isinstance(member.encoder, Encoder)
    encoder = replace(member.encoder, columns=moved[member.encoder.columns])
    trend = member.trend and replace(member.trend, columns=moved[member.trend.columns])
    return replace(member, encoders=(encoder,), trend=trend)


def resumed(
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
    network = scaled(member.networks[0], 1 / data.transforms.response(config.log).scale)
    new, (first, *rest) = config.encoded(data), network.layers
    encoding, first = _extended(data.sample, widened(member.encoder, new.encoder), first, new)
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
