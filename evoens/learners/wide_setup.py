"""From a table's rows to one trained wide network: its knots, its start and its schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evoens.data.folds import WeightedRows
from evoens.losses import Loss
from evoens.model.embedding import Embedding
from evoens.nn.network import Network
from evoens.nn.products import padded
from evoens.nn.wide.layers import Layers
from evoens.nn.wide.table_kernels import locate
from evoens.nn.wide.tables import Tables, category_column, number_column, rising_column
from evoens.nn.wide.training import Trainer
from evoens.preprocessing.knots import Axis
from evoens.preprocessing.training_table import TrainingTable, with_weight
from evoens.runtime.blocks import CACHE_CELLS, blocks

Array = np.ndarray

_MAX_HELD_OUT = 2**15  # Enough rows to choose a checkpoint.
_LARGE_BATCH_ROWS = 20_000  # Beyond this there are steps to spare, and larger batches are faster.
_FULL_EPOCH_ROWS = 30_000  # Beyond this, epochs fall as 1 / sqrt(rows), down to a quarter.
_MIN_EPOCH_STEPS = 36  # A small table needs more passes to get enough steps.
_GRADIENT_LIMIT = 4  # Times the largest initial gradient: with a log link, one row's could explode.
_FLOAT16_MAX = float(np.finfo(np.float16).max)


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
