"""The outputs of several members' networks, with what they have in common computed once.

For a few rows the time goes into NumPy's calls, so networks of one shape run as one stack.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from evoens.model.embedding import Embedding

if TYPE_CHECKING:
    from evoens.model.member import BaggedMember


class NetworkStack:
    """Gives for each member what its `outputs` would."""

    def __init__(self, members: Sequence["BaggedMember"]) -> None:
        self._members = members
        by_shape = defaultdict(list)
        for member in members:
            by_shape[_shape(member)].append(member)
        self._stacks = [(_stacked(group), group) for group in by_shape.values()]

        # Members mostly share one trend, so each is run once. `_sums` picks each member's lines.
        trends = {_content(member.trend): member.trend for member in members if member.trend}
        self._lines = Embedding.joined(list(trends.values())) if trends else None
        owners = [content for content, trend in trends.items() for _ in trend.columns]
        contents = {member: _content(member.trend) for member in members if member.trend}
        self._trending = list(contents)
        self._sums = np.array(
            [[own == owner for owner in owners] for own in contents.values()], float
        )

    def __call__(self, table: np.ndarray) -> list[np.ndarray]:
        """Each member's outputs (outputs, rows) for a table (features, rows)."""
        outputs = {}
        for stack, group in self._stacks:
            scores = stack.scores(table)
            for member in group:
                count = len(member.networks)
                outputs[member], scores = member.mean(scores[:count]), scores[count:]
        if self._lines:
            lines = self._sums @ self._lines(table).reshape(len(self._lines.columns), -1)
            for member, line in zip(self._trending, lines.reshape(len(lines), -1, table.shape[1])):
                outputs[member] += line
        return [outputs[member] for member in self._members]


def _shape(member: "BaggedMember") -> object:
    """What members that can be stacked have in common. Each network needs its own embedding."""
    if not isinstance(member.encoder, Embedding) or len(member.encoders) < len(member.networks):
        return member
    return member.networks[0].hidden, member.networks[0].sizes, len(member.encoder.columns)


def _stacked(group: Sequence["BaggedMember"]) -> "BaggedMember":
    encoders = tuple(encoder for member in group for encoder in member.encoders)
    networks = tuple(network for member in group for network in member.networks)
    return replace(group[0], encoders=encoders, networks=networks)


def _content(trend: Embedding) -> tuple[bytes, ...]:
    parts = trend.columns, trend.starts, trend.knots, trend.vectors
    return tuple(part.tobytes() for part in parts)
