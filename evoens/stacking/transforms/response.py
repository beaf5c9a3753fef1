"""What a network is trained to give: the targets less their trend, or their logarithm's mean."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.losses import CrossEntropy, Link, Loss, Tweedie
from evoens.model.encoders import Embedding, Encoder
from evoens.model.member import BaggedMember
from evoens.nn.network import Network, Signs
from evoens.runtime.blocks import blocks
from evoens.stacking.task import log_link, rounded_down
from evoens.stacking.transforms.encodings import MARGIN
from evoens.stacking.transforms.trend import beyond_rows, handovers

_FAINT = 0.25  # Of the targets' spread. Less than this is scaled up, or a network would not start.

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

    @classmethod
    def of(
        cls, sample: Sample, loss: Loss, trend: Embedding | None, log: bool | Origin
    ) -> "Response":
        """With `log`, the Tweedie loss stands in for squared error: it also estimates the mean."""
        if log:
            loss = Tweedie(1.5, link=log_link(sample, None if log is True else np.array(log)))
        rest, scale = sample.targets, np.ones((len(sample.targets), 1))
        if loss.link.name != "identity":
            # With a log link, the trend applies only beyond the training range.
            line = trend and beyond_rows(trend)
            # A falling trend would take y to 0, where a deviance is not defined.
            if line and not log:
                line = replace(line, vectors=line.vectors.clip(0))
            return cls(loss, rest, scale, line, loss.link)
        if trend is not None:
            parts = (sample.table[:, rows] for rows in blocks(len(sample), len(sample.table)))
            rest = rest - np.hstack(list(map(trend.summed, parts)))
            scale = np.minimum(
                _spread(rest, sample) / _spread(sample.targets, sample) / _FAINT, 1.0
            )
        low, high = rest[:, sample.used].min(axis=1), rest[:, sample.used].max(axis=1)
        margin = MARGIN * (high - low)
        limits = -rounded_down(margin - low, margin), rounded_down(high + margin, margin)
        link = Link(limits=np.array(limits))
        return cls(loss.for_targets_over(scale), rest / scale, scale, trend, link)

    def signs(self, inputs: np.ndarray) -> Signs | None:
        """For a network whose inputs have these signs; None if they are all 0."""
        if not inputs.any():
            return None
        if self.link.name == "log":  # Its outputs move away from `zero`, which may lie above them.
            return Signs(inputs, -np.sign(self.link.zero))
        if isinstance(self.loss, CrossEntropy):  # The second class rises as the first falls.
            return Signs(inputs, np.array([-1, 1]))
        return Signs(inputs, np.ones(len(self.targets)))

    def member(self, encoder: Encoder | Embedding, network: Network, note: str) -> BaggedMember:
        """A network that was trained on this response, as a model of the sample's targets."""
        if self.loss.link.name == "log":
            note += ", log link"
        network = scale_scores(network, self.scale)
        encoder = encoder if self.trend is None else encoder.within(handovers(self.trend))
        return BaggedMember((encoder,), (network,), self.link, self.trend, note=note)


def scale_scores(network: Network, factors: np.ndarray) -> Network:
    """The network whose scores are multiplied by `factors` (outputs, 1)."""
    if (factors == 1).all():
        return network
    return replace(network, layers=(*network.layers[:-1], network.layers[-1] * factors))


def _spread(values: np.ndarray, sample: Sample) -> np.ndarray:
    """The standard deviation of each output, as (outputs, 1)."""
    shares = sample.row_weights / sample.row_weights.sum()
    centred = values - (values @ shares)[:, None]
    return np.sqrt(centred**2 @ shares)[:, None] + 1e-6
