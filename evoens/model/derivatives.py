"""The derivatives of a model's predictions by the user's columns, from the outputs backwards.

Slopes are (..., outputs, rows), so that they broadcast with the outputs themselves.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.losses import Link
from evoens.model.embedding import Embedding
from evoens.model.encoder import Encoder
from evoens.model.member import BaggedMember
from evoens.model.mix import BUILT_IN_NODES, Mix
from evoens.model.model import Model
from evoens.nn.activations import activate

SLOPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda z: 1.0 - np.tanh(z) ** 2,
    "logistic": lambda z: 0.25 - 0.25 * np.tanh(0.5 * z) ** 2,
    "smooth_relu": lambda z: 0.5 + 0.5 * z / np.sqrt(z * z + 0.25),
    "relu": lambda z: (z > 0.0) * 1.0,
    "gaussian": lambda z: -2.0 * z * np.exp(-z * z),
    "sine": np.cos,
    "softsign": lambda z: (1.0 + np.abs(z)) ** -2,
    "identity": np.ones_like,
    "gated": lambda z: 0.5 + z / np.sqrt(z * z + 2.0) * (0.5 + 1.0 / (z * z + 2.0)),
}
"""The derivative of each of `ACTIVATIONS`."""


def jacobian_of(model: Model, X: Any, owner: str = "the model") -> np.ndarray:
    """(rows, outputs, columns). At a corner it is the slope to the right; but at the top of a
    column's range that to the left, so that an optimiser on either bound sees a way back."""
    members, schema = _differentiable(model), model.schema
    frame, n_outputs = schema.frame(X, owner), members[0].networks[0].sizes[-1]
    result = np.zeros((frame.shape[0], n_outputs, schema.n_columns))
    for rows, table in model.blocks(frame, 1 + min(m.step for m in members) // n_outputs):
        top = np.nan if schema.ranges is None else schema.ranges[:, 1:]
        inside = np.where(table == top, table - (abs(table) * 2.0**-52 + 1e-300), table)
        slopes, outputs = np.zeros((len(table), n_outputs, table.shape[1])), []
        for member, weight in zip(members, _weights(model, table)):
            outputs.append(_add_member(slopes, weight, member, inside))
        slopes = _through_target(model.target, model.combiner(outputs, table), slopes)
        _to_columns(result[rows].T, schema, table, slopes)
    return result


def _differentiable(model: Model) -> list[BaggedMember]:
    members = [member for member in model.members if isinstance(member, BaggedMember)]
    own = [f"member {m.name!r} is your own estimator" for m in model.members if m not in members]
    nodes = [step.node for step in getattr(model.combiner, "steps", ())]
    own += [f"node {node!r} is your own function" for node in nodes if node not in BUILT_IN_NODES]
    if own:
        raise ValueError(f"The {own[0]}, whose derivatives are not known. Fit without it.")
    return members


def _weights(model: Model, table: np.ndarray) -> np.ndarray:
    """Of each member in each row. A vote is flat, and so is the choice of a member."""
    n_members = len(model.members)
    if isinstance(model.combiner, Mix):
        return model.combiner.weights[:n_members]
    chosen = model.combiner.chosen([member(table) for member in model.members], table)
    return np.arange(n_members)[:, None] == chosen


def _add_member(
    slopes: np.ndarray, weight: np.ndarray, member: BaggedMember, table: np.ndarray
) -> np.ndarray:
    """Add its weighted slopes (features, outputs, rows), and give its outputs."""
    inputs = member.inputs(table)
    outputs, by_input = _networks(member.networks[0].hidden, member.stacked, member.link, inputs)
    by_input *= weight / len(member.networks)
    if len(member.encoders) == 1:
        by_input = by_input.sum(axis=0, keepdims=True)
    for encoder, own in zip(member.encoders, by_input):
        if isinstance(encoder, Encoder):
            rates = _ramp_rates(encoder, table)[:, None]
            np.add.at(slopes, encoder.columns[: len(rates)], own[: len(rates)] * rates)
        else:
            rates = _vector_rates(encoder, table)
            own = own.reshape(len(rates), rates.shape[1], *own.shape[1:])
            np.add.at(slopes, encoder.columns, (own * rates[:, :, None]).sum(axis=1))
    if member.trend is None:
        return outputs
    np.add.at(slopes, member.trend.columns, weight * _vector_rates(member.trend, table))
    return outputs + member.trend.summed(table)


def _networks(
    hidden: Sequence[tuple[str, ...]], layers: Sequence[np.ndarray], link: Link, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean outputs of stacked networks, and their slopes (networks, inputs, outputs, rows)."""
    gains = []
    for layer, names in zip(layers, hidden):
        sums = layer[..., :-1] @ values + layer[..., -1:]
        values = activate(sums, names)
        gains.append(activate(sums, names, SLOPES))
    scores = layers[-1][..., :-1] @ values + layers[-1][..., -1:]
    outputs = link(scores)
    last = layers[-1][..., :-1].swapaxes(1, 2)
    slopes = last[..., None] * np.ones(scores.shape[-1])
    if link.name == "softmax":  # dp = p (ds - p . ds)
        slopes = outputs[:, None] * (slopes - (last @ outputs)[:, :, None])
    elif link.name == "log":
        slopes *= (outputs - link.zero[:, None])[:, None]
    if len(link.limits):
        low, high = link.limits[:, :, None]
        slopes *= ((low < scores) & (scores < high))[:, None]
    for layer, gain in zip(layers[-2::-1], gains[::-1]):
        by_sum = (slopes * gain[:, :, None]).reshape(*gain.shape[:2], -1)
        below = layer[..., :-1].swapaxes(1, 2) @ by_sum
        slopes = below.reshape(*below.shape[:2], *scores.shape[1:])
    return outputs.sum(axis=0) / len(outputs), slopes


def _ramp_rates(encoder: Encoder, table: np.ndarray) -> np.ndarray:
    """The slope of each ramp, as (ramps, rows)."""
    low, high, pivot, gain, _, scale, _ = encoder.ramps[:, :, None]
    x, bent = table[encoder.columns[: len(low)]], slice(encoder.n_bent)
    rates = ((low <= x) & (x < high)) * gain * scale
    rates[bent] /= np.hypot(1.0, (np.fmin(np.fmax(x, low), high) - pivot)[bent] * gain[bent])
    return rates


def _vector_rates(embedding: Embedding, table: np.ndarray) -> np.ndarray:
    """The slope of each column's vector, as (columns, width, rows)."""
    x, slots, knots = table[embedding.columns], embedding.locate(table)[0], embedding.knots
    between = (knots[slots] <= x) & (slots + 1 < embedding.starts[1:, None])
    following = slots + between
    rises = np.subtract(embedding.vectors[following], embedding.vectors[slots], dtype=np.float64)
    return (rises / np.where(between, knots[following] - knots[slots], 1.0)[..., None]).swapaxes(
        1, 2
    )


def _through_target(
    target: Classes | Quantities, outputs: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """From the slopes of `outputs` to those of `target.decode(outputs)`."""
    decoded = target.decode(outputs).T
    if isinstance(target, Quantities):
        return slopes * (target.scale[:, None] * (decoded > target.floor[:, None]))
    # p = r / sum(r), where r is each output less the lowest, if that is negative.
    lowest = np.minimum(outputs.min(axis=0), 0.0)
    raised = slopes - np.take_along_axis(slopes, outputs.argmin(axis=0)[None, None], 1) * (
        lowest < 0
    )
    total = (outputs - lowest + 1e-300).sum(axis=0)
    return (raised - decoded * raised.sum(axis=1, keepdims=True)) / total


def _to_columns(
    by_column: np.ndarray, schema: Schema, table: np.ndarray, slopes: np.ndarray
) -> None:
    """Add the features' slopes to their columns'. Seasons and weekdays move in steps."""
    rates = np.array([levels is None for levels in schema.levels], float)[:, None]
    rates = rates.repeat(table.shape[1], axis=1)
    for time in schema.times:
        parts = dict(zip(time.parts, np.flatnonzero(schema.sources == time.column).tolist()))
        rates[[feature for part, feature in parts.items() if part != "seconds"]] = 0.0
        if "hour" in parts:
            sine, cosine, turn = parts["hour sine"], parts["hour cosine"], np.pi / 43_200
            rates[parts["hour"]] = 1 / 3600
            rates[[sine, cosine]] = np.nan_to_num([turn * table[cosine], -turn * table[sine]])
    np.add.at(by_column, schema.sources, slopes * rates[:, None])
