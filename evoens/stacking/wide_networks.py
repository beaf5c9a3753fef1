"""The learner of wide networks, which train on mini-batches and suit large tables.

The first step of a wide network is an *embedding*: each column has a learned vector at each of its
*knots* (some values of a number, or the levels of a category), and a cell between two knots
interpolates their vectors. A column's *slots* are its knots and one more for missing cells.
`transforms/knots.py` places the knots, helped by the *cuts* of a few shallow decision trees, and
`nn/wide_training.py` does the training.

An `Axis` is one column's knots, with the `gain` of the trees' cuts in the column. A number's axis
also has a `line` of standardised values, and `jumps` at the knots where the trees cut. A `Response`
is the targets and loss to train on. `signs` are the monotonic constraints, if any. `Learner`
explains the methods without a docstring.
"""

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
from evoens.nn.network import count_weights
from evoens.nn.wide_layers import Layers
from evoens.nn.wide_training import Tables, Trainer, category_column, number_column, rising_column
from evoens.runtime.blocks import CACHE_CELLS, blocks
from evoens.runtime.run import Deadline
from evoens.stacking.cvdata import MAX_WIDE_COLUMNS, CVData
from evoens.stacking.learner import Learner
from evoens.stacking.transforms.knots import Axis, TrainingTable, without_zero_weights
from evoens.stacking.transforms.response import Response

_MAX_HELD_OUT = 2**15  # Enough rows to choose a checkpoint.
_LARGE_BATCH_ROWS = 20_000  # Beyond this there are steps to spare, and larger batches are faster.
_FULL_EPOCH_ROWS = 30_000  # Beyond this, epochs fall as 1 / sqrt(rows), down to a quarter.
_MIN_EPOCH_STEPS = 36  # A small table needs more passes to get enough steps.
_GRADIENT_LIMIT = 4  # Gradients are clipped at this many times the largest initial one.
_FLOAT16_MAX = float(np.finfo(np.float16).max)

# Wide networks kept in an ensemble. Keeping every fold's doubles the time to predict, for 0.1 %.
_NETWORKS = 8


@dataclass(frozen=True)
class WideConfig:
    """The hyperparameters of a wide network.

    There are `depth` layers of `width` units, a multiple of 16 that includes one unit for the
    biases. `rate` is the learning rate, and `dropout` acts on the last layer.

    A number column gets about `knots` knots. Its vectors start on a line in the column's values, or
    in their `ranks`, plus random waves of height `ripple` and steps of height `jumps` where shallow
    trees cut the column. `spikes` scales how fast a knot learns apart from its neighbours. `focus`,
    from 0 to 1, shrinks the initial vectors of the columns that the trees ignore.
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
        """The batch size and the number of steps. Small tables get more epochs, huge ones fewer."""
        # A batch is a sixteenth of a small table. `padded` rounds up to a multiple of 16.
        batch = 256 if n_rows > _LARGE_BATCH_ROWS else min(max(padded(n_rows // 16), 32), 128)
        fraction = min(max((_FULL_EPOCH_ROWS / n_rows) ** 0.5, 0.25), 1)
        return batch, round(self.epochs * max(fraction * n_rows / batch, _MIN_EPOCH_STEPS))


@dataclass(frozen=True)
class Wide(Learner[BaggedMember]):
    """The learner of one wide network for each fold. `log` chooses a log link.

    Of more than `MAX_WIDE_COLUMNS` columns, the network reads the ones that best explain y alone.
    `bounded` means that the model's size is limited, so that a refit must not add weights.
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
        response = data.transforms.response(self.log)
        return train_wide(self.config, training, axes, stopping, response, rng, deadline)

    def refit(
        self, data: CVData, fold: int, model: BaggedMember, error: float, deadline: Deadline
    ) -> BaggedMember:
        # If some rows trained on no fold, train anew on all rows, of which a tenth stop it early.
        if not data.leaves_rows_out:
            return model
        rng = np.random.default_rng([data.seed, fold])
        (rows, weights), stops = data.all_rows, rng.random(len(data.sample.used)) < 0.1
        stops[0] = False  # At least one row must train.
        train, stopping = (WeightedRows(rows[part], weights[part]) for part in (~stops, stops))
        training = data.transforms.training_table(fold, self.log, train)
        axes = training.axes(training.cuts(rng), self.config.knots, deadline)
        response = data.transforms.response(self.log)
        refitted = train_wide(self.config, training, axes, stopping, response, rng, deadline)
        grown = self.bounded and refitted.n_weights > model.n_weights  # It may have more knots.
        return model if deadline() or grown else refitted  # A deadline is true once it has passed.

    def seconds(self, data: CVData) -> float:
        # Each step costs an overhead and `work`, and each cell costs a setup. A layer of n by m
        # weights takes three products with the batch, and one with its n by n whitening matrix.
        n_rows, sizes = len(data.splits[0].train.rows), map(padded, self._sizes(data))
        batch, steps = self.config.schedule(n_rows)
        work = sum(n * m * (6 * batch + 2 * n) for n, m in pairwise(sizes))
        return steps * (3.3e-5 + 2.5e-12 * work) + 3e-7 * n_rows * _n_columns(data)

    def lengthened(self, factor: float) -> "Wide":
        return replace(self, config=replace(self.config, epochs=round(factor * self.config.epochs)))

    def bag_size(self, share: float, n_folds: int) -> int:
        # A member's `share` is its weight in the ensemble. The ensemble's variance, a sum of
        # share^2 / count, is least if counts follow the shares. The 0.25 rounds up from a quarter,
        # since a network too few adds more variance than a network too many removes.
        return min(max(round(_NETWORKS * share + 0.25), 1), n_folds)

    def _sizes(self, data: CVData) -> tuple[int, ...]:
        inputs = _n_columns(data) * vector_width(_n_columns(data))
        return inputs, *[self.config.width] * self.config.depth, len(data.targets)


def train_wide(
    config: WideConfig,
    training: TrainingTable,
    axes: Sequence[Axis],
    held_out: WeightedRows,
    response: Response,
    rng: np.random.Generator,
    expired: Callable[[], bool],
) -> BaggedMember:
    """Train a wide network. The `held_out` rows only choose the checkpoint, and may be empty.

    Once `expired()`, the best checkpoint so far is returned. The layers' shapes depend only on the
    config and the numbers of columns and outputs.
    """
    train, held_out = without_zero_weights(training.train), without_zero_weights(held_out)
    stride = len(held_out.rows) // _MAX_HELD_OUT + 1
    rows, row_weights = (part[::stride] for part in held_out)
    trainer = make_trainer(config, training, axes, rows, response.loss, rng)
    _, steps = config.schedule(len(train.rows))
    vectors, weights = trainer.fit(
        train.row_weights, row_weights, steps, config.rate, config.dropout, rng, expired
    )
    # The trainer's vectors (slots, width) have a spare last slot and padding, which are cut off.
    vectors = vectors[:-1, : trainer.tables.width].clip(-_FLOAT16_MAX, _FLOAT16_MAX)
    embedding = Embedding(training.columns, *_join_knots(axes), vectors.astype(np.float16))
    return response.member(embedding, trainer.layers.network(weights), "wide")


def make_trainer(
    config: WideConfig,
    training: TrainingTable,
    axes: Sequence[Axis],
    held_out: np.ndarray,
    loss: Loss,
    rng: np.random.Generator,
) -> Trainer:
    """Initialise a network and its trainer. The `held_out` rows do not affect the weights."""
    rows, row_weights = without_zero_weights(training.train)
    n_rows = len(rows)
    rows = np.append(rows, held_out)
    starts, knots = _join_knots(axes)
    width = vector_width(len(axes))
    # `locate` fills in each cell's position: its slot within the column, plus the fraction towards
    # the next slot. `shares` is each slot's share of the weight of the training rows, which come
    # first; the held-out rows lie beyond the end of `row_weights`.
    positions = np.empty((len(rows), len(axes)), np.float32)
    shares = np.zeros(len(knots))
    for part in blocks(len(rows), len(axes), CACHE_CELLS):
        block, weights = positions[part], row_weights[part]
        locate(training.cells(rows[part]), starts, knots, block)
        shares += _slot_shares(block[: len(weights)], weights / row_weights.sum(), starts)

    # Each column's initial vectors start as a category's. A number's are then laid along its line,
    # and a monotone column's are sorted, so that they never fall.
    columns, signs = [], training.signs
    for j, (axis, slot_shares) in enumerate(zip(axes, np.split(shares, starts[1:-1]))):
        column = category_column(slot_shares, n_rows, width, rng)
        if axis.line is not None:
            line = None if config.ranks else axis.line
            jumps = config.jumps * axis.jumps
            column = number_column(column, n_rows, line, jumps, config.ripple, config.spikes, rng)
        columns.append(rising_column(column) if signs and signs.inputs[j] else column)
    tables = Tables(positions, columns, _initial_scales(axes, config.focus))

    # The layers start from the best constant prediction, whose gradients also set the clipping.
    targets = training.targets[:, rows]
    prior = loss.best_constant(targets[:, :n_rows], row_weights)
    batch, _ = config.schedule(n_rows)
    signs = signs and signs._replace(inputs=signs.inputs.repeat(width))  # From columns to inputs.
    layers = Layers(len(axes) * width, [config.width] * config.depth, prior, batch, rng, signs)
    gradients = loss.gradient(prior[:, None], targets[:, :n_rows])
    limit = _GRADIENT_LIMIT * float(np.abs(gradients).max(initial=1))
    return Trainer(tables, layers, targets, loss, limit)


def vector_width(n_columns: int) -> int:
    """The length of each column's vectors. It falls as columns add to the first layer's cost."""
    most_columns = {8: 16, 4: 32, 2: 128}  # Up to 16 columns get a width of 8, and so on.
    return next((width for width, most in most_columns.items() if n_columns <= most), 1)


def _n_columns(data: CVData) -> int:
    return min(data.transforms.n_varying(), MAX_WIDE_COLUMNS)


def _join_knots(axes: Sequence[Axis]) -> tuple[np.ndarray, np.ndarray]:
    """The `starts` and `knots` of an `Embedding`, with a slot for missing cells in each column."""
    starts = np.cumsum([0, *(len(axis.knots) + 1 for axis in axes)])
    return starts, np.concatenate([knots for axis in axes for knots in ([0.0], axis.knots)])


def _slot_shares(positions: np.ndarray, row_weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The total row weight in each slot. A cell between two knots gives some weight to both."""
    # A position of 2.3 gives 0.7 of its weight to slot 2, and 0.3, the `upper` part, to slot 3.
    below = positions.astype(np.intp)
    slots, weights = (below + starts[:-1]).ravel(), row_weights.repeat(positions.shape[1])
    upper = np.bincount(slots, (positions - below).ravel() * weights, starts[-1])
    return np.bincount(slots, weights, starts[-1]) - upper + np.roll(upper, 1)


def _initial_scales(axes: Sequence[Axis], focus: float) -> np.ndarray:
    """The scale of each column's initial vectors, which grows slowly with the trees' gain."""
    gains = np.array([axis.gain for axis in axes]) + 1e-12
    scales = 1 - focus + focus * (gains / gains.max()) ** 0.25
    return scales / np.mean(scales**2) ** 0.25  # On a log scale, halfway to a mean square of 1.
