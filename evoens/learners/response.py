"""What a network is trained to give: the targets less their trend, or their logarithm's mean."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.losses import Link, Loss, SquaredError, Tweedie
from evoens.model.embedding import Embedding
from evoens.model.member import BaggedMember
from evoens.model.transform import Transform
from evoens.nn.network import Network
from evoens.preprocessing.encodings import MARGIN
from evoens.preprocessing.trend import beyond_rows, handovers
from evoens.stacking.cvdata import CVData
from evoens.stacking.task import log_link, rounded_down

_BLOCK = 2**14

Origin = tuple[float, ...]
"""For each output, the standardised value from which a log link measures, in place of y = 0."""


class Response(NamedTuple):
    """The sample's targets are trend + `scale` * `targets`, and `loss` is for `targets`.

    `link` is the loss's, held within half a range of what a network has to give.
    """

    loss: Loss
    targets: np.ndarray
    scale: np.ndarray
    trend: Embedding | None
    link: Link

    def member(self, encoder: Transform, network: Network, note: str) -> BaggedMember:
        """A network that was trained on this response, as a model of the sample's targets."""
        note += ", log link" * (self.loss.link.name == "log")
        network = scaled(network, self.scale)
        encoder = encoder if self.trend is None else encoder.within(handovers(self.trend))
        return BaggedMember((encoder,), (network,), self.link, self.trend, note=note)


def scaled(network: Network, factors: np.ndarray) -> Network:
    """The network whose scores are multiplied by `factors` (outputs, 1)."""
    if (factors == 1).all():
        return network
    return replace(network, layers=(*network.layers[:-1], network.layers[-1] * factors))


def detrended_sample(data: CVData) -> Sample:
    """The sample, with the targets that are left for the networks."""
    return replace(data.sample, targets=response(data).targets)


def allows_log(data: CVData) -> bool:
    """Whether members with a log link can join a pool that estimates the mean."""
    target = data.sample.target
    positive = isinstance(target, Quantities) and not target.floor.any() and target.centre.all()
    return bool(positive) and isinstance(data.loss, SquaredError)


def response(data: CVData, log: bool | Origin = False) -> Response:
    """With `log`, the Tweedie loss stands in for squared error: it also estimates the mean."""
    return data.cached(("response", log), lambda: _response(data, log))


def _response(data: CVData, log: bool | Origin) -> Response:
    sample, trend, scale = data.sample, data.trend, np.ones((len(data.sample.targets), 1))
    origin = None if isinstance(log, bool) else np.array(log)
    loss, rest = Tweedie(1.5, link=log_link(sample, origin)) if log else data.loss, sample.targets
    if loss.link.name != "identity":
        # A line is no part of a product, but where the network stops, it can still go on.
        line = trend and beyond_rows(trend)
        if line and not log:  # A falling one would reach 0, which these losses cannot judge.
            line = replace(line, vectors=line.vectors.clip(0))
        return Response(loss, rest, scale, line, loss.link)
    if trend is not None:
        blocks = np.array_split(sample.table, 1 + len(sample) // _BLOCK, axis=1)
        rest = rest - np.hstack([trend.summed(block) for block in blocks])
        # Where the trend is nearly all, what is left would be too faint for a network's start.
        scale = np.minimum(4 * _spread(rest, data) / _spread(sample.targets, data), 1.0)
    low, high = rest[:, sample.used].min(axis=1), rest[:, sample.used].max(axis=1)
    margin = MARGIN * (high - low)
    link = Link(
        limits=np.array([-rounded_down(margin - low, margin), rounded_down(high + margin, margin)])
    )
    return Response(loss.for_targets_over(scale), rest / scale, scale, trend, link)


def _spread(values: np.ndarray, data: CVData) -> np.ndarray:
    rows, row_weights = data.everything
    centred = values[:, rows] - np.average(values[:, rows], 1, row_weights, keepdims=True)
    return np.sqrt(np.average(centred**2, 1, row_weights, keepdims=True)) + 1e-6
