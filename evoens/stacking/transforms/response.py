"""The *response*: the targets, loss and link with which a network is trained.

The *trend* is a sum of straight lines in some columns, and is added to a network's predictions.
With an identity link, it is first subtracted from the targets. A line's *handovers* are the ends of
its column's training range, beyond which the line goes on and the network levels off.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from evoens.data.sample import Sample
from evoens.losses import CrossEntropy, Link, Loss, Tweedie
from evoens.model.encoders import Embedding, Encoder
from evoens.model.member import BaggedMember
from evoens.nn.network import Network, Signs
from evoens.runtime.blocks import blocks
from evoens.stacking.task import log_link, round_limit
from evoens.stacking.transforms.encodings import MARGIN
from evoens.stacking.transforms.trend import beyond_rows, handovers

# Detrended targets are scaled up to at least this share of the spread of y, since the initial
# weights and learning rates suit targets with a spread near 1.
_FAINT = 0.25

Origin = tuple[float, ...]
"""For each output, the standardised value from which a log link measures, in place of y = 0."""


class Response(NamedTuple):
    """What a network trains on. The sample's targets equal `trend` + `scale` * `targets`.

    `link` is for predicting. An identity link clips outputs half a range (`MARGIN`) beyond the
    detrended targets. `scale` is (outputs, 1), and `trend.summed(table)` is (outputs, rows).
    """

    loss: Loss
    targets: np.ndarray
    scale: np.ndarray
    trend: Embedding | None
    link: Link

    @classmethod
    def of(cls, sample: Sample, loss: Loss, trend: Embedding | None, log: bool | Origin) -> Self:
        """With `log`, a log-link Tweedie loss replaces squared error. Both estimate the mean."""
        if log:  # The power 1.5 is halfway between the Poisson and the gamma deviance.
            loss = Tweedie(1.5, link=log_link(sample, None if log is True else np.array(log)))
        detrended, scale = sample.targets, np.ones((len(sample.targets), 1))
        if loss.link.name != "identity":
            # With a log link, nothing is subtracted. Only the trend's part beyond the training
            # range is kept, and is added after the link. A classifier has no trend.
            line = trend and beyond_rows(trend)
            # Without `log`, the link comes from the user's own loss, such as Poisson, which needs
            # predictions above 0. So the line's heights, its `vectors`, may add but not subtract.
            if line and not log:
                line = replace(line, vectors=line.vectors.clip(0))
            return cls(loss, detrended, scale, line, loss.link)
        if trend is not None:
            parts = (sample.table[:, rows] for rows in blocks(len(sample), len(sample.table)))
            detrended = detrended - np.hstack(list(map(trend.summed, parts)))
            remaining = _spread(detrended, sample) / _spread(sample.targets, sample)
            scale = np.minimum(remaining / _FAINT, 1.0)
        # `sample.used` lists the rows whose weight is positive.
        low, high = detrended[:, sample.used].min(axis=1), detrended[:, sample.used].max(axis=1)
        margin = MARGIN * (high - low)
        # `round_limit` rounds towards the targets, so that a limit reveals no row's exact target.
        limits = -round_limit(margin - low, margin), round_limit(high + margin, margin)
        link = Link(limits=np.array(limits))
        return cls(loss.rescale(scale), detrended / scale, scale, trend, link)

    def signs(self, inputs: np.ndarray) -> Signs | None:
        """The monotonicity constraints for a network whose `inputs` have these signs, if any.

        A sign is 1 for rising, -1 for falling and 0 for free. `Signs` also holds, for each score,
        the direction in which it must move for the prediction to rise.
        """
        if not inputs.any():
            return None
        if self.link.name == "log":  # A higher score moves away from `zero`, the link's origin.
            return Signs(inputs, -np.sign(self.link.zero))
        if isinstance(self.loss, CrossEntropy):  # The second class rises as the first falls.
            return Signs(inputs, np.array([-1, 1]))
        return Signs(inputs, np.ones(len(self.targets)))

    def member(self, encoder: Encoder | Embedding, network: Network, note: str) -> BaggedMember:
        """Turn a network that was trained on this response into a model of the sample's targets."""
        if self.loss.link.name == "log":
            note += ", log link"
        if self.trend is not None:
            network = scale_scores(network, self.scale)
            # Clip the inputs just beyond their ranges, so that only the trend moves further out.
            encoder = encoder.within(handovers(self.trend))
        return BaggedMember((encoder,), (network,), self.link, self.trend, note=note)


def scale_scores(network: Network, factors: np.ndarray) -> Network:
    """The network whose scores are multiplied by `factors` (outputs, 1)."""
    if (factors == 1).all():
        return network
    # The last layer is (outputs, inputs + 1), so its biases are scaled too.
    return replace(network, layers=(*network.layers[:-1], network.layers[-1] * factors))


def _spread(values: np.ndarray, sample: Sample) -> np.ndarray:
    """The standard deviation of each output, as (outputs, 1); never 0, so that it can divide."""
    shares = sample.row_weights / sample.row_weights.sum()
    centred = values - (values @ shares)[:, None]
    return np.sqrt(centred**2 @ shares)[:, None] + 1e-6
