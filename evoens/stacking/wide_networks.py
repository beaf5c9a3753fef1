"""The learner of wide networks, which learn a table of vectors for each column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.losses import Loss
from evoens.model.encoders import Embedding
from evoens.model.member import BaggedMember
from evoens.nn.embedding_kernels import locate
from evoens.nn.intrinsics import padded
from evoens.nn.network import Network, count_weights
from evoens.nn.wide_layers import Layers
from evoens.nn.wide_training import Tables, Trainer, category_column, number_column, rising_column
from evoens.runtime.blocks import CACHE_CELLS, blocks
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import MAX_WIDE_COLUMNS, CVData
from evoens.stacking.learner import Learner
from evoens.stacking.transforms.knots import Axis, TrainingTable, with_weight

Array = np.ndarray

_MAX_HELD_OUT = 2**15  # Enough rows to choose a checkpoint.
_LARGE_BATCH_ROWS = 20_000  # Beyond this there are steps to spare, and larger batches are faster.
_FULL_EPOCH_ROWS = 30_000  # Beyond this, epochs fall as 1 / sqrt(rows), down to a quarter.
_MIN_EPOCH_STEPS = 36  # A small table needs more passes to get enough steps.
_GRADIENT_LIMIT = 4  # Times the largest initial gradient: with a log link, one row's could explode.
_FLOAT16_MAX = float(np.finfo(np.float16).max)

_NETWORKS = 8  # In a whole ensemble. All folds' would be twice as slow, for 0.1 % of the loss.


@dataclass(frozen=True)
class WideConfig:
    """`depth` layers of `width` units, a multiple of 16 that includes one for the biases.

    `dropout` acts on the last of them. A number's curve has about `knots` knots. It starts along
    the values or their `ranks`, with random waves of height `ripple`, and `jumps` where shallow
    trees cut; `spikes` is the rate at which single knots learn. `focus`, from 0 to 1, is how
    much smaller the columns start that those trees ignore.
    """

    width: int = 64
    depth: int = 3
    epochs: int = 9
    rate: float = 0.014
    dropout: float = 0.08
    knots: int = 48
    ranks: bool = False
    ripple: float = 0.55
    jumps: float = 0.7
    spikes: float = 0.1
    focus: float = 0.7

    def schedule(self, n_rows: int) -> tuple[int, int]:
        """The rows of a batch, and the steps. Small tables get more epochs, and huge ones fewer."""
        batch = 256 if n_rows > _LARGE_BATCH_ROWS else min(max(padded(n_rows // 16), 32), 128)
        fraction = min(max((_FULL_EPOCH_ROWS / n_rows) ** 0.5, 0.25), 1)
        return batch, round(self.epochs * max(fraction * n_rows / batch, _MIN_EPOCH_STEPS))


def vector_width(n_columns: int) -> int:
    """The numbers in a column's vector: the first layer's cost grows with their total."""
    for width, most_columns in (8, 16), (4, 32), (2, 128):
        if n_columns <= most_columns:
            return width
    return 1


def train_wide(
    config: WideConfig,
    training: TrainingTable,
    axes: Sequence[Axis],
    held_out: WeightedRows,
    loss: Loss,
    rng: np.random.Generator,
    expired: Callable[[], bool],
) -> tuple[Embedding, Network]:
    """Train on the training rows. `held_out` only chooses the checkpoint, and may be empty.

    Once `expired()`, the best so far is returned. The network's shape depends only on the config
    and the numbers of columns and outputs.
    """
    train, held_out = with_weight(training.train), with_weight(held_out)
    stride = len(held_out.rows) // _MAX_HELD_OUT + 1
    trainer = prepare(config, training, axes, held_out.rows[::stride], loss, rng)
    vectors, weights = trainer.fit(
        train.row_weights, held_out.row_weights[::stride],
        config.schedule(len(train.rows))[1], config.rate, config.dropout, rng, expired,
    )  # fmt: skip
    vectors = (
        vectors[:-1, : trainer.tables.width].clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
    )
    embedding = Embedding(training.columns, *_joined(axes), vectors)
    return embedding, trainer.layers.network(weights)


def prepare(
    config: WideConfig,
    training: TrainingTable,
    axes: Sequence[Axis],
    held_out: Array,
    loss: Loss,
    rng: np.random.Generator,
) -> Trainer:
    """An untrained network. It can score the `held_out` rows, but they do not affect its start."""
    rows, row_weights = with_weight(training.train)
    n_rows = len(rows)
    rows = np.append(rows, held_out)
    starts, knots = _joined(axes)
    width = vector_width(len(axes))
    positions = np.empty((len(rows), len(axes)), np.float32)
    shares = np.zeros(len(knots))
    for part in blocks(len(rows), len(axes), CACHE_CELLS):
        block, weights = positions[part], row_weights[part]
        locate(training.cells(rows[part]), starts, knots, block)
        shares += _shares(block[: len(weights)], weights / row_weights.sum(), starts)

    columns = []
    signs = training.signs
    for j, (axis, own) in enumerate(zip(axes, np.split(shares, starts[1:-1]))):
        column = category_column(own, n_rows, width, rng)
        if axis.line is not None:
            line = None if config.ranks else axis.line
            jumps = config.jumps * axis.jumps
            column = number_column(column, n_rows, line, jumps, config.ripple, config.spikes, rng)
        columns.append(rising_column(column) if signs and signs.inputs[j] else column)
    tables = Tables(positions, columns, _scales(axes, config.focus))

    targets = training.targets[:, rows]
    prior = loss.best_constant(targets[:, :n_rows], row_weights)
    batch, _ = config.schedule(n_rows)
    signs = signs and signs._replace(inputs=signs.inputs.repeat(width))
    layers = Layers(len(axes) * width, [config.width] * config.depth, prior, batch, rng, signs)
    gradients = loss.gradient(prior[:, None], targets[:, :n_rows])
    limit = _GRADIENT_LIMIT * float(np.abs(gradients).max(initial=1))
    return Trainer(tables, layers, targets, loss, limit)


def _joined(axes: Sequence[Axis]) -> tuple[Array, Array]:
    """The starts and knots of an `Embedding`."""
    starts = np.cumsum([0, *(len(axis.knots) + 1 for axis in axes)])
    return starts, np.concatenate([knots for axis in axes for knots in ([0.0], axis.knots)])


def _shares(positions: Array, row_weights: Array, starts: Array) -> Array:
    """Each slot's part of the weight; a cell between two knots gives some to both."""
    below = positions.astype(np.intp)
    slots, weights = (below + starts[:-1]).ravel(), row_weights.repeat(positions.shape[1])
    upper = np.bincount(slots, (positions - below).ravel() * weights, starts[-1])
    return np.bincount(slots, weights, starts[-1]) - upper + np.roll(upper, 1)


def _scales(axes: Sequence[Axis], focus: float) -> Array:
    """The columns' first scales, which grow slowly with what the trees gained from them."""
    gains = np.array([axis.gain for axis in axes]) + 1e-12
    scales = 1 - focus + focus * (gains / gains.max()) ** 0.25
    return scales / np.mean(scales**2) ** 0.25


@dataclass(frozen=True)
class Wide(Learner[BaggedMember]):
    """`log` gives it a log link. Of too many columns, it reads those that best explain y alone.

    One that is `bounded` has been measured against `max_weights`, and must not grow.
    """

    config: WideConfig = field(default_factory=WideConfig)
    log: bool = False
    bounded: bool = field(default=False, repr=False)

    def for_table(self, data: CVData, max_weights: float) -> "Wide | None":
        suits = _n_columns(data) and (data.transforms.allows_log or not self.log)
        fits = suits and count_weights(self._sizes(data)) <= max_weights
        return replace(self, bounded=max_weights < np.inf) if fits else None

    def fit(
        self, data: CVData, fold: int, rng: np.random.Generator, deadline: Deadline
    ) -> BaggedMember:
        train, validation, held_out = data.splits[fold]
        training = data.transforms.training_table(fold, self.log, train)
        axes = data.transforms.axes(fold, self.log, self.config.knots, expired=deadline)
        stopping = validation if len(validation.rows) else held_out
        return self._train(data, training, axes, stopping, rng, deadline)

    def refit(
        self, data: CVData, fold: int, model: BaggedMember, error: float, deadline: Deadline
    ) -> BaggedMember:
        if not data.leaves_rows_out:
            return model
        rng = np.random.default_rng([data.seed, fold])
        (rows, weights), stops = data.everything, rng.random(len(data.sample.used)) < 0.1
        stops[0] = False
        train, stopping = (WeightedRows(rows[part], weights[part]) for part in (~stops, stops))
        training = data.transforms.training_table(fold, self.log, train)
        axes = training.axes(training.cuts(rng), self.config.knots, deadline)
        refitted = self._train(data, training, axes, stopping, rng, deadline)
        grown = self.bounded and refitted.n_weights > model.n_weights  # It has other knots.
        return model if deadline() or grown else refitted

    def seconds(self, data: CVData) -> float:
        n_rows, sizes = len(data.splits[0].train.rows), map(padded, self._sizes(data))
        batch, steps = self.config.schedule(n_rows)
        work = sum(n * m * (6 * batch + 2 * n) for n, m in pairwise(sizes))
        return steps * (3.3e-5 + 2.5e-12 * work) + 3e-7 * n_rows * _n_columns(data)

    def lengthened(self, factor: float) -> "Wide":
        return replace(self, config=replace(self.config, epochs=round(factor * self.config.epochs)))

    def bag_size(self, share: float, n_folds: int) -> int:
        # A mean's variance, the sum of share^2 / count, is least for counts that follow the shares.
        return min(max(round(_NETWORKS * share + 0.25), 1), n_folds)

    def _train(
        self,
        data: CVData,
        training: TrainingTable,
        axes: list[Axis],
        stopping: WeightedRows,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> BaggedMember:
        response = data.transforms.response(self.log)
        embedding, network = train_wide(
            self.config, training, axes, stopping, response.loss, rng, deadline
        )
        return response.member(embedding, network, "wide")

    def _sizes(self, data: CVData) -> tuple[int, ...]:
        inputs = _n_columns(data) * vector_width(_n_columns(data))
        return inputs, *[self.config.width] * self.config.depth, len(data.targets)


def _n_columns(data: CVData) -> int:
    return min(data.transforms.n_varying(), MAX_WIDE_COLUMNS)
