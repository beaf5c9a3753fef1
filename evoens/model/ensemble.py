"""All members' outputs, with what they have in common computed once.

For a few rows the time goes into NumPy's calls, so networks of one shape run as one stack.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evoens.model.embedding import Embedding
from evoens.model.member import BaggedMember


class Ensemble:
    """Gives for each member what calling it would."""

    def __init__(self, members: Sequence[BaggedMember]) -> None:
        alike: dict[object, list[BaggedMember]] = defaultdict(list)
        for member in members:
            own, first = member.encoder, member.networks[0]
            stacks = isinstance(own, Embedding) and len(member.encoders) == len(member.networks)
            alike[(first.hidden, first.sizes, len(own.columns)) if stacks else member].append(
                member
            )
        self._stacks = [(_stacked(group), group) for group in alike.values()]
        trends = {member: _content(member.trend) for member in members if member.trend}
        distinct = {key: trend for member, key in trends.items() if (trend := member.trend)}
        self._lines = Embedding.joined(list(distinct.values())) if distinct else None
        owners = [key for key, trend in distinct.items() for _ in trend.columns]
        self._sums = np.array([[key == own for key in owners] for own in trends.values()], float)
        self._trending = list(trends)

    def __call__(self, table: np.ndarray) -> dict[BaggedMember, np.ndarray]:
        """Outputs (outputs, rows) for a table (columns, rows)."""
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
        return outputs


def _stacked(group: Sequence[BaggedMember]) -> BaggedMember:
    encoders = tuple(encoder for member in group for encoder in member.encoders)
    networks = tuple(network for member in group for network in member.networks)
    return replace(group[0], encoders=encoders, networks=networks)


def _content(trend: Embedding) -> tuple[bytes, ...]:
    return tuple(
        part.tobytes() for part in (trend.columns, trend.starts, trend.knots, trend.vectors)
    )
